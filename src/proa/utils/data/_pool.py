"""The worker processes, as the main process sees them."""

from __future__ import annotations

import collections
import os
import pickle
import signal
import socket
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import wait
from multiprocessing.reduction import ForkingPickler
from typing import Any

from proa.utils.data import _channel, _worker
from proa.utils.data._worker import Job, Outcome

_GRACE_SECONDS = 1.0


@dataclass(eq=False)
class Worker:
    id: int
    process: Any
    channel: socket.socket


class _SentLater:
    """Pickles a job while its process is spawned, which locks and shared values insist on.

    The bytes then go through the channel. As an argument of the process, a large job would block
    the main process for ever if the worker died before reading it.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self.data = b""

    def __reduce__(self) -> tuple[Any, ...]:
        self.data = bytes(ForkingPickler.dumps(self._job))
        return pickle.loads, (pickle.dumps(None),)


class Pool:
    """Workers that stop when it is closed or dropped, or when talking to one of them fails."""

    def __init__(self, context: Any, jobs: Sequence[Job], timeout: float | None) -> None:
        self.workers: list[Worker] = []
        # For each batch on order, oldest first, the worker that owes it.
        self.owing: collections.deque[Worker] = collections.deque()
        self.pass_number = 0
        self._timeout = timeout
        self.close = weakref.finalize(self, _stop, self.workers, os.getpid())
        forks = context.get_start_method() == "fork"
        arguments = [job if forks else _SentLater(job) for job in jobs]
        with self._closed_on_failure():
            for number, argument in enumerate(arguments):
                ours, theirs = socket.socketpair()
                ours.settimeout(timeout)
                process = context.Process(target=_worker.run, args=(theirs, argument), daemon=True)
                self.workers.append(Worker(number, process, ours))
                with theirs:
                    process.start()
        for worker, argument in zip(self.workers, arguments, strict=True):
            if isinstance(argument, _SentLater):
                with self._closed_on_failure(worker):
                    _channel.send(worker.channel, argument.data)

    def begin_pass(self) -> int:
        """Throws away what an unfinished pass had ordered."""
        while self.owing:
            self._next_reply(in_order=True)
        self.pass_number += 1
        return self.pass_number

    def order(self, worker: Worker, key: object) -> None:
        with self._closed_on_failure(worker):
            _channel.send(worker.channel, _channel.packed((self.pass_number, key)))
            self.owing.append(worker)

    def collect(self, in_order: bool) -> tuple[Worker, Outcome, Any]:
        """The oldest order's reply, or without `in_order` the first to be ready."""
        worker, reply = self._next_reply(in_order)
        with self._closed_on_failure():
            outcome, value = pickle.loads(reply)
        return worker, outcome, value

    def _next_reply(self, in_order: bool) -> tuple[Worker, bytearray]:
        wanted = [self.owing[0]] if in_order else list(dict.fromkeys(self.owing))
        with self._closed_on_failure(wanted[0]):
            sentinels = [worker.process.sentinel for worker in self.workers]
            ready = wait([*(worker.channel for worker in wanted), *sentinels], self._timeout)
            if not ready:
                raise TimeoutError
            worker = next((worker for worker in wanted if worker.channel in ready), None)
            if worker is None:
                raise _death(self.workers[sentinels.index(ready[0])])
        with self._closed_on_failure(worker):
            reply = _channel.receive(worker.channel)
            self.owing.remove(worker)
        return worker, reply

    @contextmanager
    def _closed_on_failure(self, worker: Worker | None = None) -> Iterator[None]:
        """After an interruption a channel may hold half a message, so it cannot be used again."""
        try:
            yield
        except BaseException as error:
            try:
                if worker and isinstance(error, TimeoutError):
                    raise RuntimeError(
                        f"DataLoader timed out after {self._timeout} seconds, "
                        f"waiting for worker {worker.id}"
                    ) from None
                if worker and isinstance(error, ConnectionError):
                    raise _death(worker) from None
                raise
            finally:
                self.close()


def _death(worker: Worker) -> RuntimeError:
    worker.process.join(_GRACE_SECONDS)
    code = worker.process.exitcode
    if code is None:
        cause = "it closed its channel"
    elif code == -signal.SIGKILL:
        cause = "it was killed, which may mean that memory ran out"
    elif code < 0:
        cause = f"signal {-code} ({signal.strsignal(-code)})"
    else:
        cause = f"exit code {code}; any traceback of its own is above"
    return RuntimeError(
        f"DataLoader worker {worker.id} (pid {worker.process.pid}) exited unexpectedly: {cause}"
    )


def _stop(workers: list[Worker], owner: int) -> None:
    if os.getpid() != owner:  # a forked copy
        return
    for worker in workers:
        # Closing is not enough, since forked workers hold copies of this end.
        with worker.channel, suppress(OSError):
            worker.channel.shutdown(socket.SHUT_RDWR)
    deadline = time.monotonic() + _GRACE_SECONDS
    for process in [worker.process for worker in workers if worker.process.pid is not None]:
        process.join(max(0, deadline - time.monotonic()))
        if process.is_alive():
            process.kill()
            process.join()
