"""Checks each case, then times it beside eager PyTorch, torch.compile and the memory floor.

python -m benchmarks.ops benchmarks/cases/grid.json --random 100 --seed 1 --output rows.csv
"""

from __future__ import annotations

import argparse
import re
from functools import partial
from pathlib import Path

import torch

from torch_indexops._tools.planning import SPECIALISED_KERNELS

from . import measure, random_cases, report, workers
from .case import load

PEERS = ["eager", "compile", "switch"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lists", nargs="*", type=Path, help="JSON lists of cases")
    parser.add_argument("--random", type=int, default=0, metavar="N", help="also draw N random cases")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", metavar="REGEX", help="keep the cases whose name or op matches")
    parser.add_argument("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="'switch' is PyTorch under enable()")
    parser.add_argument("--without", choices=SPECIALISED_KERNELS, default="", help="switch one resize kernel off")
    parser.add_argument("--workers", type=int, default=1, help="processes that compile; cases are timed one at a time")
    parser.add_argument("--output", type=Path, help="write the rows to this CSV file")
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    cases = [case for path in options.lists for case in load(path)]
    cases += random_cases.draw(options.random, options.seed, 3e8 if options.device.type == "cuda" else 1.6e7)
    cases = [case for case in cases if re.search(options.only, f"{case.name} {case.op}")]
    if not cases:
        raise SystemExit("no cases: name a list from benchmarks/cases, or use --random")
    shares = [cases[worker :: options.workers] for worker in range(options.workers)]
    time_case = partial(measure.measure, without=options.without)
    steps = (partial(step, device=options.device, peers=options.peers) for step in (measure.prepare, time_case))
    order = {case.name: index for index, case in enumerate(cases)}
    rows, failures = workers.prepare_then_measure(shares, *steps)
    rows.sort(key=lambda row: order[row["case"]])
    if options.output:
        report.write(options.output, rows)
    print(report.rows_table(rows), report.summary_table(rows), sep="\n\n")
    hardware = (
        torch.cuda.get_device_name() if options.device.type == "cuda" else f"{torch.get_num_threads()} CPU threads"
    )
    print(f"\n{hardware}, PyTorch {torch.__version__}")
    if failures:
        raise SystemExit("\n".join(["These cases failed:", *failures]))


if __name__ == "__main__":
    main()
