"""Races Proa against its peers, and prints times, ratios and targets."""

from __future__ import annotations

import argparse
import signal
import sys
from collections.abc import Sequence
from dataclasses import replace

from benchmarks import chart, machine
from benchmarks.race import race
from benchmarks.report import Table, Target, duration, speedups_table, targets_table, times_table
from benchmarks.results import Results
from benchmarks.suite import Suite, System
from benchmarks.suites import SUITES

_SELF_CHECK_SLACK = 0.1
# In cores. Sharing a core slows a pool that meets at barriers far more than it does other code.
_TOLERABLE_LOAD = 0.2


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 1 if a system failed or gave a wrong result. A missed target is only reported."""
    options = _parse(argv)
    print(machine.describe(), flush=True)
    failures = []
    for suite in options.suites:
        if results := _run(suite, _chosen_systems(suite, options), options):
            _report(suite, results, options)
            if not (options.rows or options.systems or options.self_check):
                chart.record(suite, results)
            failures += [f"{name} on {row}" for row in results for name in results[row].failures]
    if failures:
        print(f"FAILED: {', '.join(failures)}")
    return 1 if failures else 0


def _run(suite: Suite, systems: Sequence[System], options: argparse.Namespace) -> Results:
    results, rows = Results(), _chosen_rows(suite, options)
    systems = [system for system in systems if rows and _is_installed(system)]
    for row in rows:
        if entered := [system for system in systems if system in suite.systems_of(row)]:
            if options.self_check:
                entered += [replace(system, name=_twin(system)) for system in entered]
            result = results[row] = race(row, entered, suite.system(suite.peers[0]), options.rounds)
            progress = ", ".join(
                f"{name} {duration(result.seconds(name))}" for name in result.turns
            )
            print(f"[{row}] {progress}", file=sys.stderr)
    return results


def _is_installed(system: System) -> bool:
    if reason := system.why_missing and system.why_missing():
        print(f"LEFT OUT: {system.name}: {reason}", flush=True)
    return not reason


def _report(suite: Suite, results: Results, options: argparse.Namespace) -> None:
    if options.self_check:
        tables = _self_check_tables(suite, _chosen_systems(suite, options), results)
    else:
        tables = _tables(suite, results)
    texts = [text for text in map(str, tables) if text]
    if busy := [row for row, result in results.items() if result.other_load > _TOLERABLE_LOAD]:
        texts.append(f"UNRELIABLE: other processes used these cores during {', '.join(busy)}")
    print("\n" + "\n\n".join(texts), end="\n\n", flush=True)


def _tables(suite: Suite, results: Results) -> list[Table]:
    return [
        times_table(suite.title, results, [*suite.subjects, *suite.peers]),
        *(speedups_table(results, subject, suite.peers) for subject in suite.subjects),
        *suite.tables(results),
        targets_table(suite.targets(results)),
    ]


def _self_check_tables(suite: Suite, systems: Sequence[System], results: Results) -> list[Table]:
    names = [name for system in systems for name in (system.name, _twin(system))]
    bounds = 1 - _SELF_CHECK_SLACK, 1 + _SELF_CHECK_SLACK
    targets = [
        Target(f"{row}: {s.name} against itself", [result.ratio(s.name, _twin(s))], max, *bounds)
        for row, result in results.items()
        for s in systems
        if s in suite.systems_of(row)
    ]
    return [times_table(suite.title, results, names), targets_table(targets)]


def _twin(system: System) -> str:
    return f"{system.name} again"


def _chosen_rows(suite: Suite, options: argparse.Namespace) -> list[str]:
    return [row for row in suite.rows if options.rows is None or row in options.rows]


def _chosen_systems(suite: Suite, options: argparse.Namespace) -> list[System]:
    usual = suite.peers[:1] if options.self_check else [s.name for s in suite.systems if not s.slow]
    names = options.systems or usual
    systems = [s for s in suite.systems if s.name in names or (s.slow and options.slow)]
    return [system for system in systems if system.timed or not options.self_check]


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    contents = [
        f"{name}\n  rows: {' '.join(suite.rows)}\n"
        f"  systems: {' '.join(system.name for system in suite.systems)}"
        for name, suite in SUITES.items()
    ]
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="\n".join(contents),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help="by default, all of those below")
    add("--rows", nargs="+", metavar="ROW")
    add("--systems", nargs="+", metavar="SYSTEM", help="results are checked whatever the choice")
    add("--rounds", type=int, default=9, help="turns for each system (default: %(default)s)")
    add("--slow", action="store_true", help="add the peers that take minutes to compile")
    add(
        "--self-check", action="store_true", help="race the reference, or --systems, against itself"
    )
    options = parser.parse_args(argv)

    def check_names(kind: str, names: Sequence[str] | None, known: Sequence[str]) -> None:
        for name in names or ():
            if name not in known:
                parser.error(f"no {kind} {name!r}; choose from {', '.join(dict.fromkeys(known))}")

    check_names("suite", options.suites, list(SUITES))
    suites = options.suites = [SUITES[name] for name in options.suites or SUITES]
    check_names("row", options.rows, [row for suite in suites for row in suite.rows])
    entrants = [s.name for u in suites for r in _chosen_rows(u, options) for s in u.systems_of(r)]
    check_names("system", options.systems, entrants)
    if options.rounds < 1:
        parser.error(f"--rounds must be at least 1, but is {options.rounds}")
    return options


if __name__ == "__main__":
    # These unwind as Ctrl-C does, which ends the workers and removes their caches.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("interrupted")
