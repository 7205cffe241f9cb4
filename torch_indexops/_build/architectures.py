"""Which GPUs to compile for, and which GPUs a binary runs on. Names follow TORCH_CUDA_ARCH_LIST."""

from __future__ import annotations

import ctypes
import os
import re
import warnings
from collections.abc import Iterable, Sequence

import torch

from .._torch_private import compiled_architectures

Capability = tuple[int, int]

OLDEST = (7, 0)  # the kernels take their parameters as __grid_constant__


def capability_of(name: str) -> Capability | None:
    """None for the name of a family, such as "Ampere", which only PyTorch can expand."""
    match = re.match(r"(\d+)\.(\d)", name)
    return (int(match[1]), int(match[2])) if match else None


def _name_of(capability: Capability) -> str:
    return "{}.{}".format(*capability)


def installed_cards() -> list[Capability]:
    """Read without initialising CUDA, which would break fork()."""
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return []
    if nvml.nvmlInit_v2() != 0:
        return []
    count, major, minor, gpu = ctypes.c_uint(), ctypes.c_int(), ctypes.c_int(), ctypes.c_void_p()
    nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    cards = []
    for index in range(count.value):
        if nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(gpu)) == 0:
            nvml.nvmlDeviceGetCudaComputeCapability(gpu, ctypes.byref(major), ctypes.byref(minor))
            cards.append((major.value, minor.value))
    nvml.nvmlShutdown()
    return cards


def _hides_every_card() -> bool:
    """CUDA stops reading the list at the first entry that is neither an index nor an identifier."""
    return not re.match(r"\s*(\+?\d|GPU-|MIG-)", os.environ.get("CUDA_VISIBLE_DEVICES", "0"))


def _pytorchs_own() -> list[Capability]:
    return sorted({divmod(int(number), 10) for number in re.findall(r"sm_(\d+)", compiled_architectures())})


def _closest_to(card: Capability) -> str | None:
    """What PyTorch itself runs on this card, and so a toolkit of its release can compile."""
    older = [own for own in _pytorchs_own() if own <= card]
    return _name_of(older[-1]) + ("" if older[-1][0] == card[0] else "+PTX") if older else None


def _without_the_too_old(names: Iterable[str]) -> tuple[str, ...]:
    kept = []
    for name in dict.fromkeys(names):
        if (capability_of(name) or OLDEST) >= OLDEST:
            kept.append(name)
        else:
            message = f"torch_indexops needs compute capability {_name_of(OLDEST)}, so it leaves {name} to PyTorch"
            warnings.warn(message, stacklevel=1)
    return tuple(kept)


def for_this_machine() -> tuple[str, ...]:
    if torch.version.cuda is None:
        return ()
    named = os.environ.get("TORCH_CUDA_ARCH_LIST", "").replace(";", " ").split()
    if named and named != ["native"]:
        return _without_the_too_old(named)
    cards = [] if _hides_every_card() else sorted(installed_cards())
    return _without_the_too_old(filter(None, map(_closest_to, cards)))


def all_common() -> tuple[str, ...]:
    """Those of the active PyTorch, with PTX for the cards that come after them."""
    names = [_name_of(own) for own in _pytorchs_own() if own >= OLDEST] if torch.version.cuda else []
    return (*names[:-1], *(f"{newest}+PTX" for newest in names[-1:]))


def fitness(built: Sequence[str], wanted: str) -> tuple[bool, Capability] | None:
    """How well a binary suits a card: whether it has machine code, and how new its code is. None if it cannot run.

    Machine code runs on later cards of the same major version, unless it is specific, as "9.0a" is. The driver can
    compile PTX for any later card. A wanted name with "+PTX" stands for such later cards too.
    """
    card = capability_of(wanted)
    if card is None:
        return (True, OLDEST) if wanted in built else None
    usable = [
        (name, capability)
        for name in built
        if (capability := capability_of(name)) and capability <= card and (capability == card or "a" not in name)
    ]
    from_ptx = [(False, capability) for name, capability in usable if name.endswith("+PTX")]
    native = [(True, capability) for _, capability in usable if capability[0] == card[0]]
    return None if wanted.endswith("+PTX") and not from_ptx else max(native + from_ptx, default=None)
