"""Compiles ahead of time when PyTorch is importable (pip install --no-build-isolation); else the first import does."""

import importlib.util
import runpy
import tempfile
from pathlib import Path
from typing import Any

from setuptools import find_namespace_packages, find_packages, setup


def ahead_of_time_build(directory: Path) -> dict[str, Any]:
    from torch.utils import cpp_extension

    root = Path(__file__).resolve().parent
    runpy.run_path(str(root / "torch_indexops" / "_build" / "standalone.py"))
    from torch_indexops._build import compiler
    from torch_indexops._build.config import BuildConfig

    config = BuildConfig.for_this_machine()
    link_flags = compiler.prepare_toolkit(config, directory)
    kind = cpp_extension.CUDAExtension if config.architectures else cpp_extension.CppExtension
    extension = kind(
        "torch_indexops._C",
        [str(path.relative_to(root)) for path in compiler.usable_sources(config)],
        include_dirs=[str(root / "csrc")],
        extra_compile_args={"cxx": config.cxx_flags, "nvcc": config.nvcc_flags},
        extra_link_args=link_flags,
    )

    class BuildUnderKey(cpp_extension.BuildExtension):
        def get_ext_filename(self, ext_name: str) -> str:
            return str(Path(*ext_name.split(".")).with_name(f"{config.binary_stem}.so"))

    return {"ext_modules": [extension], "cmdclass": {"build_ext": BuildUnderKey}}


subpackages = [f"torch_indexops.{name}" for name in find_namespace_packages(include=["csrc*"])]
# Setuptools packs whatever an earlier build left behind, such as a deleted source or another PyTorch's objects.
with tempfile.TemporaryDirectory() as scratch:
    setup(
        options={"build": {"build_base": scratch}},
        # The sources are installed too, so that the package can rebuild itself after PyTorch is upgraded.
        packages=[*find_packages(include=["torch_indexops*"]), *subpackages],
        package_dir={"torch_indexops": "torch_indexops", "torch_indexops.csrc": "csrc"},
        package_data={"": ["py.typed", "*.cpp", "*.cu", "*.cuh", "*.h"]},
        **(ahead_of_time_build(Path(scratch)) if importlib.util.find_spec("torch") else {}),
    )
