"""The modes that PyTorch lacks, or has only in part: inter-area, cubic and tricubic."""

import random
from functools import partial

import pytest
import reference
import torch
import torch.nn.functional as F
from helpers import CALLS_PER_SEED, SEEDS, assert_identical, assert_near, assert_same_layout, gradient_of, random_tensor
from torch.testing import assert_close

import torch_indexops as ops
from torch_indexops import interpolate

needs_inter_area = pytest.mark.skipif(
    not hasattr(torch.ops.aten, "_upsample_inter_area2d"), reason="needs a later PyTorch"
)


@pytest.mark.parametrize(
    ("size", "expected"),
    [((1, 2), [[8, 32]]), ((1, 7), [[0, 6, 12, 20, 28, 34, 40]]), ((2, 2), [[6, 28]] * 2)],
    ids=["shrinks", "grows", "grows along the other axis"],
)
def test_inter_area_gives_opencvs_values(device, size, expected):
    x = torch.tensor([[[[0.0, 10, 20, 30, 40]]]], device=device)
    assert_close(interpolate(x, size, mode="inter-area")[0, 0], x.new_tensor(expected))


@needs_inter_area
@pytest.mark.parametrize("seed", SEEDS)
def test_inter_area_equals_pytorchs(device, seed):
    rng = random.Random(seed)
    for _ in range(2 * CALLS_PER_SEED):
        shape = [rng.randint(1, 2), rng.choice([1, 3, 8]), rng.randint(10, 60), rng.choice([rng.randint(10, 60), 1999])]
        scales = [rng.choice([0.5, 1, 1.02, rng.uniform(0.1, 1), rng.uniform(0.1, 1), rng.uniform(1, 3)]) for _ in "hw"]
        size = [rng.choice([1, int(n * scale)]) for n, scale in zip(shape[2:], scales, strict=True)]
        arguments = rng.choice([{"scale_factor": scales}, {"size": size}]) | {"mode": "inter-area"}
        x = random_tensor(rng, shape, rng.choice([torch.float32, torch.float64, torch.uint8]), "cpu")
        context = f"{shape} {x.stride()} {x.dtype} {arguments}"
        actual, expected = interpolate(x.to(device), **arguments).cpu(), F.interpolate(x, **arguments)
        if device == "cpu":
            assert_same_layout(actual, expected, context)
        if x.is_floating_point():
            assert_near(actual, expected, context, tolerance=3e-6)
        elif device == "cpu":
            assert_identical(actual, expected, context)


@needs_inter_area
def test_the_switch_routes_inter_area(device):
    x, resize = torch.randn(2, 3, 9, 8), partial(F.interpolate, size=(5, 3), mode="inter-area")
    expected = resize(x)
    with ops.enabled():
        assert ops.explain(resize, x.to(device)).kernels
        assert_close(resize(x.to(device)).cpu(), expected)


@pytest.mark.parametrize("options", [{}, {"align_corners": True}, {"antialias": True}], ids=str)
@pytest.mark.parametrize("size", [(13, 4, 17), (3, 9, 5)], ids=str)
def test_cubic_and_tricubic_are_pytorchs_bicubic_along_each_axis(device, size, options):
    def by_bicubic(x, sizes):
        for axis, length in enumerate(sizes, 2):
            rows = x.movedim(axis, -1)
            resized = F.interpolate(rows.reshape(-1, 1, 1, rows.shape[-1]), (1, length), mode="bicubic", **options)
            x = resized.view(*rows.shape[:-1], length).movedim(-1, axis)
        return x

    volume = torch.randn(2, 3, 7, 6, 11, dtype=torch.float64, device=device)
    for x, sizes, mode in [(volume, size, "tricubic"), (volume[:, :, 0, 0], size[2:], "cubic")]:
        ours, theirs = partial(interpolate, size=sizes, mode=mode, **options), partial(by_bicubic, sizes=sizes)
        assert_close(ours(x), theirs(x))
        assert_close(gradient_of(ours, x, theirs(x)), gradient_of(theirs, x, theirs(x)))


def test_a_long_cubic_signal(device):
    x = torch.randn(1, 2, 50_000, device=device)
    ours, exact = (partial(f, size=131_071, mode="cubic") for f in (interpolate, reference.resize_long_rows))
    assert_near(ours(x), exact(x))
    assert_near(gradient_of(ours, x, ours(x)), gradient_of(exact, x.double(), ours(x).double()))
    assert (ours(torch.ones_like(x)) == 1).all()
