"""Tensors as text, laid out as PyTorch's users expect."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from proa import _C
from proa._C import Tensor
from proa.autograd._recorder import paused
from proa.functions._arguments import check_choice
from proa.functions._calls import library_function
from proa.functions._values import readable
from proa.rules.dtypes import bool_, int64

if TYPE_CHECKING:
    from numpy.typing import NDArray

__all__ = ["set_printoptions"]

_PREFIX = "tensor("


@dataclass
class _Options:
    precision: int = 4
    threshold: float = 1000  # of a larger tensor, only the edges are shown
    edgeitems: int = 3
    linewidth: int = 80
    sci_mode: bool | None = None


_PROFILES = {
    "default": _Options(),
    "short": _Options(precision=2, edgeitems=2),
    "full": _Options(threshold=math.inf),
}
_options = _Options()


@library_function
def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Changes how tensors print, starting from a `profile`: "default", "short" or "full"."""
    given = {
        "precision": precision,
        "threshold": threshold,
        "edgeitems": edgeitems,
        "linewidth": linewidth,
    }
    changes = {name: value for name, value in given.items() if value is not None}
    if any(value < 0 for value in changes.values()):
        raise ValueError(f"no option may be negative, but they are {changes}")
    if profile is not None:
        check_choice("profile", profile, _PROFILES)
        vars(_options).update(vars(_PROFILES[profile]))
    vars(_options).update(changes, sci_mode=sci_mode)


def to_text(input: Tensor) -> str:
    if input._symbol is not None:
        return f"{_PREFIX}<symbolic>, size={tuple(input.shape)}, dtype={input.dtype})"
    with paused():
        array = readable(input, "repr()")
        notes = _notes(input)
    text = _PREFIX + (_body(array) if array.size else "[]")
    for note in notes:
        fits = len(text.rpartition("\n")[2]) + len(note) + 4 <= _options.linewidth
        text += f", {note}" if fits else f",\n{' ' * len(_PREFIX)}{note}"
    return text + ")"


def formatted(input: Tensor, format_spec: str) -> str:
    if input.ndim == 0 and (format_spec or not _C.recorder_for(input)):
        return format(input.item(), format_spec)
    if format_spec:
        raise TypeError(f"format: only a 0-d tensor takes a format, not shape {tuple(input.shape)}")
    return str(input)


def _notes(input: Tensor) -> list[str]:
    notes = [f"device={str(input.device)!r}"] if input._device else []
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
    edge = _options.edgeitems
    cut = [array.size > _options.threshold and size > 2 * edge for size in array.shape]
    for axis in range(array.ndim):
        if cut[axis]:
            array = array.take([*range(edge), *range(-edge, 0)], axis)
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
    is_wide = largest > 1000 * smallest or largest > 1e8 or smallest < 1e-4
    if is_wide if _options.sci_mode is None else _options.sci_mode:
        return f"{{:.{_options.precision}e}}".format
    is_whole = all(size.is_integer() for size in sizes)
    return "{:#.0f}".format if is_whole else f"{{:.{_options.precision}f}}".format


def _nested(
    rows: Any, cut: list[bool], indent: int, write: Callable[[Any], str], width: int
) -> str:
    if not cut:
        return write(rows)
    parts = [_nested(row, cut[1:], indent + 1, write, width) for row in rows]
    if cut[0]:
        parts.insert(_options.edgeitems, "..." if len(cut) > 1 else " ...")
    if len(cut) == 1:
        count = max((_options.linewidth - indent) // (width + 2), 1)
        parts = [", ".join(parts[i : i + count]) for i in range(0, len(parts), count)]
    separator = "," + "\n" * max(len(cut) - 1, 1) + " " * (indent + 1)
    return f"[{separator.join(parts)}]"
