"""Replaces two of Hugging Face's image processors, and gets the pixel_values of their Pillow path."""

from pathlib import Path
from typing import Any

import numpy
import torch
from PIL import Image
from transformers import CLIPImageProcessorPil, ViTImageProcessorPil

from torch_indexops import resize_images


def pixel_values(processor: Any, images: list[torch.Tensor]) -> torch.Tensor:
    mode = Image.Resampling(processor.resample).name.lower()
    options = {"mode": mode, "mean": processor.image_mean, "std": processor.image_std}
    if not processor.do_center_crop:
        return resize_images(images, (processor.size.height, processor.size.width), **options)
    # These processors round the crop's corner down. center_crop rounds it as torchvision does, at times a pixel on.
    shorter, height, width = processor.size.shortest_edge, processor.crop_size.height, processor.crop_size.width
    sizes = [[shorter * side // min(image.shape[1:]) for side in image.shape[1:]] for image in images]
    crops = []
    for image in resize_images(images, sizes, **options):
        top, left = (image.shape[1] - height) // 2, (image.shape[2] - width) // 2
        crops.append(image[:, top : top + height, left : left + width])
    return torch.stack(crops)


# Astronaut Eileen Collins; NASA released the photograph into the public domain.
astronaut = Image.open(Path(__file__).with_name("astronaut.jpg")).convert("RGB")
pictures = [astronaut.crop((0, 0, *size)) for size in [(512, 512), (500, 333), (301, 480), (150, 97)]]
device = "cuda" if torch.cuda.is_available() else "cpu"
photos = [torch.from_numpy(numpy.array(picture)).to(device).movedim(-1, 0) for picture in pictures]

for processor in (ViTImageProcessorPil(), CLIPImageProcessorPil()):
    ours, theirs = pixel_values(processor, photos), processor(pictures, return_tensors="pt").pixel_values
    torch.testing.assert_close(ours.cpu(), theirs, atol=0, rtol=0)
    print(f"{type(processor).__name__}: the same {tuple(ours.shape)} values")
