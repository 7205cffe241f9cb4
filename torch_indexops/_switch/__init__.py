"""Routes plain PyTorch calls to our kernels."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Unpack

from .._build.loader import extension
from .._torch_private import INDUCTOR_MODULE, forget_compiled_code, when_imported
from .deterministic import routing_deterministic
from .settings import FAMILIES, Keywords, Settings

_lock = threading.RLock()
_requests: list[Settings] = []  # one for each enable() that is not undone yet; the last one counts
_undo = contextlib.ExitStack()


def current_settings() -> Settings | None:
    return next(reversed(_requests), None)


@functools.cache  # once: the pass stays, and looks at the switch on each compilation
def _route_compiled() -> None:
    def add_pass() -> None:
        from .inductor import add_pass

        add_pass(current_settings)

    when_imported(INDUCTOR_MODULE, "the switch under torch.compile", add_pass)


def _route(settings: Settings) -> contextlib.ExitStack:
    """Returns what undoes it."""
    with contextlib.ExitStack() as undo:
        for family in FAMILIES:
            if getattr(settings, family):
                undo.callback(extension.set_overrides, family, False)
                extension.set_overrides(family, True)
        undo.callback(extension.set_resize_keeps_half, False)
        extension.set_resize_keeps_half(settings.keep_half)
        if settings.resize:
            undo.enter_context(routing_deterministic())
        if settings.resize or settings.grid_sample:
            _route_compiled()
        return undo.pop_all()


def _set_requests(requests: list[Settings]) -> None:
    global _requests, _undo
    if requests[-1:] != _requests[-1:]:
        _undo.close()
        if requests:
            _undo = _route(requests[-1])
        forget_compiled_code()
    _requests = requests


def enable(**keywords: Unpack[Keywords]) -> None:
    """Makes PyTorch's own functions, methods and modules run on our kernels, in every thread, until :func:`disable`.

    With ``keep_half=True``, a resize under autocast returns its input's half dtype instead of float32. ``resize``,
    ``cross_entropy``, ``grid_sample``, ``masked_fill``, ``triangles``, ``pixel_shuffle``, ``nonzero`` or
    ``boolean_indexing=False`` leaves that family of ops to PyTorch.

    Calls nest, and the innermost one's keywords hold. A change discards what ``torch.compile`` has compiled so far.
    """
    with _lock:
        _set_requests([*_requests, Settings.of(keywords)])


def disable() -> None:
    """Undoes the last call of :func:`enable`, if there is one."""
    with _lock:
        _set_requests(_requests[:-1])


@contextlib.contextmanager
def enabled(**keywords: Unpack[Keywords]) -> Iterator[None]:
    """:func:`enable` for the length of a ``with`` block. Keep the backward pass inside it too."""
    enable(**keywords)
    try:
        yield
    finally:
        disable()
