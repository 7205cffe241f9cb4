"""What resize_images has to equal: torchvision's steps, by Pillow itself, one band at a time."""

import numpy
import torch
from PIL import Image

MODES = ["bilinear", "bicubic", "lanczos", "nearest", "box"]


def pair(value):
    return (value, value) if isinstance(value, int) else value


def resized_band(band, size, mode, box, center_crop, flip):
    if box is not None:
        top, left, height, width = box
        band = band.crop((left, top, left + width, top + height))
    if isinstance(size, int):
        size = [int(size * side / min(band.size)) for side in (band.height, band.width)]
    band = band.resize(tuple(size[::-1]), Image.Resampling[mode.upper()])
    if center_crop is not None:
        height, width = pair(center_crop)
        spare = band.height - height, band.width - width
        top, left = (round(extra / 2) if extra >= 0 else -(-extra // 2) for extra in spare)
        band = band.crop((left, top, left + width, top + height))  # which pads with zeros
    return band.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if flip else band


def resize_images(
    images, size, *, mode="bilinear", boxes=None, center_crop=None, flips=None, mean=None, std=None, out_dtype=None
):
    """Always a list, on the CPU."""
    results = []
    for index, image in enumerate(images):
        steps = (
            size[index] if isinstance(size, list) else size,
            mode,
            None if boxes is None else boxes[index],
            center_crop,
            flips is not None and flips[index],
        )
        bands = [resized_band(Image.fromarray(band.contiguous().numpy()), *steps) for band in image.cpu()]
        pixels = torch.from_numpy(numpy.stack(bands))
        if mean is not None:
            real = torch.float64 if out_dtype == torch.float64 else torch.float32
            centre, spread = (torch.tensor(values, dtype=real).view(-1, 1, 1) for values in (mean, std))
            pixels = (pixels.to(real).div(255) - centre) / spread
        results.append(pixels.to(out_dtype or pixels.dtype))
    return results
