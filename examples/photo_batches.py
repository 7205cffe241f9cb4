"""Turns JPEG files into a training batch and an evaluation batch, each in one call, on the GPU if there is one."""

import argparse
import math
import random
from pathlib import Path

import numpy
import torch
from PIL import Image

from torch_indexops import resize_images

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def decode(path: Path) -> torch.Tensor:
    """A view of interleaved pixels. The planar tensors of torchvision.io.decode_jpeg serve as well."""
    return torch.from_numpy(numpy.array(Image.open(path).convert("RGB"))).movedim(-1, 0)


def random_box(height: int, width: int) -> tuple[int, int, int, int]:
    area, aspect = height * width * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
    rows, columns = min(height, math.ceil((area / aspect) ** 0.5)), min(width, math.ceil((area * aspect) ** 0.5))
    return random.randint(0, height - rows), random.randint(0, width - columns), rows, columns


parser = argparse.ArgumentParser(description=__doc__)
# The default shows astronaut Eileen Collins; NASA released it into the public domain.
parser.add_argument("files", nargs="*", type=Path, default=[Path(__file__).with_name("astronaut.jpg")] * 4)
device = "cuda" if torch.cuda.is_available() else "cpu"
photos = [decode(path).to(device) for path in parser.parse_args().files]

boxes, flips = [random_box(*photo.shape[1:]) for photo in photos], torch.rand(len(photos)) < 0.5
training = resize_images(photos, (224, 224), boxes=boxes, flips=flips, out_dtype=torch.bfloat16, **IMAGENET)
evaluation = resize_images(photos, 256, center_crop=224, **IMAGENET)

for name, batch in [("training", training), ("evaluation", evaluation)]:
    print(f"{name}: {tuple(batch.shape)} {batch.dtype} on {batch.device}, mean {batch.mean():.2f}")
