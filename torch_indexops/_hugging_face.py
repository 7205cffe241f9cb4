"""Swaps deformable_attention into Hugging Face's models, without importing transformers."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, nn

from ._functional.sample import deformable_attention

# Mask2Former's layers call a function of this name. The other models have a module for the same step.
_FUNCTION = "multi_scale_deformable_attention"
_FUNCTION_PARAMETERS = ["value", "value_spatial_shapes", "sampling_locations", "attention_weights"]
_MODULE = "MultiScaleDeformableAttention"


def _module_forward(
    self: nn.Module,
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_spatial_shapes_list: Sequence[Sequence[int]],
    level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: int,
) -> Tensor:
    return deformable_attention(value, value_spatial_shapes_list, sampling_locations, attention_weights)


def _parameters(function: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(function).parameters)


def _fused_forward(original: type[nn.Module]) -> Callable[..., Any] | None:
    forward = original.forward
    if not original.__module__.startswith("transformers.") or not isinstance(forward, types.FunctionType):
        return None
    if original.__name__ == _MODULE and _parameters(forward) == _parameters(_module_forward):
        return _module_forward
    if (
        _FUNCTION not in forward.__code__.co_names
        or _parameters(forward.__globals__[_FUNCTION]) != _FUNCTION_PARAMETERS
    ):
        return None
    # The same code, with that one name bound anew. Given the module's name, Dynamo would look it up in the module.
    names = {name: value for name, value in forward.__globals__.items() if name != "__name__"}
    fused = types.FunctionType(
        forward.__code__.replace(),
        names | {_FUNCTION: deformable_attention},
        None,
        forward.__defaults__,
        forward.__closure__,
    )
    fused.__kwdefaults__ = forward.__kwdefaults__
    return fused


def _blank_fused(original: Any) -> nn.Module:
    """Pickles name this function."""
    return object.__new__(_fused_class(original) or original)


@functools.cache
def _fused_class(original: type[nn.Module]) -> type[nn.Module] | None:
    """A class rather than an attribute, so that copies and replicas of a module run on their own parameters."""
    forward = _fused_forward(original)
    if forward is None:
        return None

    def reduce(module: nn.Module, protocol: int) -> tuple[Any, ...]:
        return _blank_fused, (original,), module.__getstate__()

    return type(
        f"Fused{original.__name__}", (original,), {"forward": forward, "__reduce_ex__": reduce, "__module__": __name__}
    )


def fuse_deformable_attention(model: nn.Module) -> int:
    """Makes Deformable DETR, RT-DETR, Grounding DINO or Mask2Former from Hugging Face run :func:`deformable_attention`.

    It changes the model in place, but not its state dict, and returns the number of modules changed.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"fuse_deformable_attention: expected a torch.nn.Module, got {type(model).__name__}")
    changed = 0
    for module in model.modules():
        original: Any = type(module)
        # A forward of the module's own, as accelerate installs, would hide ours.
        if "forward" not in vars(module) and (fused := _fused_class(original)):
            module.__class__ = fused
            changed += 1
    return changed
