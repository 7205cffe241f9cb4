"""Tells which calls ran on our kernels, and which were left to PyTorch."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TextIO

from torch import Tensor

from .._build.loader import extension

_SHAPES_SHOWN = 3


class Row(NamedTuple):
    op: str
    shape: str
    reason: str
    """Why PyTorch took these calls; empty if our kernels did."""
    calls: int
    seconds: float


@dataclass(eq=False)
class Report:
    rows: list[Row] = field(default_factory=list)
    """One for each op, shape and reason. It is complete once the ``with`` block has ended."""

    def add(self, rows: Iterable[Row]) -> None:
        merged = {row[:3]: row for row in self.rows}
        for row in rows:
            old = merged.get(row[:3], row._replace(calls=0, seconds=0))
            merged[row[:3]] = row._replace(calls=old.calls + row.calls, seconds=old.seconds + row.seconds)
        self.rows = list(merged.values())

    def __str__(self) -> str:
        groups: dict[tuple[str, str], list[Row]] = defaultdict(list)
        for row in sorted(self.rows, key=lambda row: (-row.seconds, -row.calls)):
            groups[row.op, row.reason].append(row)
        ours, theirs = [["Op", "Calls", "Time", "Shapes"]], [["Left to PyTorch", "Calls", "Shapes and reason"]]
        for (op, reason), rows in sorted(groups.items(), key=lambda group: -sum(row.seconds for row in group[1])):
            calls, shapes = str(sum(row.calls for row in rows)), [row.shape for row in rows[:_SHAPES_SHOWN]]
            shapes += [f"and {len(rows) - _SHAPES_SHOWN} more"] * (len(rows) > _SHAPES_SHOWN)
            if reason:
                theirs += [[op, calls, shapes[0]], *(["", "", line] for line in [*shapes[1:], f"because {reason}"])]
            else:
                time = f"{1e3 * sum(row.seconds for row in rows):.2f} ms"
                ours += [[op, calls, time, shapes[0]], *(["", "", "", shape] for shape in shapes[1:])]
        tables = [_table(ours) if ours[1:] else "No call ran on our kernels.", *[_table(theirs)] * bool(theirs[1:])]
        return "\n\n".join([f"torch_indexops, process {os.getpid()}", *tables])


def _table(lines: Sequence[Sequence[str]]) -> str:
    """The cells between the first and the last are numbers."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:-1], widths[1:]), line[-1]]) for line in lines
    )


_lock = threading.Lock()
_open_reports: list[Report] = []


def _hand_out_rows() -> None:
    rows = [Row(op.removeprefix("aten::"), *rest) for op, *rest in extension.take_report()]
    for open_report in _open_reports:
        open_report.add(rows)


def _forget_the_parents_rows() -> None:
    global _lock
    _lock = threading.Lock()
    extension.set_reporting(bool(_open_reports))
    for open_report in _open_reports:
        open_report.rows = []


os.register_at_fork(after_in_child=_forget_the_parents_rows)


def open_report() -> Report:
    with _lock:
        _hand_out_rows()
        if not _open_reports:
            extension.set_reporting(True)
        _open_reports.append(Report())
        return _open_reports[-1]


def close_report(report: Report) -> None:
    with _lock:
        try:
            _hand_out_rows()
        finally:
            _open_reports.remove(report)
            if not _open_reports:
                extension.set_reporting(False)


@contextlib.contextmanager
def report(file: TextIO | None = None) -> Iterator[Report]:
    """Records the calls of every thread during a ``with`` block, and then prints a table, by default to stderr."""
    result = open_report()
    try:
        yield result
    finally:
        close_report(result)
    print(result, file=file or sys.stderr)


def report_declined(op: str, input: Tensor, reason: str) -> None:
    if _open_reports:
        shape = f"{input.device.type} {str(input.dtype).removeprefix('torch.')} {'x'.join(map(str, input.shape))}"
        extension.report_declined(op, shape, reason)
