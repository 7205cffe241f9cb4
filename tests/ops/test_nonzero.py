import math
import random

import pytest
import torch
from helpers import (
    CALLS_PER_SEED,
    DTYPES,
    LAYOUTS,
    RARE_DTYPES,
    SEEDS,
    assert_identical,
    poison_next_result,
    random_shape,
    random_values,
    with_layout,
)

from torch_indexops import nonzero, nonzero_bounded, nonzero_static


def random_input(rng, device):
    x = random_values(random_shape(rng), rng.choice(DTYPES), device)
    x.masked_fill_(torch.rand(x.shape, device=device) < rng.choice([0, 0.1, 0.5, 0.999, 1]), 0)
    return with_layout(x, rng.choice(LAYOUTS), rng)


def first_rows(x, rows, fill_value):
    found = x.nonzero()[:rows]
    return torch.cat([found, found.new_full((rows - len(found), x.dim()), fill_value)])


@pytest.mark.parametrize("seed", SEEDS)
def test_nonzero_matches_pytorch(device, seed):
    rng = random.Random(seed)
    for _ in range(CALLS_PER_SEED):
        x = random_input(rng, device)
        context = f"{x.shape} {x.stride()} {x.dtype}"
        expected = x.nonzero()
        poison_next_result(expected.numel(), torch.int64, device)
        assert_identical(nonzero(x), expected, context)
        for ours, theirs in zip(nonzero(x, as_tuple=True), x.nonzero(as_tuple=True), strict=True):
            assert_identical(ours, theirs, context)


@pytest.mark.parametrize("seed", SEEDS)
def test_fixed_sizes_give_the_first_rows_and_the_true_count(device, seed):
    rng = random.Random(seed)
    for _ in range(CALLS_PER_SEED):
        x = random_input(rng, device)
        total = len(x.nonzero())
        rows = rng.choice([0, total, rng.randint(0, total), total + rng.randint(1, 20_000)])
        context = f"{x.shape} {x.stride()} {x.dtype} {rows}"
        expected = first_rows(x, rows, -5)
        poison_next_result(expected.numel(), torch.int64, device)
        assert torch.equal(nonzero_static(x, size=rows, fill_value=-5), expected), context
        dtype = rng.choice([torch.int32, torch.int64])
        poison_next_result(expected.numel(), dtype, device)
        table, count = nonzero_bounded(x, rows, fill_value=-5, dtype=dtype)
        assert torch.equal(table, expected.to(dtype)), context
        assert_identical(count, torch.tensor(total, dtype=dtype, device=device), context)


def test_layouts_are_pytorchs(device):
    zeros = torch.zeros(3, 4, device=device)
    assert nonzero(zeros).stride() == zeros.nonzero().stride()
    x = torch.ones(3, 4, device=device)
    assert_identical(nonzero_static(x, size=20), torch.nonzero_static(x, size=20))


def test_many_steps_per_warp(device):
    x = torch.rand(3, 3_000_001, device=device) < torch.linspace(0, 0.2, 3_000_001, device=device)
    assert_identical(nonzero(x), x.nonzero())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_only_zeros_are_zero(device, dtype):
    subnormal = torch.finfo(dtype).smallest_normal / 4
    x = torch.tensor([0.0, -0.0, math.nan, -math.inf, subnormal, -subnormal], dtype=dtype, device=device)
    assert nonzero(x).flatten().tolist() == [2, 3, 4, 5]


def test_complex_parts_and_bool_bytes_count(device):
    for dtype in (torch.complex64, torch.complex128):
        x = torch.tensor([complex(-0.0, -0.0), 1j, 1, 0], dtype=dtype, device=device)
        assert nonzero(x).flatten().tolist() == [1, 2]
    flags = torch.tensor([0, 2, 128], dtype=torch.uint8, device=device).view(torch.bool)
    assert nonzero(flags).flatten().tolist() == [1, 2]


