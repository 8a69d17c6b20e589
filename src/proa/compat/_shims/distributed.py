"""The libraries that scripts choose between. Whichever they name, the ranks talk over MPI."""

from proa.compat._shims._no_device import is_available as is_nccl_available
from proa.distributed import is_available as is_gloo_available

__all__ = ["is_gloo_available", "is_nccl_available"]
