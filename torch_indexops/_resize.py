"""The resizing functions, with the signature of torch.nn.functional.interpolate."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function_unary

from ._calling import entry, is_integer

_interpolate = entry("interpolate")

_MODES_WITHOUT_CORNERS = ("nearest", "nearest-exact", "area")


def _per_axis(op: str, name: str, value: Any, rank: int) -> Sequence[Any]:
    if not isinstance(value, (list, tuple)):
        return [value] * rank
    if len(value) != rank:
        raise ValueError(f"{op}: expected {name} to have one entry for each of {rank} spatial axes, got {value}")
    return value


def checked_size(op: str, size: Any, rank: int) -> Sequence[int]:
    sizes = _per_axis(op, "size", size, rank)
    for extent in sizes:
        if type(extent) is not int and not is_integer(extent):
            raise TypeError(f"{op}: expected size to hold integers, got {size!r}")
    return sizes


def checked_corners(op: str, mode: str, align_corners: bool | None) -> bool:
    if align_corners is None:
        return False
    if mode in _MODES_WITHOUT_CORNERS:
        raise ValueError(f"{op}: mode '{mode}' expected align_corners=None, got {align_corners}")
    if not isinstance(align_corners, bool):
        raise TypeError(f"{op}: expected align_corners to be a bool or None, got {align_corners!r}")
    return align_corners


def scaled_size(extents: Sequence[int], scales: Sequence[float]) -> list[int]:
    sizes = []
    for extent, scale in zip(extents, scales, strict=True):
        if not 0 < scale < math.inf:
            raise RuntimeError(f"interpolate: expected positive, finite scale factors, got {list(scales)}")
        # A whole factor keeps a symbolic size simple enough for the compiler to match it with others.
        sizes.append(extent * math.trunc(scale) if scale == math.trunc(scale) else math.trunc(extent * float(scale)))
    return sizes


def interpolate(
    input: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """Resizes the spatial axes of an (N, C, ...) tensor, like ``torch.nn.functional.interpolate``.

    The gradient is the exact transpose, summed in float32 without atomics, so it repeats bit for bit.
    ``out_dtype`` gives a floating-point result of another dtype without a separate cast.
    """
    if has_torch_function_unary(input):
        arguments = (size, scale_factor, mode, align_corners, recompute_scale_factor, antialias)
        result: Tensor = handle_torch_function(interpolate, (input,), input, *arguments, out_dtype=out_dtype)
        return result
    corners = checked_corners("interpolate", mode, align_corners)
    rank = input.dim() - 2
    scales = None
    if (size is None) == (scale_factor is None):
        raise ValueError(f"interpolate: expected exactly one of size and scale_factor, got {size} and {scale_factor}")
    if size is not None:
        if recompute_scale_factor:
            raise ValueError(f"interpolate: recompute_scale_factor expected a scale_factor, got size={size}")
        sizes = checked_size("interpolate", size, rank)
    else:
        if isinstance(scale_factor, Tensor):
            raise TypeError("interpolate: expected scale_factor to be a number or a sequence, got a tensor")
        factors = [float(factor) for factor in _per_axis("interpolate", "scale_factor", scale_factor, rank)]
        sizes = scaled_size(input.shape[2:], factors)
        if not recompute_scale_factor and mode != "area":
            scales = factors
    result = _interpolate(input, sizes, mode, corners, scales, antialias, out_dtype)
    return result
