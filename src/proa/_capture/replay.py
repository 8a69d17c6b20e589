"""Runs an ended recording on real tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from proa import _C, _C_ops
from proa._C import Tensor
from proa._capture.boundary import Backends, DifferentiableProgram, Node
from proa._capture.ending import Ending, Place, Selection
from proa._capture.gradients import outside_history_error
from proa._capture.state import State
from proa._placement import HOST, moved
from proa.ir import BaseDescriptor, Program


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
        on_device = {x.value for x in externals if x.tensor._device}
        on_host = {
            x
            for x in program.inputs
            if x not in on_device and state.input_slots.get(x) not in slots.totals
        }
        self.network = self.program.network_on(state.device, on_host)
        self._template: list[Any] = list(slots.tensors)
        self._grads = list(slots.grads.items())
        self._numbers = [
            (slot, read) for slot in (*slots.numbers, *slots.totals) if (read := slots.finder(slot))
        ]
        self._input_slots = [state.input_slots[value] for value in recorded.inputs]
        self._unrelated = list(state.unrelated.items())
        # A run keeps one table of tensors: the slots, then the outputs, then the views.
        starts = {"slots": 0, "outputs": len(slots.tensors)}
        starts["views"] = starts["outputs"] + len(recorded.outputs)

        def at(place: Place) -> int:
            return starts[place.table] + place.position

        effects = ending.effects
        self._to_host = list(map(at, ending.to_host))
        self._flags = [(at(place), flag) for place, flag in effects.flags]
        self._copies = [(at(target), at(source)) for target, source in effects.copies]
        self._views = [
            (at(source), [_viewer(view, at) for view in chain]) for source, chain in effects.views
        ]
        self._data = [(at(target), at(source)) for target, source in effects.data]
        self._new_grads = [(at(target), grad and at(grad)) for target, grad in effects.grads]
        self._absent = [(at(target), at(exists)) for target, exists in effects.absent]
        self._remainders = [
            ([at(root) for root, _ in pairs], [at(seed) for _, seed in pairs], retain_graph)
            for pairs, retain_graph in effects.remainders
        ]
        self._returned = list(map(at, ending.returned))
        written = {external.slot for external in externals if external.written}
        hooked = {external.slot for external in externals if external.hooks_matter}
        # For `signature`: only an overlap with a written slot changes the program, and so on.
        self.written = bytes((x in written) | (x in hooked) << 1 for x in range(len(slots.tensors)))
        self._node = None
        if ending.tracked_outputs:
            with_hooks = tuple([i for i, x in enumerate(recorded.outputs) if x in state.hooked])
            self._node = Node(self.program, ending.tracked_outputs, ending.freed_op, with_hooks)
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

    def direct_route(self) -> tuple[list[int], tuple[int, ...]] | None:
        """The inputs' slots and the returned outputs, if a run is nothing but the program's."""
        returned = tuple([position - len(self._template) for position in self._returned])
        effects = (
            self._flags,
            self._copies,
            self._views,
            self._data,
            self._new_grads,
            self._to_host,
        )
        if self._node or self._unrelated or self._remainders or any(effects):
            return None
        return (self._input_slots, returned) if min(returned, default=0) >= 0 else None

    def run(self, slots: list[Any]) -> list[Tensor]:
        return self.finish(slots, *self.execute(slots))

    def execute(self, slots: list[Any]) -> tuple[list[Tensor], Sequence[Tensor], list[Tensor]]:
        """The inputs, what the node saves, and the outputs. If this raises, nothing has changed."""
        for (computed, target), where in self._unrelated:
            if _C.depends_on(slots[computed], slots[target]):
                raise outside_history_error(where)
        inputs = [slots[slot] for slot in self._input_slots]
        saved = self._node.to_save(inputs, self._outdated) if self._node else ()
        return inputs, saved, self.network.execute(inputs)

    def finish(
        self, slots: list[Any], inputs: list[Tensor], saved: Sequence[Tensor], outputs: list[Tensor]
    ) -> list[Tensor]:
        node, table = self._node, slots + outputs
        for target, flag in self._flags:
            table[target].requires_grad = flag
        if node:
            node.attach(inputs, saved, outputs)
        for position in self._to_host:
            table[position] = _on_host(table[position])
        for target, source in self._copies:
            _C_ops.copy_(table[target], table[source])
        for source, chain in self._views:
            tensor = table[source]
            for view in chain:
                tensor = view(tensor, table)
            table.append(tensor)
        for target, source in self._data:
            table[target].data = moved(table[source], table[target]._device)
        for target, grad in self._new_grads:
            table[target].grad = None if grad is None else moved(table[grad], table[target]._device)
        for target, exists in self._absent:
            if not table[exists].item():
                table[target].grad = None
        for roots, seeds, retain in self._remainders:
            given = [
                moved(table[x], table[root]._device) for x, root in zip(seeds, roots, strict=True)
            ]
            _C.backward([table[x] for x in roots], given, (), retain, False)
        return [table[position] for position in self._returned]


def _on_host(output: Tensor) -> Tensor:
    """A leaf stays one."""
    if not output.is_leaf:
        return moved(output, HOST)
    leaf = moved(_C_ops.detach(output), HOST)
    leaf.requires_grad = output.requires_grad
    return leaf


def _viewer(
    view: BaseDescriptor | Selection, at: Callable[[Place], int]
) -> Callable[[Tensor, list[Any]], Any]:
    """A function that takes `view` of a tensor, given the run's table."""
    if isinstance(view, Selection):
        dim, position = view.dim, at(view.position)
        return lambda tensor, table: _C_ops.select(tensor, dim, table[position].item())
    op, arguments = getattr(_C_ops, view.op_type), view.values()
    return lambda tensor, _: op(tensor, *arguments)
