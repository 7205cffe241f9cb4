"""interpolate on random calls, against the dense float64 reference and against PyTorch."""

import math
import random
from functools import partial

import pytest
import reference
import torch
import torch.nn.functional as F
from helpers import (
    CALLS_PER_SEED,
    FLOATS,
    SEEDS,
    assert_identical,
    assert_near,
    assert_same_layout,
    gradient_of,
    poison_next_result,
    random_tensor,
)
from resize_calls import BAD_CALLS, random_call

from torch_indexops import interpolate, interpolate_argmax


@pytest.mark.parametrize("seed", SEEDS)
def test_forward_and_backward_match_the_reference(device, seed):
    rng = random.Random(seed)
    for _ in range(CALLS_PER_SEED):
        shape, arguments = random_call(rng)
        dtype = rng.choice(FLOATS)
        x = random_tensor(rng, shape, dtype, device)
        context = f"{shape} {x.stride()} {dtype} {arguments}"
        exact = x.to(torch.promote_types(dtype, torch.float32)).detach().requires_grad_()
        expected = reference.interpolate(exact, **arguments, like=x)
        poison_next_result(expected.numel(), dtype, device)
        assert_near(interpolate(x, **arguments), expected, context)

        grad = random_tensor(rng, expected.shape, dtype, device)
        (expected_grad,) = torch.autograd.grad(expected, exact, grad.double())
        actual_grad = gradient_of(partial(interpolate, **arguments), x, grad)
        assert_near(actual_grad, expected_grad, f"gradient {grad.stride()} of {context}")


def pytorch_may_refuse(x, y, arguments):
    """Its CUDA kernel may run out of shared memory."""
    shrink = max(n / m for n, m in zip(x.shape[2:], y.shape[2:], strict=True))
    return x.is_cuda and arguments.get("antialias") and shrink > 12


def pytorch_is_wrong(x, y, arguments):
    """The CPU case that docs/differences.md lists."""
    return x.device.type == "cpu" and arguments.get("antialias") and y.shape[-1] == 1


@pytest.mark.parametrize("seed", SEEDS)
def test_values_and_layouts_match_pytorch(device, seed):
    rng = random.Random(1000 + seed)
    for _ in range(CALLS_PER_SEED):
        shape, arguments = random_call(rng, pytorch_has_it=True)
        x = random_tensor(rng, shape, rng.choice([torch.float32, torch.float64]), device).requires_grad_()
        context = f"{shape} {x.stride()} {x.dtype} {arguments}"
        actual = interpolate(x, **arguments)
        if pytorch_may_refuse(x, actual, arguments):
            continue
        expected = F.interpolate(x, **arguments)
        assert_same_layout(actual, expected, context)
        if not pytorch_is_wrong(x, actual, arguments):
            # One unit in the last place of a coordinate moves a weight by that much.
            assert_near(actual, expected, context, tolerance=torch.finfo(x.dtype).eps * (50 + 4 * max(shape[2:])))
        grad = random_tensor(rng, expected.shape, x.dtype, device, ["contiguous", "channels_last"])
        if arguments["mode"] != "area" or math.prod(expected.shape[2:]) > 1:  # PyTorch takes a mean instead
            assert_same_layout(
                *(torch.autograd.grad(y, x, grad)[0] for y in (actual, expected)), f"gradient of {context}"
            )


@pytest.mark.parametrize("seed", SEEDS)
def test_nan_and_infinity_reach_no_further_than_in_pytorch(device, seed):
    rng, compared = random.Random(2000 + seed), 0
    while compared < CALLS_PER_SEED:
        shape, arguments = random_call(rng, pytorch_has_it=True)
        x = random_tensor(rng, shape, torch.float32, device, ["contiguous", "channels_last"])
        x[tuple(map(rng.randrange, shape))] = rng.choice([math.nan, math.inf, -math.inf])
        actual = interpolate(x, **arguments)
        if pytorch_is_wrong(x, actual, arguments) or pytorch_may_refuse(x, actual, arguments):
            continue
        compared += 1
        assert (actual.isfinite() | ~F.interpolate(x, **arguments).isfinite()).all(), f"{shape} {arguments}"


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.uint8, torch.int16, torch.int32, torch.int64, torch.complex128], ids=str
)
def test_nearest_moves_any_dtype_exactly(device, dtype):
    rng = random.Random(0)
    for _ in range(CALLS_PER_SEED):
        shape, arguments = random_call(rng)
        arguments |= {"mode": rng.choice(["nearest", "nearest-exact"]), "align_corners": None, "antialias": False}
        x = random_tensor(rng, shape, dtype, device)
        positions = torch.arange(x.numel(), dtype=torch.float64, device=device).view(shape)
        expected = x.reshape(-1)[reference.interpolate(positions, **arguments, like=x).long()]
        assert torch.equal(interpolate(x, **arguments), expected), f"{shape} {x.stride()} {arguments}"


def test_nearest_keeps_every_bit(device):
    x = torch.tensor([[[-0.0, math.nan, math.inf, 1e-45]]], device=device)
    assert_identical(interpolate(x, scale_factor=3), x.repeat_interleave(3, -1))
    big = torch.tensor([[[2**62 + 1, -(2**63)]]], device=device)
    assert_identical(interpolate(big, scale_factor=2), big.repeat_interleave(2, -1))


@pytest.mark.parametrize(("shape", "arguments"), BAD_CALLS, ids=str)
def test_bad_calls_raise_what_pytorch_raises(device, shape, arguments):
    x = torch.zeros(shape, device=device)
    with pytest.raises(Exception) as expected:
        F.interpolate(x, **arguments)
    with pytest.raises(Exception, match="interpolate") as actual:
        interpolate(x, **arguments)
    changed_type = arguments.get("size") == -1  # a RuntimeError in PyTorch 2.11, and a ValueError in 2.16
    assert actual.type is (RuntimeError if changed_type else expected.type)


def test_raw_ops_refuse_a_scale_that_contradicts_the_sizes(device):
    x = torch.zeros(1, 1, 8, device=device)
    with pytest.raises(RuntimeError, match=r"do not turn size \[8\] into \[4\]"):
        torch.ops.indexops.interpolate(x, [4], "linear", False, [100.0])
    with pytest.raises(RuntimeError, match="positive, finite"):
        torch.ops.indexops.interpolate_backward(x, [4], "linear", False, [0.0])


def test_a_list_of_tensors_is_refused():
    images = [torch.zeros(1, 1, 4, 4)] * 2
    for function in (interpolate, interpolate_argmax):
        with pytest.raises(TypeError, match=f"{function.__name__}: expected input to be a tensor, got list"):
            function(images, 20)


def test_blending_integers_is_refused(device):
    with pytest.raises(NotImplementedError, match=r"mode 'linear' expected .* got Int"):
        interpolate(torch.zeros(1, 1, 4, dtype=torch.int32, device=device), 8, mode="linear")


def test_sizes_may_be_numpy_integers_or_tensors(device):
    import numpy

    x = torch.randn(1, 2, 4, 4, device=device)
    assert_identical(interpolate(x, (numpy.int32(6), torch.tensor(7))), F.interpolate(x, (6, 7)))