@pytest.mark.parametrize("dtype", [*RARE_DTYPES, torch.float8_e4m3fnuz, torch.float8_e8m0fnu], ids=str)
def test_dtypes_that_pytorch_lacks(device, dtype):
    x = torch.arange(256, dtype=torch.uint8).repeat_interleave(dtype.itemsize).view(dtype)
    expected = x.to(torch.complex128 if dtype.is_complex else torch.float64).nonzero()
    assert torch.equal(nonzero(x.to(device)).cpu(), expected)


def test_out(device):
    x = torch.eye(3, device=device, requires_grad=True)
    out = torch.empty(0, dtype=torch.int64, device=device)
    assert nonzero(x, out=out) is out
    assert_identical(out, x.nonzero())
    assert torch.equal(nonzero_static(x, size=3, out=out.new_zeros(3, 2)), out)

    memory = torch.full((6, 5), 9, dtype=torch.int32, device=device)
    nonzero_bounded(x, 2, dtype=torch.int32, out=(memory[1:3, 1:3], memory[5, 4]))
    expected = torch.full_like(memory, 9)
    expected[1:3, 1:3], expected[5, 4] = out[:2], 3
    assert_identical(memory, expected)


def test_bad_arguments(device):
    x = torch.ones(3, device=device)
    indices = torch.zeros(3, 1, dtype=torch.int64, device=device)
    with pytest.raises(RuntimeError, match="nonzero: expected an output of dtype Long"):
        nonzero(x, out=x.clone())
    with pytest.raises(RuntimeError, match="share the input's memory"):
        nonzero(indices, out=indices)
    with pytest.raises(TypeError, match="out and as_tuple"):
        nonzero(x, out=indices, as_tuple=True)
    with pytest.raises(RuntimeError, match="non-negative integer, got -1"):
        nonzero_static(x, size=-1)
    with pytest.raises(TypeError, match="fill_value to be an integer"):
        nonzero_static(x, size=1, fill_value=0.5)
    with pytest.raises(RuntimeError, match="int32 or int64, got Float"):
        nonzero_bounded(x, 1, dtype=torch.float32)
    with pytest.raises(RuntimeError, match="fits int32"):
        nonzero_bounded(x, 1, fill_value=2**31, dtype=torch.int32)
    with pytest.raises(RuntimeError, match="int32 can count up to"):
        nonzero_bounded(x[:1].expand(2**31), 1, dtype=torch.int32)
    with pytest.raises(RuntimeError, match=r"table of shape \[2, 1\]"):
        nonzero_bounded(x, 2, out=(indices, indices.new_zeros(())))


def test_only_nonzero_itself_syncs(cuda, forbid_sync):
    x = torch.ones(100_000, device=cuda)
    with forbid_sync():
        nonzero_static(x, size=10)
        nonzero_bounded(x, 10)
        with pytest.raises(RuntimeError, match="synchronizing"):
            nonzero(x)


@pytest.mark.allocator
def test_capturing_nonzero_is_refused_cleanly(cuda):
    x = torch.ones(100, device=cuda)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.add_(0)
        with pytest.raises(RuntimeError, match="use nonzero_static"):
            nonzero(x)
    assert len(nonzero(x)) == 100


def test_more_than_2_to_the_32_elements(large_gpu):
    x = torch.zeros(2**32 + 100, dtype=torch.bool, device=large_gpu)
    positions = [0, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**32 + 99]
    x[positions] = True
    assert nonzero(x).flatten().tolist() == positions
    assert nonzero(x.view(4, -1)).tolist() == [list(divmod(position, 2**30 + 25)) for position in positions]
    assert nonzero_bounded(x.fill_(True), 1)[1].item() == 2**32 + 100


ALL_DTYPES = sorted({value for value in vars(torch).values() if isinstance(value, torch.dtype)}, key=str)


@pytest.mark.parametrize("dtype", [dtype for dtype in ALL_DTYPES if "float8" in str(dtype)], ids=str)
def test_every_value_of_every_8_bit_float(device, dtype):
    x = torch.arange(256, dtype=torch.uint8).view(dtype)
    assert torch.equal(nonzero(x.to(device)).cpu(), torch.nonzero(x.float()))
