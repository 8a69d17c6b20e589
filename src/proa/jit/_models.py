"""The functions of Proa's that a capture runs in a way of its own.

Each model is given the session and the function itself, and then the call's arguments.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from proa import functions
from proa._C import Tensor
from proa._capture.control import as_condition, cond, while_loop
from proa._capture.loops import checked_variables
from proa.autograd import enable_grad
from proa.jit._numbers import fixed
from proa.jit._piles import Pile
from proa.jit._session import Session
from proa.optim._recordable import RecordableOptimizer

Function = Callable[..., Any]


def _gathering(
    method: Function, _: Session, function: Function, /, *args: Any, **kwargs: Any
) -> Any:
    if args and type(args[0]) is Pile:
        return method(*fixed(args), **{name: fixed(value) for name, value in kwargs.items()})
    return function(*args, **kwargs)


def _allclose(session: Session, _: Function, /, *args: Any, **kwargs: Any) -> Tensor:
    settings = {name: fixed(value) for name, value in kwargs.items()}
    return session.number_like(functions.isclose(*fixed(args), **settings).all())


def _equal(session: Session, _: Function, /, input: Tensor, other: Tensor) -> bool | Tensor:
    return input.shape == other.shape and session.number_like(input.eq(other).all())


def _cond(session: Session, function: Function, /, pred: Any, true_fn: Any, false_fn: Any) -> Any:
    """The checks that the functions make leave their blocks beside the results."""
    if not callable(true_fn) or not callable(false_fn):
        return function(pred, true_fn, false_fn)
    before = session.checks

    def side(branch: Function) -> tuple[Any, Any]:
        session.checks = before
        return session.state.guarded(branch)(), session.checks

    result, session.checks = cond(fixed(pred), lambda: side(true_fn), lambda: side(false_fn))
    return result


def _while_loop(
    session: Session, function: Function, /, cond_fn: Any, body_fn: Any, loop_vars: Any
) -> Any:
    """As `_cond`. The condition is carried too, so that its checks are the body's."""
    if not (callable(cond_fn) and callable(body_fn) and isinstance(loop_vars, list | tuple)):
        return function(cond_fn, body_fn, loop_vars)
    test, body = session.state.guarded(cond_fn), session.state.guarded(body_fn)

    def carried(variables: list[Any]) -> tuple[Any, ...]:
        return as_condition(test(*variables)), session.checks, variables

    def one_round(_: Any, checks: Any, variables: list[Any]) -> tuple[Any, ...]:
        session.checks = checks
        return carried(checked_variables(body(*variables), len(variables)))

    start = carried(list(fixed(loop_vars)))
    _, session.checks, variables = while_loop(lambda going, *_: going, one_round, start)
    return variables if isinstance(loop_vars, list) else tuple(variables)


def _step(
    session: Session, step: Function, /, optimizer: RecordableOptimizer, closure: Any = None
) -> Any:
    """Parameters whose gradient is None on some paths are updated in a branch of their own."""
    loss, state = None, session.state
    if closure is not None:
        with enable_grad():
            loss = state.guarded(closure)()
    params = [param for group in optimizer.param_groups for param in group["params"]]
    pairs = [(param, grad) for param in params if (grad := param.grad) is not None]
    with state.operation("step"):
        grads = {state.traced(param): grad for param, grad in pairs}
        gates = {owner: state.traced(grad).exists for owner, grad in grads.items()}
    declared = len(session.recorder.settings)
    for gate in {id(gate): gate for gate in (None, *gates.values())}.values():
        for owner, grad in grads.items():
            owner.grad = grad if gates[owner] is gate else None
        del session.recorder.settings[declared:]  # each step declares them all, and adds to state
        cond(True if gate is None else gate, lambda: step(optimizer), lambda: None)
    for owner, grad in grads.items():
        owner.grad = grad
    return loss


MODELS: dict[Function, Function] = {
    functions.stack: functools.partial(_gathering, Pile.stacked),
    **dict.fromkeys(
        (functions.cat, functions.concat, functions.concatenate),
        functools.partial(_gathering, Pile.joined),
    ),
    functions.allclose: _allclose,
    functions.equal: _equal,
    cond: _cond,
    while_loop: _while_loop,
    RecordableOptimizer.step: _step,
}
