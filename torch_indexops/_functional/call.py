"""The way from a Python function into its op."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._build.loader import extension
from .._torch_private import schema_of

_PLAIN_TYPES: dict[str, type | tuple[type, ...]] = {"str": str, "dtype": (torch.dtype, type(None))}


def is_integer(value: object) -> bool:
    if isinstance(value, Tensor):
        return value.numel() == 1 and not value.is_floating_point()
    return isinstance(value, (numbers.Integral, torch.SymInt)) and not isinstance(value, bool)


def is_exporting_to_onnx() -> bool:
    """ONNX has no translation for our ops, so the functions then call their PyTorch namesakes."""
    return (torch.compiler.is_exporting() or torch.jit.is_tracing()) and torch.onnx.is_in_onnx_export()


def check_input(op: str, input: object) -> None:
    """For a function that looks at its input before the op does."""
    _checked(op, "input", "Tensor", input)


def _kind(argument: Any) -> str:
    return "dtype" if "ScalarType" in str(argument.real_type) else str(argument.type)


def _checked(op: str, name: str, kind: str, value: Any) -> Any:
    """Raises what PyTorch's argument parser would; torch.ops reports every mismatch as a RuntimeError."""
    if isinstance(value, torch.fx.Proxy):
        return value
    wants_tensor = kind == "Tensor" or (kind == "Optional[Tensor]" and value is not None)
    if wants_tensor and not torch.overrides.is_tensor_like(value):
        raise TypeError(f"{op}: expected {name} to be a tensor, got {type(value).__name__}")
    if kind in _PLAIN_TYPES and not isinstance(value, _PLAIN_TYPES[kind]):
        raise TypeError(f"{op}: expected {name} to be a {kind}, got {value!r}")
    if kind == "int":
        if not is_integer(value):
            raise TypeError(f"{op}: expected {name} to be an integer, got {value!r}")
        if type(value) is int and not -(2**63) <= value < 2**63:
            raise ValueError(f"{op}: expected {name} to fit in 64 bits, got {value}")
        return value if isinstance(value, (int, torch.SymInt)) else value.item()
    if kind == "number" and not isinstance(value, (int, float, complex, torch.SymInt, torch.SymFloat)):
        if getattr(value, "shape", None) != ():
            raise TypeError(f"{op}: expected {name} to be a number or a 0-dimensional tensor, got {value!r}")
        return value.item()  # a NumPy scalar
    return value


def entry(name: str, overload: str = "", *, namesake: Callable[..., Any] | None = None) -> Callable[..., Tensor]:
    """A function that calls ``torch.ops.indexops.<name>``, given every argument of its schema by position.

    ``namesake`` takes the same arguments and does the same in plain PyTorch.
    """
    op = getattr(getattr(torch.ops.indexops, name), overload or "default")
    parameters = tuple((argument.name, _kind(argument)) for argument in schema_of(op).arguments)
    keywords = tuple(argument.name for argument in schema_of(op).arguments if argument.kwarg_only)
    positional = len(parameters) - len(keywords)
    fast = extension.fast_entry(f"indexops::{name}", overload)

    def call(*arguments: Any) -> Any:
        if not is_dynamo_compiling() and (result := fast(*arguments)) is not NotImplemented:
            return result
        if namesake is not None and is_exporting_to_onnx():
            return namesake(*arguments)
        values = [_checked(name, *parameters[i], value) for i, value in enumerate(arguments)]
        return op(*values[:positional], **dict(zip(keywords, values[positional:], strict=True)))

    return call
