"""Finds a CUDA compiler."""

from __future__ import annotations

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from .architectures import capability_of


def _compilers(major: str) -> Iterator[str]:
    """From CUDA_HOME, PATH, the usual place and PyPI, in that order."""
    wheels = importlib.util.find_spec("nvidia")
    homes = [os.environ.get("CUDA_HOME"), "/usr/local/cuda"]
    homes += [f"{folder}/cu{major}" for folder in (wheels.submodule_search_locations or [])] if wheels else []
    candidates = [home and shutil.which("nvcc", path=f"{home}/bin") for home in homes]
    candidates.insert(1, shutil.which("nvcc"))
    return filter(None, candidates)


def _knows(nvcc: str, architectures: Sequence[str]) -> bool:
    known = subprocess.run([nvcc, "--list-gpu-arch"], capture_output=True, text=True).stdout.split()
    return all(f"compute_{major}{minor}" in known for major, minor in filter(None, map(capability_of, architectures)))


def _install_command(release: str) -> str:
    if release.startswith("12."):
        # PyPI's wheel holds only ptxas, and conda's plain cuda-nvcc would also replace the C++ compiler.
        return f"conda install -c conda-forge cuda-nvcc-impl={release}"
    # nvcc depends on crt and nvvm without a version, and newer ones emit code that its assembler refuses.
    return shlex.join([sys.executable, "-m", "pip", "install", f"cuda-toolkit[nvcc,cccl,crt,nvvm]=={release}.*"])


def find_toolkit(architectures: Sequence[str]) -> Path:
    """The first CUDA toolkit of PyTorch's major version that can compile for these architectures."""
    release = str(torch.version.cuda)
    major = release.split(".")[0]
    for nvcc in _compilers(major):
        # The nvcc on PATH may be a wrapper script; a dry run tells where the real one lives.
        report = subprocess.run([nvcc, "--dryrun", "-E", "-x", "cu", os.devnull], capture_output=True, text=True).stderr
        binaries = re.search(r"_HERE_=(.*)", report)
        if binaries and f"__CUDACC_VER_MAJOR__={major} " in report and _knows(nvcc, architectures):
            return Path(binaries[1]).resolve().parent
    raise RuntimeError(
        f"torch_indexops compiles its GPU kernels with the CUDA {release} compiler, and found none for "
        f"compute capability {', '.join(architectures)}. Install it with: {_install_command(release)}"
    )
