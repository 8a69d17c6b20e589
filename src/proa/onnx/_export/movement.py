"""Ops that make, move and pick elements."""

from __future__ import annotations

import math

from proa import ir
from proa.ir import Number, OpDesc, Shape, Size, TensorType, Value, ops
from proa.ir._sizes import size_max
from proa.onnx._export.graph import Graph, Refusal, form
from proa.rules.dtypes import DType, bool_, int64
from proa.transforms._fitting import padded

_REDUCTIONS = {"add": "add", "mul": "mul", "maximum": "max", "minimum": "min"}


@form("clone", "detach", "cast")
def copy(g: Graph, op: OpDesc, input: Value, *_: DType) -> Value:
    return input


@form("full")
def full(g: Graph, op: OpDesc, size: Shape, fill_value: Number, dtype: DType) -> Value:
    return ops.expand(g.cast(ir.literal(fill_value), dtype), size)


@form("iota")
def iota(g: Graph, op: OpDesc, size: Size) -> Value:
    return g.node("Range", [ir.literal(x, int64) for x in (0, size, 1)], op.outputs[0])


@form("reshape")
def reshape(g: Graph, op: OpDesc, input: Value, shape: Shape) -> Value:
    if input.shape == shape:
        return input
    # One dynamic size among positive ones need not be computed.
    known = [size for size in shape if isinstance(size, int)]
    if len(known) >= len(shape) - 1 and all(known):
        sizes = [size if isinstance(size, int) else -1 for size in shape]
        return g.node("Reshape", [input, g.constant(sizes)], op.outputs[0])
    return g.node("Reshape", [input, g.sizes(shape)], op.outputs[0], allowzero=1)


@form("unsqueeze")
def unsqueeze(g: Graph, op: OpDesc, input: Value, dim: int) -> Value:
    return g.node("Unsqueeze", [input, g.constant([dim])], op.outputs[0])


@form("permute")
def permute(g: Graph, op: OpDesc, input: Value, dims: tuple[int, ...]) -> Value:
    if list(dims) == sorted(dims):
        return input
    return g.node("Transpose", [input], op.outputs[0], perm=list(dims))


@form("expand")
def expand(g: Graph, op: OpDesc, input: Value, size: Shape) -> Value:
    if input.shape == size:
        return input
    if 0 in size:  # ONNX Runtime would drop this Expand as having no effect
        nothing = g.constant([], input.dtype)
        return g.node("Reshape", [nothing, g.sizes(size)], op.outputs[0], allowzero=1)
    return g.node("Expand", [input, g.sizes(size)], op.outputs[0])


@form("slice")
def slice_(
    g: Graph, op: OpDesc, input: Value, dim: int, start: Size, end: Size, step: Size
) -> Value:
    if input.shape == op.outputs[0].shape and (start, step) == (0, 1):
        return input
    if (dim, step) == (0, 1) and (rows := g.rows.get((g.wire(input), start, end))):
        return rows
    return g.node("Slice", [input, *map(g.size, (start, end, dim, step))], op.outputs[0])


@form("select")
def select(g: Graph, op: OpDesc, input: Value, dim: int, index: Size) -> Value:
    return taken(g, input, dim, ir.literal(index, int64))


def taken(g: Graph, input: Value, dim: int, index: Value) -> Value:
    """The slices at `index`, whose dimensions take the place of `dim`."""
    shape = input.shape[:dim] + index.shape + input.shape[dim + 1 :]
    return g.node("Gather", [input, index], TensorType(shape, input.dtype), axis=dim)


@form("lattice")
def lattice(g: Graph, op: OpDesc, input: Value, size: Shape, steps: Shape, start: Shape) -> Value:
    places = ops.lattice_places(input.shape, size, steps, start)
    return ops.reshape(taken(g, ops.flattened(input), 0, places), size)


@form("cat")
def cat(g: Graph, op: OpDesc, tensors: list[Value], dim: int) -> Value:
    (out,) = op.outputs
    parts = [g.cast(x, out.dtype) for x in tensors if x.shape[dim] != 0] or tensors[:1]
    return parts[0] if len(parts) == 1 else g.node("Concat", parts, out, axis=dim)


