"""Shrinks a photograph as uint8, on the GPU if there is one, and compares the result with Pillow's."""

import argparse
from pathlib import Path

import numpy
import torch
from PIL import Image

import torch_indexops

parser = argparse.ArgumentParser(description=__doc__)
# The default shows astronaut Eileen Collins; NASA released it into the public domain.
parser.add_argument("photo", nargs="?", type=Path, default=Path(__file__).with_name("astronaut.jpg"))
parser.add_argument("--width", type=int, default=200)
parser.add_argument("--output", type=Path, default=Path("resized.png"), help="ours on the left, Pillow's on the right")
options = parser.parse_args()

photo = Image.open(options.photo).convert("RGB")
size = (max(1, round(photo.height * options.width / photo.width)), options.width)
# Moving the colour axis forward makes a channels-last view, which is resized without a copy.
pixels = torch.from_numpy(numpy.array(photo)).to("cuda" if torch.cuda.is_available() else "cpu").movedim(-1, 0)
ours = torch_indexops.interpolate(pixels[None], size, mode="lanczos", antialias=True)[0].movedim(0, -1).cpu().numpy()
pillows = numpy.array(photo.resize(size[::-1], Image.Resampling.LANCZOS))

difference = numpy.abs(ours.astype(int) - pillows)
print(f"within one level of Pillow: {(difference <= 1).mean():.2%} of values; largest difference {difference.max()}")
Image.fromarray(numpy.concatenate([ours, pillows], axis=1)).save(options.output)
print(f"wrote {options.output}")
