"""Random masks for the tests of boolean indexing."""

import math

import torch
from helpers import LAYOUTS, with_layout


def random_mask(rng, shape, device):
    """Scattered, or true in long stretches as a padding mask is."""
    density = rng.choice([0, 0.002, 0.1, 0.5, 0.5, 0.9, 1])
    if rng.random() < 0.7:
        mask = torch.rand(shape, device=device) < density
    else:
        period = rng.randint(1, math.prod(shape) + 1)
        mask = (torch.arange(math.prod(shape), device=device) % period < density * period).view(shape)
    return with_layout(mask, rng.choice(["contiguous"] * 4 + LAYOUTS), rng)


def broadcast_mask(rng, shape, device):
    return random_mask(rng, [size if rng.random() < 0.7 else 1 for size in shape[rng.random() < 0.2 :]], device)


def leading_mask(rng, shape, device):
    return random_mask(rng, shape[: rng.randint(rng.random() < 0.9 and len(shape) > 0, len(shape))], device)
