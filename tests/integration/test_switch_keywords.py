"""The keywords of enable()."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_near, gradient_of

import torch_indexops as ops
from torch_indexops._switch.settings import FAMILIES

FAMILY_CALLS = {
    "resize": lambda x: F.interpolate(x, 9, mode="bilinear"),
    "cross_entropy": lambda x: F.cross_entropy(x, x.argmax(1)),
    "grid_sample": lambda x: F.grid_sample(
        x.repeat(1, 64, 1, 1), x.new_zeros(2, 160, 160, 2), "bicubic", "zeros", False
    ),
    "masked_fill": lambda x: x.masked_fill(x > 0, 1),
    "triangles": torch.tril,
    "pixel_shuffle": lambda x: F.pixel_unshuffle(x, 2),
    "nonzero": torch.nonzero,
    "boolean_indexing": lambda x: x.masked_scatter(x > 0, x),
}


def routed_families(device="cpu"):
    x = torch.randn(2, 3, 6, 6, device=device)
    return {family for family, call in FAMILY_CALLS.items() if ops.explain(call, x).kernels}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_can_be_left_out(device, family):
    with ops.enabled(**{family: False}):
        assert routed_families(device) == set(FAMILIES) - {family}


def test_the_innermost_keywords_hold():
    with ops.enabled(nonzero=False):
        with ops.enabled(resize=False):
            assert routed_families() == set(FAMILIES) - {"resize"}
        assert routed_families() == set(FAMILIES) - {"nonzero"}
    assert routed_families() == set()


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"triu": False}, TypeError, "expected the keywords .* got triu"),
        ({"resize": "no"}, TypeError, "resize to be a bool, got 'no'"),
        ({"resize": False, "keep_half": True}, ValueError, "expected resize=True"),
    ],
)
def test_bad_keywords_leave_the_switch_off(keywords, error, message):
    with pytest.raises(error, match=f"enable: .*{message}"):
        ops.enable(**keywords)
    assert routed_families() == set()


def under_autocast(function, mode):
    def resize(x):
        with torch.autocast(x.device.type, torch.bfloat16):
            return function(x, 11, mode=mode)

    return resize


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("function", [F.interpolate, ops.interpolate], ids=["switch", "function"])
def test_keep_half(device, function, mode):
    x, resize = torch.randn(2, 3, 5, 5, device=device).bfloat16(), under_autocast(function, mode)
    expected = resize(x)
    with ops.enabled(keep_half=True):
        y = resize(x)
        assert (y.dtype, resize(x.float()).dtype) == (torch.bfloat16, torch.float32)
        assert_near(y, function(x.float(), 11, mode=mode))
        assert_near(gradient_of(resize, x, y), gradient_of(resize, x.float(), y.float()))
    with ops.enabled():
        assert resize(x).dtype == expected.dtype


def test_compiled_code_follows_keep_half(cuda, fresh_compiler):
    x = torch.randn(2, 3, 5, 5, device=cuda).bfloat16().requires_grad_()
    # Without antialias, PyTorch's compiler keeps the half dtype by itself.
    resize = under_autocast(partial(F.interpolate, antialias=True), "bicubic")
    compiled, dtypes = torch.compile(resize, fullgraph=True), []
    for keep_half in (False, True, False):
        with ops.enabled(keep_half=keep_half):
            dtypes.append(compiled(x).dtype)
    assert dtypes == [torch.float32, torch.bfloat16, torch.float32]
