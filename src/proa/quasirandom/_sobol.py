"""Sobol's sequence in Gray-code order, with Matoušek's linear scrambling and a digital shift."""

from __future__ import annotations

from importlib import resources
from typing import Self

import numpy as np
from numpy.typing import NDArray

from proa import _C
from proa._C import Tensor
from proa._exchange import from_numpy
from proa.functions import Generator, randint
from proa.rules.dtypes import DType

_BITS = 30
_Words = NDArray[np.int64]


class SobolEngine:
    """Draws successive points of the sequence, in up to `MAXDIM` dimensions.

    Without `scramble`, the first point is the origin. With it, `seed` chooses the scrambling.
    """

    MAXBIT = _BITS
    MAXDIM = 1111

    def __init__(self, dimension: int, scramble: bool = False, seed: int | None = None) -> None:
        if not 1 <= dimension <= self.MAXDIM:
            raise ValueError(
                f"SobolEngine: dimension must be from 1 to {self.MAXDIM}, but is {dimension}"
            )
        self.dimension = dimension
        self.scramble = scramble
        self.seed = seed
        self.num_generated = 0
        self._directions = _directions(dimension)
        self._shift = np.zeros(dimension, np.int64)
        if scramble:
            generator = None if seed is None else Generator().manual_seed(seed)
            words = randint(
                2**_BITS, (_BITS + 1, dimension), generator=generator, device="cpu"
            ).numpy()
            self._directions, self._shift = _scrambled(self._directions, words), words[-1]

    def draw(self, n: int = 1, out: Tensor | None = None, dtype: DType | None = None) -> Tensor:
        """The next `n` points, as (n, dimension)."""
        start = self.num_generated
        self.fast_forward(n)
        # Each point differs from the one before by the direction of its number's lowest set bit.
        numbers = np.arange(start, start + n)
        changes = self._directions[np.frexp(numbers & -numbers)[1] - 1]
        in_first = ((start ^ start >> 1) >> np.arange(_BITS)) % 2 == 1
        changes[:1] = np.bitwise_xor.reduce(self._directions[in_first]) ^ self._shift
        points = from_numpy(np.bitwise_xor.accumulate(changes) / 2**_BITS)
        points = points.to(dtype or _C.get_default_dtype())
        return points if out is None else out.copy_(points)

    def draw_base2(self, m: int, out: Tensor | None = None, dtype: DType | None = None) -> Tensor:
        """The next `2**m` points, which must bring the count to a power of 2 to be balanced."""
        if (total := self.num_generated + 2**m).bit_count() != 1:
            raise ValueError(f"SobolEngine: {total} points in all would not be a power of 2")
        return self.draw(2**m, out, dtype)

    def reset(self) -> Self:
        self.num_generated = 0
        return self

    def fast_forward(self, n: int) -> Self:
        """Skips `n` points."""
        if not 0 <= n <= (left := 2**_BITS - self.num_generated):
            raise ValueError(f"SobolEngine: n must be from 0 to the {left} points left, not {n}")
        self.num_generated += n
        return self

    def __repr__(self) -> str:
        scramble = ", scramble=True" if self.scramble else ""
        seed = "" if self.seed is None else f", seed={self.seed}"
        return f"SobolEngine(dimension={self.dimension}{scramble}{seed})"


def _directions(dimension: int) -> _Words:
    """The direction numbers as binary fractions, in (bits, dimension)."""
    table = (resources.files(__package__) / "joe_kuo.txt").read_text("utf-8")
    lines = [line for line in table.splitlines() if not line.startswith("#")]
    columns = [[1] * _BITS]
    for line in lines[: dimension - 1]:
        polynomial, *numbers = map(int, line.split())
        degree = len(numbers)
        while len(numbers) < _BITS:
            following = numbers[-degree]
            for back in range(1, degree + 1):
                if polynomial >> (degree - back) & 1:
                    following ^= numbers[-back] << back
            numbers.append(following)
        columns.append(numbers)
    return np.ascontiguousarray((np.array(columns, np.int64) << np.arange(_BITS)[::-1]).T)


def _scrambled(directions: _Words, words: _Words) -> _Words:
    """Each bit also flips a random choice of the bits below it."""
    result = directions.copy()
    for bit in range(_BITS):
        result ^= (directions >> bit & 1) * (words[bit] % 2**bit)
    return result
