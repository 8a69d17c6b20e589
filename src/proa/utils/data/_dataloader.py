"""The loader's arguments, and the choice of how a pass over the data is run."""

from __future__ import annotations

import itertools
import multiprocessing
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.context import BaseContext
from typing import Any, Generic, TypeVar

from proa import _C
from proa.functions import Generator
from proa.utils.data._arguments import checked_count, draw_seed
from proa.utils.data._collate import default_collate, default_convert
from proa.utils.data._dataset import Dataset, IterableDataset
from proa.utils.data._fetch import Source
from proa.utils.data._passes import LocalPass, WorkerPass
from proa.utils.data._pool import Pool
from proa.utils.data._sampler import BatchSampler, RandomSampler, SequentialSampler
from proa.utils.data._worker import Job

_T_co = TypeVar("_T_co", covariant=True)

# The batch sampler is built from these, so a later change would be ignored or half heeded.
_FIXED = ("dataset", "batch_size", "sampler", "batch_sampler", "drop_last", "persistent_workers")


class DataLoader(Generic[_T_co]):
    """Iterates over batches. `batch_size=None` gives the samples one by one.

    With `num_workers` above 0, that many processes each keep `prefetch_factor` batches ready.
    `pin_memory` is accepted, and changes nothing.
    """

    def __init__(
        self,
        dataset: Dataset[_T_co],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: BaseContext | str | None = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        self.num_workers = checked_count("DataLoader", "num_workers", num_workers, least=0)
        if not timeout >= 0:
            raise ValueError(f"DataLoader: timeout must be at least 0, not {timeout!r}")
        if num_workers == 0:
            _refuse(
                "num_workers=0",
                timeout=timeout > 0,
                multiprocessing_context=multiprocessing_context is not None,
                prefetch_factor=prefetch_factor is not None,
                persistent_workers=persistent_workers,
            )
        if prefetch_factor is not None:
            prefetch_factor = checked_count("DataLoader", "prefetch_factor", prefetch_factor)
        if batch_size is not None:
            batch_size = checked_count("DataLoader", "batch_size", batch_size)
        if isinstance(multiprocessing_context, str):
            multiprocessing_context = multiprocessing.get_context(multiprocessing_context)

        ordering = {"shuffle": bool(shuffle), "sampler": sampler is not None}
        if isinstance(dataset, IterableDataset):
            _refuse("an IterableDataset", **ordering, batch_sampler=batch_sampler is not None)
            sampler = itertools.repeat(None)
        elif sampler is not None:
            _refuse("a sampler", shuffle=bool(shuffle))
        else:
            sized: Any = dataset
            sampler = (
                RandomSampler(sized, generator=generator) if shuffle else SequentialSampler(sized)
            )
        if batch_sampler is not None:
            _refuse("a batch_sampler", **ordering, batch_size=batch_size != 1, drop_last=drop_last)
            batch_size = None
        elif batch_size is None:
            _refuse("batch_size=None", drop_last=drop_last)
        else:
            batch_sampler = BatchSampler(sampler, batch_size, bool(drop_last))
        if collate_fn is None:
            collate_fn = default_convert if batch_sampler is None else default_collate

        self.dataset = dataset
        self.batch_size = batch_size
        self.sampler = sampler
        self.batch_sampler = batch_sampler
        self.collate_fn = collate_fn
        self.pin_memory = pin_memory
        self.pin_memory_device = pin_memory_device
        self.drop_last = bool(drop_last)
        self.timeout = timeout
        self.worker_init_fn = worker_init_fn
        self.multiprocessing_context = multiprocessing_context
        self.generator = generator
        self.prefetch_factor = prefetch_factor or (2 if num_workers else None)
        self.persistent_workers = persistent_workers
        self.in_order = in_order
        self._pool: Pool | None = None

    def __setattr__(self, name: str, value: object) -> None:
        if name in _FIXED and "_pool" in vars(self):
            raise ValueError(f"DataLoader: {name} cannot be changed; make a new loader")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pool": None}

    def __len__(self) -> int:
        """The number of batches. For a stream, it goes by the dataset's own `__len__`."""
        keys: Any = self._keys()
        if isinstance(self.dataset, IterableDataset):
            keys = BatchSampler(self.dataset, self.batch_size or 1, self.drop_last)
        return len(keys)

    def __iter__(self) -> Iterator[Any]:
        # Drawn even if unused, so that the order of a shuffle does not depend on the workers.
        seed = draw_seed(self.generator)
        is_stream = isinstance(self.dataset, IterableDataset)
        keys = iter(self.sampler if is_stream else self._keys())
        batched = self.batch_sampler is not None
        source = Source(self.dataset, self.collate_fn, batched, self.batch_size, self.drop_last)
        if self.num_workers == 0:
            return LocalPass(self, keys, source)
        return WorkerPass(
            self,
            keys,
            self._workers(source, seed),
            prefetch=self.prefetch_factor or 2,
            in_order=self.in_order,
            keeps_pool=self.persistent_workers,
        )

    def _keys(self) -> Iterable[Any]:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def _workers(self, source: Source, seed: int) -> Pool:
        if self._pool is not None and self._pool.close.alive:
            return self._pool
        count, dtype = self.num_workers, _C.get_default_dtype()
        jobs = [Job(i, count, seed + i, source, self.worker_init_fn, dtype) for i in range(count)]
        context = self.multiprocessing_context or multiprocessing.get_context()
        pool = Pool(context, jobs, self.timeout or None)
        if self.persistent_workers:
            self._pool = pool
        return pool


def _refuse(setting: str, **given: bool) -> None:
    if names := [name for name, is_given in given.items() if is_given]:
        raise ValueError(f"DataLoader: {' and '.join(names)} cannot be used with {setting}")
