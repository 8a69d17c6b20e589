"""Records a `cond` op."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from proa import ir
from proa._C import Tensor
from proa._capture import gradients
from proa._capture.aliases import Alias
from proa._capture.blocks import Trace, appending_to, tracing_block
from proa._capture.histories import Junction, reached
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
from proa._capture.state import State
from proa._capture.tensors import Condition
from proa._errors import ShapeError
from proa.ir import Value, ops
from proa.rules.dtypes import bool_


def record_cond(
    state: State, pred: Tensor, true_fn: Callable[[], Any], false_fn: Callable[[], Any]
) -> Any:
    with state.operation("cond"):
        flag, known = as_predicate(state, pred), len(state.externals)
    branches = [_Branch(state, true_fn), _Branch(state, false_fn)]
    with state.operation("cond"):
        first, second, tree = aligned(
            branches[0].nest, branches[1].nest, "cond: the branches' results"
        )
        pairs = [
            [branch.end(item) for branch, item in zip(branches, items, strict=True)]
            for items in zip(first, second, strict=True)
        ]
        owners = list(dict.fromkeys(traced for x in branches for traced in x.grads))
        gates = []
        for traced in owners:
            before = End.of(state, gradients.get_grad(state, traced))
            ends = [x.grads.get(traced, before) for x in branches]
            gates.append([x.gates.get(traced, _gate(state, before)) for x in branches])
            if any(end.traced for end in ends):
                ends = [
                    x if x.traced else End.of(state, zeros_for_grad(state, traced)) for x in ends
                ]
            pairs.append(ends)
        results = _join(state, flag, [x.trace for x in branches], pairs + gates)
        state.catch_up(known)
        grads, found = results[len(first) : len(pairs)], results[len(pairs) :]
        for traced, grad, gate in zip(owners, grads, found, strict=True):
            traced.grad = grad
            if isinstance(gate, Tensor) and state.keeps_absent_grads:
                state.traced(grad).exists = gate
    return tree.unflatten(results[: len(first)])


def _gate(state: State, grad: End) -> End:
    """Whether a `grad` is a tensor."""
    if grad.traced and grad.traced.exists is not None:
        return End.of(state, grad.traced.exists)
    return End.of(state, grad.traced is not None)


def as_predicate(state: State, pred: Any) -> Value:
    if not isinstance(pred, Tensor):
        return ops.full((), bool(pred), bool_)
    value = state.traced(pred).alias.read()
    if not ir.may_equal(ops.product(value.shape), 1):
        raise ShapeError(f"the condition must have one element, but has shape {value.shape}")
    return ops.cast_to(ops.reshape(value, ()) if value.shape else value, bool_)


class _Branch:
    def __init__(self, state: State, function: Callable[[], Any]) -> None:
        with tracing_block(state, "cond") as self.trace:
            result = function()
            with state.operation("cond"):
                leaves, tree = flattened(result)
                self.nest = tree.unflatten(leaves)  # the other branch may change the original
                self._ends = {id(leaf): End.of(state, leaf) for leaf in leaves}
                self.grads = {x: End.of(state, g) for x, g in self.trace.new_grads().items()}
                self.gates = {x: _gate(state, end) for x, end in self.grads.items()}

    def end(self, leaf: Any) -> End:
        return self._ends.get(id(leaf), End(UNDEFINED))


def _join(state: State, flag: Value, traces: list[Trace], pairs: list[list[End]]) -> list[Any]:
    """Emits the op and has its effects. Gives what stands for each pair of ends."""
    results = [_common_item(*pair) for pair in pairs]
    differing = [i for i, result in enumerate(results) if result is _DIFFERENT]
    new_size = functools.cache(lambda *_: ir.fresh_symbol())
    kinds = [joined(*pairs[i], "cond: the branches give", new_size) for i in differing]  # type: ignore[call-arg, arg-type]
    written = roots_first([alias for trace in traces for alias in trace.writes])
    has_history = [
        any(alias in x.writes and x.writes[alias].has_own_history for x in traces)
        for alias in written
    ]
    before = [alias.current() for alias in written]
    for side, trace in enumerate(traces):
        with appending_to(state, trace.block):
            for i, kind in zip(differing, kinds, strict=True):
                other = pairs[i][1 - side].kind or kind
                trace.block.outputs.append(pairs[i][side].fitted(kind, other))
            for alias, old, own in zip(written, before, has_history, strict=True):
                value = trace.writes[alias].value if alias in trace.writes else old
                trace.block.outputs.append(value if own else ops.detach(value))
    paths = [trace.block.outputs for trace in traces]
    for a, b in list(zip(*paths, strict=True))[len(kinds) :]:
        kinds.append(Kind(a.shape, a.dtype, a.requires_grad or b.requires_grad))
    found = ir.emit_cond(flag, [trace.block for trace in traces], [kind.type for kind in kinds])
    values = list(map(settled, found.values(), kinds))
    state.junctions.update(dict.fromkeys(values, Junction(values, paths)))
    count = len(differing)
    for alias, value, own in zip(written, values[count:], has_history, strict=True):
        alias.resume(value, own)
    for trace, ends in zip(traces, paths, strict=True):
        keep_effects(state, trace, dict(zip(values, ends, strict=True)))
    memories = [pairs[i][0].memories | pairs[i][1].memories for i in differing]
    tensors = as_tensors(state, values[:count], kinds[:count], memories)
    for i, tensor in zip(differing, tensors, strict=True):
        results[i] = tensor
    return results


_DIFFERENT = object()


def _common_item(first: End, second: End) -> Any:
    """What both branches give, if no op has to choose."""
    for end, other in ((first, second), (second, first)):
        if end.is_same(other) or (other.item is UNDEFINED and end.outlives_its_block):
            return end.item
    return _DIFFERENT


def roots_first(aliases: Sequence[Alias]) -> list[Alias]:
    return sorted(dict.fromkeys(aliases), key=lambda alias: alias.parent is not None)


def keep_effects(state: State, trace: Trace, ends: dict[Value, Value]) -> None:
    """Those that stand whether or not the block runs. `ends` has the source of each result."""
    for condition, is_met in trace.conditions:
        values = [x for x, end in ends.items() if not reached([end]).isdisjoint(condition.values)]
        versions = {memory: memory.version for memory in condition.versions}
        state.conditions.append(
            Condition(values, versions, functools.partial(bool, is_met), condition.error)
        )
    for memory, doubt in trace.doubts.items():
        memory.cast_doubt(doubt)
    state.rehearsal.freed |= trace.freed
    if journal := state.builder.journal:
        journal.requests += trace.journal.requests
