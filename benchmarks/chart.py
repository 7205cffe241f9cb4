"""Draws the distance from the memory floor of every large row: python -m benchmarks.chart rows.csv chart.png"""

from __future__ import annotations

import random
import sys
from pathlib import Path
from statistics import geometric_mean

from matplotlib import pyplot

from . import report
from .case import FAMILIES

GROUPS = {
    "resize, forward": ("resize", ["fwd"]),
    "resize, backward": ("resize", ["bwd"]),
    "masked_fill, triu, tril": ("fill", ["fwd", "bwd"]),
    "pixel shuffles": ("pixel", ["fwd", "bwd"]),
    "nonzero": ("nonzero", ["fwd"]),
}
SIDES = {
    "eager_us": ("eager PyTorch", "#8c8c8c"),
    "compile_us": ("torch.compile", "#e69f00"),
    "ours_us": ("torch_indexops", "#0072b2"),
}


def main(rows_path: Path, chart_path: Path) -> None:
    rows = [row for row in report.read(rows_path) if row["mb"] >= report.LARGE_MB and row["list"] == "grid"]
    figure, axes = pyplot.subplots(figsize=(8, 4.4), layout="constrained")
    jitter = random.Random(0)
    for place, (family, directions) in enumerate(GROUPS.values()):
        group = [row for row in rows if FAMILIES[row["op"]] == family and row["direction"] in directions]
        for lane, (column, (label, colour)) in enumerate(SIDES.items()):
            ratios = [row[column] / row["floor_us"] for row in group if column in row]
            y, mean = place + 0.27 * (lane - 1), geometric_mean(ratios)
            heights = [y + jitter.uniform(-0.07, 0.07) for _ in ratios]
            axes.scatter(ratios, heights, s=10, color=colour, alpha=0.6, linewidths=0, label=None if place else label)
            axes.plot([mean, mean], [y - 0.12, y + 0.12], color="black")
            axes.text(
                0.93, y, f"{mean:.2f}" if mean < 10 else f"{mean:.0f}", color=colour, ha="right", va="center", size=9
            )
    axes.axvline(1, color="black", linewidth=0.6)
    axes.set(
        xscale="log",
        xlim=(0.6, None),
        xlabel="time / memory floor (lower is better; bars and numbers are geometric means)",
    )
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(GROUPS)), GROUPS)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False, markerscale=2)
    figure.savefig(chart_path, dpi=130)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
