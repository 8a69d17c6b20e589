"""Turns a detour through some rows of a batch into a masked computation on all of them.

A loss on `u[:n]` has a gradient that is computed on those rows and written back among zeros. That
moves data between rows of different batches, which would part the forward and backward passes.
"""

from __future__ import annotations

import math

from proa import ir
from proa.ir import OPS, OpDesc, Value, ops
from proa.transforms._folding import fill_of
from proa.transforms._patterns import Pattern, Selector, is_elementwise, places_of

# The other rows are computed in vain, so the detour has to be short and narrow.
_MAX_OPS = 64
_MAX_FEATURES = 8
_MIN_ROWS = 64


def _mask_rows(op: OpDesc) -> Value | None:
    (base, part), (out,), places = op.operands, op.outputs, places_of(op)
    if op.descriptor.dim != 0 or not places or places.step != 1 or not _is_narrow(out):
        return None
    rows = out.shape[0]
    if not isinstance(rows, int) or rows < _MIN_ROWS or len(places) in (1, rows):
        return None
    if not (wide := _Detour(places, rows).widened(part)):
        return None
    row = ops.reshape(ops.iota(rows), (rows,) + (1,) * (out.ndim - 1))
    return ops.where(
        ops.logical_and(ops.ge(row, places.start), ops.lt(row, places.stop)), wide, base
    )


def _is_narrow(value: Value) -> bool:
    features = [size if isinstance(size, int) else math.inf for size in value.shape[1:]]
    return math.prod(features) <= _MAX_FEATURES


class _Detour:
    """Computes on all `rows` what was computed on those at `places`."""

    def __init__(self, places: range, rows: int) -> None:
        self._places = places
        self._rows = rows
        self._wide: dict[Value, Value | None] = {}

    def widened(self, value: Value) -> Value | None:
        """None unless `value` comes, row by row, from a slice at the same places."""
        if value not in self._wide and len(self._wide) < _MAX_OPS:
            self._wide[value] = None
            if value.producer is not None and self._has_rows(value) and _is_narrow(value):
                self._wide[value] = self._recomputed(value.producer)
        return self._wide.get(value)

    def _has_rows(self, value: Value) -> bool:
        return value.shape[:1] == (len(self._places),)

    def _recomputed(self, op: OpDesc) -> Value | None:
        out, operands = op.outputs[0], op.operands
        if op.type == "slice" and op.descriptor.dim == 0:
            is_detour = places_of(op) == self._places and operands[0].shape[0] == self._rows
            return operands[0] if is_detour else None
        if op.type == "reshape":
            wide = self.widened(operands[0])
            return wide and ops.reshape(wide, (self._rows, *out.shape[1:]))
        if not _keeps_rows_apart(op):
            return None
        by_row = [value for value in operands if value.ndim == out.ndim and self._has_rows(value)]
        if not any(map(self.widened, by_row)):
            return None
        wide_of = {value: self.widened(value) or self._padded(value) for value in by_row}
        inputs = tuple([wide_of.get(value, value) for value in operands])
        type_ = ir.TensorType((self._rows, *out.shape[1:]), out.dtype)
        return ir.emit(inputs, op.descriptor, [type_])[0]

    def _padded(self, value: Value) -> Value:
        fill = fill_of(value)
        filled = ops.full((self._rows, *value.shape[1:]), 0 if fill is None else fill, value.dtype)
        return ops.slice_scatter(filled, value, 0, self._places.start) if fill is None else filled


def _keeps_rows_apart(op: OpDesc) -> bool:
    if op.type in ("slice", "slice_scatter", "cat"):
        return bool(op.descriptor.dim != 0)
    if op.type == "sum":
        return 0 not in op.descriptor.dim
    # Integer arithmetic could fail on the other rows.
    can_fail = not any(value.dtype.is_floating_point for value in op.operands)
    return is_elementwise(OPS[op.type]) and not can_fail and None not in op.inputs


PATTERNS: list[tuple[Selector, Pattern]] = [("slice_scatter", _mask_rows)]
