"""Which axes of each op are independent. Its vmap rule and its DTensor rule both follow from that."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from .._build import loader  # noqa: F401 (defines the ops)

ops = torch.ops.indexops


@dataclass(frozen=True)
class PerImage:
    """The input is (N, C, ...). The images are independent, and perhaps the channels."""

    channels_too: bool


@dataclass(frozen=True)
class PerEntry:
    """Every tensor argument and every result starts with the batch axis, whose entries are independent."""


@dataclass(frozen=True)
class PerLeadingAxis:
    """Every axis is independent but the last few."""

    core_rank: int


@dataclass(frozen=True)
class PerElement:
    """The tensor arguments broadcast."""


@dataclass(frozen=True)
class ByMask:
    """The second argument is a mask, and an axis that it does not reach would be independent if it came last."""

    broadcasts: bool  # or else it lies over the leading axes


@dataclass(frozen=True)
class Whole:
    """No axis is independent."""

    takes_dtensors: bool


Structure = PerImage | PerEntry | PerLeadingAxis | PerElement | ByMask | Whole

STRUCTURES: dict[Structure, list[Any]] = {
    PerImage(channels_too=True): [ops.interpolate.default, ops.interpolate_backward.default],
    PerImage(channels_too=False): [ops.interpolate_argmax.default],
    PerEntry(): [
        ops.grid_sample.default,
        ops.grid_sample_backward.default,
        ops.deformable_attention.default,
        ops.deformable_attention_backward.default,
    ],
    PerLeadingAxis(core_rank=3): [ops.pixel_shuffle.default, ops.pixel_unshuffle.default],
    PerLeadingAxis(core_rank=2): [ops.triu.default, ops.tril.default, ops.triu_.default, ops.tril_.default],
    PerElement(): [
        ops.masked_fill.default,
        ops.masked_fill.Tensor,
        ops.masked_fill_.default,
        ops.masked_fill_.Tensor,
        ops.masked_fill_backward.default,
    ],
    ByMask(broadcasts=False): [ops.compress.default, ops.compress_bounded.default],
    ByMask(broadcasts=True): [
        ops.masked_select.default,
        ops.masked_scatter.default,
        ops.masked_scatter_.default,
        ops.masked_select_backward.default,
        ops.masked_scatter_backward.default,
    ],
    Whole(takes_dtensors=True): [ops.nonzero_static.default, ops.nonzero_bounded.default],
    Whole(takes_dtensors=False): [
        ops.interpolate_cross_entropy_forward.default,
        ops.interpolate_cross_entropy_backward.default,
    ],
}
