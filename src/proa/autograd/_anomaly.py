"""Finds the forward line behind a NaN, or an error, in the backward pass."""

from __future__ import annotations

import linecache
import sys
import traceback
from collections.abc import Sequence
from contextlib import ContextDecorator
from typing import NamedTuple

from proa import _C, _C_ops
from proa._C import Tensor
from proa._frames import is_library_frame

_MOST_FRAMES = 8


class _Origin(NamedTuple):
    op: str
    frames: list[tuple[str, int, str]]  # the user's, outermost first
    parent: _Origin | None  # of the node in whose backward this one was made


class _Detector:
    """What the engine calls while detection is on."""

    def __init__(self, checks_nan: bool) -> None:
        self.checks_nan = checks_nan

    def origin(self, op: str, parent: _Origin | None) -> _Origin:
        stack = traceback.walk_stack(sys._getframe())
        frames = [
            (frame.f_code.co_filename, line, frame.f_code.co_name)
            for frame, line in stack
            if not is_library_frame(frame)
        ]
        return _Origin(op, frames[:_MOST_FRAMES][::-1], parent)

    def check(self, grads: Sequence[Tensor | None], op: str, origin: _Origin | None) -> None:
        for position, grad in enumerate(grads if self.checks_nan else ()):
            if grad is not None and _C_ops.sum(_C_ops.isnan(grad)).item():
                raise RuntimeError(
                    f"the backward of {op} returned nan values for its input {position}\n"
                    + _history(op, origin)
                )

    def blame(self, error: BaseException, op: str, origin: _Origin | None) -> None:
        error.add_note(f"This happened in the backward of {op}.\n{_history(op, origin)}")


def _history(op: str, origin: _Origin | None) -> str:
    if origin is None:
        return f"{op} ran before anomaly detection was on, so its line is not known"
    lines = []
    while origin:
        role = f"ran in the backward of {origin.parent.op}," if origin.parent else "was called"
        lines.append(f"{origin.op} {role}")
        for file, line, function in origin.frames:
            lines.append(f"  at {file}:{line}, in {function}")
            if text := linecache.getline(file, line).strip():
                lines.append(f"    {text}")
        origin = origin.parent
    return "\n".join(lines)


class detect_anomaly(ContextDecorator):
    """Inside, a NaN or an error in a backward pass names the line that ran the forward op.

    Both passes must run inside. It holds for all threads, and is slow.
    """

    def __init__(self, check_nan: bool = True) -> None:
        self._detector = _Detector(check_nan)
        self._before: list[object] = []

    def __enter__(self) -> None:
        self._before.append(_C.exchange_anomaly_detector(self._detector))

    def __exit__(self, *_: object) -> None:
        _C.exchange_anomaly_detector(self._before.pop())


class set_detect_anomaly:
    """Turns `detect_anomaly` on or off at once; as a context manager, also sets it back."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._before = _C.exchange_anomaly_detector(_Detector(check_nan) if mode else None)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        _C.exchange_anomaly_detector(self._before)


def is_anomaly_enabled() -> bool:
    return _C.anomaly_detector() is not None
