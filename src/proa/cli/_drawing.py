"""Draws a graph of boxes from top to bottom, as SVG or for Graphviz."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from proa._text import printable, shortened

_WIDTH, _HEIGHT, _GAP = 270, 44, 26
_CHARACTERS = 36
_COLOURS = {"input": "#eeeeee", "output": "#eeeeee", "cpu": "#cfe3f7", "jit": "#d5eecf"}
_OTHER_COLOUR = "#fbe3c4"


class Box(NamedTuple):
    key: str
    kind: str
    title: str
    detail: str
    reads: Sequence[str] = ()  # the keys of earlier boxes
    source: str = ""

    @property
    def lines(self) -> list[str]:
        texts = self.title, f"{self.kind}  {self.detail}"
        return [shortened(printable(text), _CHARACTERS) for text in texts]

    @property
    def colour(self) -> str:
        return _COLOURS.get(self.kind, _OTHER_COLOUR)


def as_dot(boxes: Sequence[Box]) -> str:
    numbers = {box.key: number for number, box in enumerate(boxes)}
    lines = ["digraph model {", '  node [shape=box, style="rounded,filled", fontname=monospace];']
    for number, box in enumerate(boxes):
        label = "<br/>".join(map(escape, box.lines))
        lines.append(f'  n{number} [label=<{label}>, fillcolor="{box.colour}"];')
        lines += [f"  n{numbers[source]} -> n{number};" for source in box.reads]
    return "\n".join([*lines, "}\n"])


def as_svg(boxes: Sequence[Box]) -> str:
    cells = _cells(boxes)
    corners = {
        key: (3 * _GAP + column * (_WIDTH + _GAP), _GAP + row * (_HEIGHT + _GAP))
        for key, (row, column) in cells.items()
    }
    parts = [_arrow(corners[source], corners[box.key]) for box in boxes for source in box.reads]
    for box in boxes:
        (x, y), (title, detail) = corners[box.key], map(escape, box.lines)
        parts.append(
            f'<g transform="translate({x} {y})">'
            f"<title>{escape(printable(f'{box.key} {box.title} {box.source}'))}</title>"
            f'<rect width="{_WIDTH}" height="{_HEIGHT}" rx="6" fill="{box.colour}" stroke="#666"/>'
            f'<text x="6" y="18" font-weight="bold">{title}</text>'
            f'<text x="6" y="35">{detail}</text></g>'
        )
    width = max((x for x, _ in corners.values()), default=0) + _WIDTH + _GAP
    height = max((y for _, y in corners.values()), default=0) + _HEIGHT + _GAP
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="monospace" font-size="12"><rect width="100%" height="100%" fill="white"/>'
        '<marker id="tip" markerWidth="8" markerHeight="8" refX="8" refY="4" orient="auto">'
        '<path d="M0 0L8 4L0 8z" fill="#666"/></marker>'
    )
    return "\n".join([head, *parts, "</svg>\n"])


def _cells(boxes: Sequence[Box]) -> dict[str, tuple[int, int]]:
    """Each box goes in the row below all that it reads, in the first free column."""
    cells: dict[str, tuple[int, int]] = {}
    filled: Counter[int] = Counter()
    row = 0
    for box in boxes:
        # One that reads nothing known, as in the body of a loop, follows the box before it.
        unlinked = 0 if box.kind == "input" else row + 1
        row = max((cells[source][0] + 1 for source in box.reads), default=unlinked)
        cells[box.key] = row, filled[row]
        filled[row] += 1
    return cells


def _arrow(source: tuple[int, int], target: tuple[int, int]) -> str:
    (x0, y0), (x1, y1) = source, target
    if y1 - y0 > _HEIGHT + _GAP:  # it goes round the rows in between
        y0, y1, side = y0 + _HEIGHT // 2, y1 + _HEIGHT // 2, min(x0, x1) - 3 * _GAP
        path = f"M{x0} {y0}C{side} {y0} {side} {y1} {x1} {y1}"
    else:
        path = f"M{x0 + _WIDTH // 2} {y0 + _HEIGHT}L{x1 + _WIDTH // 2} {y1}"
    return f'<path d="{path}" fill="none" stroke="#666" marker-end="url(#tip)"/>'
