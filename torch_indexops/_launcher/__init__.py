"""Runs a program under the switch.

The launcher replaces itself with a plain Python, so arguments, signals and the exit status are the program's own. The
settings travel in the environment, where spawned workers and torchrun's children find them too. startup/ imports this
package into each of those as soon as it has imported PyTorch, which leaves a program time to set PyTorch's variables.
"""

from __future__ import annotations

import dataclasses
import json
import multiprocessing.util
import os
import re
import sys
from pathlib import Path
from typing import NoReturn

from .._build.loader import LAUNCH_VARIABLE, extension
from .._switch import enable
from .._switch.settings import Settings
from .._tools.report import Report, close_report, open_report

_STARTUP = Path(__file__).parent / "startup"


def _interpreter_options() -> list[str]:
    """Those before "-m torch_indexops", such as torchrun's -u."""
    options = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    return re.sub(r"(\0-)?m\0?torch_indexops$", "", "".join(f"\0{option}" for option in options)).split("\0")[1:]


def launch(arguments: list[str], settings: Settings, *, reports: bool) -> NoReturn:
    """``arguments`` are Python's, from the script or -m on."""
    request = {"keywords": dataclasses.asdict(settings), "reports": reports, "prefix": sys.prefix, "pid": os.getpid()}
    request["binary"] = extension.__file__
    paths = os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {LAUNCH_VARIABLE: json.dumps(request), "PYTHONPATH": paths}
    os.execve(sys.executable, [sys.executable, *_interpreter_options(), *arguments], environment)


class _ExitReport:
    """Workers print only if they have something to tell."""

    def __init__(self, main_pid: int) -> None:
        self.main_pid = main_pid
        self.report: Report | None = open_report()
        self.finish_at_exit()
        # This holds its first argument weakly, and a worker drops every other reference to the report.
        multiprocessing.util.register_after_fork(_ExitReport, lambda _: self.finish_at_exit())

    def finish_at_exit(self) -> None:
        """Unlike atexit, this also holds in multiprocessing's forked workers."""
        multiprocessing.util.Finalize(None, self.finish, exitpriority=0)

    def finish(self) -> None:
        report, self.report = self.report, None
        if report is None:
            return
        close_report(report)
        if report.rows or os.getpid() == self.main_pid:
            print(f"\n{report}\n", end="", file=sys.stderr, flush=True)


def start_if_launched() -> None:
    request = json.loads(os.environ.get(LAUNCH_VARIABLE, "null"))
    if request and request["prefix"] == sys.prefix:
        enable(**request["keywords"])
        if request["reports"]:
            _ExitReport(request["pid"])
