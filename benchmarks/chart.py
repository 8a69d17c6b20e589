"""Draws each suite's latest race as bars: `python -m benchmarks.chart docs/benchmarks.svg`."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.results import Results
from benchmarks.suite import Suite

FOLDER = Path(__file__).parents[1] / "build" / "bench"

_FASTER, _SLOWER, _INK = "#2a78b5", "#d9622b", "#333333"
_TICKS = (0.25, 0.5, 1, 2, 4, 8, 16, 32, 64)
_COLUMNS = 2
_LINES_FOR_A_TITLE = 2


class Bar(NamedTuple):
    label: str
    speedup: float
    peer: str  # the fastest of those that ran


class Panel(NamedTuple):
    title: str
    bars: list[Bar]

    @property
    def lines(self) -> int:
        return len(self.bars) + _LINES_FOR_A_TITLE


def record(suite: Suite, results: Results, folder: Path = FOLDER) -> None:
    """Keeps the suite's ratios, until the suite is next run whole."""
    bars = []
    for subject, (row, result) in product(suite.subjects, results.items()):
        label = row if subject == "proa" else f"{row}, {subject.removeprefix('proa-')}"
        ratios = [(result.ratio(peer, subject), peer) for peer in suite.peers]
        if known := [(ratio, peer) for ratio, peer in ratios if ratio is not None]:
            bars.append(Bar(label, *min(known)))
    title = re.split(r" \(|, ", suite.title)[0]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{suite.name}.json").write_text(json.dumps(Panel(title, bars)))


def recorded(names: Sequence[str], folder: Path = FOLDER) -> list[Panel]:
    files = [folder / f"{name}.json" for name in names]
    panels = [json.loads(file.read_text()) for file in files if file.exists()]
    return [Panel(title, [Bar(*bar) for bar in bars]) for title, bars in panels if bars]


def draw(panels: Sequence[Panel], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    columns: list[list[Panel]] = [[] for _ in range(_COLUMNS)]
    for panel in panels:
        min(columns, key=_lines).append(panel)
    lines = max(map(_lines, columns))
    speedups = [bar.speedup for panel in panels for bar in panel.bars]
    limits = min(0.5, min(speedups) / 1.2), max(speedups) * 6  # leaves room for the labels
    # Text stays text, and a fixed salt keeps the file the same while the figures are.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 8}):
        figure = Figure(figsize=(10, 0.19 * lines + 0.8), layout="constrained")
        figure.suptitle("How many times faster Proa is than the fastest peer", fontsize=11)
        for axes, column in zip(figure.subplots(1, _COLUMNS), columns, strict=True):
            _draw_column(axes, column)
            axes.set(xlim=limits, ylim=(lines - 0.5, 0))
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def _lines(column: Sequence[Panel]) -> int:
    return sum(panel.lines for panel in column)


def _draw_column(axes: Any, panels: Sequence[Panel]) -> None:
    labels, line = {}, 0
    for panel in panels:
        line += _LINES_FOR_A_TITLE
        axes.text(1.06, line - 1, panel.title, va="center", weight="bold", color=_INK)
        for label, speedup, peer in panel.bars:
            colour = _FASTER if speedup >= 1 else _SLOWER
            axes.barh(line, speedup - 1, left=1, height=0.7, color=colour)
            figure = f"{speedup:.2f}" if speedup < 2 else f"{speedup:.1f}"
            axes.text(max(speedup, 1) * 1.06, line, f"{figure}  {peer}", va="center", color=_INK)
            labels[line] = label
            line += 1
    axes.set_xscale("log")
    axes.minorticks_off()
    axes.set_xticks(_TICKS, [f"{tick:g}" for tick in _TICKS])
    axes.set_yticks(list(labels), list(labels.values()))
    axes.tick_params(left=False)
    axes.axvline(1, color=_INK, linewidth=0.8)
    axes.spines[["left", "top", "right"]].set_visible(False)


if __name__ == "__main__":
    from benchmarks.suites import SUITES

    if len(sys.argv) != 2:
        sys.exit(__doc__)
    if not (found := recorded(list(SUITES))):
        sys.exit("there is nothing to draw: run `make bench` first")
    draw(found, Path(sys.argv[1]))
