"""The status word: which check failed first, with two numbers for its message."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from proa.backends.xla._arrays import Array, full, iota, where
from proa.backends.xla._operations import concatenate, entry, total
from proa.backends.xla._scalars import cast
from proa.backends.xla._text import Function
from proa.ir import OpDesc
from proa.rules.dtypes import int64

_DETAILS = 2


class Check(NamedTuple):
    op: OpDesc
    error: type[Exception]
    cause: Callable[..., str]  # of the details
    details: int

    def failure(self, details: Sequence[int]) -> Exception:
        at = f"\n  at {self.op.source}" if self.op.source else ""
        return self.error(f"{self.op.type}: {self.cause(*details[: self.details])}{at}")


class Status:
    """`word` holds 0, or else the place of a check in `checks`, from 1; and then the details."""

    def __init__(self, function: Function) -> None:
        self.checks: list[Check] = []
        self.word = [full(function, 0, int64)] * (1 + _DETAILS)

    @property
    def is_clear(self) -> Array:
        return self.word[0].equals(0)

    def note(self, check: Check, failed: Array, details: Sequence[Array]) -> None:
        """The details are those of the first element that has failed."""
        if failed.number == 0 or 0 in failed.shape:
            return
        self.checks.append(check)
        shape = failed.compact().shape
        count = math.prod(shape)
        places = iota(failed.function, (count,), 0)
        first = total(where(failed.cropped(shape).reshaped((count,)), places, count), "minimum")
        flat = [x.expanded(failed.shape).cropped(shape).reshaped((count,)) for x in details]
        number = full(failed.function, len(self.checks), int64)
        found = [number, *[cast(entry(x, first), int64) for x in flat]]
        is_first = self.is_clear & (first < count)
        changed = [where(is_first, new, old) for new, old in zip(found, self.word, strict=False)]
        self.word = changed + self.word[len(changed) :]

    def packed(self) -> Array:
        return concatenate([part.reshaped((1,)) for part in self.word], 0)
