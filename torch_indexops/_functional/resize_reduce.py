"""Reductions over the classes of resized scores, which never store those scores."""

from __future__ import annotations

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from .call import check_input, entry
from .resize import checked_corners, checked_size


def _cross_entropy_in_pytorch(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    mode: str,
    corners: bool,
    ignore_index: int,
    reduction: str,
    smoothing: float,
    scale_factors: None,
) -> Tensor:
    logits = F.interpolate(input, target.shape[1:], mode=mode, align_corners=corners)
    return F.cross_entropy(
        logits, target.long(), weight, ignore_index=ignore_index, reduction=reduction, label_smoothing=smoothing
    )


def _argmax_in_pytorch(input: Tensor, size: Sequence[int], mode: str, corners: bool) -> Tensor:
    return F.interpolate(input, size, mode=mode, align_corners=corners).argmax(1)


_cross_entropy = entry("interpolate_cross_entropy", namesake=_cross_entropy_in_pytorch)
_argmax = entry("interpolate_argmax", namesake=_argmax_in_pytorch)


def interpolate_cross_entropy(
    input: Tensor,
    target: Tensor,
    *,
    mode: str = "bilinear",
    align_corners: bool | None = None,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """``F.cross_entropy`` of the logits ``input``, resized to the size of the label map ``target``.

    It never waits for the GPU. As in PyTorch, a label out of range raises IndexError on the CPU, and fails a
    device-side assertion on CUDA.
    """
    corners = checked_corners("interpolate_cross_entropy", mode, align_corners)
    return _cross_entropy(input, target, weight, mode, corners, ignore_index, reduction, label_smoothing, None)


def interpolate_argmax(
    input: Tensor, size: int | Sequence[int], mode: str = "bilinear", align_corners: bool | None = None
) -> Tensor:
    """The label map ``F.interpolate(input, size, mode=mode).argmax(1)``, compared in float32 or float64."""
    check_input("interpolate_argmax", input)
    sizes = checked_size("interpolate_argmax", size, input.dim() - 2)
    return _argmax(input, sizes, mode, checked_corners("interpolate_argmax", mode, align_corners))
