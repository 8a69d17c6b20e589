"""The norms that are more than one op. Most take (batch, channels, ...)."""

from __future__ import annotations

import math
from collections.abc import Sequence

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import DTypeError, ShapeError
from proa.autograd import no_grad
from proa.functions import full
from proa.nn._arguments import surely
from proa.rules.dtypes import compute_dtype, float64, int64


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each channel by the batch's statistics if `training`, else by the running ones.

    Training moves the running statistics, in place, `momentum` of the way to the batch's.
    """
    op = "batch_norm"
    _check_channels(op, input, running_mean, running_var, weight, bias, eps)
    if not training:
        return _with_given_statistics(op, input, running_mean, running_var, weight, bias, eps)
    output, mean, variance = ops.batch_norm(_beside(input, weight, bias), weight, bias, eps)
    if running_mean is not None and running_var is not None:
        with no_grad():
            _follow(running_mean, mean, momentum, input)
            _follow(running_var, variance, momentum, input)
    return output if output.dtype is input.dtype else output.to(input.dtype)


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Like `batch_norm`, with statistics for each example, which the running ones average."""
    op = "instance_norm"
    _check_channels(op, input, running_mean, running_var, weight, bias, eps)
    if not use_input_stats:
        return _with_given_statistics(op, input, running_mean, running_var, weight, bias, eps)
    if surely(math.prod(input.shape[2:]) == 1):
        raise ValueError(
            f"{op}: training needs more than 1 value per channel of an example, "
            f"but input has shape {tuple(input.shape)}"
        )
    wide = _beside(input, weight, bias)
    if running_mean is not None and running_var is not None:
        with no_grad():
            pixels = wide.flatten(2)
            _follow(running_mean, pixels.mean((0, 2)), momentum, input)
            _follow(running_var, pixels.var(2).mean(0), momentum, input)
    return ops.group_norm(wide, input.shape[1], weight, bias, eps).to(input.dtype)


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """Gives the trailing dimensions a mean square of 1. `eps` defaults to the arithmetic's own."""
    if eps is None:
        eps = 2.0**-52 if input.dtype is float64 else 2.0**-23
    output = ops.rms_norm(_beside(input, weight, None), normalized_shape, weight, eps)
    return output if output.dtype is input.dtype else output.to(input.dtype)


def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """`input / (k + alpha * m) ** beta`, where m is the mean square of `size` nearby channels."""
    if input.ndim < 3:
        raise ShapeError(
            f"local_response_norm: input needs 3 dimensions or more, not shape {tuple(input.shape)}"
        )
    if size < 1:
        raise ValueError(f"local_response_norm: size must be positive, but is {size}")
    squares = ops.square(input).transpose(1, -1)
    means = ops.avg_pool(squares, (size,), (1,), (size // 2, (size - 1) // 2), (1,))
    return input / (means.transpose(1, -1) * alpha + k) ** beta


def _check_channels(
    op: str,
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> None:
    shape = input.shape
    if len(shape) < 2:
        raise ShapeError(f"{op}: input needs a batch and channels, but has shape {tuple(shape)}")
    if not input.dtype.is_floating_point:
        raise DTypeError(f"{op}: input must be floating point, but is {input.dtype}")
    if eps < 0:
        raise ValueError(f"{op}: eps must not be negative, but is {eps}")
    if (running_mean is None) != (running_var is None):
        raise ValueError(f"{op}: give both running_mean and running_var, or neither")
    names = ("running_mean", "running_var", "weight", "bias")
    for name, tensor in zip(names, (running_mean, running_var, weight, bias), strict=True):
        if tensor is None:
            continue
        if tensor.ndim != 1 or surely(tensor.shape[0] != shape[1]):
            raise ShapeError(
                f"{op}: {name} has shape {tuple(tensor.shape)}, "
                f"but input {tuple(shape)} has {shape[1]} channels"
            )
        if tensor.dtype is not input.dtype and tensor.dtype is not compute_dtype(input.dtype):
            raise DTypeError(f"{op}: {name} is {tensor.dtype}, but input is {input.dtype}")


def _beside(input: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """A 16-bit input is widened to meet float32 parameters."""
    given = bias if weight is None else weight
    if given is None or given.dtype is input.dtype:
        return input
    return input.to(compute_dtype(input.dtype))


def _follow(running: Tensor, current: Tensor, momentum: float | Tensor, input: Tensor) -> None:
    moved = running * (1 - momentum) + current * momentum
    count = math.prod(input.shape)
    # An empty batch has no statistics.
    if not surely(count > 0):
        moved = ops.where(full((), count, dtype=int64) > 0, moved, running)
    running.copy_(moved)


def _with_given_statistics(
    op: str,
    input: Tensor,
    mean: Tensor | None,
    variance: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Tensor:
    if mean is None or variance is None:
        raise ValueError(f"{op}: outside training, running_mean and running_var are needed")
    scale = ops.rsqrt(variance.to(compute_dtype(input.dtype)) + eps)
    shape = (input.shape[1], *[1] * (input.ndim - 2))
    output = ops.rescale(
        input,
        ops.neg(mean).reshape(shape),
        (scale if weight is None else scale * weight).reshape(shape),
        0 if bias is None else bias.reshape(shape),
    )
    return output if output.dtype is input.dtype else output.to(input.dtype)
