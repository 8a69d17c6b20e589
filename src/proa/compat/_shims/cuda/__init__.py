"""There is no CUDA device, but under `proa exec --device` another stands in for one."""

import proa
from proa._errors import OutOfMemoryError
from proa.compat._shims._no_device import empty_cache
from proa.compat._shims._stand_in import (
    Event,
    current_device,
    device_count,
    get_device_name,
    get_rng_state,
    is_available,
    manual_seed,
    memory_allocated,
    on_cuda,
    reset_peak_memory_stats,
    set_device,
    set_rng_state,
    synchronize,
)

__all__ = [
    "BoolTensor",
    "ByteTensor",
    "DoubleTensor",
    "Event",
    "FloatTensor",
    "HalfTensor",
    "IntTensor",
    "LongTensor",
    "OutOfMemoryError",
    "current_device",
    "device_count",
    "empty_cache",
    "get_device_name",
    "get_rng_state",
    "is_available",
    "is_bf16_supported",
    "is_initialized",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "max_memory_reserved",
    "memory_allocated",
    "memory_reserved",
    "reset_peak_memory_stats",
    "set_device",
    "set_rng_state",
    "synchronize",
]

is_initialized = is_available
manual_seed_all = manual_seed
max_memory_allocated = memory_reserved = max_memory_reserved = memory_allocated

BoolTensor = on_cuda(proa.BoolTensor)
ByteTensor = on_cuda(proa.ByteTensor)
DoubleTensor = on_cuda(proa.DoubleTensor)
FloatTensor = on_cuda(proa.FloatTensor)
HalfTensor = on_cuda(proa.HalfTensor)
IntTensor = on_cuda(proa.IntTensor)
LongTensor = on_cuda(proa.LongTensor)


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return False
