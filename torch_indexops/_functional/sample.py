"""Sampling at arbitrary points."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .call import entry, is_integer


def deformable_attention_in_pytorch(
    value: Tensor, shapes: Sequence[Sequence[int]], locations: Tensor, weights: Tensor
) -> Tensor:
    batch, queries, heads = weights.shape[:3]
    planes = value.permute(0, 2, 3, 1).flatten(0, 1).split([height * width for height, width in shapes], 2)
    grids, shares = (2 * locations - 1).transpose(1, 2).flatten(0, 1), weights.transpose(1, 2).flatten(0, 1)
    parts = [
        F.grid_sample(plane.reshape(*plane.shape[:2], *shape), grids[:, :, level], align_corners=False)
        * shares[:, None, :, level]
        for level, (plane, shape) in enumerate(zip(planes, shapes, strict=True))
    ]
    return torch.cat(parts, 3).sum(3).reshape(batch, heads * value.shape[3], queries).transpose(1, 2).contiguous()


def _in_one_dtype(*tensors: Tensor) -> Sequence[Tensor]:
    """F.grid_sample refuses the mixtures that our ops take."""
    dtypes = {tensor.dtype for tensor in tensors}
    return tensors if len(dtypes) == 1 or torch.float64 in dtypes else [tensor.float() for tensor in tensors]


def _sample_namesake(input: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool) -> Tensor:
    input, grid = _in_one_dtype(input, grid)
    return F.grid_sample(input, grid, mode, padding_mode, align_corners)


def _attention_namesake(value: Tensor, sides: Sequence[int], locations: Tensor, weights: Tensor) -> Tensor:
    pixels, locations, weights = _in_one_dtype(value, locations, weights)
    shapes = list(zip(sides[::2], sides[1::2], strict=True))
    return deformable_attention_in_pytorch(pixels, shapes, locations, weights).type_as(value)


_grid_sample = entry("grid_sample", namesake=_sample_namesake)
_deformable_attention = entry("deformable_attention", namesake=_attention_namesake)


def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    """``torch.nn.functional.grid_sample``, with gradients that repeat bit for bit."""
    if align_corners is None:
        warnings.warn("grid_sample: align_corners is not given, and is taken to be False", stacklevel=2)
    elif not isinstance(align_corners, bool):
        raise TypeError(f"grid_sample: expected align_corners to be a bool, got {align_corners!r}")
    return _grid_sample(input, grid, mode, padding_mode, bool(align_corners))


def deformable_attention(
    value: Tensor,
    spatial_shapes: Sequence[Sequence[int]] | Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> Tensor:
    """The multi-scale attention of Deformable DETR, which never stores its samples.

    ``value`` is (B, S, heads, C), with the pixels of all levels in turn. ``spatial_shapes`` has each level's (H, W).
    ``sampling_locations`` is (B, Q, heads, levels, points, 2), as (x, y) in 0..1, and ``attention_weights`` is
    (B, Q, heads, levels, points). The result is (B, Q, heads * C), in the value's dtype.
    """
    shapes = spatial_shapes.tolist() if isinstance(spatial_shapes, Tensor) else spatial_shapes
    if not isinstance(shapes, (list, tuple)) or not all(
        isinstance(shape, (list, tuple, Tensor)) and len(shape) == 2 and all(is_integer(side) for side in shape)
        for shape in shapes
    ):
        raise TypeError(f"deformable_attention: expected spatial_shapes to hold pairs of integers, got {shapes!r}")
    # The sizes in a trace are tensors, which it cannot pass to a custom op.
    attend = _attention_namesake if torch.jit.is_tracing() else _deformable_attention
    return attend(value, [side for shape in shapes for side in shape], sampling_locations, attention_weights)
