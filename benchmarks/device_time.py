"""Times the GPU alone, in microseconds per call."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

import torch

from torch_indexops._tools.timing import Call, batch_runner

_CYCLES_PER_MICROSECOND = 2500  # above any GPU's clock, so a stall lasts at least as long as asked


def device_time(calls: Sequence[Call], wall_us: float, *, batch_us: float = 800, batches: int = 3) -> float:
    """The GPU's time per call, as a median, gaps included. The calls must not synchronize."""
    run = batch_runner(calls)
    count = max(2, min(20, int(batch_us / wall_us)))
    samples: list[float] = []
    for _ in range(batches):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        # The GPU waits while the host queues the whole batch, so the host's share does not show.
        torch.cuda._sleep(int((200 + 1.5 * count * min(wall_us, 200)) * _CYCLES_PER_MICROSECOND))
        run(1)
        start.record()
        run(count)
        end.record()
        end.synchronize()
        samples.append(start.elapsed_time(end) * 1e3 / count)
    return statistics.median(samples)


def kernel_time(call: Call, count: int = 1) -> float:
    """The sum of a call's kernels and copies, as a mean. Later launches in this process are slower for it."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(count):
            call()
        torch.cuda.synchronize()
    return sum(event.self_device_time_total for event in profile.key_averages()) / count
