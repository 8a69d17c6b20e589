"""Markers for TorchScript, which mean nothing to code that runs as Python."""

from __future__ import annotations

from typing import Any, Final, TypeVar

__all__ = ["Final", "annotate", "export", "ignore", "is_scripting", "is_tracing", "unused"]

T = TypeVar("T")


def export(fn: T) -> T:
    return fn


def ignore(drop: Any = False) -> Any:
    """A decorator, with or without its argument."""
    return drop if callable(drop) else export


def annotate(the_type: object, the_value: T) -> T:
    return the_value


def is_scripting() -> bool:
    return False


unused = export
is_tracing = is_scripting
