"""Loads the compiled extension, building it first if no binary fits this PyTorch, this GPU and these sources."""

from __future__ import annotations

import fcntl
import hashlib
import importlib.util
import json
import os
import shutil
import sys
import time
from pathlib import Path
from types import ModuleType

import torch

from ._recipe import PACKAGE, SOURCE_ROOT, Recipe, build_key, host_key, source_digests

_NAME = "_C"


def _import_binary(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"{__package__}.{_NAME}", path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _drop_objects_that_ninja_would_trust(directory: Path) -> None:
    """Ninja goes by modification times, which installers and archives carry over from elsewhere."""
    record = directory / "sources.json"
    if record.exists():
        changed = source_digests().items() - json.loads(record.read_text() or "{}").items()
        newest = max(path.stat().st_mtime for path in directory.glob("*.*") if not path.is_symlink())
        if any(os.stat(path).st_mtime <= newest for path, _ in changed):
            for path in directory.glob("*.o"):
                path.unlink()
    record.write_text(json.dumps(source_digests()))


def _build(recipe: Recipe, directory: Path) -> ModuleType:
    import ninja
    from torch.utils import cpp_extension

    # We hold the directory, so PyTorch's own lock can only be left over from a killed build. It would wait for ever.
    (directory / "lock").unlink(missing_ok=True)
    _drop_objects_that_ninja_would_trust(directory)
    environment = dict(os.environ)
    try:
        os.environ["PATH"] += os.pathsep + ninja.BIN_DIR  # for a virtual environment that was not activated
        link_flags = recipe.prepare_toolkit(directory)
        target = "CUDA " + ", ".join(recipe.architectures) if recipe.architectures else "the CPU"
        print(f"torch_indexops: compiling for {target}, once; this takes a few minutes...", file=sys.stderr, flush=True)
        start = time.monotonic()
        module: ModuleType = cpp_extension.load(
            _NAME,
            [str(path) for path in recipe.sources],
            extra_cflags=recipe.cxx_flags,
            extra_cuda_cflags=recipe.nvcc_flags,
            extra_ldflags=link_flags,
            extra_include_paths=[str(SOURCE_ROOT)],
            build_directory=str(directory),
        )
        print(f"torch_indexops: compiled in {time.monotonic() - start:.0f} s", file=sys.stderr, flush=True)
        return module
    finally:
        os.environ.clear()
        os.environ.update(environment)


def _load() -> ModuleType:
    recipe = Recipe.for_this_machine()
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "torch_extensions"
    cache = Path(os.environ.get("TORCH_EXTENSIONS_DIR") or user_cache).resolve() / "torch_indexops"
    # The name carries the key, so a binary made for another PyTorch or other sources is never even opened.
    for path in [*PACKAGE.glob(f"{_NAME}_{build_key()}*.so"), *cache.glob(f"{_NAME}_{build_key()}*.so")]:
        if recipe.is_served_by(path):
            return _import_binary(path)

    # One directory of objects per installation, so that editing a source recompiles only that source.
    installation = hashlib.sha256(f"{SOURCE_ROOT}{torch.__file__}{recipe}".encode()).hexdigest()[:8]
    directory, binary = cache / f"objects_{host_key()}_{installation}", cache / f"{recipe.binary_stem}.so"
    directory.mkdir(parents=True, exist_ok=True)
    with open(directory / "owner", "w") as owner:
        fcntl.flock(owner, fcntl.LOCK_EX)  # released by the system if this process is killed
        if binary.exists():
            return _import_binary(binary)
        module = _build(recipe, directory)
        Path(shutil.copy(str(module.__file__), directory / "complete.so")).replace(binary)
        return module


extension = _load()
