"""grid_sample against PyTorch's in float64."""

import itertools
import math
import random
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from helpers import (
    CALLS_PER_SEED,
    FLOATS,
    LAYOUTS,
    SEEDS,
    assert_identical,
    assert_near,
    assert_same_layout,
    random_tensor,
    with_layout,
)
from sampling import MODES, PADDINGS, with_gradients

import torch_indexops as ops

HAS_CUBIC_VOLUMES = torch.__version__ >= "2.16"
sample = partial(ops.grid_sample, align_corners=False)


def assert_like_pytorch(x, grid, arguments, grad=None, tolerance=None):
    context = f"{x.shape} {x.stride()} {x.dtype} {grid.shape} {grid.stride()} {grid.dtype} {arguments}"
    if grad is None:
        grad = torch.randn(*x.shape[:2], *grid.shape[1:-1], device=x.device).to(
            torch.promote_types(x.dtype, grid.dtype)
        )
    actual = with_gradients(partial(ops.grid_sample, **arguments), [x, grid], grad)
    expected = with_gradients(partial(F.grid_sample, **arguments), [x.double(), grid.double()], grad.double())
    for ours, theirs, dtype in zip(actual, expected, [grad.dtype, x.dtype, grid.dtype], strict=True):
        assert ours.dtype == dtype and ours.is_contiguous(), context
        assert_near(ours, theirs, context, tolerance=tolerance if dtype == torch.float32 else None)


def exact_grid(shape, reach, device):
    """Odd multiples of 1/64, which every dtype holds and no size turns into a rounded coordinate."""
    return (torch.randint(-int(32 * reach), int(32 * reach), shape, device=device) * 2 + 1) / 64


@pytest.mark.parametrize("seed", SEEDS)
def test_random_calls(device, seed):
    rng = random.Random(seed)
    for _ in range(2 * CALLS_PER_SEED):
        rank = rng.choice([2, 2, 3])
        mode = rng.choice(MODES if rank == 2 or HAS_CUBIC_VOLUMES else MODES[:2])
        arguments = {"mode": mode, "padding_mode": rng.choice(PADDINGS), "align_corners": rng.random() < 0.5}
        sides, points = (
            [round(limit ** rng.random()) for _ in range(rank)] for limit in ((30, 70) if rank == 2 else (9, 16))
        )
        points = sides if rng.random() < 0.15 else points
        batch, channels = rng.randint(1, 3), rng.choice([1, 2, 3, 4, 5, 8, 12, 16, 21, 32, 40, 72])
        x = random_tensor(rng, (batch, channels, *sides), rng.choice(FLOATS), device)
        grid_dtype = x.dtype if x.dtype == torch.float64 else rng.choice([x.dtype, *FLOATS[:3]])
        grid = exact_grid((batch, *points, rank), rng.choice([0.1, 1, 1.3, 3.9]), device).to(grid_dtype)
        grad = random_tensor(rng, (batch, channels, *points), torch.promote_types(x.dtype, grid_dtype), device)
        assert_like_pytorch(x, with_layout(grid, rng.choice(LAYOUTS), rng), arguments, grad, tolerance=2e-5)


