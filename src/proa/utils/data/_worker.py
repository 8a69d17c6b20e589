"""The life of a worker process."""

from __future__ import annotations

import enum
import multiprocessing
import os
import pickle
import queue
import random
import signal
import socket
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from proa import _C
from proa.functions import manual_seed, set_default_device
from proa.rules.dtypes import DType
from proa.utils.data import _channel
from proa.utils.data._fetch import Fetcher, Source

_PARENT_CHECK_SECONDS = 0.5


@dataclass(frozen=True)
class WorkerInfo:
    id: int
    num_workers: int
    seed: int
    dataset: Any


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """A worker's `id`, `num_workers`, `seed` and copy of the `dataset`; None outside a worker."""
    return _info


@dataclass
class Job:
    id: int
    num_workers: int
    seed: int
    source: Source
    init: Callable[[int], None] | None
    default_dtype: DType


class Outcome(enum.Enum):
    BATCH = enum.auto()
    ERROR = enum.auto()


def run(channel: socket.socket, job: Job | None) -> None:
    """Answers each `(pass number, key)` in turn. Without a job, the first message is the job."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the main process decides what Ctrl-C means
    channel.settimeout(None)
    tasks: queue.SimpleQueue[bytearray | None] = queue.SimpleQueue()
    replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    # With a thread for each direction, neither process can block the other on a full channel.
    threading.Thread(target=_listen, args=(channel, tasks), daemon=True).start()
    threading.Thread(target=_reply, args=(channel, replies), daemon=True).start()
    threading.Thread(target=_watch_parent, daemon=True).start()

    failed_start = None
    try:
        job = job or pickle.loads(tasks.get() or b"")
        _start(job)
    except Exception as error:
        failed_start = _report(error)
    fetchers: dict[int, Fetcher] = {}
    while (task := tasks.get()) is not None:
        if job is None or failed_start:
            replies.put(failed_start or b"")
            continue
        try:
            number, key = pickle.loads(task)
            if number not in fetchers:
                fetchers = {number: Fetcher(job.source)}
            replies.put(_channel.packed((Outcome.BATCH, fetchers[number].fetch(key))))
        except Exception as error:
            replies.put(_report(error))


def _start(job: Job) -> None:
    global _info
    _info = WorkerInfo(job.id, job.num_workers, job.seed, job.source.dataset)
    _C.set_num_threads(1)
    set_default_device(None)  # the main process moves each batch to its own default
    _C.exchange_thread_default_device(None)
    _C.set_default_dtype(job.default_dtype)
    manual_seed(job.seed)
    random.seed(job.seed)
    # Hashed, or NumPy's generator would give the numbers that Python's does.
    np.random.seed(np.random.SeedSequence(job.seed).generate_state(4))
    if job.init is not None:
        job.init(job.id)


def _report(error: Exception) -> bytes:
    trace = "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(_channel.packed(error))
    except Exception:  # not every exception survives pickling
        error = RuntimeError(f"{type(error).__name__}: {error}")
    return _channel.packed((Outcome.ERROR, (error, trace)))


def _listen(channel: socket.socket, tasks: queue.SimpleQueue[bytearray | None]) -> None:
    with suppress(OSError):
        while True:
            tasks.put(_channel.receive(channel))
    with suppress(queue.Empty):  # nobody waits for these any more
        while True:
            tasks.get_nowait()
    tasks.put(None)


def _reply(channel: socket.socket, replies: queue.SimpleQueue[bytes]) -> None:
    with suppress(OSError):
        while True:
            _channel.send(channel, replies.get())


def _watch_parent() -> None:
    """Ends the worker if the main process is killed."""
    parent, first_ppid = multiprocessing.parent_process(), os.getppid()
    # `is_alive` watches a pipe, which workers that were forked later hold open too.
    while parent is not None and parent.is_alive() and os.getppid() == first_ppid:
        time.sleep(_PARENT_CHECK_SECONDS)
    os._exit(1)
