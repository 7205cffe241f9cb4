"""The timer of the demo and the benchmarks. It returns microseconds per call, as a median."""

from __future__ import annotations

import itertools
import statistics
import time
from collections import deque
from collections.abc import Callable, Sequence

import torch

Call = Callable[[], object]


def batch_runner(calls: Sequence[Call]) -> Callable[[int], None]:
    """Takes the calls in turn and keeps their results alive, so that neither inputs nor outputs stay in a cache."""
    turns = itertools.cycle(calls)
    results: deque[object] = deque(maxlen=len(calls))

    def run(count: int) -> None:
        for call in itertools.islice(turns, count):
            results.append(call())

    run(len(calls) + 1)
    return run


def _wall_microseconds(run: Callable[[int], None], count: int, device: torch.device) -> float:
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start = time.perf_counter()
    run(count)
    synchronize()
    return (time.perf_counter() - start) * 1e6 / count


def wall_time(calls: Sequence[Call], device: torch.device, *, batch_us: float = 2000, batches: int = 3) -> float:
    """The time per call in a loop: the host's or the device's, whichever is longer."""
    run = batch_runner(calls)
    estimate = _wall_microseconds(run, 2, device)
    if device.type == "cuda" and estimate > 5 * batch_us:  # long enough to be steady already
        return estimate
    count = max(2, min(200, int(batch_us / estimate)))
    batches *= 3 if device.type == "cpu" else 1  # other processes disturb a CPU far more
    return statistics.median(_wall_microseconds(run, count, device) for _ in range(batches))
