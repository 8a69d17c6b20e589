"""There is an accelerator only under `proa exec --device`."""

from proa.compat._shims._stand_in import (
    current_accelerator,
    device_count,
    is_available,
    synchronize,
)

__all__ = ["current_accelerator", "device_count", "is_available", "synchronize"]
