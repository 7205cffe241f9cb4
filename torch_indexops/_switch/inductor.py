"""The switch under torch.compile, where Inductor generates its own code and never meets the overridden kernels.

Inductor's fills, triangles, shuffles and plain cross entropy fuse with their neighbours, so they stay.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from pathlib import Path

import torch

from .._build.loader import extension
from .._torch_private import (
    add_inductor_pass,
    aten_casts,
    aten_metadata_readers,
    has_saved_tensor_hooks,
    is_transformed,
    is_wrapper_subclass,
    memory_format_of,
)
from .compiled_loss import fuse_with_its_loss, remember_resize, routed_loss
from .compiled_resize import INDICES, routed
from .compiled_sample import SAMPLE_INDICES, routed_sample
from .settings import Settings


def add_pass(current_settings: Callable[[], Settings | None]) -> None:
    # What the pass uses has to fail now, if at all, rather than in a program's compilation.
    is_transformed(), is_wrapper_subclass(sample := torch.empty(0)), memory_format_of(sample)
    aten_casts(), aten_metadata_readers(), has_saved_tensor_hooks()
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    digest = hashlib.sha256(b"".join([*sources, Path(extension.__file__ or "").name.encode()])).hexdigest()

    def version() -> str | None:
        settings = current_settings()
        rewrites = settings and (settings.resize or settings.grid_sample)
        return f"{digest} {settings} {has_saved_tensor_hooks()}" if rewrites else None

    def rewrite(graph: torch.fx.Graph) -> None:
        settings = current_settings()
        for node in list(graph.nodes):
            if settings is None or node.op != "call_function":
                continue
            if settings.resize and (index := INDICES.get(id(node.target))) is not None:
                if settings.cross_entropy:
                    fuse_with_its_loss(node, index)
                node.args, node.target = (index, *node.args), routed
            elif settings.grid_sample and (index := SAMPLE_INDICES.get(id(node.target))) is not None:
                node.args, node.target = (index, *node.args), routed_sample

    add_inductor_pass(rewrite, [routed, remember_resize, routed_loss, routed_sample], version)
