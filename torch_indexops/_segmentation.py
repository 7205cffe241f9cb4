"""Reductions over the classes of resized scores, which never store those scores."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from ._calling import entry
from ._resize import checked_corners, checked_size

_cross_entropy, _argmax = entry("interpolate_cross_entropy"), entry("interpolate_argmax")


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

    A label out of range raises IndexError. To know that, a CUDA call waits until the labels have been read; inside
    a CUDA graph it cannot, and the loss is NaN instead.
    """
    corners = checked_corners("interpolate_cross_entropy", mode, align_corners)
    return _cross_entropy(input, target, weight, mode, corners, ignore_index, reduction, label_smoothing)


def interpolate_argmax(
    input: Tensor, size: int | Sequence[int], mode: str = "bilinear", align_corners: bool | None = None
) -> Tensor:
    """The label map ``F.interpolate(input, size, mode=mode).argmax(1)``, compared in float32 or float64."""
    sizes = checked_size("interpolate_argmax", size, input.dim() - 2)
    return _argmax(input, sizes, mode, checked_corners("interpolate_argmax", mode, align_corners))
