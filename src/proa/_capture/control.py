"""`cond` and `while_loop`: ops under a recorder, and plain Python elsewhere."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from proa import _C
from proa._C import Tensor
from proa._capture.branches import record_cond
from proa._capture.joining import UNDEFINED, flattened
from proa._capture.loops import checked_variables, record_while
from proa._capture.recorder import ProgramRecorder
from proa._capture.sizes import as_condition
from proa.autograd._hooks import check_callable

__all__ = ["UNDEFINED", "as_condition", "cond", "is_number", "while_loop"]

T = TypeVar("T")


def cond(pred: Any, true_fn: Callable[[], T], false_fn: Callable[[], T]) -> T:
    """`true_fn() if pred else false_fn()`, which a program decides anew on each run.

    `pred` is a tensor with one element. The functions return nests of tensors and numbers that
    agree in structure, dtypes and numbers of dimensions. In a program both are traced.
    """
    check_callable("cond", true_fn=true_fn, false_fn=false_fn)
    pred = as_condition(pred)
    recorder = _C.recorder_for(pred) if isinstance(pred, Tensor) else None
    if not isinstance(recorder, ProgramRecorder):
        return true_fn() if pred else false_fn()
    result: T = record_cond(recorder.state, pred, true_fn, false_fn)
    return result


def while_loop(
    cond_fn: Callable[..., Any], body_fn: Callable[..., Sequence[Any]], loop_vars: Sequence[Any]
) -> Any:
    """Replaces `loop_vars` by `body_fn(*loop_vars)` while `cond_fn(*loop_vars)`, and returns them.

    `loop_vars` is a list or tuple of tensors, numbers and nests of them. Their sizes may change,
    but not their dtypes or numbers of dimensions. In a program the functions are traced a few
    times, and a number that changes becomes a 0-d tensor which promotes as the number would.
    """
    check_callable("while_loop", cond_fn=cond_fn, body_fn=body_fn)
    if not isinstance(loop_vars, list | tuple):
        found = type(loop_vars).__name__
        raise TypeError(f"while_loop: loop_vars must be a list or tuple, not {found}")
    variables = list(loop_vars)
    pred = as_condition(cond_fn(*variables))
    recorder = _C.recorder_for(
        [x for x in flattened([pred, variables])[0] if isinstance(x, Tensor)]
    )
    if not isinstance(recorder, ProgramRecorder):
        while pred:
            variables = checked_variables(body_fn(*variables), len(variables))
            pred = cond_fn(*variables)
    elif isinstance(pred, Tensor) or pred:
        variables = record_while(recorder.state, pred, cond_fn, body_fn, variables)
    return variables if isinstance(loop_vars, list) else tuple(variables)


def is_number(tensor: Tensor) -> bool:
    """Whether a symbolic tensor stands for a Python number."""
    traced = tensor._symbol
    return traced is not None and bool(traced.recorder.state.is_number(traced.alias.origin))
