"""Pooling over `rank` image axes, for the functions and layers of each rank to call."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import ShapeError
from proa.functions._arguments import surely_differ
from proa.nn._arguments import IntPerAxis, per_axis, surely

OutputSize = int | Sequence[int | None] | None  # None keeps an axis as it is


class _Window(NamedTuple):
    """In the order and form that the rules take."""

    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]


def max_pool(
    rank: int,
    input: Tensor,
    kernel_size: IntPerAxis,
    stride: IntPerAxis | None,
    padding: IntPerAxis,
    dilation: IntPerAxis,
    ceil_mode: bool,
    return_indices: bool,
) -> Any:
    window = _window(f"max_pool{rank}d", rank, input, kernel_size, stride, padding, dilation)
    if return_indices:
        return _with_values(rank, input, ops.max_pool_indices(input, *window, bool(ceil_mode)))
    return ops.max_pool(input, *window, bool(ceil_mode))


def avg_pool(
    rank: int,
    input: Tensor,
    kernel_size: IntPerAxis,
    stride: IntPerAxis | None,
    padding: IntPerAxis,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Tensor:
    op = f"avg_pool{rank}d"
    window = _window(op, rank, input, kernel_size, stride, padding)
    if divisor_override == 0:
        raise ValueError(f"{op}: divisor_override must not be 0")
    return ops.avg_pool(
        input, *window, bool(ceil_mode), bool(count_include_pad), divisor_override or 0
    )


def lp_pool(
    rank: int,
    input: Tensor,
    norm_type: float,
    kernel_size: IntPerAxis,
    stride: IntPerAxis | None,
    ceil_mode: bool,
) -> Tensor:
    op = f"lp_pool{rank}d"
    window = _window(op, rank, input, kernel_size, stride, 0)
    if norm_type == 0:
        raise ValueError(f"{op}: norm_type must not be 0")
    if math.isinf(norm_type):
        sign = math.copysign(1, norm_type)
        return ops.max_pool(ops.abs(input) * sign, *window, bool(ceil_mode)) * sign
    means = ops.avg_pool(input**norm_type, *window, bool(ceil_mode))
    # The root's slope is infinite at a window of zeros, whose gradient is taken to be 0.
    is_zero = means == 0
    roots = (ops.where(is_zero, 1, means) * math.prod(window.kernel_size)) ** (1 / norm_type)
    return ops.where(is_zero, 0.0 if norm_type > 0 else math.inf, roots)


def adaptive_avg_pool(rank: int, input: Tensor, output_size: OutputSize) -> Tensor:
    sizes = _output_size(f"adaptive_avg_pool{rank}d", rank, input, output_size)
    if all(surely(size == 1) for size in sizes) and not surely(math.prod(input.shape[-rank:]) == 0):
        return ops.mean(input, tuple(range(-rank, 0)), True)
    return ops.adaptive_avg_pool(input, sizes)


def adaptive_max_pool(
    rank: int, input: Tensor, output_size: OutputSize, return_indices: bool
) -> Any:
    sizes = _output_size(f"adaptive_max_pool{rank}d", rank, input, output_size)
    both = _with_values(rank, input, ops.adaptive_max_pool_indices(input, sizes))
    return both if return_indices else both[0]


def max_unpool(
    rank: int,
    input: Tensor,
    indices: Tensor,
    kernel_size: IntPerAxis,
    stride: IntPerAxis | None,
    padding: IntPerAxis,
    output_size: Sequence[int] | None,
) -> Tensor:
    op = f"max_unpool{rank}d"
    kernel, steps, sides, _ = _window(op, rank, input, kernel_size, stride, padding)
    if surely_differ(input.shape, indices.shape):
        raise ShapeError(
            f"{op}: input {tuple(input.shape)} and indices {tuple(indices.shape)} differ in shape"
        )
    pooled, leading = input.shape[-rank:], input.shape[:-rank]
    sizes = tuple((pooled[i] - 1) * steps[i] + kernel[i] - 2 * sides[i] for i in range(rank))
    if output_size is not None:
        if len(output_size) not in (rank, input.ndim):
            raise ValueError(
                f"{op}: output_size {tuple(output_size)} must be {rank} or {input.ndim} sizes"
            )
        usual, sizes = sizes, tuple(output_size)[-rank:]
        if any(
            surely(a - b >= step) or surely(b - a >= step)
            for a, b, step in zip(usual, sizes, steps, strict=True)
        ):
            raise ValueError(
                f"{op}: output_size {sizes} must be within a stride {steps} of {usual}"
            )
    empty = ops.full((*leading, math.prod(sizes)), 0, input.dtype)
    filled = ops.scatter(empty, -1, indices.flatten(-rank), input.flatten(-rank))
    return filled.reshape((*leading, *sizes))


def _check_rank(op: str, rank: int, input: Tensor) -> None:
    if input.ndim not in (rank + 1, rank + 2):
        raise ShapeError(
            f"{op}: input must have {rank + 1} or {rank + 2} dimensions, "
            f"but has shape {tuple(input.shape)}"
        )


def _window(
    op: str,
    rank: int,
    input: Tensor,
    kernel_size: IntPerAxis,
    stride: IntPerAxis | None,
    padding: IntPerAxis,
    dilation: IntPerAxis = 1,
) -> _Window:
    _check_rank(op, rank, input)
    kernel = per_axis(op, "kernel_size", kernel_size, rank, 1)
    steps = (
        kernel if stride is None or stride in ((), []) else per_axis(op, "stride", stride, rank, 1)
    )
    sides = per_axis(op, "padding", padding, rank, 0)
    if any(2 * side > size for side, size in zip(sides, kernel, strict=True)):
        raise ValueError(f"{op}: padding {sides} must be at most half of kernel_size {kernel}")
    return _Window(kernel, steps, sides * 2, per_axis(op, "dilation", dilation, rank, 1))


def _output_size(op: str, rank: int, input: Tensor, output_size: OutputSize) -> tuple[int, ...]:
    _check_rank(op, rank, input)
    sizes = list(output_size) if isinstance(output_size, Iterable) else [output_size] * rank
    if len(sizes) != rank:
        raise ValueError(f"{op}: output_size must be one size or {rank}, but is {output_size!r}")
    given = zip(sizes, input.shape[-rank:], strict=True)
    return tuple(own if size is None else size for size, own in given)


def _with_values(rank: int, input: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    values = ops.gather(input.flatten(-rank), -1, indices.flatten(-rank))
    return values.reshape(indices.shape), indices
