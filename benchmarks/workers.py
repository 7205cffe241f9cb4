"""Compiles in several processes side by side, then times in one at a time."""

from __future__ import annotations

import contextlib
import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed

import torch
from tqdm import tqdm

from .report import Row


def release_memory() -> None:
    """Leaves the GPU's memory to the other workers."""
    torch.cuda.empty_cache()


def _configure_compiler() -> None:
    import torch._dynamo.config
    import torch._functorch.config
    import torch._inductor.config

    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 10_000
    torch._functorch.config.donated_buffer = False  # one graph is differentiated many times
    torch._functorch.config.force_non_lazy_backward_lowering = True  # or activations wait for the compiler
    torch._inductor.config.compile_threads = 1


def prepare_then_measure[Job](
    shares: Sequence[Sequence[Job]], prepare: Callable[[Job], None], measure: Callable[[Job], list[Row]]
) -> tuple[list[Row], list[str]]:
    """Each share of the jobs has a process of its own, which keeps what it prepared.

    Returns the rows and the failures, so that one failing job does not cost the figures of all the others.
    """
    with contextlib.ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        pools = [stack.enter_context(ProcessPoolExecutor(1, spawn, _configure_compiler)) for _ in shares]
        pending = {pool.submit(prepare, job): job for pool, share in zip(pools, shares, strict=True) for job in share}
        rows: list[Row] = []
        failures = [
            f"{pending[done]}: {done.exception()!r}"
            for done in tqdm(as_completed(pending), "preparing", len(pending))
            if done.exception()
        ]
        progress = stack.enter_context(tqdm(desc="timing", total=len(pending)))
        for pool, share in zip(pools, shares, strict=True):
            for job in share:
                timing = pool.submit(measure, job)
                if timing.exception():
                    failures.append(f"{job}: {timing.exception()!r}")
                else:
                    rows += timing.result()
                progress.update()
            pool.submit(release_memory).result()
        for pool in pools:  # side by side, since each takes seconds to end
            pool.shutdown(wait=False)
        return rows, failures
