"""Rules for DTensor: the axes along which each op runs shard by shard, without communication."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch

from .._torch_private import DTENSOR_MODULE, register_sharding, schema_of, when_imported
from .structure import STRUCTURES, ByMask, PerElement, PerEntry, PerImage, PerLeadingAxis, Structure, Whole

# Each choice holds the split axis of each result, then that of each tensor argument, or None if it stays whole.
Choices = Iterable[list[int | None]]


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


def _choices(structure: Structure, results: int, *tensors: Any) -> Choices:
    match structure:
        case PerImage(channels_too):
            return ([axis, axis] for axis in range(1 + channels_too))
        case PerEntry():
            return [[0] * (results + len(tensors))]
        case PerLeadingAxis(core_rank):
            return ([axis, axis] for axis in range(tensors[0].ndim - core_rank))
        case PerElement():
            return _any_axis(*tensors)
        case ByMask() | Whole():
            return ()


def _placements(structure: Structure, results: int, *tensors: Any) -> Iterable[list[Any]]:
    from torch.distributed.tensor import Replicate, Shard

    choices = _choices(structure, results, *tensors)
    return ([Replicate() if axis is None else Shard(axis) for axis in choice] for choice in choices)


def _register_rules() -> None:
    for structure, overloads in STRUCTURES.items():
        for overload in overloads if structure != Whole(takes_dtensors=False) else ():
            if torch.Tag.dynamic_output_shape not in overload.tags:
                register_sharding(overload, partial(_placements, structure, len(schema_of(overload).returns)))


when_imported(DTENSOR_MODULE, "DTensor support", _register_rules)
