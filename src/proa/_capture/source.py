"""Finds the user's line behind an op, and the error for what cannot be captured."""

from __future__ import annotations

import os
import sys
from types import FrameType

from proa.ir import SourceLine

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_DEMO = PACKAGE + "cli" + os.sep  # written as a user would, and treated as such


def is_proa(file: str) -> bool:
    return file.startswith(PACKAGE) and not file.startswith(_DEMO)


def line_of(frame: FrameType) -> SourceLine:
    return SourceLine(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def user_line() -> SourceLine | None:
    frame: FrameType | None = sys._getframe(1)
    while frame and (is_proa(frame.f_code.co_filename) or _is_plumbing(frame)):
        frame = frame.f_back
    return line_of(frame) if frame else None


def _is_plumbing(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") == "contextlib"


class CaptureError(RuntimeError):
    """The code does something that a program cannot repeat. The message names the line."""

    __module__ = "proa.jit"

    @classmethod
    def at(cls, cause: str, where: SourceLine | None = None) -> CaptureError:
        where = where or user_line()
        return cls(f"{cause}\n  at {where}" if where else cause)
