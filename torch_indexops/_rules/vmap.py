"""Rules for torch.vmap. Each makes one call on the whole batch, unless it says otherwise."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._torch_private import schema_of
from .structure import STRUCTURES, ByMask, PerElement, PerEntry, PerImage, PerLeadingAxis, Structure, Whole, ops

BatchAxes = tuple[int | None, ...]


def _batch_first(op: Any, tensor: Tensor, axis: int | None, min_rank: int) -> Tensor:
    if tensor.dim() - 1 < min_rank:
        raise RuntimeError(f"{op}: expected at least {min_rank} dimensions per example, got {tensor.dim() - 1}")
    assert axis is not None
    return tensor.movedim(axis, 0)


def _merge_into_batch(min_rank: int, op: Any, info: Any, axes: BatchAxes, *arguments: Any) -> tuple[Any, Any]:
    mapped = [
        (value.expand(info.batch_size, *value.shape) if axis is None else _batch_first(op, value, axis, min_rank))
        if isinstance(value, Tensor)
        else value
        for value, axis in zip(arguments, axes, strict=True)
    ]
    results = op(*(value.flatten(0, 1) if isinstance(value, Tensor) else value for value in mapped))
    if isinstance(results, Tensor):
        return results.unflatten(0, mapped[0].shape[:2]), 0
    return tuple(result.unflatten(0, mapped[0].shape[:2]) for result in results), (0,) * len(results)


def _as_leading_axis(
    min_rank: int, op: Any, info: Any, axes: BatchAxes, input: Tensor, *rest: Any
) -> tuple[Tensor, int]:
    return op(_batch_first(op, input, axes[0], min_rank), *rest), 0


def _aligned(tensors: tuple[Any, ...], axes: BatchAxes) -> list[Any]:
    """The batch axis first, and then as many axes as the deepest example has, so that examples broadcast."""
    rank = max(t.dim() - (axis is not None) for t, axis in zip(tensors, axes, strict=False) if isinstance(t, Tensor))
    return [
        t if axis is None else t.movedim(axis, 0)[(slice(None), *[None] * (rank + 1 - t.dim()))]
        for t, axis in zip(tensors, axes, strict=False)
    ]


def _fill(op: Any, info: Any, axes: BatchAxes, *arguments: Any) -> tuple[Tensor, int]:
    input, mask, *rest = _aligned(arguments, axes)
    in_place = schema_of(op).is_mutable
    if in_place and axes[0] is None:
        raise RuntimeError(f"{op}: expected the input to be batched, since the mask or the value is")
    if in_place and input.dim() != arguments[0].dim():
        raise RuntimeError(f"{op}: expected a mask that broadcasts to the input's shape, got one with more axes")
    if not rest or axes[2] is None:
        return op(input, mask, *rest), 0
    if arguments[2].dim() != 1:
        raise RuntimeError(f"{op}: expected a 0-dimensional value per example, got {arguments[2].dim() - 1} dimensions")
    filled = torch.where(mask.bool(), rest[0].to(input), input)  # our kernel takes a single value
    return input.copy_(filled) if in_place else filled, 0


def _example_by_example(op: Any, info: Any, axes: BatchAxes, *arguments: Any, **keywords: Any) -> tuple[Any, Any]:
    """For ops that scan or reduce a whole example."""
    if info.batch_size == 0:
        raise RuntimeError(f"{op}: expected at least one example to map over, got none")
    results = [
        op(
            *(
                value.select(axis, i) if isinstance(axis, int) else value
                for value, axis in zip(arguments, axes, strict=True)
            ),
            **keywords,
        )
        for i in range(info.batch_size)
    ]
    if isinstance(results[0], Tensor):
        return torch.stack(results), 0
    return tuple(torch.stack(parts) for parts in zip(*results, strict=True)), (0,) * len(results[0])


def _by_mask(broadcasts: bool, op: Any, info: Any, axes: BatchAxes, *arguments: Any) -> tuple[Any, Any]:
    """One mask selects from all examples at once, if they lie along the last axis."""
    input, mask, *rest = arguments
    in_place = schema_of(op).is_mutable
    if in_place and axes[0] is None:
        raise RuntimeError(f"{op}: expected the input to be batched, since the mask or the source is")
    if axes[1] is not None and torch.Tag.dynamic_output_shape in op.tags:
        raise RuntimeError(f"{op}: vmap cannot batch results whose shapes depend on the mask; use compress_bounded")
    if axes[1] is not None or info.batch_size == 0:
        results = _example_by_example(op, info, axes, *arguments)
        return (input, axes[0]) if in_place else results

    def batch_last(value: Any, axis: int | None) -> Any:
        if not isinstance(value, Tensor):
            return [*value, info.batch_size] if isinstance(value, (list, tuple)) else value
        return value[..., None].expand(*value.shape, info.batch_size) if axis is None else value.movedim(axis, -1)

    if not broadcasts and mask.dim() >= input.dim():
        raise IndexError(f"{op}: expected a mask over the leading axes of an example, got {mask.dim()} axes")
    result = op(batch_last(input, axes[0]), mask[..., None] if broadcasts else mask, *map(batch_last, rest, axes[2:]))
    if in_place:
        return input, axes[0]
    rows = result[0] if isinstance(result, tuple) else result
    if op is ops.masked_select.default:
        rows = rows.view(rows.numel() // info.batch_size, info.batch_size)
    rows = rows.movedim(-1, 0).contiguous()
    return ((rows, result[1]), (0, None)) if isinstance(result, tuple) else (rows, 0)


def _refuse(*_: Any) -> None:
    raise RuntimeError("nonzero: vmap cannot batch results whose shapes depend on the data; use nonzero_static")


def _rule_for(structure: Structure) -> Callable[..., Any]:
    match structure:
        case PerImage():
            return partial(_merge_into_batch, 3)
        case PerEntry():
            return partial(_merge_into_batch, 1)
        case PerLeadingAxis(core_rank):
            return partial(_as_leading_axis, core_rank)
        case PerElement():
            return _fill
        case ByMask(broadcasts):
            return partial(_by_mask, broadcasts)
        case Whole():
            return _example_by_example


for structure, overloads in STRUCTURES.items():
    for overload in overloads:
        torch.library.register_vmap(overload, partial(_rule_for(structure), overload))
torch.library.register_vmap(ops.nonzero.default, _refuse)
