"""Builds a program from plain data that nobody vouches for.

Kernels trust their operands, so the types of a rule's results are inferred and never read. Faults
are raised as Python's ordinary errors, which the caller reports as damage.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from proa._C import Tensor
from proa.ir import _control
from proa.ir._builder import Builder
from proa.ir._custom import Backward, CustomGradientDescriptor
from proa.ir._descriptor import BaseDescriptor, CallDescriptor, GradDescriptor
from proa.ir._file.plain import (
    MOST_OPS,
    check_amount,
    check_depth,
    earlier,
    exactly,
    float_from_data,
)
from proa.ir._file.sizes import SizeTable, checked_shape
from proa.ir._op_info import OPS, OpInfo
from proa.ir._program import Block, Number, Program, SourceLine, TensorType, Value, literal
from proa.ir._sizes import SymbolicSize, fresh_names, may_equal, symbols_in
from proa.ir._verify import takes_default_dtype, verify
from proa.rules import dtypes
from proa.rules.types import Type
from proa.serialization import NewerFormatError

_WITHOUT_PARAMETERS = {
    kind.op_type: kind
    for kind in (
        _control.CondDescriptor,
        _control.WhileDescriptor,
        _control.PushDescriptor,
        _control.PopDescriptor,
        _control.StackSumDescriptor,
        _control.SizeFromDescriptor,
    )
}
_STACKS = {dtype.name: dtype for dtype in (_control.FLOAT_STACK, _control.INT_STACK)}
_TAKING_STACKS = _control.CONTROL_FLOW | _control.STACK_OPS | {"call", "grad"}


class ProgramReader:
    def __init__(self, data: Any, tensors: Mapping[str, Tensor]) -> None:
        self._data, self._tensors = data, tensors
        self._sizes = SizeTable(data["sizes"])
        self._lines = [
            SourceLine(exactly(str, file), exactly(int, line), exactly(str, function))
            for file, line, function in data["lines"]
        ]
        self._symbols: set[str] = set()  # those that have a value so far
        self._count = 0

    def read(self) -> Program:
        data, program = self._data, Program()
        for name in exactly(list, data["constants"]):
            tensor = self._tensors[name]
            program.constants[Value(tuple(tensor.shape), tensor.dtype)] = tensor.detach()
        program.inputs = list(map(self._typed, exactly(list, data["inputs"])))
        for size in (size for value in program.inputs for size in value.shape):
            if isinstance(size, SymbolicSize):
                if size.name is None or fresh_names((size,)):
                    raise ValueError(f"an input has the size {size!r:.200}, which is no symbol")
                self._symbols.add(size.name)
        values = self._fill(program, data, [*program.inputs, *program.constants], 0)
        for target, value in exactly(list, data["write_backs"]):
            program.write_backs[earlier(values, target, "value")] = self._operand(value, values)
        if any(map(_control.is_stack, [*program.inputs, *program.results])):
            raise ValueError("an input or a result is no tensor")
        verify(program)
        return program

    def _fill(self, block: Block, data: Any, values: list[Value], depth: int) -> list[Value]:
        check_depth(depth, "blocks")
        builder = Builder(block)
        self._count += len(exactly(list, data["ops"]))
        check_amount(self._count, MOST_OPS, "ops")
        for op in data["ops"]:
            builder.source = earlier(self._lines, op["line"], "line") if "line" in op else None
            if info := OPS.get(exactly(str, op["op"])):
                values += self._add_rule(builder, info, op, values)
            else:
                values += self._add_other(builder, op, values, depth)
        block.outputs = [self._operand(x, values) for x in exactly(list, data["outputs"])]
        return values

    def _inner(self, block: Block, data: Any, depth: int) -> Block:
        block.inputs = list(map(self._typed, exactly(list, data["inputs"])))
        self._define(block.inputs)
        self._fill(block, data, list(block.inputs), depth + 1)
        return block

    def _add_rule(
        self, builder: Builder, info: OpInfo, op: Any, values: list[Value]
    ) -> tuple[Value, ...]:
        given = exactly(dict, op["inputs"]) | exactly(dict, op.get("parameters", {}))
        if unknown := given.keys() - dict(info.arguments).keys():
            _lacking(f"the argument {min(unknown)!r:.40} of {info.name}")
        inputs: list[Value | None] = []
        parameters = {}
        for name, kind in info.arguments:
            if kind is Type.TENSORS:
                inputs += [self._operand(x, values) for x in exactly(list, given[name])]
            elif kind is Type.OPTIONAL and given.get(name) is None:
                inputs.append(None)
            elif kind.is_input:
                inputs.append(self._operand(given[name], values))
            elif name in given:
                parameters[name] = self._parameter(given[name], kind)
        operands = [value for value in inputs if value is not None]
        if any(map(_control.is_stack, operands)):
            raise ValueError(f"an input of {info.name} is no tensor")
        self._check_defined(list(parameters.values()))
        try:
            descriptor, types = info.infer(*info.bind(inputs, info.descriptor(**parameters)))
        except (ValueError, TypeError, IndexError) as error:
            raise ValueError(f"{info.name}: {error}") from None
        if "dtype" in op:
            dtype = dtypes.by_name(op["dtype"])
            is_float = dtype.is_floating_point and types[0].dtype.is_floating_point
            if not (is_float and takes_default_dtype(operands, descriptor)):
                raise ValueError(f"{info.name} gives {types[0].dtype.name}, not {dtype.name}")
            types = (TensorType(types[0].shape, dtype), *types[1:])
        types = tuple([TensorType(checked_shape(shape), dtype) for shape, dtype in types])
        return builder.add(tuple(inputs), descriptor, types)

    def _add_other(
        self, builder: Builder, op: Any, values: list[Value], depth: int
    ) -> tuple[Value, ...]:
        """An op that no rule describes states its types, and `verify` checks them."""
        name, parameters = op["op"], op.get("parameters", {})
        if name not in (*_WITHOUT_PARAMETERS, "grad", "call", "custom_gradient"):
            _lacking(f"the op {name!r:.40}")
        inputs = [self._operand(x, values) for x in exactly(list, op["inputs"])]
        outputs = list(map(self._typed, exactly(list, op["outputs"])))
        if name not in _TAKING_STACKS and any(map(_control.is_stack, inputs)):
            raise ValueError(f"an input of {name} is no tensor")
        blocks = [self._inner(Block(), x, depth) for x in exactly(list, op.get("blocks", []))]
        if name == "grad":
            descriptor: BaseDescriptor = GradDescriptor(_count(parameters["outputs"]))
        elif name == "call":
            descriptor = CallDescriptor(exactly(str, parameters["name"]))
        elif name == "custom_gradient":
            descriptor = self._custom_gradient(parameters, inputs, outputs, depth)
        else:
            descriptor = _WITHOUT_PARAMETERS[name]()
        if name == "size_from" and not fresh_names(outputs[0].shape):
            raise ValueError("size_from defines no size")
        if name in ("grad", "custom_gradient"):
            self._check_defined([value.shape for value in outputs])
        self._define(outputs)
        return builder.add(tuple(inputs), descriptor, [x.type for x in outputs], tuple(blocks))

    def _custom_gradient(
        self, data: Any, inputs: list[Value], outputs: list[Value], depth: int
    ) -> CustomGradientDescriptor:
        results, sources = _count(data["results"]), _count(data["sources"])
        read = [earlier(inputs + outputs, x, "value") for x in exactly(list, data["reads"])]
        if results + sources > len(inputs):
            raise ValueError("a custom gradient has too few inputs")
        name = exactly(str, data["backward"]["name"])
        if "block" in data["backward"]:
            program = Program()
            self._inner(program, data["backward"]["block"], depth)
            verify(program)
            _check_alike(program.inputs, outputs + read)
            _check_alike(program.outputs, inputs[results : results + sources])
            if any(op.type in ("grad", "call") for op in program.walk()):
                raise ValueError("a custom gradient's program is not expanded")
            backward = Backward(name, lambda: program)
        else:
            cause = exactly(str, data["backward"]["error"])

            def fail() -> Program:
                raise RuntimeError(f"the saved program has no gradient through {name}: {cause}")

            backward = Backward(name, fail)
        return CustomGradientDescriptor(results, sources, tuple(data["reads"]), backward)

    def _typed(self, data: Any) -> Value:
        dtype = _STACKS.get(data["dtype"]) or dtypes.by_name(data["dtype"])
        name = exactly(str, data["name"]) if "name" in data else None
        shape = checked_shape(self._sizes.listed(data["shape"]))
        return Value(shape, dtype, name=name, weak=exactly(bool, data.get("weak", False)))

    def _define(self, values: Sequence[Value]) -> None:
        self._symbols.update(*(fresh_names(value.shape) for value in values))
        self._check_defined([value.shape for value in values])

    def _check_defined(self, sizes: list[Any]) -> None:
        if missing := symbols_in(sizes) - self._symbols:
            raise ValueError(f"the size {min(missing):.40} is used before anything gives it")

    def _operand(self, data: Any, values: list[Value]) -> Value:
        if not isinstance(data, dict):
            return earlier(values, data, "value")
        number = self._number(data["number"])
        self._check_defined([number])
        return literal(number, dtypes.by_name(data["dtype"]) if "dtype" in data else None)

    def _number(self, data: Any) -> Number:
        if isinstance(data, dict) and "float" in data:
            return float_from_data(data)
        return data if isinstance(data, bool) else self._sizes.size(data)

    def _parameter(self, data: Any, kind: Type) -> Any:
        match kind:
            case Type.INT:
                return self._sizes.size(data)
            case Type.DIMS:
                return self._sizes.listed(data)
            case Type.FLOAT:
                return float_from_data(data)
            case Type.SCALAR:
                return self._number(data)
            case Type.DTYPE:
                return dtypes.by_name(data)
        return exactly(bool, data) if kind is Type.BOOL else exactly(str, data)


def _count(data: Any) -> int:
    if exactly(int, data) < 0:
        raise ValueError(f"the count {data} is negative")
    return int(data)


def _check_alike(values: Sequence[Value], expected: Sequence[Value]) -> None:
    for value, other in zip(values, expected, strict=True):
        if value.dtype is not other.dtype or not may_equal(value.shape, other.shape):
            raise ValueError(f"a custom gradient's program has {value} in place of {other}")


def _lacking(what: str) -> NoReturn:
    raise NewerFormatError(
        f"the program has {what}, which this release lacks; upgrade Proa, unless it is damaged"
    )
