"""There is no accelerator of any kind."""

from proa.compat._shims._no_device import device_count, is_available, synchronize

__all__ = ["current_accelerator", "device_count", "is_available", "synchronize"]


def current_accelerator(check_available: bool = False) -> None:
    return None
