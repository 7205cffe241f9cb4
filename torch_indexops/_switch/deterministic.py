"""The switch in deterministic mode, where F.interpolate calls slow Python code instead of the ops that we override."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._functional.resize import covers, interpolate_op, scaled_size
from .._tools.report import report_declined
from .._torch_private import optional, wrapping_deterministic_resize

_MIN_CHANNELS_LAST_CHANNELS = 16  # with fewer, PyTorch's linear result on CUDA is contiguous


def _all_are(values: Sequence[Any], count: int, *types: type) -> bool:
    return len(values) == count and all(type(value) in types and 0 < value < math.inf for value in values)


def _resize(
    is_cubic: bool,
    decomposition: Callable[..., Tensor],
    input: Tensor,
    size: Sequence[Any] | None,
    align_corners: Any,
    scales: Sequence[Any] | None = None,
) -> Tensor:
    """Has the coordinates, the dtype and the layout of the decomposition, which takes every unusual call itself."""
    rank = input.dim() - 2
    is_plain = type(input) in (Tensor, torch.nn.Parameter) and not torch.jit.is_tracing() and input.numel() > 0
    if is_plain and covers(input) and type(align_corners) in (bool, int) and rank in ((2,) if is_cubic else (2, 3)):
        sizes = size
        if size is None and scales and _all_are(scales, rank, int, float):
            sizes = [scaled_size(*axis) for axis in zip(input.shape[2:], scales, strict=True)]
        if sizes and _all_are(sizes, rank, int):
            mode = "bicubic" if is_cubic else "bilinear" if rank == 2 else "trilinear"
            output = interpolate_op(input, sizes, f"{mode}:decomposed", bool(align_corners), scales, False, input.dtype)
            is_planar = input.is_cuda and not is_cubic and input.shape[1] < _MIN_CHANNELS_LAST_CHANNELS
            return output.contiguous() if is_planar else output
    if is_plain:
        report_declined("interpolate", input, "in deterministic mode, it has an unusual dtype or argument")
    return decomposition(input, size, align_corners, scales)


@contextlib.contextmanager
def routing_deterministic() -> Iterator[None]:
    with contextlib.ExitStack() as wrappers:
        with optional("the switch in deterministic mode"):
            for is_cubic in (False, True):
                wrappers.enter_context(wrapping_deterministic_resize(is_cubic, partial(_resize, is_cubic)))
        yield
