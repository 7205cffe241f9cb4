"""x[mask], x[mask] = values, masked_select and masked_scatter under the switch."""

import random
import warnings

import pytest
import torch
from helpers import CALLS_PER_SEED, DTYPES, LAYOUTS, SEEDS, assert_identical, random_shape, random_tensor
from masks import broadcast_mask, leading_mask
from torch.utils.checkpoint import checkpoint

import torch_indexops as ops


def put(x, mask, values):
    x = x.clone()
    x[mask] = values
    return x


def put_into_view(x, mask, values):
    base = torch.stack([x, x], -1)
    base[..., 1][mask] = values
    return base


def results_of(function, tensors, mask):
    """With gradients of whole numbers, whose sums are exact in any order."""
    leaves = [tensor.detach().requires_grad_(tensor.dtype in (torch.float32, torch.complex128)) for tensor in tensors]
    result = function(leaves[0], mask, *leaves[1:])
    if not result.requires_grad:
        return result, []
    grad = (torch.arange(result.numel(), device=result.device) % 5).view(result.shape).to(result.dtype)
    return result, torch.autograd.grad(result, leaves, grad)


def assert_unchanged_by_the_switch(function, tensors, mask):
    context = f"{function} {[(t.shape, t.stride(), t.dtype) for t in (*tensors, mask)]}"
    expected, expected_gradients = results_of(function, tensors, mask)
    with ops.enabled():
        actual, gradients = results_of(function, tensors, mask)
    assert_identical(actual, expected, context)
    assert actual.numel() == 0 or actual.stride() == expected.stride(), context
    assert all(map(torch.equal, gradients, expected_gradients)), context


@pytest.mark.parametrize("seed", SEEDS)
def test_random_calls(device, seed):
    rng = random.Random(seed)
    for _ in range(CALLS_PER_SEED):
        shape, dtype = random_shape(rng, cell=8), rng.choice([*DTYPES, *[torch.float32] * 9])
        x, mask = random_tensor(rng, shape, dtype, device), leading_mask(rng, shape, device)
        assert_unchanged_by_the_switch(torch.Tensor.__getitem__, [x], mask)
        sizes = [size if rng.random() < 0.8 else 1 for size in x[mask].shape][rng.random() < 0.2 :]
        values = random_tensor(rng, sizes, dtype, device)
        assert_unchanged_by_the_switch(rng.choice([put, put_into_view]), [x, values], mask)
        if mask.dim() > 0:
            assert_unchanged_by_the_switch(
                lambda x, mask, v: x.index_put([mask], v, accumulate=True), [x, values], mask
            )
        assert_unchanged_by_the_switch(lambda x, mask: put(x, mask, 1), [x], mask)

        mask = broadcast_mask(rng, shape, device)
        source = random_tensor(rng, [x.numel()], dtype, device, LAYOUTS)
        assert_unchanged_by_the_switch(torch.masked_select, [x], mask)
        assert_unchanged_by_the_switch(torch.masked_scatter, [x, source], mask)
        assert_unchanged_by_the_switch(lambda x, mask, s: x.clone().masked_scatter_(mask, s), [x, source], mask)


ROUTED = {
    "index": lambda x, mask, rows: x[mask],
    "put": put,
    "put one row": lambda x, mask, rows: put(x, mask, rows[0]),
    "masked_select": lambda x, mask, rows: x.masked_select(mask[:, None]),
    "masked_scatter": lambda x, mask, rows: x.masked_scatter(mask[:, None], rows),
    "masked_scatter_": lambda x, mask, rows: x.clone().masked_scatter_(mask[:, None], rows),
}


def small_call(device):
    x, rows = (torch.randn(count, 5, device=device, requires_grad=True) for count in (40, 20))
    return x, torch.arange(40, device=device) % 2 == 0, rows


def moves(*call, **keywords):
    kernels = ops.explain(*call, **keywords).kernels
    assert not any("nonzero" in name for name in kernels)
    return any(name.startswith("mask_") for name in kernels)


@pytest.mark.parametrize("name", ROUTED)
def test_both_directions_are_routed(device, name):
    x, mask, rows = small_call(device)
    with ops.enabled():
        assert moves(ROUTED[name], x, mask, rows)
        with torch.inference_mode():
            assert moves(ROUTED[name], x, mask, rows)
        assert moves(ROUTED[name](x, mask, rows).sum().backward) == (name != "put one row")  # which needs only fills
    with ops.enabled(boolean_indexing=False, nonzero=False):
        assert not moves(ROUTED[name], x, mask, rows)


@pytest.mark.parametrize("name", ROUTED)
def test_no_backward_waits(cuda, name, forbid_sync):
    with ops.enabled():
        loss = ROUTED[name](*small_call(cuda)).sum()
        with forbid_sync(), torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            loss.backward()
    assert not [event.name for event in profile.events() if event.name in ("aten::nonzero", "aten::_index_put_impl_")]


