"""Searches the launch parameters in csrc/kernels/resize/cuda/tuning.h, and prints the rows to put there.

python -m benchmarks.tune --random 600 --seed 1 --rows growing

Each row is tuned on the random resizes that use it, one value at a time. A change has to win on half of them, and then
to hold on the other half.
"""

from __future__ import annotations

import argparse
import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import geometric_mean

import torch

from torch_indexops._tools import planning
from torch_indexops._tools.timing import wall_time

from . import random_cases
from .case import Case
from .device_time import device_time
from .measure import calls_for, input_copies

TRAFFIC = [128, 160, 192, 224, 256, 300, 384, 480, 560, 1024]
# In the order of the structs' fields.
TILE_CHOICES = {
    "threads": [128, 256],
    "bytes_per_thread": TRAFFIC,
    "shared_bytes_per_thread": [160, 200, 240, 280, 300, 400],
    "row_elements": [256, 512, 1024],
    "channels": [32, 64],
    "prefetch_bytes": [0, 64, 128],
}
SHORT_WINDOW_CHOICES = {str(taps): TRAFFIC for taps in range(1, 7)}
MIN_GAIN = 1.01  # less is within the noise
MAX_CASES_PER_ROW = 24
MIN_ELEMENTS = 5e6  # smaller calls are bound by the launch

Timer = Callable[[], float]
Workload = tuple[Case, str]  # and its direction


def is_large_resize(case: Case) -> bool:
    if case.op != "interpolate":
        return False
    return math.prod(case.shape[:2]) * max(map(math.prod, (case.shape[2:], case.args["size"]))) >= MIN_ELEMENTS


def tuning_row(case: Case, direction: str) -> str:
    x = case.empty_input("meta")
    y = case.ours()(x)
    source, target = (x, y) if direction == "fwd" else (y, torch.empty_like(x))
    options = (case.args["mode"], bool(case.args.get("align_corners")), None, bool(case.args.get("antialias")))
    multiprocessors = torch.cuda.get_device_properties().multi_processor_count
    steps = planning.resize_steps(
        source, target, *options, backward=direction == "bwd", multiprocessors=multiprocessors
    )
    return steps[-1].tuning if steps else ""


def timer(case: Case, direction: str) -> Timer:
    device = torch.device("cuda")
    calls = calls_for(case, case.ours(), input_copies(case, device), direction)
    wall = wall_time(calls, device)
    return lambda: device_time(calls, wall)


def tune_row(row: str, choices: dict[str, list[int]], timers: Sequence[Timer]) -> float:
    """Leaves the best values set, and returns their gain on the half that did not choose them."""

    def mean_time(name: str, value: int, half: int) -> float:
        planning.set_tuning({name: value})
        return geometric_mean(time() for time in timers[half::2])

    gain = 1.0
    for field, values in choices.items():
        name = f"{row}.{field}"
        current = planning.tuning()[name]
        times = {value: mean_time(name, value, 0) for value in {current, *values}}
        best = min(times, key=times.__getitem__)
        held = mean_time(name, current, 1) / mean_time(name, best, 1) if times[current] > MIN_GAIN * times[best] else 1
        planning.set_tuning({name: best if held > MIN_GAIN else current})
        gain *= held if held > MIN_GAIN else 1
    return gain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--random", type=int, default=600, metavar="N", help="draw N cases, and keep the large resizes")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rows", default="", metavar="REGEX", help="tune only the rows whose name matches")
    options = parser.parse_args()
    users: dict[str, list[Workload]] = defaultdict(list)
    for case in random_cases.draw(options.random, options.seed, 1e8):
        if is_large_resize(case):
            for direction in ("fwd", "bwd"):
                users[tuning_row(case, direction)].append((case, direction))
    for row, workloads in sorted(users.items()):
        if not row or not re.search(options.rows, row) or len(workloads) < 2:
            continue
        is_tile = f"{row}.threads" in planning.tuning()
        choices = TILE_CHOICES if is_tile else SHORT_WINDOW_CHOICES
        timers = [timer(*workload) for workload in workloads[:MAX_CASES_PER_ROW]]
        gain = tune_row(row, choices, timers)
        values = ", ".join(str(planning.tuning()[f"{row}.{field}"]) for field in choices)
        initializer = values if is_tile else f"{{{values}}}"
        print(f'{{"{row}", {initializer}}},  // {gain:.2f}x on {len(timers)} cases', flush=True)
        del timers
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
