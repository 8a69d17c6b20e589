"""Gradient hooks and `retain_grad` under a recorder."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from proa import _C
from proa._C import Tensor
from proa._capture import collectives, gradients
from proa._capture.custom import RuleTrace, describe, require_unwritten
from proa._capture.source import CaptureError
from proa._capture.state import State
from proa._capture.tensors import Traced
from proa.autograd import set_grad_enabled
from proa.autograd._hooks import Hook, Hooks, RemovableHandle, name_of, through_hook, watcher_of
from proa.autograd._recorder import recording
from proa.ir import BaseDescriptor, OpDesc, Value

if TYPE_CHECKING:
    from proa._capture.recorder import ProgramRecorder


class _RecordedHandle(RemovableHandle):
    def __init__(self, recorder: ProgramRecorder) -> None:
        super().__init__({})
        self._recorder = recorder

    def remove(self) -> None:
        self._recorder.refuse("a hook that is removed again cannot be captured")


def record_hook(recorder: ProgramRecorder, tensor: Tensor, hook: Hook) -> RemovableHandle:
    state, name = recorder.state, f"the hook {name_of(hook)}"

    guarded = state.guarded(hook)

    def rule(grads: Sequence[Tensor]) -> list[Tensor]:
        result = through_hook(guarded, grads[0])
        if result is grads[0] and not grads[0]._symbol.alias.memory.version:
            raise CaptureError.at(
                f"{name} leaves the gradient as it is, so it is there for a side effect, which a"
                " program would not repeat; use retain_grad, or register it outside"
            )
        return [result]

    with state.operation("register_hook"):
        traced = state.traced(tensor)
        if gradients.is_leaf(traced) or traced.alias.origin.producer is None:
            raise CaptureError.at(
                "a hook on a leaf or an argument would outlive the call; register it outside"
            )
        value = state.after_hooks(traced.alias.origin)
        trace = RuleTrace(recorder, name, rule, [tensor], [tensor], [])
        try:
            backward = trace.now()
        except NameError as error:
            raise CaptureError.at(f"{name} uses a variable that is not yet set") from error
    with state.operation("register_hook"):
        inner = Value(*value.type, requires_grad=True)
        _splice(state, value, inner, *describe(state, trace, backward, [tensor], [inner], [inner]))
        require_unwritten(state, name, [value], trace.reads)
        state.require_until_backward(
            [value],
            f"a variable that {name} uses is set again before it runs",
            holds=_closure_check(hook),
        )
    return _RecordedHandle(recorder)


def _splice(
    state: State, value: Value, inner: Value, inputs: Sequence[Value], descriptor: BaseDescriptor
) -> None:
    """Puts the op between `value` and its producer, so that earlier uses pass through it too."""
    ops, producer = state.builder.block.ops, value.producer
    start = next((i for i in reversed(range(len(ops))) if ops[i] is producer), None)
    later = ops[start + 1 :] if start is not None else []
    users = (
        i
        for i, op in enumerate(later)
        if value in op.inputs and any(x.requires_grad for x in op.outputs)
    )
    count = next(users, len(later))
    too_late = not {x.producer for x in inputs}.isdisjoint(later[count:])
    if start is None or producer is None or too_late or state.rehearsal.has_met(value):
        raise CaptureError.at(
            "this hook cannot be captured here; register it as soon as its tensor is computed"
        )
    producer.outputs = tuple([inner if x is value else x for x in producer.outputs])
    for op in later[:count]:
        op.inputs = tuple([inner if x is value else x for x in op.inputs])
    inputs = tuple([inner if x is value else x for x in inputs])
    inner.producer = producer
    value.producer = OpDesc(descriptor.op_type, inputs, (value,), descriptor, state.builder.source)
    ops.insert(start + 1 + count, value.producer)
    state.hooked[value] = inner


def _closure_check(hook: Hook) -> Callable[[], bool]:
    def contents() -> list[object]:
        return [cell.cell_contents for cell in getattr(hook, "__closure__", None) or ()]

    before = contents()
    return lambda: all(now is then for now, then in zip(contents(), before, strict=True))


def retains_grad(state: State, traced: Traced) -> bool:
    tensor = traced.external.tensor if traced.external else None
    return traced in state.retained or (tensor is not None and tensor.retains_grad)


def retain_grad(state: State, traced: Traced) -> None:
    if gradients.is_leaf(traced) or retains_grad(state, traced):
        return
    if traced.external:
        raise CaptureError.at("retain_grad on an argument would outlive the call; call it outside")
    if state.builder.journal:
        raise CaptureError.at("retain_grad inside a branch or a loop cannot be captured")
    state.retained.append(traced)


def deliver(
    recorder: ProgramRecorder,
    found: dict[Traced, Value],
    gates: dict[Traced, Tensor],
    accumulate: bool,
    create_graph: bool,
) -> dict[Traced, Tensor]:
    """What the engine does with whole gradients. A real tensor's hooks are recorded as they run."""
    state, results = recorder.state, {}
    for traced, value in found.items():
        grad = state.new_gradient(traced, value)
        hooks, output = _real_hooks(state, traced)
        with recording(recorder), set_grad_enabled(create_graph):
            results[traced] = grad = hooks.passed(grad, output) if hooks else grad
            with state.operation("backward"):
                if accumulate or retains_grad(state, traced):
                    gradients.accumulate(
                        state,
                        traced,
                        state.traced(grad).alias.read(),
                        create_graph,
                        gates.get(traced),
                    )
            if hooks and accumulate and traced.external:
                hooks.accumulated(traced.external.tensor)
    if accumulate:
        real = [x.external.tensor for x in found if x.external and not x.external.tensor._symbol]
        collectives.average_gradients(state, map(watcher_of, real), create_graph)
    return results


def _real_hooks(state: State, traced: Traced) -> tuple[Hooks | None, int]:
    external = traced.external
    if external is None or external.tensor._symbol is not None:
        return None, 0
    external.hooks_matter = True
    hooks, output = _C.hooks_of(external.tensor)
    if state.is_unguarded:
        state.recorder.constant(lambda: getattr(_C.hooks_of(external.tensor)[0], "serial", 0))
    return hooks and hooks.mapped(state.guarded), output
