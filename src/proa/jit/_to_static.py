"""`proa.compile`: a function that runs as a program, captured once for each kind of call."""

from __future__ import annotations

import functools
import sys
import threading
import types
import warnings
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from itertools import repeat
from typing import Any, overload

from proa import _C, _debug
from proa._C import Tensor
from proa._capture.boundary import Backends
from proa._capture.structure import take_apart, tensors_and_key
from proa.ir import Program
from proa.jit._capture import Capture
from proa.jit._reachable import Wrapper
from proa.nn import Module
from proa.runtime._network import resolve_backends

_MOST_PROGRAMS = 64
_WARN_AT = 16


class CompiledFunction(Wrapper):
    """What `proa.compile` makes of a function."""

    def __init__(self, function: Callable[..., Any], backends: Backends) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._name: str = getattr(function, "__name__", type(function).__name__)
        self._backends = backends
        self._captures: dict[Hashable, list[Capture]] = {}
        self._history: deque[tuple[Hashable, Capture]] = deque()
        self._count = 0
        self._lock = threading.RLock()

    @property
    def programs(self) -> list[Program]:
        """The programs captured so far, oldest first."""
        return [capture.program for _, capture in self._history]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        tensors: Sequence[Tensor] = args
        layout: Hashable = len(args)
        if kwargs or not all(map(isinstance, args, repeat(Tensor))):
            tensors, layout = tensors_and_key(args, kwargs)
        if _C.recorder_for(tensors):
            # Inside another recording, this function becomes part of that program.
            return self._function(*args, **kwargs)
        key = (layout, _C.signature(tensors, None), _C.is_grad_enabled(), _C.get_default_dtype())
        for capture in self._captures.get(key, ()):
            if (slots := capture.accept(tensors)) is not None:
                return capture.run(slots)
        capture = self._capture(key, args, kwargs)
        return capture.run(capture.prepare(tensors))

    def _capture(self, key: Hashable, args: Any, kwargs: Any) -> Capture:
        with self._lock:
            earlier = self._captures.get(key, [])
            if self._count:
                self._explain(earlier[0].objection() if earlier else _NEW_ARGUMENTS)
            capture = Capture(
                self._function, self._name, *take_apart((args, kwargs)), self._backends
            )
            self._count += 1
            # Lists are replaced, not changed, since other threads may be going through them.
            self._captures[key] = [capture, *earlier]
            self._history.append((key, capture))
            if len(self._history) > _MOST_PROGRAMS:
                old_key, _ = self._history.popleft()
                if kept := self._captures.pop(old_key)[:-1]:
                    self._captures[old_key] = kept
            return capture

    def _explain(self, reason: str) -> None:
        _debug.show(_debug.Level.TIMINGS, f"capturing {self._name} again: {reason}")
        if self._count == _WARN_AT:
            warnings.warn(
                f"{self._name} has been compiled {_WARN_AT} times, now because {reason}. A number"
                " that keeps changing should be passed as a tensor.",
                RuntimeWarning,
                stacklevel=4,
            )

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A copy captures afresh. A decorated function is found by its name, as a plain one is."""
        if isinstance(self._function, types.FunctionType):
            owner: object = sys.modules.get(self._function.__module__)
            for part in self._function.__qualname__.split("."):
                owner = getattr(owner, part, None)
            if owner is self:
                return self._function.__qualname__
        return CompiledFunction, (self._function, self._backends)

    def __repr__(self) -> str:
        return f"<compiled {self._name}>"


_NEW_ARGUMENTS = "its arguments (or the grad mode or default dtype) differ from those before"


class CompiledModule(Wrapper, Module):
    """What `proa.compile` makes of a module. The two share their parameters, buffers and mode.

    It is of the module's class too, so it has the same methods.
    """

    __slots__ = ("__wrapped__", "_compiled")
    __wrapped__: Module
    _compiled: CompiledFunction

    @property
    def programs(self) -> list[Program]:
        return list(self._compiled.programs)

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._compiled(*args, **kwargs)

    __call__ = forward

    def __reduce__(self) -> tuple[Any, ...]:
        return _compiled_module, (self.__wrapped__, self._compiled._backends)

    def __repr__(self) -> str:
        return f"compiled {self.__wrapped__!r}"


@functools.cache
def _compiled_class(cls: type[Module]) -> type[CompiledModule]:
    return type(cls.__name__, (CompiledModule, cls), {"__module__": __name__})


def _compiled_module(module: Module, backends: Backends) -> CompiledModule:
    compiled = object.__new__(_compiled_class(type(module)))  # type: ignore[arg-type]
    object.__setattr__(compiled, "__dict__", vars(module))
    object.__setattr__(compiled, "__wrapped__", module)
    object.__setattr__(compiled, "_compiled", CompiledFunction(module, backends))
    return compiled


@overload
def to_static(  # type: ignore[overload-overlap]
    function: Module, *, backends: Backends = ..., fullgraph: bool = ...
) -> CompiledModule: ...
@overload
def to_static(
    function: Callable[..., Any], *, backends: Backends = ..., fullgraph: bool = ...
) -> CompiledFunction: ...
@overload
def to_static(
    *, backends: Backends = ..., fullgraph: bool = ...
) -> Callable[[Callable[..., Any]], Any]: ...
def to_static(
    function: Callable[..., Any] | None = None,
    *,
    backends: Backends = ("jit", "cpu"),
    fullgraph: bool = False,
) -> Any:
    """Compiles a function or module, with the `grad`, `backward` and `step` calls inside it.

    The Python runs once for each new kind of call, on symbolic tensors; after that only the program
    does. Each op goes to the first of `backends` that takes it. What a program cannot repeat raises
    `CaptureError`, which names the line; `fullgraph=True` promises that it always will.
    """
    resolved = resolve_backends(backends)
    if function is None:
        return functools.partial(to_static, backends=backends, fullgraph=fullgraph)
    if not callable(function):
        raise TypeError(f"compile: expected a function or a Module, not {type(function).__name__}")
    if isinstance(function, Wrapper):
        function = function.__wrapped__
    if isinstance(function, Module):
        return _compiled_module(function, resolved)
    return CompiledFunction(function, resolved)
