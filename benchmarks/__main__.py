"""Prints each benchmark as a row of a Markdown table. Exits with 1 when dagqa misses a goal."""

import argparse
import compileall
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path

import dagqa
from benchmarks.alone import INTERFACES, SCALE
from benchmarks.comparisons import Comparison, comparisons, write_data
from benchmarks.loop import loop_comparisons
from benchmarks.timing import run, side_by_side


def compare(rows: Iterable[Comparison], folder: Path, options: argparse.Namespace) -> bool:
    print("| Work | dagqa | Against | Peer | Times faster | Goal |\n|---|---|---|---|---|---|")
    met = True
    for work, ours, peers, slow, memory in rows:
        if options.k in work:
            if "records" in work:
                write_data(folder, work)
            commands = [ours, *(command for _, command, _ in peers)]
            figures, *others = side_by_side(commands, 1 if slow else options.repeats, memory)
            if options.cpu:
                figures, *others = (replace(each, seconds=each.processor_seconds) for each in (figures, *others))
            for (name, _, goal), other in zip(peers, others, strict=True):
                ratio = other.seconds / figures.seconds
                missed = goal is not None and ratio < goal
                met &= not missed
                verdict = f"{goal:.3g}{', missed' if missed else ''}" if goal else ""
                print(f"| {work} | {figures} | {name} | {other} | {ratio:.2f} | {verdict} |", flush=True)
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?", choices=["peers", "loop", "interfaces", "scale"], default="peers")
    parser.add_argument("-k", default="", metavar="TEXT", help="only the rows whose name holds this text")
    parser.add_argument("--repeats", type=int, default=7, help="timed rounds, of which the median is taken")
    parser.add_argument("--cpu", action="store_true", help="compare processor seconds, as on a busy machine")
    options = parser.parse_args()
    compileall.compile_dir(Path(dagqa.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        if options.table in ("peers", "loop"):
            rows = chain(comparisons(folder) if options.table == "peers" else (), loop_comparisons(folder))
            return 0 if compare(rows, folder, options) else 1
        print("| Work | dagqa |\n|---|---|")
        for number, (work, prepare) in enumerate((SCALE if options.table == "scale" else INTERFACES).items()):
            if options.k in work:
                command = prepare(folder / str(number))
                once = options.table == "scale"
                figures = run(command, sample=True) if once else side_by_side([command], options.repeats)[0]
                print(f"| {work} | {figures} |", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
