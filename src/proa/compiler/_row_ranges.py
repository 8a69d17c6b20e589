"""Keeps a region whole where ranges of a batch's rows have losses of their own.

The gradient of `loss(y[:n]) + other(y[n:])` is put together from ranges of rows, which no tile can
do. Each range's few ops are therefore done on all rows, and a mask chooses among the results.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from proa.compiler._body import may_fault
from proa.compiler._nodes import Map, Node, Pointwise, copy, writers
from proa.compiler._rows import keeps_rows
from proa.compiler._views import Buffer, Counter, View, allocate, filled, replaced, whole
from proa.rules import dtypes

# These bound the work that is wasted on the rows outside a range.
_MAX_FEATURES = 16
_MAX_RANGES = 16
_MAX_DEPTH = 32


def mask_row_ranges(nodes: Sequence[Node], batches: Collection[int]) -> list[Node]:
    """`nodes`, with masks for the joins of one of `batches` rows. It may leave dead nodes."""
    written = {buffer: [nodes[i] for i in at] for buffer, at in writers(nodes).items()}
    rewritten: list[Node] = []
    for node in nodes:
        rewritten.append(node)
        if not isinstance(node, Map):
            continue
        parts = written[node.output.buffer]
        if node is parts[-1] and (masked := _masked(parts, written, batches)):
            rewritten = [other for other in rewritten if other not in parts] + masked
            written[node.output.buffer] = masked[-1:]
    return rewritten


def _masked(
    parts: list[Node], written: dict[Buffer, list[Node]], batches: Collection[int]
) -> list[Node]:
    """The nodes that replace `parts`, if those copy ranges of rows and a mask would help."""
    rows = _joined_rows(parts)
    if rows is None or rows not in batches:
        return []
    parts = sorted(parts, key=lambda part: part.output.offset)
    nodes: list[Node] = []
    ranges = [_Range(part.output, rows, written, nodes) for part in parts]
    sources = [part.inputs[0] for part in parts]
    leading = list(map(_Range.leads_to_batch, ranges, sources))
    if not any(leading):
        return []

    first, op = parts[0].output, parts[0].op
    shape = replaced(first.shape, 0, rows)
    column = (rows, *[1] * (len(shape) - 1))
    positions = whole(Counter(rows, dtypes.int64), column)
    joined = ranges[0].widened(sources[0])
    for each, source in zip(ranges[1:], sources[1:], strict=True):
        mask, start = allocate(column, dtypes.bool_), filled(column, each.start, dtypes.int64)
        nodes.append(Map((positions, start), (mask,), op, "ge", dtypes.int64))
        choices = (mask.broadcast(shape), each.widened(source), joined)
        joined = whole(first.buffer, shape) if each is ranges[-1] else allocate(shape, first.dtype)
        nodes.append(Map(choices, (joined,), op, "where", first.dtype))
    return nodes


def _joined_rows(parts: list[Node]) -> int | None:
    """The rows of the buffer that `parts` fill, if each is a plain copy into some whole rows."""
    first = parts[0].output
    if not 1 < len(parts) <= _MAX_RANGES or first.dtype not in (dtypes.float32, dtypes.float64):
        return None
    features = first.size // first.shape[0]
    rows = first.buffer.size // features
    joined = whole(first.buffer, replaced(first.shape, 0, rows))
    for part in parts:
        is_copy = isinstance(part, Map) and part.function is None
        own = joined.sliced(0, part.output.offset // features, part.output.shape[0])
        if not is_copy or part.output != own or part.inputs[0].dtype is not first.dtype:
            return None
    return rows if features <= _MAX_FEATURES else None


class _Range:
    """Widens views of one range's rows to all rows. Outside the range they hold anything."""

    def __init__(
        self, place: View, rows: int, written: dict[Buffer, list[Node]], nodes: list[Node]
    ) -> None:
        self.start, self._count = place.offset // place.strides[0], place.shape[0]
        self._rows = rows
        self._written = written
        self._nodes = nodes
        self._repeatable: dict[Buffer, bool] = {}
        self._widened: dict[Buffer, Buffer] = {}

    def leads_to_batch(self, view: View, depth: int = 0) -> bool:
        """Whether it is computed row by row from this range of a value of the whole batch.

        It notes the buffers on the way, which `widened` then computes again.
        """
        buffer = view.buffer
        if buffer not in self._written:
            return False
        if self._in_batch(view) is not None:
            return True
        if not self._has_own_rows(view):
            return False
        if buffer not in self._repeatable:
            nodes = self._written[buffer]
            repeatable = depth < _MAX_DEPTH and all(map(self._is_repeatable, nodes))
            inputs = [v for node in nodes for v in node.inputs] if repeatable else []
            leading = [self.leads_to_batch(v, depth + 1) for v in inputs]
            self._repeatable[buffer] = any(leading)
        return self._repeatable[buffer]

    def widened(self, view: View) -> View:
        wide = view._replace(shape=replaced(view.shape, 0, self._rows))
        if view.strides[0] == 0:
            return wide
        if (in_batch := self._in_batch(view)) is not None:
            return in_batch
        if self._has_own_rows(view) and self._repeatable.get(view.buffer):
            return wide._replace(buffer=self._repeated(view.buffer))
        return self._padded(view)

    def _in_batch(self, view: View) -> View | None:
        """The view of all rows that `view` is this range of, if its buffer has them."""
        offset = view.offset - self.start * view.strides[0]
        wide = View(view.buffer, replaced(view.shape, 0, self._rows), view.strides, offset)
        return wide if view.in_memory and offset >= 0 and keeps_rows(wide) else None

    def _has_own_rows(self, view: View) -> bool:
        return view.shape[:1] == (self._count,) and keeps_rows(view)

    def _is_repeatable(self, node: Node) -> bool:
        return (
            isinstance(node, Pointwise)
            and self._has_own_rows(node.output)
            and node.output.size <= self._count * _MAX_FEATURES
            and not (isinstance(node, Map) and may_fault(node.function, node.dtype))
        )

    def _repeated(self, buffer: Buffer) -> Buffer:
        if buffer not in self._widened:
            wide = Buffer(buffer.size // self._count * self._rows, buffer.dtype)
            self._widened[buffer] = wide
            for node in self._written[buffer]:
                inputs, output = tuple(map(self.widened, node.inputs)), node.output
                output = output._replace(buffer=wide, shape=replaced(output.shape, 0, self._rows))
                self._nodes.append(replace(node, inputs=inputs, outputs=(output,)))
        return self._widened[buffer]

    def _padded(self, view: View) -> View:
        padded = allocate(replaced(view.shape, 0, self._rows), view.dtype)
        self._nodes.append(copy(view, padded.sliced(0, self.start, self._count)))
        end = self.start + self._count
        for rest in (padded.sliced(0, 0, self.start), padded.sliced(0, end, self._rows - end)):
            if rest.size:
                self._nodes.append(copy(filled(rest.shape, 0, rest.dtype), rest))
        return padded
