"""Turns a fused group into a loop nest, and chooses how its loops run."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence

from proa.compiler._body import Body, conversion, cost, held_as, identity, may_fault, program_of
from proa.compiler._fusion import Group
from proa.compiler._loops import Access, Argument, Axis, Call, Chunks, Fold, Nest, Size
from proa.compiler._nodes import Map, Pointwise, Reduce
from proa.compiler._target import Target
from proa.compiler._views import Buffer, Counter, Literal, Sizes, View, allocate, common_shape
from proa.rules import dtypes
from proa.rules.dtypes import DType, compute_dtype
from proa.rules.scalar.program import constant

_TASK_COST = 1 << 17  # in additions: a few microseconds
_MEMORY_COST = 2
# A lane adds up this many float32 terms at most; longer sums are taken in float64.
_SHORT_SUM = 64
# A sum down the columns walks this many rows side by side, which caches can still follow.
_STRIP_ROWS = 16
_WIDE_ROW = 1024
_SHORT_BODY = 16
_FIXED_EXTENT = 4  # an inner axis up to this long is not worth a loop of unknown length


def schedule(group: Group, target: Target, threads: int) -> list[Call]:
    """The calls that compute a group on the pool. Extents are run-time arguments."""
    builder = NestBuilder(group, group.shape, fixed=False)
    shape, reduced = builder.shape, builder.reduced
    vector_axis, width = builder.choose_vector(target)
    lanes = width if reduced[vector_axis] else 1
    terms = builder.folded / lanes
    if not _needs_chunks(shape, reduced, terms):
        builder.add_folds(short=terms <= _SHORT_SUM and not reduced[0])
        return [_split_kept_axis(builder, vector_axis, width, threads)]

    # The chunks do not depend on the number of threads, so neither do the totals.
    axis = reduced.index(True)
    terms_per_index = builder.folded // shape[axis] / lanes
    limit = _STRIP_ROWS if not reduced[-1] and shape[-1] >= _WIDE_ROW else _SHORT_SUM
    length = max(int(limit / terms_per_index), 1)
    if axis == vector_axis:
        length = -(-length // width) * width
    count = -(-shape[axis] // length)
    builder.add_folds(short=length * terms_per_index <= _SHORT_SUM, partial=True)
    pending = builder.store_partials(count)
    call = builder.finish(vector_axis, width, axis, length)
    call.rows, call.tasks = count, min(builder.tasks(threads), count)
    return [call, *[combine_partials(*each, target, threads) for each in pending]]


def combine_partials(
    partials: View, result: Buffer, combine: str, target: Target, threads: int
) -> Call:
    """The call that folds the rows of a matrix into `result`, in order."""
    node = Reduce((partials,), (View(result, partials.shape, (0, 1)),), None, combine)
    builder = NestBuilder(alone(node), partials.shape, fixed=False)
    builder.add_folds(short=False)
    return _split_kept_axis(builder, 1, _fitted(builder.lanes(target), result.size), threads)


def _split_kept_axis(builder: NestBuilder, vector_axis: int, width: int, threads: int) -> Call:
    shape, tasks = builder.shape, builder.tasks(threads)
    kept = [d for d in range(len(shape)) if not builder.reduced[d]]
    ample = (d for d in kept if tasks == 1 or shape[d] >= 8 * tasks)
    axis = next(ample, max(kept, key=shape.__getitem__))
    call = builder.finish(vector_axis, width, axis)
    call.rows, call.row_multiple = shape[axis], width if axis == vector_axis else 1
    call.tasks = min(tasks, math.ceil(call.rows / call.row_multiple))
    if shape[vector_axis] % width == 0:  # else the last vector would load what was stored
        call.may_coincide = _loaded_before_stored(call)
    return call


def _loaded_before_stored(call: Call) -> frozenset[tuple[int, int]]:
    nest = call.kernel
    assert isinstance(nest, Nest)
    loaded: list[Access] = []
    pairs = []
    for line in nest.body:
        if line.op == "load":
            loaded.append(nest.accesses[line.immediate])
        elif line.op == "store":
            stored = nest.accesses[line.immediate]
            pairs += [(stored.pointer, a.pointer) for a in loaded if a.strides == stored.strides]
    return frozenset([(a, b) for a, b in pairs if a is not None and b is not None])


def schedule_in_tile(group: Group, rows: int, target: Target) -> Call:
    """The call that computes a group whose last axis is a tile's rows. Extents are fixed.

    It stops after the vector that holds the last row in range.
    """
    shape = common_shape(group.size, {rows, *group.breaks} - {group.size})
    assert shape is not None
    builder = NestBuilder(group, shape, fixed=True)
    builder.add_folds(short=builder.folded <= _SHORT_SUM)
    last = len(shape) - 1
    return builder.finish(last, math.gcd(builder.lanes(target), rows), last)


def schedule_transfer(node: Map) -> Call:
    """The call that makes a copy element by element, for any range of its first axis."""
    builder = NestBuilder(alone(node), node.output.shape, fixed=False)
    return builder.finish(0, 1, 0)


def alone(node: Pointwise) -> Group:
    return Group(node.output.size, [node], {}, node.breaks)


def _needs_chunks(shape: Sizes, reduced: Sequence[bool], terms: float) -> bool:
    """Whether a reduction of `terms` to a lane goes through partial totals.

    One over the first axis always does, so that its code does not depend on the size of a batch.
    """
    kept = math.prod(size for size, flag in zip(shape, reduced, strict=True) if not flag)
    if reduced[0]:
        return kept < 16 * _WIDE_ROW or terms > _STRIP_ROWS
    return terms > _SHORT_SUM and (kept < 8 or not reduced[-1])


def _fitted(lanes: int, extent: int) -> int:
    return min(lanes, 1 << extent.bit_length() - 1)


class NestBuilder:
    def __init__(self, group: Group, shape: Sizes, *, fixed: bool) -> None:
        self.shape = shape
        self._group = group
        self._fixed = fixed
        self._reductions: dict[Reduce, int] = {}  # each with the access of its totals
        self._body = Body()
        self._views: list[View] = []  # of the accesses
        self._folds: list[Fold] = []
        self._arguments: list[int] = []
        self._loaded: dict[View, int] = {}
        self._numbers: dict[tuple[int, DType], int] = {}
        self._computed: dict[Buffer, int] = {}
        self.reduced = [False] * len(shape)
        for node in group.outputs:
            self._add_output(node)
        self.folded = math.prod(n for n, flag in zip(shape, self.reduced, strict=True) if flag)

    def tasks(self, threads: int) -> int:
        point = cost(self._body.instructions) + _MEMORY_COST * len(self._views)
        return min(threads, max(1, self._group.size * point // _TASK_COST))

    def add_folds(self, *, short: bool, partial: bool = False) -> None:
        """With `partial`, totals are stored as they were accumulated."""
        for node, access in self._reductions.items():
            dtype = node.output.dtype
            widen = dtype.is_floating_point and node.combine == "add" and not short
            total = dtypes.float64 if widen else compute_dtype(dtype)
            term = self._operand(node.inputs[0], total)
            self._body.add("fold", total, term, immediate=len(self._folds))
            start = constant(identity(node.combine, total), total)
            finish = conversion(total, total if partial else dtype)
            self._folds.append(Fold(access, start, program_of(node.combine, total), finish))

    def lanes(self, target: Target) -> int:
        sizes = [view.dtype.itemsize for view in self._views]
        sizes += [(node.dtype or dtypes.bool_).itemsize for node in self._group.inner.values()]
        return target.vector_bytes // max(sizes)

    def choose_vector(self, target: Target) -> tuple[int, int]:
        """The axis and the width that make a point cheapest."""
        arithmetic = cost(self._body.instructions)
        lanes = register = self.lanes(target)
        if self._reductions and arithmetic <= _SHORT_BODY:
            # One chain of additions would wait for itself.
            lanes *= 4 if len(self._reductions) == 1 else 2

        def time(axis: int) -> float:
            extent = self.shape[axis]
            width = _fitted(lanes, extent)
            steps = math.ceil(extent / width)
            scattered = sum([view.strides[axis] > 1 for view in self._views])
            vectors = math.ceil(width / register)
            step = 2 + vectors * arithmetic + 2 * width * scattered
            across_lanes = 4 * len(self._reductions) * width.bit_length() * self.reduced[axis]
            return (steps * step + across_lanes) / extent

        axis = len(self.shape) - 1
        if self.shape[axis] < 4 * lanes or any(view.strides[axis] > 1 for view in self._views):
            axis = min(reversed(range(len(self.shape))), key=time)
        return axis, _fitted(lanes, self.shape[axis])

    def store_partials(self, count: int) -> list[tuple[View, Buffer, str]]:
        """Sends each fold to `count` rows of partial results, which are then to be combined."""
        pending = []
        for node, fold in zip(self._reductions, self._folds, strict=True):
            final = self._views[fold.access]
            partials = allocate((count, final.buffer.size), fold.identity.dtype)
            self._views[fold.access] = final._replace(buffer=partials.buffer)
            pending.append((partials, final.buffer, node.combine))
        return pending

    def finish(self, vector_axis: int, width: int, row_axis: int | None, chunk: int = 0) -> Call:
        order = sorted(range(len(self.shape)), key=self.reduced.__getitem__)
        axes = tuple([Axis(self._extent(d), self.reduced[d]) for d in order])
        layouts: dict[Sizes, tuple[Size, ...]] = {}
        pointers: list[View] = []
        accesses = []
        for view in self._views:
            if view.strides not in layouts:
                ordered = [view.strides[d] for d in order]
                layouts[view.strides] = tuple([s if s < 2 else self._size(s) for s in ordered])
            pointer = len(pointers) if view.in_memory else None
            accesses.append(Access(pointer, view.dtype, layouts[view.strides]))
            pointers += [view] * view.in_memory
        chunks = None
        if chunk:
            kept = math.prod(self.shape[d] for d in order if not self.reduced[d])
            chunks = Chunks(self._size(chunk), self._size(kept))
        nest = Nest(
            axes,
            tuple(accesses),
            self._body.instructions,
            tuple(self._folds),
            order.index(vector_axis),
            width,
            None if row_axis is None else order.index(row_axis),
            chunks,
        )
        maps = [
            n for n in (*self._group.inner.values(), *self._group.outputs) if isinstance(n, Map)
        ]
        fallible = [node.op for node in maps if node.op and may_fault(node.function, node.dtype)]
        return Call(nest, pointers, self._arguments, fallible=fallible)

    def _add_output(self, node: Pointwise) -> None:
        self._compute_inputs(node)
        access, output = len(self._views), node.output.refactored(self.shape)
        self._views.append(output)
        if isinstance(node, Map):
            self._body.add("store", held_as(output.dtype), self._compute(node), immediate=access)
        elif isinstance(node, Reduce):
            self._operand(node.inputs[0], node.inputs[0].dtype)
            self._reductions[node] = access
            self.reduced = [stride == 0 for stride in output.strides]

    def _size(self, size: int) -> Size:
        return size if self._fixed else self._argument(size)

    def _extent(self, axis: int) -> Size:
        extent = self.shape[axis]
        return extent if axis > 0 and extent <= _FIXED_EXTENT else self._size(extent)

    def _argument(self, number: int) -> Argument:
        self._arguments.append(number)
        return Argument(len(self._arguments) - 1)

    def _compute_inputs(self, root: Pointwise) -> None:
        """Computes what `root` needs, depth first, which keeps few values alive."""
        inner, done = self._group.inner, self._computed
        stack: list[Pointwise] = [root]
        while True:
            buffers = (view.buffer for view in stack[-1].inputs)
            missing = next((b for b in buffers if b in inner and b not in done), None)
            if missing is not None:
                stack.append(inner[missing])
            elif (node := stack.pop()) is root:
                return
            else:
                assert isinstance(node, Map)
                done[node.output.buffer] = self._compute(node)

    def _compute(self, node: Map) -> int:
        dtype = node.output.dtype
        if node.function is None:
            return self._operand(node.inputs[0], dtype)
        program = program_of(node.function, node.dtype)
        operands = map(self._operand, node.inputs, program.inputs)
        return self._body.convert(self._body.splice(program, *operands), program.dtype, dtype)

    def _operand(self, view: View, dtype: DType) -> int:
        value = self._computed.get(view.buffer)
        if value is None:
            value = self._read(view)
        return self._body.convert(value, view.dtype, dtype)

    def _read(self, view: View) -> int:
        body, buffer = self._body, view.buffer
        if isinstance(buffer, Literal):
            return self._literal(buffer)
        view = view.refactored(self.shape)
        if view not in self._loaded:
            value = body.add("load", held_as(view.dtype), immediate=len(self._views))
            if isinstance(buffer, Counter):
                first = self._literal(Literal(view.offset, dtypes.int64))
                value = body.add("add", dtypes.int64, value, first)
            self._views.append(view)
            self._loaded[view] = value
        return self._loaded[view]

    def _literal(self, literal: Literal) -> int:
        """Numbers are arguments, since many of them, such as a mean's 1/n, change with a size."""
        body, number = self._body, literal.number
        is_float = isinstance(number, float)
        natural = dtypes.float64 if is_float else dtypes.int64
        (bits,) = struct.unpack("<q", struct.pack("<d" if is_float else "<q", number))
        if bits == 0 or number == 1:
            value = body.constant(number, natural)
        else:
            if (bits, natural) not in self._numbers:
                self._numbers[bits, natural] = self._argument(bits).position
            value = body.add("argument", dtypes.int64, immediate=self._numbers[bits, natural])
            value = body.add("bitcast", natural, value) if is_float else value
        return body.convert(value, natural, literal.dtype)
