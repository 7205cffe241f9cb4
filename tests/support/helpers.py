"""Random inputs in awkward layouts, and comparisons, shared by the tests."""

import math
import os
import random

import torch

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
DTYPES = [torch.bool, torch.uint8, torch.int16, torch.int64, *FLOATS, torch.complex64, torch.complex128]
RARE_DTYPES = [torch.uint16, torch.uint32, torch.uint64, torch.float8_e4m3fn, torch.float8_e5m2, torch.complex32]
# Relative to the largest expected value: one rounding for the half types, a short float sum for the others.
TOLERANCE = {torch.float16: 6e-4, torch.bfloat16: 4.5e-3, torch.float32: 3e-6, torch.float64: 1e-12}
# Each property test makes CALLS_PER_SEED calls per seed. Raise INDEXOPS_TEST_SEEDS for a longer search.
SEEDS = range(int(os.environ.get("INDEXOPS_TEST_SEEDS", 4)))
CALLS_PER_SEED = 50

LAYOUTS = [
    "contiguous",
    "channels_last",
    "offset",
    "cropped",
    "cropped_channels_last",
    "permuted",
    "stepped",
    "expanded",
]


def log_uniform(rng: random.Random, high):
    return int(math.exp(rng.uniform(0, math.log(high + 1))))


def random_shape(rng: random.Random, *, min_rank=0, cell=1, empty=True):
    """Up to 9 axes. Half of the shapes are large enough, at `cell` elements per index, for the tiled kernels."""
    rank = max(min_rank, rng.choice([0, 1, 2, 2, 3, 3, 4, 4, 4, 5, 9]))
    room, shape = max(1, rng.choice([log_uniform(rng, 20_000), 400_000]) // cell), []
    for remaining in range(rank, 0, -1):
        size = log_uniform(rng, min(room, room ** (2 / remaining))) if remaining > 1 else room
        shape.append(size // 16 * 16 if size > 16 and rng.random() < 0.5 else size)
        room //= shape[-1]
    rng.shuffle(shape)
    return [0 if empty and rng.random() < 0.01 else size for size in shape]


def random_values(shape, dtype, device):
    if dtype == torch.bool:
        return torch.rand(shape, device=device) < 0.5
    if dtype.is_complex:
        return torch.randn(shape, dtype=torch.complex128, device=device).to(dtype)
    if dtype.is_floating_point:
        return torch.randn(shape, dtype=torch.float64, device=device).to(dtype)
    return torch.randint(
        0 if dtype == torch.uint8 else -100, 256 if dtype == torch.uint8 else 100, shape, device=device
    ).to(dtype)


def guarded(shape, dtype, device):
    """Memory around a view: NaN where the dtype has one, so that a stray read shows in the result."""
    return torch.full(shape, math.nan if dtype.is_floating_point else 77, dtype=dtype, device=device)


def with_layout(values, layout, rng: random.Random):
    """A tensor of the same shape in the given layout. Its values are the same too, unless it is expanded."""
    rank = values.dim()
    if rank == 0 or layout == "contiguous":
        return values
    if layout == "expanded":
        return values[tuple(slice(0, 1) if rng.random() < 0.5 else slice(None) for _ in range(rank))].expand_as(values)
    if layout == "offset":
        return guarded([values.numel() + 2], values.dtype, values.device)[1:-1].view(values.shape).copy_(values)
    order = list(range(rank))
    if layout == "permuted":
        rng.shuffle(order)
    elif layout.endswith("channels_last") and rank > 2:
        order = [0, *order[2:], 1]
    sizes = [values.shape[axis] for axis in order]
    margins = [
        rng.choice([0, 0, 1, 3, 8]) if layout.startswith("cropped") and i >= rank - 3 else 0 for i in range(rank)
    ]
    steps = [rng.choice([1, 2]) if layout == "stepped" and i >= rank - 3 else 1 for i in range(rank)]
    axes = list(zip(sizes, margins, steps, strict=True))
    memory = guarded([size * step + 2 * margin for size, margin, step in axes], values.dtype, values.device)
    view = memory[tuple(slice(margin, margin + size * step, step) for size, margin, step in axes)]
    return view.permute([order.index(axis) for axis in range(rank)]).copy_(values)


def random_tensor(rng: random.Random, shape, dtype, device, layouts=LAYOUTS):
    return with_layout(random_values(shape, dtype, device), rng.choice(sorted(layouts)), rng)


def poison_next_result(numel, dtype, device, byte=255):
    """Frees a block of set bits, which the CUDA allocator hands out next, so that an unwritten element shows."""
    torch.full([numel * dtype.itemsize], byte, dtype=torch.uint8, device=device)


def assert_near(actual, expected, context="", *, tolerance=None):
    assert actual.shape == expected.shape, context
    if expected.numel() > 0:
        error = (actual.double() - expected.double()).abs().max() / expected.abs().max().double().clamp(min=1)
        assert error <= (tolerance or TOLERANCE[actual.dtype]), f"relative error {error:.3g}: {context}"


def assert_same_layout(actual, expected, context=""):
    """Strides of axes of size 1 address nothing, and PyTorch itself sets them inconsistently."""
    assert (actual.shape, actual.dtype, actual.device) == (expected.shape, expected.dtype, expected.device), context
    if actual.numel() > 0:
        used = [axis for axis, size in enumerate(actual.shape) if size > 1]
        assert [actual.stride(axis) for axis in used] == [expected.stride(axis) for axis in used], context


def bits(tensor):
    return tensor.detach().reshape(-1).clone(memory_format=torch.contiguous_format).view(torch.uint8)


def assert_identical(actual, expected, context=""):
    assert_same_layout(actual, expected, context)
    assert torch.equal(bits(actual), bits(expected)), context


def assert_only_view_changed(view, in_place, expected_in_place, *arguments):
    """Compares the whole storage, so that a write next to the view shows."""
    memory = view.new_empty(0).set_(view.untyped_storage())
    expected = memory.clone()
    expected_in_place(expected.as_strided(view.shape, view.stride(), view.storage_offset()), *arguments)
    assert in_place(view, *arguments) is view
    assert_identical(memory, expected, f"{view.shape} {view.stride()} {view.dtype}")


def gradient_of(function, x, grad):
    x = x.detach().requires_grad_()
    y = function(x)
    poison_next_result(x.numel(), x.dtype, x.device)
    return torch.autograd.grad(y, x, grad)[0]


def rounding_saved_tensors():
    """As programs do to save memory."""
    return torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: (tensor.bfloat16() if tensor.is_floating_point() else tensor, tensor.dtype),
        lambda packed: packed[0].to(packed[1]),
    )
