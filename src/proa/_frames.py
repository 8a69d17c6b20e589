"""Tells the user's code from Proa's and from other libraries'."""

from __future__ import annotations

import os
import sys
import sysconfig
import warnings
from types import FrameType

PACKAGE = os.path.dirname(__file__) + os.sep
_DEMO = PACKAGE + "cli" + os.sep  # written as a user would, and treated as such
_LIBRARIES = frozenset({*sys.stdlib_module_names, "numpy", "optree"})
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def is_proa(file: str) -> bool:
    return file.startswith(PACKAGE) and not file.startswith(_DEMO)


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


def is_library_frame(frame: FrameType) -> bool:
    names = frame.f_globals
    return is_proa(frame.f_code.co_filename) or is_library(
        names.get("__name__"), names.get("__file__")
    )


def warn(message: str, category: type[Warning]) -> None:
    """Warns at the user's line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and is_library_frame(frame):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
