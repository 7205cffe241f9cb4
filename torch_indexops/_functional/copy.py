"""The functions that move or replace elements without arithmetic."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .call import entry


def _fill_in_pytorch(input: Tensor, mask: Tensor, value: Any) -> Tensor:
    return input.masked_fill(mask.bool(), value)


def _fill_in_place_in_pytorch(input: Tensor, mask: Tensor, value: Any) -> Tensor:
    return input.masked_fill_(mask.bool(), value)


_masked_fill = entry("masked_fill", namesake=_fill_in_pytorch)
_masked_fill_tensor = entry("masked_fill", "Tensor", namesake=_fill_in_pytorch)
_masked_fill_ = entry("masked_fill_", namesake=_fill_in_place_in_pytorch)
_masked_fill_tensor_ = entry("masked_fill_", "Tensor", namesake=_fill_in_place_in_pytorch)
_triu, _triu_ = entry("triu", namesake=torch.triu), entry("triu_", namesake=Tensor.triu_)
_tril, _tril_ = entry("tril", namesake=torch.tril), entry("tril_", namesake=Tensor.tril_)
_triu_out = entry("triu", "out", namesake=lambda input, diagonal, out: torch.triu(input, diagonal, out=out))
_tril_out = entry("tril", "out", namesake=lambda input, diagonal, out: torch.tril(input, diagonal, out=out))
_pixel_shuffle = entry("pixel_shuffle", namesake=torch.pixel_shuffle)
_pixel_unshuffle = entry("pixel_unshuffle", namesake=torch.pixel_unshuffle)


def masked_fill(input: Tensor, mask: Tensor, value: complex | Tensor) -> Tensor:
    """A copy of ``input`` with ``value`` wherever ``mask`` is true, like ``torch.masked_fill``."""
    op = _masked_fill_tensor if hasattr(value, "__torch_function__") else _masked_fill
    return op(input, mask, value)


def masked_fill_(input: Tensor, mask: Tensor, value: complex | Tensor) -> Tensor:
    """The in-place form of :func:`masked_fill`."""
    op = _masked_fill_tensor_ if hasattr(value, "__torch_function__") else _masked_fill_
    return op(input, mask, value)


def triu(input: Tensor, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
    """Each matrix with zeros below the given diagonal, like ``torch.triu``."""
    return _triu(input, diagonal) if out is None else _triu_out(input, diagonal, out)


def tril(input: Tensor, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
    """Each matrix with zeros above the given diagonal, like ``torch.tril``."""
    return _tril(input, diagonal) if out is None else _tril_out(input, diagonal, out)


def triu_(input: Tensor, diagonal: int = 0) -> Tensor:
    """The in-place form of :func:`triu`."""
    return _triu_(input, diagonal)


def tril_(input: Tensor, diagonal: int = 0) -> Tensor:
    """The in-place form of :func:`tril`."""
    return _tril_(input, diagonal)


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Rearranges (..., C * r * r, H, W) into (..., C, H * r, W * r), like ``torch.pixel_shuffle``."""
    return _pixel_shuffle(input, upscale_factor)


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of :func:`pixel_shuffle`, like ``torch.pixel_unshuffle``."""
    return _pixel_unshuffle(input, downscale_factor)
