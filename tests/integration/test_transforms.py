"""Every op beside PyTorch under compositions of the torch.func transforms."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from calls import CALLS, Call
from torch import func
from torch.testing import assert_close

import torch_indexops as ops

SHAPE = (1, 4, 2, 4)

IN_PLACE = {
    "triu_": (lambda x: ops.triu_(x, 1), lambda x: x.triu_(1)),
    "tril_": (ops.tril_, torch.Tensor.tril_),
    "masked_fill_": (lambda x: ops.masked_fill_(x, x > 0, 2), lambda x: x.masked_fill_(x > 0, 2)),
    "tensor_value_": (
        lambda x: ops.masked_fill_(x, x > 0, (x * 2).cos().mean()),
        lambda x: x.copy_(torch.where(x > 0, (x * 2).cos().mean(), x)),
    ),
}
VIEWS = {"slice": lambda x: x[..., 1:], "transpose": lambda x: x[0].mT}


def on_a_view(write, view):
    """The result of `write`, the view and its base must all show the change."""

    def call(x):
        base = x * 2
        part = view(base)
        result = write(part)
        return torch.cat([result.flatten(), 2 * part.flatten(), 3 * base.flatten()])

    return call


def labels_for(x):
    return torch.arange(15, device=x.device).view(1, 3, 5) % 4


LOSS = Call(
    "cross_entropy",
    lambda x: ops.interpolate_cross_entropy(x, labels_for(x)),
    lambda x: F.cross_entropy(F.interpolate(x, (3, 5), mode="bilinear"), labels_for(x)),
)
VIEW_CALLS = [
    Call(f"{name}-{view}", *(on_a_view(write, VIEWS[view]) for write in IN_PLACE[name]))
    for name, view in itertools.product(IN_PLACE, VIEWS)
]

# Each keeps the shape of the argument, so that any can wrap any other.
TRANSFORMS = {
    "grad": lambda f: func.grad(lambda x: f(x).sin().sum()),
    "vmap": lambda f: lambda x: func.vmap(f, in_dims=2)(torch.stack([x, x.cos()], 2)),
    "jacrev": lambda f: func.jacrev(lambda x: f(x).sin().flatten().cumsum(0)[-3:]),
    "jacfwd": lambda f: lambda x: func.jacfwd(lambda t: f(x * t[0] + t[1]).sin())(x.new_tensor([1.0, 0.1])),
    "functionalize": func.functionalize,
}
# Innermost first. The triples have vmap in the middle, where its rules work on views.
COMPOSITIONS = [
    *itertools.product(TRANSFORMS, repeat=1),
    *itertools.product(TRANSFORMS, repeat=2),
    *itertools.product(TRANSFORMS, ["vmap"], TRANSFORMS),
]


def composed(names, function):
    for name in names:
        function = TRANSFORMS[name](function)
    return function


def as_floats(function):
    return lambda x: function(x).to(x.dtype) * x.mean()


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize(
    "call", [*(call for call in CALLS if call.transforms), *VIEW_CALLS, LOSS], ids=lambda call: call.name
)
def test_compositions_agree_with_pytorch(device, call):
    x = torch.randn(SHAPE, dtype=torch.float64, device=device)
    ours, pytorch = (f if call.differentiable else as_floats(f) for f in (call.ours, call.pytorch))
    for names in COMPOSITIONS:
        if call is LOSS and "jacfwd" in names:
            continue  # it has no forward mode
        # Functionalizing changes no value, and PyTorch cannot differentiate all that it produces.
        expected = composed([name for name in names if name != "functionalize"], pytorch)(x)
        try:
            actual = composed(names, ours)(x)
        except RuntimeError:
            with pytest.raises(RuntimeError):
                composed(names, pytorch)(x)
        else:
            assert_close(actual, expected, msg=lambda report, names=names: f"{names}: {report}")


def test_the_gradient_of_an_in_place_triangle_of_a_view(device):
    gradient = func.grad(lambda x: ops.tril_((x * 2)[..., 1:], 0).sum())(torch.ones(2, 3, device=device))
    assert gradient.tolist() == [[0, 2, 0], [0, 2, 2]]
