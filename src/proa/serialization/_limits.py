"""Checks on what a file asks the loader to build."""

from __future__ import annotations

import math
import re
import sys
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

MAX_DIMS = 32
MAX_KEY_ITEMS = 256

_PLAIN_NUMPY_DTYPE = re.compile(r"[<>|=]?[biufcSUMm]\d{1,9}(\[\w{1,12}\])?")


def checked_key(key: T) -> T:
    """Python hashes a tuple by unguarded recursion, and a shared part once for every use."""
    parts: list[object] = [key]
    for part in parts:
        if isinstance(part, tuple | frozenset):
            if len(parts) + len(part) > MAX_KEY_ITEMS:
                raise ValueError(f"a dict key or set member has over {MAX_KEY_ITEMS} parts")
            parts.extend(part)
    return key


def checked_counts(counts: Any) -> tuple[int, ...]:
    """Sizes, strides or offsets."""
    if not isinstance(counts, list | tuple) or len(counts) > MAX_DIMS:
        raise ValueError(f"expected a list of at most {MAX_DIMS} sizes")
    if not all(type(count) is int and 0 <= count < 2**60 for count in counts):
        raise ValueError("a size, stride or offset is not a whole number in range")
    return tuple(counts)


def checked_shape(shape: Any) -> tuple[int, ...]:
    sizes = checked_counts(shape)
    if math.prod(filter(None, sizes)) >= 2**60:
        raise ValueError(f"shape {sizes} has too many elements")
    return sizes


def checked_tuple(items: object) -> tuple[Any, ...]:
    """Unpacking anything else, such as a range or an expanded tensor, could fill the memory."""
    if type(items) is not tuple:
        raise TypeError(f"expected a tuple, not {type(items).__name__}")
    return items


def checked_range(*bounds: Any) -> range:
    if not all(type(bound) is int and abs(bound) <= 2**64 for bound in bounds):
        raise ValueError("a range's bounds are not integers of at most 64 bits")
    return range(*bounds)


def is_plain_numpy_dtype(spelling: object) -> bool:
    """Whether any bytes are safe as its elements: there are no pointers among them."""
    return isinstance(spelling, str) and _PLAIN_NUMPY_DTYPE.fullmatch(spelling) is not None


def checked_numpy_dtype(spelling: Any) -> np.dtype[Any]:
    if not is_plain_numpy_dtype(spelling):
        raise ValueError("a NumPy dtype is not one of numbers, text or times")
    dtype: np.dtype[Any] = np.dtype(spelling)
    return dtype


def numpy_elements(data: np.typing.NDArray[np.uint8], spelling: Any) -> np.typing.NDArray[Any]:
    """A flat array. NumPy takes any four bytes for a character, and fails when they are read."""
    dtype = checked_numpy_dtype(spelling)
    if dtype.kind == "U" and data.view(f"{dtype.byteorder}u4").max(initial=0) > sys.maxunicode:
        raise ValueError("a NumPy text holds a number that is no character")
    return data.view(dtype)
