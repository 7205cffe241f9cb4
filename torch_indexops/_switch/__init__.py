"""Routes plain PyTorch calls to our kernels."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator

from .._build.loader import extension
from .._import_hook import when_imported
from .._torch_private import INDUCTOR_MODULE, forget_compiled_code
from .deterministic import routing_deterministic

_lock = threading.RLock()
_depth = 0
_undo = contextlib.ExitStack()


@contextlib.contextmanager
def _routing_eager() -> Iterator[None]:
    try:
        extension.set_overrides(True)
        yield
    finally:
        extension.set_overrides(False)


@functools.cache  # once: the pass stays, and looks at the switch on each compilation
def _route_compiled() -> None:
    def add_pass() -> None:
        from .inductor import add_pass

        add_pass(is_on=lambda: _depth > 0)

    when_imported(INDUCTOR_MODULE, "the switch under torch.compile", add_pass)


def enable() -> None:
    """Makes PyTorch's own functions, methods and modules run on our kernels, in every thread, until :func:`disable`.

    Calls nest. Turning the switch on or off discards what ``torch.compile`` has compiled so far.
    """
    global _depth, _undo
    with _lock:
        if _depth == 0:
            with contextlib.ExitStack() as steps:
                steps.enter_context(_routing_eager())
                steps.enter_context(routing_deterministic())
                _route_compiled()
                forget_compiled_code()
                _undo = steps.pop_all()
        _depth += 1


def disable() -> None:
    """Undoes one call of :func:`enable`, if there is one."""
    global _depth
    with _lock:
        was_on, _depth = _depth > 0, max(0, _depth - 1)
        if was_on and _depth == 0:
            _undo.close()
            forget_compiled_code()


@contextlib.contextmanager
def enabled() -> Iterator[None]:
    """:func:`enable` for the length of a ``with`` block. Keep the backward pass inside it too."""
    enable()
    try:
        yield
    finally:
        disable()
