"""Guards the Python state that traced code can reach.

Nothing shows which values a function reads, so this follows every global, closure cell and item
from the function and its arguments, and every attribute whose name occurs in code that has run.
"""

from __future__ import annotations

import functools
import numbers
import sys
import sysconfig
import types
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from proa._C import Tensor
from proa._capture.source import is_proa
from proa.ir import SourceLine
from proa.jit._guards import Guard
from proa.nn import Module
from proa.optim import Optimizer
from proa.optim.lr_scheduler import LRScheduler

_MISSING = object()
_ATOMS = (Tensor, numbers.Number, str, bytes, type(None), range, slice)
_LIBRARIES = frozenset({*sys.stdlib_module_names, "numpy", "optree"})
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")

_Read = Callable[[], Any]


def is_library(module_name: object, file: str | None) -> bool:
    """Whether a module is Proa, NumPy or Python's own, whose settings are taken to stay put."""
    package = str(module_name).partition(".")[0]
    if file and is_proa(file):
        return True
    if package not in _LIBRARIES:
        return False
    # A user's `types.py` or `code.py` is still the user's.
    is_standard = not file or file.startswith((_STANDARD_LIBRARY, "<frozen"))
    return is_standard or package not in sys.stdlib_module_names


def _is_library_class(cls: type) -> bool:
    return is_library(cls.__module__, getattr(sys.modules.get(cls.__module__), "__file__", None))


