"""Where kernels wait. The recording itself is native: see csrc/lazy/lazy.h."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from proa import _C
from proa._capture.source import PACKAGE
from proa.lazy._programs import Programs
from proa.runtime import Backend
from proa.runtime._network import resolve_backends

T = TypeVar("T")
Backends = Sequence[str | Backend]


@contextmanager
def enabled(backends: Backends = ("jit", "cpu")) -> Iterator[None]:
    """Makes this thread's kernels wait until a value is read, an optimizer's step ends or `sync`.

    Work that recurs is compiled for `backends`. What still waits at the end of the block runs then.
    """
    before = _C.exchange_lazy_programs(programs_for(backends))
    try:
        yield
    except BaseException:
        _C.exchange_lazy_programs(before)  # the rest runs when it is read
        raise
    try:
        if before is None:
            sync()
    finally:
        _C.exchange_lazy_programs(before)


def sync() -> None:
    """Runs the work that waits, and raises its first error."""
    _C.lazy_sync()


def run_lazily(
    function: Callable[..., T], args: Sequence[Any], kwargs: Mapping[str, Any], backends: Backends
) -> T:
    """Runs the function's Python once, with all its effects. The results are ordinary tensors."""
    with enabled(backends):
        return function(*args, **kwargs)


def programs_for(backends: Backends) -> Programs:
    return _shared_programs(tuple(resolve_backends(backends)))


@functools.lru_cache(maxsize=8)
def _shared_programs(backends: tuple[Backend, ...]) -> Programs:
    return Programs(backends)


def _sync_before_fork() -> None:
    """Or each child would compute the same. An error is raised where its result is read."""
    with suppress(Exception):
        sync()


_C.set_library_folder(PACKAGE)
os.register_at_fork(
    before=_sync_before_fork, after_in_child=lambda: _C.exchange_lazy_programs(None)
)
