"""Drop-in replacements for PyTorch's indexing ops that run at the speed of a memory copy."""

import sys

from . import _launcher, _rules, nn  # noqa: F401
from ._functional.boolean_indexing import compress, compress_bounded, masked_scatter, masked_scatter_, masked_select
from ._functional.copy import masked_fill, masked_fill_, pixel_shuffle, pixel_unshuffle, tril, tril_, triu, triu_
from ._functional.images import resize_images
from ._functional.nonzero import nonzero, nonzero_bounded, nonzero_static
from ._functional.resize import interpolate
from ._functional.resize_reduce import interpolate_argmax, interpolate_cross_entropy
from ._functional.sample import deformable_attention, grid_sample
from ._hugging_face import fuse_deformable_attention
from ._switch import disable, enable, enabled
from ._tools.explain import Explanation, explain
from ._tools.report import Report, report

__all__ = [
    "Explanation",
    "Report",
    "compress",
    "compress_bounded",
    "deformable_attention",
    "disable",
    "enable",
    "enabled",
    "explain",
    "fuse_deformable_attention",
    "grid_sample",
    "interpolate",
    "interpolate_argmax",
    "interpolate_cross_entropy",
    "masked_fill",
    "masked_fill_",
    "masked_scatter",
    "masked_scatter_",
    "masked_select",
    "nn",
    "nonzero",
    "nonzero_bounded",
    "nonzero_static",
    "pixel_shuffle",
    "pixel_unshuffle",
    "report",
    "resize_images",
    "tril",
    "tril_",
    "triu",
    "triu_",
]
__version__ = "0.1.0"

# A pickled model may hold a function, by the name of its module. That is this one now, and was a private one in 0.1.0.
for _name in set(__all__) - {"nn"}:
    globals()[_name].__module__ = __name__
for _name in ("_explain", "_nonzero", "_replace", "_resize", "_segmentation"):
    sys.modules[f"{__name__}.{_name}"] = sys.modules[__name__]

_launcher.start_if_launched()
