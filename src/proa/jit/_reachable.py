"""Guards the Python state that traced code can reach.

Nothing shows which values a function reads, so this follows every global, closure cell and item
from the function and its arguments, and every attribute whose name occurs in code that has run.
"""

from __future__ import annotations

import array
import contextvars
import functools
import gc
import numbers
import operator
import sys
import types
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, MappingView
from typing import Any

from proa._C import Tensor
from proa._capture.source import is_library
from proa.ir import SourceLine
from proa.jit._guards import Guard
from proa.nn import Module
from proa.optim import Optimizer
from proa.optim._recordable import RecordableOptimizer
from proa.optim.lr_scheduler import LRScheduler

_MISSING = object()
_ATOMS = (str, bytes, type(None), range, slice, numbers.Number)


class Wrapper:
    """An object of Proa's that stands for the user's `__wrapped__`."""

    __slots__ = ()
    __wrapped__: Any


class Reachable:
    def __init__(self) -> None:
        self.guards: list[Guard] = []
        self.untouchable: list[Guard] = []  # may change between calls, but not during one
        self.pinned: list[object] = []  # reached by a way that has no guard
        self.tensors: list[Tensor] = []
        self.iterators: list[Iterator[Any]] = []
        self._seen: dict[int, object] = {}
        self._globals: set[tuple[int, str]] = set()
        self._names: dict[str, SourceLine | None] = {}
        self._method_names: set[str] = set()
        self._every_name: SourceLine | None = None
        self._exposed: dict[int, SourceLine] = {}
        # Attributes that no code has named yet, as they were when their owners were first seen.
        self._unnamed: defaultdict[str, dict[int, Guard]] = defaultdict(dict)
        self._optimizers: list[Optimizer] = []
        self._pending: deque[tuple[object, str, SourceLine | None]] = deque()

    def add(self, value: object, label: str, where: SourceLine | None) -> None:
        self._follow([value], label, where)
        self._drain()

    def add_global(self, namespace: dict[str, Any], name: str, where: SourceLine) -> None:
        if (id(namespace), name) not in self._globals:
            self._globals.add((id(namespace), name))
            self.pinned.append(namespace)
            self._keep(_guard(dict.get, (namespace, name, _MISSING), name, where))
            self._drain()

    def add_name(self, name: str, where: SourceLine | None, only_called: bool = False) -> None:
        """Code that mentions the attribute `name` is about to run."""
        if name in self._names or (only_called and name in self._method_names):
            return
        if only_called:
            self._method_names.add(name)
        else:
            self._names[name] = where
        self._reconsider([name], where)

    def add_every_name(self, where: SourceLine) -> None:
        """Code that may look up any attribute of any instance is about to run."""
        if self._every_name is None:
            self._every_name = where
            self._reconsider(list(self._unnamed), where)

    def expose(self, owner: object, where: SourceLine) -> None:
        """Code that may look up any attribute of `owner` is about to run."""
        if id(owner) in self._seen and id(owner) not in self._exposed:
            classes = (owner if isinstance(owner, type) else type(owner)).__mro__
            self._exposed.update({id(x): where for x in (owner, *classes)})
            self._reconsider(list(self._unnamed), where)

    def finish(self) -> None:
        """Proa's optimizers make their state during the trace, so it is guarded only now."""
        while self._optimizers:
            optimizer = self._optimizers.pop()
            self._add_attribute(optimizer, vars(optimizer), "state", None)
            self._drain()

    def _reconsider(self, names: list[str], where: SourceLine | None) -> None:
        for name in names:
            for owner, guard in self._unnamed.pop(name, {}).items():
                self._consider(self._seen[owner], name, guard, where)
        self._drain()

    def _consider(self, owner: object, name: str, guard: Guard, where: SourceLine | None) -> None:
        # `optimizer.step()` must not tie the program to a counter that is also called `step`.
        is_called = name in self._method_names or name.startswith("__")
        if (
            name in self._names
            or (is_called and callable(guard.expected))
            or id(owner) in self._exposed
            or (self._every_name and not isinstance(owner, type | types.ModuleType | Optimizer))
        ):
            self._keep(guard._replace(where=self._names.get(name) or where))
        else:
            self._unnamed[name][id(owner)] = guard

    def _keep(self, guard: Guard) -> None:
        self.guards.append(guard)
        self._pending.append((guard.expected, guard.label, guard.where))

    def _follow(self, values: Any, label: str, where: SourceLine | None) -> None:
        for value in values:
            self.pinned.append(value)
            self._pending.append((value, label, where))

    def _drain(self) -> None:
        while self._pending:
            value, label, where = self._pending.popleft()
            if id(value) not in self._seen and not isinstance(value, _ATOMS):
                self._seen[id(value)] = value
                self._visit_items(value, label, where)
                self._follow(_parts(value), label, where)
                self._visit_attributes(value, where)

    def _visit_items(self, value: Any, label: str, where: SourceLine | None) -> None:
        def guard(get: Callable[..., Any], kind: Any) -> Guard:
            return _guard(get, (value,), label, where)._replace(kind=kind)

        def guard_items(get: Callable[..., Any], keys: Any, kind: Any) -> None:
            self.guards.append(guard(len, kind))
            for key in keys:
                shown = repr(key) if isinstance(key, str | int) else "..."
                arguments = (value, key, _MISSING) if get is dict.get else (value, key)
                self._keep(_guard(get, arguments, f"{label}[{shown}]", where)._replace(kind=kind))

        np = sys.modules.get("numpy")
        if isinstance(value, Tensor):
            self.tensors.append(value)
        elif isinstance(value, dict):
            guard_items(dict.get, list(value), "place")
            self.guards.append(guard(_Keys, "fixed"))
        elif isinstance(value, list):
            guard_items(list.__getitem__, range(len(value)), "place")
        elif isinstance(value, tuple):
            guard_items(tuple.__getitem__, range(len(value)), "fixed")
        elif isinstance(value, set | deque | bytearray | array.array):
            self.guards.append(guard(tuple, "copy"))
        elif np and isinstance(value, np.ndarray):
            self.guards.append(guard(_elements, "copy"))
        elif isinstance(value, weakref.ref):
            self._keep(guard(operator.call, "place"))
        elif isinstance(value, contextvars.ContextVar):
            self._keep(_guard(contextvars.ContextVar.get, (value, _MISSING), label, where))
        elif type(value).__module__.startswith("numpy.random") and not callable(value):
            self.untouchable.append(guard(_draws, "copy"))
        elif isinstance(value, types.FunctionType):
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                self._keep(_guard(_content, (cell,), name, where))
        elif isinstance(value, operator.attrgetter | operator.methodcaller) and where:
            self.add_every_name(where)
        elif isinstance(value, Iterator):
            self.iterators.append(value)
            if _is_library_class(type(value)):
                self.untouchable.append(guard(_position, "copy"))

    def _visit_attributes(self, value: Any, where: SourceLine | None) -> None:
        namespace: Mapping[str, Any] = {}
        if isinstance(value, types.ModuleType):
            if not is_library(value.__name__, vars(value).get("__file__")):
                namespace = vars(value)
        elif isinstance(value, type):
            self._follow(value.__bases__, value.__name__, where)
            namespace = {} if _is_library_class(value) else vars(value)
        elif _has_own_attributes(value):
            self._follow([value, type(value)], type(value).__name__, where)
            namespace = getattr(value, "__dict__", {})
            label = f"the attributes of a {type(value).__name__}"
            self.guards.append(_guard(len, (namespace,), label, where))
            for name in _slot_names(type(value)):
                label = f"{type(value).__name__}.{name}"
                guard = _guard(getattr, (value, name, _MISSING), label, where)
                self._consider(value, name, guard, where)
        self.pinned.append(namespace)
        for name in list(namespace):
            if name == "state" and isinstance(value, RecordableOptimizer):
                self._optimizers.append(value)
            elif isinstance(name, str):
                self._add_attribute(value, namespace, name, where)

    def _add_attribute(
        self, owner: Any, namespace: Mapping[str, Any], name: str, where: SourceLine | None
    ) -> None:
        is_named = isinstance(owner, type | types.ModuleType | types.FunctionType)
        label = f"{(owner if is_named else type(owner)).__name__}.{name}"
        get = dict.get if isinstance(namespace, dict) else type(namespace).get
        self._consider(owner, name, _guard(get, (namespace, name, _MISSING), label, where), where)


