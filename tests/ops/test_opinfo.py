"""PyTorch's own sample inputs and error inputs for each op."""

from functools import partial

import pytest
import torch
from helpers import assert_identical, assert_near, assert_same_layout
from torch.testing._internal.common_methods_invocations import op_db

import torch_indexops

OURS = {
    "nn.functional.interpolate": torch_indexops.interpolate,
    "nn.functional.pixel_shuffle": torch_indexops.pixel_shuffle,
    "nn.functional.pixel_unshuffle": torch_indexops.pixel_unshuffle,
    "nn.functional.grid_sample": torch_indexops.grid_sample,
    "masked_fill": torch_indexops.masked_fill,
    "masked_select": torch_indexops.masked_select,
    "masked_scatter": torch_indexops.masked_scatter,
    "triu": torch_indexops.triu,
    "tril": torch_indexops.tril,
    "nonzero": torch_indexops.nonzero,
    "nonzero_static": torch_indexops.nonzero_static,
}
INFOS = [info for info in op_db if info.name in OURS]


def run(function, sample):
    results = function(sample.input, *sample.args, **sample.kwargs)
    return results if isinstance(results, tuple) else (results,)


def test_every_op_has_an_opinfo():
    assert {info.name for info in INFOS} == set(OURS)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64, torch.bool, torch.complex64], ids=str)
@pytest.mark.parametrize("info", INFOS, ids=lambda info: info.full_name)
def test_samples(device, info, dtype):
    if dtype not in info.supported_dtypes(device) or (info.variant_test_name == "lanczos" and device == "cuda"):
        pytest.skip("PyTorch has no such kernel")
    resizes = "interpolate" in info.name or "grid_sample" in info.name
    # Some samples are 300 wide, where the last place of a coordinate moves a weight by 300 eps.
    assert_equal = partial(assert_near, tolerance=torch.finfo(dtype).eps * 300) if resizes else assert_identical
    if info.variant_test_name == "inter-area":  # PyTorch's weights are float32
        assert_equal = partial(assert_near, tolerance=1e-6)
    requires_grad = dtype.is_floating_point and info.supports_autograd
    for sample in info.reference_inputs(device, dtype, requires_grad=requires_grad):
        if "unshuffle" in info.name and sample.input.numel() == 0:
            continue  # PyTorch's CPU kernel returns the input's shape
        for actual, expected in zip(run(OURS[info.name], sample), run(info.op, sample), strict=True):
            assert_same_layout(actual, expected, sample)
            assert_equal(actual, expected)
            if expected.requires_grad and "nearest" not in info.variant_test_name:  # whose gradient PyTorch misplaces
                grad = torch.randn_like(expected)
                assert_equal(*(torch.autograd.grad(y, sample.input, grad)[0] for y in (actual, expected)))


@pytest.mark.parametrize("info", [info for info in INFOS if info.error_inputs_func], ids=lambda info: info.full_name)
def test_error_inputs(device, info):
    for error in info.error_inputs(device):
        with pytest.raises(error.error_type):
            run(OURS[info.name], error.sample_input)
