"""How the points of a loop nest are shared among work-items."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import NamedTuple

from proa.compiler._loops import Nest, Size
from proa.compiler._views import Buffer
from proa.ir import OpDesc
from proa.rules import dtypes
from proa.rules.dtypes import DType

# Up to here a position is an `int`, which leaves room to step past the end of a tensor.
NARROW_LIMIT = 1 << 30


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


class GridTarget(NamedTuple):
    """The device that code is scheduled for."""

    is_gpu: bool
    compute_units: int
    vector_bytes: int
    group_size: int  # the largest that is worth asking for; a power of two
    local_bytes: int
    argument_bytes: int
    lacking: frozenset[DType]


class Spread(enum.Enum):
    """A point is one vector of the nest. Kept and reduced points are each numbered in a row."""

    SERIAL = "a work-item walks `share` kept points, and all reduced ones of its chunk"
    POINTS = "a work-item has one point, and there are no reduced ones"
    ROWS = "`share` adjacent work-items take turns at one kept point's reduced ones"
    COLUMNS = "the same, but adjacent work-items have adjacent kept points"


@dataclass(frozen=True)
class Grid:
    """A kernel. Its second dimension counts chunks, whose length is in reduced points.

    The nest's `vector_axis` goes last among the axes of its kind, and its `row_axis` is unused.
    An `argument` has the bits of its own dtype. Only a serial kernel has vectors that step back.
    """

    nest: Nest
    spread: Spread
    offsets: tuple[Size, ...]  # of the pointers
    share: Size
    wide: bool  # whether positions need 64 bits

    @property
    def scratch(self) -> list[DType]:
        """For each fold of a work-group, the dtype of its work-items' totals in local memory."""
        if self.spread is Spread.SERIAL:
            return []
        totals = [fold.identity.dtype for fold in self.nest.folds]
        return [dtypes.int32 if dtype is dtypes.bool_ else dtype for dtype in totals]


@dataclass
class GridCall:
    """The kernel takes the buffers, the arguments, its scratch and, if it may fault, the status."""

    kernel: Grid
    buffers: list[Buffer]
    arguments: list[int]
    fallible: list[OpDesc]
    items: tuple[int, int]
    group_sizes: list[int]  # the likeliest to be fastest first; all give the same bits
    work: int

    def __str__(self) -> str:
        head = f"{self.items} work-items, {self.kernel.spread.name.lower()}"
        return f"{head}, arguments {self.arguments}\n{self.kernel.nest}"
