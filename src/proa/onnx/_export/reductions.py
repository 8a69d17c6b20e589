"""Reductions, scans and orders. ONNX leaves open what NaN does in them, so it is handled apart."""

from __future__ import annotations

import math
from collections.abc import Sequence

from proa import ir
from proa.ir import OpDesc, Shape, Size, TensorType, Value, ops
from proa.onnx._export.control import counted_loop
from proa.onnx._export.graph import Graph, form
from proa.onnx._export.movement import taken
from proa.rules.dtypes import bool_, float64, int64
from proa.transforms._fitting import padded
from proa.transforms._folding import fill_of

_REDUCTIONS = {
    "sum": "ReduceSum",
    "prod": "ReduceProd",
    "amax": "ReduceMax",
    "peak": "ReduceMax",
    "amin": "ReduceMin",
    "mean": "ReduceMean",
}


@form(*_REDUCTIONS)
def reduction(
    g: Graph, op: OpDesc, input: Value, dim: tuple[int, ...], keepdim: bool
) -> Value | None:
    (out,), name = op.outputs, _REDUCTIONS[op.type]
    if not dim:
        return input
    if op.type == "mean" and not all(input.shape[axis] > 0 for axis in dim):
        return None  # the mean of nothing must be NaN
    wide = g.widened(g.cast(input, out.dtype))
    like = TensorType(out.shape, wide.dtype)
    if g.has(name, "axes"):
        result = g.node(name, [wide], like, axes=list(dim), keepdims=int(keepdim))
    else:
        result = g.node(name, [wide, g.constant(dim)], like, keepdims=int(keepdim))
    if name in ("ReduceMax", "ReduceMin") and input.dtype.is_floating_point:
        return ops.where(_has_nan(input, dim, keepdim), math.nan, result)
    return result


def _has_nan(input: Value, dims: tuple[int, ...], keepdim: bool) -> Value:
    return ops.gt(ops.sum(ops.isnan(input), dims, keepdim), 0)


@form("argmax", "argmin")
def place_of_extreme(g: Graph, op: OpDesc, input: Value, dim: int, keepdim: bool) -> Value:
    if not input.ndim:
        return ir.literal(0, int64)
    name = "ArgMax" if op.type == "argmax" else "ArgMin"
    found = g.node(name, [g.widened(input)], op.outputs[0], axis=dim, keepdims=int(keepdim))
    if not input.dtype.is_floating_point:
        return found
    first_nan = ops.argmax(ops.isnan(input), dim, keepdim)
    return ops.where(_has_nan(input, (dim,), keepdim), first_nan, found)


@form("sum_to_shape")
def sum_to_shape(g: Graph, op: OpDesc, input: Value, shape: Shape) -> Value:
    target = padded(shape, input.ndim)
    differing = [axis for axis, size in enumerate(target) if size != input.shape[axis]]
    if surely := tuple([axis for axis in differing if target[axis] == 1]):
        input = ops.sum(input, surely, True)
    if maybe := [axis for axis in differing if not isinstance(target[axis], int)]:
        is_one = ops.eq(g.sizes(tuple([target[axis] for axis in maybe])), 1)
        axes = g.node("Compress", [g.constant(maybe), is_one], Value((len(maybe),), int64), axis=0)
        like = TensorType(target, input.dtype)
        summed = g.node("ReduceSum", [input, axes], like, noop_with_empty_axes=1)
        return g.node("Reshape", [summed, g.sizes(shape)], op.outputs[0], allowzero=1)
    return ops.reshape(input, shape)


