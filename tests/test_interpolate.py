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
    TOLERANCE,
    assert_identical,
    assert_near,
    assert_same_layout,
    gradient_of,
    log_uniform,
    poison_next_result,
    random_tensor,
    random_values,
    with_layout,
)

from torch_indexops import interpolate

LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}


def random_call(rng, *, pytorch_has_it=False):
    """The shape of an input and the arguments of a call on it."""
    rank = rng.choice([1, 2, 2, 2, 3])
    modes = ["nearest", "nearest-exact", "area", LINEAR[rank], LINEAR[rank], *["bicubic"] * 2 * (rank == 2)]
    arguments = {"mode": rng.choice(modes if pytorch_has_it else [*modes, "lanczos"])}
    if arguments["mode"] == "lanczos":
        arguments["antialias"] = True
    elif "linear" in arguments["mode"] or arguments["mode"] == "bicubic":
        arguments["align_corners"] = rng.choice([None, False, True])
        arguments["antialias"] = (rank == 2 or not pytorch_has_it) and rng.random() < 0.35

    def extent():
        return rng.choice([log_uniform(rng, [1500, 200, 24][rank - 1]), 8 * rng.randint(1, [60, 10, 3][rank - 1])])

    inputs, outputs = [extent() for _ in range(rank)], [extent() for _ in range(rank)]
    if rng.random() < 0.5:
        arguments["size"] = outputs
    else:
        scales = [rng.choice([2, 1.05, 2.01, (m + rng.random()) / n]) for n, m in zip(inputs, outputs, strict=True)]
        arguments |= {"scale_factor": scales, "recompute_scale_factor": rng.choice([None, None, True])}
        outputs = [int(n * scale) for n, scale in zip(inputs, scales, strict=True)]
    room = max(1, 200_000 // math.prod(map(max, inputs, outputs)))
    channels = rng.choice([count for count in [1, 2, 3, 8, 21, 64, 150, 168, 261] if count <= room])
    return [rng.randint(1, min(5, room // channels)), channels, *inputs], arguments


@pytest.mark.parametrize("seed", SEEDS)
def test_forward_and_backward_match_the_reference(device, seed):
    rng = random.Random(seed)
    for _ in range(CALLS_PER_SEED):
        shape, arguments = random_call(rng)
        dtype = rng.choice(FLOATS)
        x = random_tensor(rng, shape, dtype, device)
        context = f"{shape} {x.stride()} {dtype} {arguments}"
        exact = x.to(torch.promote_types(dtype, torch.float32)).detach().requires_grad_()
        expected = reference.interpolate(exact, **arguments)
        poison_next_result(expected.numel(), dtype, device)
        assert_near(interpolate(x, **arguments), expected, context)

        grad = random_tensor(rng, expected.shape, dtype, device)
        (expected_grad,) = torch.autograd.grad(expected, exact, grad.double())
        actual_grad = gradient_of(partial(interpolate, **arguments), x, grad)
        assert_near(actual_grad, expected_grad, f"gradient {grad.stride()} of {context}")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_view_gives_the_bits_of_its_clone(device, seed):
    rng = random.Random(3000 + seed)
    for _ in range(CALLS_PER_SEED):
        shape, arguments = random_call(rng)
        x = random_tensor(rng, shape, rng.choice(FLOATS), device)
        y = interpolate(x, **arguments)
        order = list(range(x.dim())) if y.is_contiguous() else [0, *range(2, x.dim()), 1]
        clone = torch.empty_permuted(shape, order, dtype=x.dtype, device=device).copy_(x)
        assert torch.equal(interpolate(clone, **arguments), y), f"{shape} {x.stride()} {x.dtype} {arguments}"


@pytest.mark.parametrize("seed", SEEDS)
def test_many_planes_give_what_one_plane_gives(device, seed):
    """Sizes at which a thread takes many rows, and a block many planes."""
    rng = random.Random(4000 + seed)
    for _ in range(CALLS_PER_SEED // 5):
        shape, arguments = random_call(rng)
        x = random_tensor(rng, [1, *shape[1:]], rng.choice(FLOATS[:3]), device, ["contiguous", "channels_last"])
        y = interpolate(x, **arguments)
        grad = torch.randn_like(y)
        copies = max(2, (8_000_000 if device == "cuda" else 400_000) // max(x.numel(), y.numel()))
        many, many_grads = (
            with_layout(torch.cat([one] * copies), rng.choice(["contiguous", "offset", "cropped"]), rng)
            for one in (x, grad)
        )
        resize, context = partial(interpolate, **arguments), f"{many.shape} {many.stride()} {x.dtype} {arguments}"
        poison_next_result(copies * y.numel(), x.dtype, device)
        for actual, one in [(resize(many), y), (gradient_of(resize, many, many_grads), gradient_of(resize, x, grad))]:
            assert_near(actual, one.expand_as(actual), context, tolerance=2 * TOLERANCE[x.dtype])


def pytorch_is_wrong(x, y, arguments):
    """The CPU cases that docs/differences.md lists."""
    return x.device.type == "cpu" and (
        "nearest" in arguments["mode"] or (arguments.get("antialias") and y.shape[-1] == 1)
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_values_and_layouts_match_pytorch(device, seed):
    rng = random.Random(1000 + seed)
    for _ in range(CALLS_PER_SEED):
        shape, arguments = random_call(rng, pytorch_has_it=True)
        x = random_tensor(rng, shape, rng.choice([torch.float32, torch.float64]), device).requires_grad_()
        context = f"{shape} {x.stride()} {x.dtype} {arguments}"
        actual = interpolate(x, **arguments)
        if arguments.get("antialias") and max(n / m for n, m in zip(shape[2:], actual.shape[2:], strict=True)) > 12:
            continue  # PyTorch's CUDA kernel may run out of shared memory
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
def test_nan_reaches_no_further_than_in_pytorch(device, seed):
    rng = random.Random(2000 + seed)
    for _ in range(CALLS_PER_SEED):
        shape, arguments = random_call(rng, pytorch_has_it=True)
        x = random_values(shape, torch.float32, device)
        x.view(-1)[rng.randrange(x.numel())] = math.nan
        actual = interpolate(x, **arguments)
        if not pytorch_is_wrong(x, actual, arguments) and not (arguments.get("antialias") and max(shape[2:]) > 40):
            assert not (actual.isnan() & ~F.interpolate(x, **arguments).isnan()).any(), f"{shape} {arguments}"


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
        expected = x.reshape(-1)[reference.interpolate(positions, **arguments).long()]
        assert torch.equal(interpolate(x, **arguments), expected), f"{shape} {x.stride()} {arguments}"


def test_nearest_keeps_every_bit(device):
    x = torch.tensor([[[-0.0, math.nan, math.inf, 1e-45]]], device=device)
    assert_identical(interpolate(x, scale_factor=3), x.repeat_interleave(3, -1))
    big = torch.tensor([[[2**62 + 1, -(2**63)]]], device=device)
    assert_identical(interpolate(big, scale_factor=2), big.repeat_interleave(2, -1))


BAD_CALLS = [
    ((1, 1, 4, 4), {"size": 2, "align_corners": False}),
    ((1, 1, 4, 4), {"size": 2, "mode": "area", "align_corners": True}),
    ((1, 1, 4, 4), {}),
    ((1, 1, 4, 4), {"size": 2, "scale_factor": 2}),
    ((1, 1, 4, 4), {"size": (2,)}),
    ((1, 1, 4, 4), {"scale_factor": (2, 2, 2)}),
    ((1, 1, 4, 4), {"size": 2, "recompute_scale_factor": True}),
    ((1, 1, 4, 4), {"size": 2, "antialias": True}),
    ((1, 1, 4, 4), {"size": 2.0}),
    ((1, 1, 4, 4), {"size": (2.0, 2)}),
    ((1, 1, 4, 4), {"size": True}),
    ((1, 1, 4, 4), {"scale_factor": torch.tensor([2.0, 2.0])}),
    ((1, 1, 4, 4), {"size": 2, "mode": "bilinear", "align_corners": 1}),
    ((1, 1, 4, 4), {"size": 2, "mode": "cubic"}),
    ((1, 1, 4, 4), {"size": 2, "mode": "linear"}),
    ((1, 1, 4), {"size": 2, "mode": "bicubic"}),
    ((4, 4), {"size": 2}),
    ((1, 1, 2, 2, 2, 2), {"size": 2}),
    ((1, 1, 4, 4), {"size": 0}),
    ((1, 1, 4, 4), {"size": -1, "mode": "area"}),
    ((1, 1, 0, 4), {"size": 2}),
    ((1, 0, 4, 4), {"size": 2}),
    ((1, 1, 4, 4), {"scale_factor": 0.1}),
    ((1, 1, 4, 4), {"scale_factor": -2.0}),
    ((1, 1, 4, 4), {"scale_factor": math.nan}),
    ((1, 1, 4, 4), {"scale_factor": math.nan, "recompute_scale_factor": True}),
    ((1, 1, 4, 4), {"scale_factor": "2"}),
    ((1, 1, 4, 4), {"scale_factor": math.inf}),
    ((1, 1, 4, 4), {"scale_factor": 1e30}),
]


@pytest.mark.parametrize(("shape", "arguments"), BAD_CALLS, ids=str)
def test_bad_calls_raise_what_pytorch_raises(device, shape, arguments):
    x = torch.zeros(shape, device=device)
    with pytest.raises(Exception) as expected:
        F.interpolate(x, **arguments)
    with pytest.raises(Exception, match="interpolate") as actual:
        interpolate(x, **arguments)
    assert actual.type is expected.type


def test_raw_ops_refuse_a_scale_that_contradicts_the_sizes(device):
    x = torch.zeros(1, 1, 8, device=device)
    with pytest.raises(RuntimeError, match=r"do not turn size \[8\] into \[4\]"):
        torch.ops.indexops.interpolate(x, [4], "linear", False, [100.0])
    with pytest.raises(RuntimeError, match="positive, finite"):
        torch.ops.indexops.interpolate_backward(x, [4], "linear", False, [0.0])


def test_blending_integers_is_refused(device):
    with pytest.raises(NotImplementedError, match=r"mode 'linear' expected .* got Int"):
        interpolate(torch.zeros(1, 1, 4, dtype=torch.int32, device=device), 8, mode="linear")


def test_sizes_may_be_numpy_integers_or_tensors(device):
    import numpy

    x = torch.randn(1, 2, 4, 4, device=device)
    assert_identical(interpolate(x, (numpy.int32(6), torch.tensor(7))), F.interpolate(x, (6, 7)))
