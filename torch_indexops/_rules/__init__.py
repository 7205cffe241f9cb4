"""Importing this registers how each op works under vmap, on DTensors and in AOTInductor."""

from . import ahead_of_time, dtensor, vmap  # noqa: F401
