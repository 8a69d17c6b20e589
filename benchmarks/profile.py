"""Runs one row in a loop in this process, for a profiler such as `perf record`."""

from __future__ import annotations

import argparse
from statistics import median
from time import perf_counter

from benchmarks.race import Runner
from benchmarks.report import duration
from benchmarks.suites import SUITES


def main() -> None:
    suites = {row: suite for suite in SUITES.values() for row in suite.rows}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.profile", description=__doc__)
    parser.add_argument("row", choices=suites)
    parser.add_argument("--system", default="proa", help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=5, help="default: %(default)s")
    options = parser.parse_args()
    systems = {system.name: system for system in suites[options.row].systems_of(options.row)}
    if options.system not in systems:
        parser.error(f"no system {options.system!r}; choose from {', '.join(systems)}")

    runner = Runner(systems[options.system].build, options.row)
    print(f"first call: {duration(runner.start()[0])} (results are not checked)", flush=True)
    runner.calibrate()
    deadline = perf_counter() + options.seconds
    turns = [runner.turn()]
    while perf_counter() < deadline:
        turns.append(runner.turn())
    print(f"step: {duration(median(turns))} in the median turn, {duration(min(turns))} in the best")


if __name__ == "__main__":
    main()
