"""Builds, on each call, the Python objects that the function returned or stored."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from proa._C import MISSING, Tensor
from proa._capture.control import UNDEFINED
from proa._capture.source import CaptureError
from proa.ir import SourceLine
from proa.jit._flow import is_number
from proa.jit._guards import is_plain, is_record
from proa.jit._numbers import Varying
from proa.jit._piles import Pile, as_list
from proa.jit._session import Session


class Run(NamedTuple):
    values: Sequence[Any]  # of the guards
    tensors: Sequence[Tensor]
    built: dict[object, Any]  # so that an object in two places is one object


Recipe = Callable[[Run], Any]


class Recipes:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._known: dict[int, Recipe] = {}
        self.tensors: list[Tensor] = []

    def of(self, value: Any, where: SourceLine | None) -> Recipe:
        """It refers to neither `value` nor the capture."""
        if id(value) not in self._known:
            self._known[id(value)] = self._make(value, where)
        return self._known[id(value)]

    def _make(self, value: Any, where: SourceLine | None) -> Recipe:
        session = self._session
        if isinstance(value, Tensor):
            position = len(self.tensors)
            self.tensors.append(value)
            if is_number(value):
                return lambda run: run.tensors[position].item()
            return lambda run: run.tensors[position]
        if type(value) is Varying or session.guards.knows(value):
            index = (value.guard if type(value) is Varying else session.guards.of(value)).index
            return lambda run: run.values[index]
        if is_plain(value) or value is MISSING or isinstance(value, type):
            return lambda run: value
        assemble, parts = self._taken_apart(value, where)
        recipes = [self.of(part, where) for part in parts]

        def build(run: Run) -> Any:
            if assemble not in run.built:
                run.built[assemble] = assemble([recipe(run) for recipe in recipes])
            return run.built[assemble]

        return build

    def _taken_apart(self, value: Any, where: SourceLine | None) -> tuple[Any, Sequence[Any]]:
        cls: Any = type(value)
        if cls is Pile:
            rows = None if value.rows is UNDEFINED else value.rows
            return functools.partial(as_list), [value.head, rows, value.count]
        if cls in (tuple, list, set, frozenset) or (
            isinstance(value, tuple) and not _fields(value)
        ):
            return functools.partial(getattr(cls, "_make", cls)), list(value)
        if cls in (dict, collections.OrderedDict):
            return functools.partial(_paired, cls), [x for pair in value.items() for x in pair]
        is_plain_object = cls.__new__ is object.__new__ and not callable(value)
        if self._session.is_made(value) and (is_record(value) or is_plain_object):
            fields = _fields(value)
            return functools.partial(_filled, cls, list(fields)), list(fields.values())
        raise CaptureError.at(
            f"a {cls.__name__} that the function makes leaves it; only tensors, numbers and text"
            " can, in any nest of tuples, lists, dicts and dataclasses",
            where,
        )


def _fields(value: Any) -> dict[str, Any]:
    state = (
        object.__getstate__(value)
        if not isinstance(value, tuple)
        else getattr(value, "__dict__", None)
    )
    parts = state if isinstance(state, tuple) else (state,)
    return {name: field for part in parts if part for name, field in part.items()}


def _paired(cls: type, parts: list[Any]) -> Any:
    return cls(zip(parts[::2], parts[1::2], strict=True))


def _filled(cls: Any, names: list[str], fields: list[Any]) -> Any:
    instance = cls.__new__(cls)
    for name, field in zip(names, fields, strict=True):
        object.__setattr__(instance, name, field)
    return instance
