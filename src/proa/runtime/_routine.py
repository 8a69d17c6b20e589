"""Runs a program whose course or shapes depend on its data.

It is cut into stages, each planned like a program of its own, around the ops that the runtime
carries out itself. Their blocks are routines in turn.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

from proa import _C, ir
from proa._C import Tensor
from proa.ir import Block, OpDesc, Program, Value
from proa.rules.dtypes import bool_
from proa.runtime import _stacks
from proa.runtime._devices import STORED, Mirrored, on_host
from proa.runtime._planner import Planner
from proa.runtime._staging import Stage, staged

Sizes: TypeAlias = dict[str, int]  # the value of each symbol, as last bound in this run
_Step: TypeAlias = Callable[[Sequence[Any], Sizes], Sequence[Any]]
_Reader: TypeAlias = Callable[[list[Any]], Sequence[Any]]
_Bindings: TypeAlias = list[tuple[str, int, int]]  # a symbol, and the value and dim that have it


class Policy(NamedTuple):
    make_planner: Callable[[Program, bool], Planner]  # is told if the stage ends the program
    is_step: Callable[[OpDesc], bool]  # tells the ops that no backend takes
    has_device: bool


class Routine:
    """A run keeps its values in a list: the inputs, the constants, then each step's outputs."""

    def __init__(self, block: Block, constants: Mapping[Value, Tensor], policy: Policy) -> None:
        """`constants` may hold inputs too."""
        self.planners: list[Planner] = []
        self._tensors, self._policy = constants, policy
        self._bindings = _bindings(block.inputs)
        own = [value for value in constants if value not in block.inputs]
        self._constants = [constants[value] for value in own]
        places = {value: place for place, value in enumerate([*block.inputs, *own])}
        count = len(places)
        parts, outputs = staged(block, constants, policy.is_step)
        self._steps: list[tuple[_Step, _Reader]] = []
        for part in parts:
            is_last = part is parts[-1] and isinstance(block, Program)
            step = self._stage(part, is_last) if isinstance(part, Stage) else self._op(part)
            self._steps.append((step, _reader([places[value] for value in part.operands])))
            places.update((value, count + i) for i, value in enumerate(part.outputs))
            count += len(part.outputs)
        self._outputs = _reader([places[value] for value in outputs])

    def run(self, inputs: Sequence[Any], sizes: Sizes) -> Sequence[Any]:
        for name, position, dim in self._bindings:
            sizes[name] = inputs[position].shape[dim]
        values = [*inputs, *self._constants]
        for step, read in self._steps:
            values += step(read(values), sizes)
        return self._outputs(values)

    def _stage(self, stage: Stage, is_last: bool) -> _Step:
        planner, symbols = self._policy.make_planner(stage.program, is_last), stage.symbols
        self.planners.append(planner)

        def run_stage(inputs: Sequence[Any], sizes: Sizes) -> Sequence[Any]:
            if symbols:
                inputs = [*inputs, *[_C.empty((sizes[name], 0), bool_) for name in symbols]]
            results = planner.run(inputs)
            return planner.execute(inputs) if results is None else results

        return run_stage

    def _op(self, op: OpDesc) -> _Step:
        step, bindings = self._action(op), _bindings(op.outputs)

        def run_and_bind(inputs: Sequence[Any], sizes: Sizes) -> Sequence[Any]:
            outputs = step(inputs, sizes)
            for name, position, dim in bindings:
                sizes[name] = outputs[position].shape[dim]
            return outputs

        return run_and_bind if bindings else step

    def _action(self, op: OpDesc) -> _Step:
        match op.type:
            case "cond":
                taken, other = (self._inner(op, block, 0).run for block in op.blocks)
                return lambda xs, sizes: (taken if on_host(xs[0]) else other)(xs[1:], sizes)
            case "while":
                count = len(op.outputs)
                return _loop(self._inner(op, op.blocks[0], count), count, self._policy.has_device)
            case "push":
                return lambda inputs, _: [_stacks.push(*inputs)]
            case "pop":
                entry = op.outputs[1]
                return lambda inputs, sizes: _stacks.pop(inputs[0], entry, sizes)
            case "stack_sum":
                return lambda inputs, _: [_stacks.total(inputs)]
            case "collective":
                action, token = op.descriptor.action, _C.ops.full((), 0, op.outputs[0].dtype)
                return lambda inputs, _: [token, action(on_host(inputs[1]))]
        return lambda inputs, _: [_with_size(on_host(inputs[0]).item(), op)]

    def _inner(self, op: OpDesc, block: Block, carried: int) -> Routine:
        pairs = list(zip(block.inputs, op.operands[1:], strict=True))[carried:]
        constants = {own: self._tensors[outer] for own, outer in pairs if outer in self._tensors}
        routine = Routine(block, constants, self._policy)
        self.planners += routine.planners
        return routine


def _reader(places: list[int]) -> _Reader:
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


def _loop(body: Routine, count: int, has_device: bool) -> _Step:
    run_body = body.run

    # Each turn passes through the interpreter, which is where Ctrl-C gets its chance.
    def run_loop(inputs: Sequence[Any], sizes: Sizes) -> Sequence[Any]:
        goes_on, *arguments = inputs
        if has_device:
            fixed = arguments[count:]
            arguments[count:] = [Mirrored(x) if isinstance(x, STORED) else x for x in fixed]
        while on_host(goes_on):
            goes_on, *arguments[:count] = run_body(arguments, sizes)
        return arguments[:count]

    return run_loop


def _with_size(size: int, op: OpDesc) -> Tensor:
    if size < 0:
        place = f"\n  at {op.source}" if op.source else ""
        raise ValueError(f"a tensor that is used as a size holds {size}, which is negative{place}")
    return _C.empty((size, 0), bool_)


def _bindings(values: Sequence[Value]) -> _Bindings:
    return [
        (size.name, position, dim)
        for position, value in enumerate(values)
        for dim, size in enumerate(value.shape)
        if isinstance(size, ir.SymbolicSize) and size.name
    ]
