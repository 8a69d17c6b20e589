"""Turns a region into the steps that one tile takes.

In a tile, a value of shape (rows, ...) is stored as (..., tile rows). The tile's nodes are then
fused like any others, and every loop runs across rows, whatever the width of a layer.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from proa.compiler import _costs
from proa.compiler._fusion import Batch, Group, fuse
from proa.compiler._loops import Accumulate, Call, Project, TiledCall, Transpose
from proa.compiler._nests import combine_partials, schedule_in_tile, schedule_transfer
from proa.compiler._nodes import Node, Reduce, copy
from proa.compiler._rows import Projection, Region, RowSum, keeps_rows
from proa.compiler._scratch import Use, place
from proa.compiler._target import Target
from proa.compiler._views import Buffer, View, allocate, whole
from proa.rules import dtypes

_SCRATCH_BYTES = 1 << 20  # a tile is as tall as fits in this much cache
_MOST_PANELS = 4  # enough to spread the cost of adding up a sum's lanes
_WIDEST_SQUARE = 8  # of vectors that are transposed in registers
_TASK_CYCLES = 20_000


@dataclass(eq=False, slots=True)
class _Transfer(Node):
    """A copy into a tile or out of one. The first axis of both views is the rows."""

    inward: bool


def schedule_region(region: Region, target: Target, threads: int) -> list[Call | TiledCall]:
    """The call that runs the tiles, and those that add up the tasks' totals."""
    itemsize = min(
        f.output.dtype.itemsize for f in region.forms if isinstance(f, Projection | RowSum)
    )
    panel = target.panel_vectors * target.vector_bytes // itemsize
    tile = _Tile(region, panel)
    panels = min(_SCRATCH_BYTES // tile.touched_bytes, _MOST_PANELS)
    if panels > 1:
        tile = _Tile(region, panel * panels)

    work = int(sum(map(_costs.arithmetic, region.forms)))
    tasks = max(1, min(threads, math.ceil(region.rows / panel), work // _TASK_CYCLES))
    starts, size = {}, 0
    for buffer in tile.totals:
        starts[buffer] = size
        size += -(-buffer.size // 8) * 8  # whole cache lines
    totals = allocate((tasks, max(size, 1)), dtypes.float64)
    partials = {buffer: totals.sliced(1, start, buffer.size) for buffer, start in starts.items()}

    steps = [_step(unit, tile.rows, partials, target) for unit in tile.units]
    call = TiledCall(
        steps,
        region.rows,
        tile.rows,
        panel,
        tasks,
        tile.offsets,
        tile.scratch_bytes,
        tile.moving,
        totals,
    )
    return [call, *[combine_partials(v, b, "add", target, threads) for b, v in partials.items()]]


def _step(unit: Group | Batch, rows: int, partials: dict[Buffer, View], target: Target) -> Call:
    if isinstance(unit, Group):
        return schedule_in_tile(unit, rows, target)
    first, dtype = unit[0], unit[0].inputs[0].dtype
    if isinstance(first, Projection):
        x, weight = first.inputs
        strides = (weight.strides[0], weight.strides[1])
        project = Project(dtype, rows, weight.shape[0], weight.shape[1], x.strides[0], strides)
        streams = [view for node in unit for view in (node.inputs[0], node.output)]
        return Call(project, [weight, *streams], [len(unit)])
    if isinstance(first, RowSum):
        left, *right = [Accumulate.Side(view.shape[0], view.strides[0]) for view in first.inputs]
        accumulate = Accumulate(dtype, rows, left, right[0] if right else None)
        streams = [view for node in unit for view in node.inputs]
        return Call(accumulate, [partials[first.output.buffer], *streams], [len(unit)])
    assert isinstance(first, _Transfer)
    return _transfer_step(first, rows, target)


def _transfer_step(node: _Transfer, rows: int, target: Target) -> Call:
    (source,), dtype = node.inputs, node.output.dtype
    outside, tile = (source, node.output) if node.inward else (node.output, source)
    features = outside.size // rows
    matrix = outside.reshaped((rows, features))
    lanes = min(target.vector_bytes // dtype.itemsize, _WIDEST_SQUARE)
    width = math.gcd(lanes, rows, 1 << features.bit_length() - 1)
    if matrix is None or matrix.strides[1] != 1 or width == 1 or dtype.itemsize < 4:
        return schedule_transfer(copy(source, node.output))
    transpose = Transpose(dtype, rows, width, node.inward)
    return Call(transpose, [outside, tile], [features, matrix.strides[0]])


def _batch_key(node: Node) -> Hashable:
    """Products run as one call where they share a weight or a total, and their layouts."""
    if isinstance(node, Projection):
        return node.inputs[1], node.inputs[0].strides
    if isinstance(node, RowSum):
        return node.output.buffer, *[(view.shape, view.strides) for view in node.inputs]
    return node


class _Tile:
    """A region's work for `rows` rows, fused, with a place in the scratch for each value."""

    def __init__(self, region: Region, rows: int) -> None:
        self.rows = rows
        self.totals: dict[Buffer, None] = {}  # an ordered set
        self.moving: set[View] = set()
        self._region = region
        self._nodes: list[Node] = []
        self._tiled: dict[Buffer, Buffer] = {}
        self._fetched: dict[View, View] = {}
        self._local: set[Buffer] = set()
        for form in region.forms:
            self._add(form)
        spilled = [view.buffer for view in region.outputs if view.buffer in self._tiled]
        for buffer in spilled:
            self._spill(buffer)
        self.units = fuse(self._nodes, {*spilled, *self.totals}, _batch_key)
        self.offsets, self.scratch_bytes, self.touched_bytes = place(
            [self._use(unit) for unit in self.units]
        )

    def _add(self, form: Node) -> None:
        if isinstance(form, RowSum):
            self._add_sum(form)
            return
        buffer = form.output.buffer
        if isinstance(form, Projection):
            inputs = (self._dense(form.inputs[0]), form.inputs[1])
        else:
            inputs = tuple(map(self._read, form.inputs))  # type: ignore[assignment]
        if buffer not in self._tiled:
            self._tiled[buffer] = self._allocate(buffer.size // self._region.rows, buffer).buffer
        self._nodes.append(replace(form, inputs=inputs, outputs=(self._read(form.output),)))

    def _add_sum(self, form: Node) -> None:
        buffer = self._region.merged_into.get(form.output.buffer, form.output.buffer)
        self.totals[buffer] = None
        if len(form.inputs) == 2:
            inputs = tuple(map(self._dense, form.inputs))
        else:
            inputs = (self._summed_over_features(form),)
        self._nodes.append(RowSum(inputs, (whole(buffer, (buffer.size,)),), form.op))

    def _summed_over_features(self, form: Node) -> View:
        """The terms of a sum over rows, with one feature for each of its totals."""
        source, total = self._read(form.inputs[0]), form.output
        features = total.buffer.size
        only_rows = source.size == features * self.rows
        if (
            only_rows
            and source.strides[-1] == 1
            and (flat := source.reshaped((features, self.rows)))
        ):
            return flat
        terms = self._allocate(features, total.buffer)
        target = self._in_tile(total, terms.buffer)
        self._nodes.append(
            copy(source, target) if only_rows else Reduce((source,), (target,), form.op, "add")
        )
        return terms

    def _allocate(self, features: int, like: Buffer) -> View:
        view = allocate((features, self.rows), like.dtype)
        self._local.add(view.buffer)
        return view

    def _in_tile(self, view: View, buffer: Buffer) -> View:
        strides = [stride * self.rows for stride in view.strides[1:]]
        return View(buffer, (*view.shape[1:], self.rows), (*strides, 1), view.offset * self.rows)

    def _read(self, view: View) -> View:
        """The tile's part of a view whose first axis is the rows."""
        if view.buffer in self._tiled and keeps_rows(view):
            return self._in_tile(view, self._tiled[view.buffer])
        shape = (*view.shape[1:], self.rows)
        if view.strides[0] == 0:
            return View(view.buffer, shape, (*view.strides[1:], 0), view.offset)
        source = view.narrowed()
        if source not in self._fetched:
            buffer = self._allocate(math.prod(source.shape[1:]), view.buffer).buffer
            self._fetched[source] = whole(buffer, (*source.shape[1:], self.rows))
            target = _rows_first(self._fetched[source])
            part = source._replace(shape=target.shape)
            self.moving.add(part)
            self._nodes.append(_Transfer((part,), (target,), None, inward=True))
        return self._fetched[source].broadcast(shape)

    def _dense(self, view: View) -> View:
        """`_read` for a product, which needs a matrix in the scratch."""
        source = self._read(view)
        if source.buffer in self._local:
            return source
        if view not in self._fetched:
            self._fetched[view] = self._allocate(view.shape[1], view.buffer)
            self._nodes.append(copy(source, self._fetched[view]))
        return self._fetched[view]

    def _spill(self, buffer: Buffer) -> None:
        features = buffer.size // self._region.rows
        source = _rows_first(whole(self._tiled[buffer], (features, self.rows)))
        target = whole(buffer, source.shape)
        self.moving.add(target)
        self._nodes.append(_Transfer((source,), (target,), None, inward=False))

    def _use(self, unit: Group | Batch) -> Use:
        nodes: Sequence[Node] = unit.outputs if isinstance(unit, Group) else unit
        reads = unit.reads() if isinstance(unit, Group) else [v for n in unit for v in n.inputs]
        return Use(
            [view.buffer for view in reads if view.buffer in self._local],
            [node.output.buffer for node in nodes if node.output.buffer in self._local],
        )


def _rows_first(view: View) -> View:
    last = len(view.shape) - 1
    return view.permuted((last, *range(last)))