@pytest.mark.parametrize("padding", PADDINGS)
def test_a_cubic_volume_is_cubic_along_each_axis(device, padding):
    """Not every release of PyTorch has it to compare with."""
    plane, line = (torch.randn(2, 8, *sides, dtype=torch.float64, device=device) for sides in [(4, 5), (1, 3)])
    grid = exact_grid((2, 1, 30, 20, 3), 1.5, device).double()
    in_2d = partial(F.grid_sample, mode="bicubic", padding_mode=padding, align_corners=False)

    def volume(plane):
        return line[:, :, 0, :, None, None] * plane[:, :, None]

    def by_axes(plane, grid):
        along_z = in_2d(line.expand(-1, -1, 4, -1), grid[:, 0, ..., 2:] * torch.tensor([1, 0], device=device))
        return (in_2d(plane, grid[:, 0, ..., :2]) * along_z)[:, :, None]

    grad = torch.randn(2, 8, 1, 30, 20, dtype=torch.float64, device=device)
    for dtype in (torch.float32, torch.float64):
        actual = with_gradients(
            lambda x, at: sample(volume(x).to(at), at, "bicubic", padding), [plane, grid.to(dtype)], grad.to(dtype)
        )
        for ours, theirs in zip(actual, with_gradients(by_axes, [plane, grid], grad), strict=True):
            assert_near(ours, theirs, tolerance=100 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("rank", [2, 3])
def test_nearest_breaks_ties_as_pytorch_does(device, rank, align_corners):
    for size, padding in itertools.product([2, 3, 6, 7, 11, 50, 333], PADDINGS):
        x = torch.arange(1.0, size + 1, device=device).view(1, 1, *[1] * (rank - 1), size)
        steps = 2 * (size - align_corners)
        grid = torch.zeros(1, *[1] * (rank - 1), steps + 1, rank, device=device)
        grid[..., 0] = torch.linspace(-1, 1, steps + 1)
        assert_identical(
            *(f(x, grid, "nearest", padding, align_corners) for f in (ops.grid_sample, F.grid_sample)), size
        )


@pytest.mark.parametrize("channels", [1, 64])
@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize(("rank", "mode"), [*((2, mode) for mode in MODES), (3, "bilinear"), (3, "nearest")])
def test_coordinates_that_are_not_finite(device, rank, mode, padding, channels):
    x = torch.randn(1, channels, *[2] * rank, device=device)
    grid = torch.full((1, *[1] * (rank - 1), 6, rank), 0.2, device=device)
    grid[..., 1] = torch.tensor([math.nan, math.inf, -math.inf, 7.3, -1e30 if padding != "reflection" else -9.1, 0.1])
    call = partial(sample, mode=mode, padding_mode=padding)
    y, grad_x, grad_grid = with_gradients(call, [x, grid], torch.ones(1, channels, *grid.shape[1:-1], device=device))
    torch.testing.assert_close(y, F.grid_sample(x, grid, mode, padding, False), equal_nan=True)
    # PyTorch's CPU backward can crash on these, so it is no reference.
    assert grad_x.isfinite().all() and grad_grid[..., 3:, :].isfinite().all()
    assert (grad_grid[..., 0, :].isnan() if y[..., 0].isnan().any() else grad_grid[..., 0, :] == 0).all()


@pytest.mark.parametrize("channels", [2, 16])
def test_an_infinity_reaches_only_what_reads_it(device, channels):
    x = torch.ones(1, channels, 6, 6, device=device)
    x[..., 0, 0] = math.inf
    grid = torch.tensor([[[[-3.0, -3.0], [0.5, 0.5], [-0.8, -0.8]]]], device=device)
    grad = torch.tensor([math.inf, 1, 1], device=device).expand(1, channels, 1, 3)
    y, grad_x, grad_grid = with_gradients(sample, [x, grid], grad)
    assert y[0, 0, 0].tolist() == [0, 1, math.inf]
    assert grad_x.isfinite().all() and grad_grid[0, 0, 1].isfinite().all()


@pytest.mark.parametrize(
    ("channels", "dtype"), [(3, torch.float32), (32, torch.float32), (16, torch.bfloat16), (2, torch.float64)], ids=str
)
@pytest.mark.parametrize(("rank", "mode"), [*((2, mode) for mode in MODES), (3, "bilinear")])
def test_crowded_cells(device, rank, mode, channels, dtype):
    """Runs of every length, from one point to most of the image's."""
    points = 150_001 if device == "cuda" else 3000
    x = torch.randn(2, channels, *[16] * rank, device=device).to(dtype)
    grid = exact_grid((2, *[1] * (rank - 1), points, rank), 1, device)
    spread = torch.rand(2, *[1] * (rank - 1), points, 1, device=device) ** 6
    grid = ((grid * spread * 40).floor() * 2 + 1) / 64
    arguments = {"mode": mode, "padding_mode": "border", "align_corners": False}
    assert_like_pytorch(x, grid.to(dtype), arguments, tolerance=2e-5)


@pytest.mark.parametrize("channels", [1, 32])
def test_gradients_repeat_and_keep_small_values_beside_large(device, channels, deterministic):
    x, grid = torch.randn(2, channels, 16, 16, device=device), torch.rand(2, 300, 40, 2, device=device) * 0.7 + 0.2
    grid[:, :150] *= -1
    grad = torch.rand(2, channels, 300, 40, device=device)
    grad[:, :, :150] *= 1e-20
    grad[:, :, 150:] *= 1e20
    first = with_gradients(sample, [x, grid], grad)
    for _ in range(3):
        for again, before in zip(with_gradients(sample, [x, grid], grad), first, strict=True):
            assert_identical(again, before)
    exact = with_gradients(
        partial(F.grid_sample, align_corners=False), [x.cpu().double(), grid.cpu().double()], grad.cpu().double()
    )
    torch.testing.assert_close(first[1].cpu().double(), exact[1], rtol=1e-4, atol=0)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("channels", "kernel"), [(1, "scatter"), (3, "scatter"), (4, "scatter"), (70, "gather")])
