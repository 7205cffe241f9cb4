"""Files that an earlier release saved, with PyTorch 2.11. They must keep loading, so never make them anew."""

from pathlib import Path

import torch
from torch.testing import assert_close

import torch_indexops  # noqa: F401 (defines the ops)

STORED = Path(__file__).parent / "stored"


def load_results():
    return torch.load(STORED / "modules_and_results.pt", weights_only=False)


def test_an_exported_program_gives_the_results_that_it_gave():
    saved = load_results()
    assert_close(torch.export.load(STORED / "program.pt2").module()(*saved["inputs"]), saved["program results"])


def test_pickled_modules_give_the_result_that_they_gave():
    saved = load_results()
    assert_close(saved["modules"](saved["inputs"][0]), saved["module result"])
