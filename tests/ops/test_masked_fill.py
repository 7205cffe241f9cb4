import math
import random
import warnings

import numpy
import pytest
import torch
from helpers import (
    CALLS_PER_SEED,
    DTYPES,
    LAYOUTS,
    RARE_DTYPES,
    SEEDS,
    assert_identical,
    assert_only_view_changed,
    poison_next_result,
    random_shape,
    random_tensor,
    with_layout,
)

from torch_indexops import masked_fill, masked_fill_


def random_mask(rng, shape, device):
    shape = [1 if rng.random() < 0.25 else size for size in shape][rng.choice([0, 0, rng.randint(0, len(shape))]) :]
    return with_layout(torch.rand(shape, device=device) < rng.choice([0.02, 0.5, 0.98]), rng.choice(LAYOUTS), rng)


def fill_by_definition(view, mask, value):
    """On an expanded view, PyTorch's CUDA kernel loses some of its own writes."""
    memory = view.new_empty(0).set_(view.untyped_storage())
    offsets = torch.arange(len(memory), device=view.device).as_strided(view.shape, view.stride(), view.storage_offset())
    memory[offsets[mask.expand_as(view)]] = value


@pytest.mark.parametrize("seed", SEEDS)
def test_matches_pytorch(device, seed):
    rng = random.Random(seed)
    for _ in range(CALLS_PER_SEED):
        shape, dtype = random_shape(rng), rng.choice(DTYPES)
        x = random_tensor(rng, [1 if rng.random() < 0.08 else size for size in shape], dtype, device)
        mask = random_mask(rng, shape, device)
        value = rng.choice([3, 2.5, True, torch.tensor(7), torch.tensor(9.0, device=device)])
        expected = x.masked_fill(mask, value)
        poison_next_result(expected.numel(), dtype, device)
        assert_identical(
            masked_fill(x, mask, value), expected, f"{x.shape} {x.stride()} {dtype} {mask.shape} {mask.stride()}"
        )


@pytest.mark.parametrize("seed", SEEDS)
def test_in_place_writes_only_the_masked_elements(device, seed):
    rng = random.Random(seed)
    for _ in range(CALLS_PER_SEED):
        shape = random_shape(rng)
        x, mask = random_tensor(rng, shape, rng.choice(DTYPES), device), random_mask(rng, shape, device)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Use of masked_fill_ on expanded")
            assert_only_view_changed(x, masked_fill_, fill_by_definition, mask, 3)


@pytest.mark.parametrize("dtype", RARE_DTYPES, ids=str)
def test_dtypes_that_pytorch_lacks(device, dtype):
    x, mask = torch.arange(1.0, 5.0, device=device), torch.tensor([0, 2, 0, 255], dtype=torch.uint8, device=device)
    assert_identical(masked_fill(x.to(dtype), mask, 8), torch.tensor([1.0, 8, 3, 8], device=device).to(dtype))


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        (torch.float16, math.inf),
        (torch.float16, 1 + 2**-11 + 2**-30),
        (torch.float32, 2 + 0j),
        (torch.float32, -0.0),
        (torch.float32, numpy.float32(1.5)),
        (torch.int8, -2.9),
        (torch.int64, 2**62 + 1),
        (torch.uint8, -255),
        (torch.bool, 0.25),
        (torch.complex64, 1 - 2j),
    ],
    ids=str,
)
def test_values_convert_as_in_pytorch(device, dtype, value):
    x, mask = torch.ones(2, dtype=dtype, device=device), torch.tensor([True, False], device=device)
    assert_identical(masked_fill(x, mask, value), x.masked_fill(mask, value))


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        (torch.float16, -1e9),
        (torch.float16, torch.tensor(65505.0)),
        (torch.bfloat16, torch.finfo(torch.float32).min),
        (torch.float32, 1j),
        (torch.int32, math.nan),
        (torch.uint8, 256),
        (torch.uint8, -1.0),
    ],
    ids=str,
)
def test_values_out_of_range_are_refused_even_if_unused(device, dtype, value):
    x = torch.ones(0, dtype=dtype, device=device)
    for function in (masked_fill, masked_fill_):
        with pytest.raises(RuntimeError, match=r"masked_fill.*without overflow"):
            function(x, x.bool(), value)


