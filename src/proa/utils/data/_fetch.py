"""Making one batch, which is the same work in a worker as in the main process."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from proa.functions import tensor
from proa.utils.data._collate import default_collate
from proa.utils.data._dataset import IterableDataset, Subset, TensorDataset
from proa.utils.data._sampler import BatchSampler


class Signal(enum.Enum):
    """Keeps its identity between processes."""

    EXHAUSTED = enum.auto()


@dataclass
class Source:
    """What a loader makes its batches from."""

    dataset: Any
    collate: Callable[[Any], Any]
    batched: bool
    # Only a stream is cut into batches here.
    batch_size: int | None
    drop_last: bool


class Fetcher:
    """One pass over a source."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._stream: Iterator[Any] | None = None
        if isinstance(source.dataset, IterableDataset):
            if source.batch_size is None:
                self._stream = iter(source.dataset)
            else:
                samples: Any = source.dataset
                self._stream = iter(BatchSampler(samples, source.batch_size, source.drop_last))

    def fetch(self, key: Any) -> Any:
        """The batch for what the sampler gave; or a stream's next, or `Signal.EXHAUSTED`."""
        try:
            if self._stream is None:
                return self._indexed(key)
            samples = next(self._stream, Signal.EXHAUSTED)
            return samples if samples is Signal.EXHAUSTED else self._source.collate(samples)
        except StopIteration as error:  # which would pass for the end of the data
            raise RuntimeError("DataLoader: making a batch raised StopIteration") from error

    def _indexed(self, key: Any) -> Any:
        dataset, collate = self._source.dataset, self._source.collate
        if not self._source.batched:
            return collate(dataset[key])
        if collate is default_collate and (rows := _gathered(dataset, key)) is not None:
            return rows
        if read_many := getattr(dataset, "__getitems__", None):
            return collate(read_many(key))
        return collate([dataset[index] for index in key])


def _gathered(dataset: Any, indices: Any) -> list[Any] | None:
    """A TensorDataset's batch by one op for each tensor, in place of one for each sample."""
    while type(dataset) is Subset:
        dataset, indices = dataset.dataset, [dataset.indices[index] for index in indices]
    if type(dataset) is not TensorDataset or set(map(type, indices)) != {int} or min(indices) < 0:
        return None
    rows = tensor(list(indices), device="cpu")
    return [column.index_select(0, rows.to(column.device)) for column in dataset.tensors]
