"""Seeded ordinary calls with the switch off and on. Only what docs/differences.md lists may differ."""

import contextlib
import math
import random
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from helpers import (
    CALLS_PER_SEED,
    DTYPES,
    FLOATS,
    SEEDS,
    assert_identical,
    assert_near,
    assert_same_layout,
    random_shape,
    random_tensor,
)
from resize_calls import random_call

import torch_indexops as ops


@dataclass
class Program:
    label: str
    function: Callable
    x: torch.Tensor
    tolerance: float = 0  # "Sums round once and repeat exactly"; 0 asks for the same bits
    resize: dict = field(default_factory=dict)


def resizing(rng, device, dtypes):
    shape, arguments = random_call(rng, pytorch_has_it=rng.random() < 0.9)
    if rng.random() < 0.05:
        arguments["mode"] = rng.choice(["inter-area", "cubic", "bicubic"])
    x = random_tensor(rng, shape, rng.choice(dtypes), device)
    tolerance = 0
    if x.is_floating_point():  # one unit in the last place of a coordinate moves a weight by that much
        coordinates = torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps * (50 + 4 * max(shape[2:]))
        tolerance = coordinates + 8 * torch.finfo(x.dtype).eps
    return Program(f"interpolate {arguments}", partial(F.interpolate, **arguments), x, tolerance, arguments)


def pooling(rng, device, dtypes):
    rank = rng.randint(1, 3)
    shape = [rng.randint(1, 6) for _ in range(rng.randint(1, 2))] + [rng.randint(1, 25) for _ in range(rank)]
    size, dtype = [rng.randint(1, 12) for _ in range(rank)], rng.choice([d for d in dtypes if d in FLOATS])
    function = partial(getattr(F, f"adaptive_avg_pool{rank}d"), output_size=size)
    return Program(f"pool {size}", function, random_tensor(rng, shape, dtype, device), 30 * torch.finfo(dtype).eps)


def indexing(rng, device, dtypes):
    shape, k, factor = random_shape(rng, min_rank=1), rng.randint(-9, 9), rng.randint(1, 3)
    mask = random_tensor(rng, shape[rng.randrange(len(shape)) :], torch.bool, device)
    value = rng.choice([2, -1e9, 0.5, math.inf, torch.tensor(3), torch.tensor(-1e9, device=device)])
    functions = {
        "masked_fill": lambda x: x.masked_fill(mask, value),
        "masked_fill_": lambda x: x.clone().masked_fill_(mask, value),
        "triu": lambda x: x.triu(k),
        "tril_": lambda x: x.clone().tril_(k),
        "tril out": lambda x: torch.tril(x.detach(), k, out=x.new_empty(0)),
        "pixel_shuffle": lambda x: F.pixel_shuffle(x, factor),
        "pixel_unshuffle": lambda x: F.pixel_unshuffle(x, factor),
        "nonzero": torch.nonzero,
        "nonzero_static": lambda x: torch.nonzero_static(x, size=k),
        "boolean index": lambda x: x[..., mask],
    }
    name = rng.choice(sorted(functions))
    if "shuffle" in name:
        shape = [rng.randint(1, 3), 36, 6 * rng.randint(1, 3), rng.choice([5, 6, 12, 18])]
    return Program(
        f"{name} {k} {factor} {value}", functions[name], random_tensor(rng, shape, rng.choice(dtypes), device)
    )


def draw(rng, device, dtypes=(*FLOATS, *FLOATS, *DTYPES)):
    return rng.choice([resizing, resizing, pooling, indexing, indexing])(rng, device, dtypes)


def result_and_gradient(function, x):
    """The gradient of the result's squared norm, in PyTorch's terms "y.backward(y)"."""
    x = x.detach().requires_grad_(x.dtype in (torch.float32, torch.float64))
    y = function(x)
    return y, torch.autograd.grad(y, x, y.detach())[0] if y.requires_grad and y.isfinite().all() else None


def outcome(program):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return result_and_gradient(program.function, program.x)
    except Exception as error:
        return error


# Under "Calls that PyTorch refuses".
LIFTED_REFUSALS = [
    "not implemented for",
    "deterministic implementation",
    "shared memory",
    "no derivative",
    "Could not run",
]


