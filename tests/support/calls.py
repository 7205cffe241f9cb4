"""One call of every op beside its PyTorch equivalent, for the tests of behaviour that all ops share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pytest
import torch
import torch.nn.functional as F

import torch_indexops as ops

SHAPE = (2, 4, 6, 8)


@dataclass
class Call:
    name: str
    ours: Callable
    pytorch: Callable
    differentiable: bool = True
    transforms: bool = True  # whether PyTorch has it right in forward mode and under all of torch.func


def stripes(x):
    return torch.arange(x.shape[-1], device=x.device) % 3 == 0


def resize(name, **arguments):
    return Call(name, partial(ops.interpolate, **arguments), partial(F.interpolate, **arguments))


def sampled(function):
    """At points that depend on the input too."""
    return lambda x: function(x, x[:, :2, 1:, 2:].movedim(1, -1).sin(), "bicubic", "border", False)


def attend(x):
    """Four pixels of six heads, and a query for each."""
    locations, weights = x[..., :4].unflatten(-1, (1, 2, 2)).sigmoid(), x[..., None, 4:6]
    return ops.deformable_attention(x, [(2, 2)], locations, weights)


def scattered(x, mask, source):
    """PyTorch's masked_scatter has no rule for vmap."""
    ranks = mask.expand_as(x).flatten().cumsum(0).view(x.shape) - 1
    return torch.where(mask, source.flatten()[ranks], x)


def first_rows(x):
    rows = x.flatten(0, -2)
    ranks = torch.where(rows[:, 0] > 0, (rows[:, 0] > 0).cumsum(0) - 1, -1)
    return ((torch.arange(25, device=x.device)[:, None] == ranks)[..., None] * rows).sum(1)


def first_hits(x):
    return torch.nonzero_static(x > 0.5, size=20)


CALLS = [
    resize("nearest", scale_factor=2),
    resize("bilinear", scale_factor=1.5, mode="bilinear"),
    resize("antialias", size=(5, 3), mode="bicubic", antialias=True),
    resize("area", size=(3, 2), mode="area"),
    Call("grid_sample", sampled(ops.grid_sample), sampled(F.grid_sample), transforms=False),
    Call("pixel_shuffle", lambda x: ops.pixel_shuffle(x, 2), lambda x: F.pixel_shuffle(x, 2)),
    Call("pixel_unshuffle", lambda x: ops.pixel_unshuffle(x, 2), lambda x: F.pixel_unshuffle(x, 2)),
    Call("triu", lambda x: ops.triu(x, 1), lambda x: x.triu(1)),
    Call("tril", lambda x: ops.tril(x, x.shape[-1] - 7), lambda x: x.tril(x.shape[-1] - 7)),
    Call("triu_", lambda x: ops.triu_(x * 2, -1), lambda x: (x * 2).triu_(-1)),
    Call("tril_", lambda x: ops.tril_(x * 2), lambda x: (x * 2).tril_()),
    Call("masked_fill", lambda x: ops.masked_fill(x, stripes(x), 3), lambda x: x.masked_fill(stripes(x), 3)),
    Call("masked_fill_", lambda x: ops.masked_fill_(x * 2, x > 0, 3), lambda x: (x * 2).masked_fill_(x > 0, 3)),
    Call("tensor_value", lambda x: ops.masked_fill(x, x > 0, x.mean()), lambda x: torch.where(x > 0, x.mean(), x)),
    Call(
        "tensor_value_",
        lambda x: ops.masked_fill_(x * 2, x > 0, x.mean()),
        lambda x: torch.where(x > 0, x.mean(), x * 2),
    ),
    Call("masked_scatter", lambda x: ops.masked_scatter(x, x > 0, x.cos()), lambda x: scattered(x, x > 0, x.cos())),
    Call(
        "masked_scatter_",
        lambda x: ops.masked_scatter_(x * 2, stripes(x), x),
        lambda x: scattered(x * 2, stripes(x), x),
    ),
    Call("compress_bounded", lambda x: ops.compress_bounded(x, x[..., 0] > 0, 25)[0], first_rows),
    Call(
        "argmax",
        lambda x: ops.interpolate_argmax(x, 9),
        lambda x: F.interpolate(x, 9, mode="bilinear").argmax(1),
        False,
    ),
    Call("nonzero_static", lambda x: ops.nonzero_static(x > 0.5, size=20), first_hits, False),
    Call("nonzero_bounded", lambda x: ops.nonzero_bounded(x > 0.5, 20)[0], first_hits, False),
]
DIFFERENTIABLE = [call for call in CALLS if call.differentiable]

every_call = pytest.mark.parametrize("call", CALLS, ids=lambda call: call.name)
every_differentiable_call = pytest.mark.parametrize("call", DIFFERENTIABLE, ids=lambda call: call.name)
every_transformed_call = pytest.mark.parametrize(
    "call", [call for call in DIFFERENTIABLE if call.transforms], ids=lambda call: call.name
)


def all_ours(x):
    return [call.ours(x) for call in CALLS]


def all_pytorch(x):
    return [call.pytorch(x) for call in CALLS]


def loss_of(results):
    return sum((index + 1) * y.sin().mean() for index, y in enumerate(results) if y.is_floating_point())


def with_gradient(function, x):
    """The results of `function`, and a gradient that depends on them all."""
    x = x.detach().requires_grad_()
    results = function(x)
    return [*results, *torch.autograd.grad(loss_of(results), x)]
