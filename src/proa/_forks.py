"""What a fork waits for, since the child would have no thread to finish it.

The order matters, so it is in one place: whoever holds the first lock may wait for lazy work, and
that for the second. Hooks that are registered later, such as lazy mode's, run before these.
"""

import os
import threading

from proa import _C

generator_lock = threading.RLock()  # held only to read and advance a state, never during a draw
llvm_lock = threading.RLock()


def _acquire() -> None:
    generator_lock.acquire()
    llvm_lock.acquire()
    _C.load_blas()


def _release() -> None:
    llvm_lock.release()
    generator_lock.release()


os.register_at_fork(before=_acquire, after_in_parent=_release, after_in_child=_release)
