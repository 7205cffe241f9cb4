"""Reads and steers the CUDA planners, for tests and benchmarks. Reading needs no GPU."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from .._build import loader  # noqa: F401 (defines the ops)

_planning = torch.ops.indexops_planning

SPECIALISED_KERNELS = ("signal", "short_window", "wide_channels")
KERNELS = (*SPECIALISED_KERNELS, "nearest", "long_axis", "tile")


class Cut(NamedTuple):
    """How one axis of the target is cut into tiles, and the shared memory that a tile's source has and needs."""

    size: int
    tile: int
    tiles: int
    source_room: int
    source_need: int


@dataclass(frozen=True)
class Step:
    kernel: str
    instance: str
    tuning: str
    blocks: int
    threads: int
    shared_bytes: int
    scratch_bytes: int
    tap_room: int
    tap_need: int
    cuts: list[Cut]


def _parse(steps: list[str]) -> list[Step]:
    return [Step(**fields | {"cuts": [Cut(*cut) for cut in fields["cuts"]]}) for fields in map(json.loads, steps)]


def resize_steps(
    source: Tensor,
    target: Tensor,
    mode: str,
    align_corners: bool = False,
    scale_factors: Sequence[float] | None = None,
    antialias: bool = False,
    *,
    backward: bool = False,
    multiprocessors: int,
) -> list[Step]:
    """The plan for CUDA tensors that are laid out like these, which may be on the meta device."""
    arguments = (mode, align_corners, scale_factors, antialias, backward, multiprocessors)
    return _parse(_planning.resize_steps(source, target, *arguments))


def transpose_steps(source: Tensor, *, multiprocessors: int) -> list[Step]:
    return _parse(_planning.transpose_steps(source, multiprocessors))


@contextlib.contextmanager
def steered(*, force: str = "", disable: str = "") -> Iterator[None]:
    """Gives one kernel every resize that it supports, or a specialised one none. No other thread may be resizing."""
    if force not in ("", *KERNELS) or disable not in ("", *SPECIALISED_KERNELS):
        raise ValueError(f"expected to force one of {KERNELS} or disable a specialised one, got {force!r}, {disable!r}")
    _planning.steer(force, disable)
    try:
        yield
    finally:
        _planning.steer("", "")


def tuning() -> dict[str, int]:
    """The values of tuning.h, as "row.field"."""
    return dict(_planning.tuning())


def set_tuning(values: Mapping[str, int]) -> None:
    for name, value in values.items():
        _planning.set_tuning(name, value)
