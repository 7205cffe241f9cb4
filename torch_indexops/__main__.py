"""Without a command, runs every op, checks it against PyTorch and prints the speed-ups."""

from __future__ import annotations

import argparse
import sys

from ._launcher import launch
from ._switch.settings import FAMILIES, Settings
from ._tools import demo


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m torch_indexops", description=__doc__, allow_abbrev=False)
    about = "runs a Python program, and every Python process that it starts, under the switch"
    run = parser.add_subparsers(dest="command").add_parser(
        "run",
        help=about,
        description=about,
        allow_abbrev=False,
        usage="%(prog)s [OPTIONS] (SCRIPT | -m MODULE) [ARGS ...]",
    )
    run.add_argument("--report", action="store_true", help="at exit, print the calls that we took and those we left")
    run.add_argument("--keep-half", action="store_true", help="under autocast, a resize returns its input's dtype")
    run.add_argument("--without", action="append", default=[], choices=FAMILIES, help="leave these ops to PyTorch")
    run.add_argument("-m", dest="is_module", action="store_true", help="the program is a module")
    run.add_argument("program", nargs=argparse.REMAINDER, help="with its arguments")
    options = parser.parse_args()
    if options.command is None:
        return demo.main()
    program = options.program[1:] if options.program[:1] == ["--"] else options.program
    if not program:
        run.error("expected a script, or -m and a module")
    if sys.flags.ignore_environment or sys.flags.no_site:
        run.error("expected a Python without -E, -I or -S, which would keep the switch from the program")
    if options.keep_half and "resize" in options.without:
        run.error("expected at most one of --keep-half and --without resize")
    settings = Settings(keep_half=options.keep_half, **dict.fromkeys(options.without, False))
    launch(["-m" if options.is_module else "--", *program], settings, reports=options.report)


if __name__ == "__main__":
    sys.exit(main())
