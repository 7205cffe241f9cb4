"""Cases drawn from a seed, to measure shapes that nothing was tuned to."""

from __future__ import annotations

import math
import random
from typing import Any

from .case import Case

FLOATS = ["float32", "float32", "bfloat16", "float16"]
LONGEST_SIDES = {1: 200_000, 2: 2000, 3: 200}


def _log_uniform(rng: random.Random, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _fit(rng: random.Random, elements: float, rank: int, cell: int = 1) -> tuple[int, int, list[int]]:
    """A batch, a channel count and spatial sizes, of about `elements` at `cell` elements per pixel."""
    side = _log_uniform(rng, 4, LONGEST_SIDES[rank])
    sides = [round(side * _log_uniform(rng, 0.6, 1.6)) for _ in range(rank)]
    if rank > 1 and rng.random() < 0.06:
        sides[rng.randrange(rank)] = 1
    while math.prod(sides) * cell > elements and max(sides) > 2:
        sides = [-(-side // 2) for side in sides]
    room = max(1, int(elements / cell / math.prod(sides)))
    channels = min(room, rng.choice([rng.randint(1, 7), rng.randint(8, 200), 2 ** rng.randint(3, 9)]))
    return room // channels, channels, sides


def _resize(rng: random.Random, elements: float) -> dict[str, Any]:
    rank = rng.choice([1, 2, 2, 2, 2, 2, 3])
    linear = ["linear", "bilinear", "trilinear"][rank - 1]
    mode = rng.choice(["nearest", "nearest-exact", "area", linear, linear, linear, *["bicubic"] * (rank == 2)])
    args: dict[str, Any] = {"mode": mode}
    if rank == 2 and mode.startswith("bi") and rng.random() < 0.35:
        args["antialias"] = True
    elif mode in (linear, "bicubic"):
        args["align_corners"] = rng.random() < 0.3
    ratio = rng.choice(
        [rng.randint(2, 4), *[_log_uniform(rng, 1.05, 3)] * 2, _log_uniform(rng, 1.05, 32 if rank < 3 else 5)]
    )
    batch, channels, large = _fit(rng, elements, rank)
    stretch = 1.5 if rng.random() < 0.2 else 1  # so that one axis may grow while another shrinks
    small = [max(1, round(side / ratio * _log_uniform(rng, 1 / stretch, stretch))) for side in large]
    sizes, args["size"] = (small, large) if rng.random() < 0.6 else (large, small)
    layouts = ["contiguous"] * 5 + ["cropped"] + ["channels_last"] * 3
    return {"op": "interpolate", "shape": [batch, channels, *sizes], "layout": rng.choice(layouts), "args": args}


def _pixel(rng: random.Random, elements: float) -> dict[str, Any]:
    factor = rng.choice([2, 2, 3, 4, 8])
    batch, channels, (height, width) = _fit(rng, elements, 2, factor**2)
    fields = {"layout": rng.choice(["contiguous", "channels_last"])}
    if rng.random() < 0.6:
        shape = [batch, channels * factor**2, height, width]
        return fields | {"op": "pixel_shuffle", "shape": shape, "args": {"upscale_factor": factor}}
    shape = [batch, channels, height * factor, width * factor]
    return fields | {"op": "pixel_unshuffle", "shape": shape, "args": {"downscale_factor": factor}}


def _fill(rng: random.Random, elements: float) -> dict[str, Any]:
    batch, channels, sides = _fit(rng, elements, 2)
    shape = [batch, channels, *sides]
    op = rng.choice(["masked_fill", "masked_fill", "masked_fill_", "triu", "tril", "triu_", "tril_"])
    fields = {"op": op, "shape": shape, "layout": rng.choice(["contiguous"] * 4 + ["transposed", "cropped"])}
    if op.startswith("tri"):
        return fields | {"args": {"diagonal": rng.randint(-1, 1)}}
    masks = [shape, shape, sides, [batch, 1, 1, sides[1]], [batch, 1, sides[0], 1], [batch, 1, *sides]]
    mask_shape = rng.choice(masks)
    causal = mask_shape is sides and rng.random() < 0.5
    return fields | {"args": {"value": -1e4}, "mask_shape": mask_shape, "mask": "causal" if causal else None}


def _nonzero(rng: random.Random, elements: float) -> dict[str, Any]:
    batch, channels, sides = _fit(rng, elements, 2)
    shape = rng.choice([[int(elements)], [batch * channels * sides[0], sides[1]], [batch, channels, *sides]])
    density = _log_uniform(rng, 1e-4, 1)
    static = rng.random() < 0.3
    return {
        "op": "nonzero_static" if static else "nonzero",
        "shape": shape,
        "dtype": rng.choice(["bool", "bool", "float32", "int64"]),
        "layout": "contiguous",
        "args": {"size": int(1.2 * density * math.prod(shape)) + 8} if static else {},
        "density": density,
    }


def draw(count: int, seed: int, max_elements: float) -> list[Case]:
    """Three in four cases are within a factor of 16 of `max_elements`; the rest go down to a few bytes."""
    rng = random.Random(seed)
    cases = []
    for index in range(count):
        elements = _log_uniform(rng, max_elements / 16 if rng.random() < 0.75 else 8, max_elements)
        fields = {"dtype": rng.choice(FLOATS)} | rng.choice([_resize] * 6 + [_fill, _fill, _pixel, _nonzero])(
            rng, elements
        )
        kind = fields["args"].get("mode", fields["op"]) + "-aa" * ("antialias" in fields["args"])
        sizes = [
            "x".join(map(str, sizes)) for sizes in (fields["shape"], fields["args"].get("size")) if type(sizes) is list
        ]
        name = "-".join([f"r{seed}.{index}", kind, *sizes, fields["layout"], fields["dtype"]])
        cases.append(Case(name, backward=not fields["op"].startswith("nonzero") and fields["op"][-1] != "_", **fields))
    return cases
