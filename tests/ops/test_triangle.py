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
    assert_only_view_changed,
    poison_next_result,
    random_shape,
    random_tensor,
)

from torch_indexops import tril, tril_, triu, triu_


def by_definition(x, diagonal, upper):
    offsets = torch.arange(x.shape[-1], device=x.device) - torch.arange(x.shape[-2], device=x.device)[:, None]
    return x.masked_fill(offsets < diagonal if upper else offsets > diagonal, 0)


def random_diagonal(rng, shape):
    return rng.choice([0, 1, -1, rng.randint(-shape[-2] - 1, shape[-1] + 1)])


@pytest.mark.parametrize("seed", SEEDS)
def test_matches_pytorch(device, seed):
    rng = random.Random(seed)
    for _ in range(CALLS_PER_SEED):
        x = random_tensor(rng, random_shape(rng, min_rank=2), rng.choice(DTYPES), device)
        diagonal = random_diagonal(rng, x.shape)
        ours, theirs = rng.choice([(triu, torch.triu), (tril, torch.tril)])
        expected = theirs(x.contiguous(), diagonal)
        poison_next_result(x.numel(), x.dtype, device)
        assert_identical(ours(x, diagonal), expected, f"{x.shape} {x.stride()} {x.dtype} {diagonal}")


@pytest.mark.parametrize("seed", SEEDS)
def test_in_place_writes_only_the_zeros(device, seed):
    rng = random.Random(seed)
    for _ in range(CALLS_PER_SEED):
        x = random_tensor(rng, random_shape(rng, min_rank=2), rng.choice(DTYPES), device, set(LAYOUTS) - {"expanded"})
        upper = rng.random() < 0.5
        assert_only_view_changed(
            x,
            triu_ if upper else tril_,
            lambda view, diagonal, upper=upper: view.copy_(by_definition(view, diagonal, upper)),
            random_diagonal(rng, x.shape),
        )


@pytest.mark.parametrize("dtype", RARE_DTYPES, ids=str)
def test_dtypes_that_pytorch_lacks(device, dtype):
    x = torch.full((3, 3), 2.0, device=device)
    assert_identical(triu(x.to(dtype)), x.triu().to(dtype))


@pytest.mark.parametrize("diagonal", [2**31, -(2**31), 2**63 - 1, -(2**63)])
def test_extreme_diagonals(device, diagonal):
    x = torch.full((3, 4), math.nan, device=device, requires_grad=True)
    kept, zeroed = (tril, triu) if diagonal > 0 else (triu, tril)
    assert kept(x, diagonal).isnan().all()
    assert (zeroed(x, diagonal) == 0).all()
    (kept(x, diagonal) + 2 * zeroed(x, diagonal)).sum().backward()
    assert (x.grad == 1).all()


def test_in_place_refuses_a_matrix_that_overlaps_itself(device):
    row = torch.ones(8, device=device)
    for view in (row.expand(8, 8), row.unfold(0, 4, 2)):
        with pytest.raises(RuntimeError, match=r"triu_: .* do not share memory"):
            triu_(view)
    assert (row == 1).all()


def test_in_place_accepts_an_expanded_batch(device):
    matrix = torch.ones(5, 5, device=device)
    tril_(matrix.expand(3, 5, 5))
    assert_identical(matrix, torch.ones_like(matrix).tril())


def test_out(device):
    x = torch.randn(4, 4, device=device)
    expected = x.triu(1)
    for out in (x.new_empty(0), torch.empty_like(x), torch.empty_like(x).T):
        assert triu(x, 1, out=out) is out
        assert torch.equal(out, expected)
    alias = x.clone()
    assert torch.equal(triu(alias, 1, out=alias.T), expected)
    assert torch.equal(triu(x, 1, out=x), expected)
    with pytest.raises(RuntimeError, match="expected an output of dtype Float"):
        triu(x, out=x.double())
    with pytest.raises(RuntimeError, match="automatic differentiation"):
        triu(x.clone().requires_grad_(), out=x)


def test_bad_arguments(device):
    x = torch.ones(3, 3, device=device)
    assert_identical(tril(x, torch.tensor(-1)), x.tril(-1))
    with pytest.raises(TypeError, match=r"diagonal to be an integer, got 1\.0"):
        tril(x, 1.0)
    with pytest.raises(RuntimeError, match=r"tril: .* at least 2 dimensions, got shape \[3\]"):
        tril(x[0])


def test_more_than_2_to_the_32_elements(large_gpu):
    side = 2**16 + 1
    x = torch.empty(side, side, dtype=torch.uint8, device=large_gpu).random_(1, 200)
    for view in (x, x.T):
        assert torch.equal(tril(view, -7)[-3:], view[-3:].tril(side - 10))
    expected = x[-3:].triu(side - 10)
    assert torch.equal(triu_(x, -7)[-3:], expected)
