"""The iterators of a loader: one pass over its data, with or without workers."""

from __future__ import annotations

from collections.abc import Iterator, Sized
from typing import Any

from proa import _C
from proa._placement import moved
from proa.utils.data._fetch import Fetcher, Signal, Source
from proa.utils.data._pool import Pool, Worker
from proa.utils.data._worker import Outcome


class Pass(Iterator[Any]):
    """An exception from an indexed dataset costs one batch; the pass can go on after it."""

    def __init__(self, loader: Sized, keys: Iterator[Any]) -> None:
        self._loader = loader
        self._keys = keys

    def __len__(self) -> int:
        return len(self._loader)


class LocalPass(Pass):
    def __init__(self, loader: Sized, keys: Iterator[Any], source: Source) -> None:
        super().__init__(loader, keys)
        self._fetcher = Fetcher(source)

    def __next__(self) -> Any:
        batch = self._fetcher.fetch(next(self._keys))
        if batch is Signal.EXHAUSTED:
            raise StopIteration
        return batch


class WorkerPass(Pass):
    """Each worker is given a new order when it hands in a batch, so they take turns."""

    def __init__(
        self,
        loader: Sized,
        keys: Iterator[Any],
        pool: Pool,
        *,
        prefetch: int,
        in_order: bool,
        keeps_pool: bool,
    ) -> None:
        super().__init__(loader, keys)
        self._pool = pool
        self._in_order = in_order
        self._keeps_pool = keeps_pool
        self._number = pool.begin_pass()
        self._ended = False
        self._exhausted: set[Worker] = set()
        for worker in pool.workers * prefetch:
            self._order_from(worker)

    def __next__(self) -> Any:
        while not self._ended:
            self._check_usable()
            if not self._pool.owing:
                self._ended = True
                if not self._keeps_pool:
                    self._pool.close()
                break
            worker, outcome, value = self._pool.collect(self._in_order)
            if value is Signal.EXHAUSTED or worker in self._exhausted:
                self._exhausted.add(worker)
                continue
            self._order_from(worker)
            if outcome is Outcome.BATCH:
                return _on_default_device(value)
            try:
                raise _with_trace(worker, *value)
            finally:
                del value  # or the traceback and this frame would keep each other, and the workers
        raise StopIteration

    def _order_from(self, worker: Worker) -> None:
        if (key := next(self._keys, Signal.EXHAUSTED)) is Signal.EXHAUSTED:
            self._keys = iter(())
        else:
            self._pool.order(worker, key)

    def _check_usable(self) -> None:
        if not self._pool.close.alive:
            raise RuntimeError("DataLoader: this pass lost its workers to an earlier error")
        if self._number != self._pool.pass_number:
            raise RuntimeError(
                "DataLoader: a later pass has taken the persistent workers; "
                "two passes at once need persistent_workers=False"
            )


def _on_default_device(batch: Any) -> Any:
    if not (device := _C.default_device()):
        return batch
    import optree

    return optree.tree_map(lambda x: moved(x, device) if isinstance(x, _C.Tensor) else x, batch)


def _with_trace(worker: Worker, error: Exception, trace: str) -> Exception:
    if isinstance(error, StopIteration):  # which would pass for the end of the data
        error = RuntimeError("DataLoader: starting a worker raised StopIteration")
    error.add_note(f"Raised in DataLoader worker {worker.id}:\n{trace.rstrip()}")
    return error
