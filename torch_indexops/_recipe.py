"""What is compiled, with which flags and which toolkit.

The first import, setup.py and CMake all build from this file. The last two run it on its own, so it imports
nothing from the package.
"""

from __future__ import annotations

import ctypes
import functools
import hashlib
import importlib.util
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

PACKAGE = Path(__file__).resolve().parent
# An installed package carries its sources; a checkout keeps them beside it.
SOURCE_ROOT = PACKAGE / "csrc" if (PACKAGE / "csrc").is_dir() else PACKAGE.parent / "csrc"


def visible_architectures() -> tuple[str, ...]:
    """The compute capabilities of this machine's GPUs, read without initialising CUDA, which would break fork()."""
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return ()
    if nvml.nvmlInit_v2() != 0:
        return ()
    count, major, minor, gpu = ctypes.c_uint(), ctypes.c_int(), ctypes.c_int(), ctypes.c_void_p()
    nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    found = set()
    for index in range(count.value):
        if nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(gpu)) == 0:
            nvml.nvmlDeviceGetCudaComputeCapability(gpu, ctypes.byref(major), ctypes.byref(minor))
            found.add((major.value, minor.value))
    nvml.nvmlShutdown()
    # A display card that PyTorch itself no longer supports would only make the compiler fail.
    oldest = min(map(int, re.findall(r"\d+", torch._C._cuda_getArchFlags() or "0")))
    return tuple(f"{major}.{minor}" for major, minor in sorted(found) if 10 * major + minor >= oldest)


def find_toolkit() -> Path | None:
    """The first CUDA toolkit of PyTorch's major version: from CUDA_HOME, PATH, the usual place, or PyPI."""
    major = str(torch.version.cuda).split(".")[0]
    wheels = importlib.util.find_spec("nvidia")
    homes = [os.environ.get("CUDA_HOME"), "/usr/local/cuda"]
    homes += [f"{folder}/cu{major}" for folder in (wheels.submodule_search_locations or [])] if wheels else []
    candidates = [home and shutil.which("nvcc", path=f"{home}/bin") for home in homes]
    candidates.insert(1, shutil.which("nvcc"))
    for nvcc in filter(None, candidates):
        # The nvcc on PATH may be a wrapper script; a dry run tells where the real one lives.
        report = subprocess.run([nvcc, "--dryrun", "-E", "-x", "cu", os.devnull], capture_output=True, text=True).stderr
        binaries = re.search(r"_HERE_=(.*)", report)
        if binaries and f"__CUDACC_VER_MAJOR__={major} " in report:
            return Path(binaries[1]).resolve().parent
    return None


def toolkit_command(release: str) -> str:
    """The shell command that installs the compiler of a CUDA release."""
    if release.startswith("12."):
        # PyPI's wheel holds only ptxas, and conda's plain cuda-nvcc would also replace the C++ compiler.
        return f"conda install -c conda-forge cuda-nvcc-impl={release}"
    # nvcc depends on crt and nvvm without a version, and newer ones emit code that its assembler refuses.
    return shlex.join([sys.executable, "-m", "pip", "install", f"cuda-toolkit[nvcc,cccl,crt,nvvm]=={release}.*"])


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


def host_key() -> str:
    """Identifies what a binary can be loaded into."""
    pytorch = [torch.__version__, torch.version.git_version, torch.version.cuda]
    parts = [*pytorch, sys.implementation.cache_tag, platform.machine()]
    return _digest(*(str(part).encode() for part in parts))


@functools.cache
def source_digests() -> dict[str, str]:
    files = [path for pattern in ["*.cpp", "*.cu", "*.h", "*.cuh"] for path in sorted(SOURCE_ROOT.rglob(pattern))]
    return {str(path): _digest(path.read_bytes()) for path in [*files, Path(__file__)]}


def build_key() -> str:
    return _digest(host_key().encode(), *(digest.encode() for digest in source_digests().values()))


