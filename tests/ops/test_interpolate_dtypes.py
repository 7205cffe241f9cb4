"""uint8 images and out_dtype."""

import random
from functools import partial

import numpy
import pytest
import reference
import torch
import torch.nn.functional as F
from helpers import CALLS_PER_SEED, FLOATS, SEEDS, TOLERANCE, assert_identical, assert_near, gradient_of, random_tensor
from PIL import Image
from resize_calls import random_call

from torch_indexops import interpolate


def uses_fixed_point(x, arguments):
    return x.dim() == 4 and arguments["mode"] in ("bilinear", "bicubic", "lanczos", "inter-area")


@pytest.mark.parametrize("seed", SEEDS)
def test_uint8_is_summed_in_float_then_clamped_and_rounded_once(device, seed):
    rng = random.Random(seed)
    for _ in range(CALLS_PER_SEED):
        shape, arguments = random_call(rng)
        x = random_tensor(rng, shape, torch.uint8, device)
        if not uses_fixed_point(x, arguments):
            y = interpolate(x, **arguments)
            assert y.dtype == torch.uint8
            assert (y - reference.interpolate(x, **arguments).clamp(0, 255)).abs().max() <= 0.501, (
                f"{shape} {arguments}"
            )


def test_uint8_on_the_cpu_has_pytorchs_bits():
    """For bilinear and bicubic, which run PyTorch's own kernel, this shows that it gets the right arguments."""
    rng = random.Random(0)
    lacking = {"inter-area"} if hasattr(torch.ops.aten, "_upsample_lanczos2d_aa") else {"inter-area", "lanczos"}
    for _ in range(4 * CALLS_PER_SEED):
        shape, arguments = random_call(rng)
        x = random_tensor(rng, shape, torch.uint8, "cpu")
        if uses_fixed_point(x, arguments) and arguments["mode"] not in lacking:
            actual = interpolate(x, **arguments)
            if min(actual.shape[-1], *shape[2:]) > 1:  # PyTorch can be wrong for a single column
                assert_identical(actual, F.interpolate(x, **arguments), f"{shape} {arguments}")


@pytest.mark.parametrize("seed", SEEDS)
def test_uint8_images_have_the_same_bits_on_both_devices(cuda, seed):
    rng = random.Random(seed)
    for _ in range(4 * CALLS_PER_SEED):
        mode = rng.choice(["bilinear", "bicubic", "lanczos", "inter-area"])
        arguments = {"mode": mode, "antialias": mode == "lanczos"}
        if mode in ("bilinear", "bicubic"):
            arguments |= {"antialias": rng.random() < 0.5, "align_corners": rng.random() < 0.3}
        sides = [rng.choice([round(700 ** rng.random()), 32 * rng.randint(1, 9)]) for _ in range(4)]
        if rng.random() < 0.3:
            arguments["scale_factor"] = [max(rng.choice([1.0004, rng.uniform(0.05, 3)]), 1.01 / n) for n in sides[:2]]
        else:
            arguments["size"] = sides[2:]
        shape = (rng.randint(1, 3), rng.choice([1, 2, 3, 3, 4, 7, 11]), *sides[:2])
        x = random_tensor(rng, shape, torch.uint8, cuda)
        expected = interpolate(x.cpu(), **arguments)
        for _ in range(2):  # the second call finds its tables
            assert torch.equal(interpolate(x, **arguments).cpu(), expected), f"{shape} {x.stride()} {arguments}"


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize(
    ("shape", "size"), [((3, 90_001), (2, 3)), ((50_000, 5), (3, 2)), ((2, 3), (3, 70_001)), ((1080, 1920), (360, 640))]
)
def test_extreme_uint8_images_have_the_same_bits_on_both_devices(cuda, shape, size, antialias):
    x = torch.randint(256, (2, *shape, 3), dtype=torch.uint8).movedim(-1, 1)
    resize = partial(interpolate, size=size, mode="bilinear", antialias=antialias)
    assert torch.equal(resize(x.to(cuda)).cpu(), resize(x))


@pytest.mark.parametrize("layout", ["planar", "interleaved", "one interleaved image"])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_bilinear_frames_have_the_same_bits_on_both_devices(cuda, channels, layout):
    x = torch.randint(256, (6, 270, 481, channels), dtype=torch.uint8, device=cuda).movedim(-1, 1)
    x = x.contiguous() if layout == "planar" else x[0][None] if layout.startswith("one") else x
    for size in [(540, 960), (541, 963), (200, 328), (90, 161), (31, 1000), (270, 80)]:
        for align_corners in (False, True):
            resize = partial(interpolate, size=size, mode="bilinear", align_corners=align_corners)
            assert torch.equal(resize(x).cpu(), resize(x.cpu())), size


def test_skipped_rows_at_the_end_of_a_tensor(cuda):
    """Its size is a multiple of the allocator's unit, so that the sanitizer sees a read past its end."""
    x = torch.randint(256, (1, 3, 512, 500), dtype=torch.uint8)
    resize = partial(interpolate, size=(110, 100), mode="bicubic")
    assert torch.equal(resize(x.to(cuda)).cpu(), resize(x))


