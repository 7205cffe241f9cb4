"""grid_sample under torch.compile.

Inductor calls aten's op for the backward and for volumes, so those meet the overridden kernels. It generates the 2-D
forward itself, which is as good as ours unless ours can read many channels at once.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .._functional.resize import covers
from .._tools.report import report_declined
from .._torch_private import is_transformed, is_wrapper_subclass, memory_format_of
from .compiled_resize import bind

_MODES, _PADDINGS = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")  # in aten's order
_MIN_CHANNELS, _MIN_ELEMENTS = 16, 1 << 22  # of the result

_Arguments = tuple[Tensor, Tensor, str, str, bool]


def _read_functional(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> _Arguments:
    return input, grid, mode, padding_mode, bool(align_corners)


def _read_aten(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> _Arguments:
    mode, padding = (
        dict(enumerate(_MODES)).get(interpolation_mode, ""),
        dict(enumerate(_PADDINGS)).get(padding_mode, ""),
    )
    return input, grid, mode, padding, align_corners


_SPELLINGS: list[tuple[Callable[..., Tensor], Callable[..., _Arguments]]] = [
    (F.grid_sample, _read_functional),
    (torch.grid_sampler, _read_aten),
    (torch.ops.aten.grid_sampler.default, _read_aten),
]
SAMPLE_INDICES = {id(function): index for index, (function, _) in enumerate(_SPELLINGS)}


def _reason_to_decline(input: Tensor, grid: Tensor, mode: str, padding: str, expected: Tensor) -> str | None:
    if is_transformed() or any(is_wrapper_subclass(tensor) or not covers(tensor) for tensor in (input, grid)):
        return "it is under torch.func, or its tensors are not plain floating-point ones on a device with our kernels"
    if mode not in _MODES or padding not in _PADDINGS or torch.float64 in (input.dtype, grid.dtype):
        return "it is in float64, or has a mode that we do not know"
    if expected.dtype != torch.promote_types(input.dtype, grid.dtype):
        return "autocast changes its dtype"
    if (
        not input.is_cuda
        or statically_known_true(input.shape[1] < _MIN_CHANNELS)
        or statically_known_true(expected.numel() < _MIN_ELEMENTS)
    ):
        return "Inductor's forward is as quick on this shape"
    return None


def routed_sample(index: int, /, *args: Any, **kwargs: Any) -> Tensor:
    """Runs while the graph is traced, in the place of the function of this index."""
    function, read = _SPELLINGS[index]
    expected = function(*args, **kwargs)  # for its checks, its dtype and its layout; as dead code it is dropped
    if (bound := bind(read, args, kwargs)) is None:
        return expected
    input, grid, mode, padding, align_corners = read(*bound.args, **bound.kwargs)
    if input.dim() == 5:
        return expected
    if reason := _reason_to_decline(input, grid, mode, padding, expected):
        report_declined("grid_sample", input, f"under torch.compile, {reason}")
        return expected
    # Autocast keeps only its cast for backward, so a program may change the input.
    kept = input.clone() if expected.requires_grad and input.dtype != expected.dtype else input
    output: Tensor = torch.ops.indexops.grid_sample(kept, grid, mode, padding, align_corners)
    return output.contiguous(memory_format=memory_format_of(expected))
