"""Prints a run of ops as one StableHLO module."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from proa.backends.xla._arrays import Array, full, where, wrap
from proa.backends.xla._faults import Check, Status
from proa.backends.xla._jaxlib import elements_of
from proa.backends.xla._lowerings import LOWERINGS, Site
from proa.backends.xla._operations import branch, loop
from proa.backends.xla._scalars import cast
from proa.backends.xla._text import Frozen, Function, Type
from proa.ir import (
    CONTROL_FLOW,
    OPS,
    Block,
    Builder,
    OpDesc,
    SymbolicSize,
    Value,
    emit_composite,
    literal,
)
from proa.runtime._constants import StageConstants

Scope: TypeAlias = dict[Value, Array]


class Module(NamedTuple):
    """It takes the inputs and then `constants`.

    It gives the outputs, the updated inputs, and the status word if there are `checks`.
    """

    text: str
    constants: Sequence[Frozen]  # whose keys are the program's values
    checks: Sequence[Check]


def why_not(op: OpDesc) -> str | None:
    if op.type in CONTROL_FLOW:
        reasons = (why_not(part) for block in op.blocks for part in block.ops)
        return next(filter(None, reasons), None)
    if op.type in LOWERINGS or (op.type in OPS and not OPS[op.type].is_primitive):
        return None
    return f"StableHLO cannot express {op.type}"


def print_module(
    block: Block,
    updates: Mapping[int, Value],
    constants: StageConstants | None,
    platform: str,
) -> Module:
    printer, inputs, outputs = _Printer(constants, platform), block.inputs, block.outputs
    function, status = printer.function, printer.status
    scope = {value: wrap(function, function.parameter(type_of(value))) for value in inputs}
    uses = Counter(updates.values())
    targets = {value: position for position, value in updates.items() if uses[value] == 1}
    guarded: dict[int, int] = {}  # for an input's position, the checks that its update has heeded

    def unless_faulty(position: int) -> Array:
        new = printer.read(updates[position], scope)
        if guarded.get(position, 0) == len(status.checks):
            return new
        guarded[position] = len(status.checks)
        return where(status.is_clear, new, scope[inputs[position]])

    for op in block.ops:
        printer.print(op, scope)
        # Later ops read what will be stored. Otherwise XLA would compute it again for them from
        # the input, which it would then have to copy before updating it.
        scope.update({x: unless_faulty(targets[x]) for x in op.outputs if x in targets})
    results = [printer.read(value, scope) for value in outputs]
    reused = {position: len(outputs) + i for i, position in enumerate(updates)}
    results += map(unless_faulty, updates)
    if status.checks:
        results.append(status.packed())
    text = function.module([result.stored() for result in results], reused)
    return Module(text, list(function.constants.values()), status.checks)


def type_of(value: Value) -> Type:
    shape: Any = value.shape
    return shape, value.dtype


class _Printer:
    def __init__(self, constants: StageConstants | None, platform: str) -> None:
        self.function = Function()
        self.status = Status(self.function)
        self._constants, self._platform = constants, platform

    def read(self, value: Value, scope: Scope) -> Array:
        if value in scope:
            return scope[value]
        if value.number is None:
            return self._constant(value)
        assert not isinstance(value.number, SymbolicSize)
        return cast(full(self.function, value.number, literal(value.number).dtype), value.dtype)

    def print(self, op: OpDesc, scope: Scope, blamed: OpDesc | None = None) -> None:
        inputs = [None if value is None else self.read(value, scope) for value in op.inputs]
        if op.type in CONTROL_FLOW:
            run = self._cond if op.type == "cond" else self._while
            results = run(op, *filter(None, inputs))
        else:
            results = self._rule(op, inputs, scope, blamed or op)
        for position, value in enumerate(op.outputs):
            shape, dtype = type_of(value)
            if 0 in shape:
                scope[value] = full(self.function, 0, dtype, shape)
            else:
                scope[value] = cast(results[position], dtype).expanded(shape)

    def _rule(
        self, op: OpDesc, inputs: Sequence[Any], scope: Scope, blamed: OpDesc
    ) -> Sequence[Array]:
        lowering = LOWERINGS.get(op.type)
        if lowering is not None:
            if not lowering.checks_inputs and all(0 in value.shape for value in op.outputs):
                return ()
            formula = functools.partial(self._formula, blamed)
            site = Site(op, blamed, self.function, self.status, self._platform, formula)
            results = lowering.print(site, *OPS[op.type].bind(inputs, op.descriptor))
            if results is not None:
                return [results] if isinstance(results, Array) else results
        return self._traced(lambda: emit_composite(op.inputs, op.descriptor), scope, blamed)

    def _formula(self, blamed: OpDesc, helper: Callable[..., Any], *arguments: Any) -> list[Array]:
        values = [Value(x.shape, x.dtype) if isinstance(x, Array) else x for x in arguments]
        scope = {v: x for v, x in zip(values, arguments, strict=True) if isinstance(x, Array)}
        return self._traced(lambda: helper(*values), scope, blamed)

    def _traced(self, emit: Callable[[], Any], scope: Scope, blamed: OpDesc) -> list[Array]:
        with Builder(Block()) as builder:
            results = emit()
        results = results if isinstance(results, tuple) else (results,)
        for part in builder.block.ops:
            self.print(part, scope, blamed)
        return [self.read(value, scope) for value in results]

    def _block(self, block: Block, inputs: Sequence[Array], word: Sequence[Array]) -> list[Array]:
        """The block's outputs, and then the status word."""
        scope = dict(zip(block.inputs, inputs, strict=True))
        self.status.word = list(word)
        for op in block.ops:
            self.print(op, scope)
        return [*[self.read(value, scope) for value in block.outputs], *self.status.word]

    def _cond(self, op: OpDesc, condition: Array, *inputs: Array) -> Sequence[Array]:
        word = self.status.word
        sides = [functools.partial(self._block, block, inputs, word) for block in op.blocks]
        results = branch(condition, *sides)
        self.status.word = results[len(op.outputs) :]
        return results

    def _while(self, op: OpDesc, *inputs: Array) -> Sequence[Array]:
        """A fault ends the loop, which might not end by itself on the values that follow one."""
        count = 1 + len(op.outputs)

        def turn(*state: Array) -> list[Array]:
            return self._block(op.blocks[0], [*state[1:count], *inputs[count:]], state[count:])

        start = [*inputs[:count], *self.status.word]
        results = loop(start, lambda *state: state[0] & state[count].equals(0), turn)
        self.status.word = results[count:]
        return results[1:]

    def _constant(self, value: Value) -> Array:
        """One number goes in the text. More are a buffer, which is uploaded once."""
        assert self._constants is not None
        (shape, dtype), elements = type_of(value), elements_of(self._constants.tensor(value))
        if 0 in shape:
            return full(self.function, 0, dtype, shape)
        if math.prod(shape) == 1:
            return full(self.function, elements.item(), dtype, shape)
        array = wrap(self.function, self.function.frozen(Frozen(value), (shape, dtype)))
        if dtype.is_floating_point:
            return array
        return array.within(elements.min().item(), elements.max().item())
