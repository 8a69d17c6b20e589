"""Tells which nodes treat the rows of a batch independently, and puts their rows first."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from proa.compiler._body import may_fault
from proa.compiler._nodes import Map, Matmul, Node, Pointwise, Reduce
from proa.compiler._views import Buffer, Counter, View, common_shape
from proa.rules import dtypes

MAX_FEATURES = 4096  # of one value; a tile of anything wider leaves the cache by itself
_LOPSIDED = 8
_MAX_STREAMS = 32
_FEW_ROWS = 96  # fewer would leave lanes or threads idle that the streams could fill


@dataclass(eq=False, slots=True)
class Projection(Node):
    """Each row of the first input times the second, which is the weight."""


@dataclass(eq=False, slots=True)
class RowSum(Node):
    """The sum over rows of the input, or of the outer products of two inputs."""


@dataclass(eq=False, slots=True)
class Region(Node):
    """`forms` are nodes as `by_rows` gives them. Only what is among `outputs` leaves the tiles."""

    rows: int
    forms: list[Node]
    # The sums over rows that are accumulated straight into another.
    merged_into: dict[Buffer, Buffer] = field(default_factory=dict)


def batch_size(node: Matmul) -> int:
    """The extent that looks like the batch: that of the rows, or the one that is summed over."""
    left = node.inputs[0]
    return left.shape[1] if _sums_rows(left) else left.shape[0]


def _sums_rows(left: View) -> bool:
    (rows, inner), (row_stride, inner_stride) = left.shape, left.strides
    if rows == 1 or inner >= _LOPSIDED * rows:
        return True
    return rows < _LOPSIDED * inner and (row_stride < inner_stride or inner_stride == 0)


def streams_per_row(batch: int, rows: int) -> int:
    """How many consecutive rows of a product belong to each of `rows` rows, or 0 if it won't do."""
    count, rest = divmod(batch, rows)
    return 0 if rest or (count > 1 and (count > _MAX_STREAMS or rows < _FEW_ROWS)) else count


def by_rows(node: Node, rows: int) -> list[Node]:
    """`node` as forms with a first axis of `rows` in their `row_inputs`, if it can run in tiles."""
    forms: list[Node] = []
    if isinstance(node, Pointwise) and (form := _pointwise_by_rows(node, rows)):
        forms = [form]
    elif isinstance(node, Matmul):
        forms = _product_by_rows(node, rows)
    for form in forms:
        views = row_inputs(form)
        if any(view.size * len(forms) > rows * MAX_FEATURES for view in views):
            return []
        if form.output.size > rows * MAX_FEATURES:
            return []
        if any(isinstance(view.buffer, Counter) and view.strides[0] for view in views):
            return []
    return forms


def _product_by_rows(node: Matmul, rows: int) -> list[Node]:
    """A product of (rows, streams, features) has been flattened. Each stream gets its own."""
    count = streams_per_row(batch_size(node), rows)
    left, right = node.inputs

    def streams(*views: View) -> list[tuple[View, ...]]:
        return [tuple([view.sliced(0, i, rows, count) for view in views]) for i in range(count)]

    if _sums_rows(left):
        return [
            RowSum(pair, node.outputs, node.op) for pair in streams(left.permuted((1, 0)), right)
        ]
    return [Projection((x, right), (out,), node.op) for x, out in streams(left, node.output)]


def row_inputs(form: Node) -> tuple[View, ...]:
    return form.inputs[:1] if isinstance(form, Projection) else form.inputs


def keeps_rows(view: View) -> bool:
    """Whether row i of the view lies within the i-th of as many equal parts of its buffer."""
    rows, features = view.shape[0], view.strides[0]
    reach = sum([(n - 1) * s for n, s in zip(view.shape[1:], view.strides[1:], strict=True)])
    return rows * features == view.buffer.size and view.offset + reach < features


def _pointwise_by_rows(node: Pointwise, rows: int) -> Node | None:
    size, breaks = node.output.size, node.breaks
    features, rest = divmod(size, rows)
    if rest or max(breaks, default=1) > features:
        return None
    # The rows that pad the last tile hold anything, and must not raise an error.
    if isinstance(node, Map) and may_fault(node.function, node.dtype):
        return None
    inner = common_shape(features, breaks - {features})
    if inner is None:
        return None
    inputs = tuple([view.refactored((rows, *inner)) for view in node.inputs])
    output = node.output.refactored((rows, *inner))
    if keeps_rows(output):
        return replace(node, inputs=inputs, outputs=(output,))
    sums = isinstance(node, Reduce) and node.combine == "add" and output.strides[0] == 0
    if sums and output.dtype in (dtypes.float32, dtypes.float64):
        return RowSum(inputs, (output,), node.op)
    return None
