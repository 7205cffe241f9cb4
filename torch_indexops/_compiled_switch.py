"""The switch under torch.compile, where Inductor generates its own code and never meets the overridden kernels.

Inductor's fills, triangles and shuffles fuse with their neighbours, so they stay. So does its forward of the cheap
resize modes, wherever that is the very map of which our backward is the transpose.
"""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch._dynamo
import torch.nn.functional as F
from torch import Tensor
from torch._inductor import config
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch._prims_common import suggest_memory_format
from torch.autograd import forward_ad
from torch.fx.experimental.symbolic_shapes import statically_known_true

_MAX_DOUBLINGS = 6


@dataclass
class _Resize:
    """What a PyTorch call says besides its input and its output size."""

    mode: str
    align_corners: bool | None = None
    scales: Any = None
    antialias: bool = False

    def arguments(self, rank: int) -> tuple[str, bool, list[float] | None, bool]:
        scales = self.scales if self.scales is None or isinstance(self.scales, Sequence) else [self.scales] * rank
        return self.mode, bool(self.align_corners), scales and [float(scale) for scale in scales], bool(self.antialias)

    def inductor_forward_is_better(self) -> bool:
        return self.mode.startswith("nearest") or (self.mode in ("linear", "bilinear") and not self.antialias)

    def inductor_forward_is_our_map(self, inputs: Sequence[int], outputs: Sequence[int]) -> bool:
        scales = self.arguments(len(inputs))[2] or []
        if not self.mode.startswith("nearest"):  # it lacks the shortcut for an axis that a scale leaves as it is
            return not any(1 < scale < 2 for scale in scales)
        # Only a power of two leaves no room for rounding the coordinate differently.
        return all(scale % 1 == 0 for scale in scales) and all(
            any(statically_known_true(m == n * 2**power) for power in range(_MAX_DOUBLINGS))
            for n, m in zip(inputs, outputs, strict=True)
        )


class _TheirForwardOurBackward(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, input: Tensor, call: Callable[[Tensor], Tensor], resize: _Resize) -> Tensor:
        context.arguments = (input.shape[2:], *resize.arguments(input.dim() - 2), input.dtype)
        return call(input).clone()  # a same-size resize may be traced as its input

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return torch.ops.indexops.interpolate_backward(grad, *context.arguments), None, None


def _resize(call: Callable[[Tensor], Tensor], input: Tensor, resize: _Resize | None) -> Tensor:
    """Runs while the graph is traced, in the place of `call(input)`."""
    if resize is None or input.device.type not in ("cpu", "cuda") or not input.is_floating_point():
        return call(input)
    with torch.no_grad():
        expected = call(input)  # for its shape, dtype and layout; as dead code it is dropped
    inputs, outputs = input.shape[2:], expected.shape[2:]
    trains = input.requires_grad and torch.is_grad_enabled()
    is_global_pooling = resize.mode == "area" and statically_known_true(outputs.numel() == 1)
    prefers_inductor = resize.inductor_forward_is_better()
    is_transformed = torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
    if is_global_pooling or (prefers_inductor and not trains and not is_transformed):
        return call(input)
    output: Tensor
    if prefers_inductor and not is_transformed and resize.inductor_forward_is_our_map(inputs, outputs):
        output = _TheirForwardOurBackward.apply(input, call, resize)
    else:
        output = torch.ops.indexops.interpolate(input, outputs, *resize.arguments(len(inputs)), expected.dtype)
    return output.contiguous(memory_format=suggest_memory_format(expected))


def _read_interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> _Resize:
    return _Resize(mode, align_corners, None if recompute_scale_factor or mode == "area" else scale_factor, antialias)


def _read_pooling(rank: int, input: Tensor, output_size: Any) -> _Resize | None:
    return _Resize("area") if input.dim() == rank + 2 else None


_READERS: dict[Callable[..., Tensor], Callable[..., _Resize | None]] = {
    F.interpolate: _read_interpolate,
    F.upsample: _read_interpolate,
    F.upsample_nearest: _read_interpolate,
    F.upsample_bilinear: partial(_read_interpolate, mode="bilinear", align_corners=True),
    F.adaptive_avg_pool1d: partial(_read_pooling, 1),
    F.adaptive_avg_pool2d: partial(_read_pooling, 2),
    F.adaptive_avg_pool3d: partial(_read_pooling, 3),
}
_FUNCTIONS = {function.__name__: function for function in _READERS}


def routed(name: str, /, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    function = _FUNCTIONS[name]
    return _resize(lambda x: function(x, *args, **kwargs), input, _READERS[function](input, *args, **kwargs))


class _RouteResizes(CustomGraphPass):
    def __init__(self, earlier: Any) -> None:
        self.earlier = [] if earlier is None else list(earlier) if isinstance(earlier, Sequence) else [earlier]
        self.active = True

    def __call__(self, graph: torch.fx.Graph) -> None:
        for earlier in self.earlier:
            earlier(graph)
        for node in graph.nodes:
            if self.active and node.op == "call_function" and any(node.target is function for function in _READERS):
                node.args = (node.target.__name__, *node.args)
                node.target = routed

    def uuid(self) -> Any:
        earlier = [getattr(custom, "uuid", lambda: None)() for custom in self.earlier]
        if None in earlier:
            return None
        return hashlib.sha256(Path(__file__).read_bytes() + repr((self.active, earlier)).encode()).hexdigest()


@contextlib.contextmanager
def routing_compiled() -> Iterator[None]:
    earlier = config.pre_grad_custom_pass
    config.pre_grad_custom_pass = ours = _RouteResizes(earlier)
    torch._dynamo.reset()
    try:
        yield
    finally:
        # Someone may have wrapped our pass since, or the setting may belong to another thread.
        ours.active = False
        if config.pre_grad_custom_pass is ours:
            config.pre_grad_custom_pass = earlier
        torch._dynamo.reset()
