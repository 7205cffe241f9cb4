"""Times a training step of whole networks under bfloat16 autocast, with the switch off and on.

python -m benchmarks.models --output networks.csv
"""

from __future__ import annotations

import argparse
import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

import torch_indexops
from torch_indexops._tools.timing import wall_time

from . import report, workers
from .device_time import kernel_time
from .networks import NETWORKS

DEVICE = torch.device("cuda")
MAX_WAITS_FOR_MEMORY = 60
ROUNDS = 3  # the host's noise only adds time


class Run(NamedTuple):
    network: str
    execution: str  # "eager" or "compiled"
    switch: str  # "off" or "on", or on and also "half" for keep_half=True or "fused" for a fused op


class Job(NamedTuple):
    run: Run
    is_profiled: bool


_compiled_steps: dict[Run, Callable[[], torch.Tensor]] = {}


def _make_step(run: Run) -> Callable[[], torch.Tensor]:
    torch_indexops.disable()
    if run.switch != "off":
        torch_indexops.enable(keep_half=run.switch == "half")
    torch.manual_seed(0)
    with DEVICE:
        workload = NETWORKS[run.network].build()
    loss = workload.fused_loss if run.switch == "fused" else workload.loss
    loss = torch.compile(loss) if run.execution == "compiled" else loss

    def step() -> torch.Tensor:
        workload.model.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            value = loss()
        value.backward()
        return value.detach()

    return step


def prepare(job: Job) -> None:
    run = job.run
    if run.execution == "eager" or job.is_profiled:
        return
    _compiled_steps[run] = _make_step(run)
    for _ in range(MAX_WAITS_FOR_MEMORY):  # other workers are taking their first steps too
        try:
            _compiled_steps[run]()
            return
        except torch.OutOfMemoryError:
            time.sleep(1)
        finally:
            workers.release_memory()


def measure(job: Job) -> list[report.Row]:
    step = _compiled_steps.get(job.run) or _make_step(job.run)
    loss = step().item()
    if job.is_profiled:
        return [job.run._asdict() | {"kernel_us": kernel_time(step)}]
    torch.cuda.reset_peak_memory_stats()
    wall = min(wall_time([step], DEVICE, batch_us=100_000) for _ in range(ROUNDS))
    return [job.run._asdict() | {"step_us": wall, "peak_mb": torch.cuda.max_memory_allocated() / 1e6, "loss": loss}]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--eager-only", action="store_true", help="each compiled run takes a process and minutes")
    parser.add_argument("--output", type=Path, help="write the rows to this CSV file")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("the whole-network benchmark needs a GPU")
    runs = [
        Run(name, execution, switch)
        for name, execution, switch in itertools.product(
            options.networks, ["eager", "compiled"], ["off", "on", "half", "fused"]
        )
        if (switch != "fused" or NETWORKS[name].fuses)
        and (switch != "half" or execution == "eager")
        and (execution == "eager" or (NETWORKS[name].compiles and not options.eager_only))
    ]
    # Turning the switch discards compiled code, so compiled runs cannot share a process.
    shares = [[run for run in runs if run.execution == "eager"], *([run] for run in runs if run.execution != "eager")]
    # Once the profiler has run in a process, launches stay slower there, so it comes last.
    jobs = [[Job(run, is_profiled) for is_profiled in (False, True) for run in share] for share in shares]
    halves, failures = workers.prepare_then_measure(jobs, prepare, measure)
    rows = report.merged(halves, *Run._fields)
    if options.output:
        report.write(options.output, rows)
    print(report.networks_table(rows), f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}", sep="\n\n")
    if failures:
        raise SystemExit("\n".join(["These runs failed:", *failures]))


if __name__ == "__main__":
    main()
