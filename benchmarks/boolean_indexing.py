"""Times boolean indexing on random shapes and densities, beside PyTorch and the switch.

python -m benchmarks.boolean_indexing --cases 60 --seed 1 --compile --output rows.csv
"""

from __future__ import annotations

import argparse
import contextlib
import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_indexops as ops
from torch_indexops._tools.timing import Call, wall_time

from . import report, workers
from .device_time import device_time
from .measure import COLD_BYTES, LAUNCH_US, MAX_COPIES, copy_bytes_per_us

ROUNDS = 2
SECTOR_BYTES = 32


def _put(x: Tensor, mask: Tensor, rows: Tensor) -> Tensor:
    x[mask] = rows
    return x


class Op(NamedTuple):
    ours: Callable[..., Tensor] | None  # each takes (x, mask, rows)
    eager: Callable[..., Tensor]
    waits: bool
    mask_broadcasts: bool = True
    has_backward: bool = True
    is_routed: bool = True


OPS = {
    "index": Op(lambda x, mask, _: ops.compress(x, mask), lambda x, mask, _: x[mask], True, mask_broadcasts=False),
    "bounded": Op(
        lambda x, mask, rows: ops.compress_bounded(x, mask, len(rows))[0],
        lambda x, mask, rows: x[torch.nonzero_static(mask, size=len(rows))[:, 0]],
        False,
        mask_broadcasts=False,
        is_routed=False,
    ),
    "masked_select": Op(lambda x, mask, _: ops.masked_select(x, mask), lambda x, mask, _: x.masked_select(mask), True),
    "masked_scatter": Op(ops.masked_scatter, torch.masked_scatter, False),
    "masked_scatter_": Op(ops.masked_scatter_, Tensor.masked_scatter_, False, has_backward=False),
    "put": Op(None, _put, True, mask_broadcasts=False, has_backward=False),
}


@dataclass(frozen=True)
class Case:
    op: str
    shape: tuple[int, int]
    dtype: torch.dtype
    density: float
    is_padding: bool  # true at the start of each of 16 sequences, rather than at random
    device: str

    def __str__(self) -> str:
        shape = "x".join(map(str, self.shape))
        return f"{self.op}-{shape}-{str(self.dtype)[6:]}-{self.density}{'-padding' * self.is_padding}"

    def tensors(self) -> tuple[Tensor, Tensor, Tensor]:
        torch.manual_seed(0)
        count, op = self.shape[0], OPS[self.op]
        with torch.device(self.device):
            mask = (torch.arange(count) * 16 % count / count if self.is_padding else torch.rand(count)) < self.density
            x = torch.empty(self.shape, dtype=self.dtype).random_(100)
            rows = x[mask] + 1
        differentiates = op.has_backward and self.dtype.is_floating_point
        x.requires_grad_(differentiates), rows.requires_grad_(differentiates and self.op == "masked_scatter")
        return x, mask[:, None] if op.mask_broadcasts else mask, rows

    def bytes_moved(self, x: Tensor, mask: Tensor, rows: Tensor, direction: str) -> float:
        """Memory moves in sectors, and one that is written only in part has to be read first."""
        flags, row_bytes = F.pad(mask.flatten(), (0, 1)), x[0].nbytes
        edges = torch.arange(0, x.nbytes + 1, SECTOR_BYTES, device=x.device)
        row = edges // row_bytes
        hit_bytes = (flags.cumsum(0)[row] * row_bytes - flags[row] * (row_bytes - edges % row_bytes)).diff()
        touched, filled = (SECTOR_BYTES * (hit_bytes >= least).sum().item() for least in (1, SECTOR_BYTES))
        if self.op == "masked_scatter":
            spread = 2 * x.nbytes - filled * (direction == "fwd")
        elif self.op in ("masked_scatter_", "put"):
            spread = 2 * touched - filled
        else:
            spread = touched if direction == "fwd" else x.nbytes
        return spread + mask.nbytes + rows.nbytes


def draw(count: int, seed: int, device: str) -> list[Case]:
    """A quarter of the cases are small."""
    rng, cases = random.Random(seed), []
    for index in range(count):
        row = rng.choice([1, round(32_000 ** rng.random()), round(32_000 ** rng.random()), 2 ** rng.randint(1, 13)])
        dtype = rng.choice([torch.float32] * 3 + [torch.bfloat16] * 3 + [torch.int64, torch.uint8])
        size = (
            2e3 * 200 ** rng.random()
            if rng.random() < 0.25
            else (4e7 if device == "cuda" else 5e6) * 12 ** rng.random()
        )
        shape = (max(16, round(size / row / dtype.itemsize)), row)
        density = rng.choice([0.001, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 1])
        cases.append(Case(list(OPS)[index % len(OPS)], shape, dtype, density, rng.random() < 0.25, device))
    return cases


