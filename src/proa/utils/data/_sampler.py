"""The samplers."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

import numpy as np

from proa._C import Tensor
from proa.functions import Generator, as_tensor, rand, randint, randperm
from proa.rules.dtypes import float64
from proa.utils.data._arguments import check_flag, checked_count, draw_seed

_T_co = TypeVar("_T_co", covariant=True)

_CHUNK = 4096


class Sampler(Generic[_T_co]):
    """A subclass defines `__iter__`, and `__len__` if a loader is to have a length."""

    def __init__(self, data_source: Sized | None = None) -> None:
        """Older subclasses pass their dataset up."""

    def __iter__(self) -> Iterator[_T_co]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__")


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self.data_source)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """Random indices. Without `replacement`, none comes again until all have come."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        check_flag("RandomSampler", "replacement", replacement)
        if num_samples is not None:
            num_samples = checked_count("RandomSampler", "num_samples", num_samples)
        self.data_source = data_source
        self.replacement = replacement
        self._num_samples = num_samples
        self.generator = generator
        self._population()

    @property
    def num_samples(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        size, stream = self._population(), _own_stream(self.generator)
        for count in _chunks(self.num_samples, _CHUNK if self.replacement else size):
            if self.replacement:
                yield from randint(size, (count,), generator=stream, device="cpu").tolist()
            else:
                yield from _integers(randperm(size, generator=stream, device="cpu")[:count])

    def __len__(self) -> int:
        return self.num_samples

    def _population(self) -> int:
        if (size := len(self.data_source)) == 0:
            raise ValueError("RandomSampler: the dataset is empty")
        return size


class SubsetRandomSampler(Sampler[int]):
    """The given indices, shuffled."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices = indices
        self.generator = generator

    def __iter__(self) -> Iterator[int]:
        for position in _integers(
            randperm(len(self.indices), generator=self.generator, device="cpu")
        ):
            yield self.indices[position]

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """Indices drawn in proportion to `weights`."""

    def __init__(
        self,
        weights: Sequence[float] | Tensor,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        check_flag("WeightedRandomSampler", "replacement", replacement)
        self.weights = as_tensor(weights, dtype=float64, device="cpu")
        self.num_samples = checked_count("WeightedRandomSampler", "num_samples", num_samples)
        self.replacement = replacement
        self.generator = generator
        self._candidates()

    def __iter__(self) -> Iterator[int]:
        (indices, weights), stream = self._candidates(), _own_stream(self.generator)
        if self.replacement:
            bounds = np.cumsum(weights / weights.max())
            for count in _chunks(self.num_samples, _CHUNK):
                points = (
                    rand(count, dtype=float64, generator=stream, device="cpu").numpy() * bounds[-1]
                )
                yield from indices[np.searchsorted(bounds[:-1], points, side="right")].tolist()
        else:
            # Each index waits for a time that is exponential at its weight's rate. The first win.
            draws = rand(len(weights), dtype=float64, generator=stream, device="cpu").numpy()
            log_times = np.log(-np.log1p(-draws)) - np.log(weights)
            yield from indices[np.argsort(log_times)[: self.num_samples]].tolist()

    def __len__(self) -> int:
        return self.num_samples

    def _candidates(self) -> tuple[Any, Any]:
        """The indices that can be drawn, and their weights."""
        weights = self.weights.detach().numpy()
        if weights.ndim != 1:
            raise ValueError(f"WeightedRandomSampler: weights of shape {weights.shape} are not 1-D")
        if (bad := weights[~np.isfinite(weights) | (weights < 0)]).size:
            raise ValueError(f"WeightedRandomSampler: a weight is {bad[0]}")
        indices = np.flatnonzero(weights)
        if len(indices) < (1 if self.replacement else self.num_samples):
            raise ValueError(
                f"WeightedRandomSampler: {len(indices)} weights are above 0, too few for "
                f"{self.num_samples} samples with replacement={self.replacement}"
            )
        return indices, weights[indices]


class BatchSampler(Sampler[list[int]]):
    """Another sampler's indices, in lists of `batch_size`."""

    def __init__(self, sampler: Iterable[int], batch_size: int, drop_last: bool) -> None:
        check_flag("BatchSampler", "drop_last", drop_last)
        self.sampler: Any = sampler
        self.batch_size = checked_count("BatchSampler", "batch_size", batch_size)
        self.drop_last = drop_last

    def __iter__(self) -> Iterator[list[int]]:
        # A generator, so that a sampler which has ended is not asked again.
        indices = (index for index in self.sampler)
        while batch := list(itertools.islice(indices, self.batch_size)):
            if len(batch) == self.batch_size or not self.drop_last:
                yield batch

    def __len__(self) -> int:
        whole, rest = divmod(len(self.sampler), self.batch_size)
        return whole + (rest > 0 and not self.drop_last)


def _own_stream(generator: Generator | None) -> Generator:
    """One draw for each pass, so the order does not depend on how far ahead a loader reads."""
    return Generator().manual_seed(draw_seed(generator))


def _chunks(total: int, size: int) -> Iterator[int]:
    return (min(size, total - start) for start in range(0, total, size))


def _integers(indices: Tensor) -> Iterator[int]:
    for start in range(0, len(indices), _CHUNK):
        yield from indices[start : start + _CHUNK].tolist()
