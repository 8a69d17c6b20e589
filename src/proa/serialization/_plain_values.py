"""Checked stand-ins for the constructors that pickles name for Python's and NumPy's values."""

from __future__ import annotations

import argparse
import collections
import pathlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from proa.serialization import _schema
from proa.serialization._errors import PickledObjectError
from proa.serialization._limits import (
    checked_key,
    checked_numpy_dtype,
    checked_range,
    checked_shape,
    checked_tuple,
    is_plain_numpy_dtype,
    numpy_elements,
)


@dataclass
class Unfinished:
    """A value that can be made only once its state has been read."""

    finish: Callable[[Any], Any]


def refusal(what: str) -> PickledObjectError:
    return PickledObjectError(
        f"the file holds a pickled object ({what}), and loading it would run code; if you trust "
        "the file, pass weights_only=False, or allow the class with serialization.safe_globals"
    )


def _latin1(text: str = "", encoding: str = "latin1") -> bytes:
    if encoding not in ("latin1", "latin-1"):
        raise ValueError("bytes are not encoded as latin1")
    return str.encode(text, "latin1")


def _bytearray(data: bytes = b"") -> bytearray:
    return bytearray(memoryview(data) if isinstance(data, bytes) else _latin1(data))


def _listed(items: object) -> list[Any]:
    if not isinstance(items, list):
        raise TypeError(f"expected a list, not {type(items).__name__}")
    return items


def _ordered_dict(pairs: object = None) -> object:
    items = (pair if type(pair) is list else checked_tuple(pair) for pair in _listed(pairs or []))
    return collections.OrderedDict((checked_key(key), item) for key, item in items)


def _counter(counts: dict[Any, Any]) -> object:
    return collections.Counter(dict.copy(counts))


def _default_dict(factory: object = None) -> object:
    # `set` has been looked up as its stand-in.
    factory = set if factory is _set else factory
    if not any(factory is known for known in _schema.FACTORIES.values()):
        raise refusal("a defaultdict with a factory of its own")
    return collections.defaultdict(factory)  # type: ignore[call-overload]


def _set(items: object) -> set[Any]:
    return set(map(checked_key, _listed(items)))


def _path(*parts: str) -> pathlib.Path:
    # The parts may all be one long string, which the file holds once.
    if sum(map(len, parts)) > 1 << 15:
        raise ValueError("a path is too long")
    return pathlib.Path(*parts)


def _dtype(code: str, align: bool = False, copy: bool = True) -> Unfinished:
    def finish(state: Any) -> np.dtype[Any]:
        spelling = "".join((state[1], code))
        if code in ("M8", "m8"):
            unit, count = checked_tuple(checked_tuple(state[8])[1])[:2]
            spelling += "" if unit == b"generic" else f"[{int(count)}{unit.decode()}]"
        if not is_plain_numpy_dtype(spelling):
            raise refusal("a NumPy array of objects or records")
        return checked_numpy_dtype(spelling)

    return Unfinished(finish)


def _array(data: object, dtype: object, shape: object, order: Any = "C") -> Any:
    if not isinstance(data, bytes | bytearray) or not isinstance(dtype, np.dtype):
        raise TypeError("a NumPy value lacks its bytes or its dtype")
    if order not in ("C", "F"):
        raise ValueError("a NumPy array is in neither C nor Fortran order")
    flat = numpy_elements(np.frombuffer(bytearray(data), np.uint8), dtype.str)
    return flat.reshape(checked_shape(shape), order=order)


def _reconstruct(kind: object, shape: object, code: object) -> Unfinished:
    def finish(state: Any) -> Any:
        _, shape, dtype, is_fortran, data = state
        return _array(data, dtype, shape, "F" if is_fortran else "C")

    return Unfinished(finish)


def _scalar(dtype: np.dtype[Any], data: bytes) -> Any:
    return _array(data, dtype, ())[()] if dtype.itemsize else dtype.type()


FUNCTIONS: dict[str, Any] = {
    "_codecs.encode": _latin1,
    "argparse.Namespace": lambda: argparse.Namespace(),
    "builtins.bytearray": _bytearray,
    "builtins.bytes": lambda: b"",
    "builtins.complex": complex,
    "builtins.frozenset": lambda items: frozenset(_set(items)),
    "builtins.range": checked_range,
    "builtins.set": _set,
    "collections.Counter": _counter,
    "collections.OrderedDict": _ordered_dict,
    "collections.defaultdict": _default_dict,
    "numpy.dtype": _dtype,
    **{
        f"{module}.{name}": _path
        for module in ("pathlib", "pathlib._local")
        for name in ("PosixPath", "WindowsPath")
    },
    **{
        f"numpy.{core}.{name}": function
        for core in ("core", "_core")
        for name, function in [
            ("multiarray._reconstruct", _reconstruct),
            ("multiarray.scalar", _scalar),
            ("numeric._frombuffer", _array),
        ]
    },
}
# These may be named, but not called.
VALUES: dict[str, Any] = {
    "numpy.ndarray": np.ndarray,
    **{f"builtins.{name}": kind for name, kind in _schema.FACTORIES.items() if name},
}
