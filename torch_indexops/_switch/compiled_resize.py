"""Resizes under torch.compile.

Inductor's forward of the cheap modes fuses with its neighbours, so it stays wherever it is the very map of which our
backward is the transpose.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true

from .._functional.resize import MODES, covers
from .._tools.report import report_declined
from .._torch_private import aten_resizes, is_transformed, is_wrapper_subclass, memory_format_of

_MAX_DOUBLINGS = 6
_MAX_FLOAT_AXIS_SIZE = 1 << 16  # on longer axes our coordinates are exact, and Inductor's are not


@dataclass
class Resize:
    """What a PyTorch call says besides its input and its output size."""

    mode: str
    align_corners: bool | None = None
    scales: Any = None
    antialias: bool = False

    def is_known(self) -> bool:
        scales = self.scales if isinstance(self.scales, Sequence) else [] if self.scales is None else [self.scales]
        numbers = (int, float, torch.SymInt, torch.SymFloat)
        return self.mode in MODES and all(isinstance(scale, numbers) for scale in scales)

    def arguments(self, rank: int) -> tuple[str, bool, list[float] | None, bool]:
        scales = self.scales if self.scales is None or isinstance(self.scales, Sequence) else [self.scales] * rank
        return (
            self.mode,
            bool(self.align_corners),
            [float(scale) for scale in scales] if scales else None,
            bool(self.antialias),
        )

    def inductor_forward_is_better(self) -> bool:
        return self.mode.startswith("nearest") or (self.mode in ("linear", "bilinear") and not self.antialias)

    def may_take_a_shortcut(self, inputs: Sequence[int], outputs: Sequence[int]) -> bool:
        """Whether eager PyTorch may copy an axis that a scale leaves at its size. Inductor never does."""
        axes = zip(self.arguments(len(inputs))[2] or [1.0] * len(inputs), inputs, outputs, strict=True)
        return any(1 < scale < 2 and not statically_known_true(m > n) for scale, n, m in axes)

    def inductor_forward_is_our_map(self, inputs: Sequence[int], outputs: Sequence[int]) -> bool:
        if not all(statically_known_true(size <= _MAX_FLOAT_AXIS_SIZE) for size in (*inputs, *outputs)):
            return False
        if not self.mode.startswith("nearest"):
            return not self.may_take_a_shortcut(inputs, outputs)
        scales = self.arguments(len(inputs))[2] or []
        # Only a power of two leaves no room for rounding the coordinate differently.
        return all(scale % 1 == 0 for scale in scales) and all(
            any(statically_known_true(m == n * 2**power) for power in range(_MAX_DOUBLINGS))
            for n, m in zip(inputs, outputs, strict=True)
        )


class _TheirForwardOurBackward(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, input: Tensor, call: Callable[[Tensor], Tensor], resize: Resize) -> Tensor:
        context.arguments = (input.shape[2:], *resize.arguments(input.dim() - 2), input.dtype)
        return call(input).clone()  # a same-size resize may be traced as its input

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return torch.ops.indexops.interpolate_backward(grad, *context.arguments), None, None


@dataclass
class ResizeCall:
    run: Callable[[Tensor], Tensor]  # as the program wrote it, on any input
    input: Tensor
    resize: Resize | None

    def pytorchs_result(self) -> Tensor:
        """For its shape, dtype and layout; as dead code it is dropped."""
        with torch.no_grad():
            return self.run(self.input)

    def reason_to_decline(self) -> str | None:
        input, resize = self.input, self.resize
        if resize is None or not resize.is_known():
            return "it has a mode or an argument that we do not know"
        if is_wrapper_subclass(input) or not covers(input):
            return "the input is not a plain floating-point tensor on a device with our kernels"
        inputs, outputs = input.shape[2:], self.pytorchs_result().shape[2:]
        if free_unbacked_symbols([input.shape[1:], outputs]):
            return "a size other than the batch depends on data"
        if resize.mode == "area" and all(statically_known_true(size == 1) for size in outputs):
            return "it is a plain mean"
        is_deterministic = input.is_cuda and torch.are_deterministic_algorithms_enabled()
        if is_deterministic and resize.may_take_a_shortcut(inputs, outputs):
            return "in deterministic mode, its coordinates depend on the release of PyTorch"
        return None


def _resize(resize_call: ResizeCall) -> Tensor:
    call, input, resize = resize_call.run, resize_call.input, resize_call.resize
    if reason := resize_call.reason_to_decline():
        report_declined("interpolate", input, f"under torch.compile, {reason}")
        return call(input)
    assert resize is not None
    expected = resize_call.pytorchs_result()
    inputs, outputs = input.shape[2:], expected.shape[2:]
    if is_transformed() or not (
        resize.inductor_forward_is_better() and resize.inductor_forward_is_our_map(inputs, outputs)
    ):
        output = torch.ops.indexops.interpolate(input, outputs, *resize.arguments(len(inputs)), expected.dtype)
    elif input.requires_grad and torch.is_grad_enabled():
        output = _TheirForwardOurBackward.apply(input, call, resize)
    else:
        return call(input)
    result: Tensor = output.contiguous(memory_format=memory_format_of(expected))
    return result


def _read_interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Resize:
    return Resize(mode, align_corners, None if recompute_scale_factor or mode == "area" else scale_factor, antialias)


def _read_pooling(rank: int, /, input: Tensor, output_size: Any) -> Resize | None:
    return Resize("area") if input.dim() == rank + 2 else None


def _read_smooth(
    mode: str,
    antialias: bool,
    /,
    input: Tensor,
    output_size: Any,
    align_corners: bool,
    scale_factors: Any = None,
    *more: Any,
) -> Resize | None:
    """Some overloads take the scales as a list, and others one by one."""
    if not isinstance(scale_factors, Sequence | None) or any(scale is not None for scale in more):
        return None
    return Resize(mode, align_corners, scale_factors, antialias)


def _read_nearest(
    mode: str, /, input: Tensor, output_size: Any, scale_factors: Any = None, *more: Any
) -> Resize | None:
    return _read_smooth(mode, False, input, output_size, False, scale_factors, *more)


def _spellings() -> Iterator[tuple[Callable[..., Tensor], Callable[..., Resize | None]]]:
    """Every function that Dynamo or torch.export may leave in a graph, with the reader of its arguments."""
    aten = torch.ops.aten
    yield from dict.fromkeys([F.interpolate, F.upsample, F.upsample_nearest], _read_interpolate).items()
    yield F.upsample_bilinear, partial(_read_interpolate, mode="bilinear", align_corners=True)
    for rank in (1, 2, 3):
        pooling = f"adaptive_avg_pool{rank}d"
        for function in (getattr(F, pooling), getattr(aten, pooling), getattr(aten, pooling).default):
            yield function, partial(_read_pooling, rank)
    for function, mode, antialias in aten_resizes():
        is_nearest = mode.startswith("nearest")
        yield function, partial(_read_nearest, mode) if is_nearest else partial(_read_smooth, mode, antialias)


_SPELLINGS = list(_spellings())
INDICES = {id(function): index for index, (function, _) in enumerate(_SPELLINGS)}


def bind(read: Callable[..., Any], args: Any, kwargs: Any) -> inspect.BoundArguments | None:
    """None if the call has an argument that we do not know."""
    named = {"input" if name == "self" else name: value for name, value in kwargs.items()}  # as aten names it
    try:
        return inspect.signature(read).bind(*args, **named)
    except TypeError:
        return None


def read_call(index: int, /, *args: Any, **kwargs: Any) -> ResizeCall | None:
    function, read = _SPELLINGS[index]
    if (bound := bind(read, args, kwargs)) is None:
        return None

    def run(x: Tensor) -> Tensor:
        if args:
            return function(x, *args[1:], **kwargs)
        return function(**kwargs | {"self" if "self" in kwargs else "input": x})

    return ResizeCall(run, bound.arguments["input"], read(*bound.args, **bound.kwargs))


def routed(index: int, /, *args: Any, **kwargs: Any) -> Tensor:
    """Runs while the graph is traced, in the place of the function of this index."""
    call = read_call(index, *args, **kwargs)
    return _resize(call) if call else _SPELLINGS[index][0](*args, **kwargs)
