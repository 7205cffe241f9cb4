"""Rules for DTensor: the axes along which each op runs shard by shard, without communication."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard
from torch.distributed.tensor._op_schema import OpStrategy, RuntimeSchemaInfo
from torch.distributed.tensor._ops.utils import expand_to_full_mesh_op_strategy

ops = torch.ops.indexops

# Each choice holds one placement per result, then one per tensor argument.
Choices = Iterable[list[Placement]]


def _register(rule: Callable[..., Choices], *overloads: Any) -> None:
    def strategy(call: Any) -> Any:
        tensors = list(call.args_strategy)
        results = len(call.op._schema.returns)
        choices: Any = [[Replicate()] * (results + len(tensors)), *rule(*tensors)]
        return expand_to_full_mesh_op_strategy(
            call.get_mesh_from_args(), call, choices, input_index=results, inplace_op=call.is_inplace_op()
        )

    # register_sharding would cache a result's shape without regard to lists of sizes.
    for overload in overloads:
        keywords = [argument.name for argument in overload._schema.arguments if argument.kwarg_only]
        DTensor._op_dispatcher.sharding_propagator.register_op_strategy(
            overload, strategy, RuntimeSchemaInfo(1, keywords)
        )


def _images_and_channels(input: OpStrategy) -> Choices:
    return ([Shard(axis), Shard(axis)] for axis in (0, 1))


def _leading_axes(kept_whole: int, input: OpStrategy) -> Choices:
    return ([Shard(axis), Shard(axis)] for axis in range(input.ndim - kept_whole))


def _any_axis(*tensors: OpStrategy) -> Choices:
    """A tensor that broadcasts along the split axis stays whole."""
    rank = max(tensor.ndim for tensor in tensors)
    for axis in range(rank):
        own_axes = [axis - rank + tensor.ndim for tensor in tensors]
        splits = [own >= 0 and tensor.shape[own] > 1 for own, tensor in zip(own_axes, tensors, strict=True)]
        if any(splits):
            yield [
                Shard(axis),
                *(Shard(own) if split else Replicate() for own, split in zip(own_axes, splits, strict=True)),
            ]


_register(_images_and_channels, ops.interpolate.default, ops.interpolate_backward.default)
_register(lambda input: [[Shard(0), Shard(0)]], ops.interpolate_argmax.default)
_register(partial(_leading_axes, 3), ops.pixel_shuffle.default, ops.pixel_unshuffle.default)
_register(partial(_leading_axes, 2), ops.triu.default, ops.tril.default, ops.triu_.default, ops.tril_.default)
_register(_any_axis, ops.masked_fill.default, ops.masked_fill.Tensor, ops.masked_fill_backward.default)
_register(_any_axis, ops.masked_fill_.default, ops.masked_fill_.Tensor)
_register(lambda input: (), ops.nonzero_static.default, ops.nonzero_bounded.default)
