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
        return (
            self.mode,
            bool(self.align_corners),
            [float(scale) for scale in scales] if scales else None,
            bool(self.antialias),
        )

    def inductor_forward_is_better(self) -> bool:
        return self.mode.startswith("nearest") or (self.mode in ("linear", "bilinear") and not self.antialias)

    def inductor_forward_is_our_map(self, inputs: Sequence[int], outputs: Sequence[int]) -> bool:
        scales = self.arguments(len(inputs))[2] or [1.0] * len(inputs)
        if not self.mode.startswith("nearest"):  # it lacks the shortcut for an axis that a scale leaves as it is
            axes = zip(scales, inputs, outputs, strict=True)
            return all(not 1 < scale < 2 or statically_known_true(m > n) for scale, n, m in axes)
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
    if resize.mode == "area" and all(statically_known_true(size == 1) for size in outputs):
        return call(input)  # a plain mean
    is_transformed = torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
    if is_transformed or not (
        resize.inductor_forward_is_better() and resize.inductor_forward_is_our_map(inputs, outputs)
    ):
        output = torch.ops.indexops.interpolate(input, outputs, *resize.arguments(len(inputs)), expected.dtype)
    elif input.requires_grad and torch.is_grad_enabled():
        output = _TheirForwardOurBackward.apply(input, call, resize)
    else:
        return call(input)
    result: Tensor = output.contiguous(memory_format=suggest_memory_format(expected))
    return result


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


def _read_aten(mode: str, antialias: bool, input: Tensor, *args: Any, **kwargs: Any) -> _Resize | None:
    """The arguments are the size, align_corners if the mode has it, and the scales: as a list, or else one by one."""
    corners, scales = (None, args[1:]) if mode.startswith("nearest") else (args[1:2] == (True,), args[2:])
    if kwargs or any(isinstance(scale, float) for scale in scales):
        return None
    return _Resize(mode, corners, scales[0] if scales else None, antialias)


def _spellings() -> Iterator[tuple[Callable[..., Tensor], Callable[..., _Resize | None]]]:
    """Every function that Dynamo or torch.export may leave in a graph, with the reader of its arguments."""
    aten = torch.ops.aten
    yield from dict.fromkeys([F.interpolate, F.upsample, F.upsample_nearest], _read_interpolate).items()
    yield F.upsample_bilinear, partial(_read_interpolate, mode="bilinear", align_corners=True)
    modes = {
        f"upsample_{mode}{rank}d": mode
        for mode, rank in [("linear", 1), ("bilinear", 2), ("trilinear", 3), ("bicubic", 2)]
    }
    for rank in (1, 2, 3):
        modes |= {f"upsample_nearest{rank}d": "nearest", f"_upsample_nearest_exact{rank}d": "nearest-exact"}
        pooling = f"adaptive_avg_pool{rank}d"
        for function in (getattr(F, pooling), getattr(aten, pooling), getattr(aten, pooling).default):
            yield function, partial(_read_pooling, rank)
    for name, mode in (modes | {"_upsample_bilinear2d_aa": "bilinear", "_upsample_bicubic2d_aa": "bicubic"}).items():
        packet = getattr(aten, name)
        for function in (getattr(torch._C._nn, name), packet, packet.vec, packet.default):
            yield function, partial(_read_aten, mode, name.endswith("_aa"))


_SPELLINGS = list(_spellings())
_INDICES = {id(function): index for index, (function, _) in enumerate(_SPELLINGS)}
_SOURCE_HASH = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()


def routed(index: int, /, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    function, read = _SPELLINGS[index]
    return _resize(lambda x: function(x, *args, **kwargs), input, read(input, *args, **kwargs))


class _RouteResizes(CustomGraphPass):
    def __init__(self, earlier: Any) -> None:
        self.earlier = [] if earlier is None else list(earlier) if isinstance(earlier, Sequence) else [earlier]
        self.active = True

    def __call__(self, graph: torch.fx.Graph) -> None:
        for earlier in self.earlier:
            earlier(graph)
        for node in graph.nodes:
            if self.active and node.op == "call_function" and id(node.target) in _INDICES:
                node.args = (_INDICES[id(node.target)], *node.args)
                node.target = routed

    def uuid(self) -> Any:
        earlier = [getattr(custom, "uuid", lambda: None)() for custom in self.earlier]
        if None in earlier:
            return None
        return repr((_SOURCE_HASH, self.active, earlier))


@contextlib.contextmanager
def routing_compiled() -> Iterator[None]:
    earlier = config.pre_grad_custom_pass
    config.pre_grad_custom_pass = ours = _RouteResizes(earlier)
    cacheable = f"{__name__}.routed"
    config.unsafe_marked_cacheable_functions[cacheable] = _SOURCE_HASH
    torch._dynamo.reset()
    try:
        yield
    finally:
        # Someone may have wrapped our pass since, or the setting may belong to another thread.
        ours.active = False
        config.unsafe_marked_cacheable_functions.pop(cacheable, None)
        if config.pre_grad_custom_pass is ours:
            config.pre_grad_custom_pass = earlier
        torch._dynamo.reset()
