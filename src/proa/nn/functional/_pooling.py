"""PyTorch's spelling of pooling, on ([batch,] channels, ...) with one to three image axes.

`stride` defaults to `kernel_size`. An index counts the elements of one channel's image in order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from proa._C import Tensor
from proa.nn._arguments import IntPerAxis
from proa.nn.functional._windows import (
    OutputSize,
    adaptive_avg_pool,
    adaptive_max_pool,
    avg_pool,
    lp_pool,
    max_pool,
    max_unpool,
)


def max_pool1d(
    input: Tensor,
    kernel_size: IntPerAxis,
    stride: IntPerAxis | None = None,
    padding: IntPerAxis = 0,
    dilation: IntPerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The largest element of each window, and with `return_indices` its index too."""
    return max_pool(1, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


def max_pool2d(
    input: Tensor,
    kernel_size: IntPerAxis,
    stride: IntPerAxis | None = None,
    padding: IntPerAxis = 0,
    dilation: IntPerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`max_pool1d` over two axes."""
    return max_pool(2, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


def max_pool3d(
    input: Tensor,
    kernel_size: IntPerAxis,
    stride: IntPerAxis | None = None,
    padding: IntPerAxis = 0,
    dilation: IntPerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`max_pool1d` over three axes."""
    return max_pool(3, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


def avg_pool1d(
    input: Tensor,
    kernel_size: IntPerAxis,
    stride: IntPerAxis | None = None,
    padding: IntPerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window."""
    return avg_pool(1, input, kernel_size, stride, padding, ceil_mode, count_include_pad, None)


def avg_pool2d(
    input: Tensor,
    kernel_size: IntPerAxis,
    stride: IntPerAxis | None = None,
    padding: IntPerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window, or its sum over `divisor_override`."""
    return avg_pool(
        2, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )


def avg_pool3d(
    input: Tensor,
    kernel_size: IntPerAxis,
    stride: IntPerAxis | None = None,
    padding: IntPerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """`avg_pool2d` over three axes."""
    return avg_pool(
        3, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )


def lp_pool1d(
    input: Tensor,
    norm_type: float,
    kernel_size: IntPerAxis,
    stride: IntPerAxis | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """`sum(window ** p) ** (1 / p)` for each window, where p is `norm_type`."""
    return lp_pool(1, input, norm_type, kernel_size, stride, ceil_mode)


def lp_pool2d(
    input: Tensor,
    norm_type: float,
    kernel_size: IntPerAxis,
    stride: IntPerAxis | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """`lp_pool1d` over two axes."""
    return lp_pool(2, input, norm_type, kernel_size, stride, ceil_mode)


def lp_pool3d(
    input: Tensor,
    norm_type: float,
    kernel_size: IntPerAxis,
    stride: IntPerAxis | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """`lp_pool1d` over three axes."""
    return lp_pool(3, input, norm_type, kernel_size, stride, ceil_mode)


def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The means of `output_size` windows that share out the axis."""
    return adaptive_avg_pool(1, input, output_size)


def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """`adaptive_avg_pool1d` over two axes."""
    return adaptive_avg_pool(2, input, output_size)


def adaptive_avg_pool3d(input: Tensor, output_size: OutputSize) -> Tensor:
    """`adaptive_avg_pool1d` over three axes."""
    return adaptive_avg_pool(3, input, output_size)


def adaptive_max_pool1d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """The largest elements of `output_size` windows that share out the axis."""
    return adaptive_max_pool(1, input, output_size, return_indices)


def adaptive_max_pool2d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """`adaptive_max_pool1d` over two axes."""
    return adaptive_max_pool(2, input, output_size, return_indices)


def adaptive_max_pool3d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """`adaptive_max_pool1d` over three axes."""
    return adaptive_max_pool(3, input, output_size, return_indices)


def max_unpool1d(
    input: Tensor,
    indices: Tensor,
    kernel_size: IntPerAxis,
    stride: IntPerAxis | None = None,
    padding: IntPerAxis = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Puts the results of `max_pool1d` back at their indices, among zeros."""
    return max_unpool(1, input, indices, kernel_size, stride, padding, output_size)


def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: IntPerAxis,
    stride: IntPerAxis | None = None,
    padding: IntPerAxis = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """`max_unpool1d` over two axes."""
    return max_unpool(2, input, indices, kernel_size, stride, padding, output_size)


def max_unpool3d(
    input: Tensor,
    indices: Tensor,
    kernel_size: IntPerAxis,
    stride: IntPerAxis | None = None,
    padding: IntPerAxis = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """`max_unpool1d` over three axes."""
    return max_unpool(3, input, indices, kernel_size, stride, padding, output_size)
