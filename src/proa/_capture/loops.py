"""Records a `while` op.

The body is first traced as if nothing changed from one iteration to the next. Whatever turns out to
change is then carried, as generally as needed, and the body is traced again until it fits.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from proa import ir
from proa._C import Tensor
from proa._capture import gradients
from proa._capture.aliases import Alias, Memory
from proa._capture.blocks import Trace, appending_to, tracing_block
from proa._capture.branches import as_predicate, keep_effects, roots_first
from proa._capture.histories import Junction, through_loop
from proa._capture.joining import (
    UNDEFINED,
    End,
    Kind,
    aligned,
    as_tensors,
    flattened,
    joined,
    settled,
    zeros_for_grad,
)
from proa._capture.sizes import as_condition
from proa._capture.state import State
from proa._capture.tensors import Traced
from proa.ir import Size, Value, ops

_NAME = "while_loop"


def checked_variables(returned: object, count: int) -> list[Any]:
    if not isinstance(returned, list | tuple) or len(returned) != count:
        found = len(returned) if isinstance(returned, list | tuple) else type(returned).__name__
        raise TypeError(
            f"{_NAME}: body_fn must return a list or tuple of {count} values, but gave {found}"
        )
    return list(returned)


def record_while(
    state: State,
    pred: Any,
    cond_fn: Callable[..., Any],
    body_fn: Callable[..., Any],
    variables: list[Any],
) -> list[Any]:
    """`pred` is what `cond_fn` gave for `variables`."""
    with state.operation(_NAME):
        flag, surely_runs = as_predicate(state, pred), not isinstance(pred, Tensor)
        loop = _Loop(state, variables)
    while True:
        with tracing_block(state, _NAME) as trace:
            with state.operation(_NAME):
                given = loop.enter(trace)
            returned = checked_variables(body_fn(*given), len(variables))
            pred = as_condition(cond_fn(*returned))
            with state.operation(_NAME):
                trace.block.outputs = [as_predicate(state, pred)]
                loop.leave(trace, returned)
        with state.operation(_NAME):
            if (completed := loop.completed_variables()) is not None:
                loop = _Loop(state, completed)
            elif not loop.widen(trace):
                return loop.emit(flag, trace, surely_runs)


@dataclass
class _Variable:
    """A leaf of the loop's variables, or a `grad` that the body assigns."""

    start: End
    end: End
    kind: Kind | None = None  # None while the body is not known to change it
    first: Kind | None = None  # the kind of tensor that a start without one imitates
    left_in: frozenset[Memory] = frozenset()  # where an iteration may leave it

    @property
    def memories(self) -> frozenset[Memory]:
        return self.start.memories | self.left_in


@dataclass
class _Written:
    """A tensor from outside that the body writes to."""

    start: Value
    has_own_history: bool = False
    requires_grad: bool = False

    @property
    def kind(self) -> Kind:
        tracked = self.has_own_history and (self.requires_grad or self.start.requires_grad)
        return Kind(self.start.shape, self.start.dtype, tracked)

    def passed(self, value: Value) -> Value:
        return value if self.has_own_history else ops.detach(value)


