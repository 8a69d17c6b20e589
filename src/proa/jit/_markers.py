"""What scripts say about their functions, and ask about how they are being run."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

from proa.autograd._recorder import active

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

EXPORTED: weakref.WeakSet[Any] = weakref.WeakSet()
IGNORED: weakref.WeakSet[Any] = weakref.WeakSet()
UNUSED: weakref.WeakSet[Any] = weakref.WeakSet()


class Wrapper:
    """An object of Proa's that stands for the user's `__wrapped__`."""

    __slots__ = ()
    __wrapped__: Any


def _marked(function: F, marks: weakref.WeakSet[Any]) -> F:
    marks.add(getattr(function, "fget", None) or getattr(function, "__func__", function))
    return function


def exported_methods(cls: type) -> tuple[str, ...]:
    members = {name: x for base in reversed(cls.__mro__) for name, x in vars(base).items()}
    marked = [name for name, x in members.items() if isinstance(x, FunctionType) and x in EXPORTED]
    return tuple([name for name in marked if name != "forward"])


def export(fn: F) -> F:
    """Marks a method that `script` compiles, as it does `forward`."""
    return _marked(fn, EXPORTED)


def ignore(drop: Any = False) -> Any:
    """Marks a function that stays Python. A script that calls it runs lazily, and is no program."""
    if isinstance(drop, bool):
        return unused if drop else ignore
    return _marked(drop, IGNORED)


def unused(fn: F) -> F:
    """Marks a function that a script must not call."""
    return _marked(fn, UNUSED)


def annotate(the_type: object, the_value: T) -> T:
    """Gives `the_value`. Types are found by running the code, so none need be declared."""
    return the_value


def is_scripting() -> bool:
    """Whether `script` is capturing this code."""
    return getattr(active(), "is_scripting", False)


def is_tracing() -> bool:
    """Whether `trace` is recording this code."""
    return getattr(active(), "is_tracing", False)
