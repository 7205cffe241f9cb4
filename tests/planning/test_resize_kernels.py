"""Every CUDA resize kernel is reached, and neither layout nor batch size changes what a call gives."""

import random
from functools import partial

import pytest
import reference
import torch
from helpers import (
    CALLS_PER_SEED,
    FLOATS,
    LAYOUTS,
    SEEDS,
    TOLERANCE,
    assert_identical,
    assert_near,
    bits,
    gradient_of,
    poison_next_result,
    random_tensor,
    with_layout,
)
from resize_calls import random_call

from torch_indexops import explain, interpolate, pixel_shuffle, triu
from torch_indexops._tools import planning


@pytest.mark.parametrize(
    ("kernel", "shape", "layout", "arguments"),
    [
        ("short_window", (3, 5, 33, 47), "contiguous", {"size": (65, 93), "mode": "bicubic"}),
        ("short_window", (3, 5, 9, 12, 16), "contiguous", {"scale_factor": 2, "mode": "trilinear"}),
        ("short_window", (3, 40, 4000), "contiguous", {"size": 1000, "mode": "linear", "antialias": True}),
        ("short_window", (4, 9, 33, 47), "contiguous", {"size": (97, 95)}),
        ("tile", (2, 3, 200, 320), "contiguous", {"size": (24, 40), "mode": "bilinear", "antialias": True}),
        ("nearest", (2, 3, 200, 320), "contiguous", {"size": (24, 40)}),
        ("wide_channels", (2, 32, 40, 36), "channels_last", {"size": (25, 20), "mode": "bilinear"}),
        ("signal", (3, 2, 50), "contiguous", {"size": 70_001, "mode": "linear"}),
        ("long_axis", (2, 3, 9000), "contiguous", {"size": 3, "mode": "area"}),
    ],
    ids=str,
)
def test_each_kernel_is_reached(cuda, kernel, shape, layout, arguments):
    x = random_tensor(random.Random(0), shape, torch.float16, cuda, [layout])
    assert explain(interpolate, x, **arguments).kernels == (f"resize_{kernel}_kernel",)
    assert_near(interpolate(x, **arguments), reference.interpolate(x.float(), **arguments))


def test_each_copy_kernel_is_reached(cuda):
    x = torch.randn(2, 16, 100, 100, device=cuda)
    assert explain(triu, x).kernels + explain(pixel_shuffle, x, 2).kernels == (
        "copy_stream_kernel",
        "copy_transpose_kernel",
    )


@pytest.mark.parametrize("kernel", planning.KERNELS)
@pytest.mark.parametrize("seed", SEEDS)
def test_a_forced_kernel_is_right_on_all_that_it_supports(cuda, kernel, seed):
    rng, taken = random.Random(f"{kernel} {seed}"), 0
    for _ in range(1000 * CALLS_PER_SEED):
        shape, arguments = random_call(rng)
        if kernel == "signal":  # of all short axes, only those of inter-area have its coordinates
            shape, arguments = [*shape[:2], shape[-1]], {"size": rng.randint(1, 3000), "mode": "inter-area"}
        layouts = ["channels_last", "cropped_channels_last"] if kernel == "wide_channels" else LAYOUTS
        x = random_tensor(rng, shape, rng.choice(FLOATS), cuda, layouts)
        resize = partial(interpolate, **arguments, out_dtype=torch.float32 if rng.random() < 0.2 else None)
        with planning.steered(force=kernel):
            grad = torch.randn_like(resize(x))
            if f"resize_{kernel}_kernel" not in explain(gradient_of, resize, x, grad).kernels:
                continue
            poison_next_result(grad.numel(), grad.dtype, cuda)
            actual = resize(x), gradient_of(resize, x, grad)
        exact = partial(reference.interpolate, **arguments, like=x)
        context = f"{shape} {x.stride()} {x.dtype} {arguments}"
        assert_near(actual[0], exact(x), context)
        assert_near(actual[1], gradient_of(exact, x.double(), grad.double()), f"gradient of {context}")
        if (taken := taken + 1) == CALLS_PER_SEED // 2:
            break
    assert taken == CALLS_PER_SEED // 2


