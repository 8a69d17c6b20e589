"""Products of matrices whose elements are found through tables of offsets."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from proa._cached import cached_property
from proa.backends.opencl._handles import ClTensorHandle

Offsets: TypeAlias = NDArray[np.int64]

OUTSIDE = -(1 << 56)  # the offset of padding, which stays negative whatever is added to it


def steps(size: int, stride: int) -> Offsets:
    return np.arange(size, dtype=np.int64) * stride


def outer_sum(parts: Iterable[Offsets]) -> Offsets:
    """Each sum of one offset from every part, with the last part changing fastest."""
    return functools.reduce(lambda a, b: np.add.outer(a, b).ravel(), parts, steps(1, 0))


def has_vectors(offsets: Offsets, width: int) -> bool:
    """Whether the offsets are those of whole vectors."""
    if len(offsets) % width:
        return False
    vectors = offsets.reshape(-1, width)
    return bool((vectors[:, 1:] == vectors[:, :-1] + 1).all())


def first_step(offsets: Offsets) -> float:
    """Infinite where there is none."""
    return abs(int(offsets[1] - offsets[0])) if len(offsets) > 1 else np.inf


@dataclass(frozen=True, eq=False)
class Matrices:
    """The element (z, i, j) lies at `batches[z] + rows[i] + columns[j]` in the handle's memory."""

    handle: ClTensorHandle
    batches: Offsets
    rows: Offsets
    columns: Offsets
    are_patches: bool = False  # which overlap, so that a copy would be many times their size

    @property
    def tables(self) -> tuple[Offsets, Offsets, Offsets]:
        return self.batches, self.rows, self.columns

    @property
    def size(self) -> int:
        return len(self.batches) * len(self.rows) * len(self.columns)

    @property
    def is_column_major(self) -> bool:
        return first_step(self.rows) < first_step(self.columns)

    @property
    def transposed(self) -> Matrices:
        return Matrices(self.handle, self.batches, self.columns, self.rows, self.are_patches)


class Axis(NamedTuple):
    """One index of a product, with each operand's stride along it, or else its offsets."""

    size: int
    left: int | Offsets = 0
    right: int | Offsets = 0
    result: int | Offsets = 0
    bias: int | Offsets = 0

    def offsets(self, operand: str) -> Offsets:
        given: int | Offsets = getattr(self, operand)
        return steps(self.size, given) if isinstance(given, int) else given


@dataclass(frozen=True, eq=False)
class Product:
    """`result = left @ right + bias`, where the bias changes from column to column.

    If it is `lanewise`, each column has a left matrix of its own, which lies one element after that
    of the column before. The memory of those has room for a last whole vector.
    """

    left: Matrices
    right: Matrices
    result: Matrices
    bias: Matrices | None = None
    lanewise: bool = False

    @classmethod
    def over(
        cls,
        handles: Sequence[ClTensorHandle | None],
        batches: Sequence[Axis],
        rows: Sequence[Axis],
        terms: Sequence[Axis],
        columns: Sequence[Axis],
    ) -> Product:
        """`handles` are the left and right operands, the result, and the bias or None."""

        def matrices(operand: str, *indices: Sequence[Axis]) -> Matrices:
            handle = handles[Axis._fields.index(operand) - 1]
            assert handle is not None
            first, *rest = (outer_sum([a.offsets(operand) for a in axes]) for axes in indices)
            return Matrices(handle, first + handle.offset, rest[0], rest[1])

        return cls(
            matrices("left", batches, rows, terms),
            matrices("right", batches, terms, columns),
            matrices("result", batches, rows, columns),
            matrices("bias", batches, rows, columns) if handles[3] else None,
        )

    @property
    def extents(self) -> tuple[int, int, int, int]:
        """How many batches, rows, terms and columns it has."""
        batches, rows, terms = map(len, self.left.tables)
        return batches, rows, terms, len(self.right.columns)

    @cached_property
    def transposed(self) -> Product:
        """The same sums, with the operands in each other's place and the bias along the rows."""
        assert not self.lanewise
        return replace(
            self,
            left=self.right.transposed,
            right=self.left.transposed,
            result=self.result.transposed,
            bias=self.bias and self.bias.transposed,
        )
