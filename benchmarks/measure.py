"""Checks and times one case. Runs in a worker process, which keeps what it compiled for the case."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

import torch_indexops
from torch_indexops._tools import planning
from torch_indexops._tools.timing import wall_time

from .case import Case
from .device_time import device_time
from .report import Row
from .workers import release_memory

LAUNCH_US = 2.5
COLD_BYTES = 160e6  # several times the last-level cache
MAX_COPIES = 24
HOST_IS_NEGLIGIBLE_US = 1500
HOST_IS_STEADY_US = 250  # longer calls need one round only
ROUNDS = 3

_compiled: dict[str, Callable[..., Tensor]] = {}


def _pytorch_has(case: Case, device: torch.device) -> bool:
    if case.args.get("mode") == "lanczos":
        return device.type == "cpu" and hasattr(torch.ops.aten, "_upsample_lanczos2d_aa")
    return not (device.type == "cpu" and case.args.get("antialias") and case.dtype.endswith("float16"))


def _inputs(case: Case, device: torch.device) -> tuple[Tensor, ...]:
    x, *others = case.inputs(device)
    return x.requires_grad_(case.backward), *others


def input_copies(case: Case, device: torch.device) -> list[tuple[Tensor, ...]]:
    """Enough to take turns outside the cache. Small calls are judged by the host's time, so they need one."""
    inputs = _inputs(case, device)
    footprint = inputs[0].nbytes + case.ours()(*inputs).nbytes
    count = min(MAX_COPIES, math.ceil(COLD_BYTES / footprint)) if footprint > COLD_BYTES / 100 else 1
    return [inputs, *(_inputs(case, device) for _ in range(count - 1))]


def prepare(case: Case, device: torch.device, peers: list[str]) -> None:
    """Compiles, which workers may do side by side."""
    if "compile" in peers and case.op != "nonzero" and _pytorch_has(case, device):
        compiled = torch.compile(case.eager(), dynamic=False)
        y = compiled(*_inputs(case, device))
        if case.backward:
            y.backward(torch.ones_like(y))
        _compiled[case.name] = compiled
        del y
        release_memory()


@functools.cache
def copy_bytes_per_us(device: torch.device) -> float:
    source = torch.ones(1 << (30 if device.type == "cuda" else 28), dtype=torch.uint8, device=device)
    target = source.clone()
    return 2 * source.nbytes / wall_time([lambda: target.copy_(source)], device, batch_us=20_000)


def _expected(case: Case, x: Tensor, *others: Tensor) -> Tensor:
    """PyTorch 2.11 misreads the rows of an antialiased result that is one pixel wide on the CPU."""
    size = case.args.get("size")
    if x.is_cpu and case.args.get("antialias") and isinstance(size, list) and size[-1] == 1:
        return replace(case, args=case.args | {"size": size[::-1]}).eager()(x.mT).mT
    return case.eager()(x, *others)


