"""Autograd under a recorder: `grad` ops, `requires_grad` and `.grad`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import product
from operator import or_

from proa import _C, ir
from proa._C import Tensor
from proa._capture.source import CaptureError
from proa._capture.state import State
from proa._capture.tensors import External, Remainder, Traced
from proa._errors import DTypeError, ShapeError
from proa._placement import filled_like
from proa.ir import SourceLine, Value, ops
from proa.transforms import arrivals


def freed_graph_error(op_type: str) -> RuntimeError:
    return RuntimeError(
        f"the graph through {op_type} was freed by an earlier backward pass, so it cannot be"
        " differentiated a second time; pass retain_graph=True to the earlier one"
    )


def outside_history_error(where: SourceLine | None) -> CaptureError:
    return CaptureError.at(
        "this gradient would have to pass through ops that ran before the function was called;"
        " compute that input inside the function, or detach it",
        where,
    )


def origins(state: State) -> list[Value]:
    """Every value at which gradients leave the program."""
    outside = [external.origin for external in state.real_tensors() if external.origin]
    return list(dict.fromkeys([*state.leaves, *outside, *state.outside_origins]))


def differentiate(
    state: State,
    outputs: Sequence[Value],
    seeds: Sequence[Value],
    inputs: Sequence[Traced] | None,
    retain_graph: bool,
    create_graph: bool,
) -> dict[Traced, Value]:
    """Records a `grad` op. Gives the gradient of each input, or leaf, that the outputs reach.

    Tensors that retain their gradient are among them, if they lie on the way.
    """
    _check_conditions(state, outputs)
    if state.sealed and _reached(state, outputs, state.sealed):
        raise CaptureError.at(
            "a backward that takes a gradient through a saved tensor's history cannot be captured;"
            " detach the tensor first"
        )
    computed = _computed_inputs(state, outputs)
    if inputs is None:
        if computed and create_graph:
            raise outside_history_error(state.builder.source)
        targets = {x: leaf for leaf, x in state.leaves.items() if x.alias.read().requires_grad}
        targets |= {state.externals[id(x.tensor)]: origin for origin, x in computed.items()}
    else:
        asked = [traced.external for traced in inputs if traced.external]
        _require_unrelated(state, computed.values(), asked, state.builder.source)
        targets = {x: _target(state, x) for x in inputs}
    if retained := {x: _target(state, x) for x in state.retained}:
        masks = state.dependencies(list(retained.values()), list(targets.values()))
        targets |= {x: retained[x] for x, mask in zip(retained, masks, strict=True) if mask}
    reached = _reached(state, outputs, list(targets.values()))
    targets = {traced: value for traced, value in targets.items() if value in reached}
    by = list(targets.values())
    if freed := state.rehearsal.freed_op(outputs, by):
        raise freed_graph_error(freed)
    if not by:
        return {}
    results = ir.emit(
        (*outputs, *seeds, *by), ir.GradDescriptor(len(outputs)), [x.type for x in by]
    )
    if create_graph:
        masks = state.dependencies(results, origins(state))
        for result, mask in zip(results, masks, strict=True):
            result.requires_grad = mask != 0
    else:
        results = tuple(map(ops.detach, results))
    if not retain_graph:
        state.rehearsal.free(outputs, by)
    found = dict(zip(targets, results, strict=True))
    if inputs is None and computed:
        passed_on = [(x, found.pop(state.externals[id(x.tensor)])) for x in computed.values()]
        state.remainders.append(Remainder(passed_on, retain_graph, state.builder.source))
    return found


def check_outside_histories(state: State, outputs: list[Value], targets: list[Value]) -> None:
    """For a gradient that comes ready made, as part of another program."""
    if asked := [x for x in state.real_tensors() if x.origin in targets]:
        computed = _computed_inputs(state, outputs)
        _require_unrelated(state, computed.values(), asked, state.builder.source)


def gates(
    state: State, outputs: Sequence[Value], targets: Iterable[Traced]
) -> dict[Traced, Tensor]:
    """For each target that only some paths give a gradient, whether this one does."""
    if not state.keeps_absent_grads or not state.junctions:
        return {}
    values = {x: x.leaf or _target(state, x) for x in targets}
    found = arrivals(state.builder.block.ops, outputs, list(values.values()))
    tensors = {gate: state.new_tensor(gate) for gate in found if gate}
    return {x: tensors[gate] for x, gate in zip(values, found, strict=True) if gate}


def check_later_backward(state: State, results: Sequence[Value]) -> None:
    """For results that will be differentiated from outside, by a program of their own."""
    if results:
        _check_conditions(state, results)
        if state.retained and _reached(state, results, [_target(state, x) for x in state.retained]):
            raise CaptureError.at(
                "retain_grad cannot be captured where the backward pass is outside the function"
            )


def _check_conditions(state: State, outputs: Sequence[Value]) -> None:
    for condition in state.conditions:
        if not condition.is_met() and _reached(state, outputs, list(condition.values)):
            raise condition.error


def _target(state: State, traced: Traced) -> Value:
    traced.alias.read()  # a stale view takes a new origin
    return state.after_hooks(traced.alias.origin)


def check_remainders(state: State) -> None:
    """A remainder runs last, so it must reach nothing that the program updates."""
    involved = [x for x in state.real_tensors() if x.origin and (x.grad_known or x.written)]
    for remainder in state.remainders:
        computed = [external for external, _ in remainder.gradients]
        if any(external.written for external in computed):
            raise outside_history_error(remainder.where)
        _require_unrelated(state, computed, involved, remainder.where)


def _reached(state: State, outputs: Sequence[Value], targets: list[Value]) -> set[Value]:
    mask = reduce(or_, state.dependencies(outputs, targets))
    return {target for bit, target in enumerate(targets) if mask >> bit & 1}


def _computed_inputs(state: State, outputs: Sequence[Value]) -> dict[Value, External]:
    """The inputs with a history of their own that a gradient of `outputs` reaches, by origin."""
    computed = {x.origin: x for x in state.real_tensors() if x.origin and not x.was_leaf}
    reached = _reached(state, outputs, list(computed)) if computed else set()
    return {origin: external for origin, external in computed.items() if origin in reached}


def _require_unrelated(
    state: State,
    computed: Iterable[External],
    targets: Iterable[External],
    where: SourceLine | None,
) -> None:
    """No history of `computed` may lead to a target, on this run or a later one."""
    for source, target in product(computed, targets):
        if source is not target:
            if state.outer or _C.depends_on(source.tensor, target.tensor):
                raise outside_history_error(where)
            state.unrelated.setdefault((source.slot, target.slot), where)


def is_leaf(traced: Traced) -> bool:
    return not traced.alias.read().requires_grad or traced.alias.origin is traced.leaf


def set_requires_grad(state: State, traced: Traced, wanted: bool) -> None:
    value = traced.alias.read()
    if wanted == value.requires_grad:
        return
    if not is_leaf(traced):
        raise RuntimeError("only a leaf's flag can be changed; use detach() instead")
    if not value.dtype.is_floating_point:
        raise DTypeError(f"a {value.dtype} tensor cannot require grad")
    plain = ops.detach(value)
    if not wanted:
        traced.alias.set_history(plain, plain)
        return
    if traced.leaf is None:
        traced.leaf = plain
        if external := traced.external:
            # An input of its own, so that the uses before this point carry no gradient.
            name = f"{external.value.name}_tracked"
            traced.leaf = external.origin = state.new_input(value.type, external.slot, name)
        traced.leaf.requires_grad = True
        state.leaves[traced.leaf] = traced
    if traced.external and value is traced.external.value:
        traced.alias.set_history(traced.leaf, traced.leaf)
    else:
        tracked = plain if traced.leaf is plain else ops.reattach(plain, traced.leaf)
        traced.alias.set_history(tracked, traced.leaf)
    traced.base = None


def get_grad(state: State, traced: Traced) -> Tensor | None:
    external = traced.external
    if external and not external.grad_known:
        # What the tensor's `grad` holds when a run starts, even None, is part of that run's input.
        external.grad_known = True
        slot = state.slots.add(None)
        state.slots.grads[slot] = external.slot
        if (grad := external.tensor.grad) is not None:
            traced.grad = state.external(grad, slot, f"{external.value.name}_grad").as_tensor()
    return traced.grad


def set_grad(state: State, traced: Traced, grad: object) -> None:
    if grad is not None:
        if not isinstance(grad, Tensor):
            raise TypeError(f"a gradient must be a Tensor, not {type(grad).__name__}")
        given, own = state.traced(grad).alias.type, traced.alias.type
        if given.dtype is not own.dtype or not ir.may_equal(given.shape, own.shape):
            raise (ShapeError if given.dtype is own.dtype else DTypeError)(
                f"a {given.dtype} gradient of shape {given.shape} does not fit a {own.dtype} tensor"
                f" of shape {own.shape}"
            )
    traced.grad = grad
    if traced.external:
        traced.external.grad_known = traced.external.grad_assigned = True


def _total_so_far(state: State, external: External) -> Value:
    """An input that each run fills with the tensor's `grad`, or zeros."""
    tensor, slot = external.tensor, state.slots.add(None)
    state.slots.totals[slot] = lambda: (
        filled_like(tensor, 0) if tensor.grad is None else tensor.grad
    )
    return state.new_input(external.value.type, slot, f"{external.value.name}_grad")


def accumulate(
    state: State, traced: Traced, gradient: Value, create_graph: bool, exists: Tensor | None
) -> None:
    """`exists` is given for a gradient that is None on some paths."""
    earlier, external = get_grad(state, traced), traced.external

    def assign(total: Value, exists: Tensor | None) -> None:
        grad = state.new_gradient(traced, total)
        grad._symbol.exists = exists
        set_grad(state, traced, grad)

    if earlier is None:
        if state.is_unguarded and external and not external.grad_assigned:
            gradient = ops.add(_total_so_far(state, external), gradient)
        return assign(gradient, exists)
    alias, existed = state.traced(earlier).alias, state.traced(earlier).exists
    total = ops.add(alias.read(), gradient)
    if existed is None or exists is None:
        exists = None
    else:
        exists = state.new_tensor(
            ops.logical_or(*[state.traced(x).alias.read() for x in (existed, exists)])
        )
    if create_graph or total.requires_grad or existed is not None:
        assign(total if create_graph else ops.detach(total), exists)
    else:
        alias.write(total, tracked=False)
