"""Models that train on several processes, spelled as in `torch.nn.parallel`."""

from proa.nn.parallel._distributed import DistributedDataParallel

__all__ = ["DistributedDataParallel"]
