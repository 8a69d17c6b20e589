"""Answers what eager autograd would know about a program that still holds `grad` ops."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from proa import ir
from proa.ir import OPS, OpDesc, Value, gradient_inputs
from proa.transforms._reverse import GradInputs, reverse_gradients
from proa.transforms._tape import Tape, spread_masks


class Rehearsal:
    """Keeps a private copy of a program in which `grad` ops are expanded as the engine would.

    Only the formulas can tell what a gradient depends on: that of x + b by x does not depend on b.
    The copy grows on demand, so the program may grow too, and what lies behind a `detach` is never
    expanded. A gradient through control flow is taken to depend on all of that op's operands.
    """

    def __init__(self) -> None:
        self._builder = ir.Builder(ir.Block())
        self._tape = Tape(self._builder.block, defers=True)
        self._copies: dict[Value, Value] = {}
        self.freed: set[OpDesc] = set()

    def dependencies(self, values: Sequence[Value], origins: Sequence[Value]) -> list[int]:
        """For each value, a mask with bit i set if its gradient reaches origins[i]."""
        masks: dict[Value, int] = {}
        for bit, origin in enumerate(self._copy(origins)):
            masks[origin] = masks.get(origin, 0) | 1 << bit
        spread_masks(self._path(values, origins), masks, self._tape.carriers)
        return [masks.get(value, 0) for value in self._copy(values)]

    def has_met(self, value: Value) -> bool:
        """Whether the copy has `value`, whose history may then no longer be changed."""
        return value in self._copies

    def free(self, values: Sequence[Value], targets: Sequence[Value]) -> None:
        """Notes a backward pass that does not retain its graph."""
        self.freed.update(self._path(values, targets))

    def freed_op(self, values: Sequence[Value], targets: Sequence[Value]) -> str | None:
        """The type of an op whose saved tensors this backward pass would miss."""
        path = self._path(values, targets) if self.freed else []
        active = {*self._copy(targets), *(output for op in path for output in op.outputs)}
        for op in reversed(path):
            info = OPS.get(op.type)
            if op in self.freed and info and info.gradient:
                wanted = [i for i in gradient_inputs(op) if op.inputs[i] in active]
                if any(info.gradient.saves[info.input_name(i)] for i in wanted):
                    return op.type
        return None

    def _path(self, values: Sequence[Value], targets: Sequence[Value]) -> list[OpDesc]:
        return self._tape.differentiable_between(self._copy(values), set(self._copy(targets)))

    def _copy(self, values: Iterable[Value]) -> list[Value]:
        wanted = list(values)
        pending = list(wanted)
        with self._builder:
            while pending:
                value, op = pending[-1], pending[-1].producer
                if value in self._copies:
                    pending.pop()
                elif op is None:
                    self._copies[value] = value
                elif op.type == "detach":
                    self._copies[value] = Value(value.shape, value.dtype)
                elif missing := [x for x in op.operands if x not in self._copies]:
                    pending += missing
                else:
                    self._copies.update(zip(op.outputs, self._copy_op(op), strict=True))
        return [self._copies[value] for value in wanted]

    def _copy_op(self, op: OpDesc) -> Sequence[Value]:
        if op.type != "grad":
            inputs = tuple([value and self._copies[value] for value in op.inputs])
            types = [value.type for value in op.outputs]
            return self._builder.add(inputs, op.descriptor, types, op.blocks)
        return reverse_gradients(
            self._builder, self._tape, GradInputs.of(op, self._copies.__getitem__)
        )
