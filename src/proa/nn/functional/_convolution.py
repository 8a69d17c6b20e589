"""PyTorch's spelling of the convolutions, whose rules take a padding for each side."""

from __future__ import annotations

from collections.abc import Callable

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import DTypeError, ShapeError
from proa.nn._arguments import IntPerAxis, check_named_padding, per_axis

Sizes = tuple[int, ...]


def _convolution(rank: int, axes: str) -> Callable[..., Tensor]:
    op = f"conv{rank}d"

    def function(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: IntPerAxis = 1,
        padding: IntPerAxis | str = 0,
        dilation: IntPerAxis = 1,
        groups: int = 1,
    ) -> Tensor:
        check_ranks(op, rank, input, weight)
        stride = per_axis(op, "stride", stride, rank, 1)
        dilation = per_axis(op, "dilation", dilation, rank, 1)
        if isinstance(padding, str):
            check_named_padding(op, padding, stride)
            sides = named_sides(padding, weight.shape[2:], dilation)
        else:
            sides = per_axis(op, "padding", padding, rank, 0) * 2
        return convolve(False, input, weight, bias, stride, sides, dilation, groups)

    function.__name__ = function.__qualname__ = op
    function.__doc__ = f"""Correlates ([batch,] in, {axes}) with a weight (out, in / groups, ...).

    `padding` may be "valid", which is none, or "same", which keeps the input's size.
    """
    return function


def _transposed_convolution(rank: int) -> Callable[..., Tensor]:
    op = f"conv_transpose{rank}d"

    def function(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: IntPerAxis = 1,
        padding: IntPerAxis = 0,
        output_padding: IntPerAxis = 0,
        groups: int = 1,
        dilation: IntPerAxis = 1,
    ) -> Tensor:
        check_ranks(op, rank, input, weight)
        stride = per_axis(op, "stride", stride, rank, 1)
        dilation = per_axis(op, "dilation", dilation, rank, 1)
        near = per_axis(op, "padding", padding, rank, 0)
        extra = per_axis(op, "output_padding", output_padding, rank, 0)
        if any(extra[i] >= max(stride[i], dilation[i]) for i in range(rank)):
            raise ValueError(
                f"{op}: output_padding {extra} must be less than "
                f"the stride {stride} or the dilation {dilation}"
            )
        sides = near + tuple(near[i] - extra[i] for i in range(rank))
        return convolve(True, input, weight, bias, stride, sides, dilation, groups)

    function.__name__ = function.__qualname__ = op
    function.__doc__ = f"""The adjoint of `conv{rank}d`, with a weight of (in, out / groups, ...).

    `padding` crops every side of the result, and `output_padding` extends the far ones.
    """
    return function


conv1d = _convolution(1, "L")
conv2d = _convolution(2, "H, W")
conv3d = _convolution(3, "D, H, W")
conv_transpose1d = _transposed_convolution(1)
conv_transpose2d = _transposed_convolution(2)
conv_transpose3d = _transposed_convolution(3)


def check_ranks(op: str, rank: int, input: Tensor, weight: Tensor) -> None:
    if input.ndim not in (rank + 1, rank + 2) or weight.ndim != rank + 2:
        raise ShapeError(
            f"{op}: input {tuple(input.shape)} must have {rank + 1} or {rank + 2} dimensions, "
            f"and weight {tuple(weight.shape)} {rank + 2}"
        )


def named_sides(padding: str, kernel: Sizes, dilation: Sizes) -> Sizes:
    """The near side of each axis and then the far sides, which get the odd pixel."""
    totals = [
        d * (k - 1) if padding == "same" else 0 for k, d in zip(kernel, dilation, strict=True)
    ]
    return (*(total // 2 for total in totals), *(total - total // 2 for total in totals))


def convolve(
    transposed: bool,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    sides: Sizes,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    """Calls the rule, with or without a batch. A signal is an image of one row."""
    if input.ndim < weight.ndim:
        batch = input.unsqueeze(0)
        return convolve(transposed, batch, weight, bias, stride, sides, dilation, groups).squeeze(0)
    if weight.ndim == 5:
        volumes = ops.conv_transpose3d if transposed else ops.conv3d
        return volumes(input, weight, bias, stride, sides, dilation, groups)
    images = ops.conv_transpose2d if transposed else ops.conv2d
    if weight.ndim == 4:
        return images(input, weight, bias, stride, sides, dilation, groups)
    window = (1, *stride), (0, sides[0], 0, sides[1]), (1, *dilation)
    try:
        return images(input.unsqueeze(2), weight.unsqueeze(2), bias, *window, groups).squeeze(2)
    except (ShapeError, DTypeError) as error:
        op = "conv_transpose1d" if transposed else "conv1d"
        raise type(error)(f"{op}, with its input as an image of one row: {error}") from None
