"""Drop-in replacements for PyTorch's indexing ops that run at the speed of a memory copy."""

from ._resize import interpolate

__all__ = ["interpolate"]
__version__ = "0.1.0"
