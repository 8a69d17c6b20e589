"""The `opencl` backend: generated loops and tuned kernels, for any OpenCL 1.2 device."""

from proa.backends.opencl import _gamma, _indexing, _linalg, _norms, _pooling, _scans  # noqa: F401
from proa.backends.opencl._backend import ClBackend
from proa.backends.opencl._convolution import (
    ClConvolutionWeightGradWorkload,
    ClConvolutionWorkload,
    ClTransposeConvolution2dWorkload,
    ClTransposeConvolution3dWorkload,
)
from proa.backends.opencl._fused import ClFusedWorkload
from proa.backends.opencl._handles import ClTensorHandle
from proa.backends.opencl._matmul import ClMatmulWorkload
from proa.backends.opencl._programs import BuildError
from proa.backends.opencl._random import ClRandomWorkload
from proa.backends.opencl._rows import ClLogSoftmaxWorkload
from proa.backends.opencl._workload import ClBaseWorkload

BACKEND = ClBackend

__all__ = [
    "BuildError",
    "ClBackend",
    "ClBaseWorkload",
    "ClConvolutionWeightGradWorkload",
    "ClConvolutionWorkload",
    "ClFusedWorkload",
    "ClLogSoftmaxWorkload",
    "ClMatmulWorkload",
    "ClRandomWorkload",
    "ClTensorHandle",
    "ClTransposeConvolution2dWorkload",
    "ClTransposeConvolution3dWorkload",
]
