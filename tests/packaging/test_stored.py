"""Files that an earlier release saved, with PyTorch 2.11. They must keep loading, so never make them anew."""

import pickle
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import torch_indexops

STORED = Path(__file__).parent / "stored"


def load_results():
    return torch.load(STORED / "modules_and_results.pt", weights_only=False)


def test_an_exported_program_gives_the_results_that_it_gave():
    saved = load_results()
    assert_close(torch.export.load(STORED / "program.pt2").module()(*saved["inputs"]), saved["program results"])


def test_pickled_modules_give_the_result_that_they_gave():
    saved = load_results()
    assert_close(saved["modules"](saved["inputs"][0]), saved["module result"])


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("_resize", "interpolate"),
        ("_replace", "triu"),
        ("_nonzero", "nonzero"),
        ("_segmentation", "interpolate_argmax"),
        ("_explain", "Explanation"),
        ("_switch", "enable"),
    ],
)
def test_a_pickled_function_is_found(module, name):
    function = getattr(torch_indexops, name)
    assert pickle.loads(f"ctorch_indexops.{module}\n{name}\n.".encode()) is function
    assert pickle.dumps(function, protocol=0).startswith(f"ctorch_indexops\n{name}\n".encode())
