"""Importing this registers how each op works under vmap and on DTensors."""

from . import dtensor, vmap  # noqa: F401
