"""Times grid_sample and deformable_attention, forward and backward together, beside PyTorch and the switch.

python -m benchmarks.sampling --random 20 --seed 1 --compile --output rows.csv
"""

from __future__ import annotations

import argparse
import math
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_indexops
from torch_indexops._functional.sample import deformable_attention_in_pytorch
from torch_indexops._tools.timing import wall_time

from . import report, workers

ROUNDS = 3  # the host's noise only adds time
CPU_SHARE = 16  # the CPU takes one image in so many
ENCODER_SHAPES = ((100, 136), (50, 68), (25, 34), (13, 17))


@dataclass(frozen=True)
class Case:
    kind: str  # of the points: "warp", "random", "near" their queries, "one cell", or those of "attention"
    shape: tuple[int, ...]  # of the input; for attention (batch, heads, channels)
    points: tuple[int, ...]  # for attention, the queries
    mode: str = "bilinear"
    dtype: torch.dtype = torch.float32
    channels_last: bool = False
    device: str = "cuda"

    def __str__(self) -> str:
        shape, points = ("x".join(map(str, sizes)) for sizes in (self.shape, self.points))
        return f"{self.kind}-{shape}-{points}-{self.mode}-{str(self.dtype)[6:]}{'-nhwc' * self.channels_last}"

    def group(self) -> str:
        channels = self.shape[1]
        if self.kind in ("attention", "one cell"):
            return self.kind
        return "1 to 4 channels" if channels <= 4 else "16 channels or more" if channels >= 16 else "5 to 15 channels"

    def _grid(self) -> Tensor:
        batch, rank = self.shape[0], len(self.points)
        noise = torch.rand(batch, *self.points, rank) * 2 - 1
        if self.kind in ("random", "one cell"):
            return noise * (1 if self.kind == "random" else 1e-5)
        if self.kind == "near":
            return _centres(self.shape[2:], self.points[0])[:, None] * 2 - 1 + noise * 8 / self.shape[-1]
        flow = F.interpolate(
            torch.randn(batch, rank, *[5] * rank), self.points, mode="bilinear" if rank == 2 else "trilinear"
        )
        identity = F.affine_grid(torch.eye(rank, rank + 1).expand(batch, -1, -1), [batch, 1, *self.points], False)
        return identity + 0.03 * flow.movedim(1, -1).contiguous()

    def tensors(self) -> list[Tensor]:
        """The grid stays float32, as under autocast."""
        torch.manual_seed(0)
        with torch.device(self.device):
            if self.kind != "attention":
                x = torch.randn(self.shape, dtype=self.dtype)
                return [x.movedim(1, -1).contiguous().movedim(-1, 1) if self.channels_last else x, self._grid()]
            (batch, heads, channels), (queries,) = self.shape, self.points
            pixels = torch.cat([_centres(shape, math.prod(shape)) for shape in ENCODER_SHAPES])
            centres = pixels if queries == len(pixels) else torch.rand(queries, 2)
            offsets = 2 * torch.randn(batch, queries, heads, 4, 4, 2) / torch.tensor(ENCODER_SHAPES).flip(1)[:, None]
            weights = torch.randn(batch, queries, heads, 16).softmax(-1).unflatten(-1, (4, 4))
            value = torch.randn(batch, len(pixels), heads, channels, dtype=self.dtype)
            return [value, centres[:, None, None, None] + offsets, weights]

    def function(self, is_ours: bool) -> Callable[..., Tensor]:
        if self.kind != "attention":
            sample = torch_indexops.grid_sample if is_ours else F.grid_sample
            return partial(sample, mode=self.mode, align_corners=False)
        attend = torch_indexops.deformable_attention if is_ours else deformable_attention_in_pytorch
        return lambda value, locations, weights: attend(value, ENCODER_SHAPES, locations, weights)


