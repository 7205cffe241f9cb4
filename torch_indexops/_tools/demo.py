"""Runs every op forward and backward on model-sized inputs, checks it against PyTorch and prints the speed-ups."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_indexops as ops

from .._functional.sample import deformable_attention_in_pytorch
from .timing import wall_time


@dataclass
class Job:
    label: str
    input: Any
    ours: Callable[[Any], Tensor]
    pytorch: Callable[[Any], Tensor]
    near_ties: float = 0.0  # the share of integer results that rounding may decide differently
    tolerance: float = 2e-4  # of real results, relative to the largest


def photos_job(count: int, device: torch.device) -> Job:
    sizes = torch.randint(300, 640, (count, 2)).tolist()
    photos = [torch.randint(256, (3, *size), dtype=torch.uint8, device=device) for size in sizes]

    def as_torchvision_does(images: list[Tensor]) -> Tensor:
        resize = partial(F.interpolate, size=224, mode="bilinear", antialias=True)
        batch = torch.cat([resize(image[None].float() if image.is_cuda else image[None]) for image in images])
        return batch.div(255).sub_(0.5).div_(0.25)

    ours = partial(ops.resize_images, size=(224, 224), mean=0.5, std=0.25)
    # PyTorch misses Pillow's pixels by a level or two.
    return Job(f"resize_images, {count} photos", photos, ours, as_torchvision_does, tolerance=0.03)


def attention_job(value: Tensor, shapes: list[tuple[int, int]]) -> Job:
    locations = torch.rand(*value.shape[:3], len(shapes), 4, 2, device=value.device)
    arguments = (shapes, locations, torch.rand_like(locations[..., 0]))
    return Job(
        "deformable_attention",
        value,
        lambda x: ops.deformable_attention(x, *arguments),
        lambda x: deformable_attention_in_pytorch(x, *arguments),
    )


def jobs(device: torch.device) -> Iterator[Job]:
    batch = 8 if device.type == "cuda" else 1

    def images(*shape: int) -> Tensor:
        return torch.randn(batch, *shape, device=device, requires_grad=True)

    def resize(label: str, x: Tensor, size: tuple[int, ...], mode: str, antialias: bool = False) -> Job:
        ours, pytorch = (
            partial(f, size=size, mode=mode, antialias=antialias) for f in (ops.interpolate, F.interpolate)
        )
        return Job(label, x, ours, pytorch)

    features = images(256, 64, 64)
    yield resize("bilinear x2", features, (128, 128), "bilinear")
    yield resize("bilinear x2, channels-last", features.to(memory_format=torch.channels_last), (128, 128), "bilinear")
    yield resize("bilinear x8, logits", images(19, 64, 128), (512, 1024), "bilinear")
    yield resize("nearest x2", features, (128, 128), "nearest")
    yield resize("bicubic x4", images(3, 256, 256), (1024, 1024), "bicubic")
    yield resize("bicubic antialiased, 1080p to 224", images(3, 1080, 1920), (224, 224), "bicubic", antialias=True)
    yield resize("area, 256 to 96", images(64, 256, 256), (96, 96), "area")
    yield resize("linear x4", images(256, 4000), (16000,), "linear")
    yield resize("trilinear x2", images(8, 48, 48, 48), (96, 96, 96), "trilinear")
    yield photos_job(32 * batch, device)
    for label, source, points in [("a warp", features, (64, 64)), ("crowded", images(32, 25, 34), (4000, 4))]:
        grid = F.affine_grid(torch.eye(2, 3, device=device).expand(batch, 2, 3), [batch, 1, *points], False)
        grid = grid + 0.02 * torch.randn_like(grid)
        ours, pytorch = (partial(f, grid=grid, align_corners=False) for f in (ops.grid_sample, F.grid_sample))
        yield Job(f"grid_sample, {label}", source, ours, pytorch)
    yield attention_job(images(50 * 68 + 25 * 34, 8, 32), [(50, 68), (25, 34)])
    logits, labels = images(21, 65, 65), torch.randint(21, (batch, 520, 520), device=device)
    upsampled = partial(F.interpolate, size=520, mode="bilinear")
    loss = partial(ops.interpolate_cross_entropy, target=labels)
    yield Job("interpolate_cross_entropy", logits, loss, lambda x: F.cross_entropy(upsampled(x), labels))
    resized = images(21, 520, 520)
    yield Job("cross_entropy", resized, loss, lambda x: F.cross_entropy(x, labels))
    yield Job(
        "interpolate_argmax", logits, partial(ops.interpolate_argmax, size=520), lambda x: upsampled(x).argmax(1), 1e-5
    )
    yield Job(
        "pixel_shuffle", images(256, 128, 128), lambda x: ops.pixel_shuffle(x, 2), lambda x: F.pixel_shuffle(x, 2)
    )
    photos = images(3, 1024, 1024)
    yield Job("pixel_unshuffle", photos, lambda x: ops.pixel_unshuffle(x, 4), lambda x: F.pixel_unshuffle(x, 4))
    scores, future = images(6, 1024, 1024), torch.ones(1024, 1024, dtype=torch.bool, device=device).triu(1)
    yield Job("masked_fill", scores, lambda x: ops.masked_fill(x, future, -1e4), lambda x: x.masked_fill(future, -1e4))
    yield Job("triu", scores, ops.triu, torch.triu)
    yield Job("tril", scores, ops.tril, torch.tril)
    hits, rows = scores > 2, scores.numel() // 32
    yield Job("nonzero", hits, ops.nonzero, torch.nonzero)
    static = partial(torch.nonzero_static, size=rows)
    yield Job("nonzero_static", hits, partial(ops.nonzero_static, size=rows), static)
    yield Job("nonzero_bounded", hits, lambda x: ops.nonzero_bounded(x, rows)[0], static)
    yield Job("compress", scores, lambda x: ops.compress(x, hits[..., 0]), lambda x: x[hits[..., 0]])
    yield Job("masked_select", scores, lambda x: ops.masked_select(x, hits), lambda x: x.masked_select(hits))
    yield Job("masked_scatter", scores, lambda x: ops.masked_scatter(x, hits, x), lambda x: x.masked_scatter(hits, x))


def agrees(actual: Tensor, expected: Tensor, job: Job) -> bool:
    if not expected.is_floating_point():
        return actual.shape == expected.shape and bool((actual != expected).sum() <= job.near_ties * expected.numel())
    return actual.shape == expected.shape and bool(
        (actual - expected).abs().max() <= job.tolerance * expected.abs().max()
    )


def main() -> int:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    hardware = torch.cuda.get_device_name() if device.type == "cuda" else f"CPU, {torch.get_num_threads()} threads"
    print(f"torch_indexops {ops.__version__}, PyTorch {torch.__version__}, {hardware}\n")
    print(f"{'':44}{'PyTorch':>11}{'ours':>11}{'speed-up':>10}  result")
    torch.manual_seed(0)
    all_agree = True
    for job in jobs(device):
        passes: dict[str, list[Callable[[], Tensor]]] = {
            "forward": [partial(f, job.input) for f in (job.ours, job.pytorch)]
        }
        outputs = [call() for call in passes["forward"]]
        if outputs[0].requires_grad:
            grad = torch.randn_like(outputs[1])
            passes["backward"] = [
                partial(lambda y, x, grad: torch.autograd.grad(y, x, grad, retain_graph=True)[0], y, job.input, grad)
                for y in outputs
            ]
        for name, calls in passes.items():
            same = agrees(calls[0](), calls[1](), job)
            all_agree &= same
            ours, pytorch = (wall_time([call], device) for call in calls)
            verdict = "agrees" if same else "DIFFERS"
            print(f"{job.label:35}{name:9}{pytorch:8.0f} us{ours:8.0f} us{pytorch / ours:9.1f}x  {verdict}", flush=True)
    return 0 if all_agree else 1
