"""Fits a program to the sizes of another, so that it can become part of that one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from proa import ir
from proa._errors import ShapeError
from proa.ir import OPS, Backward, Block, OpDesc, Program, Shape, Size, SymbolicSize, Value


def resized(program: Program, input_shapes: Sequence[Shape]) -> Program:
    """A copy for inputs of these shapes, which may be symbolic, with fresh symbols of its own.

    Unlike `specialize`, it keeps `grad` ops and custom gradients. Every op is checked again.
    """
    sizes: dict[str, Size] = {}
    for value, shape in zip(program.inputs, input_shapes, strict=True):
        for declared, size in zip(value.shape, shape, strict=False):
            if isinstance(declared, SymbolicSize) and declared.name:
                sizes.setdefault(declared.name, size)
    resizer = _Resizer(sizes)
    for value, shape in zip(program.inputs, input_shapes, strict=True):
        if not ir.may_equal(resizer.bound(value.shape), shape):
            raise ShapeError(f"input {value.name!r} has shape {shape}, but must have {value.shape}")
    return resizer.program(program, input_shapes)


class _Resizer:
    def __init__(self, sizes: dict[str, Size]) -> None:
        self._sizes = sizes

    def bound(self, item: Any) -> Any:
        if isinstance(item, tuple):
            return tuple(map(self.bound, item))
        if isinstance(item, Backward):
            return Backward(item.name, lambda: self.program(item.program))
        if not isinstance(item, SymbolicSize):
            return item
        for name in ir.symbols_in(item) - self._sizes.keys():
            if ir.fresh_names((ir.symbol(name),)):
                self._sizes[name] = ir.fresh_symbol()
        return ir.substitute(item, self._sizes)

    def program(self, old: Program, shapes: Sequence[Shape] | None = None) -> Program:
        new = Program(constants=dict(old.constants))
        values = self._fill(new, old, shapes)
        new.write_backs = {values[x]: self._value(y, values) for x, y in old.write_backs.items()}
        return new

    def _fill(
        self, new: Block, old: Block, shapes: Sequence[Shape] | None = None
    ) -> dict[Value, Value]:
        shapes = shapes or [self.bound(value.shape) for value in old.inputs]
        new.inputs = [
            Value(shape, x.dtype, name=x.name, weak=x.weak, requires_grad=x.requires_grad)
            for x, shape in zip(old.inputs, shapes, strict=True)
        ]
        values = dict(zip(old.inputs, new.inputs, strict=True))
        builder = ir.Builder(new)
        for op in old.ops:
            builder.source = op.source
            inputs = tuple([x and self._value(x, values) for x in op.inputs])
            values.update(zip(op.outputs, self._add(builder, op, inputs), strict=True))
        new.outputs = [self._value(value, values) for value in old.outputs]
        return values

    def _value(self, value: Value, values: dict[Value, Value]) -> Value:
        if isinstance(value.number, SymbolicSize):
            return ir.literal(self.bound(value.number), None if value.weak else value.dtype)
        return values.get(value, value)

    def _add(
        self, builder: ir.Builder, op: OpDesc, inputs: tuple[Value | None, ...]
    ) -> tuple[Value, ...]:
        descriptor = type(op.descriptor)(*self.bound(op.descriptor.values()))
        if info := OPS.get(op.type):
            try:
                descriptor, inferred = info.infer(*info.bind(inputs, descriptor))
            except (ValueError, IndexError) as error:
                place = f"\n  at {op.source}" if op.source else ""
                raise type(error)(f"{op.type}: {error}{place}") from None
            shapes = [type_.shape for type_ in inferred]
        else:
            shapes = [self.bound(value.shape) for value in op.outputs]
        blocks = tuple([Block() for _ in op.blocks])
        for new, old in zip(blocks, op.blocks, strict=True):
            self._fill(new, old)
        types = [ir.TensorType(shape, x.dtype) for shape, x in zip(shapes, op.outputs, strict=True)]
        return builder.add(inputs, descriptor, types, blocks)
