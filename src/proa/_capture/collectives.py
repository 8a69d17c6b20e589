"""Collectives under a recorder, and the averaging of gradients that is made of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from proa import _C_ops, ir
from proa._C import Tensor
from proa._capture.source import CaptureError
from proa._capture.state import State
from proa.autograd import no_grad
from proa.autograd._recorder import paused, recording
from proa.distributed._collective import Collective
from proa.distributed._gradients import Bucket, check_plain, in_order
from proa.ir import OpDesc, ops
from proa.rules.dtypes import int64


def record_collective(state: State, collective: Collective, tensor: Tensor) -> Tensor:
    """The token is a real tensor that each collective writes, so blocks carry it as any other."""
    with state.operation(collective.title):
        if not state.may_communicate:
            raise CaptureError.at(
                f"{collective.title} talks to other ranks, so it cannot be saved, exported, traced,"
                " mapped, or be part of a custom gradient in a program"
            )
        if state.token is None:
            with paused():
                state.token = _C_ops.full((), 0, int64)
        order, value = state.traced(state.token).alias, state.traced(tensor).alias.read()
        token, result = ir.collective(order.read(), ops.detach(value), collective)
        order.write(token, tracked=False)
        return state.new_tensor(result)


def check_not_repeated(recomputed: Iterable[OpDesc]) -> None:
    """For the ops that a gradient would run again: the other ranks might not."""
    for op in recomputed:
        if ir.communicates(op):
            raise CaptureError.at(
                "a gradient would have to repeat a collective; call backward inside the function,"
                " and keep the collective out of any branch or loop that it passes through",
                op.source,
            )


def average_gradients(state: State, watchers: Iterable[object], create_graph: bool) -> None:
    """What a `Reducer` does during an eager pass."""
    with recording(state.recorder), no_grad():
        asked = {x: _asked(state, x.buffers) for x in in_order(watchers)}
        active = {reducer: buffers for reducer, buffers in asked.items() if buffers is not None}
        for reducer in active:
            check_plain(create_graph)
            for bucket in reducer.buckets():
                _average(state, bucket, reducer.finds_unused)
        for reducer, buffers in active.items():
            reducer.end_pass(buffers)


def _asked(state: State, buffers: Callable[[], list[Tensor] | None]) -> Sequence[Tensor] | None:
    if state.is_unguarded:
        state.recorder.constant(lambda: buffers() is None)
    found: list[Tensor] | None = state.guarded(buffers)()
    return found


def _average(state: State, bucket: Bucket, finds_unused: bool) -> None:
    grads = [param.grad for param in bucket.params]
    gates = [None if grad is None else state.traced(grad).exists for grad in grads]
    flags = bucket.flags(grads)
    for position, gate in enumerate(gates):
        if gate is not None:
            flags[position] = gate
    means, shares = bucket.unpacked(bucket.average(bucket.packed(grads, flags)))
    for position, (param, grad) in enumerate(zip(bucket.params, grads, strict=True)):
        if finds_unused and (grad is None or gates[position] is not None):
            param.grad = grad = means[position].clone()
            state.traced(grad).exists = shares[position] > 0
        elif grad is not None:
            grad.copy_(means[position])
