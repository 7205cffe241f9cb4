"""The resizing functions, with the signature of torch.nn.functional.interpolate."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function_unary

from .._build.loader import extension
from .call import check_input, entry, is_exporting_to_onnx, is_integer

interpolate_op = entry("interpolate")

MODES = tuple(extension.resize_modes())
_MODES_WITHOUT_CORNERS = tuple(mode for mode, has_corners in extension.resize_modes().items() if not has_corners)
FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def covers(input: Tensor) -> bool:
    """Whether this binary can resize the tensor in every mode, forward and backward."""
    return input.dtype in FLOATS and input.layout == torch.strided and extension.has_kernels_for(str(input.device))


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


def _checked_scale(factor: Any, recompute: bool | None) -> float:
    if not isinstance(factor, (float, int, numbers.Real, torch.SymFloat, torch.SymInt)):
        raise TypeError(f"interpolate: expected scale_factor to hold numbers, got {factor!r}")
    scale = float(factor)
    if not 0 < scale < math.inf:
        error = ValueError if recompute and math.isnan(scale) else RuntimeError  # as in PyTorch
        raise error(f"interpolate: expected positive, finite scale factors, got {scale}")
    return scale


def scaled_size(extent: int, scale: float) -> int:
    # A whole factor keeps a symbolic size simple enough for the compiler to match it with others.
    whole = math.trunc(scale)
    return extent * whole if scale == whole else math.trunc(extent * scale)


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
    if not isinstance(input, Tensor):
        check_input("interpolate", input)
    if torch.jit.is_tracing() or is_exporting_to_onnx():  # a trace has to run without this package
        wide = input.to(out_dtype or input.dtype)
        return F.interpolate(wide, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias)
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
        recompute = recompute_scale_factor or mode == "area"
        factors = [
            _checked_scale(factor, recompute) for factor in _per_axis("interpolate", "scale_factor", scale_factor, rank)
        ]
        sizes = [scaled_size(extent, factor) for extent, factor in zip(input.shape[2:], factors, strict=True)]
        scales = None if recompute else factors
    result = interpolate_op(input, sizes, mode, corners, scales, bool(antialias), out_dtype)
    return result