@form("slice_scatter")
def slice_scatter(
    g: Graph, op: OpDesc, input: Value, src: Value, dim: int, start: Size, step: Size
) -> Value:
    length = src.shape[dim]
    if step == 1:
        after = ops.slice(input, dim, start + length, input.shape[dim], 1)
        return ops.cat([ops.slice(input, dim, 0, start, 1), src, after], dim)
    places = ops.laid_along(ops.add(ops.mul(ops.iota(length), step), start), dim, src.ndim)
    return g.node("ScatterElements", [input, ops.expand(places, src.shape), src], input, axis=dim)


@form("wrap_index")
def wrap_index(g: Graph, op: OpDesc, index: Value, size: Size, axis: int) -> Value:
    return taken(g, ops.iota(size), 0, index)


def _unexpanded(value: Value) -> Value:
    while value.producer and value.producer.type == "expand":
        value = value.producer.operands[0]
    return value


@form("gather")
def gather(g: Graph, op: OpDesc, input: Value, dim: int, index: Value) -> Value:
    if not input.ndim:
        return taken(g, ops.flattened(input), 0, index)
    line, length = _unexpanded(index), index.shape[dim]
    is_line = padded(line.shape, index.ndim) == ops.replaced((1,) * index.ndim, dim, length)
    if is_line and index.shape == ops.replaced(input.shape, dim, length):
        return taken(g, input, dim, ops.flattened(line))
    return g.node("GatherElements", [input, index], op.outputs[0], axis=dim)


@form("scatter_add")
def scatter_add(g: Graph, op: OpDesc, input: Value, dim: int, index: Value, src: Value) -> Value:
    for axis, size in enumerate(index.shape):
        src = ops.slice(src, axis, 0, size, 1)
    return _scattered(g, input, dim, index, src, "add")


@form("scatter_fold")
def scatter_fold(
    g: Graph, op: OpDesc, input: Value, dim: int, index: Value, src: Value, combine: str
) -> Value:
    index = ops.expand(index, src.shape)
    if combine == "last" and input.ndim and g.opset >= 18:
        # ONNX leaves open which of several writes wins, so all of them write the last one's value.
        entries = ops.expand(ops.laid_along(ops.iota(src.shape[dim]), dim, src.ndim), src.shape)
        room = ops.full(ops.replaced(src.shape, dim, input.shape[dim]), 0, int64)
        writers = _scattered(g, room, dim, index, entries, "maximum")
        src = ops.gather(src, dim, ops.gather(writers, dim, index))
    result = _scattered(g, input, dim, index, src, combine)
    if combine in ("maximum", "minimum") and input.dtype.is_floating_point:
        nans = ops.scatter_add(ops.isnan(input), dim, index, ops.isnan(src))
        return ops.where(nans, math.nan, result)
    return result


def _scattered(g: Graph, input: Value, dim: int, index: Value, src: Value, combine: str) -> Value:
    if not input.ndim:
        lines = map(ops.flattened, (input, index, src))
        return ops.reshape(_scattered(g, next(lines), 0, *lines, combine), ())  # type: ignore[call-arg, arg-type]
    if combine in ("maximum", "minimum") and g.opset < 18:
        raise Refusal(f" in opset {g.opset}")
    reduction = {"reduction": _REDUCTIONS[combine]} if combine in _REDUCTIONS else {}
    input, src = g.widened(input), g.widened(src)
    return g.node("ScatterElements", [input, index, src], input, axis=dim, **reduction)


@form("repeated_positions")
def repeated_positions(g: Graph, op: OpDesc, counts: Value, size: Size) -> Value:
    if counts.dtype is bool_:
        return ops.select(g.node("NonZero", [counts], TensorType((1, size), int64)), 0, 0)
    ends = g.node("CumSum", [g.cast(counts, int64), g.constant(0)], TensorType(counts.shape, int64))
    return ops.sorted_places(ends, ops.iota(size), True)


def zero_padded(g: Graph, input: Value, near: Shape, far: Shape) -> Value:
    """Pads the last dimensions. A negative amount crops."""
    first = input.ndim - len(near)
    befores, afters = ((0,) * first + tuple(map(_positive, x)) for x in (near, far))
    shape = tuple(map(sum, zip(input.shape, befores, afters, strict=True)))
    result = input
    if shape != input.shape:
        result = g.node("Pad", [input, g.sizes(befores + afters)], TensorType(shape, input.dtype))
    for axis, (before, after) in enumerate(zip(near, far, strict=True), first):
        start = _positive(-before)
        result = ops.slice(result, axis, start, start + input.shape[axis] + before + after, 1)
    return result


def _positive(size: Size) -> Size:
    return size_max(size, 0)
