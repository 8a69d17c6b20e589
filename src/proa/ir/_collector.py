"""Keeps Python's cycle collector out of the way while a program is rewritten or planned."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_pauses: list[None] = []  # an entry for each pause that is to enable the collector again


@contextmanager
def collector_paused() -> Iterator[None]:
    """Such work makes so many lasting objects that collections would take most of its time."""
    was_enabled = gc.isenabled()
    if was_enabled:
        _pauses.append(None)
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
            del _pauses[-1:]


def _resume_in_child() -> None:
    # The thread that paused the collector may not live on in the child.
    if _pauses:
        gc.enable()
        _pauses.clear()


os.register_at_fork(after_in_child=_resume_in_child)
