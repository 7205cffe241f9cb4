"""Small inputs that break other resize implementations."""

import math
from functools import partial

import pytest
import reference
import torch
import torch.nn.functional as F
from helpers import assert_identical, assert_near, gradient_of

from torch_indexops import interpolate

MODES_2D = [
    {"mode": "nearest"},
    {"mode": "nearest-exact"},
    {"mode": "area"},
    {"mode": "bilinear"},
    {"mode": "bicubic"},
    {"mode": "bilinear", "antialias": True},
    {"mode": "bicubic", "antialias": True},
]
every_mode = pytest.mark.parametrize("mode", MODES_2D, ids=lambda mode: "-".join(map(str, mode.values())))


def assert_matches_reference(x, **arguments):
    y = interpolate(x, **arguments)
    assert_near(y, reference.interpolate(x, **arguments))
    grad = torch.randn_like(y)
    expected = gradient_of(partial(reference.interpolate, **arguments), x.float(), grad.double())
    assert_near(gradient_of(partial(interpolate, **arguments), x, grad), expected)


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
def test_more_than_2_to_the_32_elements(large_gpu, mode, memory_format):
    x = torch.empty(65, 64, 512, 512, dtype=torch.float16, device=large_gpu, memory_format=memory_format).normal_()
    y = interpolate(x, scale_factor=2, mode=mode)
    assert y.numel() > 2**32
    grad = torch.ops.indexops.interpolate_backward(y, [512, 512], mode)
    for image in (slice(32, 33), slice(64, 65)):
        assert torch.equal(y[image], interpolate(x[image].clone(), scale_factor=2, mode=mode))
        assert torch.equal(grad[image], torch.ops.indexops.interpolate_backward(y[image].clone(), [512, 512], mode))
    assert torch.equal(interpolate(y, 300, mode=mode)[-1:], interpolate(y[-1:].clone(), 300, mode=mode))


def test_strides_beyond_32_bits(large_gpu):
    memory = torch.empty(2**32 + 2**20, dtype=torch.float16, device=large_gpu)
    for strides in [(0, 2**31, 3, 1), (0, 3, 2**31, 1), (0, 1, 3, 2**31)]:
        x = memory.as_strided((1, 3, 3, 3), strides).normal_()
        for size in (2, 8):
            assert_near(interpolate(x, size, mode="bicubic"), reference.interpolate(x, size, mode="bicubic"))


@every_mode
def test_many_planes_and_many_rows(device, mode):
    assert_matches_reference(torch.randn(70_000, 1, 2, 2, device=device), size=(3, 4), **mode)
    x = torch.randn(1, 1, 70_000, 2, device=device)
    turned = interpolate(x.mT.contiguous(), (3, 140_000), **mode)
    assert_near(interpolate(x, (140_000, 3), **mode), turned.mT)


def test_half_sums_do_not_saturate(device):
    x = torch.zeros(2, 2, 1, 1, dtype=torch.float16, device=device, requires_grad=True)
    interpolate(x, 128, mode="bilinear").sum().backward()
    assert (x.grad == 16384).all()


def test_half_sums_round_once_and_repeat(device):
    x = torch.zeros(2, 3, 32, 32, dtype=torch.bfloat16, device=device)
    grad = torch.rand(2, 3, 1024, 1024, device=device).bfloat16()
    arguments = {"scale_factor": 32, "mode": "bilinear"}
    runs = [gradient_of(partial(interpolate, **arguments), x, grad) for _ in range(3)]
    expected = gradient_of(partial(reference.interpolate, **arguments), x.float(), grad.double())
    assert ((runs[0] - expected).abs() / expected).max() <= 2**-8
    assert_identical(runs[1], runs[0])
    assert_identical(runs[2], runs[0])


def test_results_do_not_depend_on_the_thread_count():
    x, threads = torch.randn(4, 8, 150, 130), torch.get_num_threads()
    results = []
    for count in (1, 3):
        torch.set_num_threads(count)
        results.append(interpolate(x, (61, 333), mode="bicubic", antialias=True))
    torch.set_num_threads(threads)
    assert_identical(*results)


@pytest.mark.parametrize(
    ("shape", "arguments"),
    [
        ((1, 1, 28), {"size": 4}),
        ((1, 1, 6), {"size": 1, "mode": "nearest-exact"}),
        ((1, 1, 1, 2), {"scale_factor": (2, 1.3)}),
    ],
)
def test_nearest_gradient_lands_on_the_samples_read(device, shape, arguments):
    positions = torch.arange(math.prod(shape), dtype=torch.float32, device=device).view(shape).requires_grad_()
    read = interpolate(positions, **arguments)
    read.sum().backward()
    assert positions.grad.flatten().tolist() == read.flatten().long().bincount(minlength=math.prod(shape)).tolist()


