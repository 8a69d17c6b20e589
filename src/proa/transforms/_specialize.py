"""Binds a program's symbolic sizes."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from proa import ir
from proa._errors import ShapeError
from proa.ir import OPS, BaseDescriptor, OpDesc, Program, SymbolicSize, TensorType, Value
from proa.transforms._expand import expand_gradients
from proa.transforms._fitting import summed_to
from proa.transforms._rewriter import Rewriter, is_expanded, program_pass


@program_pass
def specialize(program: Program, input_shapes: Sequence[tuple[int, ...]]) -> Program:
    """The program for inputs of these shapes, with every op's checks run again on real sizes.

    Fresh symbols stay. So do the checks inside blocks, which only count if the block runs.
    """
    if len(input_shapes) != len(program.inputs):
        raise ValueError(
            f"the program has {len(program.inputs)} inputs, but got {len(input_shapes)} shapes"
        )
    program = program if is_expanded(program) else expand_gradients(program)
    return _Specializer(program, [tuple(shape) for shape in input_shapes]).run()


def size_checks(program: Program) -> Program:
    """For `check_sizes`: one op of each kind that has symbols, such as those of a single layer."""
    kinds: dict[Hashable, OpDesc] = {}
    for op in program.ops:
        operands = [x and (x.shape, x.dtype, x.weak, x.number) for x in op.inputs]
        kinds.setdefault((op.descriptor, *operands) if op.type in OPS else op, op)
    return Program(program.inputs, [op for op in kinds.values() if ir.symbols_of(op)])


def check_sizes(program: Program, input_shapes: Sequence[tuple[int, ...]]) -> None:
    """Runs the checks of a program as it was written: rewriting an op leaves its checks behind."""
    specializer = _Specializer(program, [tuple(shape) for shape in input_shapes])
    for op in program.ops:
        if op.type in OPS:
            specializer.infer(op, tuple(x and specializer.stand_in(x) for x in op.inputs))


class _Specializer(Rewriter):
    def __init__(self, old: Program, shapes: list[tuple[int, ...]]) -> None:
        super().__init__(old)
        self._sizes: dict[str, int] = {}
        self._evaluated: dict[SymbolicSize, ir.Size] = {}
        self._fresh = {
            name
            for op in old.walk()
            if op.type in ir.RUNTIME_OPS
            for value in (*op.outputs, *(x for block in op.blocks for x in block.inputs))
            for name in ir.fresh_names(value.shape)
        }
        self._depth = 0
        for value, shape in zip(old.inputs, shapes, strict=True):
            for declared, size in zip(value.shape, shape, strict=False):
                if isinstance(declared, SymbolicSize) and declared.name is not None:
                    self._sizes.setdefault(declared.name, size)
        self.new.inputs = list(map(self._bind_input, range(len(shapes)), old.inputs, shapes))
        self.replacements.update(zip(old.inputs, self.new.inputs, strict=True))

    def _bind_input(self, position: int, value: Value, shape: tuple[int, ...]) -> Value:
        expected = self._bound(value.shape) if value.ndim == len(shape) else value.shape
        if shape != expected:
            name = position if value.name is None else repr(value.name)
            here = "" if expected == value.shape else f", which is {expected} here"
            raise ShapeError(f"input {name} has shape {shape}, but must have {value.shape}{here}")
        return Value(
            shape, value.dtype, name=value.name, weak=value.weak, requires_grad=value.requires_grad
        )

    def _size(self, size: SymbolicSize) -> ir.Size:
        try:
            if self._fresh and self._fresh & ir.symbols_in(size):
                return ir.substitute(size, self._sizes)
            return ir.evaluate(size, self._sizes)
        except KeyError as error:
            raise ShapeError(f"no input's shape gives the size {error.args[0]!r}") from None
        except ZeroDivisionError:
            raise ShapeError(f"the size {size} divides by zero with {self._sizes}") from None

    def _bound(self, parameter: Any) -> Any:
        if isinstance(parameter, tuple):
            return tuple([x if type(x) is int else self._bound(x) for x in parameter])
        if not isinstance(parameter, SymbolicSize):
            return parameter
        if parameter not in self._evaluated:
            self._evaluated[parameter] = self._size(parameter)
        return self._evaluated[parameter]

    def replacement(self, value: Value) -> Value:
        if isinstance(value.number, SymbolicSize):
            return ir.literal(self._size(value.number), None if value.weak else value.dtype)
        return super().replacement(value)

    def type_of(self, value: Value) -> TensorType:
        return TensorType(self._bound(value.shape), value.dtype)

    @contextmanager
    def opening(self, inputs: Sequence[Value] = ()) -> Iterator[ir.Block]:
        self._depth += 1
        with super().opening(inputs) as block:
            yield block
        self._depth -= 1

    def stand_in(self, value: Value) -> Value:
        if value.number is not None:
            return self.replacement(value)
        return Value(self._bound(value.shape), value.dtype, weak=value.weak)

    def _bound_descriptor(self, op: OpDesc) -> BaseDescriptor:
        bound: BaseDescriptor = type(op.descriptor)(*map(self._bound, op.descriptor.values()))
        return bound

    def infer(
        self, op: OpDesc, inputs: tuple[Value | None, ...]
    ) -> tuple[BaseDescriptor, tuple[TensorType, ...]]:
        info = OPS[op.type]
        try:
            return info.infer(*info.bind(inputs, self._bound_descriptor(op)))
        except (ValueError, IndexError) as error:
            place = f"\n  at {op.source}" if op.source else ""
            raise type(error)(f"{op.type}: {error}{place}") from None

    def rewrite(self, op: OpDesc, inputs: tuple[Value | None, ...]) -> Sequence[Value]:
        if op.type in ir.RUNTIME_OPS:
            return super().rewrite(op, inputs)
        if self._depth:
            types = list(map(self.type_of, op.outputs))
            return self.add(inputs, self._bound_descriptor(op), types)
        descriptor, inferred = self.infer(op, inputs)
        types = [TensorType(t.shape, v.dtype) for t, v in zip(inferred, op.outputs, strict=True)]
        if op.type == "sum_to_shape" and inputs[0] is not None:
            return [summed_to(inputs[0], types[0].shape)]
        return self.add(inputs, descriptor, types)

    def run(self) -> Program:
        program = super().run()
        for target, value in program.write_backs.items():
            if not ir.may_equal(value.shape, target.shape):
                raise ShapeError(
                    f"a result of shape {value.shape} cannot be stored in place in the input"
                    f" {target.name!r} of shape {target.shape}"
                )
        return program
