"""Results that have to be exact, not merely close: constants, chosen samples and long axes."""

import math
import random
from functools import partial

import pytest
import reference
import torch
import torch.nn.functional as F
from helpers import CALLS_PER_SEED, FLOATS, SEEDS, assert_near, gradient_of, random_tensor, with_layout
from resize_calls import random_call
from torch.testing import assert_close

import torch_indexops as ops
from torch_indexops import interpolate

NEAREST = ["nearest", "nearest-exact"]


@pytest.mark.parametrize("seed", SEEDS)
def test_ones_stay_ones(device, seed):
    rng = random.Random(seed)
    for _ in range(4 * CALLS_PER_SEED):
        shape, arguments = random_call(rng)
        if arguments.get("antialias"):
            arguments["align_corners"] = None  # with it, a window can be empty
        dtype = rng.choice([torch.float32, torch.float32, *FLOATS])
        x = with_layout(torch.ones(shape, dtype=dtype, device=device), rng.choice(["contiguous", "channels_last"]), rng)
        y = interpolate(x, **arguments)
        shrink = max(n / m for n, m in zip(shape[2:], y.shape[2:], strict=True))
        # The weights of a window of more than 192 taps are not balanced.
        allowed = 4 * torch.finfo(dtype).eps if arguments.get("antialias") and shrink > 30 else 0
        if arguments["mode"] == "inter-area":  # whose windows leave out slivers
            allowed = 0 if (reference.interpolate(x, **arguments) > 1 - 1e-9).all() and shrink < 190 else 0.01
        assert (y - 1).abs().max() <= allowed, f"{shape} {x.stride()} {dtype} {arguments}"


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_float64_ones_stay_ones(device, mode):
    for n in range(1, 40):
        ones = torch.ones(1, 1, n, dtype=torch.float64, device=device)
        assert (torch.cat([interpolate(ones, m, mode=mode, antialias=True) for m in range(1, 40)], -1) == 1).all()


def test_a_whole_float64_coordinate_does_not_read_the_sample_before(device):
    x = torch.tensor([[[-math.inf, 0]]], dtype=torch.float64, device=device)
    assert interpolate(x, scale_factor=3, mode="linear")[0, 0, 4] == 0


def test_trilinear_of_ones(device):
    assert (interpolate(torch.ones(1, 1, 46, 46, 46, device=device), 40, mode="trilinear") == 1).all()


def test_a_pooled_mask_is_a_valid_target(device):
    with ops.enabled():
        target = F.adaptive_avg_pool2d(torch.ones(1, 1, 224, 224, device=device), 32)
    assert (target == 1).all()
    assert F.binary_cross_entropy(target, target) == 0


