"""There is no CUDA device, but under `proa exec --device` another stands in for one."""

from proa._errors import OutOfMemoryError
from proa.compat._shims._no_device import empty_cache
from proa.compat._shims._stand_in import (
    current_device,
    device_count,
    get_device_name,
    is_available,
    manual_seed,
    memory_allocated,
    set_device,
    synchronize,
)

__all__ = [
    "OutOfMemoryError",
    "current_device",
    "device_count",
    "empty_cache",
    "get_device_name",
    "is_available",
    "is_bf16_supported",
    "is_initialized",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "memory_allocated",
    "set_device",
    "synchronize",
]

is_initialized = is_available
manual_seed_all = manual_seed
max_memory_allocated = memory_allocated


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return False