def test_nearest_rounds_coordinates_in_float32(device):
    read = interpolate(torch.arange(26.0, device=device).view(1, 1, 26), 22).flatten().tolist()
    assert read[11] == 12  # exactly, 11 * 26 / 22 is 13
    assert read[:11] + read[12:] == [i * 26 // 22 for i in range(22) if i != 11]


def test_size_is_truncated_in_double(device):
    assert interpolate(torch.zeros(1, 1, 88, device=device), scale_factor=120 / 88).shape[-1] == 119
    assert interpolate(torch.zeros(1, 1, 100, device=device), scale_factor=0.29).shape[-1] == 28


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize(("side", "size", "mode"), [(400, 4, "bilinear"), (941, 10, "bicubic")])
def test_wide_antialias_windows(device, side, size, mode, memory_format):
    x = torch.randn(1, 3, side, side, device=device).contiguous(memory_format=memory_format)
    assert_matches_reference(x, size=size, mode=mode, antialias=True)


@pytest.mark.parametrize("mode", ["linear", "area"])
def test_a_few_long_signals(device, mode):
    x = torch.randn(2, 70_001, 2, device=device).mT
    rows = x.repeat(3, 1, 1)  # too many for the kernel that works without a table
    function = partial(interpolate, size=160_003, mode=mode)
    grad = torch.randn(6, 2, 160_003, device=device)
    assert_near(function(x), function(rows)[:2])
    if mode == "area":  # PyTorch's CUDA kernel gives NaN at this length
        assert_near(function(x).cpu(), F.interpolate(x.cpu(), 160_003, mode=mode))
    else:
        assert_near(function(x), reference.resize_long_rows(x, 160_003, mode))
    assert_near(gradient_of(function, x, grad[:2]), gradient_of(function, rows, grad)[:2])


def test_sums_over_millions_of_taps_stay_accurate(device):
    x = torch.full((1, 1, 3_000_000), 0.1, device=device)
    assert_near(interpolate(x, 1, mode="area") * 10, torch.ones(1, 1, 1, device=device))
    grad = torch.ops.indexops.interpolate_backward(x, [1], "linear")
    assert_near(grad, torch.full_like(grad, 300_000))


def test_antialias_to_width_one(device):
    column = torch.arange(4.0, device=device).view(1, 1, 4, 1)
    assert interpolate(column, (2, 1), mode="bilinear", antialias=True).flatten().tolist() == pytest.approx(
        [5 / 7, 16 / 7]
    )


@every_mode
def test_empty_batch(device, mode):
    x = torch.zeros(0, 3, 5, 5, device=device, requires_grad=True)
    y = interpolate(x, 7, **mode)
    y.sum().backward()
    assert (y.shape, x.grad.shape) == ((0, 3, 7, 7), x.shape)


def test_area_to_size_zero_has_zero_gradient(device):
    x = torch.ones(1, 2, 3, 3, device=device, requires_grad=True)
    interpolate(x, (0, 2), mode="area").sum().backward()
    assert (x.grad == 0).all()


@every_mode
def test_deterministic_mode_trains(device, mode, deterministic):
    x = torch.randn(2, 3, 5, 7, device=device, requires_grad=True)
    interpolate(x, (10, 14), **mode).sum().backward()
    assert x.grad.sum().item() == pytest.approx(2 * 3 * 10 * 14, rel=1e-5)


@pytest.mark.parametrize(("shape", "size"), [((1, 384, 37, 37), (37, 49)), ((1, 1152, 64, 64), 28)])
def test_few_pixels_with_many_channels(device, shape, size):
    x = torch.randn(shape, device=device).contiguous(memory_format=torch.channels_last)
    assert_matches_reference(x, size=size, mode="bicubic")


def test_many_outputs_per_input(device):
    assert_matches_reference(torch.randn(8, 256, 1, 1, device=device), size=65, mode="bilinear")


@every_mode
def test_scale_jitter_follows_the_device(device, mode):
    x = torch.randn(1, 3, 16, 100, device=device)
    assert_near(interpolate(x, scale_factor=1.05, **mode), F.interpolate(x, scale_factor=1.05, **mode), tolerance=3e-5)


@every_mode
def test_same_size_gives_a_new_tensor(device, mode):
    x = torch.randn(1, 2, 4, 4, device=device)
    y = interpolate(x, 4, **mode)
    assert_identical(y, x)
    assert y.data_ptr() != x.data_ptr()
