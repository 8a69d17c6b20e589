"""Where kernels wait. The recording itself is native: see csrc/lazy/lazy.h."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ContextDecorator, suppress
from typing import Any, TypeVar

from proa import _C
from proa._capture.devices import link_to
from proa._frames import PACKAGE
from proa._placement import devices
from proa.lazy._programs import Programs
from proa.runtime import Backend
from proa.runtime._network import resolve_backends

T = TypeVar("T")
Backends = Sequence[str | Backend]


class _Scope(ContextDecorator):
    def __init__(self, programs: Programs) -> None:
        self._programs = programs

    def _recreate_cm(self) -> _Scope:
        """Each call of a decorated function has its own."""
        return _Scope(self._programs)

    def __enter__(self) -> None:
        self._before = _C.exchange_lazy_programs(self._programs)

    def __exit__(self, error: object, *_: object) -> None:
        try:
            if error is None and self._before is None:  # after an error, work runs when it is read
                _C.lazy_sync()
        finally:
            _C.exchange_lazy_programs(self._before)


def enabled(backends: Backends = ("jit", "cpu")) -> _Scope:
    """Makes this thread's kernels wait until a value is read, an optimizer's step ends or `sync`.

    Work that recurs is compiled for `backends`. What still waits at the end of the block runs then.
    """
    return _Scope(programs_for(backends))


def sync() -> None:
    """Runs the work that waits, and raises its first error. Then waits for every device."""
    _C.lazy_sync()
    for device in list(devices.values()):
        link_to(str(device)).synchronize()


def run_lazily(
    function: Callable[..., T], args: Sequence[Any], kwargs: Mapping[str, Any], backends: Backends
) -> T:
    """Runs the function's Python once, with all its effects. The results are ordinary tensors.

    The caller has resolved `backends`.
    """
    with _Scope(_shared_programs(tuple(backends))):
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
