"""Watches Python run once, for what it reads and for what a program could not repeat."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType, GeneratorType
from typing import Any, Literal

from proa._capture.source import PACKAGE, CaptureError, is_library_frame, is_proa, line_of
from proa.ir import SourceLine
from proa.ir._collector import collector_paused
from proa.jit._bytecode import Mention, mentions
from proa.jit._guards import Guard
from proa.jit._reachable import Reachable

_LAYERS = PACKAGE + "nn" + os.sep
_IMPURE_FUNCTIONS = ("print", "input", "open", "urandom", "getrandom", "now", "utcnow", "today")
_IMPURE_OWNERS = ("time", "_random", "_io")
# Their own caches change on first use, and they read nothing of the user's objects.
_BLIND_LIBRARIES = ("logging", "abc", "typing", "enum", "importlib._bootstrap")

_Author = Literal["user", "layer", "proa", "library"]


class Watcher:
    def __init__(self) -> None:
        self.reachable = Reachable()
        # Flags that the function sets, as `train()` does: (namespace, name, value).
        self.switches: list[tuple[dict[str, Any], str, bool]] = []
        self._authors: dict[tuple[int, int], _Author] = {}  # by `_identity`
        self._met: list[tuple[CodeType, dict[str, Any]]] = []  # kept, so that no id is reused
        self._stores: dict[str, SourceLine] = {}
        self._cell_reads: dict[str, SourceLine] = {}
        self._lookups: dict[tuple[int, int], list[Mention]] = {}
        self._imports: list[tuple[Mention, object]] = []
        self._error: CaptureError | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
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
        if self._error:  # the code caught it
            raise self._error
        for imported in self._imports:  # some were not loaded yet when they were met
            self._add_module(*imported)
        for guard in (*self.reachable.untouchable, *self.reachable.guards):
            if not guard.holds():
                self._note_change(guard)
        self.reachable.finish()

    def _note_change(self, guard: Guard) -> None:
        """A flag has two values and so needs two programs at most; a counter would need no end."""
        if guard.get is dict.get and isinstance(guard.expected, bool):
            (namespace, name, _), value = guard.arguments, guard.read()
            if isinstance(value, bool) and any(namespace is x for x in self.reachable.pinned):
                self.switches.append((namespace, name, value))
                return
        raise CaptureError.at(
            f"the function changes `{guard.label}`, which a program would not do again on later"
            " calls; change it outside, or keep it in a tensor that is updated in place. If it is"
            " only set up on first use, call the plain function once before the compiled one",
            self._place_of_change(guard),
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
            if (author := self._authors.get(_identity(frame))) is None:
                self._meet(frame)
            if author != "proa":
                self._enter(frame)
        elif event == "c_call" and self._authors.get(_identity(frame)) in ("user", "library"):
            # A generator shows itself when it is resumed, but `cycle` and the like do not.
            iterators = self.reachable.iterators
            if callee is next and not all(isinstance(x, GeneratorType) for x in iterators):
                self._refuse("next() on an iterator from outside the function", frame)
            if _is_impure(callee):
                self._refuse(f"{callee.__name__}()", frame)

    def _enter(self, frame: FrameType) -> None:
        reachable, caller = self.reachable, frame.f_back
        if any(getattr(x, "gi_frame", None) is frame for x in reachable.iterators):
            self._refuse("a generator from outside the function", caller)
        for _, name, where, _ in self._lookups.get(_identity(frame), ()):
            reachable.expose(frame.f_locals.get(name, frame.f_globals.get(name)), where)
        # Library code is not read, so it may look at any attribute of what it is handed.
        if (
            self._authors.get(_identity(frame)) == "library"
            and frame.f_globals.get("__name__") not in _BLIND_LIBRARIES
            and caller
            and self._authors.get(_identity(caller)) in ("user", "library")
        ):
            for value in list(frame.f_locals.values()):
                reachable.expose(value, line_of(caller))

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
        elif is_library_frame(frame):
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
            for mention in mentions(code):
                self._note(mention, frame)

    def _note(self, mention: Mention, frame: FrameType) -> None:
        kind, name, where, is_store = mention
        reachable, namespace = self.reachable, frame.f_globals
        if is_store:
            self._stores[name] = where
        match kind:
            case "global" if name in namespace or is_store:
                reachable.add_global(namespace, name, where)
            case "global" if name == "globals":
                reachable.add(namespace, "globals()", where)
            case "cell":
                self._cell_reads.setdefault(name, where)
            case "module":
                self._imports.append((mention, namespace.get("__package__")))
                self._add_module(*self._imports[-1])
            case "attribute" | "method":
                reachable.add_name(name, where, only_called=kind == "method")
                if name == "random" and (np := sys.modules.get("numpy")):
                    reachable.add(np.random.get_bit_generator(), "NumPy's random state", where)
            case "attributes of":
                self._lookups.setdefault(_identity(frame), []).append(mention)
            case "any attribute":
                reachable.add_every_name(where)

    def _add_module(self, mention: Mention, package: object) -> None:
        """The import may be absolute or relative, so every module that it could mean is added."""
        parts = str(package or "").split(".")
        for depth in range(len(parts) + 1):
            name = ".".join(filter(None, [*parts[:depth], mention.name]))
            self.reachable.add(sys.modules.get(name), name, mention.where)


def _identity(frame: FrameType) -> tuple[int, int]:
    """Code objects compare equal across modules, where the same names mean other globals."""
    return id(frame.f_code), id(frame.f_globals)


def _is_impure(function: Any) -> bool:
    owner = getattr(function, "__self__", None)
    if function.__name__ in _IMPURE_FUNCTIONS:
        return True
    homes = [function.__module__, *(cls.__module__ for cls in type(owner).__mro__)]
    return any(home in _IMPURE_OWNERS for home in homes)
