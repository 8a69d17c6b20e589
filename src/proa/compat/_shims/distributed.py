"""A program runs as one process."""

from proa.compat._shims._no_device import is_available
from proa.compat._unavailable import Unavailable

__all__ = ["destroy_process_group", "init_process_group", "is_available", "is_initialized"]

is_initialized = is_available


class init_process_group(Unavailable):
    pass


class destroy_process_group(Unavailable):
    pass
