"""Additions to `proa.nn`, among them the base classes that programs import."""

from proa.compat._shims.nn.parallel import DataParallel
from proa.compat._unavailable import Unavailable
from proa.nn._convolution import _ConvNd
from proa.nn._losses import _Loss
from proa.nn._normalization import _BatchNorm, _InstanceNorm

__all__ = ["DataParallel", "SyncBatchNorm", "_BatchNorm", "_ConvNd", "_InstanceNorm", "_Loss"]


class SyncBatchNorm(Unavailable):
    pass