@pytest.mark.parametrize(("dtype", "integers"), [(torch.float16, torch.int16), (torch.float32, torch.int32)], ids=str)
@pytest.mark.parametrize(
    ("shape", "size"), [((4, 9, 33, 47), (97, 95)), ((3, 8, 5, 12, 16), (11, 32, 32)), ((60, 5, 301), (1000,))], ids=str
)
def test_a_large_nearest_keeps_every_bit(device, shape, size, dtype, integers):
    """Random bits hold NaNs of many payloads."""
    rng, limits = random.Random(0), torch.iinfo(integers)
    for layout in LAYOUTS:
        x = with_layout(torch.randint(limits.min, limits.max, shape, dtype=integers, device=device), layout, rng)
        positions = torch.arange(x.numel(), dtype=torch.float64, device=device).view(shape)
        expected = x.reshape(-1)[reference.interpolate(positions, size, mode="nearest-exact", like=x).long()]
        assert torch.equal(interpolate(x, size, mode="nearest-exact"), expected), layout
        assert torch.equal(interpolate(x.view(dtype), size, mode="nearest-exact").view(integers), expected), layout


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_a_long_expanded_row_gives_the_bits_of_its_clone(device, mode):
    x = torch.randn(1, 1, 8, 1, device=device).expand(1, 1, 8, 4001)
    assert_identical(interpolate(x, (9, 600), mode=mode), interpolate(x.contiguous(), (9, 600), mode=mode))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_view_gives_the_bits_of_its_clone(device, seed):
    rng = random.Random(3000 + seed)
    for _ in range(CALLS_PER_SEED):
        shape, arguments = random_call(rng)
        x = random_tensor(rng, shape, rng.choice(FLOATS), device)
        y = interpolate(x, **arguments)
        order = list(range(x.dim())) if y.is_contiguous() else [0, *range(2, x.dim()), 1]
        clone = torch.empty_permuted(shape, order, dtype=x.dtype, device=device).copy_(x)
        if (
            device == "cpu"
            and "nearest" in arguments["mode"]
            and not torch.equal(*(reference.interpolate(x, **arguments, like=like) for like in (x, clone)))
        ):
            continue  # as in PyTorch, the layout chooses the samples
        assert torch.equal(bits(interpolate(clone, **arguments)), bits(y)), f"{shape} {x.stride()} {arguments}"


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
        if device == "cpu" and "nearest" in arguments["mode"]:  # whose samples may depend on the layout
            x = x.contiguous()
            y = interpolate(x, **arguments)
        resize, context = partial(interpolate, **arguments), f"{many.shape} {many.stride()} {x.dtype} {arguments}"
        poison_next_result(copies * y.numel(), x.dtype, device)
        for actual, one in [(resize(many), y), (gradient_of(resize, many, many_grads), gradient_of(resize, x, grad))]:
            assert_near(actual, one.expand_as(actual), context, tolerance=2 * TOLERANCE[x.dtype])


@pytest.mark.parametrize("kernel", ["planes", "sparse", "blend"])
@pytest.mark.parametrize("seed", SEEDS)
def test_each_cpu_kernel_is_right(kernel, seed):
    rng, taken = random.Random(f"{kernel} {seed}"), 0
    for _ in range(20 * CALLS_PER_SEED):
        shape, arguments = random_call(rng)
        x, resize = random_tensor(rng, shape, rng.choice(FLOATS[:3]), "cpu"), partial(interpolate, **arguments)
        grad = random_tensor(rng, resize(x).shape, x.dtype, "cpu")
        if f"resize_{kernel}_cpu" not in explain(gradient_of, resize, x, grad).kernels:
            continue
        exact, context = (
            partial(reference.interpolate, **arguments, like=x),
            f"{shape} {x.stride()} {x.dtype} {arguments}",
        )
        assert_near(resize(x), exact(x), context)
        assert_near(gradient_of(resize, x, grad), gradient_of(exact, x.double(), grad.double()), context)
        if (taken := taken + 1) == CALLS_PER_SEED // 2:
            break
    assert taken >= 10


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "area"])
@pytest.mark.parametrize("layout", ["contiguous", "channels_last", "cropped"])
def test_the_cpu_resizes_a_column_as_a_row(mode, layout):
    x = random_tensor(random.Random(0), (3, 5, 700, 1), torch.float32, "cpu", [layout])
    for size in (1, 300, 1500):
        column, row = interpolate(x, (size, 1), mode=mode), interpolate(x.mT, (1, size), mode=mode)
        assert torch.equal(column, row.mT)
        assert_near(column, reference.interpolate(x, size=(size, 1), mode=mode))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_rgb_of_rgba_gives_the_bits_of_its_clone(dtype):
    x = torch.randn(2, 200, 300, 4).to(dtype).permute(0, 3, 1, 2)
    for view in (x[:, :3], x.contiguous()[..., ::2]):
        for size in [(140, 110), (333, 400)]:
            assert_identical(*(interpolate(t, size, mode="bilinear") for t in (view, view.clone())))
