"""F.cross_entropy under the switch, eager and compiled."""

import copy
import io
import math
import random
from functools import partial

import pytest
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
    random_tensor,
    rounding_saved_tensors,
)
from torch import func, nn
from torch._dynamo.utils import counters
from torch._inductor.utils import fresh_cache
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import torch_indexops as ops


def runs_ours(function, *arguments):
    return any("loss" in kernel for kernel in ops.explain(function, *arguments).kernels)


@pytest.fixture
def example(device):
    target = torch.randint(5, (2, 6, 7), device=device)
    return torch.randn(2, 5, 6, 7, dtype=torch.float64, device=device), target.masked_fill(target == 3, -100)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_calls_match_float64_pytorch_and_repeat(device, seed):
    rng = random.Random(seed)
    for _ in range(CALLS_PER_SEED):
        rank, classes = rng.choice([1, 2, 2, 2, 3, 4]), rng.choice([1, 2, 3, 9, 17, 33, 64, 65, 150, 171, 256])
        size = [log_uniform(rng, (200_000 // classes) ** (1 / rank)) for _ in range(rank)]
        x = random_tensor(rng, [rng.randint(1, 3), classes, *size], rng.choice(FLOATS), device)
        options = {
            "ignore_index": rng.choice([-100, 255, classes // 2 or 255]),
            "reduction": rng.choice(["mean", "none", "sum" if x.dtype != torch.float16 else "mean"]),
            "label_smoothing": rng.choice([0.0, 0.0, 0.2, 1.0]),
        }
        context = f"{x.shape} {x.stride()} {x.dtype} {options}"
        weight = rng.choice([None, (torch.rand(classes, device=device) + 0.1).to(x.dtype)])
        target = torch.randint(classes, [*size[::-1], x.shape[0]], device=device).permute(*range(rank, -1, -1))
        target.masked_fill_(torch.rand(target.shape, device=device) < 0.2, options["ignore_index"])
        target[(0,) * target.dim()] = 0
        loss_of = partial(F.cross_entropy, target=target, weight=weight, **options)
        exact = partial(loss_of, weight=weight if weight is None else weight.double())
        plain = loss_of(x)
        grad = torch.rand_like(plain) + (30 if options["reduction"] == "mean" else 0)
        expected, expected_gradient = exact(x.double()), gradient_of(exact, x.double(), grad.double())
        with ops.enabled():
            assert runs_ours(loss_of, x) == (math.prod(size) >= 32), context
            if math.prod(size) < 32:
                continue
            loss, gradient = loss_of(x), gradient_of(loss_of, x, grad)
            assert_identical(loss_of(x.detach().requires_grad_()), loss, context)
            assert_identical(gradient_of(loss_of, x, grad), gradient, context)
        assert_same_layout(loss, plain, context)
        assert_same_layout(gradient, gradient_of(loss_of, x, grad), context)
        assert_near(loss, expected, context)
        assert_near(gradient, expected_gradient, context, tolerance=3 * TOLERANCE[x.dtype])


def changed_in_place(x, target):
    x = x.clone().requires_grad_()
    logits = x * 2
    loss = F.cross_entropy(logits, target)
    logits.mul_(-3)
    logits.data.add_(1)
    return torch.autograd.grad(loss + logits.sin().sum(), x)


def with_hooks(x, target):
    seen, logits = [], x.contiguous(memory_format=torch.channels_last).requires_grad_() * 2
    logits.register_hook(lambda grad: seen.append(grad.view(-1).clone()))
    logits.retain_grad()
    loss = nn.CrossEntropyLoss()(logits, target)
    loss.register_hook(lambda grad: grad * 3)
    loss.backward(retain_graph=True)
    loss.backward()
    return seen, logits.grad


def with_rounding_hooks(x, target):
    x = x.repeat(1, 80, 1, 1).requires_grad_()
    with rounding_saved_tensors():
        loss = F.cross_entropy(x, target.abs() % 5 + 391)
    return torch.autograd.grad(loss, x)


def checkpointed_with_a_mode_on_one_pass(x, target):
    x = x.clone().requires_grad_()
    with FlopCounterMode(display=False):
        loss = checkpoint(lambda x: F.cross_entropy(x * 2, target), x, use_reentrant=False)
    return torch.autograd.grad(loss, x)


def strided_target_changes_after_the_loss(x, target):
    x, labels = x.flatten(2).clone().requires_grad_(), target.flatten(1).repeat(1, 2)
    loss = F.cross_entropy(x, labels[:, : x.shape[2]])
    labels.zero_()
    return torch.autograd.grad(loss, x)


def third_derivative(x, target):
    x = x.clone().requires_grad_()
    logits = x * x
    y = F.cross_entropy(logits, target, x.new_tensor([1, 2, 3, 4, 5]), label_smoothing=0.1).square()
    logits.zero_()
    for _ in range(3):
        (grad,) = torch.autograd.grad(y, x, create_graph=True)
        y = grad.square().sum()
    return grad


def in_forward_mode(x, target):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(F.cross_entropy(forward_ad.make_dual(x, x.cos()), target)).tangent


def with_a_dual_upstream_gradient(x, target):
    x = x.clone().requires_grad_()
    with forward_ad.dual_level():
        scale = forward_ad.make_dual(x.new_tensor(2), x.new_tensor(5))
        return forward_ad.unpack_dual(torch.autograd.grad(F.cross_entropy(x, target) * scale, x)[0]).tangent


def under(mode):
    def run(x, target):
        with mode():
            return F.cross_entropy(x, target)

    return run


def under_autocast(x, target):
    x = x.bfloat16().requires_grad_()
    with torch.autocast(x.device.type, torch.bfloat16):
        loss = F.cross_entropy(x, target, torch.ones(5, device=x.device))
    assert loss.dtype == torch.float32
    return loss.bfloat16(), torch.autograd.grad(loss, x)[0].sum(0).abs().max().round(decimals=1)


def loss_for(target, **options):
    return lambda x: F.cross_entropy(x, target, **options)


PROGRAMS = {
    changed_in_place: True,
    with_hooks: True,
    third_derivative: True,
    with_a_dual_upstream_gradient: True,
    under_autocast: True,
    under(torch.inference_mode): True,
    strided_target_changes_after_the_loss: True,
    lambda x, y: torch.autograd.functional.hessian(loss_for(y[:1]), x[:1], vectorize=True): True,
    lambda x, y: torch.autograd.functional.jacobian(loss_for(y, reduction="none"), x, vectorize=True): True,
    lambda x, y: torch.autograd.functional.hvp(loss_for(y), x, x.cos()): True,
    lambda x, y: gradient_of(loss_for(y * 0 - 100), x, None): True,
    lambda x, y: gradient_of(loss_for(y), x.index_fill(1, y.new_tensor([3]), -math.inf), None): True,
    with_rounding_hooks: False,
    checkpointed_with_a_mode_on_one_pass: False,
    in_forward_mode: False,
    under(partial(FlopCounterMode, display=False)): False,
    lambda x, y: func.hessian(loss_for(y))(x): False,
    lambda x, y: func.vmap(func.grad(F.cross_entropy))(x[:, None], y[:, None]): False,
    lambda x, y: func.functionalize(loss_for(y))(x): True,
    lambda x, y: F.cross_entropy(x, x.softmax(1)): False,
    lambda x, y: F.cross_entropy(x[..., 0, 0], y[:, 0, 0].abs() % 5): False,
    lambda x, y: F.cross_entropy(x[:0], y[:0], reduction="sum"): False,
    lambda x, y: F.cross_entropy(x, y, label_smoothing=-0.5): False,
    lambda x, y: F.cross_entropy(x.to("meta"), y.to("meta")): False,
}


@pytest.mark.parametrize(("program", "is_ours"), PROGRAMS.items(), ids=range(len(PROGRAMS)))
def test_what_worked_keeps_working(example, program, is_ours):
    expected = program(*example)
    with ops.enabled():
        assert_close(program(*example), expected)
        assert runs_ours(program, *example) == is_ours


def test_errors_stay_pytorchs(example):
    x, target = example
    calls = [(x, target[:, 1:]), (x, target[1:]), (x, target.int()), (x, target, x.new_ones(4)), (x.long(), target)]
    calls += [(x, target, x.new_ones(5).float()), (x, target, x.new_ones(5, requires_grad=True))]
    for arguments in [*calls, (x.cpu(), target.cpu() + 3)]:
        with pytest.raises(Exception) as expected:
            F.cross_entropy(*arguments)
        with ops.enabled(), pytest.raises(expected.type) as actual:
            F.cross_entropy(*arguments)
        assert str(actual.value) == str(expected.value)


def test_even_tiny_images_train_in_deterministic_mode_without_waiting(cuda, deterministic, forbid_sync):
    x, target = torch.randn(2, 5, 2, 3, device=cuda, requires_grad=True), torch.randint(5, (2, 2, 3), device=cuda)
    with ops.enabled(), forbid_sync():
        F.cross_entropy(x, target).backward()
    assert x.grad.isfinite().all()


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
def test_more_than_2_to_the_32_logits(large_gpu, memory_format):
    x = torch.empty(65, 64, 1024, 1024, dtype=torch.bfloat16, device=large_gpu, memory_format=memory_format).normal_()
    target = torch.randint(64, (65, 1024, 1024), device=large_gpu)
    with ops.enabled():
        losses = F.cross_entropy(x.requires_grad_(), target, reduction="none")
        (gradient,) = torch.autograd.grad(losses.sum(), x)
    last = partial(F.cross_entropy, target=target[-1:], reduction="none")
    assert_near(losses[-1:], last(x[-1:].float()))
    assert_near(gradient[-1:], gradient_of(lambda x: last(x).sum(), x[-1:].float(), None))


def bilinear(x, **arguments):
    return F.interpolate(x, **arguments or {"size": (12, 17)}, mode="bilinear")


def input_changes_before_the_loss(x, target):
    features = x * 2
    logits = bilinear(features)
    features.add_(x.sin())
    return F.cross_entropy(logits, target) + features.mean()


def resized_under_autocast(x, target):
    with torch.autocast(x.device.type, torch.bfloat16):
        logits = bilinear(x)
    return F.cross_entropy(logits, target) * logits.shape[1]


def logits_are_used_again(x, target):
    logits = bilinear(x)
    return F.cross_entropy(logits, target) + logits.square().mean()


WEIGHT = [1, 2, 0.5, 3, 1]
COMPILED = {
    lambda x, y: nn.functional.cross_entropy(input=bilinear(x), target=y): True,
    lambda x, y: F.cross_entropy(
        bilinear(x.double()).float().to(torch.float64), y, x.new_tensor(WEIGHT).double()
    ): True,
    lambda x, y: F.cross_entropy(bilinear(x, scale_factor=(2.1, 2.5)), y, ignore_index=2, label_smoothing=0.1): True,
    lambda x, y: F.cross_entropy(F.interpolate(x[:, :, 0], 17, mode="linear"), y[:, 0], reduction="none").sum(): True,
    input_changes_before_the_loss: True,
    resized_under_autocast: True,
    lambda x, y: F.cross_entropy(bilinear(x).type_as(x), y): True,
    logits_are_used_again: False,
    lambda x, y: F.cross_entropy(F.interpolate(x, (12, 17), mode="bicubic"), y): False,
    lambda x, y: F.cross_entropy(bilinear(x), F.one_hot(y, 5).movedim(-1, 1).float()): False,
}


def test_a_compiled_resize_and_loss_fuse(device, fresh_compiler):
    x, target = torch.randn(2, 5, 6, 7, device=device), torch.randint(5, (2, 12, 17), device=device)

    def step(run):
        inputs = [x.clone().requires_grad_() for _ in COMPILED]
        losses = run(inputs)
        return losses, torch.autograd.grad(losses, inputs)

    def run(inputs):
        return [program(x, target) for program, x in zip(programs, inputs, strict=True)]

    programs = list(COMPILED)
    expected, compiled = step(run), torch.compile(run, fullgraph=True)
    with ops.enabled():
        assert_close(step(compiled), expected, atol=2e-5, rtol=1e-5)
        kernels = ops.explain(step, compiled).kernels
    assert sum("resize_loss" in kernel for kernel in kernels) == 2 * sum(COMPILED.values())
    assert sum("loss" not in kernel for kernel in kernels) == 4  # three gradients, and the forward of bicubic


def test_what_changes_the_logits_or_the_saved_labels_is_not_fused(device, fresh_compiler):
    x, target = torch.randn(2, 5, 6, 7, device=device), torch.randint(5, (2, 12, 17), device=device)

    def truncated(x):
        return F.cross_entropy(bilinear(x).to(torch.int32).float(), target)

    with ops.enabled():
        assert_close(torch.compile(truncated)(x), truncated(x))
        with rounding_saved_tensors():
            assert not runs_ours(torch.compile(lambda x: F.cross_entropy(bilinear(x), target)), x.requires_grad_())


def test_a_fused_graph_comes_from_the_cache_and_reports_no_refusal(fresh_compiler):
    x, target = torch.randn(2, 5, 6, 7, requires_grad=True), torch.randint(5, (2, 12, 17))
    with ops.enabled(), ops.report(io.StringIO()) as report, fresh_cache():
        counters.clear()
        for _ in range(2):
            torch.compiler.reset()
            torch.compile(lambda x: F.cross_entropy(bilinear(x), target))(x).backward()
    assert counters["aot_autograd"]["autograd_cache_hit"] == 1
    assert {row.op for row in report.rows} == {"interpolate_cross_entropy", "interpolate_cross_entropy_backward"}


@pytest.mark.parametrize("route", ["dynamic", "exported", "left out"])
def test_a_compiled_module_fuses(device, route, fresh_compiler):
    class Head(nn.Module):
        def __init__(self):
            super().__init__()
            self.criterion = nn.CrossEntropyLoss(ignore_index=255)

        def forward(self, x, target):
            return self.criterion(F.interpolate(x, target.shape[-2:], mode="bilinear").float(), target)

    x = torch.randn(2, 5, 6, 7, device=device).half().requires_grad_()
    target = torch.randint(5, (2, 12, 17), device=device)
    expected = Head()(x.float(), target)
    module = torch.export.export(Head(), (x, target)).module() if route == "exported" else Head()
    with ops.enabled(cross_entropy=route != "left out"):
        compiled = torch.compile(module, dynamic=route == "dynamic", fullgraph=True)
        assert_close(compiled(x, target), expected, atol=1e-3, rtol=0)
        assert runs_ours(compiled, x, target) == (route != "left out")


def test_a_segmenter_learns_the_same(device):
    images = F.interpolate(torch.randn(16, 3, 4, 4, device=device), 24, mode="bicubic")
    labels = images.argmax(1).masked_fill(images[:, 0].abs() < 0.05, 255)
    start = nn.Sequential(
        nn.Conv2d(3, 8, 4, 4), nn.GELU(), nn.Conv2d(8, 3, 3, padding=1), nn.Upsample(24, mode="bilinear")
    ).to(device)

    def train():
        model, criterion = copy.deepcopy(start), nn.CrossEntropyLoss(ignore_index=255)
        optimizer, losses = torch.optim.Adam(model.parameters(), 0.01), []
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 300)  # so that the last loss is a settled one
        for _ in range(300):
            optimizer.zero_grad()
            losses.append(criterion(model(images), labels))
            losses[-1].backward()
            optimizer.step()
            schedule.step()
        return losses[0].item(), losses[-1].item()

    first, expected = train()
    with ops.enabled():
        assert runs_ours(F.cross_entropy, start(images), labels.clamp(max=2))
        assert train()[1] == pytest.approx(expected, rel=0.01)
    assert expected < first / 4
