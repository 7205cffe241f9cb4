"""Reverse mode, forward mode and torch.func, for every op."""

import pytest
import torch
import torch.nn.functional as F
from calls import SHAPE, every_call, every_transformed_call
from torch.testing import assert_close

import torch_indexops as ops


def doubles(device, *shape):
    return torch.randn(shape or SHAPE, dtype=torch.float64, device=device)


@every_transformed_call
def test_gradcheck(device, call):
    x = doubles(device).requires_grad_()
    assert torch.autograd.gradcheck(
        call.ours, x, check_forward_ad=True, check_batched_forward_grad=True, fast_mode=True
    )
    assert torch.autograd.gradgradcheck(call.ours, x, check_fwd_over_rev=True, fast_mode=True)


@every_transformed_call
def test_func_transforms(device, call):
    x, tangent = doubles(device), doubles(device)
    transforms = [
        lambda f: torch.func.grad(lambda x: f(x).sin().sum())(x),
        lambda f: torch.func.jvp(f, (x,), (tangent,)),
        lambda f: torch.func.jacrev(f)(x[:1]),
        lambda f: torch.func.jacfwd(f)(x[:1]),
    ]
    for transform in transforms:
        assert_close(transform(call.ours), transform(call.pytorch))


@every_call
@pytest.mark.filterwarnings("error:There is a performance drop")
def test_vmap_has_a_rule(device, call):
    x = doubles(device, 2, 3, 4, 5, 6, 8)
    expected = torch.stack([torch.stack([call.ours(inner) for inner in outer.unbind(2)]) for outer in x.unbind(1)])
    assert_close(torch.vmap(torch.vmap(call.ours, 2), 1)(x), expected)


def test_vmap_over_the_mask_alone(device):
    x, masks = doubles(device, 2, 3), doubles(device, 5, 3) > 0
    assert_close(torch.vmap(lambda mask: ops.masked_fill(x, mask, 1))(masks), x.masked_fill(masks[:, None], 1))
    with pytest.raises(RuntimeError, match="input to be batched"):
        torch.vmap(lambda mask: ops.masked_fill_(x, mask, 1))(masks)


def test_vmap_refuses_what_each_example_would(device):
    with pytest.raises(RuntimeError, match="at least 2 dimensions per example"):
        torch.vmap(ops.triu)(doubles(device, 3, 3))
    with pytest.raises(RuntimeError, match="use nonzero_static"):
        torch.vmap(ops.nonzero)(doubles(device, 3, 3))


IN_PLACE = [
    pytest.param(ops.triu_, torch.Tensor.triu_, id="triu_"),
    pytest.param(ops.tril_, torch.Tensor.tril_, id="tril_"),
    pytest.param(lambda x: ops.masked_fill_(x, x > 0, 2), lambda x: x.masked_fill_(x > 0, 2), id="masked_fill_"),
]


@pytest.mark.parametrize(("ours", "pytorch"), IN_PLACE)
def test_in_place_on_a_view_reaches_the_base(device, ours, pytorch):
    def through(function):
        def run(x):
            base = x * 2
            function(base[1, :, 1:].mT)
            return base

        return run

    x, tangent = doubles(device).requires_grad_(), doubles(device)
    assert_close(*(torch.autograd.grad(through(f)(x), x, tangent) for f in (ours, pytorch)))
    assert_close(*(torch.func.jvp(through(f), (x,), (tangent,)) for f in (ours, pytorch)))
    assert_close(*(torch.func.functionalize(through(f))(tangent) for f in (ours, pytorch)))


@pytest.mark.parametrize(("ours", "pytorch"), IN_PLACE)
def test_in_place_is_guarded_like_aten(device, ours, pytorch):
    leaf = doubles(device).requires_grad_()
    before = leaf.detach().clone()
    with pytest.raises(RuntimeError, match="leaf Variable"):
        ours(leaf)
    assert torch.equal(leaf, before)

    saved = leaf.exp()
    with torch.no_grad():
        ours(saved[0])
    assert saved._version == 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved.sum().backward()


def test_a_changed_mask_is_noticed(device):
    x = doubles(device).requires_grad_()
    mask = x > 0
    y = ops.masked_fill(x, mask, 0)
    mask.logical_not_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_complex_gradients(device):
    x = torch.randn(4, 2, 2, dtype=torch.complex128, device=device, requires_grad=True)
    value = doubles(device, 1)[0].requires_grad_()
    mask = x.real > 0

    def function(x, value):
        return ops.interpolate(ops.pixel_shuffle(ops.masked_fill(ops.triu(x.conj()), mask, value), 2), 7)

    assert torch.autograd.gradcheck(function, (x, value), check_forward_ad=True)


def test_a_long_chain_is_freed_without_recursion():
    y = torch.ones(2, 2, requires_grad=True)
    for _ in range(100_000):
        y = ops.triu(y)
    assert y.grad_fn.name() == "TriuBackward"
    del y


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic", "area"])
def test_autocast_gives_pytorchs_dtypes(device, mode):
    x = torch.randn(SHAPE, device=device).bfloat16().requires_grad_()
    with torch.autocast(device, torch.bfloat16):
        actual, expected = (f(x, scale_factor=2, mode=mode) for f in (ops.interpolate, F.interpolate))
        assert ops.triu(x).dtype == ops.pixel_shuffle(x, 2).dtype == torch.bfloat16
    assert_close(actual, expected, atol=0.02, rtol=0.02)
    assert_close(*(torch.autograd.grad(y.sum(), x) for y in (actual, expected)), atol=0.05, rtol=0.02)
