"""One benchmark case: its inputs, the call on each side, and the bytes that the call must move."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_indexops

FAMILIES = {
    "interpolate": "resize",
    "interpolate_cross_entropy": "fused",
    "interpolate_argmax": "fused",
    "pixel_shuffle": "pixel",
    "pixel_unshuffle": "pixel",
    "nonzero": "nonzero",
    "nonzero_static": "nonzero",
} | dict.fromkeys(["masked_fill", "masked_fill_", "triu", "tril", "triu_", "tril_"], "fill")
TAPS = {"nearest": 1, "nearest-exact": 1, "linear": 2, "bilinear": 2, "trilinear": 2, "bicubic": 4}


def eager_interpolate(x: Tensor, **arguments: Any) -> Tensor:
    if x.dtype == torch.uint8 and x.is_cuda and "nearest" not in arguments["mode"]:  # what torchvision has to do
        return F.interpolate(x.float(), **arguments).clamp_(0, 255).round_().to(torch.uint8)
    return F.interpolate(x, **arguments)


def under_autocast(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def call(x: Tensor, target: Tensor, *, size: list[int], mode: str) -> Tensor:
        with torch.autocast(x.device.type, torch.bfloat16, enabled=x.dtype == torch.bfloat16):
            return function(x, target, mode=mode)

    return call


def eager_cross_entropy(x: Tensor, target: Tensor, *, mode: str) -> Tensor:
    return F.cross_entropy(F.interpolate(x, target.shape[1:], mode=mode), target)


EAGER: dict[str, Callable[..., Tensor]] = {
    "interpolate": eager_interpolate,
    "interpolate_cross_entropy": under_autocast(eager_cross_entropy),
    "interpolate_argmax": lambda x, **arguments: F.interpolate(x, **arguments).argmax(1),
    "masked_fill_": Tensor.masked_fill_,
    "triu_": Tensor.triu_,
    "tril_": Tensor.tril_,
}


@dataclass(frozen=True)
class Case:
    name: str
    op: str
    shape: list[int]
    dtype: str
    layout: str
    args: dict[str, Any]
    backward: bool
    mask_shape: list[int] | None = None
    mask: str | None = None  # "causal", or else random
    density: float = 0.5
    source: str = "random"  # the list that it comes from

    @property
    def syncs(self) -> bool:
        return self.op == "nonzero"

    @property
    def arguments(self) -> dict[str, Any]:
        return {name: float(value) if name == "value" else value for name, value in self.args.items()}

    def ours(self) -> Callable[..., Tensor]:
        function, arguments = getattr(torch_indexops, self.op), self.arguments
        if self.op == "interpolate_cross_entropy":
            function = under_autocast(function)
        return lambda *inputs: function(*inputs, **arguments)

    def eager(self) -> Callable[..., Tensor]:
        function, arguments = EAGER.get(self.op) or getattr(torch, self.op), self.arguments
        return lambda *inputs: function(*inputs, **arguments)

    def empty_input(self, device: torch.device | str) -> Tensor:
        shape, dtype = list(self.shape), getattr(torch, self.dtype)
        if self.layout == "channels_last":
            x = torch.empty([shape[0], *shape[2:], shape[1]], dtype=dtype, device=device).movedim(-1, 1)
        elif self.layout == "transposed":
            x = torch.empty([*shape[:-2], shape[-1], shape[-2]], dtype=dtype, device=device).mT
        elif self.layout == "cropped":
            x = torch.empty([*shape[:-1], shape[-1] + 3], dtype=dtype, device=device)[..., 1:-2]
        else:
            x = torch.empty(shape, dtype=dtype, device=device)
        return x

    def inputs(self, device: torch.device) -> tuple[Tensor, ...]:
        x, shape = self.empty_input(device), self.shape
        if FAMILIES[self.op] == "nonzero":
            return (x.bernoulli_(self.density),)
        x = x.normal_() if x.is_floating_point() else x.random_()
        if self.op == "interpolate_cross_entropy":
            return x, torch.randint(shape[1], [shape[0], *self.args["size"]], device=device)
        if not self.op.startswith("masked_fill"):
            return (x,)
        mask = torch.empty(self.mask_shape or shape, dtype=torch.bool, device=device)
        return x, mask.fill_(True).triu_(1) if self.mask == "causal" else mask.bernoulli_(self.density)

    def bytes_moved(self, inputs: tuple[Tensor, ...], output: Tensor, *, backward: bool) -> float:
        """The inputs and the output once, less what need not be touched."""
        x = inputs[0]
        extra, needed = sum(tensor.nbytes for tensor in inputs[1:]), 1.0
        if self.op == "interpolate_cross_entropy":
            return 2 * (x.nbytes + extra) + x.nbytes  # forward and backward together
        if self.op == "interpolate" and not backward and not self.args.get("antialias"):
            taps = TAPS.get(self.args["mode"], math.inf)
            needed = math.prod(min(1, m * taps / n) for n, m in zip(x.shape[2:-1], output.shape[2:-1], strict=True))
        elif self.op.startswith("tri"):
            ones = torch.ones(x.shape[-2:], dtype=torch.bool, device=x.device)
            needed = getattr(ones, self.op)(**self.args).count_nonzero().item() / ones.numel()
        elif self.mask == "causal":
            needed = 1 - inputs[1].float().mean().item()
        if self.op.endswith("_") and (self.op.startswith("tri") or self.mask == "causal"):
            return (1 - needed) * x.nbytes + extra
        return needed * x.nbytes + output.nbytes + extra


def load(path: Path) -> list[Case]:
    return [Case(**fields, source=path.stem) for fields in json.loads(path.read_text())]