def test_more_uint8_planes_than_32_bits_count(large_gpu):
    x = torch.empty(1, 2**31 + 1, 1, 1, dtype=torch.uint8, device=large_gpu).random_()
    assert (interpolate(x.as_strided(x.shape, (0, 1, 0, 0)), (1, 2), mode="bilinear") == x).all()


def test_uint8_images_replay_in_a_cuda_graph(cuda):
    x = torch.zeros(2, 3, 37, 53, dtype=torch.uint8, device=cuda)
    resize, graph = partial(interpolate, size=(61, 29), mode="bicubic"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = resize(x)
    x.random_()
    graph.replay()
    assert torch.equal(y.cpu(), resize(x.cpu()))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (
            {"size": (3, 4), "mode": "lanczos", "antialias": True},
            [[17, 123, 119, 123], [120, 108, 155, 147], [156, 114, 89, 80]],
        ),
        (
            {"size": (2, 9), "mode": "lanczos", "antialias": True},
            [[31, 53, 108, 130, 114, 129, 154, 142, 116], [122, 182, 122, 62, 158, 104, 100, 118, 98]],
        ),
        ({"size": (3, 4), "mode": "inter-area"}, [[25, 126, 108, 119], [113, 98, 156, 139], [149, 106, 85, 85]]),
        (
            {"size": (2, 9), "mode": "inter-area"},
            [[13, 42, 102, 158, 100, 106, 153, 159, 86], [168, 206, 167, 93, 91, 108, 135, 142, 116]],
        ),
    ],
    ids=str,
)
def test_fixed_point_gives_the_bits_of_pytorch_2_16(device, arguments, expected):
    x = (torch.arange(35, device=device) ** 2 * 37 % 256).to(torch.uint8).view(1, 1, 5, 7)
    assert interpolate(x, **arguments)[0, 0].tolist() == expected


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_uint8_resized_to_a_single_column(device, mode, antialias, layout):
    x = torch.randint(70, 186, (2, 6, 9, 7), dtype=torch.uint8, device=device).contiguous(memory_format=layout)
    arguments = {"size": (5, 1), "mode": mode, "antialias": antialias}
    assert (interpolate(x, **arguments) - reference.interpolate(x, **arguments)).abs().max() <= 1.2


@pytest.mark.parametrize("shape", [(33, 1), (1, 33)])
def test_uint8_with_a_side_of_one_pixel_and_any_stride(device, shape):
    line = torch.randint(256, (33,), dtype=torch.uint8, device=device)
    x = line.as_strided((1, 1, *shape), (1, 1, *(1 if side > 1 else 33 for side in shape)))
    arguments = {"size": (50, 40), "mode": "bilinear"}
    assert (interpolate(x, **arguments) - reference.interpolate(x, **arguments)).abs().max() <= 0.51


@pytest.mark.parametrize("size", [(23, 31), (130, 100)])
@pytest.mark.parametrize(
    ("mode", "resample"), [("bilinear", "BILINEAR"), ("bicubic", "BICUBIC"), ("lanczos", "LANCZOS")]
)
@pytest.mark.parametrize("full_range", [False, True])
def test_antialiased_images_agree_with_pillow(device, mode, resample, size, full_range):
    pixels = torch.randint(*(0, 256) if full_range else (70, 186), (60, 80, 3), dtype=torch.uint8)
    expected = numpy.array(Image.fromarray(pixels.numpy()).resize(size[::-1], Image.Resampling[resample]))
    actual = interpolate(pixels.permute(2, 0, 1)[None].to(device), size, mode=mode, antialias=True)
    allowed = 2 if full_range else 1
    assert (actual[0].permute(1, 2, 0).cpu().int() - torch.from_numpy(expected)).abs().max() <= allowed


@pytest.mark.parametrize("seed", SEEDS)
def test_out_dtype_rounds_once_in_both_directions(device, seed):
    rng = random.Random(seed)
    for _ in range(CALLS_PER_SEED):
        shape, arguments = random_call(rng)
        x, out_dtype = random_tensor(rng, shape, rng.choice([torch.uint8, *FLOATS]), device), rng.choice(FLOATS)
        context = f"{shape} {x.dtype} {out_dtype} {arguments}"
        function, exact = (
            partial(interpolate, **arguments, out_dtype=out_dtype),
            partial(reference.interpolate, **arguments),
        )
        wide = x.to(torch.float64 if torch.float64 in (x.dtype, out_dtype) else torch.float32)
        if "nearest" in arguments["mode"]:
            exact = partial(exact, like=x)
        y = function(x)
        assert y.dtype == out_dtype
        assert_near(y, exact(wide), context)
        if x.is_floating_point():
            grad = torch.randn_like(y)
            assert_near(
                gradient_of(function, x, grad),
                gradient_of(exact, wide, grad.double()),
                context,
                tolerance=TOLERANCE[x.dtype],
            )


def test_nearest_converts_integers(device):
    x = torch.tensor([[[3, -70_000]]], device=device)
    assert_identical(interpolate(x, 4, out_dtype=torch.float32), x.float().repeat_interleave(2, -1))


def test_out_dtype_must_be_floating_point(device):
    with pytest.raises(NotImplementedError, match=r"out_dtype .* got Int for Float"):
        interpolate(torch.ones(1, 1, 2, device=device), 4, out_dtype=torch.int32)
