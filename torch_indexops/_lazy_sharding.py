"""Registers the sharding rules once DTensor is imported, because importing it ourselves would take a second."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from . import _extension  # noqa: F401 (defines the ops)

_DTENSOR = "torch.distributed.tensor"


def _register_rules() -> None:
    importlib.import_module("._sharding", __package__)


class _AfterDTensor:
    """Leaves the search to the other finders, and extends the loader that they return."""

    searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != _DTENSOR or self.searching:
            return None
        self.searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.searching = False
        execute = spec.loader.exec_module

        def execute_and_register(module: ModuleType) -> None:
            execute(module)
            _register_rules()

        spec.loader.exec_module = execute_and_register
        found: ModuleSpec = spec
        return found


if _DTENSOR in sys.modules:
    _register_rules()
else:
    sys.meta_path.insert(0, _AfterDTensor())
