"""Drop-in replacements for PyTorch's indexing ops that run at the speed of a memory copy."""

from . import _batching, _sharding, nn  # noqa: F401 (the first two register rules)
from ._explain import Explanation, explain
from ._nonzero import nonzero, nonzero_bounded, nonzero_static
from ._replace import masked_fill, masked_fill_, pixel_shuffle, pixel_unshuffle, tril, tril_, triu, triu_
from ._resize import interpolate
from ._segmentation import interpolate_argmax, interpolate_cross_entropy
from ._switch import disable, enable, enabled

__all__ = [
    "Explanation",
    "disable",
    "enable",
    "enabled",
    "explain",
    "interpolate",
    "interpolate_argmax",
    "interpolate_cross_entropy",
    "masked_fill",
    "masked_fill_",
    "nn",
    "nonzero",
    "nonzero_bounded",
    "nonzero_static",
    "pixel_shuffle",
    "pixel_unshuffle",
    "tril",
    "tril_",
    "triu",
    "triu_",
]
__version__ = "0.1.0"
