"""The fused loss and argmax, against the unfused float64 result."""

import math
import random
import subprocess
import sys
from functools import partial

import pytest
import reference
import torch
import torch.nn.functional as F
from helpers import (
    FLOATS,
    SEEDS,
    TOLERANCE,
    assert_identical,
    assert_near,
    gradient_of,
    log_uniform,
    poison_next_result,
    random_tensor,
    rounding_saved_tensors,
)
from torch.testing import assert_close

from torch_indexops import interpolate_argmax, interpolate_cross_entropy

CALLS_PER_SEED = 25


def random_scores(rng, device):
    """Scores, a target size and the arguments of the resize."""
    rank = rng.choice([1, 2, 2, 2, 3])
    inputs = [log_uniform(rng, [300, 70, 12][rank - 1]) for _ in range(rank)]
    size = [rng.choice([n, 4 * n, log_uniform(rng, [2000, 300, 30][rank - 1])]) for n in inputs]
    size = inputs if rng.random() < 0.2 else size
    room = max(1, 400_000 // math.prod(map(max, inputs, size)))
    shape = [rng.randint(1, 2), min(room, rng.choice([1, 2, 4, 8, 19, 150])), *inputs]
    arguments = {"mode": ["linear", "bilinear", "trilinear"][rank - 1], "align_corners": rng.choice([None, True])}
    return random_tensor(rng, shape, rng.choice(FLOATS), device), size, arguments


def unfused(x, target, *, mode="bilinear", align_corners=None, weight=None, **criterion):
    resized = reference.interpolate(x, target.shape[1:], mode=mode, align_corners=align_corners)
    return F.cross_entropy(resized, target.long(), weight if weight is None else weight.double(), **criterion)


@pytest.mark.parametrize("seed", SEEDS)
def test_loss_and_gradient_match_the_unfused_ones(device, seed):
    rng = random.Random(seed)
    for _ in range(CALLS_PER_SEED):
        x, size, arguments = random_scores(rng, device)
        arguments |= {
            "weight": rng.choice([None, torch.rand(x.shape[1], device=device) + 0.1]),
            "ignore_index": rng.choice([-100, 255, x.shape[1] // 2 or 255]),
            "reduction": rng.choice(["mean", "none", "sum" if x.dtype != torch.float16 else "mean"]),
            "label_smoothing": rng.choice([0.0, 0.0, 0.2, 1.0]),
        }
        target = torch.randint(x.shape[1], [x.shape[0], *size[::-1]], device=device).permute(
            0, *range(len(size), 0, -1)
        )
        target.masked_fill_(torch.rand(target.shape, device=device) < 0.2, arguments["ignore_index"])
        target[(0,) * target.dim()] = 0
        # Printing a tensor turns torch.func off until its frame dies, and compute-sanitizer keeps frames alive.
        context = f"{x.shape} {x.stride()} {x.dtype} {size} {arguments | {'weight': arguments['weight'] is not None}}"
        ours, exact = (
            partial(interpolate_cross_entropy, target=target, **arguments),
            partial(unfused, target=target, **arguments),
        )
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        poison_next_result(target.numel(), wide.dtype, device)
        loss = ours(x)
        assert loss.dtype == x.dtype
        assert_near(loss, exact(wide), context)
        grad = torch.rand_like(loss) + (30 if arguments["reduction"] == "mean" else 0)
        actual = gradient_of(ours, x, grad)
        assert_near(actual, gradient_of(exact, wide, grad.double()), context, tolerance=3 * TOLERANCE[x.dtype])
        assert_identical(gradient_of(ours, x, grad), actual, context)
        assert_identical(ours(x), loss, context)


@pytest.mark.parametrize("seed", SEEDS)
def test_argmax_picks_the_largest_resized_score(device, seed):
    rng = random.Random(seed)
    for _ in range(CALLS_PER_SEED):
        x, size, arguments = random_scores(rng, device)
        poison_next_result(len(x) * math.prod(size), torch.int64, device)
        labels, resized = interpolate_argmax(x, size, **arguments), reference.interpolate(x, size, **arguments)
        assert labels.is_contiguous()
        # Scores closer than float32 can tell may go either way.
        assert_close(resized.gather(1, labels[:, None])[:, 0], resized.amax(1), atol=2e-6, rtol=0)


def test_argmax_takes_the_first_tie_and_the_first_nan(device):
    nan, inf = math.nan, math.inf
    pixels = torch.tensor(
        [[1, 3, 3, 2], [9, nan, inf, nan], [-inf, -inf, -inf, -inf], [0, inf, inf, 1], [nan, 1, 2, 3]]
    )
    labels = interpolate_argmax(pixels[:, :, None, None].to(device), (3, 5))
    assert torch.equal(labels.cpu(), pixels.argmax(1)[:, None, None].expand(5, 3, 5))


@pytest.fixture
def example(device):
    return torch.randn(2, 5, 6, 7, device=device), torch.randint(5, (2, 24, 21), device=device)


def test_large_logits_do_not_overflow(example):
    x, target = example
    x = (x * 3e4).clamp(-6e4, 6e4).half()
    with torch.autocast(x.device.type, torch.float16):
        loss = interpolate_cross_entropy(x, target)
    assert loss.dtype == torch.float32
    assert_near(loss, unfused(x, target))
    function = partial(interpolate_cross_entropy, target=target, reduction="sum")
    expected = gradient_of(partial(unfused, target=target, reduction="sum"), x.float(), None)
    assert_near(gradient_of(function, x.float(), None), expected, tolerance=1e-3)


def test_a_class_masked_with_minus_infinity(device):
    x, target = torch.randn(2, 3, 4, 4, device=device), torch.randint(1, 3, (2, 4, 4), device=device)
    x[:, 0] = -math.inf
    assert_close(interpolate_cross_entropy(x, target), F.cross_entropy(x, target))
    assert_close(
        *(gradient_of(partial(f, target=target), x, None) for f in (interpolate_cross_entropy, F.cross_entropy))
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_logits_at_the_ends_of_the_range(device, dtype):
    x, target = torch.randn(1, 5, 5, 5, device=device).to(dtype), torch.randint(4, (1, 17, 17), device=device)
    x[:, 4] = torch.finfo(dtype).min
    assert_near(interpolate_cross_entropy(x, target), unfused(x, target))
    assert gradient_of(partial(interpolate_cross_entropy, target=target), x, None).isfinite().all()
    x[:, 4] = torch.finfo(dtype).max
    assert interpolate_cross_entropy(x, torch.full_like(target, 4)) == 0


def test_a_huge_common_offset_keeps_the_softmax_normalised(device):
    x, target = torch.full((1, 4, 4, 4), -1e9, device=device), torch.zeros(1, 4, 4, dtype=torch.int64, device=device)
    grad = gradient_of(partial(interpolate_cross_entropy, target=target, reduction="sum"), x, None)
    assert grad[0, :, 1, 2].tolist() == pytest.approx([-0.75, 0.25, 0.25, 0.25])


def test_nan_logits_show(example):
    x, target = example
    x[0, 2, 3, 3] = math.nan
    assert interpolate_cross_entropy(x, target).isnan()


def test_nothing_to_average(example):
    x, target = example
    for scores, labels in [(x, torch.full_like(target, -100)), (x[:0], target[:0])]:
        assert interpolate_cross_entropy(scores, labels).isnan()
        assert interpolate_cross_entropy(scores, labels, reduction="sum") == 0
        assert (gradient_of(partial(interpolate_cross_entropy, target=labels), scores, None) == 0).all()


def test_narrow_label_dtypes(example):
    x, target = example
    assert_identical(interpolate_cross_entropy(x, target.to(torch.uint8)), interpolate_cross_entropy(x, target))


@pytest.mark.parametrize("label", [5, -1, 2**32, -(2**63)])
def test_on_the_cpu_a_label_out_of_range_is_reported_and_the_next_call_works(label):
    x, target = torch.randn(2, 5, 6, 7), torch.randint(5, (2, 24, 21))
    bad = target.clone()
    bad[1, 17, 3] = label
    with pytest.raises(IndexError, match=f"labels from 0 to 4 or ignore_index -100, got {label}"):
        interpolate_cross_entropy(x, bad)
    assert_near(interpolate_cross_entropy(x, target), unfused(x, target))


@pytest.mark.allocator
def test_the_loss_and_its_gradient_in_a_graph(cuda):
    x, target = torch.randn(2, 5, 6, 7, device=cuda, requires_grad=True), torch.randint(5, (2, 24, 21), device=cuda)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = interpolate_cross_entropy(x, target)
        (grad,) = torch.autograd.grad(loss, x)
    graph.replay()
    assert_near(loss, unfused(x, target))
    assert_near(grad, gradient_of(partial(unfused, target=target), x, None))


@pytest.mark.parametrize(("op", "size"), [("interpolate_cross_entropy", 9), ("cross_entropy", 6)])
def test_on_cuda_a_label_out_of_range_fails_an_assertion_that_names_the_op(cuda, op, size):
    program = f"""
import torch, torch_indexops
x, target = torch.randn(2, 5, 6, 6, device="cuda"), torch.zeros(2, {size}, {size}, dtype=torch.int64, device="cuda")
print(torch_indexops.interpolate_cross_entropy(x, target, weight=x.new_full([5], torch.nan)).item(), flush=True)
target[1, 3:] = 2**40
loss = torch_indexops.interpolate_cross_entropy(x, target)
print("queued", flush=True)
loss.item()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert {"nan", "queued"} <= set(result.stdout.splitlines())
    assert result.stdout.count(f"{op}: expected labels from 0 to 4 or ignore_index -100, got {2**40}") == 1
    assert f'"{op}: a label is neither a class' in result.stderr and "device-side assert" in result.stderr


def test_the_loss_never_waits(cuda, forbid_sync):
    x, target = torch.randn(2, 5, 6, 7, device=cuda, requires_grad=True), torch.randint(5, (2, 24, 21), device=cuda)
    weight = torch.rand(5, device=cuda)
    with forbid_sync():
        interpolate_cross_entropy(x, target, weight=weight, label_smoothing=0.1).backward()
    assert x.grad.isfinite().all()


def test_bad_arguments(example):
    x, target = example
    for error, message, arguments in [
        (NotImplementedError, "linear, bilinear or trilinear", {"mode": "bicubic"}),
        (NotImplementedError, "needs a 5-D input", {"mode": "trilinear"}),
        (ValueError, "reduction", {"reduction": "max"}),
        (RuntimeError, "between 0 and 1", {"label_smoothing": 1.5}),
        (RuntimeError, "each of 5 classes", {"weight": x.new_ones(4)}),
        (RuntimeError, "needs no gradient", {"weight": x.new_ones(5, requires_grad=True)}),
        (RuntimeError, "integer class indices", {"target": target.float()}),
        (ValueError, "batch size", {"target": target[:1]}),
        (ValueError, "spatial axes", {"target": target[:, None]}),
    ]:
        with pytest.raises(error, match=f"interpolate_cross_entropy: .*{message}"):
            interpolate_cross_entropy(**{"input": x, "target": target, **arguments})


def test_forward_mode_says_that_it_is_missing(example):
    x, target = example
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(partial(interpolate_cross_entropy, target=target), (x,), (x,))


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("is_plain", [True, False])
def test_second_derivatives(device, reduction, is_plain):
    x = torch.randn(2, 3, 3, 2, dtype=torch.float64, device=device, requires_grad=True)
    options = {} if is_plain else {"weight": x.new_tensor([0.5, 1, 3]), "label_smoothing": 0.2, "ignore_index": 1}
    target = torch.randint(3, (2, 4, 5), device=device)
    assert torch.autograd.gradgradcheck(
        partial(interpolate_cross_entropy, target=target, reduction=reduction, **options), x
    )


def test_per_example_gradients(example):
    x, target = example
    actual = torch.vmap(torch.func.grad(interpolate_cross_entropy))(x[:, None], target[:, None])
    assert_close(actual[1], gradient_of(partial(interpolate_cross_entropy, target=target[1:]), x[1:], None))


def test_compiles_under_autocast_for_all_sizes(device, fresh_compiler):
    def loss(x, target):
        with torch.autocast(device, torch.bfloat16):
            return interpolate_cross_entropy(x, target, label_smoothing=0.1)

    compiled = torch.compile(loss, fullgraph=True, dynamic=True)
    for shape, size in [((2, 5, 6, 7), (24, 21)), ((3, 4, 9, 8), (20, 31))]:
        x, target = torch.randn(shape, device=device).bfloat16(), torch.randint(4, (shape[0], *size), device=device)
        with torch._dynamo.config.patch(error_on_recompile=True):
            assert_identical(compiled(x.requires_grad_(), target), loss(x, target))
            assert_identical(*(gradient_of(partial(f, target=target), x, None) for f in (compiled, loss)))


@pytest.mark.allocator
def test_extra_memory_is_the_gradient_and_four_floats_per_pixel(cuda):
    x = torch.randn(2, 150, 64, 64, device=cuda).bfloat16().requires_grad_()
    target = torch.randint(150, (2, 256, 256), device=cuda)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    interpolate_cross_entropy(x, target).backward()
    assert torch.cuda.memory_stats()["requested_bytes.all.peak"] - before <= x.nbytes + 17 * target.numel()


def test_more_than_2_to_the_32_elements(large_gpu):
    x = torch.empty(33, 512, 512, 512, dtype=torch.bfloat16, device=large_gpu).normal_()
    target = torch.randint(512, (33, 600, 520), device=large_gpu)
    assert torch.equal(interpolate_argmax(x, 600)[-1:], interpolate_argmax(x[-1:], 600))
    whole, last = (
        gradient_of(partial(interpolate_cross_entropy, target=target[part], reduction="sum"), x[part], None)[-1]
        for part in (slice(None), slice(-1, None))
    )
    assert torch.equal(whole, last)


@pytest.mark.parametrize("align_corners", [None, True])
@pytest.mark.parametrize(
    ("sides", "size"),
    [((2, 2), (4, 4)), ((5, 7), (15, 21)), ((5, 5), (9, 5)), ((9, 8), (3, 5)), ((5,), (15,)), ((3, 3, 3), (9, 5, 7))],
    ids=str,
)
def test_a_class_at_minus_infinity_drops_out(device, sides, size, align_corners):
    arguments = {"mode": ["linear", "bilinear", "trilinear"][len(size) - 1], "align_corners": align_corners}
    kept = torch.randn(2, 5, *sides, device=device)
    x = torch.cat([kept, torch.full_like(kept[:, :1], -math.inf)], 1)
    loss = partial(interpolate_cross_entropy, target=torch.randint(5, (2, *size), device=device), **arguments)
    assert_close(loss(x), loss(kept))
    gradient = gradient_of(loss, x, None)
    assert_close(gradient[:, :5], gradient_of(loss, kept, None))
    assert (gradient[:, 5] == 0).all()
    assert torch.equal(*(interpolate_argmax(scores, size, **arguments) for scores in (x, kept)))
    assert interpolate_cross_entropy(x, torch.full((2, *size), 5, device=device), **arguments) == math.inf


def test_minus_infinity_reaches_only_the_pixels_that_read_it(device):
    x = torch.zeros(1, 2, 3, 3, device=device)
    x[0, 0, 1, 1] = -math.inf
    reads_centre = torch.zeros(1, 5, 5, dtype=torch.int64, device=device)
    reads_centre[0, 1:4, 1:4] = 1
    assert torch.equal(interpolate_argmax(x, 5, align_corners=True), reads_centre)
    losses = interpolate_cross_entropy(x, torch.ones_like(reads_centre), align_corners=True, reduction="none")
    assert_close(losses, (1 - reads_centre) * math.log(2))


def test_hooks_that_round_saved_floats_leave_the_labels_alone(device):
    x = torch.randn(1, 400, 4, 4, device=device).bfloat16().float().requires_grad_()
    target = torch.randint(257, 400, (1, 8, 8), device=device)
    with rounding_saved_tensors():
        loss = interpolate_cross_entropy(x, target)
    assert_identical(*(torch.autograd.grad(y, x)[0] for y in (loss, interpolate_cross_entropy(x, target))))
