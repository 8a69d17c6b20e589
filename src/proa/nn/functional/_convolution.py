"""PyTorch's spelling of the convolutions, whose rules take a padding for each side."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import ShapeError
from proa.nn._arguments import IntOrPair, check_named_padding, pair


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: IntOrPair = 1,
    padding: IntOrPair | str = 0,
    dilation: IntOrPair = 1,
    groups: int = 1,
) -> Tensor:
    """Correlates ([batch,] in, H, W) with a weight of (out, in / groups, height, width).

    `padding` may be "valid", which is none, or "same", which keeps the image's size.
    """
    check_ranks("conv2d", input, weight)
    stride = pair("conv2d", "stride", stride, 1)
    dilation = pair("conv2d", "dilation", dilation, 1)
    sides: tuple[int, ...] = (0, 0, 0, 0)
    if isinstance(padding, str):
        check_named_padding("conv2d", padding, stride)
        if padding == "same":
            rows, columns = (dilation[i] * (weight.shape[2 + i] - 1) for i in range(2))
            sides = (rows // 2, columns // 2, rows - rows // 2, columns - columns // 2)
    else:
        sides = pair("conv2d", "padding", padding, 0) * 2
    return _batched(ops.conv2d, input, weight, bias, stride, sides, dilation, groups)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: IntOrPair = 1,
    padding: IntOrPair = 0,
    output_padding: IntOrPair = 0,
    groups: int = 1,
    dilation: IntOrPair = 1,
) -> Tensor:
    """The adjoint of `conv2d`, with a weight of (in, out / groups, height, width).

    `padding` crops every side of the result, and `output_padding` extends the far ones.
    """
    op = "conv_transpose2d"
    check_ranks(op, input, weight)
    stride = pair(op, "stride", stride, 1)
    dilation = pair(op, "dilation", dilation, 1)
    top, left = pair(op, "padding", padding, 0)
    extra = pair(op, "output_padding", output_padding, 0)
    if any(extra[i] >= max(stride[i], dilation[i]) for i in range(2)):
        raise ValueError(
            f"{op}: output_padding {extra} must be less than "
            f"the stride {stride} or the dilation {dilation}"
        )
    sides = (top, left, top - extra[0], left - extra[1])
    return _batched(ops.conv_transpose2d, input, weight, bias, stride, sides, dilation, groups)


def check_ranks(op: str, input: Tensor, weight: Tensor) -> None:
    if input.ndim not in (3, 4) or weight.ndim != 4:
        raise ShapeError(
            f"{op}: input {tuple(input.shape)} must have 3 or 4 dimensions, "
            f"and weight {tuple(weight.shape)} 4"
        )


def _batched(op: Callable[..., Tensor], input: Tensor, *arguments: Any) -> Tensor:
    if input.ndim == 4:
        return op(input, *arguments)
    return op(input.unsqueeze(0), *arguments).select(0, 0)
