"""Loads the compiled extension, building it first if no binary fits this PyTorch, this GPU and these sources."""

from __future__ import annotations

import dataclasses
import fcntl
import hashlib
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import ModuleType
from typing import IO

import torch

from .._torch_private import warn_unavailable
from .config import PACKAGE, SOURCE_ROOT, BuildConfig, build_key, host_key, source_digests
from .toolkit import find_toolkit

_NAME = "_C"
LAUNCH_VARIABLE = "TORCH_INDEXOPS_LAUNCH"  # _launcher/startup/sitecustomize.py reads it too


def _import_binary(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"{PACKAGE.name}.{_NAME}", path)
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


def _build(config: BuildConfig, directory: Path, lock: IO[str]) -> Path:
    if config.architectures:
        find_toolkit(config.architectures)  # for its error
    # We hold the directory, so PyTorch's own lock can only be left over from a killed build. It would wait for ever.
    (directory / "lock").unlink(missing_ok=True)
    _drop_objects_that_ninja_would_trust(directory)
    target = "CUDA " + ", ".join(config.architectures) if config.architectures else "the CPU"
    print(f"torch_indexops: compiling for {target}, once; this takes a few minutes...", file=sys.stderr, flush=True)
    start = time.monotonic()
    script = Path(__file__).with_name("standalone.py")
    result = subprocess.run(
        [sys.executable, script, "compile", directory, json.dumps(dataclasses.asdict(config))],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        pass_fds=[lock.fileno()],  # a compilation that outlives this process keeps the directory
        capture_output=True,
        text=True,
    )
    if result.returncode != 0:
        raise RuntimeError(f"torch_indexops: the compilation failed:\n{result.stdout}{result.stderr}")
    print(f"torch_indexops: compiled in {time.monotonic() - start:.0f} s", file=sys.stderr, flush=True)
    return directory / f"{_NAME}.so"


def _load() -> ModuleType:
    # The name carries the key, so a binary made for another PyTorch or other sources is never even opened.
    pattern = f"{_NAME}_{build_key()}*.so"
    # A launched program may set the variables that steer a build, for extensions of its own.
    launchers = Path(json.loads(os.environ.get(LAUNCH_VARIABLE, "{}")).get("binary", ""))
    if launchers.match(pattern) and launchers.exists():
        return _import_binary(launchers)

    config = BuildConfig.for_this_machine()
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "torch_extensions"
    cache = Path(os.environ.get("TORCH_EXTENSIONS_DIR") or user_cache).resolve() / "torch_indexops"
    if prebuilt := config.best_binary([*PACKAGE.glob(pattern), *cache.glob(pattern)]):
        return _import_binary(prebuilt)

    # One directory of objects per installation, so that editing a source recompiles only that source.
    installation = hashlib.sha256(f"{SOURCE_ROOT}{torch.__file__}{config}".encode()).hexdigest()[:8]
    directory, binary = cache / f"objects_{host_key()}_{installation}", cache / f"{config.binary_stem}.so"
    directory.mkdir(parents=True, exist_ok=True)
    with open(directory / "owner", "w") as owner:
        fcntl.flock(owner, fcntl.LOCK_EX)  # released by the system if this process is killed
        if not binary.exists():
            Path(shutil.copy(_build(config, directory, owner), directory / "complete.so")).replace(binary)
    return _import_binary(binary)


extension = _load()
if not extension.supports_compiled_autograd():
    warn_unavailable("compiled autograd", "csrc/torch_private/compiled_autograd.cpp did not compile")
