"""Rules for DTensor: the axes along which each op runs shard by shard, without communication."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch

from .._build import loader  # noqa: F401 (defines the ops)
from .._import_hook import when_imported
from .._torch_private import DTENSOR_MODULE, register_sharding

ops = torch.ops.indexops

# Each choice holds the split axis of the result, then that of each tensor argument, or None if it stays whole.
Choices = Iterable[list[int | None]]


def _register(rule: Callable[..., Choices], *overloads: Any) -> None:
    from torch.distributed.tensor import Replicate, Shard

    def placements(*tensors: Any) -> Iterable[list[Any]]:
        return ([Replicate() if axis is None else Shard(axis) for axis in choice] for choice in rule(*tensors))

    for overload in overloads:
        register_sharding(overload, placements)


def _leading_axes(kept_whole: int, input: Any) -> Choices:
    return ([axis, axis] for axis in range(input.ndim - kept_whole))


def _any_axis(*tensors: Any) -> Choices:
    """A tensor that broadcasts along the split axis stays whole."""
    rank = max(tensor.ndim for tensor in tensors)
    for axis in range(rank):
        own_axes = [axis - rank + tensor.ndim for tensor in tensors]
        splits = [
            own if own >= 0 and tensor.shape[own] > 1 else None for own, tensor in zip(own_axes, tensors, strict=True)
        ]
        if any(own is not None for own in splits):
            yield [axis, *splits]


def _register_rules() -> None:
    _register(lambda input: [[0, 0], [1, 1]], ops.interpolate.default, ops.interpolate_backward.default)
    _register(lambda input: [[0, 0]], ops.interpolate_argmax.default)
    _register(partial(_leading_axes, 3), ops.pixel_shuffle.default, ops.pixel_unshuffle.default)
    _register(partial(_leading_axes, 2), ops.triu.default, ops.tril.default, ops.triu_.default, ops.tril_.default)
    _register(_any_axis, ops.masked_fill.default, ops.masked_fill.Tensor, ops.masked_fill_backward.default)
    _register(_any_axis, ops.masked_fill_.default, ops.masked_fill_.Tensor)
    _register(lambda input: (), ops.nonzero_static.default, ops.nonzero_bounded.default)


when_imported(DTENSOR_MODULE, "DTensor support", _register_rules)
