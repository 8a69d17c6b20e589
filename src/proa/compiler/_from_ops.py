"""Turns ops into nodes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import ClassVar, cast

from proa.compiler._body import CHECKED_INDEX, identity
from proa.compiler._nodes import Map, Matmul, Node, Reduce, copy
from proa.compiler._views import Counter, Sizes, View, allocate, filled, replaced, whole
from proa.ir import OPS, Block, Builder, OpDesc, Value, emit_composite, ops
from proa.rules import dtypes
from proa.rules.dtypes import DType, compute_dtype


def shape_of(value: Value) -> Sizes:
    return cast(Sizes, value.shape)


def is_one_matrix(shape: Sizes) -> bool:
    return all(size == 1 for size in shape[:-2])


def composite_of(op: OpDesc) -> Block:
    with Builder(Block()) as builder:
        builder.block.outputs += emit_composite(op.inputs, op.descriptor)
    return builder.block


class GraphBuilder:
    """Collects `nodes`. A value that is the same all along an axis is computed once."""

    def __init__(self, inputs: Mapping[Value, View]) -> None:
        self.nodes: list[Node] = []
        self._views = dict(inputs)

    def view(self, value: Value) -> View:
        if value.number is not None:
            return filled((), cast(float, value.number), value.dtype)
        return self._views[value]

    def add(self, op: OpDesc) -> None:
        """Takes an op that is fusible, is a product or a pick, or has fusible parts."""
        info, output = OPS[op.type], op.outputs[0]
        inputs = [self.view(value) for value in op.operands]
        if len(op.outputs) > 1:
            self._views.update(zip(op.outputs, self._parts(op), strict=True))
            return
        if 0 in output.shape:
            result = filled(shape_of(output), 0, output.dtype)
        elif info.promote is not None:
            result = self._elementwise(op, inputs)
        elif info.strides is not None:
            result = self._view(op, inputs[0])
        elif info.combine is not None:
            result = self._reduce(op, inputs[0], op.descriptor.dim, info.combine)
        elif handler := self._HANDLERS.get(op.type):
            result = handler(self, op, *inputs)
        else:
            (result,) = self._parts(op)
        self._views[output] = result

    def add_opaque(self, op: OpDesc) -> None:
        """Takes any op as a node that only tells what it reads and writes."""
        outputs = tuple([allocate(shape_of(value), value.dtype) for value in op.outputs])
        self.nodes.append(Node(tuple(map(self.view, op.operands)), outputs, op))
        self._views.update(zip(op.outputs, outputs, strict=True))

    def materialize(self, values: Iterable[Value]) -> list[View]:
        """For each value, a whole buffer of its own that the nodes fill."""
        unclaimed = {view.buffer for node in self.nodes for view in node.outputs}
        results = []
        for value in values:
            view = self.view(value)
            if view.buffer not in unclaimed or not view.is_whole:
                view = self._copy(None, view)
            unclaimed.discard(view.buffer)
            results.append(view)
        return results

    def _parts(self, op: OpDesc) -> list[View]:
        block, first = composite_of(op), len(self.nodes)
        for part in block.ops:
            self.add(part)
        for node in self.nodes[first:]:
            node.op = op
        return [self.view(value) for value in block.outputs]

    def _copy(self, op: OpDesc | None, source: View) -> View:
        target = allocate(source.shape, source.dtype)
        self._write(op, source, target)
        return target

    def _write(self, op: OpDesc | None, source: View, target: View) -> None:
        if 0 not in target.shape:
            self.nodes.append(copy(source, target, op))

    def _reshape(self, op: OpDesc, source: View, shape: Sizes) -> View:
        return source.reshaped(shape) or whole(self._copy(op, source).buffer, shape)

    def _map(
        self,
        op: OpDesc,
        inputs: list[View],
        shape: Sizes,
        function: str | None = None,
        computed_in: DType | None = None,
        dtype: DType | None = None,
    ) -> View:
        inputs = [view.broadcast(shape) for view in inputs]
        varied = _varied_shape(inputs)
        output = allocate(varied, dtype or op.outputs[0].dtype)
        if varied != shape:
            inputs = [view._replace(shape=varied) for view in inputs]
        self.nodes.append(Map(tuple(inputs), (output,), op, function, computed_in))
        return output.broadcast(shape)

    def _elementwise(self, op: OpDesc, inputs: list[View]) -> View:
        info, output = OPS[op.type], op.outputs[0]
        assert info.promote is not None
        promoted = info.promote(*op.inputs) if info.kind == "predicate" else output.dtype
        if op.descriptor.fields:
            inputs = [
                self.view(item) if isinstance(item, Value) else filled((), item, dtypes.float64)
                for item in info.bind(op.inputs, op.descriptor)
            ]
        return self._map(op, inputs, shape_of(output), op.type, compute_dtype(promoted))

    def _view(self, op: OpDesc, source: View) -> View:
        info, shape = OPS[op.type], shape_of(op.outputs[0])
        assert info.strides is not None and info.offset is not None
        arguments = info.bind(op.inputs, op.descriptor)
        strides = cast(Sizes, info.strides(*arguments, source.strides))
        if len(strides) != len(shape):
            return self._view(op, self._copy(op, source))
        offset = cast(int, info.offset(*arguments, source.strides))
        return View(source.buffer, shape, strides, source.offset + offset)

    def _reduce(self, op: OpDesc, source: View, axes: Sizes, combine: str) -> View:
        shape, dtype = shape_of(op.outputs[0]), op.outputs[0].dtype
        if 0 in source.shape:
            return filled(shape, identity(combine, dtype), dtype)
        kept = tuple([1 if d in axes else size for d, size in enumerate(source.shape)])
        return self._reshape(op, self._fold(op, source, kept, combine), shape)

    def _fold(self, op: OpDesc, source: View, kept: Sizes, combine: str) -> View:
        if kept == source.shape:
            return self._map(op, [source], kept)
        varied = _varied_shape([source])
        shape = [n if k == 1 else v for n, k, v in zip(source.shape, kept, varied, strict=True)]
        source = source._replace(shape=tuple(shape))
        output = allocate(tuple(map(min, kept, varied)), op.outputs[0].dtype)
        self.nodes.append(Reduce((source,), (output.broadcast(source.shape),), op, combine))
        return output.broadcast(kept)

    def _sum_to_shape(self, op: OpDesc, source: View) -> View:
        padded = (1,) * (len(source.shape) - op.outputs[0].ndim) + shape_of(op.outputs[0])
        return self._reduce(op, source, tuple([d for d, n in enumerate(padded) if n == 1]), "add")

    def _full(self, op: OpDesc) -> View:
        return filled(shape_of(op.outputs[0]), op.descriptor.fill_value, op.outputs[0].dtype)

    def _iota(self, op: OpDesc) -> View:
        return whole(Counter(op.descriptor.size, dtypes.int64), shape_of(op.outputs[0]))

    def _cast(self, op: OpDesc, source: View) -> View:
        same = source.dtype is op.outputs[0].dtype
        return source if same else self._map(op, [source], source.shape)

    def _join(self, op: OpDesc, sources: list[View]) -> tuple[list[View], View]:
        """The sources and a new output, without the axes but `dim` along which none varies."""
        axis, output = op.descriptor.dim, op.outputs[0]
        shape = replaced(_varied_shape(sources), axis, shape_of(output)[axis])
        narrowed = [v._replace(shape=replaced(shape, axis, v.shape[axis])) for v in sources]
        return narrowed, allocate(shape, output.dtype)

    def _cat(self, op: OpDesc, *sources: View) -> View:
        axis, start = op.descriptor.dim, 0
        parts, output = self._join(op, list(sources))
        for part in parts:
            self._write(op, part, output.sliced(axis, start, part.shape[axis]))
            start += part.shape[axis]
        return output.broadcast(shape_of(op.outputs[0]))

    def _slice_scatter(self, op: OpDesc, base: View, source: View) -> View:
        axis, start, step = op.descriptor.dim, op.descriptor.start, op.descriptor.step
        count = source.shape[axis]
        if count == 0:
            return base
        (base, source), output = self._join(op, [base, source])
        end = start + (count - 1) * step + 1

        def untouched(view: View) -> list[View]:
            stride = view.strides[axis]
            gaps = View(
                view.buffer,
                replaced(view.shape, axis, count - 1, step - 1),
                replaced(view.strides, axis, stride * step, stride),
                view.offset + (start + 1) * stride,
            )
            after = view.sliced(axis, end, view.shape[axis] - end)
            return [view.sliced(axis, 0, start), gaps, after]

        for old, new in zip(untouched(base), untouched(output), strict=True):
            self._write(op, old, new)
        self._write(op, source, output.sliced(axis, start, count, step))
        return output.broadcast(shape_of(op.outputs[0]))

    def _picked(self, op: OpDesc, index: View, shape: Sizes) -> View:
        """The mask of the elements that `index` points at."""
        axis, int64 = op.descriptor.dim, dtypes.int64
        size = shape[axis]
        bounds = [index, filled((), size, int64)]
        index = self._map(op, bounds, index.shape, CHECKED_INDEX, int64, int64)
        positions = whole(Counter(size, int64), replaced((1,) * len(shape), axis, size))
        return self._map(op, [index, positions], shape, "eq", int64, dtypes.bool_)

    def _gather(self, op: OpDesc, source: View, index: View) -> View:
        # Unlike a sum with zeros, a maximum keeps the sign of -0.
        choices = [
            self._picked(op, index, source.shape),
            source,
            filled((), -math.inf, source.dtype),
        ]
        masked = self._map(op, choices, source.shape, "where", source.dtype)
        return self._fold(op, masked, index.shape, "maximum")

    def _scatter_add(self, op: OpDesc, base: View, index: View, source: View) -> View:
        added = self._map(op, [base, source], base.shape, "add", base.dtype)
        choices = [self._picked(op, index, base.shape), added, base]
        return self._map(op, choices, base.shape, "where", base.dtype)

    def _matmul(self, op: OpDesc, left: View, right: View) -> View:
        if left.shape[-1] == 0:
            return filled(shape_of(op.outputs[0]), 0, op.outputs[0].dtype)
        if is_one_matrix(right.shape):
            return self._rows_times_matrix(op, left, right)
        if len(left.shape) == 1:
            left = left.broadcast((1, *left.shape))
        if is_one_matrix(left.shape) and right.shape[-1] == 1:
            return self._rows_times_matrix(op, _transposed(right), _transposed(left))
        return self._small_products(op, left, right)

    def _small_products(self, op: OpDesc, left: View, right: View) -> View:
        batch = cast(Sizes, ops.broadcast_shapes(left.shape[:-2], right.shape[:-2]))
        shape = (*batch, *left.shape[-2:], right.shape[-1])
        terms = self._terms(op, left.unsqueezed(-1), right.unsqueezed(-3), shape)
        product = self._fold(op, terms, (*shape[:-2], 1, shape[-1]), "add")
        return self._reshape(op, product, shape_of(op.outputs[0]))

    def _terms(self, op: OpDesc, left: View, right: View, shape: Sizes) -> View:
        """A sum starts from 0, which turns a lone term of -0 into 0."""
        dtype = op.outputs[0].dtype
        terms = self._map(op, [left, right], shape, "mul", dtype)
        if op.operands[0].shape[-1] == 1:
            return self._map(op, [terms, filled((), 0, dtype)], shape, "add", dtype)
        return terms

    def _rows_times_matrix(self, op: OpDesc, left: View, right: View) -> View:
        shape, dtype = shape_of(op.outputs[0]), op.outputs[0].dtype
        inner = left.shape[-1]
        left = self._reshape(op, left, (left.size // inner, inner))
        right = self._reshape(op, right, (inner, right.size // inner))
        full = (left.shape[0], right.shape[1])
        if not right.in_memory:
            right = self._map(op, [right], right.shape)
        if left.strides[0] == 0:
            left = left.sliced(0, 0, 1)
        if inner == 1:
            product = self._terms(op, left, right, full)
        else:
            product = allocate((left.shape[0], right.shape[1]), dtype)
            self.nodes.append(Matmul((left, right), (product,), op))
        return self._reshape(op, product.broadcast(full), shape)

    def _linear(self, op: OpDesc, rows: View, weight: View, bias: View | None = None) -> View:
        product = self._matmul(op, rows, weight.permuted((1, 0)))
        if bias is None:
            return product
        return self._map(op, [product, bias], product.shape, "add", product.dtype)

    MOVEMENTS: ClassVar[dict[str, Callable[..., View]]] = {
        "cast": _cast,
        "cat": _cat,
        "clone": _cast,
        "full": _full,
        "iota": _iota,
        "slice_scatter": _slice_scatter,
        "sum_to_shape": _sum_to_shape,
    }
    PRODUCTS: ClassVar[dict[str, Callable[..., View]]] = {"linear": _linear, "matmul": _matmul}
    PICKS: ClassVar[dict[str, Callable[..., View]]] = {
        "gather": _gather,
        "scatter_add": _scatter_add,
    }
    _HANDLERS = MOVEMENTS | PRODUCTS | PICKS


def _transposed(view: View) -> View:
    *batch, rows, columns = range(len(view.shape))
    return view.permuted((*batch, columns, rows))


def _varied_shape(views: list[View]) -> Sizes:
    """The first view's shape, with 1 for each axis along which none of the views varies."""
    columns = zip(*[view.strides for view in views], strict=True)
    return tuple([n if any(s) else 1 for n, s in zip(views[0].shape, columns, strict=True)])


def as_loops(node: Matmul) -> list[Node]:
    """A product as a multiplication and a sum, for one that is too small for anything better."""
    left, right = node.inputs
    shape = (*left.shape, right.shape[1])
    output = node.output
    terms = allocate(shape, output.dtype)
    factors = (left._replace(shape=shape, strides=(*left.strides, 0)), right.broadcast(shape))
    total = output._replace(shape=shape, strides=(output.strides[0], 0, output.strides[1]))
    return [
        Map(factors, (terms,), node.op, "mul", output.dtype),
        Reduce((terms,), (total,), node.op, "add"),
    ]
