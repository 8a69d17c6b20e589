"""`script` and `trace`: the strict form of `compile`, and the form that asks no questions."""

from __future__ import annotations

import inspect
import types
from collections.abc import Callable, Mapping
from typing import Any

from proa import _C
from proa._capture.boundary import Backends
from proa.jit._faults import first_fault
from proa.jit._policy import Treatment, treatment
from proa.jit._session import Mode
from proa.jit._to_static import compiled


def script(obj: Any, *, backends: Backends = ("jit", "cpu")) -> Any:
    """Compiles a function or module so that no Python is left to run.

    Whatever cannot be part of a program raises `CaptureError`, which quotes the line: at once if
    the source shows it, and otherwise at the first call, which captures. A class is given back as
    it is, since methods are converted when called.
    """
    if isinstance(obj, type):
        return obj
    result = compiled("script", obj, backends, Mode.SCRIPT)
    body = getattr(result.__wrapped__, "forward", result.__wrapped__)
    body = inspect.unwrap(getattr(body, "__func__", body))
    is_converted = isinstance(body, types.FunctionType) and treatment(body) is Treatment.CONVERT
    if is_converted and (fault := first_fault(body)):
        raise getattr(result, "_compiled", result)._shown(fault)
    return result


def trace(
    func: Callable[..., Any],
    example_inputs: Any = (),
    *,
    example_kwarg_inputs: Mapping[str, Any] | None = None,
    check_trace: bool = True,
    strict: bool = True,
    backends: Backends = ("jit", "cpu"),
) -> Any:
    """Records the one path that a function or module takes for the example. It needs no source.

    Python values are taken for constants, and so is a tensor's value where Python reads it, with a
    `TracerWarning`. `check_trace` and `strict` ask PyTorch for checks, and change no result.
    """
    traced = compiled("trace", func, backends, Mode.TRACE)
    args = tuple(example_inputs) if isinstance(example_inputs, tuple | list) else (example_inputs,)
    function = getattr(traced, "_compiled", traced)
    if not _C.recorder_for(None):
        _, outcome = function._capture(args, dict(example_kwarg_inputs or {}))
        if isinstance(outcome, Exception):
            raise outcome
        outcome.first_call = None
    return traced
