"""The first import's build, with a compiler that hands over the binary of this test run instead of compiling."""

import os
import re
import shlex
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import torch

from torch_indexops._build import architectures, config, toolkit
from torch_indexops._build.loader import extension

ROOT = Path(__file__).resolve().parents[2]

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
environment = dict(os.environ)
import torch_indexops
assert dict(os.environ) == environment and "torch.utils.cpp_extension" not in sys.modules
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


def test_other_systems_are_told_so():
    program = "import sys, torch; sys.platform = 'darwin'; import torch_indexops"
    result = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert "ImportError: torch_indexops runs on Linux only, and this is darwin" in result.stderr


def test_a_free_threaded_python_has_its_own_binary(monkeypatch):
    keys = set()
    for abi in ("cpython-314-x86_64-linux-gnu", "cpython-314t-x86_64-linux-gnu"):
        monkeypatch.setitem(sysconfig.get_config_vars(), "SOABI", abi)
        keys.add(config.host_key())
    assert len(keys) == 2


def binary_for(names):
    return Path(f"{config.BuildConfig(tuple(names.split())).binary_stem}.so")


@pytest.mark.parametrize(
    ("built", "served", "unserved"),
    [
        ("8.0 9.0+PTX", ["8.0", "8.6", "8.9", "9.0", "12.0", "8.6 12.0+PTX", ""], ["7.5", "7.5 9.0", "8.0+PTX"]),
        ("8.6 9.0a", ["8.9", "9.0"], ["8.0", "10.0"]),
        ("10.0a+PTX", ["10.0"], ["10.3", "12.0"]),
        ("Ampere", ["Ampere"], ["Hopper"]),
        ("", [""], ["9.0"]),
    ],
)
def test_which_cards_a_binary_serves(built, served, unserved):
    serves = [
        bool(config.BuildConfig(tuple(cards.split())).best_binary([binary_for(built)])) for cards in served + unserved
    ]
    assert serves == [True] * len(served) + [False] * len(unserved)


def test_machine_code_is_preferred_to_ptx():
    binaries = [binary_for(names) for names in ("7.5+PTX", "9.0", "8.0+PTX", "")]
    assert config.BuildConfig(("9.0",)).best_binary(binaries) == binaries[1]
    assert config.BuildConfig(()).best_binary(binaries) != binaries[3]


@pytest.fixture
def detect(monkeypatch):
    """The architectures chosen on a machine with these cards, under a PyTorch that still supports Pascal."""
    monkeypatch.delenv("TORCH_CUDA_ARCH_LIST", raising=False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.version, "cuda", "12.6")
    monkeypatch.setattr(architectures, "compiled_architectures", lambda: "sm_60 sm_70 sm_80 sm_86 sm_90")

    def with_cards(*cards):
        monkeypatch.setattr(architectures, "installed_cards", lambda: list(cards))
        return architectures.for_this_machine()

    return with_cards


def test_each_card_gets_what_pytorch_runs_on_it(detect):
    assert detect((12, 0), (8, 9), (8, 6), (3, 5)) == ("8.6", "9.0+PTX")
    assert architectures.all_common() == ("7.0", "8.0", "8.6", "9.0+PTX")


def test_a_pascal_card_is_left_to_pytorch(detect):
    with pytest.warns(UserWarning, match="needs compute capability 7.0"):
        assert detect((6, 1), (9, 0)) == ("9.0",)


@pytest.mark.parametrize(("visible", "expected"), [("", ()), ("-1", ()), ("1,0", ("9.0",)), ("GPU-8f3", ("9.0",))])
def test_hidden_cards_need_no_cuda_compiler(detect, monkeypatch, visible, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert detect((9, 0)) == expected


def test_a_compiler_that_is_too_old_for_the_card_is_skipped(monkeypatch, tmp_path):
    compilers = []
    for name, known in [("old", "compute_90"), ("new", "compute_90 compute_120")]:
        nvcc = tmp_path / name / "bin" / "nvcc"
        nvcc.parent.mkdir(parents=True)
        nvcc.write_text(f"#!/bin/sh\necho {known}\nprintf '_HERE_={nvcc.parent}\\n__CUDACC_VER_MAJOR__=12 ' >&2\n")
        nvcc.chmod(0o755)
        compilers.append(str(nvcc))
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    monkeypatch.setattr(toolkit, "_compilers", lambda major: compilers)
    assert [toolkit.find_toolkit([card]).name for card in ("9.0", "12.0+PTX")] == ["old", "new"]


def remedy(monkeypatch, cuda_release):
    monkeypatch.setattr(torch.version, "cuda", cuda_release)
    monkeypatch.setattr(toolkit, "_compilers", lambda major: [])
    with pytest.raises(RuntimeError, match=f"CUDA {cuda_release} compiler") as error:
        toolkit.find_toolkit(["9.0"])
    return shlex.split(str(error.value).partition("Install it with: ")[2])


def test_without_a_compiler_the_message_installs_what_the_extra_does(monkeypatch):
    extra = re.search(r'^nvcc = \["(.*)"\]', (ROOT / "pyproject.toml").read_text(), re.MULTILINE)[1]
    assert remedy(monkeypatch, "13.0") == [sys.executable, "-m", "pip", "install", f"{extra}==13.0.*"]


def test_for_cuda_12_the_message_avoids_pypi(monkeypatch):
    assert remedy(monkeypatch, "12.8") == ["conda", "install", "-c", "conda-forge", "cuda-nvcc-impl=12.8"]