def assert_same(program, off, on):
    x, arguments = program.x, program.resize
    context = f"{program.label} on {x.shape} {x.stride()} {x.dtype}"
    if isinstance(off, Exception):
        if not any(words in str(off) for words in LIFTED_REFUSALS):
            assert (type(on), str(on)) == (type(off), str(off)), context
        return
    assert not isinstance(on, Exception), f"{context}: {on!r}"
    assert_same_layout(on[0], off[0], context)
    smooths = arguments.get("mode") in ("bilinear", "bicubic", "lanczos")
    if x.is_cpu and smooths and off[0].shape[-1] == 1 and (arguments.get("antialias") or x.dtype == torch.uint8):
        return  # "Results one pixel wide on the CPU"
    is_nearest = "nearest" in arguments.get("mode", "")
    if program.tolerance and not is_nearest:
        assert_near(on[0], off[0], context, tolerance=program.tolerance)
    else:
        assert_identical(on[0], off[0], context)
    assert (on[1] is None) == (off[1] is None), context
    if off[1] is not None:
        assert_same_layout(on[1], off[1], f"gradient of {context}")
        # "Backward is the exact transpose of forward", which PyTorch's is not where a shortcut or an index differs.
        keeps_an_axis = any(n == m for n, m in zip(x.shape[2:], off[0].shape[2:], strict=False))
        if is_nearest or (arguments.get("scale_factor") and keeps_an_axis):
            assert_near((x.double() * on[1]).sum(), on[0].double().square().sum(), context, tolerance=1e-4)
        else:
            assert_near(on[1], off[1], f"gradient of {context}", tolerance=100 * program.tolerance or 1e-6)


def in_another_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


@pytest.mark.parametrize("setting", ["eager", "thread", "deterministic", "autocast"])
@pytest.mark.parametrize("seed", SEEDS)
def test_eager_calls(device, seed, setting, request):
    rng = random.Random(f"{seed} {setting}")
    programs = [draw(rng, device) for _ in range(2 * CALLS_PER_SEED)]
    if setting == "deterministic":
        request.getfixturevalue("deterministic")

    def run_all():
        with torch.autocast(device, torch.bfloat16) if setting == "autocast" else contextlib.nullcontext():
            return [outcome(program) for program in programs]

    run = partial(in_another_thread, run_all) if setting == "thread" else run_all
    off, on = run(), []
    with ops.enabled():
        assert len(ops.explain(lambda: on.extend(run())).kernels) > len(programs) / 2
    for arguments in zip(programs, off, on, strict=True):
        assert_same(*arguments)


@pytest.mark.parametrize("setting", ["this thread", "thread", "deterministic"])
def test_compiled_calls(device, setting, fresh_compiler, request):
    """Under "Compiled resizes follow eager PyTorch": so the values are eager's, and the layouts Inductor's."""
    if setting == "deterministic":
        request.getfixturevalue("deterministic")
    rng, programs = random.Random(f"{len(SEEDS)} {setting}"), []
    while len(programs) < 8:
        program = rng.choice([resizing, resizing, resizing, pooling])(rng, device, [torch.float32])
        if not isinstance(outcome(program), Exception):
            programs.append(program)

    def run_all():
        inputs = [program.x.detach().requires_grad_() for program in programs]
        compiled = torch.compile(lambda xs: [p.function(x) for p, x in zip(programs, xs, strict=True)], fullgraph=True)
        results = compiled(inputs)
        return list(zip(results, torch.autograd.grad(results, inputs, [y.detach() for y in results]), strict=True))

    eager, on = [outcome(program) for program in programs], []
    with ops.enabled():
        run = partial(in_another_thread, run_all) if setting == "thread" else run_all
        assert len(ops.explain(lambda: on.extend(run())).kernels) >= len(programs) / 2
    for program, expected, actual in zip(programs, eager, on, strict=True):
        # Inductor has layouts of its own, with and without the switch.
        assert_same(program, expected, [torch.empty_like(e).copy_(a) for e, a in zip(expected, actual, strict=True)])