def _centres(sides: tuple[int, ...], count: int) -> Tensor:
    """So many points in 0..1 that sweep an image row by row."""
    pixels = torch.arange(count) * math.prod(sides) // count
    return torch.stack([(pixels % sides[1] + 0.5) / sides[1], (pixels // sides[1] + 0.5) / sides[0]], 1)


ENCODER_QUERIES = sum(map(math.prod, ENCODER_SHAPES))
CASES = [
    Case("near", (16, 32, 100, 152), (20_000, 4)),
    Case("near", (16, 32, 13, 19), (20_000, 4)),
    Case("near", (32, 32, 50, 68), (18_000, 4), dtype=torch.bfloat16),
    Case("random", (12, 32, 256, 256), (400, 500)),
    Case("random", (128, 32, 80, 80), (300, 4)),
    Case("warp", (8, 64, 256, 448), (256, 448)),
    Case("warp", (8, 64, 256, 448), (256, 448), channels_last=True),
    Case("warp", (2, 32, 64, 96, 96), (64, 96, 96)),
    Case("random", (2, 16, 64, 64, 64), (1, 1000, 500)),
    Case("one cell", (4, 32, 128, 128), (512, 512)),
    Case("random", (200, 1, 256, 256), (12_544, 1)),
    Case("warp", (16, 3, 1080, 1920), (1080, 1920)),
    Case("warp", (2, 1, 160, 192, 224), (160, 192, 224)),
    Case("attention", (2, 8, 32), (ENCODER_QUERIES,)),
    Case("attention", (4, 8, 32), (ENCODER_QUERIES,), dtype=torch.bfloat16),
    Case("attention", (4, 8, 32), (300,)),
]


def draw(count: int, seed: int) -> list[Case]:
    rng, cases = random.Random(seed), []
    for _ in range(count):
        rank, kind = rng.choice([2, 2, 2, 3]), rng.choice(["warp", "random"])
        channels = rng.choice([rng.randint(1, 4), rng.randint(16, 100), 16 * rng.randint(1, 12)])
        side = (12 * 40 ** rng.random()) if rank == 2 else (8 * 10 ** rng.random())
        sides = tuple(round(side * rng.uniform(0.7, 1.4)) for _ in range(rank))
        points = sides if kind == "warp" else (*[1] * (rank - 2), round(30 * 30 ** rng.random()), 101)
        elements = max(math.prod(sides), math.prod(points)) * (channels + 4)
        mode = rng.choice(["bilinear"] * 4 + ["nearest"] + ["bicubic"] * (rank == 2))
        shape = (max(1, round(3e6 * 20 ** rng.random() / elements)), channels, *sides)
        cases.append(Case(kind, shape, points, mode, rng.choice([torch.float32, torch.bfloat16]), rng.random() < 0.25))
    return cases


def step_of(case: Case, function: Callable[..., Tensor], tensors: list[Tensor]) -> Callable[[], list[Tensor]]:
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    call = torch.autocast(case.device, case.dtype, enabled=case.dtype != torch.float32)(function)
    grad = call(*leaves).detach().cos()

    def step() -> list[Tensor]:
        result = call(*leaves)
        return [result.detach(), *torch.autograd.grad(result, leaves, grad)]

    return step


@cache
def _compiled(case: Case) -> Callable[..., Tensor]:
    function = case.function(is_ours=False)
    return torch.compile(lambda *tensors: function(*tensors), dynamic=False)


class Job(NamedTuple):
    case: Case
    has_compiled_code: bool  # which turning the switch would discard


def prepare(job: Job) -> None:
    if job.has_compiled_code:
        step_of(job.case, _compiled(job.case), job.case.tensors())()
        workers.release_memory()


def measure(job: Job) -> list[report.Row]:
    case = job.case
    tensors, device = case.tensors(), torch.device(case.device)
    if job.has_compiled_code:
        step = step_of(case, _compiled(case), tensors)
        return [{"case": str(case), "compile_us": min(wall_time([step], device) for _ in range(ROUNDS))}]
    ours, eager = (step_of(case, case.function(is_ours), tensors) for is_ours in (True, False))
    for actual, expected in zip(ours(), eager(), strict=True):
        if (actual - expected).abs().mean() > 0.02 * expected.abs().mean():
            raise AssertionError(f"{case}: the result differs from PyTorch's")

    def take_turns() -> dict[str, float]:
        times = {"ours_us": wall_time([ours], device), "eager_us": wall_time([eager], device)}
        with torch_indexops.enabled():
            return times | {"switch_us": wall_time([eager], device)}

    rounds = [take_turns() for _ in range(ROUNDS)]
    return [{"case": str(case), "group": case.group()} | {name: min(r[name] for r in rounds) for name in rounds[0]}]


def summary(rows: list[report.Row]) -> str:
    def gain(group: list[report.Row], ours: str, peer: Callable[[report.Row], float | None]) -> str:
        gains = [time / row[ours] for row in group if (time := peer(row))]
        return f"{geometric_mean(gains):.2f} ({min(gains):.2f})"

    lines = []
    for name in sorted({row["group"] for row in rows}):
        group = [row for row in rows if row["group"] == name]
        eager = [gain(group, ours, lambda row: row["eager_us"]) for ours in ("ours_us", "switch_us")]
        lines.append([name, len(group), gain(group, "ours_us", report.best_us), *eager])
    return report.table(["Calls", "Rows", "vs best", "vs eager", "Switch vs eager"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--random", type=int, default=0, metavar="N", help="also draw N random cases")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--compile", action="store_true", help="also time torch.compile")
    parser.add_argument("--workers", type=int, default=1, help="processes that compile side by side")
    parser.add_argument("--output", type=Path, help="write the rows to this CSV file")
    options = parser.parse_args()
    share = CPU_SHARE if options.device == "cpu" else 1
    cases = [
        replace(case, shape=(-(-case.shape[0] // share), *case.shape[1:]), device=options.device)
        for case in CASES + draw(options.random, options.seed)
    ]
    kinds = (True, False) if options.compile else (False,)
    shares = [
        [Job(case, kind) for kind in kinds for case in cases[i :: options.workers]] for i in range(options.workers)
    ]
    parts, failures = workers.prepare_then_measure(shares, prepare, measure)
    rows = [row for row in report.merged(parts, "case") if "ours_us" in row]
    if options.output:
        report.write(options.output, rows)
    print(report.times_table(rows, "case"), summary(rows), sep="\n\n")
    if failures:
        raise SystemExit("\n".join(["These cases failed:", *failures]))


if __name__ == "__main__":
    main()