@form("linear_scan")
def linear_scan(g: Graph, op: OpDesc, factor: Value, term: Value, dim: int, reverse: bool) -> Value:
    source = factor
    while source.producer and source.producer.type == "expand":
        source = source.producer.operands[0]
    if fill_of(source) == 1:
        return g.node("CumSum", [term, g.constant(dim)], term, reverse=int(reverse))
    # The first turn has no factor, and its total so far is zero.
    spare = ops.full(ops.replaced(term.shape, dim, 1), 0, term.dtype)
    factors = ops.cat([factor, spare] if reverse else [spare, factor], dim)
    count = term.shape[dim]

    def step(turn: Value, total: Value) -> list[Value]:
        place = ops.sub(count - 1, turn) if reverse else turn
        total = ops.add(ops.mul(taken(g, factors, dim, place), total), taken(g, term, dim, place))
        return [total, total]

    _, totals = counted_loop(g, count, [ops.select(spare, dim, 0)], step)
    return _moved(flipped(g, totals) if reverse else totals, dim)


def flipped(g: Graph, stacked: Value) -> Value:
    count = stacked.shape[0]
    return taken(g, stacked, 0, ops.sub(count - 1, ops.iota(count)))


def _moved(stacked: Value, dim: int) -> Value:
    return ops.permute(stacked, (*range(1, dim + 1), 0, *range(dim + 1, stacked.ndim)))


@form("running_extreme")
def running_extreme(g: Graph, op: OpDesc, input: Value, dim: int, largest: bool) -> Value:
    if not input.ndim or input.shape[dim] == 0:
        return ops.full(input.shape, 0, int64)

    def step(turn: Value, best: Value, place: Value) -> list[Value]:
        item = taken(g, input, dim, turn)
        wins = ops.logical_or((ops.ge if largest else ops.le)(item, best), ops.isnan(item))
        wins = ops.logical_or(wins, ops.eq(turn, 0))
        place = ops.where(wins, turn, place)
        return [ops.where(wins, item, best), place, place]

    shape = input.shape[:dim] + input.shape[dim + 1 :]
    starts = [ops.full(shape, 0, input.dtype), ops.full(shape, 0, int64)]
    return _moved(counted_loop(g, input.shape[dim], starts, step)[2], dim)


@form("ranked")
def ranked(
    g: Graph, op: OpDesc, input: Value, dim: int, descending: bool, start: Size, end: Size
) -> Value:
    def first(keys: Value, count: Size) -> Value:
        shape = ops.replaced(keys.shape, dim, count)
        types = [TensorType(shape, keys.dtype), TensorType(shape, int64)]
        return g.node_of("TopK", [keys, g.size(count)], types, axis=dim, largest=int(descending))[1]

    if not input.dtype.is_floating_point:
        order = first(g.widened(input), end)
    elif input.dtype is not float64:  # which has room for NaN above infinity
        keys = ops.minimum(ops.cast(input, float64), 1e300)
        order = first(ops.where(ops.isnan(input), math.inf, keys), end)
    else:
        order = first(ops.where(ops.isnan(input), math.inf, input), input.shape[dim])
        are_nan = g.widened(ops.gather(ops.isnan(input), dim, order))
        order = ops.gather(order, dim, first(are_nan, end))
    return ops.slice(order, dim, start, end, 1)


@form("sorted_places")
def sorted_places(g: Graph, op: OpDesc, sequence: Value, values: Value, right: bool) -> Value:
    """A binary search. One element more gives an empty row something to read."""
    length = sequence.shape[-1]
    rows = ops.cat([sequence, ops.full((*sequence.shape[:-1], 1), 0, sequence.dtype)], -1)

    def is_before(a: Value, b: Value) -> Value:
        is_last = ops.logical_and(ops.isnan(b), ops.logical_not(ops.isnan(a)))
        return ops.logical_or(ops.lt(a, b), g.cast(is_last, bool_))

    def step(_: Value, low: Value, high: Value) -> Sequence[Value]:
        middle = ops.trunc_divide(ops.add(low, high), 2)
        item = ops.gather(rows, -1, middle)
        goes_up = ops.logical_not(is_before(values, item)) if right else is_before(item, values)
        goes_up = ops.logical_and(goes_up, ops.lt(low, high))
        return ops.where(goes_up, ops.add(middle, 1), low), ops.where(goes_up, high, middle)

    starts = [ops.full(values.shape, bound, int64) for bound in (0, length)]
    return counted_loop(g, length.bit_length() if isinstance(length, int) else 40, starts, step)[0]
