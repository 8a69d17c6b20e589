"""Watches Python run once, for what it reads and for what a program could not repeat."""

from __future__ import annotations

import dis
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any, Literal

from proa._capture.source import PACKAGE, CaptureError, is_proa, line_of
from proa.ir import SourceLine
from proa.jit._guards import Guard, Guards
from proa.jit._reachable import Reachable, is_library

_LAYERS = PACKAGE + "nn" + os.sep
_REFLECTION = ("getattr", "vars", "__dict__")
_IMPURE_FUNCTIONS = ("print", "input", "open", "urandom", "getrandom", "now", "utcnow", "today")
_IMPURE_OWNERS = ("time", "_random", "_io")

_Author = Literal["user", "layer", "proa", "library"]


class Watcher:
    def __init__(self) -> None:
        self.reachable = Reachable()
        self._authors: dict[tuple[int, int], _Author] = {}  # by `_identity`
        self._met: list[tuple[CodeType, dict[str, Any]]] = []  # kept, so that no id is reused
        self._stores: dict[str, SourceLine] = {}
        self._cell_reads: dict[str, SourceLine] = {}
        self._error: CaptureError | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        before = sys.getprofile()
        sys.setprofile(self._on_event)
        try:
            yield
        finally:
            # cProfile hands out itself, which is no callback.
            sys.setprofile(before if callable(before) else None)
            if before is not None and not callable(before):
                before.enable()
        if self._error:  # the code caught it
            raise self._error
        for guards in (self.reachable.untouchable, self.reachable.guards):
            if changed := Guards(guards).broken():
                raise CaptureError.at(
                    f"the function changes `{changed.label}`, which a program would not do again"
                    " on later calls; change it outside, or keep it in a tensor that is updated in"
                    " place",
                    self._place_of_change(changed),
                )

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For long work that runs no user code: watched Python is several times slower."""
        if sys.getprofile() != self._on_event:
            yield
            return
        sys.setprofile(None)
        try:
            yield
        finally:
            sys.setprofile(self._on_event)

    def _place_of_change(self, guard: Guard) -> SourceLine | None:
        if guard.label.startswith("the attributes"):
            return next(reversed(self._stores.values()), guard.where)
        name = guard.label.partition("[")[0].rpartition(".")[2]
        return self._stores.get(name) or self._cell_reads.get(name) or guard.where

    def _on_event(self, frame: FrameType, event: str, callee: Any) -> None:
        if event == "call":
            if _identity(frame) not in self._authors:
                self._meet(frame)
            for iterator in self.reachable.iterators:
                if getattr(iterator, "gi_frame", None) is frame:
                    self._refuse("a generator from outside the function", frame.f_back)
        elif event == "c_call" and self._authors.get(_identity(frame)) in ("user", "library"):
            if callee is next and self.reachable.iterators:
                self._refuse("next() on an iterator from outside the function", frame)
            if _is_impure(callee):
                self._refuse(f"{callee.__name__}()", frame)

    def _refuse(self, what: str, frame: FrameType | None) -> None:
        """Raises, unless it was Proa or an import that asked for it."""
        caller = frame
        while caller and self._authors.get(_identity(caller)) == "library":
            caller = caller.f_back
        if caller and self._authors.get(_identity(caller)) == "user" and not self._importing(frame):
            self._error = CaptureError.at(
                f"{what} would run only once, during capture, and not on each call; use it outside"
                " the function, and pass in what it gives",
                line_of(caller),
            )
            raise self._error

    def _importing(self, frame: FrameType | None) -> bool:
        while frame and _identity(frame) in self._authors:
            if frame.f_globals.get("__name__") in ("importlib._bootstrap", "warnings"):
                return True
            frame = frame.f_back
        return False

    def _meet(self, frame: FrameType) -> None:
        code, file = frame.f_code, frame.f_code.co_filename
        author: _Author = "user"
        if is_proa(file):
            author = "layer" if file.startswith(_LAYERS) else "proa"
        elif is_library(frame.f_globals.get("__name__"), frame.f_globals.get("__file__")):
            author = "library"
        if author == "user" and self._importing(frame.f_back):
            return
        self._authors[_identity(frame)] = author
        self._met.append((code, frame.f_globals))
        if author == "layer":
            for name in code.co_names + code.co_consts:
                if isinstance(name, str):
                    self.reachable.add_name(name, None)
        elif author == "user":
            self.reachable.add_name(code.co_name, line_of(frame), only_called=True)
            for instruction in dis.get_instructions(code):
                line = instruction.positions and instruction.positions.lineno
                where = SourceLine(file, line or code.co_firstlineno, code.co_name)
                self._read_instruction(instruction, frame.f_globals, where)

    def _read_instruction(
        self, instruction: dis.Instruction, namespace: dict[str, Any], where: SourceLine
    ) -> None:
        operation, name = instruction.opname, instruction.argval
        if not isinstance(name, str):
            return
        if operation in ("STORE_GLOBAL", "STORE_ATTR", "STORE_DEREF"):
            self._stores[name] = where
        elif operation == "LOAD_DEREF":
            self._cell_reads.setdefault(name, where)
        if name in _REFLECTION:
            self.reachable.add_every_name(where)
        if operation.endswith("_GLOBAL"):
            if name in namespace or operation != "LOAD_GLOBAL":
                self.reachable.add_global(namespace, name, where)
        elif operation.endswith(("_ATTR", "_METHOD")) or operation == "LOAD_CONST":
            # From Python 3.12 on, a flag of LOAD_ATTR marks a method.
            is_method = operation == "LOAD_METHOD" or "NULL|self" in instruction.argrepr
            self.reachable.add_name(name, where, only_called=is_method)
            if name == "random" and (np := sys.modules.get("numpy")):
                self.reachable.add(np.random.get_bit_generator(), "NumPy's random state", where)


def _identity(frame: FrameType) -> tuple[int, int]:
    """Code objects compare equal across modules, where the same names mean other globals."""
    return id(frame.f_code), id(frame.f_globals)


def _is_impure(function: Any) -> bool:
    owner = getattr(function, "__self__", None)
    if function.__name__ in _IMPURE_FUNCTIONS:
        return True
    homes = [function.__module__, *(cls.__module__ for cls in type(owner).__mro__)]
    return any(home in _IMPURE_OWNERS for home in homes)
