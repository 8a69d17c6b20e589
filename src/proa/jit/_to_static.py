"""`proa.compile`: a function that runs as a program, captured once for each kind of call."""

from __future__ import annotations

import functools
import linecache
import sys
import types
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeVar, overload

from proa import _C, _debug
from proa._capture.boundary import Backends
from proa._capture.source import CaptureError
from proa._frames import warn
from proa.ir import Program
from proa.jit._capture import Args, Attempt, Capture, Kwargs, definition_of, detour
from proa.jit._export import outline
from proa.jit._markers import Wrapper, exported_methods
from proa.jit._session import FAILED_CHECK, Lessons, Mode, NeedsPython, blame
from proa.lazy._scope import run_lazily
from proa.nn import Module
from proa.runtime._locks import ForkSafeLock
from proa.runtime._network import resolve_backends

_MOST_PROGRAMS = 64
_MOST_ABANDONED = 8

P = ParamSpec("P")
R = TypeVar("R", covariant=True)


class CaptureWarning(RuntimeWarning):
    """A compiled function cannot be one program, and so runs its Python on each call."""

    __module__ = "proa.jit"


class CompiledFunction(Wrapper, _C.Dispatcher):
    """What `proa.compile` makes of a function."""

    def __init__(self, function: Callable[..., Any], backends: Backends, mode: Mode) -> None:
        functools.update_wrapper(self, function, updated=())
        self._name: str = getattr(function, "__name__", type(function).__name__)
        self._backends, self._mode = backends, mode
        self._captures: list[Capture] = []
        self._detours: list[_C.Shortcut] = []
        self._recompiles: list[str] = []
        self._lessons = Lessons()
        self._seen: list[Any] = []  # the arguments of each capture, for `save`
        self._has_warned = self._has_run_eagerly = False
        self._lock = ForkSafeLock()

    @property
    def programs(self) -> list[Program]:
        """The programs captured so far, oldest first."""
        return [capture.program for capture in self._captures]

    @property
    def recompiles(self) -> list[str]:
        """For each capture after the first, why the program before it would not do."""
        return list(self._recompiles)

    def _miss(self, args: Args, kwargs: Kwargs) -> Any:
        if _C.recorder_for(None) or any(map(_C.recorder_for, (*args, *kwargs.values()))):
            # Inside another recording, this function becomes part of that program.
            return self.__wrapped__(*args, **kwargs)
        if len(self._captures) >= _MOST_PROGRAMS:
            reason = self._captures[-1].route.objection(args, kwargs)
            cause = f"it has been compiled {_MOST_PROGRAMS} times, and now {reason}"
            error = CaptureError.at(cause, definition_of(self.__wrapped__))
            return self._instead(error, args, kwargs)
        if len(self._detours) >= _MOST_ABANDONED:
            return self._run_lazily(args, kwargs)
        with self._lock.held:
            attempt, outcome = self._capture(args, kwargs)
        if isinstance(outcome, Capture):
            return outcome.run_first()
        if self._mode is not Mode.PARTIAL and not isinstance(outcome, NeedsPython):
            raise self._shown(outcome)
        shortcut = detour(attempt, self._run_lazily)
        if isinstance(outcome, CaptureError):
            self._warn(outcome)
        # If the error is the function's own, it comes again now, after the effects before it.
        result = self._run_lazily(args, kwargs)
        self._warn(outcome)
        self._detours.append(shortcut)
        self._publish()
        return result

    def _capture(self, args: Args, kwargs: Kwargs) -> tuple[Attempt, Capture | Exception]:
        reason = self._captures[-1].route.objection(args, kwargs) if self._captures else None
        if reason:
            _debug.show(_debug.Level.TIMINGS, f"capturing {self._name} again: {reason}")
        while True:
            attempt = Attempt(self.__wrapped__, self._mode, self._lessons)
            try:
                capture = Capture(attempt, args, kwargs, self._name, self._backends, self._instead)
            except Exception as error:
                if attempt.has_recorded and not isinstance(error, CaptureError):
                    raise  # no fault of the function's
                if attempt.session.has_learnt:
                    continue
                return attempt, error
            finally:
                attempt.close()
            self._captures.append(capture)
            self._seen.append(outline((args, kwargs)))
            self._recompiles += [reason] if reason else []
            self._publish()
            return attempt, capture

    def _publish(self) -> None:
        """The tuple is replaced, not changed, since other threads may be going through it."""
        programs = [capture.route.shortcut for capture in reversed(self._captures)]
        self._shortcuts = (*programs, *self._detours)

    def _instead(self, error: Exception, args: Args, kwargs: Kwargs) -> Any:
        if not isinstance(error, CaptureError):
            return self._run_eagerly(error, args, kwargs)
        if self._mode is not Mode.PARTIAL:
            raise self._shown(error)
        self._warn(error)
        return self._run_lazily(args, kwargs)

    def _run_eagerly(self, failure: Exception, args: Args, kwargs: Kwargs) -> Any:
        """After a failed check or kernel. Python then raises the very error, or catches it."""
        cause = str(failure).replace(FAILED_CHECK, "")
        notice = f"{self._name} ran eagerly, since its program stopped before any effect: {cause}"
        try:
            result = self.__wrapped__(*args, **kwargs)
        except Exception as error:
            error.add_note(notice)  # a warning that is made an error would hide this one
            raise
        if not self._has_run_eagerly:
            self._has_run_eagerly = True
            warn(notice, CaptureWarning)
        return result

    def _run_lazily(self, args: Args, kwargs: Kwargs) -> Any:
        return run_lazily(self.__wrapped__, args, kwargs, self._backends)

    def _warn(self, error: Exception) -> None:
        if not isinstance(error, CaptureError):
            error = blame(f"on symbolic tensors it raises {error!r}", error)
        if not self._has_warned and not isinstance(error, NeedsPython):
            self._has_warned = True
            warn(f"{self._name} runs lazily, and not as one program: {error}", CaptureWarning)

    def _shown(self, error: Exception) -> Exception:
        """A script's error quotes the line."""
        if self._mode is Mode.SCRIPT and isinstance(error, CaptureError) and error.where:
            text = linecache.getline(error.where.file, error.where.line).strip()
            error.args = (f"{self._name} cannot be scripted: {error}\n    {text}",)
        return error

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A copy captures afresh. A decorated function is found by its name, as a plain one is."""
        function = self.__wrapped__
        if isinstance(function, types.FunctionType):
            owner: object = sys.modules.get(function.__module__)
            for part in function.__qualname__.split("."):
                owner = getattr(owner, part, None)
            if owner is self:
                return function.__qualname__
        return CompiledFunction, (function, self._backends, self._mode)

    def __repr__(self) -> str:
        return f"<compiled {self._name}>"


class CompiledModule(Wrapper, Module):
    """What `proa.compile` makes of a module. The two share their parameters, buffers and mode.

    It is of the module's class too, so it has the same methods.
    """

    __slots__ = ("__wrapped__", "_compiled", "_methods")
    __wrapped__: Module
    _compiled: CompiledFunction
    _methods: dict[str, CompiledFunction]

    @property
    def programs(self) -> list[Program]:
        return list(self._compiled.programs)

    @property
    def recompiles(self) -> list[str]:
        return list(self._compiled.recompiles)

    def __reduce__(self) -> tuple[Any, ...]:
        compiled = self._compiled
        return _compiled_module, (self.__wrapped__, compiled._backends, compiled._mode)

    def __repr__(self) -> str:
        return f"compiled {self.__wrapped__!r}"


# CPython gets `__call__` through its descriptor, so a call goes straight to the native path.
CompiledModule.forward = CompiledModule.__call__ = vars(CompiledModule)["_compiled"]  # type: ignore[method-assign]


@functools.cache
def _compiled_class(cls: type[Module], exported: tuple[str, ...]) -> type[CompiledModule]:
    methods = {name: property(lambda self, name=name: self._methods[name]) for name in exported}  # type: ignore[misc]
    return type(cls.__name__, (CompiledModule, cls), {"__module__": __name__, **methods})


def _compiled_module(module: Module, backends: Backends, mode: Mode) -> CompiledModule:
    exported = exported_methods(type(module)) if mode is Mode.SCRIPT else ()
    methods = {name: CompiledFunction(getattr(module, name), backends, mode) for name in exported}
    compiled = object.__new__(_compiled_class(type(module), exported))  # type: ignore[arg-type]
    object.__setattr__(compiled, "__dict__", vars(module))
    object.__setattr__(compiled, "__wrapped__", module)
    object.__setattr__(compiled, "_compiled", CompiledFunction(module, backends, mode))
    object.__setattr__(compiled, "_methods", methods)
    return compiled


def compiled(caller: str, function: Any, backends: Backends, mode: Mode) -> Any:
    if not callable(function):
        raise TypeError(f"{caller}: expected a function or a Module, not {type(function).__name__}")
    if isinstance(function, Wrapper):
        function = function.__wrapped__
    make = _compiled_module if isinstance(function, Module) else CompiledFunction
    return make(function, resolve_backends(backends), mode)


class Compiled(Protocol[P, R]):
    """How a type checker sees a `CompiledFunction`: with the function's own signature."""

    @property
    def programs(self) -> list[Program]: ...
    @property
    def recompiles(self) -> list[str]: ...
    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    def __get__(self, instance: object, owner: type | None = None, /) -> Any: ...


@overload
def to_static(
    function: Module, *, backends: Backends = ..., fullgraph: bool = ...
) -> CompiledModule: ...
@overload
def to_static(
    function: Callable[P, R], *, backends: Backends = ..., fullgraph: bool = ...
) -> Compiled[P, R]: ...
@overload
def to_static(
    *, backends: Backends = ..., fullgraph: bool = ...
) -> Callable[[Callable[P, R]], Compiled[P, R]]: ...
def to_static(
    function: Callable[..., Any] | None = None,
    *,
    backends: Backends = ("jit", "cpu"),
    fullgraph: bool = False,
) -> Any:
    """Compiles a function or module, with its branches, loops, gradients and optimizer steps.

    The Python runs once for each new kind of call, on symbolic tensors; after that only the program
    does. Each op goes to the first of `backends` that takes it. A function that does what a program
    cannot repeat runs lazily, with one warning; under `fullgraph=True` it raises `CaptureError`.
    """
    if function is None:
        resolve_backends(backends)
        return functools.partial(to_static, backends=backends, fullgraph=fullgraph)
    return compiled("compile", function, backends, Mode.FULLGRAPH if fullgraph else Mode.PARTIAL)