class _Loop:
    def __init__(self, state: State, variables: list[Any]) -> None:
        self._state = state
        leaves, self._tree = flattened(variables)
        self._leaves = [_Variable(end, end) for end in (End.of(state, x) for x in leaves)]
        self._grads: dict[Traced, _Variable] = {}
        self._written: dict[Alias, _Written] = {}
        self._own_sizes: set[Size] = set()
        self._completed: list[Any] | None = None
        self._new_grads: dict[Traced, End] = {}
        self._entered: dict[Memory, _Variable] = {}

    @property
    def _variables(self) -> list[_Variable]:
        return [*self._leaves, *self._grads.values()]

    @property
    def _carried(self) -> list[_Variable]:
        return [variable for variable in self._variables if variable.kind]

    @property
    def _kinds(self) -> list[Kind]:
        return [x.kind for x in self._variables if x.kind] + [
            x.kind for x in self._written.values()
        ]

    def enter(self, trace: Trace) -> list[Any]:
        trace.block.inputs = [kind.new_value() for kind in self._kinds]
        starts = [
            *(x.start.value for x in self._carried),
            *(x.start for x in self._written.values()),
        ]
        pairs = zip(trace.block.inputs, starts, strict=True)
        self._state.starts.update((value, start) for value, start in pairs if start)
        return self._resume(trace.block.inputs, self._kinds)

    def _resume(self, values: list[Value], kinds: list[Kind], has_run: bool = False) -> list[Any]:
        """Makes `values` stand for all that is carried, and gives the loop's variables."""
        carried, count = self._carried, len(self._carried)
        for (alias, written), value in zip(self._written.items(), values[count:], strict=True):
            alias.resume(value, written.has_own_history)
        memories = [x.left_in if has_run else x.memories for x in carried]
        tensors = as_tensors(self._state, values[:count], kinds[:count], memories)
        own = [self._state.traced(tensor).alias.memory for tensor in tensors]
        self._entered = dict(zip(own, carried, strict=True))
        remaining = iter(tensors)
        items = [next(remaining) if x.kind else x.start.item for x in self._variables]
        for traced, grad in zip(self._grads, items[len(self._leaves) :], strict=True):
            traced.grad = grad
        variables: Any = self._tree.unflatten(items[: len(self._leaves)])
        return list(variables)

    def leave(self, trace: Trace, returned: list[Any]) -> None:
        state = self._state
        before = self._tree.unflatten([variable.start.item for variable in self._leaves])
        starts, items, tree = aligned(before, returned, f"{_NAME}: the variables and their updates")
        ends = [End.of(state, item) for item in items]
        filled = [
            end.item if start is UNDEFINED and not end.traced and end.outlives_its_block else start
            for start, end in zip(starts, ends, strict=True)
        ]
        if tree != self._tree or any(a is not b for a, b in zip(starts, filled, strict=True)):
            self._completed = tree.unflatten(filled)  # type: ignore[assignment]
            return
        for variable, end in zip(self._leaves, ends, strict=True):
            variable.end = end
        assigned = dict.fromkeys([*self._grads, *trace.new_grads()])
        self._new_grads = {traced: End.of(state, traced.grad) for traced in assigned}
        for traced, variable in self._grads.items():
            variable.end = self._new_grads.pop(traced)
            if not variable.end.traced:
                variable.end = End.of(state, zeros_for_grad(state, traced))

    def completed_variables(self) -> list[Any] | None:
        """The variables with what the body puts in place of UNDEFINED, if that is news."""
        return self._completed

    def widen(self, trace: Trace) -> bool:
        """Makes room for what the traced body did. False if there was room already."""
        before = self._assumptions()
        for variable in self._variables:
            self._widen_variable(variable)
        self._add_grads()
        for alias, write in trace.writes.items():
            written = self._written.setdefault(alias, _Written(alias.current()))
            written.has_own_history |= write.has_own_history
            written.requires_grad |= write.value.requires_grad
        self._written = {x: self._written[x] for x in roots_first(list(self._written))}
        # The next iteration must not read what this one has made uncertain.
        for memory, doubt in trace.doubts.items():
            memory.cast_doubt(doubt)
        return bool(trace.doubts) or before != self._assumptions()

    def _assumptions(self) -> list[object]:
        carried = self._carried
        sharing = [bool(a.memories & b.memories) for a in carried for b in carried]
        outer = [{m for m in x.memories if m.owner is None or m.owner.is_open} for x in carried]
        histories = [written.has_own_history for written in self._written.values()]
        return [self._kinds, sharing, outer, histories, len(self._grads)]

    def _widen_variable(self, variable: _Variable) -> None:
        start, end = variable.start, variable.end
        if not variable.kind and (end.item is UNDEFINED or start.is_same(end)):
            return
        current = End(start.item, start.value, variable.kind) if variable.kind else start
        kind = joined(current, end, f"{_NAME}: an iteration has a variable go between", self._size)
        if not kind.is_number and variable.first is None:
            variable.first = end.kind
        variable.kind = kind
        inherited = [self._entered[x].memories for x in end.memories if x in self._entered]
        variable.left_in = variable.left_in.union(end.memories, *inherited)

    def _size(self, size: Size, _: Size) -> Size:
        if size not in self._own_sizes:
            size = ir.fresh_symbol()
            self._own_sizes.add(size)
        return size

    def _add_grads(self) -> None:
        state = self._state
        for traced, end in self._new_grads.items():
            start = End.of(state, gradients.get_grad(state, traced))
            if not start.is_same(end):
                start = start if start.traced else End.of(state, zeros_for_grad(state, traced))
                self._grads[traced] = _Variable(start, start)

    def emit(self, flag: Value, trace: Trace, surely_runs: bool) -> list[Any]:
        state, body = self._state, trace.block
        carried = [(variable, variable.kind) for variable in self._variables if variable.kind]
        starts = [x.start.fitted(kind, x.first or kind) for x, kind in carried]
        starts += [written.passed(written.start) for written in self._written.values()]
        with appending_to(state, body):
            body.outputs += [x.end.fitted(kind, kind) for x, kind in carried]
            entered = body.inputs[len(carried) :]
            for (alias, written), value in zip(self._written.items(), entered, strict=True):
                write = trace.writes.get(alias)
                body.outputs.append(written.passed(write.value if write else value))
        trace.journal.requests = [through_loop(x, starts, body) for x in trace.journal.requests]
        kinds = [kind._replace(shape=self._final_shape(kind)) for kind in self._kinds]
        found = ir.emit_while(flag, starts, body, [kind.type for kind in kinds])
        values = list(map(settled, found.values(), kinds))
        state.junctions.update(dict.fromkeys(values, Junction(values, [starts, body.outputs[1:]])))
        # The next round's writes come before the backward pass too.
        memories = {alias.memory for alias in self._written}
        trace.conditions = [
            (x, met and memories.isdisjoint(x.versions)) for x, met in trace.conditions
        ]
        keep_effects(state, trace, dict(zip(values, body.outputs[1:], strict=True)))
        return self._resume(values, kinds, surely_runs)

    def _final_shape(self, kind: Kind) -> ir.Shape:
        return tuple([ir.fresh_symbol() if x in self._own_sizes else x for x in kind.shape])
