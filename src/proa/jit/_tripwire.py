"""Notices the user's code when it runs unconverted, since its reads would have no guards.

That ends the capture, unless `fullgraph=True` allows a function without source to be traced. Then
every name in the code that runs is guarded, on every object that it could reach.
"""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from proa._C import Tensor
from proa._frames import PACKAGE, is_library, is_library_frame
from proa.ir._collector import collector_paused
from proa.jit import _policy
from proa.jit._calls import Calls
from proa.jit._conversion import is_converted
from proa.jit._guards import Read, Test, is_plain
from proa.jit._markers import Wrapper
from proa.jit._session import Session
from proa.optim import Optimizer

_REFLECTION = {"getattr", "vars", "__dict__", "attrgetter"}
_PARTS = "__code__", "__closure__", "__defaults__", "__kwdefaults__", "__func__", "__self__"


class Tripwire:
    def __init__(self, session: Session, calls: Calls) -> None:
        self._session, self._calls = session, calls
        self._is_harmless: dict[int, bool] = {}  # by the id of the code, which is kept
        self._met: list[types.CodeType] = []
        self._names: set[str] = set()
        self._namespaces: set[int] = set()
        self._scopes: set[tuple[int, int]] = set()

    @contextmanager
    def armed(self) -> Iterator[None]:
        before = sys.getprofile()
        # A collection would run callbacks and finalizers that are no part of the function.
        with collector_paused():
            sys.setprofile(self._on_event)
            try:
                yield
            finally:
                # cProfile hands out itself, which is no callback.
                sys.setprofile(before if callable(before) else None)
                if before is not None and not callable(before):
                    before.enable()

    def paused(self) -> _Pause:
        """For long work that runs no code of the user's: watched Python is slower."""
        return _Pause(sys.getprofile() == self._on_event and self._on_event)

    def _on_event(self, frame: types.FrameType, event: str, callee: Any) -> None:
        if (is_harmless := self._is_harmless.get(id(frame.f_code))) is None:
            self._met.append(frame.f_code)
            is_harmless = self._is_harmless[id(frame.f_code)] = event != "call" or _is_harmless(
                frame
            )
        if is_harmless and not (event == "c_call" and self._names and _is_clock(callee)):
            return
        if event == "call" and not _is_importing(frame):
            if not self._calls.without_source:
                self._session.refuse(
                    f"{frame.f_code.co_qualname} is called by code that cannot be converted"
                )
            self._guard(frame)
        elif event == "c_call" and not _may_call(callee) and not _is_importing(frame):
            self._session.refuse(f"{callee.__name__}() would run only once, during capture")

    def _guard(self, frame: types.FrameType) -> None:
        code, guards = frame.f_code, self._session.guards
        if (id(code), id(frame.f_globals)) in self._scopes:
            return
        self._scopes.add((id(code), id(frame.f_globals)))
        self._names |= {*code.co_names, *(x for x in code.co_consts if isinstance(x, str))}
        if "random" in code.co_names:
            self._session.refuse("random numbers from outside Proa would be drawn only once")
        guards.of(frame.f_globals)
        for name in code.co_names:
            self._calls.places.read(frame.f_globals, name, name)
        for guard in guards.all:  # which grows meanwhile
            if guard.test is Test.TYPE and is_plain(guard.value):
                guard.fix()
            elif guard.test is not Test.EQUAL and not is_plain(guard.value):
                self._reach(guard.value)

    def _reach(self, value: Any) -> None:
        places, guards = self._calls.places, self._session.guards
        cls, names = type(value), self._names
        if not guards.knows(value) or (cls is dict and "__name__" in value):  # a module's globals
            return
        if cls.__module__.startswith("numpy.random"):
            self._session.refuse("NumPy's random numbers would be drawn only once")
        if isinstance(value, types.CellType):
            places.read(value, None, "a variable of a closure")
        elif isinstance(value, types.FunctionType | types.MethodType | functools.partial):
            for name in (*_PARTS, "func", "args", "keywords"):
                if hasattr(cls, name):
                    places.attribute(value, name)
        elif isinstance(value, Wrapper):
            guards.pin(value.__wrapped__)
        if isinstance(value, types.ModuleType):
            if not is_library(value.__name__, vars(value).get("__file__")):
                for name in names & vars(value).keys():
                    places.read(places.namespace(value), name)
        elif isinstance(value, type):
            if not value.__flags__ & _policy.IMMUTABLE_TYPE:
                for name in (names | {"__call__"}).intersection(dir(value)):
                    places.of_class(value, name)
        elif (
            isinstance(value, Optimizer)
            and _policy.is_library_class(cls)
            and not names & {"state", "param_groups"}
        ):
            return  # it tells the recorder what it reads
        elif cls.__dictoffset__ and not isinstance(value, dict):
            own = places.namespace(value)
            self._namespaces.add(id(own))
            for name in list(own) if names & _REFLECTION else names.intersection(dir(value)):
                places.read(own, name, f"{cls.__name__}.{name}")
            guards.add(Read.TYPE, guards.of(value), None, cls, cls.__name__)
            guards.add(
                Read.CALL, guards.of(own), len, len(own), f"the attributes of a {cls.__name__}"
            )
        elif id(value) not in self._namespaces:
            for name in names.intersection(getattr(cls, "__slots__", ())):
                places.attribute(value, name)
            places.whole(value)


class _Pause:
    def __init__(self, callback: Any) -> None:
        self._callback = callback

    def __enter__(self) -> None:
        if self._callback:
            sys.setprofile(None)

    def __exit__(self, *_: object) -> None:
        if self._callback:
            sys.setprofile(self._callback)


def _is_harmless(frame: types.FrameType) -> bool:
    code = frame.f_code
    if is_converted(code) or _policy.is_generated(code):
        return True
    is_layer = code.co_filename.startswith(f"{PACKAGE}nn") and code.co_varnames[:1] == ("self",)
    if is_layer:
        return _policy.treatment_of_file(code.co_filename) is _policy.Treatment.TRUST
    return is_library_frame(frame)


def _is_clock(function: Any) -> bool:
    """Library code is trusted, short of these."""
    homes = (function.__module__, *(cls.__module__ for cls in type(function.__self__).__mro__))
    return "_random" in homes or function.__name__ in ("time", "now", "urandom")


def _may_call(function: Any) -> bool:
    """A change to an outside container is found afterwards, since its guards then fail."""
    owner = function.__self__
    if isinstance(owner, (Tensor, *_policy.CONTAINERS)) or str(function.__module__).startswith(
        "proa"
    ):
        return True
    return function in (getattr, hasattr, vars, id) or _policy.is_pure(function)


def _is_importing(frame: types.FrameType | None) -> bool:
    while frame and frame.f_globals.get("__name__") != "proa.jit._capture":
        if frame.f_globals.get("__name__") in ("importlib._bootstrap", "warnings"):
            return True
        frame = frame.f_back
    return False
