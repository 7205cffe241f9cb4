"""Checks resize_images against Pillow, then times it beside Pillow on one CPU thread, or beside CV-CUDA on a GPU.

python -m benchmarks.images --random 20 --seed 1 --output rows.csv
"""

from __future__ import annotations

import argparse
import importlib
import random
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy
import PIL
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from torch_indexops import resize_images
from torch_indexops._tools.timing import Call, wall_time

from . import report
from .device_time import kernel_time
from .measure import copy_bytes_per_us

CPU_SHARE = 32  # the CPU takes one image in so many
ROUNDS = 3
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Case:
    count: int
    source: tuple[int, int] | range  # one size for all, or that of each side at random
    size: tuple[int, int]
    mode: str

    def __str__(self) -> str:
        sides = self.source
        source = f"{sides.start}..{sides.stop}" if isinstance(sides, range) else f"{sides[0]}x{sides[1]}"
        return f"{source}-{self.size[0]}x{self.size[1]}-{self.mode}"

    def photos(self, device: torch.device) -> list[Tensor]:
        """(H, W, C)."""
        rng, count = random.Random(str(self)), self.count if device.type == "cuda" else -(-self.count // CPU_SHARE)
        shapes = [
            rng.choices(self.source, k=2) if isinstance(self.source, range) else self.source for _ in range(count)
        ]
        return [torch.randint(256, (*shape, 3), dtype=torch.uint8, device=device) for shape in shapes]


CASES = [
    Case(256, range(300, 640), (224, 224), "bilinear"),
    Case(256, (375, 500), (224, 224), "bicubic"),
    Case(32, range(700, 2000), (448, 448), "bilinear"),
    Case(64, (1080, 1920), (224, 224), "bilinear"),
    Case(64, (1080, 1920), (224, 224), "bicubic"),
    Case(64, (1080, 1920), (720, 1280), "lanczos"),
    Case(32, (540, 960), (1080, 1920), "bicubic"),
    Case(256, range(300, 640), (224, 224), "box"),
    Case(256, range(300, 640), (224, 224), "nearest"),
]


def draw(count: int, seed: int) -> list[Case]:
    rng, cases = random.Random(seed), []
    for _ in range(count):
        side, size = round(80 * 40 ** rng.random()), round(48 * 20 ** rng.random())
        sizes = (size, round(size * rng.uniform(0.7, 1.4)))
        source = rng.choice([range(side * 2 // 3, side * 3 // 2), (side, round(side * rng.uniform(0.6, 1.8)))])
        mode = rng.choice(["bilinear", "bilinear", "bicubic", "bicubic", "lanczos"])
        cases.append(Case(min(512, 60_000_000 // max(side, size) ** 2), source, sizes, mode))
    return cases


def _with_pillow(case: Case, photos: list[Tensor]) -> Callable[[], list[Image.Image]]:
    """Its conversions from and to arrays are not timed."""
    pictures = [Image.fromarray(photo.cpu().numpy()) for photo in photos]
    return lambda: [picture.resize(case.size[::-1], Image.Resampling[case.mode.upper()]) for picture in pictures]


def _with_pytorch(case: Case, images: list[Tensor]) -> Tensor:
    """As torchvision does it, which on a GPU goes through floats."""
    resize = partial(F.interpolate, size=case.size, mode=case.mode, antialias=True)
    if not images[0].is_cuda:
        return torch.cat([resize(image[None]) for image in images])
    return torch.cat([resize(image[None].float()).clamp_(0, 255).round_().to(torch.uint8) for image in images])


def _with_cvcuda(case: Case, photos: list[Tensor]) -> dict[str, Call]:
    """On interleaved images, wrapped beforehand."""
    import cvcuda

    filters = {"bilinear": cvcuda.Interp.LINEAR, "bicubic": cvcuda.Interp.CUBIC, "lanczos": cvcuda.Interp.LANCZOS}
    if case.mode not in filters:
        return {}
    results = [photo.new_empty(*case.size, 3) for photo in photos]
    batches = [cvcuda.as_images(tensors, cvcuda.Format.RGB8) for tensors in (results, photos)]
    stream, interpolation = cvcuda.as_stream(torch.cuda.current_stream()), filters[case.mode]
    return {
        "hq_resize": partial(
            cvcuda.hq_resize_into, *batches, antialias=True, interpolation=interpolation, stream=stream
        ),
        "pillowresize": partial(cvcuda.pillowresize_into, *batches, interpolation, stream=stream),
    }


def _our_call(case: Case, photos: list[Tensor], layout: str) -> partial[Tensor]:
    images = [
        photo.movedim(-1, 0) if layout == "interleaved" else photo.movedim(-1, 0).contiguous() for photo in photos
    ]
    return partial(resize_images, images, case.size, mode=case.mode, channels_last=layout == "interleaved")


def wall_times(case: Case, layout: str, device: torch.device) -> report.Row:
    photos = case.photos(device)
    ours = _our_call(case, photos, layout)
    batch = ours()
    if not numpy.array_equal(batch[-3:].movedim(1, -1).cpu(), _with_pillow(case, photos[-3:])()):
        raise AssertionError(f"{case}: the result differs from Pillow's")
    moved = batch.nbytes + sum(photo.nbytes for photo in photos)
    row = {"case": str(case), "layout": layout, "images": len(photos), "floor_us": moved / copy_bytes_per_us(device)}
    calls: dict[str, Call] = {"ours": ours, "normalized": partial(ours, mean=MEAN, std=STD)}
    if case.mode in ("bilinear", "bicubic"):
        calls["eager"] = partial(_with_pytorch, case, ours.args[0])
    if device.type == "cpu":
        calls["pillow"] = _with_pillow(case, photos)
    rounds = [{name: wall_time([call], device) for name, call in calls.items()} for _ in range(ROUNDS)]
    return row | {f"{name}_us": min(times[name] for times in rounds) for name in calls}


def kernel_times(case: Case, layout: str, device: torch.device) -> report.Row:
    photos, row = case.photos(device), {}
    for name, call in ({"ours": _our_call(case, photos, layout)} | _with_cvcuda(case, photos)).items():
        try:
            call()
            row[f"{name}_kernel_us"] = kernel_time(call, 5)
        except RuntimeError as error:  # a case that a peer refuses must not cost all the others
            print(f"{case}: {name} failed: {error}", file=sys.stderr)
    return row


def _gain(row: report.Row) -> float | None:
    if "pillow_us" in row:
        return row["pillow_us"] / row["ours_us"]
    peers = [row[name] for name in ("hq_resize_kernel_us", "pillowresize_kernel_us") if name in row]
    return min(peers) / row["ours_kernel_us"] if peers else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--random", type=int, default=0, metavar="N", help="also draw N random cases")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--output", type=Path, help="write the rows to this CSV file")
    options = parser.parse_args()
    if options.device.type == "cuda":
        importlib.import_module("cvcuda")  # to fail before the timings
    torch.set_num_threads(1)
    cases = CASES + draw(options.random, options.seed)
    runs = [(case, layout, options.device) for case in cases for layout in ("interleaved", "planar")]
    rows = [wall_times(*run) for run in runs]
    if options.device.type == "cuda":  # last, since the profiler slows later launches
        rows = [row | kernel_times(*run) for row, run in zip(rows, runs, strict=True)]
    if options.output:
        report.write(options.output, rows)
    times = [name for name in rows[0] if name.endswith("_us")]
    lines = [
        [row["case"], row["layout"], row["images"], *(f"{row[name]:.0f}" if name in row else "" for name in times)]
        for row in rows
    ]
    print(report.table(["Case", "Layout", "Images", *(name.replace("_", " ") for name in times)], lines))
    gains, peer = list(filter(None, map(_gain, rows))), "CV-CUDA" if options.device.type == "cuda" else "Pillow"
    print(f"\nAgainst {peer}: {geometric_mean(gains):.2f}x on average, at least {min(gains):.2f}x")
    print(f"PyTorch {torch.__version__}, Pillow {PIL.__version__}")


if __name__ == "__main__":
    main()
