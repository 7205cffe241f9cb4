"""Random calls of interpolate."""

import math

import torch
from helpers import log_uniform

LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}
CUBIC = {1: "cubic", 2: "bicubic", 3: "tricubic"}


def random_call(rng, *, pytorch_has_it=False):
    """The shape of an input and the arguments of a call on it."""
    rank = rng.choice([1, 2, 2, 2, 3])
    modes = ["nearest", "nearest-exact", "area", LINEAR[rank], LINEAR[rank], *["bicubic"] * 2 * (rank == 2)]
    arguments = {"mode": rng.choice(modes if pytorch_has_it else [*modes, "lanczos", "inter-area", CUBIC[rank]])}
    if arguments["mode"] == "lanczos":
        arguments["antialias"] = True
    elif "linear" in arguments["mode"] or "cubic" in arguments["mode"]:
        arguments["align_corners"] = rng.choice([None, False, True])
        arguments["antialias"] = (rank == 2 or not pytorch_has_it) and rng.random() < 0.35

    def extent():
        return rng.choice([log_uniform(rng, [1500, 200, 24][rank - 1]), 8 * rng.randint(1, [60, 10, 3][rank - 1])])

    inputs, outputs = [extent() for _ in range(rank)], [extent() for _ in range(rank)]
    if rng.random() < 0.5:
        arguments["size"] = outputs
    else:
        scales = [rng.choice([2, 1.05, 2.01, (m + rng.random()) / n]) for n, m in zip(inputs, outputs, strict=True)]
        arguments |= {"scale_factor": scales, "recompute_scale_factor": rng.choice([None, None, True])}
        outputs = [int(n * scale) for n, scale in zip(inputs, scales, strict=True)]
    room = max(1, 200_000 // math.prod(map(max, inputs, outputs)))
    channels = rng.choice([count for count in [1, 2, 3, 8, 21, 64, 150, 168, 261] if count <= room])
    return [rng.randint(1, min(5, room // channels)), channels, *inputs], arguments


BAD_CALLS = [
    ((1, 1, 4, 4), {"size": 2, "align_corners": False}),
    ((1, 1, 4, 4), {"size": 2, "mode": "area", "align_corners": True}),
    ((1, 1, 4, 4), {}),
    ((1, 1, 4, 4), {"size": 2, "scale_factor": 2}),
    ((1, 1, 4, 4), {"size": (2,)}),
    ((1, 1, 4, 4), {"scale_factor": (2, 2, 2)}),
    ((1, 1, 4, 4), {"size": 2, "recompute_scale_factor": True}),
    ((1, 1, 4, 4), {"size": 2, "antialias": True}),
    ((1, 1, 4, 4), {"size": 2.0}),
    ((1, 1, 4, 4), {"size": (2.0, 2)}),
    ((1, 1, 4, 4), {"size": True}),
    ((1, 1, 4, 4), {"scale_factor": torch.tensor([2.0, 2.0])}),
    ((1, 1, 4, 4), {"size": 2, "mode": "bilinear", "align_corners": 1}),
    ((1, 1, 4, 4), {"size": 2, "mode": "cubic"}),
    ((1, 1, 4, 4), {"size": 2, "mode": "linear"}),
    ((1, 1, 4), {"size": 2, "mode": "bicubic"}),
    ((4, 4), {"size": 2}),
    ((1, 1, 2, 2, 2, 2), {"size": 2}),
    ((1, 1, 4, 4), {"size": 0}),
    ((1, 1, 4, 4), {"size": -1, "mode": "area"}),
    ((1, 1, 0, 4), {"size": 2}),
    ((1, 0, 4, 4), {"size": 2}),
    ((1, 1, 4, 4), {"scale_factor": 0.1}),
    ((1, 1, 4, 4), {"scale_factor": -2.0}),
    ((1, 1, 4, 4), {"scale_factor": math.nan}),
    ((1, 1, 4, 4), {"scale_factor": math.nan, "recompute_scale_factor": True}),
    ((1, 1, 4, 4), {"scale_factor": "2"}),
    ((1, 1, 4, 4), {"scale_factor": math.inf}),
    ((1, 1, 4, 4), {"scale_factor": 1e30}),
]