def test_large_images_by_either_method(cuda, channels, kernel, seed):
    """Many tiles, of which the middle ones and those on the border may be crowded."""
    rng = random.Random(seed * channels)
    for rank, mode in [*((2, mode) for mode in MODES), (3, "bilinear"), (3, "nearest")]:
        sides = [rng.randint(60, 250) if rank == 2 else rng.randint(9, 50) for _ in range(rank)]
        points = (2, *[1] * (rank - 1), rng.randint(40_000, 90_000), rank)
        grid = ((torch.randn(points, device=cuda) ** rng.choice([1, 3]) * 200).floor() * 2 + 1) / 1024
        x = torch.randn(2, channels, *sides, device=cuda)
        arguments = {"mode": mode, "padding_mode": rng.choice(PADDINGS), "align_corners": rng.random() < 0.5}
        assert_like_pytorch(x, grid, arguments, tolerance=2e-5)
        call = (with_gradients, partial(ops.grid_sample, **arguments), [x, grid], sample(x, grid))
        assert f"sample_{kernel}_kernel" in ops.explain(*call).kernels
        assert_identical(with_gradients(*call[1:])[1], with_gradients(*call[1:])[1])


@pytest.mark.parametrize(
    "terms",
    [
        [math.inf, 1.0],
        [-math.inf, -math.inf, 3.0],
        [math.inf, -math.inf],
        [math.nan, math.inf],
        [3e38, 3e38],
        [3e38, -3e38],
        [1e-44, 1e-44],
        [1.5] * 3000,
        [-1.5] * 3000 + [1.0] * 100,
    ],
    ids=lambda terms: str(terms[:3]),
)
def test_extreme_sums_of_one_pixel_leave_its_neighbours_alone(device, terms):
    grid = torch.tensor([[0.0, 0.0]] * len(terms) + [[1.0, 0.0]], device=device)[None, None]
    grad = torch.tensor([[*terms, 1e-30], [1e-30] * (len(terms) + 1)], device=device)[None, :, None]
    call = partial(ops.grid_sample, mode="nearest", align_corners=True)
    gradient = with_gradients(call, [torch.zeros(1, 2, 1, 3, device=device), grid], grad)[1]
    expected = torch.tensor([[0, sum(terms), 1e-30], [0, 1e-30 * len(terms), 1e-30]], device=device)
    torch.testing.assert_close(gradient[0, :, 0], expected, rtol=1e-4, atol=0, equal_nan=True)


def test_only_the_wanted_gradients_are_computed(device):
    x, grid = (torch.randn(shape, device=device, requires_grad=True) for shape in [(1, 64, 5, 5), (1, 6, 6, 2)])
    y = sample(x, grid, "bicubic").sum()
    kernels = [
        set(ops.explain(torch.autograd.grad, y, inputs, retain_graph=True).kernels)
        for inputs in ([x], [grid], [x, grid])
    ]
    of_grid = [any("grid_gradient" in name for name in names) for names in kernels]
    of_input = [any("scatter" in name or "source_gradient" in name for name in names) for names in kernels]
    assert (of_input, of_grid) == ([True, False, True], [False, True, True])


