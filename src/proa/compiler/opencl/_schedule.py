"""Turns fused groups into kernels for an OpenCL device, and chooses their work-items.

A GPU gets one work-item for each point, with neighbours on neighbouring elements. A CPU gets a few
work-items that each loop over many vectors.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from proa import _debug
from proa._debug import Level
from proa.compiler._body import conversion, cost, held_as
from proa.compiler._from_ops import GraphBuilder
from proa.compiler._fusion import MAX_GROUP_COST, Group, fuse
from proa.compiler._loops import Nest, Size
from proa.compiler._nests import NestBuilder, alone
from proa.compiler._nodes import Reduce, copy, pruned
from proa.compiler._target import Target
from proa.compiler._views import Buffer, Literal, View
from proa.compiler.opencl import _numbers
from proa.compiler.opencl._grid import NARROW_LIMIT, Grid, GridCall, GridTarget, Spread, ceil_div
from proa.ir import OPS, Block, OpDesc
from proa.rules import dtypes
from proa.rules.dtypes import DType, compute_dtype
from proa.rules.scalar.program import constant

_MAX_WIDTH = 16
# Below this many points a kernel's speed matters less than that it is shared with other shapes.
_FEW_POINTS = 512
# Even a compensated sum loses accuracy in the end, so no work-item adds more terms than this.
_LONGEST_FOLD = 8192
_TASK_COST = 1 << 17  # in additions, for a work-item of a CPU
_TASKS_PER_UNIT = 4
_CACHED_POINTS = 1 << 16
_STRIP_ROWS = 32  # a CPU sums down wide columns this many rows at a time, which caches can follow
_ITEMS_PER_UNIT = 1024  # keep a GPU busy
_ADJACENT_ITEMS = 32  # make one transaction of their loads
_LEAST_TURNS = 16  # of a work-item, for a further pass to be worth it


class Schedule(NamedTuple):
    """Any buffer of a call that is neither an input nor among `outputs` is a temporary."""

    calls: list[GridCall]
    outputs: list[Buffer]


def schedule_block(block: Block, inputs: Sequence[View], target: GridTarget) -> Schedule:
    """Takes a block of concrete shapes whose ops are fusible, and have no `missing_dtype`."""
    builder = GraphBuilder(dict(zip(block.inputs, inputs, strict=True)))
    for op in block.ops:
        builder.add(op)
    outputs = [view.buffer for view in builder.materialize(block.outputs)]
    nodes = pruned(builder.nodes, outputs)
    max_cost = MAX_GROUP_COST
    while True:
        calls = []
        for group in fuse(nodes, outputs, max_cost=max_cost):
            assert isinstance(group, Group)
            calls += _schedule(group, target)
        if not max_cost or all(_fits(call, target) for call in calls):
            break
        max_cost //= 2
    _debug.show(Level.LOOPS, "loops", lambda: "\n".join(map(str, calls)))
    return Schedule(calls, outputs)


def schedule_copy(source: View, target: View, device: GridTarget) -> list[GridCall]:
    """A copy that converts, between views of one shape."""
    return _schedule(alone(copy(source, target)), device) if target.size else []


def missing_dtype(op: OpDesc, lacking: frozenset[DType]) -> DType | None:
    """One of the `lacking` dtypes that a fusible op cannot do without, if there is one.

    An operand that is a single number may have such a dtype, unless the op is computed in it.
    """
    info, result = OPS[op.type], op.outputs[0].dtype
    computed = result
    if info.promote:
        computed = compute_dtype(info.promote(*op.inputs) if info.kind == "predicate" else result)
    needed = {result, computed}
    for value in op.operands:
        is_number = not value.ndim and _numbers.can_narrow(value.dtype, computed)
        if value.number is None and not (is_number and value.dtype in lacking):
            needed.update(line.dtype for line in conversion(value.dtype, computed).instructions)
    return max(needed & lacking, default=None)


def _fits(call: GridCall, target: GridTarget) -> bool:
    count = len(call.buffers) + len(call.arguments) + len(call.kernel.scratch) + 2
    return 8 * count <= target.argument_bytes


def _schedule(group: Group, target: GridTarget) -> list[GridCall]:
    builder = _GridBuilder(group, target)
    layout = builder.for_gpu() if target.is_gpu else builder.for_cpu()
    builder.add_folds(short=True, partial=layout.chunks > 1)
    pending = builder.store_partials(layout.chunks) if layout.chunks > 1 else []
    calls = [builder.call(layout)]
    for partials, result, combine in pending:
        node = Reduce((partials,), (View(result, partials.shape, (0, 1)),), None, combine)
        calls += _schedule(alone(node), target)
    return calls


class _Layout(NamedTuple):
    spread: Spread
    vector_axis: int
    width: int
    share: int
    items: int
    chunks: int = 1
    length: int = 0  # of a chunk


def _power_below(number: int) -> int:
    return 1 << max(number, 1).bit_length() - 1


class _GridBuilder(NestBuilder):
    def __init__(self, group: Group, target: GridTarget) -> None:
        self._target = target
        self._words: dict[Buffer, Buffer] = {}  # for a buffer of a lacking dtype, one of int32s
        super().__init__(group, group.shape, fixed=False)
        self._work = group.size * (cost(self._body.instructions) + 2 * len(self._views))

    def for_cpu(self) -> _Layout:
        target, size = self._target, self._group.size
        axis, width = len(self.shape) - 1, 1
        if size >= _FEW_POINTS:
            axis, width = self.choose_vector(Target("opencl", target.vector_bytes, 0))
            width = min(width, _MAX_WIDTH)
        kept, reduced = self._points(axis, width)
        tasks = min(ceil_div(self._work, _TASK_COST), _TASKS_PER_UNIT * target.compute_units)
        length = min(ceil_div(reduced, ceil_div(tasks, kept)), _LONGEST_FOLD)
        if not self.reduced[-1] and size > _CACHED_POINTS and self.shape[-1] > 2 * width:
            length = min(length, max(_STRIP_ROWS, _CACHED_POINTS // (kept * width)))
        length = max(length, min(reduced, _LEAST_TURNS))
        chunks = ceil_div(reduced, length)
        share = ceil_div(kept, ceil_div(tasks, chunks))
        return _Layout(Spread.SERIAL, axis, width, share, ceil_div(kept, share), chunks, length)

    def for_gpu(self) -> _Layout:
        target = self._target

        def adjacent_bytes(axis: int) -> int:
            return sum([v.dtype.itemsize for v in self._views if v.strides[axis] == 1])

        totals = {node.output.buffer for node in self._reductions}
        if not totals:
            axis = max(reversed(range(len(self.shape))), key=adjacent_bytes)
            width = min(target.vector_bytes // max(v.dtype.itemsize for v in self._views), 4)
            contiguous = all(view.strides[axis] <= 1 for view in self._views)
            width = width if width and contiguous and self.shape[axis] % width == 0 else 1
            return _Layout(Spread.POINTS, axis, width, 0, self._group.size // width)

        # The totals are written once, so the terms decide which way neighbours run.
        terms = [view for view in self._views if view.buffer not in totals]
        axis = max(
            reversed(range(len(self.shape))),
            key=lambda d: sum([view.size * (view.strides[d] == 1) for view in terms]),
        )
        kept, reduced = self._points(axis, 1)
        wanted = _ITEMS_PER_UNIT * target.compute_units
        lanes = _power_below(min(wanted // kept, reduced // 4))
        if self.reduced[axis]:
            lanes = max(lanes, _power_below(min(reduced, _ADJACENT_ITEMS)))
            lanes = min(lanes, self._largest_group())
        else:
            beside = _power_below(min(kept, _ADJACENT_ITEMS))
            lanes = min(lanes, max(self._largest_group() // beside, 1))
        turns = ceil_div(reduced, lanes * ceil_div(wanted, kept * lanes))
        length = min(lanes * min(max(turns, _LEAST_TURNS), _LONGEST_FOLD), reduced)
        spread = Spread.ROWS if self.reduced[axis] else Spread.COLUMNS
        return _Layout(spread, axis, 1, lanes, kept * lanes, ceil_div(reduced, length), length)

    def call(self, layout: _Layout) -> GridCall:
        call = self.finish(
            layout.vector_axis, layout.width, None, layout.length * bool(self._folds)
        )
        assert isinstance(call.kernel, Nest)
        offsets = tuple([view.offset and self._argument(view.offset) for view in call.pointers])
        share = layout.share and self._argument(layout.share)
        sizes = [self._group.size, *[view.buffer.size for view in self._views]]
        grid = Grid(call.kernel, layout.spread, offsets, share, max(sizes) > NARROW_LIMIT)
        originals = {words: buffer for buffer, words in self._words.items()}
        buffers = [originals.get(view.buffer, view.buffer) for view in call.pointers]
        groups = [1]
        if layout.spread is not Spread.SERIAL:
            largest = self._largest_group()
            smallest = min(max(layout.share, 2 * _ADJACENT_ITEMS), largest)
            groups = [largest >> i for i in range((largest // smallest).bit_length())]
        items = (layout.items, layout.chunks)
        return GridCall(grid, buffers, self._arguments, call.fallible, items, groups, self._work)

    def _largest_group(self) -> int:
        room = self._target.local_bytes // (2 * 8 * len(self._reductions) or 1)
        return min(self._target.group_size, _power_below(room))

    def _points(self, vector_axis: int, width: int) -> tuple[int, int]:
        """How many are kept, and how many reduced."""
        counts = [n // width if d == vector_axis else n for d, n in enumerate(self.shape)]
        reduced = math.prod(n for n, flag in zip(counts, self.reduced, strict=True) if flag)
        return math.prod(counts) // reduced, reduced

    def _extent(self, axis: int) -> Size:
        if self._group.size < _FEW_POINTS:
            return self._argument(self.shape[axis])
        return super()._extent(axis)

    def _operand(self, view: View, dtype: DType) -> int:
        buffer = view.buffer
        if isinstance(buffer, Literal):
            return self._number(buffer, dtype)
        if buffer.dtype not in self._target.lacking:
            return super()._operand(view, dtype)
        words = self._words.setdefault(buffer, Buffer(2 * buffer.size, dtypes.int32))
        strides = tuple([2 * stride for stride in view.strides])
        pair = [self._read(View(words, view.shape, strides, 2 * view.offset + i)) for i in (0, 1)]
        return self._body.splice(_numbers.from_words(buffer.dtype, dtype), *pair)

    def _literal(self, literal: Literal) -> int:
        return self._number(literal, literal.dtype)

    def _number(self, literal: Literal, dtype: DType) -> int:
        """The host converts it, which a device without float64 could not."""
        bits, held = _numbers.converted_bits(literal.number, literal.dtype, dtype), held_as(dtype)
        if bits in (0, constant(1, held).immediate):
            return self._body.add("constant", held, immediate=bits)
        if (bits, held) not in self._numbers:
            self._numbers[bits, held] = self._argument(bits).position
        return self._body.add("argument", held, immediate=self._numbers[bits, held])
