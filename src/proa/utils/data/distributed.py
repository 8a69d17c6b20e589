"""Sharing a dataset out among processes."""

from proa.utils.data._distributed import DistributedSampler

__all__ = ["DistributedSampler"]
