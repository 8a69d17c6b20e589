"""What the writer and the reader agree on: numbers in JSON, and the limits of a file."""

from __future__ import annotations

from typing import Any, TypeVar

from proa.serialization import CheckpointError

T = TypeVar("T")

MOST_DEPTH = 64  # of blocks, of sizes within sizes, and of nests
MOST_OPS = 1_000_000
MOST_LISTED = 1024  # the numbers of one parameter
MOST_TERMS = 4096  # of the sizes in one shape, multiplied out
MOST_SIZE_TEXT = 65536


class LimitError(CheckpointError):
    """The file may be sound, but it asks for more than the loader builds."""


def check_depth(depth: int, what: str) -> None:
    if depth > MOST_DEPTH:
        raise LimitError(f"the program is too deep: {what} nest over {MOST_DEPTH} levels")


def check_amount(amount: int, most: int, what: str) -> None:
    if amount > most:
        raise LimitError(f"the program is too large: it has over {most} {what}")


def exactly(kind: type[T], item: Any) -> T:
    """Python would take a bool for an int, and go through text as through a list."""
    if type(item) is not kind:
        raise TypeError(f"expected a {kind.__name__}, not {item!r:.40}")
    found: T = item
    return found


def earlier(table: list[T], index: Any, what: str) -> T:
    if not 0 <= exactly(int, index) < len(table):
        raise ValueError(f"{what} {index} is used before it is defined, as in a cycle")
    return table[int(index)]


def float_to_data(number: float) -> dict[str, str]:
    """As text, since JSON has no infinity, and does not tell 1.0 from 1."""
    return {"float": repr(number)}


def float_from_data(data: Any) -> float:
    return float(exactly(str, data["float"]))
