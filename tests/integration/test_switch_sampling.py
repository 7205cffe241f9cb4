"""grid_sample under the switch."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_identical, assert_near, assert_same_layout
from sampling import with_gradients
from torch.utils.checkpoint import checkpoint

import torch_indexops as ops


def large_call(device, rank=2):
    """Of a size on which both devices gain. Its coordinates are exact, so that no slope depends on their rounding."""
    side = 64 if device == "cuda" and rank == 2 else 16 if device == "cuda" else 8
    points = [*[1] * (rank - 2), 400 if device == "cuda" else 10, 200]
    grid = (torch.randint(-140, 140, (2, *points, rank), device=device) * 2 + 1) / 256
    return [torch.randn(2, 64, *[side] * rank, device=device), grid], torch.randn(2, 64, *points, device=device)


def sampler(device, **arguments):
    return partial(
        F.grid_sample, **{"mode": "bicubic" if device == "cpu" else "bilinear", "align_corners": False} | arguments
    )


def kernels_of(*call):
    return [name for name in ops.explain(*call).kernels if name.startswith("sample_")]


def assert_all_near(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert_same_layout(ours, theirs)
        assert_near(ours, theirs, tolerance=max(2e-5, 2 * torch.finfo(ours.dtype).eps))


@pytest.mark.parametrize("align_corners", [False, True])  # with which CUDA goes through cuDNN
@pytest.mark.parametrize("rank", [2, 3])
def test_both_directions_are_routed(device, rank, align_corners):
    tensors, grad = large_call(device, rank)
    function = sampler(device, align_corners=align_corners, **({"mode": "bilinear"} if rank == 3 else {}))
    expected = with_gradients(function, tensors, grad)
    with ops.enabled():
        assert len(kernels_of(with_gradients, function, tensors, grad)) >= 3
        assert_all_near(with_gradients(function, tensors, grad), expected)


def test_a_small_call_is_left_to_pytorch_unless_it_must_repeat(device, request):
    tensors = [torch.randn(shape, device=device) for shape in [(1, 2, 4, 4), (1, 3, 3, 2)]]
    call = (with_gradients, sampler(device), tensors, torch.ones(1, 2, 3, 3, device=device))
    with ops.enabled():
        assert not any("scatter" in name or "source_gradient" in name for name in kernels_of(*call))
        request.getfixturevalue("deterministic")
        assert ("sample_scatter_kernel" in kernels_of(*call)) == (device == "cuda")


def test_two_runs_of_a_step_give_identical_gradients(device, deterministic):
    def gradients():
        torch.manual_seed(0)
        features, flow = (torch.nn.Conv2d(3, channels, 3, padding=1).to(device) for channels in (16, 2))
        images = torch.randn(2, 3, 40, 40, device=device)
        loss = sampler(device)(features(images), flow(images).movedim(1, -1)).square().mean()
        return torch.autograd.grad(loss, [features.weight, flow.weight])

    with ops.enabled():
        for first, second in zip(gradients(), gradients(), strict=True):
            assert_identical(first, second)


def test_a_direct_caller_gets_the_grids_gradient_whatever_the_mask(device):
    (x, grid), grad = large_call(device)
    backward = partial(torch.ops.aten.grid_sampler_2d_backward, grad, x, grid, 2, 0, False)
    expected = backward([True, True])
    with ops.enabled():
        assert_all_near(backward([True, False]), expected)
        assert backward([False, True])[0] is None


def test_per_example_gradients_of_the_input_alone(device):
    (x, grid), grad = large_call(device)
    gradients = torch.vmap(torch.func.grad(lambda x: (sampler(device)(x, grid) * grad).sin().sum()))
    examples = torch.stack([x, -x / 2])
    expected = gradients(examples)
    with ops.enabled():
        assert kernels_of(gradients, examples)
        assert_near(gradients(examples), expected, tolerance=1e-4)


def test_an_empty_call_in_deterministic_mode(device, deterministic):
    tensors = [torch.randn(shape, device=device) for shape in [(1, 2, 4, 4), (1, 0, 3, 2)]]
    with ops.enabled():
        gradient = with_gradients(sampler(device), tensors, torch.ones(1, 2, 0, 3, device=device))[1]
    assert_identical(gradient, torch.zeros_like(tensors[0]))


def test_bad_calls_keep_pytorchs_errors(device):
    (x, grid), _ = large_call(device)
    for arguments in [(x, grid.double()), (x, grid[:1]), (x.long(), grid.long()), (x[0], grid[0])]:
        with pytest.raises(Exception) as expected:
            sampler(device)(*arguments)
        with ops.enabled(), pytest.raises(expected.type) as actual:
            sampler(device)(*arguments)
        assert str(actual.value) == str(expected.value)


@pytest.mark.parametrize(
    "wrap", [lambda function: function, lambda function: partial(checkpoint, function, use_reentrant=False)]
)
def test_under_autocast_a_program_may_change_its_half_input(device, wrap):
    (x, grid), grad = large_call(device)

    @torch.autocast(device, torch.bfloat16)
    def step(x, grid):
        half = x.bfloat16()
        result = sampler(device)(half, grid)
        half.zero_()
        return result

    expected = with_gradients(wrap(step), [x, grid], grad)
    with ops.enabled():
        for ours, theirs in zip(with_gradients(wrap(step), [x, grid], grad), expected, strict=True):
            assert_same_layout(ours, theirs)
            assert_near(ours, theirs, tolerance=1e-2)


def test_autocast_makes_no_float_copy(cuda):
    (x, grid), _ = large_call(cuda)
    half = x.bfloat16()
    with ops.enabled(), torch.autocast(cuda, torch.bfloat16), torch.profiler.profile() as profile:
        assert sampler(cuda)(half, grid).dtype == torch.float32
    assert not any(event.name == "aten::_to_copy" for event in profile.events())


def test_compiled_code_is_routed(device, fresh_compiler):
    tensors, grad = large_call(device)

    def function(x, grid):
        return sampler(device)(x * 2, grid) + 1

    expected = with_gradients(function, tensors, grad)
    with ops.enabled():
        compiled = torch.compile(function, fullgraph=True)
        assert_all_near(with_gradients(compiled, tensors, grad), expected)
        kernels = kernels_of(with_gradients, compiled, tensors, grad)
    assert {"sample_wide_kernel", "sample_gather_kernel"} <= set(kernels) if device == "cuda" else kernels
