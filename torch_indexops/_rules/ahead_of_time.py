"""AOTInductor in PyTorch 2.11 hands a custom op the wrong dtype for any dtype argument, so its packages get casts."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._torch_private import INDUCTOR_MODULE, decompose_ahead_of_time, when_imported
from .structure import ops

_FIRST_RELEASE_KNOWN_TO_BE_RIGHT = "2.16"
# Places among the arguments after the first.
_OUT_DTYPE = 5
_IMAGES_MEAN, _IMAGES_OUT_DTYPE = 5, 7


def _resize_then_cast(op: Any, input: Tensor, *rest: Any) -> Any:
    if len(rest) <= _OUT_DTYPE or (dtype := rest[_OUT_DTYPE]) is None:
        return NotImplemented
    if dtype != input.dtype:
        input = input.to(torch.float64 if torch.float64 in (dtype, input.dtype) else torch.float32)
    return op(input, *rest[:_OUT_DTYPE], None, *rest[_OUT_DTYPE + 1 :]).to(dtype)


def _resize_images_then_cast(op: Any, images: list[Tensor], *rest: Any) -> Any:
    if len(rest) <= _IMAGES_OUT_DTYPE or (dtype := rest[_IMAGES_OUT_DTYPE]) is None:
        return NotImplemented
    mean, std = rest[_IMAGES_MEAN:_IMAGES_OUT_DTYPE]
    normalizes_here = mean is not None and dtype == torch.float64  # the op would round to float32

    def cast(result: Tensor) -> Tensor:
        result = result.to(dtype)
        if not normalizes_here:
            return result
        centre, spread = (result.new_tensor(values)[:, None, None] for values in (mean, std))
        return (result / 255 - centre) / spread

    normalization = (None, None) if normalizes_here else (mean, std)
    results = op(images, *rest[:_IMAGES_MEAN], *normalization, None, *rest[_IMAGES_OUT_DTYPE + 1 :])
    return cast(results) if isinstance(results, Tensor) else list(map(cast, results))


def _list_then_cast(*arguments: Any, dtype: torch.dtype | None = None, **keywords: Any) -> Any:
    if dtype is None:
        return NotImplemented
    return tuple(result.to(dtype) for result in ops.nonzero_bounded.default(*arguments, **keywords))


def _register() -> None:
    resizes = (ops.interpolate.default, ops.interpolate_backward.default)
    casts: dict[Any, Any] = {op: partial(_resize_then_cast, op) for op in resizes}
    for op in (ops.resize_images.default, ops.resize_images_each.default):
        casts[op] = partial(_resize_images_then_cast, op)
    decompose_ahead_of_time(casts | {ops.nonzero_bounded.default: _list_then_cast})


if torch.__version__ < _FIRST_RELEASE_KNOWN_TO_BE_RIGHT:
    when_imported(INDUCTOR_MODULE, "dtype arguments under AOTInductor", _register)
