"""PyTorch's private APIs stay in one place for each language, and an optional one that breaks costs little."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from torch_indexops._build import compiler
from torch_indexops._build.config import PACKAGE, SOURCE_ROOT, BuildConfig

PRIVATE_PYTHON = re.compile(r"\btorch(\.\w+)*\._(?!_)|from torch[\w.]* import _|\._schema\b")
PRIVATE_CPP = re.compile(
    r"torch/csrc/|ATen/native/|::detail::|c10::impl::|at::impl::|at::_ops|at::native|at::cpu::|unsafeGet|\._(set_)?fw_|THP"
)


def lines_matching(pattern, paths):
    return [f"{path}: {line}" for path in paths for line in path.read_text().splitlines() if pattern.search(line)]


def test_private_python_apis_are_in_one_module():
    home = PACKAGE / "_torch_private.py"
    assert lines_matching(PRIVATE_PYTHON, [home])
    assert lines_matching(PRIVATE_PYTHON, set(PACKAGE.rglob("*.py")) - {home}) == []


def test_private_cpp_apis_are_in_one_folder():
    home = set((SOURCE_ROOT / "torch_private").iterdir())
    assert lines_matching(PRIVATE_CPP, home)
    assert lines_matching(PRIVATE_CPP, set(filter(Path.is_file, SOURCE_ROOT.rglob("*.[ch]*"))) - home) == []


BREAKAGES = {
    "DTensor support": "_rules.dtensor.register_sharding = None; import torch.distributed.tensor",
    "the switch under torch.compile": "_torch_private.aten_resizes = None; import torch._inductor.compile_fx",
    "the switch in deterministic mode": "del torch._decomp.decompositions._upsample_linear_vec",
}


@pytest.mark.parametrize("feature", BREAKAGES)
def test_a_broken_optional_api_costs_only_its_feature(feature):
    program = f"""
import torch, torch._decomp, torch_indexops as ops
from torch_indexops import _rules, _torch_private
{BREAKAGES[feature]}
ops.enable()
assert ops.explain(torch.triu, torch.ones(2, 2)).kernels
ops.disable()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert f"RuntimeWarning: torch_indexops: {feature} is off" in result.stderr


def test_compiled_autograd_is_left_out_if_a_new_release_breaks_it(monkeypatch, tmp_path):
    new_release = BuildConfig((), is_tested_pytorch=False)
    assert compiler.usable_sources(new_release) == new_release.sources
    header = tmp_path / "torch/csrc/dynamo/compiled_autograd.h"
    header.parent.mkdir(parents=True)
    header.write_text("#include <gone>")
    monkeypatch.setattr(compiler.cpp_extension, "include_paths", lambda: [tmp_path])
    left_out = set(new_release.sources) - set(compiler.usable_sources(new_release))
    assert [source.name for source in left_out] == ["compiled_autograd.cpp"]
