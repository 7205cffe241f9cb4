"""Dense float64 reference for F.interpolate, following eager PyTorch's forward rules on the input's device.

Coordinates and weights are rounded to ``coord_dtype`` as the kernels round them; only the
weighted sums are done in float64. Autograd through it gives the exact transposed operator.
Inputs must be finite (a dense matrix multiplies every sample) and arguments must be valid.
Axes have at most 65,536 samples, beyond which the kernels leave these rules for exact coordinates.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

NEAREST = ("nearest", "nearest-exact")
RADIUS = {"linear": 1, "bilinear": 1, "trilinear": 1, "cubic": 2, "bicubic": 2, "tricubic": 2, "lanczos": 3}


def _step(size_in: int, size_out: int, scale: float | None, align: bool, dtype: torch.dtype) -> Tensor:
    """Distance, in input samples, between two neighbouring outputs."""
    if align:
        return torch.tensor(size_in - 1 if size_out > 1 else 0, dtype=dtype) / max(size_out - 1, 1)
    if scale is not None and scale > 0:
        return torch.tensor(1.0 / scale, dtype=dtype)
    return torch.tensor(size_in, dtype=dtype) / size_out


def _fused(a: Tensor, b: Tensor, c: Tensor | float) -> Tensor:
    """a * b + c with one rounding, at least in float32."""
    return (a.double() * b.double() + c).to(a.dtype)


def _nearest(mode: str, size_in: int, size_out: int, scale: float | None, dtype: torch.dtype, generic: bool) -> Tensor:
    """Only the CPU's generic kernel heeds the data type, and it rounds to float32 in the end."""
    dtype = dtype if generic else torch.float32
    step, position = _step(size_in, size_out, scale, False, dtype), torch.arange(size_out).to(dtype)
    if mode == "nearest":
        source = position * step
    else:
        source = _fused(step, position + 0.5, -0.5).clamp(min=0).double() + 0.5 if generic else (position + 0.5) * step
    return source.float().long().clamp(max=size_in - 1)


def _takes_generic_kernel(x: Tensor, sizes_out: list[int]) -> bool:
    if x.device.type != "cpu" or x.dim() == 3:
        return x.device.type == "cpu"
    channels_last = x.is_contiguous(memory_format=torch.channels_last if x.dim() == 4 else torch.channels_last_3d)
    return not (channels_last and x.shape[1] > 3) and not (x.dim() == 4 and sum(sizes_out) <= 128)


def _filter(mode: str, distance: Tensor, a: float) -> Tensor:
    """Triangle, Keys cubic with parameter ``a``, or three-lobed Lanczos."""
    d = distance.abs()
    if "cubic" in mode:
        weight = torch.where(d < 1, (d - 1) * ((a + 2) * d * d - d - 1), a * (d - 1) * (d - 2) ** 2)
    else:
        weight = torch.sinc(d) * torch.sinc(d / 3) if mode == "lanczos" else 1 - d
    return torch.where(d < RADIUS[mode], weight, 0.0)