@dataclass(frozen=True)
class Recipe:
    architectures: tuple[str, ...]  # in the notation of TORCH_CUDA_ARCH_LIST; none for a CPU-only build

    @classmethod
    def for_this_machine(cls) -> Recipe:
        if torch.version.cuda is None:
            return cls(())
        named = os.environ.get("TORCH_CUDA_ARCH_LIST", "").replace(";", " ").split()
        return cls(tuple(named) if named and named != ["native"] else visible_architectures())

    @property
    def sources(self) -> list[Path]:
        patterns = ["*.cpp", "*.cu"] if self.architectures else ["*.cpp"]
        return sorted(path for pattern in patterns for path in SOURCE_ROOT.rglob(pattern))

    @property
    def cxx_flags(self) -> list[str]:
        flags = ["-O2", "-g0", "-DNDEBUG", "-ftree-vectorize", "-fno-trapping-math", "-fopenmp", "-Wno-psabi"]
        return [*flags, "-fvisibility=hidden", *(["-DINDEXOPS_WITH_CUDA"] if self.architectures else [])]

    @property
    def nvcc_flags(self) -> list[str]:
        # PyTorch turns the half conversions off for the sake of its own types, which the kernels do not use.
        conversions = ["-U__CUDA_NO_HALF_CONVERSIONS__", "-U__CUDA_NO_BFLOAT16_CONVERSIONS__"]
        return ["-O3", "--expt-relaxed-constexpr", "-Xcompiler=-fvisibility=hidden", *conversions]

    def prepare_toolkit(self, build_directory: Path) -> list[str]:
        """Points torch.utils.cpp_extension at the toolkit and the architectures. Returns the linker flags."""
        if not self.architectures:
            return ["-fopenmp"]
        from torch.utils import cpp_extension

        toolkit = find_toolkit()
        if toolkit is None:
            raise RuntimeError(
                f"torch_indexops compiles its GPU kernels with the CUDA {torch.version.cuda} compiler, and found none. "
                f"Install it with: {toolkit_command(str(torch.version.cuda))}"
            )
        cpp_extension.CUDA_HOME = str(toolkit)
        os.environ["TORCH_CUDA_ARCH_LIST"] = ";".join(self.architectures)
        for headers in toolkit.glob(f"targets/{platform.machine()}-linux/include"):  # conda's has them only there
            os.environ["CUDA_INC_PATH"] = str(headers)
        # The toolkit from PyPI lacks the unversioned name that -lcudart looks for.
        link = build_directory / "libcudart.so"
        link.unlink(missing_ok=True)
        for runtime in sorted(toolkit.glob("lib*/libcudart.so.*"))[:1]:
            link.symlink_to(runtime)
        return ["-fopenmp", f"-L{build_directory}"]

    @property
    def binary_stem(self) -> str:
        return "_".join([f"_C_{build_key()}", *(name.replace(".", "-") for name in self.architectures)])

    def is_served_by(self, binary: Path) -> bool:
        """Whether a binary of the right key has code for every architecture, as one built for several GPUs may."""
        built = {re.sub(r"a?(\+PTX)?$", "", name) for name in binary.stem.replace("-", ".").split("_")[3:]}
        return {re.sub(r"a?(\+PTX)?$", "", name) for name in self.architectures} <= built


def print_cmake_settings(build_directory: Path) -> None:
    from torch.utils import cpp_extension

    recipe = Recipe.for_this_machine()
    link_flags = recipe.prepare_toolkit(build_directory)
    device = "cuda" if recipe.architectures else "cpu"
    settings: dict[str, Sequence[object]] = {
        "SOURCES": recipe.sources,
        "INCLUDES": cpp_extension.include_paths(device),
        "LIBRARY_PATHS": cpp_extension.library_paths(device),
        "CXX_FLAGS": recipe.cxx_flags,
        "NVCC_FLAGS": recipe.nvcc_flags,
        "LINK_FLAGS": link_flags,
        "ARCHITECTURES": [name.replace(".", "").removesuffix("+PTX") for name in recipe.architectures],
        "TOOLKIT": [cpp_extension.CUDA_HOME],
        "BINARY_STEM": [recipe.binary_stem],
        "TORCH_VERSION_FILE": [torch.version.__file__],
    }
    for name, values in settings.items():
        print(f'set(INDEXOPS_{name} "{";".join(map(str, values))}")')


if __name__ == "__main__":
    print_cmake_settings(Path(sys.argv[1]))
