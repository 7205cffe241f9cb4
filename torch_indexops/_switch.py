"""Routes plain PyTorch calls to our kernels."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from ._extension import extension
from ._resize import interpolate

_lock = threading.RLock()
_depth = 0
_undo = contextlib.ExitStack()


def _deterministic_linear(
    decomposition: Callable[..., Tensor],
    input: Tensor,
    size: Sequence[int] | None,
    align_corners: bool,
    scales: Sequence[float] | None,
) -> Tensor:
    """Gives the dtype and the layout that the decomposition would."""
    if torch.jit.is_tracing() or not (
        input.is_cuda and input.is_floating_point() and type(input) in (Tensor, torch.nn.Parameter)
    ):
        return decomposition(input, size, align_corners, scales)
    mode = "bilinear" if input.dim() == 4 else "trilinear"
    output = interpolate(input, size, scales, mode, align_corners, out_dtype=input.dtype)
    return output.contiguous() if input.shape[1] < 16 else output


@contextlib.contextmanager
def _routing_eager() -> Iterator[None]:
    from torch._decomp import decompositions

    # In deterministic mode F.interpolate calls this slow decomposition instead of the op that we override.
    decomposition = decompositions._upsample_linear_vec
    extension.set_overrides(True)
    decompositions._upsample_linear_vec = partial(_deterministic_linear, decomposition)
    try:
        yield
    finally:
        decompositions._upsample_linear_vec = decomposition
        extension.set_overrides(False)


def enable() -> None:
    """Makes PyTorch's own functions, methods and modules run on our kernels, in every thread, until :func:`disable`.

    Calls nest. Turning the switch on or off discards what ``torch.compile`` has compiled so far.
    """
    from ._compiled_switch import routing_compiled

    global _depth, _undo
    with _lock:
        if _depth == 0:
            with contextlib.ExitStack() as steps:
                steps.enter_context(_routing_eager())
                steps.enter_context(routing_compiled())
                _undo = steps.pop_all()
        _depth += 1


def disable() -> None:
    """Undoes one call of :func:`enable`, if there is one."""
    global _depth
    with _lock:
        if _depth == 1:
            _undo.close()
        _depth = max(0, _depth - 1)


@contextlib.contextmanager
def enabled() -> Iterator[None]:
    """:func:`enable` for the length of a ``with`` block. Keep the backward pass inside it too."""
    enable()
    try:
        yield
    finally:
        disable()