class Reachable:
    def __init__(self) -> None:
        self.guards: list[Guard] = []
        self.untouchable: list[Guard] = []  # may change between calls, but not during one
        self.iterators: list[Iterator[Any]] = []
        self._seen: dict[int, object] = {}
        self._guarded: set[tuple[int, object]] = set()
        self._names: dict[str, SourceLine | None] = {}
        self._method_names: set[str] = set()
        self._every_name: SourceLine | None = None
        self._unnamed: dict[str, list[tuple[object, _Read]]] = {}
        self._pending: deque[tuple[object, str, SourceLine | None]] = deque()

    def add(self, value: object, label: str, where: SourceLine | None) -> None:
        self._pending.append((value, label, where))
        self._drain()

    def add_global(self, namespace: dict[str, Any], name: str, where: SourceLine) -> None:
        self._guard(namespace, name, partial(namespace.get, name, _MISSING), name, where)
        self._drain()

    def add_name(self, name: str, where: SourceLine | None, only_called: bool = False) -> None:
        """Code that mentions the attribute `name` is about to run."""
        if name in self._names or (only_called and name in self._method_names):
            return
        if only_called:
            self._method_names.add(name)
        else:
            self._names[name] = where
        for owner, read in self._unnamed.pop(name, ()):
            self._attribute(owner, name, read, where)
        self._drain()

    def add_every_name(self, where: SourceLine) -> None:
        """Code that computes attribute names is about to run."""
        if self._every_name is None:
            self._every_name = where
            for name, waiting in list(self._unnamed.items()):
                del self._unnamed[name]
                for owner, read in waiting:
                    self._attribute(owner, name, read, where)
            self._drain()

    def _attribute(self, owner: object, name: str, read: _Read, where: SourceLine | None) -> None:
        # `optimizer.step()` must not tie the program to a counter that is also called `step`.
        named = name in self._names or (name in self._method_names and callable(read()))
        is_plain = not isinstance(owner, type | types.ModuleType)
        if named or (self._every_name and is_plain):
            label = (
                f"{getattr(owner, '__name__', '') if not is_plain else type(owner).__name__}.{name}"
            )
            self._guard(owner, name, read, label, self._names.get(name) or where)
        else:
            self._unnamed.setdefault(name, []).append((owner, read))

    def _guard(
        self, owner: object, key: object, read: _Read, label: str, where: SourceLine | None
    ) -> None:
        if (id(owner), key) not in self._guarded:
            self._guarded.add((id(owner), key))
            self.guards.append(Guard(read, read(), label, where))
            self._pending.append((self.guards[-1].expected, label, where))

    def _drain(self) -> None:
        while self._pending:
            value, label, where = self._pending.popleft()
            if not isinstance(value, _ATOMS) and id(value) not in self._seen:
                self._seen[id(value)] = value
                self._visit(value, label, where)

    def _visit(self, value: Any, label: str, where: SourceLine | None) -> None:
        def follow(*values: object) -> None:
            self._pending.extend((item, label, where) for item in values)

        def by_value(read: _Read, guards: list[Guard] = self.guards) -> None:
            guards.append(Guard(read, read(), label, where, rebuilds=True))

        np = sys.modules.get("numpy")
        if isinstance(value, dict | list):
            self._guard(value, len, partial(len, value), label, where)
            for key in list(value) if isinstance(value, dict) else range(len(value)):
                read = partial(dict.get, value, key, _MISSING) if isinstance(value, dict) else None
                read = read or partial(list.__getitem__, value, key)
                self._guard(value, key, read, f"{label}[{_shown(key)}]", where)
        elif isinstance(value, set | deque | bytearray):
            by_value(partial(tuple, value))
            follow(*value)
        elif isinstance(value, tuple | frozenset):
            follow(*value)
        elif np and isinstance(value, np.ndarray):
            by_value(lambda: (value.shape, value.tobytes()))
        elif type(value).__module__.startswith("numpy.random") and not callable(value):
            by_value(partial(_draws, value), self.untouchable)
        elif isinstance(value, types.FunctionType):
            follow(*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                self._guard(cell, None, partial(_content, cell), name, where)
        elif isinstance(value, functools.partial):
            follow(value.func, *value.args, *value.keywords.values())
        elif isinstance(value, property):
            follow(value.fget)
        elif isinstance(value, staticmethod | classmethod):
            follow(value.__func__)
        elif isinstance(value, types.MethodType | types.BuiltinMethodType):
            follow(value.__self__, getattr(value, "__func__", None))
        elif isinstance(value, Iterator):
            self.iterators.append(value)
        self._visit_attributes(value, where)

    def _visit_attributes(self, value: Any, where: SourceLine | None) -> None:
        namespace: Mapping[str, Any] = {}
        if isinstance(value, types.ModuleType):
            if not is_library(value.__name__, vars(value).get("__file__")):
                namespace = vars(value)
        elif isinstance(value, type):
            self._pending.extend((base, base.__name__, where) for base in value.__bases__)
            namespace = {} if _is_library_class(value) else vars(value)
        elif not _has_fixed_attributes(value):
            self._pending.append((type(value), type(value).__name__, where))
            namespace = getattr(value, "__dict__", {})
            label = f"the attributes of a {type(value).__name__}"
            self._guard(value, len, partial(len, namespace), label, where)
            for name in _slot_names(type(value)):
                self._attribute(value, name, partial(getattr, value, name, _MISSING), where)
        if isinstance(value, Optimizer) and _is_library_class(type(value)):
            # It reports its own settings to the recorder, and makes its state as it goes.
            namespace = vars(value)
            self._attribute(value, "param_groups", partial(namespace.get, "param_groups"), where)
            return
        for name in list(namespace):
            self._attribute(value, name, partial(namespace.get, name, _MISSING), where)


def _has_fixed_attributes(value: object) -> bool:
    cls = type(value)
    is_ours = cls.__module__.partition(".")[0] == "proa" and _is_library_class(cls)
    return (is_ours and not isinstance(value, Module | LRScheduler)) or cls.__module__ == "builtins"


def _slot_names(cls: type) -> list[str]:
    members = (item for base in cls.__mro__ for item in vars(base).items())
    return [name for name, member in members if isinstance(member, types.MemberDescriptorType)]


def _content(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _draws(generator: Any) -> str:
    source = getattr(generator, "bit_generator", None) or getattr(generator, "_bit_generator", None)
    return repr(getattr(source or generator, "state", None))


def _shown(key: object) -> str:
    return repr(key) if isinstance(key, str | int) else "..."
