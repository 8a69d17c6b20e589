"""The type of `Tensor.shape`."""

from __future__ import annotations

import math
from typing import Any


class Size(tuple[int, ...]):
    """A tensor's sizes, one for each dimension."""

    __slots__ = ()
    __module__ = "proa"

    def numel(self) -> int:
        return math.prod(self)

    def __getitem__(self, index: Any) -> Any:
        item = tuple.__getitem__(self, index)
        return Size(item) if type(index) is slice else item

    def __add__(self, other: tuple[Any, ...]) -> Size:
        return Size(tuple.__add__(self, other))

    def __repr__(self) -> str:
        return f"proa.Size({list(self)})"


class OpenSize:
    """The base of sizes that are symbols. Ops take one wherever they take an int."""

    __slots__ = ()
