"""Whole networks with random weights, each as a module that turns a fixed batch into a loss."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torch_indexops import fuse_deformable_attention, interpolate_cross_entropy


@dataclass
class Workload:
    model: nn.Module
    loss: Callable[[], Tensor]  # as an unedited program computes it
    fused_loss: Callable[[], Tensor] | None = None  # the same, edited to call a fused op


AUXILIARY_WEIGHT = 0.4
IGNORED = 255


def _batch(batch: int, side: int, classes: int) -> tuple[Tensor, Tensor]:
    return torch.randn(batch, 3, side, side), torch.randint(classes, (batch, side, side))


def _fused_loss(labels: Tensor, main: Tensor, *auxiliary: Tensor) -> Tensor:
    """Of logits before their final resize."""
    loss = partial(interpolate_cross_entropy, target=labels, ignore_index=IGNORED)
    return loss(main) + AUXILIARY_WEIGHT * sum(map(loss, auxiliary))


def upernet() -> Workload:
    from transformers import ConvNextConfig, UperNetConfig, UperNetForSemanticSegmentation

    backbone = ConvNextConfig(hidden_sizes=[96, 192, 384, 768], out_features=["stage1", "stage2", "stage3", "stage4"])
    model: Any = UperNetForSemanticSegmentation(
        UperNetConfig(backbone_config=backbone, auxiliary_in_channels=384, num_labels=150)
    )
    images, labels = _batch(8, 512, 150)

    def fused_loss() -> Tensor:
        features = model.backbone(images).feature_maps
        return _fused_loss(labels, model.decode_head(features), model.auxiliary_head(features))

    return Workload(model, lambda: model(images, labels=labels).loss, fused_loss)


def deeplab() -> Workload:
    from torchvision.models.segmentation import deeplabv3_mobilenet_v3_large

    model = deeplabv3_mobilenet_v3_large(weights_backbone=None, num_classes=21, aux_loss=True)
    images, labels = _batch(16, 520, 21)

    def loss() -> Tensor:
        losses = {head: F.cross_entropy(x, labels, ignore_index=IGNORED) for head, x in model(images).items()}
        return losses["out"] + AUXILIARY_WEIGHT * losses["aux"]

    def fused_loss() -> Tensor:
        features = model.backbone(images)
        return _fused_loss(labels, model.classifier(features["out"]), model.aux_classifier(features["aux"]))

    return Workload(model, loss, fused_loss)


def segformer() -> Workload:
    from transformers import SegformerConfig, SegformerForSemanticSegmentation

    model = SegformerForSemanticSegmentation(SegformerConfig(num_labels=150))
    images, labels = _batch(16, 512, 150)
    return Workload(model, lambda: model(images, labels=labels).loss, lambda: _fused_loss(labels, model(images).logits))


def decoder() -> Workload:
    """The upsampling path of a latent diffusion autoencoder."""
    layers: list[nn.Module] = [nn.Conv2d(4, 512, 3, padding=1)]
    for before, after in [(512, 512), (512, 256), (256, 128)]:
        layers += [nn.GroupNorm(32, before), nn.SiLU(), nn.Conv2d(before, after, 3, padding=1)]
        layers += [nn.Upsample(scale_factor=2), nn.Conv2d(after, after, 3, padding=1)]
    model = nn.Sequential(*layers, nn.GroupNorm(32, 128), nn.SiLU(), nn.Conv2d(128, 3, 3, padding=1))
    latents, images = torch.randn(4, 4, 64, 64), torch.randn(4, 3, 512, 512)
    return Workload(model, lambda: F.mse_loss(model(latents), images))


def detector() -> Workload:
    """Faster R-CNN. Its heads branch on the data throughout, so it runs eagerly only."""
    from torchvision.models.detection import fasterrcnn_resnet50_fpn

    model = fasterrcnn_resnet50_fpn(weights_backbone=None)
    images, corners = list(torch.rand(4, 3, 480, 640)), torch.rand(4, 8, 2) * 300
    targets = [{"boxes": torch.cat([xy, xy + 120], 1), "labels": torch.randint(1, 91, (8,))} for xy in corners]
    return Workload(model, lambda: sum(model(images, targets).values()))


def deformable_detr() -> Workload:
    from transformers import DeformableDetrConfig, DeformableDetrForObjectDetection, ResNetConfig

    backbone = ResNetConfig(out_features=["stage2", "stage3", "stage4"])
    model = DeformableDetrForObjectDetection(DeformableDetrConfig(backbone_config=backbone, num_labels=91))
    images = torch.randn(4, 3, 800, 1088)
    model.to(images.device)  # one of its parameters ignores the default device
    labels = [{"class_labels": torch.randint(91, (8,)), "boxes": torch.rand(8, 4) * 0.3 + 0.2} for _ in images]

    def loss() -> Tensor:
        return model(images, labels=labels).loss

    fuse_once = cache(partial(fuse_deformable_attention, model))

    def fused_loss() -> Tensor:
        fuse_once()
        return loss()

    return Workload(model, loss, fused_loss)


class Network(NamedTuple):
    build: Callable[[], Workload]
    fuses: bool = True
    compiles: bool = True


NETWORKS = {
    "upernet": Network(upernet),
    "deeplab": Network(deeplab),
    "segformer": Network(segformer),
    "decoder": Network(decoder, fuses=False),
    "detector": Network(detector, fuses=False, compiles=False),
    "deformable_detr": Network(deformable_detr, compiles=False),
}
