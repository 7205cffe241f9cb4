"""PyTorch's modules, running on our kernels."""

from __future__ import annotations

import torch
from torch import Tensor

from ._functional.copy import pixel_shuffle, pixel_unshuffle
from ._functional.resize import interpolate

__all__ = ["PixelShuffle", "PixelUnshuffle", "Upsample"]


class Upsample(torch.nn.Upsample):
    def forward(self, input: Tensor) -> Tensor:
        return interpolate(
            input, self.size, self.scale_factor, self.mode, self.align_corners, self.recompute_scale_factor
        )


class PixelShuffle(torch.nn.PixelShuffle):
    def forward(self, input: Tensor) -> Tensor:
        return pixel_shuffle(input, self.upscale_factor)


class PixelUnshuffle(torch.nn.PixelUnshuffle):
    def forward(self, input: Tensor) -> Tensor:
        return pixel_unshuffle(input, self.downscale_factor)
