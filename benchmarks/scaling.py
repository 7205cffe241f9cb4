"""Looks for cliffs: the cost of a size never seen before, and of ten and a hundred times the data.

python -m benchmarks.scaling
"""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import torch_indexops as ops
from torch_indexops._tools.timing import wall_time

from .report import table

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
NEW_SIZES = 4000  # more tap tables than are kept

CALLS: dict[str, Callable[[Tensor], object]] = {
    "bilinear x2": partial(ops.interpolate, scale_factor=2, mode="bilinear"),
    "antialiased shrink": partial(ops.interpolate, size=100, mode="bicubic", antialias=True),
    "pixel_shuffle": partial(ops.pixel_shuffle, upscale_factor=2),
    "triu": ops.triu,
    "nonzero": ops.nonzero,
}


def microseconds_per_resize(widths: list[int]) -> float:
    x, synchronize = torch.randn(1, 3, 32, 32, device=DEVICE), torch.get_device_module(DEVICE).synchronize
    synchronize()
    start = time.perf_counter()
    for width in widths:
        ops.interpolate(x, (8, width), mode="bilinear")
    synchronize()
    return (time.perf_counter() - start) * 1e6 / len(widths)


def main() -> None:
    microseconds_per_resize([NEW_SIZES // 2] * 100)
    repeated = microseconds_per_resize([NEW_SIZES // 2] * NEW_SIZES)
    new = microseconds_per_resize(list(range(1, NEW_SIZES + 1)))
    print(f"A small resize takes {repeated:.1f} us at a repeated size, and {new:.1f} us at a new size on every call.\n")

    inputs = [
        torch.randn(batch, 64, 256, 256, device=DEVICE).relu_() for batch in (2, 20, 200)[: 2 + (DEVICE.type == "cuda")]
    ]
    lines = [
        [
            name,
            *(
                f"{wall_time([partial(call, x)], DEVICE):.0f} us, {ops.explain(call, x).workspace_bytes / 1e6:.1f} MB"
                for x in inputs
            ),
        ]
        for name, call in CALLS.items()
    ]
    print(table(["Time and workspace", *(f"{x.nbytes / 1e6:.0f} MB input" for x in inputs)], lines))


if __name__ == "__main__":
    main()
