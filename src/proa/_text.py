"""Plain text for a terminal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence


def printable(text: object) -> str:
    """On one line, and with nothing that a terminal would take for a command."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def tallied(names: Iterable[str]) -> str:
    """Such as "mul x2, add"."""
    return ", ".join(name + f" x{count}" * (count > 1) for name, count in Counter(names).items())


def table(rows: Sequence[Sequence[object]], numeric: Collection[int] = ()) -> str:
    """The columns that are `numeric` are aligned to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligned = [
        [(c.rjust if i in numeric else c.ljust)(widths[i]) for i, c in enumerate(row)]
        for row in cells
    ]
    return "\n".join("  ".join(row).rstrip() for row in aligned)
