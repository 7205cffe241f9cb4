"""The functions that list the nonzero elements of a tensor, in row-major order."""

from __future__ import annotations

from typing import Literal, overload

import torch
from torch import Tensor

from .._torch_private import is_fake
from .call import entry


def static_in_pytorch(input: Tensor, size: int, fill_value: int) -> Tensor:
    """ONNX has no translation for torch.nonzero_static either."""
    padding = torch.full((size, input.dim()), fill_value, dtype=torch.int64, device=input.device)
    return torch.cat([torch.nonzero(input), padding]).index_select(0, torch.arange(size, device=input.device))


def _bounded_in_pytorch(input: Tensor, max_count: int, fill_value: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    return static_in_pytorch(input, max_count, fill_value).to(dtype), input.bool().to(dtype).sum().to(dtype)


_nonzero, _nonzero_out = entry("nonzero", namesake=torch.nonzero), entry("nonzero", "out")
_static, _static_out = entry("nonzero_static", namesake=static_in_pytorch), entry("nonzero_static", "out")
_bounded, _bounded_out = entry("nonzero_bounded", namesake=_bounded_in_pytorch), entry("nonzero_bounded", "out")


def fake_count(op: str, *tensors: Tensor) -> int | torch.SymInt:
    """For a fake kernel, the number of elements that it finds in these tensors."""
    from torch.fx.experimental.symbolic_shapes import guard_or_false

    if not is_fake(tensors[0]):
        raise NotImplementedError(f"{op}: its size depends on the data, which a meta tensor does not have")
    is_empty = any(guard_or_false(tensor.numel() == 0) for tensor in tensors)
    return 0 if is_empty else torch.library.get_ctx().new_dynamic_size()


@torch.library.register_fake("indexops::nonzero")
def _(input: Tensor) -> Tensor:
    count = fake_count("nonzero", input)
    return input.new_empty_strided((count, input.dim()), (1, count), dtype=torch.int64)


@overload
def nonzero(input: Tensor, *, out: Tensor | None = None, as_tuple: Literal[False] = False) -> Tensor: ...
@overload
def nonzero(input: Tensor, *, as_tuple: Literal[True]) -> tuple[Tensor, ...]: ...
def nonzero(input: Tensor, *, out: Tensor | None = None, as_tuple: bool = False) -> Tensor | tuple[Tensor, ...]:
    """The indices of the nonzero elements, like ``torch.nonzero``. On CUDA it waits for their number."""
    if not as_tuple:
        return _nonzero(input) if out is None else _nonzero_out(input, out)
    if out is not None:
        raise TypeError("nonzero: expected at most one of out and as_tuple=True, got both")
    return _nonzero(input.unsqueeze(0) if isinstance(input, Tensor) and input.dim() == 0 else input).unbind(1)


def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1, out: Tensor | None = None) -> Tensor:
    """The first ``size`` rows of :func:`nonzero`, padded with ``fill_value``. It never waits for the device."""
    return _static(input, size, fill_value) if out is None else _static_out(input, size, fill_value, out)


def nonzero_bounded(
    input: Tensor,
    max_count: int,
    *,
    fill_value: int = -1,
    dtype: torch.dtype = torch.int64,
    out: tuple[Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """Like :func:`nonzero_static`, and also the true count as a tensor, even if it exceeds ``max_count``.

    ``dtype`` is int32 or int64. ``out`` is a ``(max_count, input.dim())`` table and a one-element counter to fill.
    """
    if out is None:
        table, count = _bounded(input, max_count, fill_value, dtype)
    elif isinstance(out, (tuple, list)) and len(out) == 2:
        table, count = _bounded_out(input, max_count, fill_value, dtype, *out)
    else:
        raise TypeError(f"nonzero_bounded: expected out to be a table and a counter, got {out!r}")
    return table, count
