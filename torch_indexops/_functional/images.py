"""A list of photos to a model's batch."""

from __future__ import annotations

import contextlib
import importlib.metadata
import itertools
import numbers
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .call import entry, is_integer

_to_batch = entry("resize_images")
_to_list = entry("resize_images_each")

_INSTALLED_PILLOW: tuple[int, ...] | None = None
with contextlib.suppress(importlib.metadata.PackageNotFoundError):
    _INSTALLED_PILLOW = tuple(map(int, importlib.metadata.version("pillow").split(".")[:2]))


def _as_list(name: str, value: Any) -> Sequence[Any]:
    """A single number is a list of one."""
    if isinstance(value, Tensor):
        if not value.is_cpu:
            raise ValueError(f"resize_images: expected {name} on the CPU, which spares a wait, got {value.device}")
        value = value.long() if value.dtype in (torch.bool, torch.uint8) else value
    if not isinstance(value, (list, tuple, int, float)) and hasattr(value, "tolist"):
        value = value.tolist()
    return value if isinstance(value, (list, tuple)) else [value]


def _are_all(values: Sequence[Any], *types: type) -> bool:
    """For the usual arguments, on which a loop in Python would take as long as the kernels."""
    return set(map(type, values)) <= set(types)


def _integers(name: str, value: Any) -> list[Any]:
    values = _as_list(name, value)
    if not all(type(item) is int or is_integer(item) for item in values):
        raise TypeError(f"resize_images: expected {name} to hold integers, got {value!r}")
    return [item if isinstance(item, (int, torch.SymInt)) else int(item) for item in values]


def _flattened(name: str, rows: Sequence[Any], fields: Sequence[str]) -> list[int]:
    """One row for each image."""
    if _are_all(rows, list, tuple) and set(map(len, rows)) <= {len(fields)}:
        flat = list(itertools.chain.from_iterable(rows))
        if _are_all(flat, int):
            return flat
    flat = []
    for index, row in enumerate(rows):
        flat += _integers(f"the {name} of image {index}", row)
        if len(flat) != len(fields) * (index + 1):
            raise ValueError(f"resize_images: expected the {name} of image {index} as ({', '.join(fields)}), got {row}")
    return flat


def _flags(flips: Any) -> list[Any]:
    values = _as_list("flips", flips)
    if _are_all(values, int, torch.SymInt):
        return list(values)
    for index, flip in enumerate(() if _are_all(values, bool) else values):
        if not isinstance(flip.tolist() if hasattr(flip, "tolist") else flip, int):
            raise TypeError(f"resize_images: expected the flip of image {index} to be a bool, got {flip!r}")
    return list(map(int, values))


def _reals(name: str, value: Any) -> list[float] | None:
    if value is None:
        return None
    values = _as_list(name, value)
    if not all(isinstance(item, (float, int, numbers.Real)) for item in values):
        raise TypeError(f"resize_images: expected {name} to be a number or a flat list of them, got {value!r}")
    return [float(item) for item in values]


def _tensors(images: Any) -> Sequence[Tensor]:
    if isinstance(images, Tensor):
        if images.dim() != 4:
            raise ValueError(f"resize_images: expected a list or an (N, C, H, W) tensor, got {tuple(images.shape)}")
        return [images]
    if not isinstance(images, (list, tuple)):
        raise TypeError(f"resize_images: expected a list or an (N, C, H, W) tensor, got {type(images).__name__}")
    for index, image in enumerate(images):
        if not isinstance(image, Tensor):
            raise TypeError(f"resize_images: expected image {index} to be a tensor, got {type(image).__name__}")
    if len(images) == 1 and images[0].dim() == 4:  # the op would take it for a batch
        raise ValueError(f"resize_images: expected image 0 to have shape (C, H, W), got {list(images[0].shape)}")
    return images


def resize_images(
    images: Sequence[Tensor] | Tensor,
    size: int | Sequence[int] | Sequence[Sequence[int]] | Tensor,
    *,
    mode: str = "bilinear",
    boxes: Sequence[Sequence[int]] | Tensor | None = None,
    center_crop: int | Sequence[int] | None = None,
    flips: Sequence[bool] | Tensor | None = None,
    mean: float | Sequence[float] | Tensor | None = None,
    std: float | Sequence[float] | Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    channels_last: bool = False,
    pillow_version: Sequence[int] | None = None,
) -> Any:
    """Crops, resizes, flips and normalizes uint8 (C, H, W) images of any sizes, with Pillow's exact bits.

    The steps are torchvision's, in this order: crop to ``boxes`` (top, left, height, width); resize to ``size``, where
    an int is the shorter side; ``center_crop``; flip; with ``mean`` and ``std``, scale to 0..1 and normalize. The
    result is one (N, C, H, W) tensor, or a list if ``size`` has a pair for each image.

    Pillow's releases round differently. ``pillow_version``, such as ``(11, 3)``, names another than the installed one.
    """
    if not isinstance(channels_last, bool):
        raise TypeError(f"resize_images: expected channels_last to be a bool, got {channels_last!r}")
    tensors, sizes = _tensors(images), _as_list("size", size)
    has_size_for_each = not sizes or (not is_integer(sizes[0]) and len(_as_list("size", sizes[0])) != 1)
    if not tensors:
        if not sizes:
            return []
        raise ValueError("resize_images: expected at least one image, got none")
    return (_to_list if has_size_for_each else _to_batch)(
        tensors,
        _flattened("size", sizes, ("height", "width")) if has_size_for_each else _integers("size", sizes),
        mode,
        None if boxes is None else _flattened("box", _as_list("boxes", boxes), ("top", "left", "height", "width")),
        None if center_crop is None else _integers("center_crop", center_crop),
        None if flips is None else _flags(flips),
        _reals("mean", mean),
        _reals("std", std),
        out_dtype,
        channels_last,
        _INSTALLED_PILLOW if pillow_version is None else _integers("pillow_version", pillow_version),
    )
