"""The functions that move the elements or rows that a mask selects, in row-major order."""

from __future__ import annotations

import torch
from torch import Tensor

from .call import entry
from .nonzero import fake_count, static_in_pytorch


def _bounded_in_pytorch(input: Tensor, mask: Tensor, max_count: int) -> tuple[Tensor, Tensor]:
    rows = input.reshape(mask.numel(), *input.shape[mask.dim() :])
    padded = torch.cat([rows, rows.new_zeros(1, *rows.shape[1:])])
    return padded[static_in_pytorch(mask.reshape(-1), max_count, -1)[:, 0]], mask.sum()


_select, _select_out = entry("masked_select", namesake=torch.masked_select), entry("masked_select", "out")
_scatter = entry("masked_scatter", namesake=torch.masked_scatter)
_scatter_ = entry("masked_scatter_", namesake=Tensor.masked_scatter_)
_compress = entry("compress", namesake=Tensor.__getitem__)
_bounded = entry("compress_bounded", namesake=_bounded_in_pytorch)


# The ops of fixed size make the same checks.
@torch.library.register_fake("indexops::masked_select")
def _(input: Tensor, mask: Tensor) -> Tensor:
    selected: Tensor = torch.ops.indexops.masked_scatter_backward(
        input, mask, [fake_count("masked_select", input, mask)]
    )
    return selected


@torch.library.register_fake("indexops::compress")
def _(input: Tensor, mask: Tensor) -> Tensor:
    rows: Tensor = torch.ops.indexops.compress_bounded(input, mask, fake_count("compress", mask))[0]
    return rows


def masked_select(input: Tensor, mask: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The elements where ``mask`` is true, like ``torch.masked_select``. On CUDA it waits for their number."""
    return _select(input, mask) if out is None else _select_out(input, mask, out)


def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A copy of ``input`` with the elements of ``source`` where ``mask`` is true, like ``torch.masked_scatter``."""
    return _scatter(input, mask, source)


def masked_scatter_(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """The in-place form of :func:`masked_scatter`."""
    return _scatter_(input, mask, source)


def compress(input: Tensor, mask: Tensor) -> Tensor:
    """``input[mask]``, for a mask over the leading axes. On CUDA it waits for the number of rows."""
    return _compress(input, mask)


def compress_bounded(input: Tensor, mask: Tensor, max_count: int) -> tuple[Tensor, Tensor]:
    """The first ``max_count`` rows of :func:`compress`, padded with zeros, and the true count as a tensor.

    The count may exceed ``max_count``. It never waits for the device.
    """
    rows, count = _bounded(input, mask, max_count)
    return rows, count
