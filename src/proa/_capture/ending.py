"""Closes a recording: the program, and what must happen around it for a run to equal the code."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from proa._C import Tensor
from proa._capture import collectives, gradients
from proa._capture.aliases import Alias, Pick
from proa._capture.source import CaptureError
from proa._capture.state import State
from proa._capture.tensors import Traced
from proa.ir import BaseDescriptor, Program, Value, symbols_in
from proa.ir import descriptors as described
from proa.transforms import expand_gradients, vjp_program, without_dead_code


class Place(NamedTuple):
    """Where a run finds a tensor when the program has finished."""

    table: Literal["slots", "outputs", "views"]
    position: int


class Selection(NamedTuple):
    """The view `select`, at a position that the program computes."""

    dim: int
    position: Place


@dataclass
class Effects:
    """In the order in which they take place, after the program's own write-backs."""

    flags: list[tuple[Place, bool]] = field(default_factory=list)  # requires_grad
    copies: list[tuple[Place, Place]] = field(default_factory=list)  # writes with a history
    views: list[tuple[Place, list[BaseDescriptor | Selection]]] = field(default_factory=list)
    data: list[tuple[Place, Place]] = field(default_factory=list)
    grads: list[tuple[Place, Place | None]] = field(default_factory=list)
    absent: list[tuple[Place, Place]] = field(default_factory=list)  # no `grad`, unless the second
    # The rest of each `backward()`: (input, its gradient) pairs, and retain_graph.
    remainders: list[tuple[list[tuple[Place, Place]], bool]] = field(default_factory=list)


class Ending:
    """Leaves the recording as it is, so that one can be ended in several ways."""

    def __init__(self, state: State, returned: Sequence[Tensor], values_only: bool = False) -> None:
        """With `values_only`, the returned tensors are copies without history."""
        self.effects = Effects()
        self._state = state
        self._outputs: list[Value] = []
        self._places: dict[Traced | Alias, Place] = {}
        self._escaped_leaves: list[Value] = []
        with state.operation("capture"):
            results = [state.traced(tensor) for tensor in returned]
            externals = list(state.externals.values())
            assigned = [x.grad for x in externals if x.external and x.external.grad_assigned]
            escaping = {*results, *(state.traced(x) for x in assigned if x is not None)}
            self._sharing = Counter(traced.alias.memory for traced in escaping)
            self._roots = {x.root: Place("slots", x.slot) for x in state.real_tensors()}
            self.returned = [
                self._output(x.alias.read()) if values_only else self._place(x) for x in results
            ]
            # Outputs that a device computes for the host. They move before their views are taken.
            hosted = {
                self.effects.views[place.position][0] if place.table == "views" else place
                for place, tensor in zip(self.returned, returned, strict=True)
                if state.device and not tensor._device
            }
            self.to_host = sorted(place for place in hosted if place.table == "outputs")
            first = len(self._outputs) if values_only else 0
            write_backs: dict[Value, Value] = {}
            for traced in externals:
                self._end_external(traced, write_backs)
            self._end_remainders()
            self.tracked_outputs = tuple(
                position
                for position, value in enumerate(self._outputs[first:], first)
                if value.requires_grad and value not in self._escaped_leaves
            )
            tracked = [self._outputs[position] for position in self.tracked_outputs]
            self.freed_op = state.rehearsal.freed_op(tracked, gradients.origins(state))
            self._check_escaped_leaves(tracked)
            gradients.check_later_backward(state, [] if self.freed_op else tracked)
        recorded = state.program
        self.program = without_dead_code(
            Program(recorded.inputs, recorded.ops, self._outputs, recorded.constants, write_backs)
        )
        self.program.defaults = state.defaults()
        if state.token is not None and self.tracked_outputs and not self.freed_op:
            self._check_recomputation()

    def _check_recomputation(self) -> None:
        origins = set(gradients.origins(self._state))
        inputs = [i for i, value in enumerate(self.program.inputs) if value in origins]
        backward = expand_gradients(vjp_program(self.program, self.tracked_outputs, inputs))
        with self._state.operation("capture"):
            collectives.check_not_repeated(backward.ops)

    def _output(self, value: Value) -> Place:
        self._outputs.append(value)
        return Place("outputs", len(self._outputs) - 1)

    def _place(self, traced: Traced) -> Place:
        if traced.external:
            return Place("slots", traced.external.slot)
        if traced not in self._places:
            place = self._places[traced] = self._place_of_alias(traced.alias)
            if traced.alias.read().requires_grad and gradients.is_leaf(traced):
                self._escaped_leaves += [traced.alias.read(), traced.alias.origin]
                self.effects.flags.append((place, True))
            self._end_grad(traced, place)
        return self._places[traced]

    def _place_of_alias(self, alias: Alias) -> Place:
        """A view of an input, or of another result, is taken again so that it shares memory."""
        *links, root = alias.lineage()
        has_own_history = any(not x.tracked and x.read().requires_grad for x in links)
        has_own_history |= any(x.origin in self._state.hooked for x in links)
        parameters = [x.view.values() for x in links if isinstance(x.view, BaseDescriptor)]
        if symbols_in(parameters):  # only the program knows the sizes of such a view
            return self._output(alias.read())
        if has_own_history or (root not in self._roots and self._sharing[root.memory] < 2):
            return self._output(alias.read())
        if root not in self._roots:
            self._roots[root] = self._output(root.read())
        if not links:
            return self._roots[root]
        views = [
            Selection(view.dim, self._output(view.position)) if isinstance(view, Pick) else view
            for link in reversed(links)
            if (view := link.view)
        ]
        if not all(link.tracked for link in links):
            views.append(described.DetachDescriptor())
        self.effects.views.append((self._roots[root], views))
        return Place("views", len(self.effects.views) - 1)

    def _end_grad(self, traced: Traced, place: Place) -> None:
        if traced.grad is not None:
            grad = self._state.traced(traced.grad)
            self.effects.grads.append((place, self._place(grad)))
            if grad.exists is not None:
                self.effects.absent.append((place, self._place(self._state.traced(grad.exists))))
        elif traced.external:
            self.effects.grads.append((place, None))

    def _end_external(self, traced: Traced, write_backs: dict[Value, Value]) -> None:
        external = traced.external
        assert external is not None
        place = Place("slots", external.slot)
        requires_grad = traced.alias.read().requires_grad
        if external.written_with_history:
            self.effects.copies.append((place, self._output(external.root.read())))
        else:
            if external.written:
                write_backs[external.value] = external.root.read()
            if requires_grad != external.required_grad:
                self.effects.flags.append((place, requires_grad))
        if traced.alias.memory is not external.root.memory or traced.alias.parent:
            assert traced.alias.parent is not None
            self.effects.data.append((place, self._place_of_alias(traced.alias.parent)))
        if external.grad_assigned:
            self._end_grad(traced, place)

    def _end_remainders(self) -> None:
        gradients.check_remainders(self._state)
        for rest in self._state.remainders:
            pairs = [(Place("slots", x.slot), self._output(grad)) for x, grad in rest.gradients]
            self.effects.remainders.append((pairs, rest.retain_graph))

    def _check_escaped_leaves(self, tracked: list[Value]) -> None:
        if self.freed_op or not self._escaped_leaves:
            return
        if any(self._state.dependencies(tracked, self._escaped_leaves)):
            producer = self._escaped_leaves[1].producer
            raise CaptureError.at(
                "a tensor that is made to require grad here leaves the function together with"
                " results that depend on it; make it outside, and pass it in",
                producer.source if producer else None,
            )
