"""Tells which kernels a call takes."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from .._build.loader import extension
from .._functional.boolean_indexing import masked_scatter_
from .._functional.copy import masked_fill_, tril_, triu_

_one_at_a_time = threading.Lock()


@dataclass(frozen=True)
class Explanation:
    kernels: tuple[str, ...]
    """In the order they ran; none if the call never reached torch_indexops, or had nothing to do."""
    pack_bytes: int
    """The width of one memory access to the larger tensor, in the first kernel."""
    accumulator: torch.dtype | None
    """The widest type of any sum; None if the kernels only move bits."""
    workspace_bytes: int

    @property
    def bit_exact(self) -> bool:
        """Whether the result has PyTorch's bits. Sums may differ from them by rounding, though never between runs."""
        return self.accumulator is None

    def __str__(self) -> str:
        if not self.kernels:
            return "no torch_indexops kernel ran"
        arithmetic = "bit-exact" if self.bit_exact else f"sums in {self.accumulator}"
        workspace = f"{self.workspace_bytes} bytes of workspace"
        return f"{' + '.join(self.kernels)}: {self.pack_bytes}-byte packs, {arithmetic}, {workspace}"


def explain(fn: Callable[..., object], *args: Any, **kwargs: Any) -> Explanation:
    """Runs ``fn(*args, **kwargs)`` and reports on the torch_indexops kernels that ran meanwhile, on any thread.

    If ``fn`` is one of our in-place functions, it runs on a copy of its input.
    """
    if fn in (masked_fill_, masked_scatter_, triu_, tril_):
        x = args[0] if args else kwargs.pop("input")
        args = (x.new_empty(0).set_(x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride()), *args[1:])
    with _one_at_a_time:
        extension.start_log()
        try:
            fn(*args, **kwargs)
        finally:
            entries, workspace_bytes = extension.stop_log()
    kernels, pack_bytes, sum_bytes = zip(*entries, strict=True) if entries else ((), (0,), (0,))
    accumulator = {4: torch.float32, 8: torch.float64}.get(max(sum_bytes))
    return Explanation(kernels, pack_bytes[0], accumulator, workspace_bytes)
