"""Extends parts of PyTorch once the program imports them, because importing them ourselves would take seconds.

The launcher loads this file by its path before PyTorch is there, so it needs the standard library only.
"""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _AfterImport:
    """Leaves the search to the other finders, and extends the loader that they return."""

    def __init__(self, module: str, action: Callable[[], None]) -> None:
        self.module, self.action, self.searching = module, action, False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self.module or self.searching:
            return None
        self.searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.searching = False
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            execute(module)
            # A new list, since another thread's import may be walking the old one.
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
            self.action()

        spec.loader.exec_module = execute_and_act
        found: ModuleSpec = spec
        return found


def after_import(module: str, action: Callable[[], None]) -> None:
    """Calls ``action`` as soon as ``module`` is there."""
    if module in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, _AfterImport(module, action))
