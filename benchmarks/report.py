"""Markdown tables from benchmark rows. Means are geometric; "best" is the faster of eager and torch.compile."""

from __future__ import annotations

import csv
import math
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from .case import FAMILIES

Row = dict[str, Any]
LARGE_MB = 20


def read(path: Path) -> list[Row]:
    with path.open() as file:
        return [
            {name: float(value) if name.endswith(("_us", "mb")) else value for name, value in row.items() if value}
            for row in csv.DictReader(file)
        ]


def write(path: Path, rows: list[Row]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)), lineterminator="\n")
        writer.writeheader()
        writer.writerows({name: round(v, 2) if type(v) is float else v for name, v in row.items()} for row in rows)


def table(header: Sequence[str], lines: Iterable[Sequence[object]]) -> str:
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in [header, ["---"] * len(header), *lines])


def merged(parts: list[Row], *keys: str) -> list[Row]:
    """One row for all the parts that agree in these columns."""
    rows: dict[tuple[Any, ...], Row] = {}
    for part in reversed(parts):
        rows.setdefault(tuple(part[key] for key in keys), {}).update(part)
    return [rows[key] for key in sorted(rows)]


def times_table(rows: list[Row], *keys: str) -> str:
    times = list(dict.fromkeys(name for row in rows for name in row if name.endswith("_us")))
    lines = (
        [*(row[key] for key in keys), *(f"{row[name]:.1f}" if name in row else "" for name in times)] for row in rows
    )
    return table([*keys, *times], lines)


def best_us(row: Row) -> float | None:
    return min((row[name] for name in ("eager_us", "compile_us") if name in row), default=None)


def _mean_ratio(rows: list[Row], numerator: str, denominator: str) -> str:
    ratios = [row[numerator] / row[denominator] for row in rows if row.get(numerator) and row.get(denominator)]
    return f"{geometric_mean(ratios):.2f}" if ratios else ""


def rows_table(rows: list[Row]) -> str:
    times = ["floor", "ours", "eager", "compile", "ours_wall", "switch_wall", "eager_wall"]
    return table(
        ["Case", "Pass", "x floor", *(f"{name.replace('_', ' ')} us" for name in times)],
        (
            [row["case"], row["direction"], _mean_ratio([row], "ours_us", "floor_us")]
            + [f"{row[f'{name}_us']:.1f}" if f"{name}_us" in row else "" for name in times]
            for row in rows
        ),
    )


def summary_table(rows: list[Row]) -> str:
    """Large rows by device time, and small rows by wall time, for each list and family of ops."""
    rows = [row | {"best_us": best_us(row)} for row in rows]
    lines = []
    for source in dict.fromkeys(row["list"] for row in rows):
        for family in [*dict.fromkeys(FAMILIES.values()), "all"]:
            group = [row for row in rows if row["list"] == source and family in ("all", FAMILIES[row["op"]])]
            large, small = ([row for row in group if (row["mb"] >= LARGE_MB) == wanted] for wanted in (True, False))
            if not group:
                continue
            worst = f"{max(row['ours_us'] / row['floor_us'] for row in large):.2f}" if large else ""
            speedups = [_mean_ratio(large, f"{peer}_us", "ours_us") for peer in ("eager", "compile", "best")]
            lines.append([source, family, len(large), _mean_ratio(large, "ours_us", "floor_us"), worst, *speedups])
            lines[-1] += [len(small), _mean_ratio(small, "eager_wall_us", "ours_wall_us")]
    header = ["List", "Ops", "Large rows", "x floor", "Worst", "vs eager", "vs compile", "vs best"]
    return table([*header, "Small rows", "vs eager (wall)"], lines)


def losses_table(rows: list[Row]) -> str:
    """Rows over 5% slower than eager in wall time, and large rows over 10% slower than torch.compile."""
    contests = [
        ("ours_wall_us", "eager_wall_us", 1.05),
        ("switch_wall_us", "eager_wall_us", 1.05),
        ("ours_us", "compile_us", 1.1),
    ]
    return table(
        ["Case", "Pass", "Through", "us", "Peer", "us"],
        (
            [
                row["case"],
                row["direction"],
                mine.split("_")[0],
                f"{row[mine]:.1f}",
                peer.split("_")[0],
                f"{row[peer]:.1f}",
            ]
            for row in rows
            for mine, peer, margin in contests
            if mine in row
            and peer in row
            and row[mine] > margin * row[peer]
            and ("wall" in peer or row["mb"] >= LARGE_MB)
        ),
    )


def networks_table(rows: list[Row]) -> str:
    runs = {(row["network"], row["execution"], row["switch"]): row for row in rows}

    def cell(network: str, execution: str, switch: str) -> str:
        if not (row := runs.get((network, execution, switch))):
            return ""
        off = runs.get((network, execution, "off"), {}) if switch != "off" else {}

        def time(name: str) -> str:
            gain = f" ({off[name] / row[name]:.2f}x)" if name in off and name in row else ""
            return f"{row[name] / 1e3:.1f}{gain}" if name in row else "-"

        return f"{time('step_us')} / {time('kernel_us')} / {row.get('peak_mb', math.nan) / 1e3:.1f}"

    pairs = sorted({run[:2] for run in runs}, key=lambda pair: (pair[0], pair[1] != "eager"))
    header = ["Network", "Execution", "Switch off", "Switch on", "With keep_half", "With a fused op"]
    switches = ("off", "on", "half", "fused")
    return table(header, ([*pair, *(cell(*pair, switch) for switch in switches)] for pair in pairs))


if __name__ == "__main__":
    stored = [row for name in sys.argv[1:] for row in read(Path(name))]
    print(summary_table(stored), losses_table(stored), sep="\n\n")
