"""Runs programs: assigns their ops to backends, makes workloads and plans memory."""

from proa.ir import BaseDescriptor
from proa.ir._generated import descriptors as _descriptors
from proa.ir._generated.descriptors import *  # noqa: F403
from proa.runtime._assignment import Refusal, UnsupportedError
from proa.runtime._backend import Backend, UnavailableError, backend_names, get_backend
from proa.runtime._handles import ConstTensorHandle, ITensorHandle
from proa.runtime._network import Network, load
from proa.runtime._queue_descriptors import (
    GroupQueueDescriptor,
    LogSoftmaxQueueDescriptor,
    QueueDescriptor,
    QueueDescriptorWithParameters,
    TransposeConvolution2dQueueDescriptor,
)
from proa.runtime._workloads import BaseWorkload, IWorkload

__all__ = [
    "Backend",
    "BaseDescriptor",
    "BaseWorkload",
    "ConstTensorHandle",
    "GroupQueueDescriptor",
    "ITensorHandle",
    "IWorkload",
    "LogSoftmaxQueueDescriptor",
    "Network",
    "QueueDescriptor",
    "QueueDescriptorWithParameters",
    "Refusal",
    "TransposeConvolution2dQueueDescriptor",
    "UnavailableError",
    "UnsupportedError",
    "backend_names",
    "get_backend",
    "load",
]
__all__ += _descriptors.__all__
