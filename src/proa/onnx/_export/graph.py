"""A builder that answers each op with ONNX nodes.

An op's form may add nodes, and may call other ops, which are translated in turn. An op whose form
declines it, or that has none, becomes its composite.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from typing import Any, TypeVar

import numpy as np
import onnx
import onnx_ir

from proa import _C, _C_ops, ir
from proa.ir import OPS, BaseDescriptor, Block, OpDesc, Shape, Size, TensorType, Value, ops
from proa.ir._sizes import expression_of
from proa.onnx._values import array_of, code_of
from proa.rules.dtypes import DType, compute_dtype, float64, int32, int64
from proa.rules.types import Type
from proa.transforms._rewriter import emit_parts

F = TypeVar("F", bound=Callable[..., Any])

REFUSED = "Refused"  # the type of a node that stands for an op without a form
# Each takes the graph, the op, and the rule's arguments. It gives the results, or None to decline.
FORMS: dict[str, Callable[..., Any]] = {}


def form(*op_types: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        FORMS.update(dict.fromkeys(op_types, function))
        return function

    return register


class Refusal(Exception):
    """Why an op cannot be written. It counts only if the model turns out to need the op."""


def working_dtype(dtype: DType) -> DType:
    """ONNX Runtime has most ops only for the dtypes of 32 and 64 bits."""
    return compute_dtype(dtype) if dtype.is_floating_point else max(dtype, int32)


def element_dtype(dtype: DType) -> DType:
    """A stack is a sequence, whose dtype holds any of its entries exactly."""
    if not ir.is_stack(TensorType((), dtype)):
        return dtype
    return float64 if dtype.is_floating_point else int64


class Graph(ir.Builder):
    def __init__(self, opset: int) -> None:
        super().__init__(Block())
        self.opset = opset
        self.nodes: list[onnx_ir.Node] = []
        self.constants: dict[tuple[Any, ...], onnx_ir.Node] = {}  # which go before all others
        self.wires: dict[Value, onnx_ir.Value] = {}
        self.known: dict[Value, _C.Tensor] = {}  # the program's constants
        # Cheaper ways to a `slice` along dim 0, by its input and bounds.
        self.rows: dict[tuple[onnx_ir.Value, Size, Size], Value] = {}
        self.repeats_blocks = False  # as their gradients do
        self.depth = 0
        self._symbols: ChainMap[str, tuple[Value, int]] = ChainMap()
        self._sizes: dict[Size, Value] = {}

    def add(
        self,
        inputs: tuple[Value | None, ...],
        descriptor: BaseDescriptor,
        types: Sequence[TensorType],
        blocks: tuple[Block, ...] = (),
    ) -> tuple[Value, ...]:
        outputs = tuple([Value(*type_) for type_ in types])
        op = OpDesc(descriptor.op_type, inputs, outputs, descriptor, self.source, blocks)
        try:
            results = self._translated(op)
        except Refusal as refusal:
            place = f", at {op.source}" if op.source else ""
            results = self.node_of(REFUSED, op.operands, types, why=f"{op.type}{refusal}{place}")
        for output, result in zip(outputs, results, strict=True):
            output.producer = op
            self.wires[output] = self.wire(self.cast(result, output.dtype))
        if op.type in ir.RUNTIME_OPS:
            self.bind(outputs, only_fresh=True)
        return outputs

    def _translated(self, op: OpDesc) -> Sequence[Value]:
        info = OPS.get(op.type)
        if info and op.type != "cast":
            op = self._promoted(op, info)
        arguments = info.bind(op.inputs, op.descriptor) if info else op.inputs
        results = FORMS[op.type](self, op, *arguments) if op.type in FORMS else None
        if results is not None:
            return [results] if isinstance(results, Value) else results
        if info is None or info.is_primitive:
            raise Refusal("")
        try:
            return emit_parts(op.inputs, op.descriptor, [value.type for value in op.outputs])
        except TypeError:
            if ir.symbols_of(op):  # the composite loops over a size
                raise Refusal(" with dynamic sizes") from None
            raise

    def _promoted(self, op: OpDesc, info: ir.OpInfo) -> OpDesc:
        """The op on the dtypes that its kernel computes in, so without 16-bit floats."""
        inputs = [x and (x if x.weak else self.cast(x, compute_dtype(x.dtype))) for x in op.inputs]
        if info.promote:
            dtype = info.promote(*op.inputs) if info.kind == "predicate" else op.outputs[0].dtype
            kinds = [kind for _, kind in info.arguments if kind.is_input]
            inputs = [
                x if kind is Type.MASK else self.cast(x, compute_dtype(dtype))
                for x, kind in zip(op.operands, kinds, strict=True)
            ]
        outputs = tuple([Value(x.shape, compute_dtype(x.dtype)) for x in op.outputs])
        return replace(op, inputs=tuple(inputs), outputs=outputs)

    # Nodes

    def has(self, op_type: str, attribute: str | None = None) -> bool:
        if not onnx.defs.has(op_type, self.opset):
            return False
        return (
            attribute is None or attribute in onnx.defs.get_schema(op_type, self.opset).attributes
        )

    def node(self, op_type: str, inputs: Sequence[Value | None], like: Any, **named: Any) -> Value:
        """A node with one result, which has the shape and dtype of `like`."""
        return self.node_of(op_type, inputs, [TensorType(like.shape, like.dtype)], **named)[0]

    def node_of(
        self,
        op_type: str,
        inputs: Sequence[Value | None],
        types: Sequence[TensorType],
        **attributes: Any,
    ) -> list[Value]:
        if op_type != REFUSED and not all(self.has(op_type, x) for x in (None, *attributes)):
            raise Refusal(f" in opset {self.opset}")
        if ir.symbols_in(list(attributes.values())):
            raise Refusal(" with a parameter that depends on a dynamic size")
        wires = [None if value is None else self.wire(value) for value in inputs]
        self.nodes.append(node := onnx_ir.node(op_type, wires, attributes, num_outputs=len(types)))
        outputs = [Value(*type_) for type_ in types]
        self.wires.update(zip(outputs, node.outputs, strict=True))
        return outputs

    def apply(self, op_type: str, *operands: Value, like: Any = None, **attributes: Any) -> Value:
        """A node on operands of one dtype, which is widened where ONNX Runtime lacks it."""
        like, wide = like or operands[0], [self.widened(value) for value in operands]
        dtype = wide[0].dtype if like.dtype is operands[0].dtype else like.dtype
        result = self.node(op_type, wide, TensorType(like.shape, dtype), **attributes)
        return self.cast(result, like.dtype)

    def widened(self, value: Value) -> Value:
        return self.cast(value, working_dtype(value.dtype))

    def cast(self, value: Value, dtype: DType) -> Value:
        if value.dtype is dtype and not value.weak:
            return value
        if isinstance(value.number, int | float):
            return ir.literal(_array_of_literal(value, dtype).item(), dtype)
        return self.node("Cast", [value], TensorType(value.shape, dtype), to=int(code_of(dtype)))

    def wire(self, value: Value) -> onnx_ir.Value:
        if isinstance(value.number, ir.SymbolicSize):
            return self.wire(self.cast(ops.reshape(self.size(value.number), ()), value.dtype))
        if value.number is not None:
            return self.wire(self.constant(_array_of_literal(value, value.dtype), value.dtype))
        return self.wires[value]

    def constant(self, elements: Any, dtype: DType = int64) -> Value:
        array = np.asarray(elements, dtype.name)
        key = (dtype, array.shape, array.tobytes())
        if key not in self.constants:
            self.constants[key] = onnx_ir.node("Constant", [], {"value": onnx_ir.Tensor(array)})
        value = Value(array.shape, dtype)
        self.wires[value] = self.constants[key].outputs[0]
        return value

    # Sizes

    def bind(self, values: Sequence[Value], only_fresh: bool = False) -> None:
        """From here on, these values give the symbols in their shapes."""
        for value in values[::-1]:
            for axis, size in enumerate(value.shape):
                is_symbol = isinstance(size, ir.SymbolicSize) and size.name
                if is_symbol and (ir.fresh_names((size,)) or not only_fresh):
                    self._symbols[is_symbol] = value, axis
                    self._sizes = {}

    def size(self, size: Size) -> Value:
        """As an int64 vector of one element."""
        if isinstance(size, int):
            return self.constant([size])
        if size not in self._sizes:
            self._sizes[size] = self._computed(size)
        return self._sizes[size]

    def _computed(self, size: ir.SymbolicSize) -> Value:
        if size.name:
            value, axis = self._symbols[size.name]
            shape = self.node("Shape", [value], TensorType((value.ndim,), int64))
            return self.node("Gather", [shape, self.constant([axis])], TensorType((1,), int64))
        function, operands = expression_of(size)
        total, *others = map(self.size, operands)
        if function == "positive_part":
            return ops.maximum(total, 0)
        for other in others:
            if function == "broadcast":
                total = ops.where(ops.eq(total, 1), other, total)
            elif function == "floor_divide" and operands[0] >= 0 and operands[1] > 0:
                total = self.apply("Div", total, other)
            else:
                arithmetic = {"sum": ops.add, "product": ops.mul, "floor_divide": ops.floor_divide}
                total = arithmetic[function](total, other)
        return total

    def sizes(self, sizes: Shape) -> Value:
        """As an int64 vector."""
        parts: list[Value] = []
        for is_known, run in groupby(sizes, lambda size: isinstance(size, int)):
            listed = list(run)
            parts += [self.constant(listed)] if is_known else map(self.size, listed)
        if len(parts) < 2:
            return parts[0] if parts else self.constant([])
        return self.node("Concat", parts, TensorType((len(sizes),), int64), axis=0)

    # Subgraphs

    def subgraph(
        self, types: Sequence[TensorType], body: Callable[..., Sequence[Value]]
    ) -> onnx_ir.Graph:
        """`body` takes a value of each type, and gives the outputs."""
        inputs = [Value(*type_) for type_ in types]
        self.wires.update((value, typed(onnx_ir.Value(), value)) for value in inputs)
        with self._scope() as nodes:
            self.bind(inputs, only_fresh=True)
            outputs = [typed(self.wire(x), x) for x in map(self.passed_on, body(*inputs))]
        return onnx_ir.Graph([self.wires[x] for x in inputs], outputs, nodes=nodes, name="block")

    def passed_on(self, value: Value) -> Value:
        """A graph's output must be a value of its own."""
        return self.node("Identity", [value], value)

    @contextmanager
    def _scope(self) -> Iterator[list[onnx_ir.Node]]:
        outer = self.nodes, self._symbols, self._sizes, self.depth
        self.nodes, self._symbols, self._sizes = [], self._symbols.new_child(), {}
        self.depth += 1
        try:
            yield self.nodes
        finally:
            self.nodes, self._symbols, self._sizes, self.depth = outer


def typed(wire: onnx_ir.Value, like: Value, labels: dict[Size, str] | None = None) -> onnx_ir.Value:
    """Declares a graph's input or output. A symbolic size without a label is left unknown."""
    wire.type = onnx_ir.TensorType(code_of(element_dtype(like.dtype)))
    if ir.is_stack(like):
        wire.type = onnx_ir.SequenceType(wire.type)
    else:
        sizes = [x if isinstance(x, int) else (labels or {}).get(x) for x in like.shape]
        wire.shape = onnx_ir.Shape(sizes)
    return wire


def _array_of_literal(value: Value, dtype: DType) -> Any:
    """Rounded or wrapped by the kernel that eager mode would use."""
    assert isinstance(value.number, int | float)
    number = _C_ops.full((), value.number, ir.literal(value.number).dtype)
    return array_of(_C_ops.cast(_C_ops.cast(number, value.dtype), dtype))
