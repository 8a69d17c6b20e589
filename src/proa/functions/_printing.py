"""Tensors as text, laid out as PyTorch's users expect."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from proa import _C
from proa._C import Tensor
from proa.autograd._recorder import paused
from proa.functions._values import readable
from proa.rules.dtypes import bool_, int64

if TYPE_CHECKING:
    from numpy.typing import NDArray

_PREFIX = "tensor("
_LINE_WIDTH = 80
_MOST_SHOWN = 1000  # of a larger tensor, only the edges are shown
_EDGE = 3


def to_text(input: Tensor) -> str:
    if input._symbol is not None:
        return f"{_PREFIX}<symbolic>, size={tuple(input.shape)}, dtype={input.dtype})"
    with paused():
        array = readable(input, "repr()")
        notes = _notes(input)
    text = _PREFIX + (_body(array) if array.size else "[]")
    for note in notes:
        fits = len(text.rpartition("\n")[2]) + len(note) + 4 <= _LINE_WIDTH
        text += f", {note}" if fits else f",\n{' ' * len(_PREFIX)}{note}"
    return text + ")"


def formatted(input: Tensor, format_spec: str) -> str:
    if input.ndim == 0 and (format_spec or not _C.recorder_for(input)):
        return format(input.item(), format_spec)
    if format_spec:
        raise TypeError(f"format: only a 0-d tensor takes a format, not shape {tuple(input.shape)}")
    return str(input)


def _notes(input: Tensor) -> list[str]:
    notes = []
    is_empty = 0 in input.shape
    if is_empty and input.ndim != 1:
        notes.append(f"size={tuple(input.shape)}")
    if input.dtype is not _C.get_default_dtype() and (
        is_empty or input.dtype not in (int64, bool_)
    ):
        notes.append(f"dtype={input.dtype}")
    if input.grad_fn is not None:
        notes.append(f"grad_fn=<{input.grad_fn.name()}>")
    elif input.requires_grad:
        notes.append("requires_grad=True")
    return notes


def _body(array: NDArray[Any]) -> str:
    cut = [array.size > _MOST_SHOWN and size > 2 * _EDGE for size in array.shape]
    for axis in range(array.ndim):
        if cut[axis]:
            array = array.take([*range(_EDGE), *range(-_EDGE, 0)], axis)
    numbers = array.ravel().tolist()
    write: Callable[[Any], str] = str
    if array.dtype.kind == "f":
        # Zeros and non-finite numbers suit any notation, so they have no say in it.
        numbers = [number for number in numbers if number and math.isfinite(number)]
        write = _notation(numbers)
    width = max((len(write(number)) for number in numbers), default=1)
    return _nested(array.tolist(), cut, len(_PREFIX), lambda x: write(x).rjust(width), width)


def _notation(numbers: list[float]) -> Callable[[float], str]:
    sizes = [abs(number) for number in numbers] or [1.0]
    smallest, largest = min(sizes), max(sizes)
    if largest > 1000 * smallest or largest > 1e8 or smallest < 1e-4:
        return "{:.4e}".format
    return "{:#.0f}".format if all(size.is_integer() for size in sizes) else "{:.4f}".format


def _nested(
    rows: Any, cut: list[bool], indent: int, write: Callable[[Any], str], width: int
) -> str:
    if not cut:
        return write(rows)
    parts = [_nested(row, cut[1:], indent + 1, write, width) for row in rows]
    if cut[0]:
        parts.insert(_EDGE, "..." if len(cut) > 1 else " ...")
    if len(cut) == 1:
        count = max((_LINE_WIDTH - indent) // (width + 2), 1)
        parts = [", ".join(parts[i : i + count]) for i in range(0, len(parts), count)]
    separator = "," + "\n" * max(len(cut) - 1, 1) + " " * (indent + 1)
    return f"[{separator.join(parts)}]"
