"""Hands a BuildConfig to torch.utils.cpp_extension or to CMake.

This changes the environment and PyTorch's settings, so it runs in a process of its own, never in the user's.
"""

from __future__ import annotations

import os
import platform
import shlex
import subprocess
import sysconfig
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import torch
from torch.utils import cpp_extension

from .config import SOURCE_ROOT, BuildConfig
from .toolkit import find_toolkit

# Left out of the build if a new PyTorch no longer compiles it.
_OPTIONAL_SOURCE = SOURCE_ROOT / "torch_private" / "compiled_autograd.cpp"


def _compiles(source: Path) -> bool:
    includes = [SOURCE_ROOT, *cpp_extension.include_paths(), sysconfig.get_path("include")]
    command = [*shlex.split(cpp_extension.get_cxx_compiler()), "-std=c++20", "-fsyntax-only", "-o", os.devnull]
    return subprocess.run([*command, *(f"-I{path}" for path in includes), source], capture_output=True).returncode == 0


def usable_sources(config: BuildConfig) -> list[Path]:
    keeps_all = config.is_tested_pytorch or _compiles(_OPTIONAL_SOURCE)
    return [source for source in config.sources if keeps_all or source != _OPTIONAL_SOURCE]


def _bundled(sources: list[Path], directory: Path) -> list[Path]:
    """One file for each folder that includes PyTorch's headers, since parsing those is most of a source's time."""
    folders: dict[Path, list[Path]] = defaultdict(list)
    separate: list[Path] = []
    for source in sources:
        is_bundled = source.parent != SOURCE_ROOT and not source.is_relative_to(SOURCE_ROOT / "kernels")
        (folders[source.parent] if is_bundled and source != _OPTIONAL_SOURCE else separate).append(source)
    bundles = {directory / f"all_{folder.name}.cpp": members for folder, members in folders.items()}
    for bundle, members in bundles.items():
        text = "".join(f'#include "{member.relative_to(SOURCE_ROOT)}"\n' for member in members)
        if not bundle.exists() or bundle.read_text() != text:  # or ninja would compile it again
            bundle.write_text(text)
    return [*bundles, *separate]


def prepare_toolkit(config: BuildConfig, build_directory: Path) -> list[str]:
    """Points torch.utils.cpp_extension at the toolkit and the architectures. Returns the linker flags."""
    if not config.architectures:
        return ["-fopenmp"]
    toolkit = find_toolkit(config.architectures)
    cpp_extension.CUDA_HOME = str(toolkit)
    os.environ["TORCH_CUDA_ARCH_LIST"] = ";".join(config.architectures)
    for headers in toolkit.glob(f"targets/{platform.machine()}-linux/include"):  # conda's has them only there
        os.environ["CUDA_INC_PATH"] = str(headers)
    # The toolkit from PyPI lacks the unversioned name that -lcudart looks for.
    link = build_directory / "libcudart.so"
    link.unlink(missing_ok=True)
    for runtime in sorted(toolkit.glob("lib*/libcudart.so.*"))[:1]:
        link.symlink_to(runtime)
    return ["-fopenmp", f"-L{build_directory}"]


def compile_extension(config: BuildConfig, build_directory: Path) -> None:
    """Leaves _C.so in the directory."""
    import ninja

    os.environ["PATH"] += os.pathsep + ninja.BIN_DIR  # for a virtual environment that was not activated
    link_flags = prepare_toolkit(config, build_directory)
    cpp_extension.load(
        "_C",
        [str(path) for path in _bundled(usable_sources(config), build_directory)],
        extra_cflags=config.cxx_flags,
        extra_cuda_cflags=config.nvcc_flags,
        extra_ldflags=link_flags,
        extra_include_paths=[str(SOURCE_ROOT)],
        build_directory=str(build_directory),
    )


def print_cmake_settings(config: BuildConfig, build_directory: Path) -> None:
    link_flags = prepare_toolkit(config, build_directory)
    device = "cuda" if config.architectures else "cpu"
    settings: dict[str, Sequence[object]] = {
        "SOURCES": usable_sources(config),
        "INCLUDES": cpp_extension.include_paths(device),
        "LIBRARY_PATHS": cpp_extension.library_paths(device),
        "CXX_FLAGS": config.cxx_flags,
        "NVCC_FLAGS": config.nvcc_flags,
        "LINK_FLAGS": link_flags,
        "ARCHITECTURES": [name.replace(".", "").removesuffix("+PTX") for name in config.architectures],
        "TOOLKIT": [cpp_extension.CUDA_HOME],
        "BINARY_STEM": [config.binary_stem],
        "TORCH_VERSION_FILE": [torch.version.__file__],
    }
    for name, values in settings.items():
        print(f'set(INDEXOPS_{name} "{";".join(map(str, values))}")')
