"""Finds the user's line behind an op, and the error for what cannot be captured."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

from proa._frames import is_library_frame
from proa.ir import SourceLine

_attributed: ContextVar[SourceLine | None] = ContextVar("attributed", default=None)


def line_of(frame: FrameType) -> SourceLine:
    return SourceLine(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


@contextmanager
def attributed_to(line: SourceLine) -> Iterator[None]:
    """Inside, `line` is the user's: for ops that come from a model's file and not from Python."""
    token = _attributed.set(line)
    try:
        yield
    finally:
        _attributed.reset(token)


def user_line() -> SourceLine | None:
    if line := _attributed.get():
        return line
    frame: FrameType | None = sys._getframe(1)
    while frame and is_library_frame(frame):
        frame = frame.f_back
    return line_of(frame) if frame else None


class CaptureError(RuntimeError):
    """The code does something that a program cannot repeat. The message names the line."""

    __module__ = "proa.jit"
    where: SourceLine | None = None

    @classmethod
    def at(cls, cause: str, where: SourceLine | None = None) -> CaptureError:
        where = where or user_line()
        error = cls(f"{cause}\n  at {where}" if where else cause)
        error.where = where
        return error