@pytest.mark.parametrize("name", ROUTED)
def test_higher_derivatives_and_checkpoints(device, name):
    x, mask, rows = small_call(device)
    tensors = [x.double(), rows.double()]

    def function(x, rows):
        return ROUTED[name](x, mask, rows) * rows[0, 0]

    with ops.enabled():
        assert torch.autograd.gradcheck(
            function, tensors, check_forward_ad=True, check_batched_grad=True, fast_mode=True
        )
        assert torch.autograd.gradgradcheck(function, tensors, fast_mode=True)
        assert torch.autograd.gradcheck(
            lambda *t: checkpoint(function, *t, use_reentrant=False), tensors, fast_mode=True
        )


@pytest.mark.parametrize("name", ROUTED)
def test_a_checkpoint_may_recompute_after_the_switch_is_off(device, name):
    x, mask, rows = small_call(device)
    with ops.enabled():
        loss = checkpoint(ROUTED[name], x, mask, rows, use_reentrant=False).sum()
    assert_identical(*(torch.autograd.grad(y, x)[0] for y in (loss, ROUTED[name](x, mask, rows).sum())))


@pytest.mark.parametrize("channels", [1, 3])
def test_channels_last_stays(device, channels):
    x = torch.randn(4, 6, 6, channels, device=device).permute(0, 3, 1, 2).requires_grad_()
    mask = torch.tensor([True, False, True, True], device=device)

    def strides():
        selected = x.masked_select(x > 0)
        gradients = [torch.autograd.grad(put(x, mask, 0), x, x)[0], torch.autograd.grad(selected, x, selected)[0]]
        return [tensor.stride() for tensor in (x[mask], *gradients)]

    expected = strides()
    with ops.enabled():
        assert strides() == expected


def test_batched_gradients_are_contiguous(device):
    x, mask, rows = small_call(device)
    with ops.enabled():
        y = x[mask]
        assert torch.vmap(lambda grad: torch.autograd.grad(y, x, grad)[0])(torch.stack([rows, rows])).is_contiguous()


def test_other_indexing_is_left_to_pytorch_and_out_of_the_report(device):
    x, mask, _ = small_call(device)
    numbers = torch.arange(20, device=device) % 5
    for index in [numbers, (mask, numbers), (slice(None), mask[:5]), (None, numbers), True]:
        with ops.enabled(nonzero=False), ops.report() as report:
            actual = put(x, index, x[index])
            assert not moves(actual.sum().backward)
        assert_identical(actual, x)
        assert not report.rows


def test_bad_calls_keep_pytorchs_errors_and_write_nothing(device):
    x, mask, rows = small_call(device)
    y = x.clone()
    for call in [
        lambda: x[mask[1:]],
        lambda: x[0][mask.view(5, 8)],
        lambda: y.__setitem__(mask, rows[1:]),
        lambda: y.__setitem__(mask, rows[:, 1:]),
        lambda: y.__setitem__(mask, rows.double()),
        lambda: y.__setitem__(mask[1:], rows),
        lambda: y.__setitem__(mask, y[:20]),
        lambda: y.index_put_([mask], rows[1:], accumulate=True),
        lambda: x.__setitem__(mask, rows),
        lambda: x.masked_select(mask),
        lambda: y.masked_scatter_(mask[:, None].byte(), rows),
    ]:
        with pytest.raises((RuntimeError, IndexError)) as expected:
            call()
        with ops.enabled(), pytest.raises(expected.type) as actual:
            call()
        assert str(actual.value).splitlines()[0] == str(expected.value).splitlines()[0]
    assert_identical(y, x)


def test_a_uint8_mask_still_warns(device):
    x, mask, _ = small_call(device)
    with ops.enabled(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert torch.equal(x[mask.byte()], x[mask])
    assert any("uint8" in str(warning.message) for warning in caught)


def test_changing_the_mask_before_backward_is_still_an_error(device):
    x, mask, _ = small_call(device)
    with ops.enabled(), pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss = x[mask].sum()
        mask.logical_not_()
        loss.backward()


def test_a_compiled_program_gives_the_same(device, fresh_compiler):
    def loss(x, mask, rows):
        return sum(function(x, mask, rows).sin().sum() for function in ROUTED.values())

    x, mask, rows = small_call(device)
    expected = torch.autograd.grad(loss(x, mask, rows), [x, rows])
    with ops.enabled():
        for fullgraph in (False, True):
            actual = torch.compile(loss, fullgraph=fullgraph)(x, mask, rows)
            torch.testing.assert_close(torch.autograd.grad(actual, [x, rows]), expected)


def test_a_gradient_may_have_more_axes_than_the_kernels(device):
    x = torch.randn([2] * 18, device=device, requires_grad=True)
    mask = torch.tensor([True, True], device=device)
    grad = torch.randn_like(x).permute(*range(17, -1, -1))
    with ops.enabled():
        for y in (x[mask], torch.zeros_like(x).masked_scatter(mask, x)):
            assert torch.equal(torch.autograd.grad(y, x, grad)[0], grad)
