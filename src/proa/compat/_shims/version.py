"""The PyTorch release whose spellings Proa follows."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable

__all__ = ["__version__", "cuda", "hip"]


def _release(version: object) -> tuple[int, ...] | None:
    text = ".".join(map(str, version)) if isinstance(version, tuple) else str(version)
    if not (match := re.match(r"\d+(\.\d+)*", text)):
        return None
    numbers = [int(number) for number in match[0].split(".")]
    return (*numbers, *[0] * (3 - len(numbers)))


def _comparison(holds: Callable[..., bool]) -> Callable[[str, object], bool]:
    def compare(version: str, other: object) -> bool:
        if release := _release(other):
            return holds(_release(version), release)
        return holds(str(version), other)

    return compare


class _Version(str):
    """Compares by its numbers, as PyTorch's does: as mere text, "2.13" comes before "2.2"."""

    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __hash__ = str.__hash__

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)  # a checkpoint that notes the version must not need Proa


__version__ = _Version("2.13.0")
cuda = None
hip = None
