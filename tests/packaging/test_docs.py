"""The examples in the manual and in examples/ run as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import torch_indexops as ops
from torch_indexops import _switch

ROOT = Path(__file__).resolve().parents[2]
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```py" in page.read_text("utf-8")]
SCRIPTS = sorted(ROOT.glob("examples/*.py"))
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture
def switch_off_afterwards():
    yield
    while _switch.current_settings():  # a page may show enable() without disable()
        ops.disable()


def test_the_examples_are_found():
    assert {"README.md", "reference.md", "differences.md"} <= {page.name for page in PAGES}
    assert SCRIPTS


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_python_blocks_run(page, switch_off_afterwards, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8")
    namespace = {"__name__": "__main__"}
    blocks = list(PYTHON_BLOCK.finditer(text))
    assert len(blocks) == text.count("```py")
    for block in blocks:
        # Padded, so that a traceback names the page's own line.
        padding = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(padding + block[1], str(page), "exec"), namespace)


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_example_runs(script, tmp_path):
    paths = [str(Path(ops.__file__).parent.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "OMP_NUM_THREADS": "1"}
    result = subprocess.run([sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout
