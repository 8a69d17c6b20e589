"""Makes plain functions leaves of a trace, by standing in for them while it runs."""

from __future__ import annotations

import builtins
import functools
import sys
from collections.abc import Callable, Collection
from contextlib import ExitStack
from typing import Any, TypeVar

from proa.fx._proxy import intercept

F = TypeVar("F", bound=str | Callable[..., Any])

_wrapped: list[tuple[dict[str, Any], str]] = []  # globals, and a name in them


def wrap(fn_or_name: F) -> F:
    """Called at a module's top level: there, the function becomes one node of any trace."""
    frame = sys._getframe(1)
    if frame.f_locals is not frame.f_globals:
        raise RuntimeError("fx.wrap must be called at the top level of a module")
    name = fn_or_name if isinstance(fn_or_name, str) else getattr(fn_or_name, "__name__", None)
    if name is None:
        raise TypeError(f"fx.wrap takes a function or its name, not {fn_or_name!r}")
    _wrapped.append((frame.f_globals, name))
    return fn_or_name


class Patches(ExitStack):
    """Undone when the `with` block ends."""

    def __init__(self, leaf_functions: Collection[Callable[..., Any]]) -> None:
        super().__init__()
        self._leaves = {id(function) for function in leaf_functions}
        self._visited: set[int] = set()

    def wrap_registered(self) -> None:
        self.callback(self._visited.clear)
        for namespace, name in _wrapped:
            if name in namespace or hasattr(builtins, name):
                self._stand_in(namespace, name)

    def wrap_leaves_in(self, namespace: dict[str, Any]) -> None:
        if id(namespace) not in self._visited:
            self._visited.add(id(namespace))
            for name in [name for name, value in namespace.items() if id(value) in self._leaves]:
                self._stand_in(namespace, name)

    def set_method(self, cls: type, name: str, method: Callable[..., Any]) -> None:
        if name in vars(cls):
            self.callback(setattr, cls, name, vars(cls)[name])
        else:
            self.callback(delattr, cls, name)
        setattr(cls, name, method)

    def _stand_in(self, namespace: dict[str, Any], name: str) -> None:
        if name in namespace:
            function = namespace[name]
            self.callback(namespace.__setitem__, name, function)
        else:
            function = getattr(builtins, name)
            self.callback(namespace.pop, name)

        @functools.wraps(function)
        def stand_in(*args: Any, **kwargs: Any) -> Any:
            proxy = intercept(function, args, kwargs)
            return function(*args, **kwargs) if proxy is NotImplemented else proxy

        namespace[name] = stand_in
