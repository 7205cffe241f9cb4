"""Times interpolate on uint8 frames, without antialias, beside CV-CUDA's resize.

python -m benchmarks.uint8_resize --random 12 --seed 1 --output rows.csv
"""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import cvcuda
import torch

from torch_indexops import interpolate

from . import report
from .device_time import kernel_time
from .images import Case, draw

DEVICE = torch.device("cuda")
FILTERS = {"bilinear": cvcuda.Interp.LINEAR, "bicubic": cvcuda.Interp.CUBIC}
CASES = [
    Case(32, (540, 960), (1080, 1920), "bilinear"),
    Case(32, (540, 960), (1080, 1920), "bicubic"),
    Case(32, (1080, 1920), (360, 640), "bilinear"),
    Case(32, (1080, 1920), (720, 1280), "bilinear"),
    Case(64, (1080, 1920), (224, 224), "bilinear"),
    Case(64, (1080, 1920), (224, 224), "bicubic"),
    Case(256, (375, 500), (224, 224), "bilinear"),
    Case(1, (1080, 1920), (720, 1280), "bilinear"),
]


def measure(case: Case) -> report.Row:
    frames = torch.stack(case.photos(DEVICE))
    resize = partial(interpolate, size=case.size, mode=case.mode)
    source, target = (cvcuda.as_tensor(x, "NHWC") for x in (frames, frames.new_empty(len(frames), *case.size, 3)))
    stream = cvcuda.as_stream(torch.cuda.current_stream())
    calls = {"cvcuda": partial(cvcuda.resize_into, target, source, FILTERS[case.mode], stream=stream)}
    for layout, x in [("interleaved", frames.movedim(-1, 1)), ("planar", frames.movedim(-1, 1).contiguous())]:
        if not torch.equal(resize(x)[-1:].cpu(), resize(x[-1:].cpu())):
            raise AssertionError(f"{case}: the result differs from the CPU's")
        calls[layout] = partial(resize, x)
    calls["cvcuda"]()
    return {"case": str(case), "images": len(frames)} | {f"{name}_us": kernel_time(c, 5) for name, c in calls.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--random", type=int, default=0, metavar="N", help="also draw N random cases")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, help="write the rows to this CSV file")
    options = parser.parse_args()
    drawn = [c for c in draw(8 * options.random, options.seed) if c.mode in FILTERS and isinstance(c.source, tuple)]
    rows = [measure(case) for case in CASES + drawn[: options.random]]
    if options.output:
        report.write(options.output, rows)
    lines = [[round(value) if isinstance(value, float) else value for value in row.values()] for row in rows]
    print(report.table([name.replace("_", " ") for name in rows[0]], lines))
    gains = [row["cvcuda_us"] / row[name] for row in rows for name in ("interleaved_us", "planar_us")]
    print(f"\nAgainst CV-CUDA: {geometric_mean(gains):.2f}x on average, at least {min(gains):.2f}x")


if __name__ == "__main__":
    main()
