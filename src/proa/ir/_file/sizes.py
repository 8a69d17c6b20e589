"""Reads a file's table of sizes. They are parsed, and nothing in them is evaluated as code."""

from __future__ import annotations

import math
from typing import Any

from proa.ir._file.plain import (
    MOST_LISTED,
    MOST_SIZE_TEXT,
    MOST_TERMS,
    LimitError,
    check_amount,
    check_depth,
    earlier,
    exactly,
)
from proa.ir._sizes import (
    SIZE_FUNCTIONS,
    Shape,
    Size,
    fresh_names,
    fresh_symbol,
    symbol,
    term_count,
)
from proa.serialization._limits import MAX_DIMS


class SizeTable:
    def __init__(self, entries: Any) -> None:
        self._sizes: list[Size] = []
        self._depths: list[int] = []
        for entry in exactly(list, entries):
            self._add(*exactly(list, entry))

    def _add(self, function: Any, *operands: Any) -> None:
        depth = 0
        if function == "fresh":
            size: Size = fresh_symbol()
        elif function == "symbol":
            size = symbol(exactly(str, operands[0]))
            if not operands[0] or fresh_names((size,)):
                raise ValueError(f"a symbol cannot be called {operands[0]!r:.40}")
        else:
            sizes = self.listed(list(operands), multiplied=function == "product")
            depths = [self._depths[x["size"]] for x in operands if isinstance(x, dict)]
            depth = max(depths, default=0) + (function not in ("sum", "product"))
            check_depth(depth, "sizes")
            size = SIZE_FUNCTIONS[function](*sizes)
        _check_extent((size,))
        self._sizes.append(size)
        self._depths.append(depth)

    def size(self, data: Any) -> Size:
        if isinstance(data, dict):
            return earlier(self._sizes, data["size"], "size")
        if not -(2**63) <= exactly(int, data) < 2**63:
            raise ValueError("a number does not fit in 64 bits")
        return int(data)

    def listed(self, data: Any, multiplied: bool = True) -> Shape:
        check_amount(len(exactly(list, data)), MOST_LISTED, "numbers in one list")
        sizes = tuple(map(self.size, data))
        if multiplied:
            _check_extent(sizes)
        return sizes


def checked_shape(shape: Shape) -> Shape:
    """Kernels count elements in 64 bits."""
    check_amount(len(shape), MAX_DIMS, "dimensions in one tensor")
    if any(size < 0 for size in shape):
        raise ValueError(f"shape {shape} has a negative size")
    if math.prod(size for size in shape if isinstance(size, int) and size) >= 2**60:
        raise LimitError(f"the program is too large: it has a tensor of shape {shape!r:.200}")
    _check_extent(shape)
    return shape


def _check_extent(sizes: Shape) -> None:
    """Bounds the work of multiplying sizes out, which rules do."""
    symbolic = [size for size in sizes if not isinstance(size, int)]
    check_amount(math.prod(map(term_count, symbolic)), MOST_TERMS, "terms in one shape")
    for size in symbolic:
        check_amount(len(repr(size)), MOST_SIZE_TEXT, "characters in one size")
    if any(isinstance(size, int) and abs(size) > 2**63 for size in sizes):
        raise ValueError("a size does not fit in 64 bits")
