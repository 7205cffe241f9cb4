"""Under torch.compile, a linear resize that feeds only cross_entropy becomes the fused op.

The resize stays in the graph, where it is dead code once the loss no longer reads it. So a loss that turns out not to
suit the fused op, when it is traced, just runs as it was written.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .._functional.resize import FLOATS
from .._tools.report import report_declined
from .._torch_private import (
    aten_casts,
    aten_cross_entropies,
    aten_metadata_readers,
    has_saved_tensor_hooks,
    is_transformed,
    is_wrapper_subclass,
)
from .compiled_resize import ResizeCall, bind, read_call

_CAST_METHODS = ("to", "type", "type_as", "float", "double", "half", "bfloat16", "contiguous")
_METADATA = ("size", "dim", "numel", "shape", "ndim", "dtype", "device")


@dataclass
class _Loss:
    logits: Tensor
    target: Tensor
    weight: Tensor | None
    ignore_index: int
    reduction: str | None  # None if the deprecated arguments decide it
    label_smoothing: float


def _read_functional(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> _Loss:
    is_modern = size_average is None and reduce is None and reduction in ("none", "mean", "sum")
    return _Loss(input, target, weight, ignore_index, reduction if is_modern else None, label_smoothing)


def _read_aten(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: int = 1,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> _Loss:
    return _Loss(input, target, weight, ignore_index, {0: "none", 1: "mean", 2: "sum"}.get(reduction), label_smoothing)


_SPELLINGS: list[tuple[Any, Any]] = [
    (F.cross_entropy, _read_functional),
    *((function, _read_aten) for function in aten_cross_entropies()),
]
_INDICES = {id(function): index for index, (function, _) in enumerate(_SPELLINGS)}


def remember_resize(index: int, /, *args: Any, **kwargs: Any) -> ResizeCall | None:
    """Runs where the resize does. The program may change the input before it gets to the loss, so this copies it."""
    call = read_call(index, *args, **kwargs)
    return replace(call, input=call.input.clone()) if call and not call.reason_to_decline() else None


def _reason_not_to_fuse(call: ResizeCall | None, casts: list[Tensor], loss: _Loss) -> str | None:
    if call is None or call.resize is None or "linear" not in call.resize.mode or call.resize.antialias:
        return "the resize before it is not linear, bilinear or trilinear without antialias"
    if any(cast.dtype not in FLOATS for cast in casts):
        return "a cast after the resize does more than round"
    if has_saved_tensor_hooks():
        return "it is under saved-tensor hooks, which might round the labels that it saves"
    tensors = [loss.target] if loss.weight is None else [loss.target, loss.weight]
    if is_transformed() or any(map(is_wrapper_subclass, tensors)):
        return "it is under torch.func, or has a tensor subclass"
    if loss.target.dtype != torch.int64 or loss.target.dim() != loss.logits.dim() - 1:
        return "the target is not int64 class indices"
    if loss.reduction is None or not 0 <= loss.label_smoothing <= 1:
        return "it has a deprecated or unusual argument"
    if any(tensor.requires_grad or tensor.device != call.input.device for tensor in tensors):
        return "the weight needs a gradient, or the logits change their device"
    if all(statically_known_true(n == m) for n, m in zip(call.input.shape[2:], loss.logits.shape[2:], strict=True)):
        return "the resize before it keeps the size"
    if loss.logits.requires_grad != call.input.requires_grad:
        return "gradients stop between the resize and the loss"
    return None


def routed_loss(index: int, call: ResizeCall | None, casts: list[Tensor], /, *args: Any, **kwargs: Any) -> Tensor:
    """Runs while the graph is traced, in the place of the function of this index."""
    function, read = _SPELLINGS[index]
    unfused: Tensor = function(*args, **kwargs)  # for its checks and its dtype; as dead code it is dropped
    if (bound := bind(read, args, kwargs)) is None:
        return unfused
    loss = read(*bound.args, **bound.kwargs)
    if reason := _reason_not_to_fuse(call, casts, loss):
        report_declined("cross_entropy", loss.logits, f"under torch.compile, {reason}")
        return unfused
    assert call is not None and call.resize is not None
    mode, align_corners, scales, _ = call.resize.arguments(call.input.dim() - 2)
    logits = call.input.double() if loss.logits.dtype == torch.float64 else call.input
    options = (mode, align_corners, int(loss.ignore_index), loss.reduction, float(loss.label_smoothing), scales)
    fused: Tensor = torch.ops.indexops.interpolate_cross_entropy_forward(logits, loss.target, loss.weight, *options)[0]
    return fused.to(unfused.dtype)


def _reads_only_metadata(node: Node) -> bool:
    if node.op == "call_method":
        return node.target in _METADATA
    return node.args[1] in _METADATA if node.target is getattr else node.target in aten_metadata_readers()


def _only_use(node: Node) -> Node | None:
    """If it takes the node as its first argument, and as no other."""
    users = [user for user in node.users if not _reads_only_metadata(user)]
    if len(users) != 1:
        return None
    arguments = [*users[0].args, *users[0].kwargs.values()]
    first = users[0].args[0] if users[0].args else users[0].kwargs.get("input", users[0].kwargs.get("self"))
    return users[0] if first is node and sum(argument is node for argument in arguments) == 1 else None


def _is_cast(node: Node) -> bool:
    return node.target in _CAST_METHODS if node.op == "call_method" else node.target in aten_casts()


def fuse_with_its_loss(resize: Node, resize_index: int) -> None:
    loss, casts = _only_use(resize), []
    while loss is not None and _is_cast(loss):
        casts.append(loss)
        loss = _only_use(loss)
    if loss is None or loss.op != "call_function" or id(loss.target) not in _INDICES:
        return
    with resize.graph.inserting_before(resize):
        call = resize.graph.call_function(remember_resize, (resize_index, *resize.args), dict(resize.kwargs))
    loss.args = (_INDICES[id(loss.target)], call, casts, *loss.args)
    loss.target = routed_loss
