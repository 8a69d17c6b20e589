"""Rough times, in cycles of one core, by which to choose between tiles and the kernel library."""

from __future__ import annotations

from collections.abc import Sequence

from proa.compiler._body import cost_of
from proa.compiler._nodes import Map, Node
from proa.compiler._rows import Projection, RowSum

_BYTES_PER_CYCLE = 64  # of operands that take part in a multiply-add
_TRANSPOSE = 1.2  # an element's way into a tile or out of one
_STREAM = 0.6  # an element's way between a library kernel and the outer caches
_LIBRARY_CALL = 2000
_TYPICAL_TILE = 48  # rows
_CACHED_WEIGHT_BYTES = 256 << 10


def arithmetic(form: Node) -> float:
    lanes = _BYTES_PER_CYCLE / form.output.dtype.itemsize
    if isinstance(form, Map):
        return form.output.size * cost_of(form.function, form.dtype) / lanes
    terms = form.inputs[0].size
    return terms * (form.output.shape[1] if _is_product(form) else 1) / lanes


def round_trip(elements: int) -> float:
    """Of values that one region leaves in memory for another."""
    return elements * 2 * (_TRANSPOSE + _STREAM)


def tiled(forms: Sequence[Node], rows: int, crossing: int) -> float:
    """Of a region's products, and of the `crossing` elements that enter and leave its tiles."""
    tiles = -(-rows // _TYPICAL_TILE)
    time = crossing * _TRANSPOSE
    for form in filter(_is_product, forms):
        weight = _weight_size(form)
        cached = weight * form.output.dtype.itemsize <= _CACHED_WEIGHT_BYTES
        time += arithmetic(form) * tiles * _TYPICAL_TILE / rows * (1 if cached else 1.5)
        if isinstance(form, RowSum):
            time += tiles * weight / 2
    return time


def untiled(forms: Sequence[Node]) -> float:
    """Of the same products in the library, with the loops that feed them and read their results."""
    return sum(
        [
            _LIBRARY_CALL
            + arithmetic(form)
            + _STREAM * sum([view.size for view in (*form.inputs, form.output)])
            for form in filter(_is_product, forms)
        ]
    )


def _is_product(form: Node) -> bool:
    return isinstance(form, Projection | RowSum) and len(form.inputs) == 2


def _weight_size(form: Node) -> int:
    return (form.output if isinstance(form, RowSum) else form.inputs[1]).size
