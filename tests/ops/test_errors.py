"""Bad calls straight to torch.ops.indexops, which no Python check precedes."""

import math

import pytest
import torch
from calls import SHAPE

import torch_indexops as ops

raw = torch.ops.indexops


def longs(x, *shape):
    return x.new_zeros(shape, dtype=torch.int64)


def loss_backward(x, **replaced):
    target = longs(x, 2, 9, 5)
    loss, notes, divisor = raw.interpolate_cross_entropy_forward(x, target)
    arguments = {"grad_output": loss, "input": x, "target": target, "weight": None, "notes": notes, "divisor": divisor}
    return raw.interpolate_cross_entropy_backward(**arguments | replaced)


BAD_CALLS = [
    (lambda x: raw.interpolate(x, [3]), ValueError, "2 spatial sizes"),
    (lambda x: raw.interpolate(x, [3, -1]), RuntimeError, "greater than 0"),
    (lambda x: raw.interpolate(x[0, 0], []), NotImplementedError, "got 2-D"),
    (lambda x: raw.interpolate(x, [3, 3], "spline"), NotImplementedError, "got 'spline'"),
    (lambda x: raw.interpolate(x, [3, 3], "nearest", True), ValueError, "align_corners needs"),
    (lambda x: raw.interpolate(x, [3, 3], "area", antialias=True), ValueError, "antialias needs"),
    (lambda x: raw.interpolate(x, [3, 3], "lanczos"), ValueError, "needs antialias=True"),
    (lambda x: raw.interpolate(x, [3, 4], scale_factors=[0.5]), ValueError, "2 scale factors"),
    (lambda x: raw.interpolate(x, [3, 4], scale_factors=[0.5, math.nan]), RuntimeError, "positive, finite"),
    (lambda x: raw.interpolate(x, [3, 3], out_dtype=torch.uint8), NotImplementedError, "out_dtype"),
    (lambda x: raw.interpolate_backward(x, [3]), ValueError, "2 spatial sizes"),
    (lambda x: raw.interpolate_backward(x, [3, 0], "area"), RuntimeError, "greater than 0"),
    (lambda x: raw.interpolate_backward(x.byte(), [3, 3]), NotImplementedError, "gradient, got Byte"),
    (lambda x: raw.interpolate_argmax(x, [3]), ValueError, "2 spatial sizes"),
    (lambda x: raw.interpolate_argmax(x[:, :0], [3, 3]), RuntimeError, "at least one channel"),
    (lambda x: raw.interpolate_argmax(x.byte(), [3, 3]), NotImplementedError, "input, got Byte"),
    (lambda x: raw.interpolate_cross_entropy(x, longs(x, 2, 0, 5)), RuntimeError, "greater than 0"),
    (lambda x: raw.interpolate_cross_entropy_forward(x, longs(x, 3, 9, 5)), ValueError, "batch size"),
    (lambda x: raw.interpolate_cross_entropy(x.cpu(), longs(x, 2, 9, 5).cpu() + 4), IndexError, "labels from 0 to 3"),
    (lambda x: loss_backward(x, grad_output=x), RuntimeError, "expected grad_output"),
    (lambda x: loss_backward(x, notes=x.new_zeros(1, 9, 5, 4)), RuntimeError, "expected notes"),
    (lambda x: loss_backward(x, divisor=longs(x)), RuntimeError, "expected divisor"),
    (lambda x: loss_backward(x, weight=x.new_ones(3)), RuntimeError, "each of 4 classes"),
    (lambda x: raw.pixel_shuffle(x, -2), RuntimeError, "positive"),
    (lambda x: raw.pixel_unshuffle(x, 4), RuntimeError, "divisible"),
    (lambda x: raw.masked_fill(x, None, 0), RuntimeError, "bool or uint8 mask"),
    (lambda x: raw.masked_fill.Tensor(x, x > 0, x.new_ones(1)), RuntimeError, "0-dimensional"),
    (lambda x: raw.masked_fill_(x[0], x > 0, 0), RuntimeError, "broadcasts to"),
    (lambda x: raw.masked_fill_backward(x, x), RuntimeError, "bool or uint8 mask"),
    (lambda x: raw.masked_fill_backward(x, x[..., :3] > 0), RuntimeError, "broadcasts with"),
    (lambda x: raw.tril_(x.flatten()), RuntimeError, "at least 2 dimensions"),
    (lambda x: raw.triu.out(x, out=x.to("meta")), RuntimeError, "got Float on meta"),
    (lambda x: raw.triu.out(x, out=x[:1].expand_as(x)), RuntimeError, "do not share memory"),
    (lambda x: raw.nonzero.out(x, out=longs(x, 1).expand(5, 4)), RuntimeError, "do not share memory"),
    (lambda x: raw.nonzero_static(x, size=-1), RuntimeError, "non-negative"),
    (lambda x: raw.nonzero_static.out(x, size=3, out=longs(x, 3, 4).int()), RuntimeError, "dtype Long"),
    (lambda x: raw.nonzero_bounded(x, 3, dtype=torch.int16), RuntimeError, "int32 or int64"),
    (lambda x: raw.nonzero_bounded.out(x, 3, table=longs(x, 3, 4), count=longs(x, 0)), RuntimeError, "one element"),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD_CALLS)
def test_bad_calls_are_refused_and_change_nothing(device, call, error, message):
    x = torch.randn(SHAPE, device=device)
    before = x.clone()
    with pytest.raises(error, match=message):
        call(x)
    assert torch.equal(x, before)


@pytest.mark.parametrize("turned", [False, True])
def test_the_counter_may_lie_beside_the_table_but_not_in_it(device, turned):
    x = torch.eye(3, device=device)
    memory = longs(x, 4, 4).T if turned else longs(x, 4, 4)
    table = memory[1:3, 1:3]
    with pytest.raises(RuntimeError, match="counter outside the table"):
        ops.nonzero_bounded(x, 2, out=(table, table[1, 1]))
    for counter in (memory[0, 1], memory[1, 3], memory[2, 0], memory[3, 2]):
        assert ops.nonzero_bounded(x, 2, out=(table, counter))[1] == 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.interpolate(x, 3, mode=2), "mode to be a str"),
        (lambda x: ops.interpolate(x, 3, out_dtype=6), "out_dtype to be a dtype"),
        (lambda x: ops.interpolate_cross_entropy(x, longs(x, 2, 9, 5), weight=[1] * 4), "weight to be a tensor"),
        (lambda x: ops.nonzero_bounded(x, 3, dtype="int32"), "dtype to be a dtype"),
        (lambda x: ops.nonzero_bounded(x, 3, out=(longs(x, 3, 4),)), "a table and a counter"),
    ],
)
def test_the_functions_name_an_argument_of_the_wrong_type(call, message):
    with pytest.raises(TypeError, match=message):
        call(torch.randn(SHAPE))
