"""Prints the copy into a tile or out of one, a square of vectors at a time."""

from __future__ import annotations

from proa.compiler._loops import Transpose
from proa.compiler.llvm._function import Function, element_type, vector_type


def print_transpose(kernel: Transpose) -> Function:
    function, width = Function(), kernel.width
    element, vector = element_type(kernel.dtype), vector_type(kernel.dtype, width)
    align = f"align {kernel.dtype.itemsize}"
    matrix, tile = function.pointer(0), function.pointer(1)
    features, row_stride = function.argument(0), function.argument(1)
    last_row, last_start = function.add("%end", -1), function.add(features, -width)
    with function.loop(0, "%end", width) as row:
        # The last row stands in for those that are missing.
        indices = [function.minimum(function.add(row.index, i), last_row) for i in range(width)]
        rows = [
            function.advance(matrix, element, function.multiply(i, row_stride)) for i in indices
        ]
        panel = function.advance(tile, element, row.index)
        with function.loop(0, features, width) as feature:
            start = function.minimum(feature.index, last_start)
            corner = function.advance(panel, element, function.multiply(start, kernel.rows))
            in_tile = [function.advance(corner, element, i * kernel.rows) for i in range(width)]
            outside = [function.advance(pointer, element, start) for pointer in rows]
            sources, targets = (outside, in_tile) if kernel.inward else (in_tile, outside)
            square = [function.let(f"load {vector}, ptr {at}, {align}") for at in sources]
            stores = zip(_transposed(function, vector, square), targets, strict=True)
            # Backwards, so that the last row overwrites what the missing ones left in its place.
            for value, at in reversed(list(stores)):
                function.run(f"store {vector} {value}, ptr {at}, {align}")
    return function


def _transposed(function: Function, vector: str, square: list[str]) -> list[str]:
    """Swaps one bit of the lane's number with that of the vector's at a time."""
    width = len(square)
    span = width // 2
    while span:
        lower = [width + i - span if i & span else i for i in range(width)]
        upper = [width + i if i & span else i + span for i in range(width)]
        square = [
            function.shuffle(
                vector, square[i & ~span], square[i | span], upper if i & span else lower
            )
            for i in range(width)
        ]
        span //= 2
    return square
