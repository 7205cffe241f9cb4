import random

import pytest
import torch
from helpers import (
    CALLS_PER_SEED,
    DTYPES,
    RARE_DTYPES,
    SEEDS,
    assert_identical,
    poison_next_result,
    random_shape,
    random_tensor,
)

from torch_indexops import pixel_shuffle, pixel_unshuffle


@pytest.mark.parametrize("seed", SEEDS)
def test_matches_pytorch(device, seed):
    rng = random.Random(seed)
    for _ in range(CALLS_PER_SEED):
        factor = rng.choice([1, 2, 2, 3, 4, 5, 8, 16])
        *batch, channels, height, width = random_shape(rng, min_rank=3, cell=factor**2, empty=False)
        for ours, theirs, shape in [
            (pixel_shuffle, torch.pixel_shuffle, [*batch, channels * factor**2, height, width]),
            (pixel_unshuffle, torch.pixel_unshuffle, [*batch, channels, height * factor, width * factor]),
        ]:
            x = random_tensor(rng, shape, rng.choice(DTYPES), device)
            expected = theirs(x if x.dim() == 4 else x.clone(memory_format=torch.contiguous_format), factor)
            poison_next_result(x.numel(), x.dtype, device)
            assert_identical(ours(x, factor), expected, f"{ours.__name__} {shape} {x.stride()} {x.dtype} {factor}")


@pytest.mark.parametrize("dtype", RARE_DTYPES, ids=str)
def test_dtypes_that_pytorch_lacks(device, dtype):
    x = torch.arange(8.0, device=device).view(4, 1, 2)
    assert_identical(pixel_shuffle(x.to(dtype), 2), torch.pixel_shuffle(x, 2).to(dtype))


def test_empty_batch(device):
    assert pixel_unshuffle(torch.zeros(0, 4, 4, 6, device=device), 2).shape == (0, 16, 2, 3)
    assert pixel_shuffle(torch.zeros(0, 4, 4, 6, device=device), 2).shape == (0, 1, 8, 12)


def test_many_planes_and_many_rows(device):
    for shape in [(70_000, 4, 2, 2), (1, 4, 70_000, 1)]:
        x = torch.randn(shape, device=device)
        assert_identical(pixel_shuffle(x, 2), torch.pixel_shuffle(x, 2))
        assert_identical(pixel_unshuffle(pixel_shuffle(x, 2), 2), x)


@pytest.mark.parametrize("function", [pixel_shuffle, pixel_unshuffle])
def test_factor_one_gives_a_new_tensor(device, function):
    x = torch.randn(2, 3, 3, device=device)
    assert function(x, 1).data_ptr() != x.data_ptr()


@pytest.mark.parametrize("function", [pixel_shuffle, pixel_unshuffle])
@pytest.mark.parametrize(
    ("shape", "factor", "error", "message"),
    [
        ((4, 4), 2, RuntimeError, "at least 3 dimensions"),
        ((4, 4, 4), 0, RuntimeError, "positive"),
        ((10, 4, 5), 2, RuntimeError, "10 channels|width 5"),
        ((4, 4, 4), 2.0, TypeError, "integer"),
        ((4, 4, 4), 2**32, ValueError, "4294967296"),
    ],
)
def test_bad_arguments(device, function, shape, factor, error, message):
    with pytest.raises(error, match=f"{function.__name__}.*({message})"):
        function(torch.zeros(shape, device=device), factor)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
def test_more_than_2_to_the_32_elements(large_gpu, memory_format):
    x = torch.empty(65, 64, 1024, 1024, dtype=torch.uint8, device=large_gpu, memory_format=memory_format).random_()
    assert torch.equal(pixel_shuffle(x, 2)[-1], torch.pixel_shuffle(x[-1], 2))
    assert torch.equal(pixel_unshuffle(x, 2)[-1], torch.pixel_unshuffle(x[-1], 2))