def _guard(
    get: Callable[..., Any], arguments: tuple[Any, ...], label: str, where: SourceLine | None
) -> Guard:
    return Guard(get, arguments, get(*arguments), label, where)


class _Keys(tuple[Any, ...]):
    """A dict's keys in order. Not being a plain tuple, it is compared item by item."""


def _parts(value: Any) -> list[Any]:
    """What `value` leads to that is neither an attribute nor an item with a guard."""
    if isinstance(value, dict | set | frozenset | deque):
        return list(value)
    if isinstance(value, types.FunctionType):
        return [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, functools._lru_cache_wrapper):  # its results, but not their changing table
        parts = gc.get_referents(value)
        results = [item for part in parts if isinstance(part, dict) for item in part.values()]
        return [part for part in parts + results if isinstance(part, Tensor | tuple | list)]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, Wrapper | staticmethod | classmethod):
        return [value.__wrapped__]
    if isinstance(value, types.MethodType | types.BuiltinMethodType | types.MethodWrapperType):
        return [value.__self__, getattr(value, "__func__", None)]
    if isinstance(value, types.MappingProxyType | MappingView):
        return [part for part in gc.get_referents(value) if isinstance(part, Mapping)]
    if isinstance(value, Iterator) and not isinstance(value, types.GeneratorType):
        parts = gc.get_referents(value)
        nested = [item for part in parts if isinstance(part, tuple) for item in part]
        return [part for part in parts + nested if isinstance(part, Iterator)]
    return []


def _is_library_class(cls: type) -> bool:
    return is_library(cls.__module__, getattr(sys.modules.get(cls.__module__), "__file__", None))


def _has_own_attributes(value: object) -> bool:
    if isinstance(value, Tensor | types.FunctionType):
        return bool(getattr(value, "__dict__", None))
    cls = type(value)
    if cls.__module__.partition(".")[0] == "proa" and _is_library_class(cls):
        return isinstance(value, Module | Optimizer | LRScheduler)
    return cls.__module__ != "builtins"


def _slot_names(cls: type) -> list[str]:
    members = (item for base in cls.__mro__ for item in vars(base).items())
    return [name for name, member in members if isinstance(member, types.MemberDescriptorType)]


def _content(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _elements(values: Any) -> tuple[Any, ...]:
    return values.shape, values.tobytes()


def _position(iterator: Iterator[Any]) -> tuple[int, str]:
    return operator.length_hint(iterator), repr(iterator)


def _draws(generator: Any) -> str:
    source = getattr(generator, "bit_generator", None) or getattr(generator, "_bit_generator", None)
    return repr(getattr(source or generator, "state", None))