@pytest.mark.parametrize(
    "sizes", [((0, 3, 4, 4), (0, 2, 2, 2)), ((2, 0, 4, 4), (2, 2, 2, 2)), ((2, 3, 4, 4), (2, 0, 2, 2))], ids=str
)
def test_empty_tensors(device, sizes):
    x, grid = (torch.randn(shape, device=device) for shape in sizes)
    y, *gradients = with_gradients(sample, [x, grid], torch.ones(*x.shape[:2], *grid.shape[1:3], device=device))
    assert y.numel() == 0
    for gradient, tensor in zip(gradients, (x, grid), strict=True):
        assert_identical(gradient, torch.zeros_like(tensor))


@pytest.mark.parametrize("grid_dtype", [torch.bfloat16, torch.float32], ids=str)
def test_autocast_gives_pytorchs_dtypes(device, grid_dtype):
    x, grid = torch.randn(2, 8, 5, 6, device=device).bfloat16(), exact_grid((2, 7, 3, 2), 1, device).to(grid_dtype)
    with torch.autocast(device, torch.bfloat16):
        actual, expected = sample(x, grid), F.grid_sample(x, grid, align_corners=False)
    assert_same_layout(actual, expected)
    assert_near(actual, F.grid_sample(x.double(), grid.double(), align_corners=False))


def test_a_missing_align_corners_warns_as_in_pytorch():
    with pytest.warns(UserWarning, match="align_corners"):
        ops.grid_sample(torch.ones(1, 1, 2, 2), torch.zeros(1, 1, 1, 2))


BAD_CALLS = [
    (lambda x, g: sample(x[0], g), RuntimeError, "4-D or 5-D input, got 3-D"),
    (lambda x, g: sample(x, g[:1]), RuntimeError, r"grid of shape \(2, H, W, 2\), got \[1,"),
    (lambda x, g: sample(x, g[..., :1]), RuntimeError, "grid of shape"),
    (lambda x, g: sample(x[:, :, :0], g), RuntimeError, "greater than 0"),
    (lambda x, g: sample(x, g.double()), RuntimeError, "float64 or none, got grid of Double"),
    (lambda x, g: sample(x.long(), g), NotImplementedError, "input to be .* got Long"),
    (lambda x, g: sample(x, g, "area"), ValueError, "mode 'bilinear', 'nearest' or 'bicubic', got 'area'"),
    (lambda x, g: sample(x, g, padding_mode="wrap"), ValueError, "padding_mode .* got 'wrap'"),
    (lambda x, g: sample(x, None), TypeError, "grid to be a tensor"),
    (lambda x, g: sample(x, g, align_corners="no"), TypeError, "align_corners to be a bool"),
    (lambda x, g: sample(x[..., :1, :1].expand(2, 3, 2**16, 2**16), g), RuntimeError, "at most .* pixels"),
    (
        lambda x, g: torch.ops.indexops.grid_sample_backward(x, x, g, "nearest", "zeros", False, [True, True]),
        RuntimeError,
        "grad_output to be",
    ),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD_CALLS)
def test_bad_calls_name_what_is_wrong(device, call, error, message):
    with pytest.raises(error, match=f"grid_sample.*{message}"):
        call(torch.ones(2, 3, 4, 4, device=device), torch.zeros(2, 5, 5, 2, device=device))


def test_opcheck(device, fresh_compiler):
    x, grid = (torch.randn(shape, device=device, requires_grad=True) for shape in [(2, 8, 5, 5), (2, 6, 3, 2)])
    torch.library.opcheck(torch.ops.indexops.grid_sample, (x, grid, "bicubic", "border", True))
    torch.library.opcheck(torch.ops.indexops.grid_sample, (x.detach(), grid))


