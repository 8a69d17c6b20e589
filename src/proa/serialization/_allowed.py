"""The classes and functions that the user trusts PyTorch checkpoints to call."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

# A class or function, alone or with the dotted name under which files know it.
Global = Any

_allowed: list[Global] = []


def add_safe_globals(safe_globals: Iterable[Global]) -> None:
    """Lets `load` build these classes and call these functions without `weights_only=False`."""
    given = list(safe_globals)
    for entry in given:
        _named(entry)
    _allowed.extend(given)


def get_safe_globals() -> list[Global]:
    """What has been allowed."""
    return list(_allowed)


def clear_safe_globals() -> None:
    """Takes back all that has been allowed."""
    _allowed.clear()


@contextmanager
def safe_globals(safe_globals: Iterable[Global]) -> Iterator[None]:
    """`add_safe_globals`, for the length of a `with` block."""
    given = list(safe_globals)
    add_safe_globals(given)
    try:
        yield
    finally:
        for entry in given:
            if entry in _allowed:
                _allowed.remove(entry)


def allowed_by_name() -> dict[str, Any]:
    return dict(map(_named, _allowed))


def _named(entry: Global) -> tuple[str, Any]:
    match entry:
        case (target, str(name)):
            return name, target
        case object(__module__=str(module), __qualname__=str(name)):
            return f"{module}.{name}", entry
    raise TypeError(f"safe_globals: expected a class or a function, not {type(entry).__name__}")