def window_sums(x, sizes):
    """Each window's sum and its number of elements."""
    counts = torch.ones_like(x)
    for axis, (n, m) in enumerate(zip(x.shape[2:], sizes, strict=True), 2):
        i, j = torch.arange(m, device=x.device), torch.arange(n, device=x.device)[:, None]
        inside = ((j >= i * n // m) & (j * m < (i + 1) * n)).double()
        x, counts = ((part.movedim(axis, -1) @ inside).movedim(-1, axis) for part in (x, counts))
    return x, counts


@pytest.mark.parametrize("seed", SEEDS)
def test_pooling_sums_and_then_divides_once(device, seed):
    rng = random.Random(seed)
    for _ in range(CALLS_PER_SEED):
        shape, arguments = random_call(rng)
        sizes = interpolate(torch.empty(shape, device="meta"), **arguments).shape[2:]
        mask = (torch.rand(shape, device=device) < 0.5).to(rng.choice(FLOATS))
        y = interpolate(with_layout(mask, rng.choice(["contiguous", "channels_last"]), rng), sizes, mode="area")
        sums, counts = window_sums(mask.double(), sizes)
        assert_near(y, sums / counts, f"{shape} {sizes}")
        assert y.max() <= 1
        if all(m <= n <= 12 * m for n, m in zip(shape[2:], sizes, strict=True)):  # a single pass
            assert (y[2 * sums == counts] == 0.5).all(), f"{shape} {sizes} {mask.dtype}"


def test_pooling_keeps_infinity(device):
    x = torch.tensor([[[1, math.inf, 1, 1, -math.inf, 1, 0, 0, 0]]], device=device)
    assert interpolate(x, 3, mode="area").tolist() == [[[math.inf, -math.inf, 0]]]


@pytest.mark.parametrize(
    ("shape", "arguments"),
    [
        ((1, 1, 5), {"scale_factor": 2.1}),
        ((1, 3, 16, 200), {"scale_factor": 1.05}),
        ((1, 8, 16, 200), {"scale_factor": 1.05}),
        ((1, 4, 3, 5, 7), {"scale_factor": 2.1}),
        ((1, 1, 4), {"size": 110}),
        ((1, 4, 26, 4), {"size": (22, 110)}),
        ((1, 1, 65), {"scale_factor": 2.3}),
    ],
    ids=str,
)
@pytest.mark.parametrize("mode", NEAREST)
def test_nearest_picks_pytorchs_samples_and_credits_them(device, shape, arguments, mode):
    for dtype in (torch.float32, torch.float64):
        for layout in ("contiguous", "channels_last"):
            positions = torch.arange(math.prod(shape), dtype=dtype, device=device).view(shape)
            x = with_layout(positions, layout, random.Random(0))
            ours, plain = (partial(f, mode=mode, **arguments) for f in (interpolate, F.interpolate))
            expected = plain(x)
            reads = expected.flatten().long().bincount(minlength=x.numel()).view(shape).to(dtype)
            with ops.enabled():
                for resize in (ours, plain):
                    assert torch.equal(resize(x), expected)
                    assert torch.equal(gradient_of(lambda x, f=resize: f(x).sum(), x, None), reads)
                    assert torch.equal(torch.func.grad(lambda x, f=resize: f(x).sum())(x), reads)
            # The second derivative and the tangent read the same samples, whatever their own layout.
            assert torch.equal(torch.func.jvp(ours, (x,), (positions,))[1], expected)
            transposed = torch.func.vjp(ours, x)[1]
            assert torch.equal(torch.func.vjp(transposed, expected)[1]((positions,))[0], expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_nearest_equals_pytorch(device, seed):
    rng = random.Random(seed)
    for _ in range(4 * CALLS_PER_SEED):
        shape, arguments = random_call(rng)
        arguments |= {"mode": rng.choice(NEAREST), "align_corners": None, "antialias": False}
        x = random_tensor(rng, shape, rng.choice([torch.uint8, *FLOATS]), device)
        context = f"{shape} {x.stride()} {x.dtype} {arguments}"
        assert torch.equal(interpolate(x, **arguments), F.interpolate(x, **arguments)), context


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize(("shape", "size"), [((345, 456), 270), ((1080, 1920), 224), ((301, 700), (811, 333))], ids=str)
def test_antialias_is_as_close_to_pytorch_as_rounding_allows(device, mode, shape, size):
    x = torch.randn(2, 3, *shape, device=device)
    assert_close(*(f(x, size, mode=mode, antialias=True) for f in (interpolate, F.interpolate)))


@pytest.mark.parametrize("rows", [1, 17], ids=["one signal", "many"])
def test_a_minute_of_audio_keeps_its_phase(device, rows):
    def tone(rate):
        return (2000 * math.pi / rate * (torch.arange(60 * rate, dtype=torch.float64, device=device) + 0.5)).sin()

    x = tone(44_100).float().expand(1, rows, -1)
    y = interpolate(x, 60 * 48_000, mode="linear")
    assert_near(y[:, -1:], reference.resize_long_rows(x[:, :1], 60 * 48_000, "linear"))
    assert (y[0, 0] - tone(48_000))[1:-1].abs().max() < 0.003  # what a straight line between samples costs


def test_nearest_triples_a_long_signal(device):
    x = torch.arange(2**23, dtype=torch.float32, device=device).view(1, 1, -1)
    assert torch.equal(interpolate(x, scale_factor=3), x.repeat_interleave(3, -1))
    assert (gradient_of(lambda x: interpolate(x, scale_factor=3).sum(), x, None) == 3).all()


@pytest.mark.parametrize("mode", NEAREST)
@pytest.mark.parametrize(("n", "m"), [(441_000, 480_000), (1_000_003, 777), (49, 70_007), (65_537, 65_536)])
def test_nearest_is_exact_on_long_axes(device, mode, n, m):
    expected = (2 * torch.arange(m, device=device) + (mode == "nearest-exact")) * n // (2 * m)
    x = torch.arange(n, device=device)
    assert torch.equal(interpolate(x.view(1, 1, n), m, mode=mode).flatten(), expected)
    assert torch.equal(interpolate(x.view(1, 1, n, 1), (m, 1), mode=mode).flatten(), expected)


@pytest.mark.parametrize("arguments", [{"mode": "bicubic"}, {"mode": "bilinear", "antialias": True}], ids=str)
@pytest.mark.parametrize("size", [(3, 50_001), (3, 333_333)], ids=str)
def test_filters_are_exact_on_long_axes(device, arguments, size):
    x = torch.randn(1, 2, 3, 200_003, device=device)
    ours, plain = (partial(f, size=size, **arguments) for f in (interpolate, F.interpolate))
    if not arguments.get("antialias"):
        plain = partial(reference.resize_long_rows, size=size[1], **arguments)
    grad = torch.randn(1, 2, *size)
    assert_near(ours(x).cpu(), plain(x.cpu().double()))
    assert_near(gradient_of(ours, x, grad.to(device)).cpu(), gradient_of(plain, x.cpu().double(), grad.double()))
