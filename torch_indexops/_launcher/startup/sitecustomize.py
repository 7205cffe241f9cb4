"""Python imports this at the start of every process under the launcher, because its folder is on PYTHONPATH."""

import importlib
import importlib.util
import json
import os
import sys
from types import ModuleType

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = os.path.dirname(os.path.dirname(_FOLDER))


def _load(name: str, file: str) -> ModuleType:
    """By its path, since the launcher may have found the package in a working directory that is not on this path."""
    spec = importlib.util.spec_from_file_location(name, os.path.join(_PACKAGE, file))
    assert spec is not None and spec.loader is not None
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def _import_the_package() -> None:
    if "torch_indexops" not in sys.modules:  # or else it is what imports PyTorch, and goes on from there
        _load("torch_indexops", "__init__.py")


def _run_the_sitecustomize_that_this_one_hides() -> None:
    sys.path[:] = [path for path in sys.path if os.path.abspath(path) != _FOLDER]
    this = sys.modules.pop("sitecustomize")
    try:
        if importlib.util.find_spec("sitecustomize"):
            importlib.import_module("sitecustomize")
    finally:
        sys.modules.setdefault("sitecustomize", this)


# A program may start the Python of another environment, for which our binary is not made.
if json.loads(os.environ.get("TORCH_INDEXOPS_LAUNCH", "{}")).get("prefix") == sys.prefix:
    _load("_torch_indexops_import_hook", "_import_hook.py").after_import("torch", _import_the_package)
_run_the_sitecustomize_that_this_one_hides()