def test_vmap_over_either_argument(device):
    x, grid = torch.randn(3, 2, 4, 5, 6, device=device), torch.randn(2, 7, 3, 8, 2, device=device)
    for axes in [(0, 2), (None, 2), (0, None)]:
        tensors = (x[0] if axes[0] is None else x, grid[:, :, 0] if axes[1] is None else grid)
        examples = [(x[i * (axes[0] is not None)], grid[:, :, i * (axes[1] is not None)]) for i in range(3)]
        expected = torch.stack([F.grid_sample(*example, align_corners=False) for example in examples])
        torch.testing.assert_close(torch.vmap(sample, axes)(*tensors), expected)


def test_per_example_gradients(device):
    x, grid = torch.randn(2, 3, 4, 5, 6, device=device), exact_grid((3, 2, 7, 8, 2), 1, device)
    gradients = torch.func.grad(lambda *tensors: sample(*tensors).sin().sum(), (0, 1))
    expected = [torch.stack(parts) for parts in zip(*(gradients(x[:, i], grid[i]) for i in range(3)), strict=True)]
    torch.testing.assert_close(list(torch.vmap(gradients, (1, 0))(x, grid)), expected)


@pytest.mark.parametrize(("rank", "mode"), [(2, "bilinear"), (3, "bicubic")])
def test_a_first_derivative_may_create_a_graph(device, rank, mode):
    x = torch.randn(1, 2, *[4] * rank, device=device, requires_grad=True)
    grid = exact_grid((1, *[3] * rank, rank), 1, device)
    gradients = [torch.autograd.grad(sample(x, grid, mode).sum(), x, create_graph=flag)[0] for flag in (True, False)]
    torch.testing.assert_close(*gradients)
    grid.view(-1)[0] = math.nan
    (gradient,) = torch.autograd.grad(sample(x, grid, "bilinear", "border").sum(), x, create_graph=True)
    assert gradient.isfinite().all()
    if torch.__version__ < "2.16":
        with pytest.raises(NotImplementedError, match="grid_sample: second derivatives"):
            gradient.sum().backward()


@pytest.mark.skipif(torch.__version__ < "2.16", reason="this PyTorch may have no such derivatives")
def test_forward_mode_and_second_derivatives(device):
    tensors = [
        torch.rand(shape, dtype=torch.float64, device=device, requires_grad=True)
        for shape in [(1, 2, 3, 4), (1, 2, 3, 2)]
    ]
    assert torch.autograd.gradcheck(sample, tensors, check_forward_ad=True, nondet_tol=1e-12)
    assert torch.autograd.gradgradcheck(sample, tensors, nondet_tol=1e-12)


@pytest.mark.allocator
def test_cuda_graph_capture(cuda):
    x, grid, grad = (torch.randn(shape, device=cuda) for shape in [(2, 16, 9, 9), (2, 90, 70, 2), (2, 16, 90, 70)])
    backward = partial(torch.ops.indexops.grid_sample_backward, grad, x, grid, "bilinear", "zeros", False, [True, True])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = [sample(x, grid), *backward()]
    grid.normal_()
    graph.replay()
    for actual, expected in zip(results, [sample(x, grid), *backward()], strict=True):
        assert_identical(actual, expected)


@pytest.mark.parametrize("channels", [3, 64])
def test_more_than_2_to_the_32_elements(large_gpu, channels):
    batch = 2**32 // (channels * 512 * 512) + 2
    x = torch.empty(batch, channels, 512, 512, dtype=torch.bfloat16, device=large_gpu).normal_()
    grid = torch.rand(batch, 200, 200, 2, device=large_gpu).bfloat16()
    grad = torch.randn(1, channels, 200, 200, device=large_gpu).bfloat16().expand(batch, -1, -1, -1)
    whole, last = (with_gradients(sample, [x[part], grid[part]], grad[part]) for part in (slice(None), slice(-1, None)))
    for actual, expected in zip(whole, last, strict=True):
        assert_near(actual[-1:], expected, tolerance=1e-2)


def test_explain_tells_that_half_samples_are_summed_in_float32(device):
    x, grid = torch.randn(2, 3, 20, 20, device=device).half(), torch.rand(2, 9, 9, 2, device=device).half()
    assert ops.explain(ops.grid_sample, x, grid, align_corners=False).accumulator == torch.float32