def axis_matrix(
    mode: str,
    size_in: int,
    size_out: int,
    scale: float | None = None,
    align_corners: bool = False,
    antialias: bool = False,
    coord_dtype: torch.dtype = torch.float32,
    on_cpu: bool = False,
    generic: bool = False,
) -> Tensor:
    """The (size_out, size_in) float64 weights of one axis; ``scale`` is the user's scale_factor.

    Same-size shortcuts depend on the other axes, so ``interpolate`` applies them.
    """
    i, j = torch.arange(size_out)[:, None], torch.arange(size_in)
    if mode == "area":
        inside = ((j >= i * size_in // size_out) & (j * size_out < (i + 1) * size_in)).double()
        return inside / inside.sum(1, keepdim=True)
    if mode in NEAREST:
        return (j == _nearest(mode, size_in, size_out, scale, coord_dtype, generic)[:, None]).double()

    step, radius = _step(size_in, size_out, scale, align_corners, coord_dtype), RADIUS[mode]
    position = i.to(coord_dtype)
    if antialias:  # half-pixel centres even with align_corners; the window is cut, then normalised

        def centre_plus(addend: Tensor) -> Tensor:
            return step * (position + 0.5) + addend if on_cpu else _fused(step, position + 0.5, addend)

        stretch = step.clamp(min=1)
        first = (centre_plus(-radius * stretch) + 0.5).long().clamp(min=0)
        end = (centre_plus(radius * stretch) + 0.5).long()
        distance = ((j - first) - centre_plus(-first) + 0.5) * (1 / stretch)
        weights = _filter(mode, distance.double(), -0.5) * ((j >= first) & (j < end))
        total = weights.sum(1, keepdim=True)
        return weights / torch.where(total == 0, 1.0, total)

    coord = step * position if align_corners else _fused(step, position + 0.5, -0.5)
    if "cubic" not in mode:
        coord = coord.clamp(min=0)
    taps = coord.floor().long() + torch.arange(1 - radius, radius + 1)
    weights = _filter(mode, coord.double() - taps, -0.75)
    matrix = torch.zeros(size_out, size_in, dtype=torch.float64)
    return matrix.scatter_add_(1, taps.clamp(0, size_in - 1), weights)  # borders replicate


def inter_area_matrix(size_in: int, size_out: int, scale: float | None, any_axis_grows: bool) -> Tensor:
    """OpenCV's INTER_AREA, always in float64."""
    growth = scale or size_out / size_in
    i, j = torch.arange(size_out, dtype=torch.float64)[:, None], torch.arange(size_in)
    start = i * (1 / growth)
    if not any_axis_grows:
        end = (start + 1 / growth).clamp(max=size_in)
        overlap = torch.minimum(end, j + 1) - torch.maximum(start, j)
        return torch.where(overlap > 1e-3, overlap, 0) / (end - start)
    first = start.floor().clamp(max=size_in - 1)
    share = (i + 1 - (first + 1) * growth).float().clamp(min=0).frac().double() * (first < size_in - 1)
    return (j == first) * (1 - share) + (j == first + 1) * share


def resize_long_rows(x: Tensor, size: int, mode: str) -> Tensor:
    """The last axis, without antialias, with float64 coordinates. Even for float64 data PyTorch's are not."""
    n, radius = x.shape[-1], RADIUS[mode]
    coord = (torch.arange(size, dtype=torch.float64, device=x.device)[:, None] + 0.5) * n / size - 0.5
    taps = coord.floor().long() + torch.arange(1 - radius, radius + 1, device=x.device)
    return (x.double()[..., taps.clamp(0, n - 1)] * _filter(mode, coord - taps, -0.75)).sum(-1)


def interpolate(
    x: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    like: Tensor | None = None,
) -> Tensor:
    """Resize ``x`` of shape (N, C, *spatial); the result is float64 on ``x``'s device.

    The rules are those for the dtype and the layout of ``like``, or else of ``x``.
    """
    sizes_in, rank = list(x.shape[2:]), x.dim() - 2
    scales: Sequence[float | None] = [None] * rank
    if size is not None and scale_factor is None:
        sizes_out = list(size) if isinstance(size, Sequence) else [size] * rank
    elif scale_factor is not None and size is None:
        factors = list(scale_factor) if isinstance(scale_factor, Sequence) else [scale_factor] * rank
        sizes_out = [int(n * factor) for n, factor in zip(sizes_in, factors, strict=True)]
        scales = scales if recompute_scale_factor else factors
    else:
        raise ValueError("give exactly one of size and scale_factor")

    like = x if like is None else like
    coord_dtype = torch.float64 if like.dtype == torch.float64 else torch.float32
    on_cpu, generic = x.device.type == "cpu", _takes_generic_kernel(like, sizes_out)
    y = x.double()
    grows = any(scale > 1 if scale else m > n for n, m, scale in zip(sizes_in, sizes_out, scales, strict=True))
    for axis, (n_in, n_out, scale) in enumerate(zip(sizes_in, sizes_out, scales, strict=True), 2):
        if mode == "inter-area":
            copied = sizes_in == sizes_out
        elif on_cpu:
            has_shortcuts = mode == "nearest" and not generic
            copied = n_in == n_out and (antialias or has_shortcuts or "linear" in mode or mode == "area")
            scale = 2.0 if has_shortcuts and n_out == 2 * n_in else scale
        elif mode in NEAREST:
            copied = rank == 2 and n_in == n_out
        else:
            copied = not antialias and sizes_in == sizes_out
        if copied:
            continue
        if mode == "inter-area":
            matrix = inter_area_matrix(n_in, n_out, scale, grows)
        else:
            matrix = axis_matrix(mode, n_in, n_out, scale, bool(align_corners), antialias, coord_dtype, on_cpu, generic)
        y = (y.movedim(axis, -1) @ matrix.to(y.device).T).movedim(-1, axis)
    return y