def test_bad_arguments(device):
    x, mask = torch.ones(3, 1, device=device), torch.ones(3, 4, dtype=torch.bool, device=device)
    assert masked_fill(x, mask, 0).shape == (3, 4)
    with pytest.raises(RuntimeError, match=r"broadcasts to the input's shape \[3, 1\], got \[3, 4\]"):
        masked_fill_(x, mask, 0)
    with pytest.raises(RuntimeError, match=r"broadcasts with the input's shape \[1, 3\], got \[3, 4\]"):
        masked_fill(x.T, mask, 0)
    with pytest.raises(RuntimeError, match="bool or uint8 mask, got Float"):
        masked_fill(x, x, 0)
    with pytest.raises(TypeError, match="mask to be a tensor, got bool"):
        masked_fill(x, True, 0)
    with pytest.raises(TypeError, match="value to be a number"):
        masked_fill(x, mask, "0")
    with pytest.raises(RuntimeError, match="0-dimensional value"):
        masked_fill(x, mask, x)
    assert (x == 1).all()


def test_mask_on_another_device_is_refused(cuda):
    for x, mask in [(torch.ones(2, device=cuda), torch.ones(2)), (torch.ones(2), torch.ones(2, device=cuda))]:
        with pytest.raises(RuntimeError, match="mask on the input's device"):
            masked_fill(x, mask.bool(), 0)


def test_mask_may_be_the_input_but_not_part_of_it(device):
    x = torch.tensor([True, False, True, True], device=device)
    with pytest.raises(RuntimeError, match="single memory location"):
        masked_fill_(x[1:], x[:-1], False)
    assert not masked_fill_(x, x, False).any()


def test_gradients_drop_nan_under_the_mask_and_sum_over_broadcasts(device):
    x = torch.ones(2, 1, device=device, requires_grad=True)
    value = torch.tensor(5.0, dtype=torch.float64, requires_grad=True)
    mask = torch.tensor([[True, False, False], [False, True, True]], device=device)
    grad = torch.tensor([[1.0, 2, 4], [8, 16, 32]], device=device)
    grad_x, grad_value = torch.autograd.grad(masked_fill(x, mask, value), (x, value), grad)
    assert (grad_x.tolist(), grad_value.item(), grad_value.dtype) == ([[6], [8]], 49, torch.float64)
    assert torch.autograd.grad(masked_fill(x, mask, 0), x, grad.masked_fill(mask, math.nan))[0].tolist() == [[6], [8]]


@pytest.mark.parametrize(
    ("value_dtype", "dtype"),
    [(torch.int64, torch.float32), (torch.float16, torch.bfloat16), (torch.int8, torch.int32), (torch.float16,) * 2],
    ids=str,
)
def test_a_cuda_value_that_must_fit_needs_no_sync(cuda, forbid_sync, value_dtype, dtype):
    x, value = torch.ones(4, dtype=dtype, device=cuda), torch.full((), 3, dtype=value_dtype, device=cuda)
    with forbid_sync():
        y = masked_fill(x, x > 0, value)
    assert y.tolist() == [3] * 4


@pytest.mark.parametrize(
    ("dtype", "value"),
    [(torch.float16, -1e9), (torch.float16, 70_000), (torch.int32, math.nan), (torch.uint8, 256), (torch.float32, 1j)],
    ids=str,
)
def test_a_tensor_value_out_of_range_is_refused(device, dtype, value):
    x = torch.ones(2, dtype=dtype, device=device)
    for function in (masked_fill, masked_fill_):
        with pytest.raises(RuntimeError, match="without overflow"):
            function(x, x > 0, torch.tensor(value, device=device))
    assert x.tolist() == [1, 1]


@pytest.mark.allocator
def test_a_captured_fill_reads_its_value_on_each_replay(cuda):
    x, value, graph = torch.ones(2, device=cuda).half(), torch.zeros((), device=cuda), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = masked_fill(x, x > 0, value)
    value.fill_(5)
    graph.replay()
    assert y.tolist() == [5, 5]


@pytest.mark.skipif(not hasattr(torch, "bcomplex32"), reason="needs a later PyTorch")
def test_bcomplex32(device):
    x, mask = torch.tensor([1 + 2j, 3j], device=device).to(torch.bcomplex32), torch.tensor([True, False], device=device)
    assert masked_fill(x, mask, 0.5 - 2.0**100 * 1j).to(torch.complex64).tolist() == [0.5 - 2.0**100 * 1j, 3j]


def test_more_than_2_to_the_32_elements(large_gpu):
    x = torch.empty(2**16 + 1, 2**16 + 1, dtype=torch.uint8, device=large_gpu).random_(1, 200)
    mask = torch.rand(2**16 + 1, device=large_gpu) < 0.5
    for view in (x, x.T):
        assert torch.equal(masked_fill(view, mask, 0)[-3:], view[-3:].masked_fill(mask, 0))
    expected = x[-3:].masked_fill(mask, 0)
    assert torch.equal(masked_fill_(x, mask, 0)[-3:], expected)
