"""Timers for the main job and the benchmarks. Each returns microseconds per call, as a median."""

from __future__ import annotations

import itertools
import statistics
import time
from collections import deque
from collections.abc import Callable, Sequence

import torch

from ._torch_private import stall_gpu

Call = Callable[[], object]

_CYCLES_PER_MICROSECOND = 2500  # above any GPU's clock, so a stall lasts at least as long as asked


def _batch_runner(calls: Sequence[Call]) -> Callable[[int], None]:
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
    run = _batch_runner(calls)
    estimate = _wall_microseconds(run, 2, device)
    if device.type == "cuda" and estimate > 5 * batch_us:  # long enough to be steady already
        return estimate
    count = max(2, min(200, int(batch_us / estimate)))
    batches *= 3 if device.type == "cpu" else 1  # other processes disturb a CPU far more
    return statistics.median(_wall_microseconds(run, count, device) for _ in range(batches))


def device_time(calls: Sequence[Call], wall_us: float, *, batch_us: float = 800, batches: int = 3) -> float:
    """The GPU's time per call, gaps between kernels included. The calls must not synchronize."""
    run = _batch_runner(calls)
    count = max(2, min(20, int(batch_us / wall_us)))
    samples: list[float] = []
    for _ in range(batches):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        # The GPU waits while the host queues the whole batch, so the host's share does not show.
        stall_gpu(int((200 + 1.5 * count * min(wall_us, 200)) * _CYCLES_PER_MICROSECOND))
        run(1)
        start.record()
        run(count)
        end.record()
        end.synchronize()
        samples.append(start.elapsed_time(end) * 1e3 / count)
    return statistics.median(samples)
