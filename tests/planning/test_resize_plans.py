"""The CUDA plans of random problems, for several cards. None of this needs a GPU."""

import functools
import math
import random
import subprocess
from collections import Counter

import pytest
import torch
from helpers import CALLS_PER_SEED, FLOATS, LAYOUTS, SEEDS, log_uniform, random_shape, with_layout
from resize_calls import random_call

from torch_indexops import interpolate
from torch_indexops._build.loader import extension
from torch_indexops._tools import planning

# A slice of a partitioned card, then sm_75, sm_80, sm_86, sm_89, sm_90, sm_100 and sm_120.
MULTIPROCESSORS = [14, 40, 108, 82, 128, 132, 148, 170]
MAX_SHARED_BYTES = 48 * 1024  # on every one of them, without an opt-in


@functools.cache
def symbols():
    return subprocess.check_output(["nm", "--demangle", extension.__file__], text=True)


@functools.cache
def is_compiled(instance):
    has_cuda = "build_tap_tables_kernel" in symbols()
    return not has_cuda or f"::{instance}(" in symbols()


def assert_sound(step, context):
    context = f"{step} for {context}"
    if step.kernel == "copy":
        assert step.scratch_bytes > 0, context
        return
    assert is_compiled(step.instance), context
    assert 0 < step.threads <= 256 and step.shared_bytes <= MAX_SHARED_BYTES, context
    assert step.blocks == math.prod(cut.tiles for cut in step.cuts), context
    assert step.tap_need <= step.tap_room, context
    for cut in step.cuts:
        assert (cut.tiles - 1) * cut.tile < cut.size <= cut.tiles * cut.tile, context
        assert cut.source_need <= cut.source_room, context


def meta_tensor(rng, shape, dtype):
    return with_layout(torch.empty(shape, dtype=dtype, device="meta"), rng.choice(LAYOUTS), rng)


def random_problem(rng):
    """Arguments of resize_steps, with batches and long axes that no test could afford to run."""
    shape, arguments = random_call(rng)
    shape[0] *= rng.choice([1, log_uniform(rng, 3000)])
    sizes = list(interpolate(torch.empty(shape, device="meta"), **arguments).shape[2:])
    scales = None if arguments.get("recompute_scale_factor") else arguments.get("scale_factor")
    if rng.random() < 0.1:
        shape[:2], scales = [rng.randint(1, 4), rng.randint(1, 4)], None
        shape[-1], sizes[-1] = (rng.choice([n, rng.randint(60_000, 90_000)]) for n in (shape[-1], sizes[-1]))
    options = (arguments["mode"], bool(arguments.get("align_corners")), scales, bool(arguments.get("antialias")))
    backward, dtype = rng.random() < 0.5, rng.choice(FLOATS)
    if backward:
        source = meta_tensor(rng, [*shape[:2], *sizes], dtype)
        target = torch.ops.indexops.interpolate_backward(source, shape[2:], *options)
    else:
        source = meta_tensor(rng, shape, rng.choice([dtype, dtype, dtype, torch.uint8]))
        out_dtype = torch.float32 if rng.random() < 0.2 and source.dtype != torch.float64 else None
        target = torch.ops.indexops.interpolate(source, sizes, *options, out_dtype)
    return (source, target, *options), {"backward": backward, "multiprocessors": rng.choice(MULTIPROCESSORS)}


@pytest.mark.parametrize("forced", ["", *planning.KERNELS])
def test_plans_fit_cover_and_exist(forced):
    rng, kernels = random.Random(forced), Counter()
    with planning.steered(force=forced):
        for _ in range(len(SEEDS) * 8 * CALLS_PER_SEED):
            arguments, keywords = random_problem(rng)
            source, target, *options = arguments
            context = f"{source.shape} {source.stride()} {source.dtype} to {target.shape} {options} {keywords}"
            steps = planning.resize_steps(*arguments, **keywords)
            for step in steps:
                assert_sound(step, context)
                assert (step.scratch_bytes == 0) == (step is steps[-1]), context
            kernels.update(step.kernel for step in steps)
    assert kernels.keys() >= ({forced} if forced else {"copy", *planning.KERNELS}), kernels


@pytest.mark.parametrize("disabled", planning.SPECIALISED_KERNELS)
def test_a_disabled_kernel_gets_nothing(disabled):
    rng, replaced = random.Random(0), 0
    for _ in range(100 * CALLS_PER_SEED):
        arguments, keywords = random_problem(rng)
        if disabled in [step.kernel for step in planning.resize_steps(*arguments, **keywords)]:
            with planning.steered(disable=disabled):
                kernels = [step.kernel for step in planning.resize_steps(*arguments, **keywords)]
            assert kernels and disabled not in kernels
            if (replaced := replaced + 1) == 5:
                break
    assert replaced == 5


def test_the_rare_inputs_with_two_readers_have_room():
    grad, x = (torch.empty(1, 1, *size, dtype=torch.float64, device="meta") for size in [(2, 9, 7), (2001, 10, 8)])
    (step,) = planning.resize_steps(grad, x, "inter-area", backward=True, multiprocessors=132)
    assert (step.tap_room, step.tap_need) == (4, 4)


def test_a_larger_card_gets_more_blocks():
    x = torch.empty(1, 4, 200, 300, device="meta")
    for size in (150, 500):
        y = interpolate(x, size, mode="bilinear", antialias=True)
        small, large = (planning.resize_steps(x, y, "bilinear", antialias=True, multiprocessors=n) for n in (1, 170))
        assert small[0].blocks < large[0].blocks


def test_tuned_values_reach_the_plan():
    x = torch.empty(8, 16, 400, 300, device="meta")
    y = interpolate(x, 77, mode="bilinear", antialias=True)
    plan = functools.partial(planning.resize_steps, x, y, "bilinear", antialias=True, multiprocessors=132)
    before = planning.tuning()
    try:
        planning.set_tuning({f"{plan()[0].tuning}.threads": 64})
        assert plan()[0].threads == 64
    finally:
        planning.set_tuning(before)


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "nearest-exact"])
def test_cuda_copies_where_a_scale_keeps_the_size_except_with_antialias(mode):
    x = torch.empty(1, 3, 10, 10, device="meta")
    assert planning.resize_steps(x, x, mode, False, [1.05, 1.05], multiprocessors=132) == []
    assert planning.resize_steps(x, x, "bilinear", False, [1.05, 1.05], True, multiprocessors=132)


@pytest.mark.parametrize("seed", SEEDS)
def test_transposes_fit_cover_and_exist(seed):
    rng, planned = random.Random(seed), 0
    for _ in range(100 * CALLS_PER_SEED):
        shape = [rng.choice([1, 50]), *random_shape(rng, min_rank=2, empty=False)]
        x = meta_tensor(rng, shape, rng.choice([torch.uint8, *FLOATS, torch.complex128]))
        for step in planning.transpose_steps(x, multiprocessors=rng.choice(MULTIPROCESSORS)):
            assert_sound(step, f"{shape} {x.stride()} {x.dtype}")
            planned += 1
    assert planned >= 2 * CALLS_PER_SEED
