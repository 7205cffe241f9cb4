"""Times F.cross_entropy, forward and backward, with the switch off and on, beside torch.compile and the floor.

python -m benchmarks.cross_entropy --cases 40 --seed 1 --output rows.csv
"""

from __future__ import annotations

import argparse
import contextlib
import math
import random
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_indexops
from torch_indexops._tools.timing import wall_time

from . import report, workers
from .measure import copy_bytes_per_us

ROUNDS = 2


class Case(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    channels_last: bool
    has_options: bool  # class weights and smoothing

    def __str__(self) -> str:
        traits = ["x".join(map(str, self.shape)), self.dtype, *["nhwc"] * self.channels_last]
        return "-".join(traits + ["options"] * self.has_options)


def draw(count: int, seed: int, max_logits: float) -> list[Case]:
    """One in five is small. Sides are arbitrary."""
    rng, cases = random.Random(seed), []
    for _ in range(count):
        classes, rank, batch = round(2 * 85.5 ** rng.random()), rng.choice([2, 2, 3]), rng.choice([1, 2, 4, 8])
        logits = max_logits / (10 ** rng.uniform(2, 4) if rng.random() < 0.2 else 8 ** rng.random())
        side = (logits / max(classes, 8) / batch) ** (1 / rank)
        shape = (batch, classes, *(math.ceil(side * rng.uniform(0.8, 1.25)) for _ in range(rank)))
        dtype = rng.choice(["float32", "float32", "bfloat16", "float16"])
        cases.append(Case(shape, dtype, rng.random() < 0.5, rng.random() < 0.2))
    return cases


def _arguments(case: Case, device: torch.device) -> tuple[Tensor, Tensor, dict[str, Any]]:
    batch, classes, *size = case.shape
    x = torch.randn(batch, *size, classes, device=device, dtype=getattr(torch, case.dtype)).movedim(-1, 1)
    options = {"weight": torch.rand(classes, device=device).to(x.dtype), "label_smoothing": 0.1}
    x = (x if case.channels_last else x.contiguous()).requires_grad_()
    return x, torch.randint(classes, (batch, *size), device=device), options if case.has_options else {}


def _step(loss: Any, x: Tensor, target: Tensor, options: dict[str, Any]) -> Tensor:
    return torch.autograd.grad(loss(x, target, **options), x)[0]


_compiled: dict[Case, Any] = {}
_compiled_us: dict[Case, float] = {}


def prepare(case: Case, device: torch.device, compiles: bool) -> None:
    if compiles:
        _compiled[case] = torch.compile(lambda *args, **kwargs: F.cross_entropy(*args, **kwargs), dynamic=False)
        _step(_compiled[case], *_arguments(case, device))
        workers.release_memory()


def _time_compiled_cases(device: torch.device) -> None:
    """All that this process holds, before turning the switch discards them."""
    while _compiled:
        case, loss = _compiled.popitem()
        _compiled_us[case] = wall_time([partial(_step, loss, *_arguments(case, device))], device)


def _check(x: Tensor, target: Tensor, options: dict[str, Any]) -> None:
    """Per pixel of one image, against float32, since PyTorch's sum of a half dtype can overflow."""
    wide = {name: value.float() if isinstance(value, Tensor) else value for name, value in options.items()}
    expected = F.cross_entropy(x[:1].float(), target[:1], reduction="none", **wide)
    with torch_indexops.enabled():
        actual = F.cross_entropy(x[:1], target[:1], reduction="none", **options)
    torch.testing.assert_close(actual.float(), expected, atol=1e-5, rtol=max(1e-5, torch.finfo(x.dtype).eps))


def measure(case: Case, device: torch.device) -> list[report.Row]:
    x, target, options = arguments = _arguments(case, device)
    moved = 3 * x.nbytes + 2 * target.nbytes
    row: report.Row = {"case": str(case), "mb": moved / 1e6, "floor_us": moved / copy_bytes_per_us(device)}
    _time_compiled_cases(device)
    if case in _compiled_us:
        row["compile_us"] = _compiled_us[case]
    _check(x, target, options)
    for name in ["eager_us", "switch_us"] * ROUNDS:
        with torch_indexops.enabled() if name == "switch_us" else contextlib.nullcontext():
            time = wall_time([partial(_step, F.cross_entropy, *arguments)], device)
        row[name] = min(time, row.get(name, math.inf))
    return [row]


def summary(rows: list[report.Row]) -> str:
    lines = []
    for name, is_large in [("20 MB or more", True), ("Smaller", False)]:
        if group := [row for row in rows if (row["mb"] >= report.LARGE_MB) == is_large]:
            gains = [
                [row[peer] / row["switch_us"] for row in group if peer in row] for peer in ("eager_us", "compile_us")
            ]
            floor = f"{geometric_mean(row['switch_us'] / row['floor_us'] for row in group):.2f}" if is_large else ""
            lines.append(
                [name, len(group), floor, *(f"{geometric_mean(g):.2f} ({min(g):.2f})" if g else "" for g in gains)]
            )
    return report.table(["Calls", "Rows", "x floor", "vs eager (least)", "vs compile (least)"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--compile", action="store_true", help="also time torch.compile")
    parser.add_argument("--workers", type=int, default=1, help="processes that compile; cases are timed one at a time")
    parser.add_argument("--output", type=Path, help="write the rows to this CSV file")
    options = parser.parse_args()
    cases = draw(options.cases, options.seed, 6e8 if options.device.type == "cuda" else 2e7)
    shares = [cases[worker :: options.workers] for worker in range(options.workers)]
    steps = partial(prepare, device=options.device, compiles=options.compile), partial(measure, device=options.device)
    rows, failures = workers.prepare_then_measure(shares, *steps)
    if options.output:
        report.write(options.output, rows)
    times = ["floor_us", "switch_us", "eager_us", *["compile_us"] * options.compile]
    print(report.table(["Case", *times], ([row["case"], *(f"{row[name]:.0f}" for name in times)] for row in rows)))
    print(f"\n{summary(rows)}")
    if failures:
        raise SystemExit("\n".join(["These cases failed:", *failures]))


if __name__ == "__main__":
    main()
