"""Runs collectives one after another, each only once all ranks have said that they are in it.

A collective is a generator that yields the MPI requests which it must wait for. MPI moves data only
while it is called, so whoever waits for one collective drives all of them.
"""

from __future__ import annotations

import math
import os
import threading
import time
import zlib
from collections import deque
from collections.abc import Generator, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeAlias

from proa import _C

if TYPE_CHECKING:
    from mpi4py import MPI

Steps: TypeAlias = Generator["MPI.Request", None, Any]

_HEADER_BYTES = 160
_SPIN_SECONDS = 0.02
_LONGEST_NAP = 0.005
_MOST_RANKS_NAMED = 4

_lock = threading.RLock()
_busy: list[Channel] = []  # those with a collective under way


class Work:
    """A collective that was started with `async_op=True`."""

    __module__ = "proa.distributed"

    def __init__(self, title: str, steps: Steps | None, seconds: float = math.inf) -> None:
        self._title, self._steps, self._seconds = title, steps, seconds
        self._request: MPI.Request | None = None
        self._error: BaseException | None = None
        self._result: Any = None
        self._is_recorded = False

    def is_completed(self) -> bool:
        """Also moves the collective on, as far as it goes without waiting."""
        if not self._is_recorded and (recorder := _C.recorder_for(None)):
            recorder.refuse(
                f"a program cannot wait for {self._title}, which was started outside the function;"
                " wait before the call"
            )
        if self._steps is not None:
            progress()
        return self._steps is None

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Returns once the results are in place. The group's timeout is the default."""
        seconds = as_seconds("wait", timeout) if timeout else self._seconds
        began = time.monotonic()
        while not self.is_completed():
            waited = time.monotonic() - began
            if waited > seconds:
                raise RuntimeError(
                    f"{self._title}: timed out after waiting {seconds:g} s for the other ranks"
                )
            if waited < _SPIN_SECONDS:
                os.sched_yield()
            else:  # a rank that waits for long leaves its core to the others
                time.sleep(min(waited / 100, _LONGEST_NAP))
        if self._error:
            raise self._error
        return True

    def _advance(self) -> None:
        """Goes on from a request that is complete. Its buffers' owners live in the generator."""
        assert self._steps is not None
        # Kernels must not wait here, nor leave a history.
        programs, tracks = _C.exchange_lazy_programs(None), _C.set_grad_enabled(False)
        try:
            while (request := next(self._steps)).Test():
                pass
            self._request = request
        except StopIteration as end:
            self._result, self._steps = end.value, None
        except BaseException as error:
            self._error, self._steps = error, None
            raise
        finally:
            _C.exchange_lazy_programs(programs)
            _C.set_grad_enabled(tracks)


class Channel:
    """The collectives of some ranks, in order. A rank that is alone has no communicator."""

    def __init__(self, comm: MPI.Intracomm | None, ranks: Sequence[int]) -> None:
        self.comm, self.ranks = comm, list(ranks)
        self.rank, self.size = comm.Get_rank() if comm else 0, len(ranks)
        self.queue: deque[Work] = deque()
        self.pid = os.getpid()

    def start(self, header: str, steps: Steps | None, seconds: float) -> Work:
        """`steps` run only if every rank gives the same `header`. Otherwise all of them raise."""
        if self.comm and self.pid != os.getpid():
            raise RuntimeError(
                f"{header}: only a rank's own process can communicate, and this one was forked from"
                " it, as a DataLoader's workers are"
            )
        work = Work(header, self._checked(header, steps), seconds)
        with _lock:
            if not self.queue:
                _busy.append(self)
            self.queue.append(work)
            progress()
        return work

    def _checked(self, header: str, steps: Steps | None) -> Steps:
        if self.comm:
            own, received = _encoded(header), bytearray(_HEADER_BYTES * self.size)
            yield self.comm.Iallgather(own, received)
            if received != own * self.size:
                raise RuntimeError(self._mismatch(bytes(received)))
        return steps and (yield from steps)

    def _mismatch(self, received: bytes) -> str:
        ranks: dict[str, list[int]] = {}
        for position, rank in enumerate(self.ranks):
            header = received[position * _HEADER_BYTES :][:_HEADER_BYTES]
            ranks.setdefault(header.decode(errors="replace").rstrip(), []).append(rank)
        lines = [f"\n  {_named(listed)}: {header}" for header, listed in ranks.items()]
        return f"the ranks must call the same collectives in the same order, but:{''.join(lines)}"

    def _advance(self) -> None:
        while self.queue:
            work = self.queue[0]
            try:
                if work._request is None or work._request.Test():
                    work._advance()
            finally:
                if work._steps is None:
                    self.queue.popleft()
                    if not self.queue:
                        _busy.remove(self)
            if work._steps is not None:
                return


def progress() -> None:
    """Moves every collective on. One that fails raises here too, in case nobody waits for it."""
    with _lock:
        for channel in tuple(_busy):
            channel._advance()


def as_seconds(caller: str, timeout: object) -> float:
    if not isinstance(timeout, timedelta):
        raise TypeError(f"{caller}: timeout must be a timedelta, not {type(timeout).__name__}")
    return timeout.total_seconds()


def _encoded(header: str) -> bytes:
    text = header.encode()
    if len(text) > _HEADER_BYTES:
        text = text[: _HEADER_BYTES - 14] + f"... ({zlib.crc32(text):08x})".encode()
    return text.ljust(_HEADER_BYTES)


def _named(ranks: list[int]) -> str:
    rest = len(ranks) - _MOST_RANKS_NAMED
    listed = ", ".join(map(str, ranks[:_MOST_RANKS_NAMED])) + f" and {rest} more" * (rest > 0)
    return f"rank{'s' * (len(ranks) > 1)} {listed}"
