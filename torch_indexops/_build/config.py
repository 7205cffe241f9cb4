"""What is compiled, with which flags, and under which name. The first import, setup.py and CMake all build from it."""

from __future__ import annotations

import functools
import hashlib
import platform
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import torch

from . import architectures

PACKAGE = Path(__file__).resolve().parent.parent
# An installed package carries its sources; a checkout keeps them beside it.
SOURCE_ROOT = PACKAGE / "csrc" if (PACKAGE / "csrc").is_dir() else PACKAGE.parent / "csrc"

NEWEST_TESTED_PYTORCH = (2, 16)


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


def host_key() -> str:
    """Identifies what a binary can be loaded into. SOABI tells a free-threaded Python from its namesake."""
    pytorch = [torch.__version__, torch.version.git_version, torch.version.cuda]
    parts = [*pytorch, sysconfig.get_config_var("SOABI"), platform.machine()]
    return _digest(*(str(part).encode() for part in parts))


@functools.cache
def source_digests() -> dict[str, str]:
    files = [path for pattern in ["*.cpp", "*.cu", "*.h", "*.cuh"] for path in sorted(SOURCE_ROOT.rglob(pattern))]
    return {str(path): _digest(path.read_bytes()) for path in [*files, Path(__file__)]}


def build_key() -> str:
    return _digest(host_key().encode(), *(digest.encode() for digest in source_digests().values()))


@dataclass(frozen=True)
class BuildConfig:
    architectures: tuple[str, ...]  # none for a CPU-only build
    is_tested_pytorch: bool = True

    @classmethod
    def for_this_machine(cls) -> BuildConfig:
        release = tuple(int(part) for part in torch.__version__.split(".")[:2])
        return cls(architectures.for_this_machine(), release <= NEWEST_TESTED_PYTORCH)

    @property
    def sources(self) -> list[Path]:
        patterns = ["*.cpp", "*.cu"] if self.architectures else ["*.cpp"]
        return sorted(path for pattern in patterns for path in SOURCE_ROOT.rglob(pattern))

    @property
    def cxx_flags(self) -> list[str]:
        flags = ["-O2", "-g0", "-DNDEBUG", "-ftree-vectorize", "-fno-trapping-math", "-fopenmp", "-Wno-psabi"]
        flags.append("-DAT_PER_OPERATOR_HEADERS")  # or some of ATen's headers would include every op
        return [*flags, "-fvisibility=hidden", *(["-DINDEXOPS_WITH_CUDA"] if self.architectures else [])]

    @property
    def nvcc_flags(self) -> list[str]:
        # PyTorch turns the half conversions off for the sake of its own types, which the kernels do not use.
        conversions = ["-U__CUDA_NO_HALF_CONVERSIONS__", "-U__CUDA_NO_BFLOAT16_CONVERSIONS__"]
        return ["-O3", "--expt-relaxed-constexpr", "-Xcompiler=-fvisibility=hidden", *conversions]

    @property
    def binary_stem(self) -> str:
        return "_".join([f"_C_{build_key()}", *(name.replace(".", "-") for name in self.architectures)])

    def best_binary(self, binaries: list[Path]) -> Path | None:
        """The one with the most suitable code, among those that run on every architecture."""
        ranked = []
        for binary in binaries:
            built = binary.stem.replace("-", ".").split("_")[3:]
            fits = [fit for wanted in self.architectures if (fit := architectures.fitness(built, wanted))]
            if len(fits) == len(self.architectures):
                ranked.append((sorted(fits), bool(built), binary))  # a GPU may be made visible after the import
        return max(ranked)[-1] if ranked else None
