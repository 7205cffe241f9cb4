"""The first import's build, with a compiler that hands over the binary of this test run instead of compiling."""

import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from torch_indexops import _recipe
from torch_indexops._build.loader import extension

ROOT = Path(__file__).resolve().parent.parent

COMPILER = """#!/bin/bash
[[ " $* " == *" -o "* ]] || exec c++ "$@"
arguments=" $* "
while [ "$1" != -o ]; do shift; done
: >"$2"
[[ $arguments == *" -shared "* ]] || exit 0
if [ -n "$KILL_WHILE_LINKING" ]; then kill -9 "$IMPORTER"; exit 1; fi
until [ "$(wc -l <"$FOLDER/importers")" -ge "${WAIT_FOR_IMPORTERS:-1}" ]; do sleep 0.1; done
cp "$BINARY" "$2"
"""

PROGRAM = """
import os, sys, torch
torch.__version__ = type(torch.__version__)(sys.argv[1])
os.environ["IMPORTER"] = str(os.getpid())
with open(os.environ["FOLDER"] + "/importers", "a") as importers:
    print(file=importers)
import torch_indexops
assert torch_indexops.triu(torch.ones(2, 2)).sum() == 3
"""


@pytest.fixture
def start_import(tmp_path):
    """Imports the package in a new process, whose PyTorch claims to be the given release."""
    compiler = tmp_path / "c++"
    compiler.write_text(COMPILER)
    compiler.chmod(0o755)
    environment = os.environ | {
        "CXX": str(compiler),
        "PYTORCH_NVCC": str(compiler),
        "TORCH_EXTENSIONS_DIR": str(tmp_path),
        "FOLDER": str(tmp_path),
        "BINARY": extension.__file__,
    }
    processes = []

    def start(release="2.90.0", **variables):
        command = [sys.executable, "-c", PROGRAM, release]
        processes.append(
            subprocess.Popen(command, cwd=ROOT, env=environment | variables, stderr=subprocess.PIPE, text=True)
        )
        return processes[-1]

    yield start
    for process in processes:
        process.kill()


def compiled(process):
    report = process.communicate(timeout=120)[1]
    assert process.returncode == 0, report
    return "torch_indexops: compiling" in report


def test_processes_that_import_together_build_once(start_import):
    processes = [start_import(WAIT_FOR_IMPORTERS="3") for _ in range(3)]
    assert sorted(map(compiled, processes)) == [False, False, True]


def test_a_killed_build_recovers(start_import):
    assert start_import(KILL_WHILE_LINKING="1").wait(timeout=120) == -signal.SIGKILL
    assert compiled(start_import())


def test_a_binary_for_another_pytorch_is_never_opened(start_import, tmp_path):
    assert compiled(start_import("2.90.0"))
    assert not compiled(start_import("2.90.0"))
    for binary in tmp_path.rglob("*.so"):
        if not binary.is_symlink():
            binary.write_text("would fail to load")
    assert compiled(start_import("2.91.0"))


def remedy(monkeypatch, tmp_path, cuda_release):
    monkeypatch.setattr(torch.version, "cuda", cuda_release)
    monkeypatch.setattr(_recipe, "find_toolkit", lambda: None)
    with pytest.raises(RuntimeError, match=f"CUDA {cuda_release} compiler") as error:
        _recipe.Recipe(("9.0",)).prepare_toolkit(tmp_path)
    return shlex.split(str(error.value).partition("Install it with: ")[2])


def test_without_a_compiler_the_message_installs_what_the_extra_does(monkeypatch, tmp_path):
    extra = re.search(r'^nvcc = \["(.*)"\]', (ROOT / "pyproject.toml").read_text(), re.MULTILINE)[1]
    assert remedy(monkeypatch, tmp_path, "13.0") == [sys.executable, "-m", "pip", "install", f"{extra}==13.0.*"]


def test_for_cuda_12_the_message_avoids_pypi(monkeypatch, tmp_path):
    assert remedy(monkeypatch, tmp_path, "12.8") == ["conda", "install", "-c", "conda-forge", "cuda-nvcc-impl=12.8"]
