"""Turns a program into plain data."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from proa._C import Tensor
from proa.ir._custom import Backward
from proa.ir._file.plain import check_depth, float_to_data
from proa.ir._op_info import OPS
from proa.ir._program import Block, OpDesc, Program, SourceLine, Value
from proa.ir._sizes import SymbolicSize, expression_of, fresh_names
from proa.ir._verify import takes_default_dtype
from proa.rules.dtypes import DType
from proa.rules.types import Type

# A backward that applies its own Function again has no end, so it is kept to this order.
_MOST_ORDERS = 4

_Data = dict[str, Any]


class ProgramWriter:
    def __init__(self, store: Callable[[Tensor], str]) -> None:
        """`store` keeps a constant, and gives its name."""
        self._store = store
        self._sizes: dict[SymbolicSize, int] = {}
        self._size_data: list[list[Any]] = []
        self._lines: dict[SourceLine, int] = {}
        self._order = 0

    def write(self, program: Program) -> _Data:
        numbers = _numbered([*program.inputs, *program.constants])
        data = self._block(program, numbers, 0)
        data["constants"] = list(map(self._store, program.constants.values()))
        data["write_backs"] = [
            [numbers[target], self._operand(value, numbers)]
            for target, value in program.write_backs.items()
        ]
        lines = [[os.path.basename(file), line, function] for file, line, function in self._lines]
        return {"sizes": self._size_data, "lines": lines, **data}

    def _block(self, block: Block, numbers: dict[Value, int], depth: int) -> _Data:
        check_depth(depth, "blocks")
        inputs = list(map(self._type, block.inputs))
        listed = []
        for op in block.ops:
            listed.append(self._op(op, numbers, depth))
            numbers.update({x: len(numbers) + i for i, x in enumerate(op.outputs)})
        outputs = [self._operand(value, numbers) for value in block.outputs]
        return {"inputs": inputs, "ops": listed, "outputs": outputs}

    def _inner(self, block: Block, depth: int) -> _Data:
        return self._block(block, _numbered(block.inputs), depth + 1)

    def _type(self, value: Value) -> _Data:
        data = {"dtype": value.dtype.name, "shape": self._parameter(value.shape)}
        data |= {"name": value.name} if value.name and not value.producer else {}
        return data | ({"weak": True} if value.weak else {})

    def _op(self, op: OpDesc, numbers: dict[Value, int], depth: int) -> _Data:
        operands = [value and self._operand(value, numbers) for value in op.inputs]
        data: _Data = {"op": op.type, "inputs": operands}
        if info := OPS.get(op.type):
            kinds = {name: kind for name, kind in info.arguments if kind.is_input}
            is_list = Type.TENSORS in kinds.values()
            data["inputs"] = dict(zip(kinds, [operands] if is_list else operands, strict=True))
            dtype = op.outputs[0].dtype
            if dtype.is_floating_point and takes_default_dtype(op.operands, op.descriptor):
                data["dtype"] = dtype.name
        else:
            data["outputs"] = list(map(self._type, op.outputs))
        if op.descriptor.fields:
            data["parameters"] = {
                name: self._backward(x, depth) if isinstance(x, Backward) else self._parameter(x)
                for name, x in zip(op.descriptor.fields, op.descriptor.values(), strict=True)
            }
        if op.blocks:
            data["blocks"] = [self._inner(block, depth) for block in op.blocks]
        if op.source:
            data["line"] = self._lines.setdefault(op.source, len(self._lines))
        return data

    def _backward(self, backward: Backward, depth: int) -> _Data:
        """As in eager mode, a faulty or missing rule is an error only once it is needed."""
        if self._order == _MOST_ORDERS:
            return {"name": backward.name, "error": f"it was saved up to order {_MOST_ORDERS}"}
        try:
            program = backward.program
        except Exception as error:
            return {"name": backward.name, "error": str(error)}
        self._order += 1
        block = self._inner(program, depth)
        self._order -= 1
        return {"name": backward.name, "block": block}

    def _operand(self, value: Value, numbers: dict[Value, int]) -> int | _Data:
        if value.number is None:
            return numbers[value]
        data = {"number": self._parameter(value.number)}
        return data if value.weak else data | {"dtype": value.dtype.name}

    def _parameter(self, item: Any) -> Any:
        match item:
            case tuple():
                return list(map(self._parameter, item))
            case float():
                return float_to_data(item)
            case DType():
                return item.name
            case SymbolicSize():
                return {"size": self._size(item)}
        return item

    def _size(self, size: SymbolicSize) -> int:
        if size not in self._sizes:
            if fresh_names((size,)):
                data: list[Any] = ["fresh"]
            elif size.name:
                data = ["symbol", size.name]
            else:
                function, operands = expression_of(size)
                data = [function, *self._parameter(operands)]
            self._sizes[size] = len(self._size_data)
            self._size_data.append(data)
        return self._sizes[size]


def _numbered(values: list[Value]) -> dict[Value, int]:
    return {value: number for number, value in enumerate(values)}
