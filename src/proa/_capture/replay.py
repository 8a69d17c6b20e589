"""Runs an ended recording on real tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from proa import _C, _C_ops
from proa._C import Tensor
from proa._capture.boundary import Backends, DifferentiableProgram, Node
from proa._capture.ending import Effects, Ending, Place
from proa._capture.gradients import outside_history_error
from proa._capture.state import State
from proa.ir import Program


class Replay:
    """Holds the captured tensors, but neither the recording nor the arguments that it was given."""

    def __init__(
        self,
        state: State,
        ending: Ending,
        program: Program,
        backends: Backends,
        name: str,
    ) -> None:
        """`program` is the ending's, or a rewriting of it."""
        recorded, slots = ending.program, state.slots
        externals = state.real_tensors()
        origins = {external.origin for external in externals}
        positions = tuple(i for i, value in enumerate(recorded.inputs) if value in origins)
        self.program = DifferentiableProgram(program, backends, name, positions)
        self._template: list[Any] = list(slots.tensors)
        self._grads = list(slots.grads.items())
        self._numbers = [(slot, read) for slot in slots.numbers if (read := slots.finder(slot))]
        self._input_slots = [state.input_slots[value] for value in recorded.inputs]
        self._unrelated = list(state.unrelated.items())
        self._effects = None if ending.effects == Effects() else ending.effects
        self._returned = ending.returned
        written = {external.slot for external in externals if external.written}
        # Which slots are written: only an overlap with one of those changes the program.
        self.written = bytes(slot in written for slot in range(len(slots.tensors)))
        self._node = None
        if ending.tracked_outputs:
            self._node = Node(self.program, ending.tracked_outputs, ending.freed_op)
            changed = [x.span for x in externals if x.written]
            touched = {
                x.slot
                for x in externals
                if any(a < x.span[1] and x.span[0] < b for a, b in changed)
            }
            self._outdated = [i for i, x in enumerate(self._input_slots) if x in written | touched]

    def gather(self, arguments: Iterable[tuple[int, Tensor]]) -> list[Any]:
        """The tensor of each slot as things stand now, given those of the arguments' slots."""
        slots = self._template.copy()
        for slot, tensor in arguments:
            slots[slot] = tensor
        for slot, owner in self._grads:
            slots[slot] = None if slots[owner] is None else slots[owner].grad
        for slot, read in self._numbers:
            slots[slot] = read()
        return slots

    def run(self, slots: list[Any]) -> list[Tensor]:
        for (computed, target), where in self._unrelated:
            if _C.depends_on(slots[computed], slots[target]):
                raise outside_history_error(where)
        inputs = [slots[slot] for slot in self._input_slots]
        node = self._node
        saved = node.to_save(inputs, self._outdated) if node else []
        tables = {"slots": slots, "outputs": self.program.network.execute(inputs), "views": []}

        def at(place: Place) -> Any:
            return tables[place.table][place.position]

        if effects := self._effects:
            for place, flag in effects.flags:
                at(place).requires_grad = flag
        if node:
            node.attach(inputs, saved, tables["outputs"])
        if effects:
            _apply(effects, at, tables["views"])
        return [tables[table][position] for table, position in self._returned]


def _apply(effects: Effects, at: Callable[[Place], Any], views: list[Any]) -> None:
    for target, source in effects.copies:
        _C_ops.copy_(at(target), at(source))
    for source, chain in effects.views:
        tensor = at(source)
        for view in chain:
            tensor = getattr(_C_ops, view.op_type)(tensor, *view.values())
        views.append(tensor)
    for target, source in effects.data:
        at(target).data = at(source)
    for target, grad in effects.grads:
        at(target).grad = None if grad is None else at(grad)
