"""A lock that a forked child does not inherit as held."""

from __future__ import annotations

import os
import threading
import weakref


class ForkSafeLock:
    """Take `held`. What it guards must be fit for use at any moment, as a cache is."""

    def __init__(self) -> None:
        self.held = threading.RLock()
        _locks.add(self)


_locks: weakref.WeakSet[ForkSafeLock] = weakref.WeakSet()


def _renew() -> None:
    # Only the forking thread lives on in the child, so no other could ever release these.
    for lock in _locks:
        lock.held = threading.RLock()


os.register_at_fork(after_in_child=_renew)
