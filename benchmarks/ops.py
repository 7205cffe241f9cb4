"""Checks each case, then times it beside eager PyTorch, torch.compile and the memory floor.

python -m benchmarks.ops benchmarks/cases/grid.json --random 100 --seed 1 --output rows.csv
"""

from __future__ import annotations

import argparse
import contextlib
import csv
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import torch
from tqdm import tqdm

from . import measure, random_cases, report
from .case import Case, load

PEERS = ["eager", "compile", "switch"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lists", nargs="*", type=Path, help="JSON lists of cases")
    parser.add_argument("--random", type=int, default=0, metavar="N", help="also draw N random cases")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", metavar="REGEX", help="keep the cases whose name or op matches")
    parser.add_argument("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="'switch' is PyTorch under enable()")
    parser.add_argument("--workers", type=int, default=1, help="processes that compile; cases are timed one at a time")
    parser.add_argument("--output", type=Path, help="write the rows to this CSV file")
    return parser.parse_args()


def run(cases: list[tuple[str, Case]], device: torch.device, peers: list[str], workers: int) -> list[measure.Row]:
    with contextlib.ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        pools = [stack.enter_context(ProcessPoolExecutor(1, spawn, measure.start_worker)) for _ in range(workers)]
        jobs = [(pools[index % workers], source, case) for index, (source, case) in enumerate(cases)]
        compilations = [pool.submit(measure.prepare, case, device, peers) for pool, _, case in jobs]
        for compilation in tqdm(as_completed(compilations), "preparing", len(jobs)):
            compilation.result()
        rows = {}
        with tqdm(desc="timing", total=len(jobs)) as progress:
            for worker, pool in enumerate(pools):
                for index in range(worker, len(jobs), workers):
                    _, source, case = jobs[index]
                    measured = pool.submit(measure.measure, case, device, peers).result()
                    rows[index] = [{"list": source, **row} for row in measured]
                    progress.update()
                pool.submit(measure.release_memory).result()
        return [row for index in sorted(rows) for row in rows[index]]


def main() -> None:
    options = parse_arguments()
    cases = [(path.stem, case) for path in options.lists for case in load(path)]
    max_elements = 3e8 if options.device.type == "cuda" else 1.6e7
    cases += [("random", case) for case in random_cases.draw(options.random, options.seed, max_elements)]
    cases = [(source, case) for source, case in cases if re.search(options.only, f"{case.name} {case.op}")]
    if not cases:
        raise SystemExit("no cases: name a list from benchmarks/cases, or use --random")
    rows = run(cases, options.device, options.peers, options.workers)
    if options.output:
        with options.output.open("w", newline="") as file:
            writer = csv.DictWriter(
                file, list(dict.fromkeys(name for row in rows for name in row)), lineterminator="\n"
            )
            writer.writeheader()
            writer.writerows({name: round(v, 2) if type(v) is float else v for name, v in row.items()} for row in rows)
    print(report.rows_table(rows), report.summary_table(rows), sep="\n\n")
    hardware = (
        torch.cuda.get_device_name() if options.device.type == "cuda" else f"{torch.get_num_threads()} CPU threads"
    )
    print(f"\n{hardware}, PyTorch {torch.__version__}")


if __name__ == "__main__":
    main()
