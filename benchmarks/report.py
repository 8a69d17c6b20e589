"""Tables and targets, as plain text."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import floor, inf, log10

from benchmarks.results import Result, Results, mean_ratio, measured

ABSENT = "-"


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    lines: Sequence[Sequence[str]]

    def __str__(self) -> str:
        """Leaves out the columns and lines that have no figure, and is empty if all have none."""
        lines = [line for line in self.lines if set(line[1:]) - {ABSENT}]
        if not lines:
            return ""
        names, *columns = zip(self.header, *lines, strict=True)
        padded = [[name.ljust(max(map(len, names))) for name in names]]
        for column in columns:
            if set(column[1:]) != {ABSENT}:
                padded.append([cell.rjust(max(map(len, column))) for cell in column])
        rows = ("  " + "   ".join(cells).rstrip() for cells in zip(*padded, strict=True))
        return "\n".join([self.title, *rows])


@dataclass(frozen=True)
class Target:
    """A bound on a ratio, which `combine` makes from one figure for each row that it covers."""

    text: str
    figures: Sequence[float | None]
    combine: Callable[[list[float]], float]
    at_least: float = 0
    at_most: float = inf

    @property
    def figure(self) -> float | None:
        known = measured(self.figures)
        return self.combine(known) if known else None

    @property
    def verdict(self) -> str:
        if self.figure is None:
            return "not measured"
        verdict = "met" if self.at_least <= self.figure <= self.at_most else "NOT MET"
        known, rows = len(measured(self.figures)), len(self.figures)
        return verdict if known == rows else f"{verdict} on the {known} of {rows} rows measured"


def targets_table(targets: Sequence[Target]) -> Table:
    lines = []
    for target in targets:
        bounds = [f">= {target.at_least:g}"] if target.at_least else []
        bounds += [f"<= {target.at_most:g}"] if target.at_most < inf else []
        lines.append([target.text, ", ".join(bounds), ratio(target.figure), target.verdict])
    return Table("Targets", ["", "target", "measured", ""], lines)


def times_table(title: str, results: Results, systems: Sequence[str]) -> Table:
    def cell(result: Result, system: str) -> str:
        return "FAILED" if system in result.failures else duration(result.seconds(system))

    lines = [[row, *(cell(result, s) for s in systems)] for row, result in results.items()]
    return Table(title, ["", *systems], lines)


def speedups_table(results: Results, subject: str, peers: Sequence[str]) -> Table:
    """A column for each peer that ran, and one for the fastest of them in each row."""
    peers = [peer for peer in peers if any(peer in result.turns for result in results.values())]
    groups = {peer: [peer] for peer in peers} | ({"fastest": peers} if len(peers) > 1 else {})
    columns = [[r.speedup(subject, group) for r in results.values()] for group in groups.values()]
    lines = [[row, *(ratio(column[i]) for column in columns)] for i, row in enumerate(results)]
    if len(lines) > 1:
        lines.append(["geometric mean", *(ratio(mean_ratio(column)) for column in columns)])
    return Table(f"Speed-up of {subject} over", ["", *groups], lines)


def number(value: float | None, unit: str = "") -> str:
    """To three significant digits, without an exponent."""
    if value is None:
        return ABSENT
    decimals = max(0, 2 - floor(log10(abs(value)))) if value else 0
    return f"{value:.{decimals}f}{unit}"


def ratio(value: float | None) -> str:
    return number(value, "x")


def duration(seconds: float | None) -> str:
    return _scaled(seconds, {" s": 1, " ms": 1e-3, " us": 1e-6})


def size(nbytes: float | None) -> str:
    return _scaled(nbytes, {" MiB": 2**20, " KiB": 2**10})


def _scaled(value: float | None, units: dict[str, float]) -> str:
    if value is None:
        return ABSENT
    unit = next((unit for unit, scale in units.items() if abs(value) >= scale), list(units)[-1])
    return number(value / units[unit], unit)