def check(case: Case, inputs: tuple[Tensor, ...]) -> None:
    """Against eager PyTorch, in float32 where its half-precision sums are not to be trusted."""
    x, *others = inputs
    if case.op == "interpolate_cross_entropy":  # one image, which spares memory and float32 drift in PyTorch
        x, others = x[:1], [others[0][:1]]
    sums = case.op.startswith("interpolate")
    mine = x.detach().clone() if case.op.endswith("_") else x
    theirs = (x.float() if sums and x.dtype.itemsize == 2 else x).detach().clone().requires_grad_(case.backward)
    results = [(case.ours()(mine, *others), _expected(case, theirs, *others))]
    if case.backward:
        (actual, expected), grad = results[0], torch.rand_like(results[0][0]) + 0.5
        (actual_grad,) = torch.autograd.grad(actual, mine, grad)
        if "nearest" in case.args.get(
            "mode", ""
        ):  # PyTorch's is not the transpose; <y, g> = <x, transpose(g)> must hold
            probe = torch.rand_like(x)
            results.append(
                ((probe.float() * actual_grad).mean(), (case.ours()(probe).float() * grad).sum() / x.numel())
            )
        else:
            results.append((actual_grad, *torch.autograd.grad(expected, theirs, grad.to(expected.dtype))))
    for actual, expected in results:
        if not sums:
            agrees = torch.equal(actual, expected)
        elif case.op == "interpolate_argmax":
            agrees = (actual != expected).float().mean() < 1e-4  # near ties
        elif x.dtype == torch.uint8 and x.is_cuda:  # PyTorch has only floats there, which round otherwise
            agrees = torch.equal(actual.cpu(), case.ours()(x.cpu()))
        elif x.dtype == torch.uint8:
            agrees = (actual.int() - expected.int()).abs().max() <= 1
        else:
            tolerance = max(torch.finfo(x.dtype).eps, 1e-4, 3e-7 * max(x.shape[2:]))  # coordinates are float32
            agrees = (actual - expected).abs().max() <= tolerance * expected.abs().max()
        if not agrees:
            raise AssertionError(f"{case.name}: the result differs from PyTorch's")


def calls_for(
    case: Case, function: Callable[..., Tensor], copies: list[tuple[Tensor, ...]], direction: str
) -> list[Any]:
    if direction == "fwd":
        return [functools.partial(function, *inputs) for inputs in copies]
    if direction == "both":
        return [lambda inputs=inputs: torch.autograd.grad(function(*inputs), inputs[0]) for inputs in copies]
    outputs = [function(*inputs) for inputs in copies]
    return [
        functools.partial(torch.autograd.grad, y, inputs[0], torch.randn_like(y), retain_graph=True)
        for y, inputs in zip(outputs, copies, strict=True)
    ]


def _take_turn(
    case: Case, name: str, function: Callable[..., Tensor], copies: list[tuple[Tensor, ...]], row: Row
) -> None:
    device, earlier = copies[0][0].device, row.get(f"{name}_wall_us", math.inf)
    if device.type == "cuda" and HOST_IS_STEADY_US < earlier < math.inf:
        return
    calls = calls_for(case, function, copies, row["direction"])
    wall = row[f"{name}_wall_us"] = min(earlier, wall_time(calls, device))
    if device.type == "cpu" or case.syncs or wall > HOST_IS_NEGLIGIBLE_US:
        row[f"{name}_us"] = wall
    elif earlier == math.inf:
        row[f"{name}_us"] = device_time(calls, wall)


def measure(case: Case, device: torch.device, peers: list[str], without: str = "") -> list[Row]:
    with planning.steered(disable=without):
        return _measure(case, device, peers)


def _measure(case: Case, device: torch.device, peers: list[str]) -> list[Row]:
    copies = input_copies(case, device)
    inputs = copies[0]
    functions = {"ours": case.ours()}
    if _pytorch_has(case, device):
        check(case, inputs)
        functions |= {peer: case.eager() for peer in peers if peer != "compile"}
    # The host's noise only adds time, so the contestants take turns and each keeps its best round.
    turns = list(functions) * ROUNDS
    if case.name in _compiled:
        functions["compile"] = _compiled.pop(case.name)
        turns.insert(0, "compile")  # before turning the switch discards it
    output = functions["ours"](*inputs)
    rows: list[Row] = []
    for direction in ["both"] if case.op == "interpolate_cross_entropy" else ["fwd", "bwd"][: 1 + case.backward]:
        moved = case.bytes_moved(inputs, output, backward=direction == "bwd")
        floor = max(moved / copy_bytes_per_us(device), LAUNCH_US * (device.type == "cuda"))
        names = {"list": case.source, "case": case.name, "op": case.op, "direction": direction}
        rows.append(names | {"mb": moved / 1e6, "floor_us": floor})
    for name in turns:
        with torch_indexops.enabled() if name == "switch" else contextlib.nullcontext():
            for row in rows:
                _take_turn(case, name, functions[name], copies, row)
    return rows