def calls_of(function: Callable[..., Tensor], copies: list[tuple[Tensor, ...]], direction: str) -> list[Call]:
    if direction == "fwd":
        return [partial(function, *tensors) for tensors in copies]
    results = [function(*tensors) for tensors in copies]
    return [
        partial(torch.autograd.grad, y, [t for t in tensors if t.requires_grad], y.detach() + 1, retain_graph=True)
        for y, tensors in zip(results, copies, strict=True)
    ]


@cache
def _compiled(case: Case) -> Callable[..., Tensor]:
    function = OPS[case.op].eager
    return torch.compile(lambda *tensors: function(*tensors), dynamic=False)


class Job(NamedTuple):
    case: Case
    has_compiled_code: bool  # which turning the switch would discard


def _directions(tensors: tuple[Tensor, ...]) -> list[str]:
    return ["fwd", "bwd"] if tensors[0].requires_grad else ["fwd"]


def prepare(job: Job) -> None:
    if job.has_compiled_code:
        tensors = job.case.tensors()
        calls_of(_compiled(job.case), [tensors], _directions(tensors)[-1])[0]()
        del tensors
        workers.release_memory()


def _measure(job: Job, tensors: tuple[Tensor, ...], direction: str) -> report.Row:
    case, op, device = job.case, OPS[job.case.op], torch.device(job.case.device)
    moved = case.bytes_moved(*tensors, direction)
    count = min(MAX_COPIES, math.ceil(COLD_BYTES / moved)) if moved > COLD_BYTES / 16 else 1
    copies = [
        tensors,
        *(tuple(t.detach().clone().requires_grad_(t.requires_grad) for t in tensors) for _ in range(count - 1)),
    ]
    row: report.Row = {"case": str(case), "direction": direction}
    if job.has_compiled_code:
        return row | {"compile_wall_us": wall_time(calls_of(_compiled(case), copies, direction), device)}
    row |= {"mb": moved / 1e6, "floor_us": max(moved / copy_bytes_per_us(device), LAUNCH_US * (device.type == "cuda"))}
    results = {}
    for name in ["eager", *["switch"] * op.is_routed, "ours"] * ROUNDS:
        is_switched = name == "switch" or (name == "ours" and op.ours is None)
        function = op.ours or op.eager if name == "ours" else op.eager
        with ops.enabled() if is_switched else contextlib.nullcontext():
            calls, key = calls_of(function, copies, direction), f"{name}_wall_us"
            if key not in row:
                fresh = (tensors[0].detach().clone().requires_grad_(tensors[0].requires_grad), *tensors[1:])
                results[name] = calls_of(function, [fresh], direction)[0]()
            row[key] = min(row.get(key, math.inf), wall_time(calls, device))
    for result in results.values():
        torch.testing.assert_close(result, results["eager"], rtol=0, atol=0)
    by_wall = device.type == "cpu" or (op.waits and direction == "fwd")
    return row | {"ours_us": row["ours_wall_us"] if by_wall else device_time(calls, row["ours_wall_us"])}


def measure(job: Job) -> list[report.Row]:
    tensors = job.case.tensors()
    return [_measure(job, tensors, direction) for direction in _directions(tensors)]


def summary(rows: list[report.Row]) -> str:
    def mean(group: list[report.Row], top: str, bottom: str, worst: Callable[[list[float]], float] = min) -> str:
        ratios = [row[top] / row[bottom] for row in group if top in row and bottom in row]
        return f"{geometric_mean(ratios):.2f} ({worst(ratios):.2f})" if ratios else ""

    lines = []
    for size in ("large", "small"):
        for direction in ("fwd", "bwd"):
            group = [
                r for r in rows if r["direction"] == direction and (r["mb"] >= report.LARGE_MB) == (size == "large")
            ]
            floor = mean(group, "ours_us", "floor_us", max) if size == "large" else ""
            peers = [mean(group, f"{peer}_wall_us", "ours_wall_us") for peer in ("eager", "compile")]
            lines.append(
                [f"{size}, {direction}", len(group), floor, *peers, mean(group, "eager_wall_us", "switch_wall_us")]
            )
    return report.table(["Calls", "Rows", "x floor", "vs eager", "vs compile", "Switch vs eager"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--compile", action="store_true", help="also time torch.compile")
    parser.add_argument("--workers", type=int, default=1, help="processes that compile side by side")
    parser.add_argument("--output", type=Path, help="write the rows to this CSV file")
    options = parser.parse_args()
    cases = draw(options.cases, options.seed, options.device)
    kinds = (True, False) if options.compile else (False,)
    shares = [
        [Job(case, kind) for kind in kinds for case in cases[i :: options.workers]] for i in range(options.workers)
    ]
    parts, failures = workers.prepare_then_measure(shares, prepare, measure)
    rows = [row for row in report.merged(parts, "case", "direction") if "ours_us" in row]
    if options.output:
        report.write(options.output, rows)
    print(report.times_table(rows, "case", "direction"), summary(rows), sep="\n\n")
    if failures:
        raise SystemExit("\n".join(["These cases failed:", *failures]))


if __name__ == "__main__":
    main()
