"""Python's `multiprocessing`. A tensor that is sent to another process is copied, never shared."""

from multiprocessing import (
    Event,
    Lock,
    Manager,
    Pipe,
    Pool,
    Process,
    Queue,
    SimpleQueue,
    Value,
    cpu_count,
    current_process,
    freeze_support,
    get_context,
    get_start_method,
    set_start_method,
)

from proa.compat._unavailable import Unavailable

__all__ = [
    "Event",
    "Lock",
    "Manager",
    "Pipe",
    "Pool",
    "Process",
    "Queue",
    "SimpleQueue",
    "Value",
    "cpu_count",
    "current_process",
    "freeze_support",
    "get_context",
    "get_start_method",
    "set_sharing_strategy",
    "set_start_method",
    "spawn",
]


def set_sharing_strategy(new_strategy: str) -> None:
    """Says how memory would be shared, which none is."""


class spawn(Unavailable):
    pass
