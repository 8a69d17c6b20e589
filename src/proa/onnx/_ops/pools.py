"""Pooling, and its inverse."""

from __future__ import annotations

import math

from proa import _C_ops as ops
from proa._C import Tensor
from proa.functions._arguments import cast_to, widened
from proa.onnx._node import Node, converter
from proa.onnx._ops._layers import check_shape, sliding_window, stated_window


@converter("MaxPool")
def max_pool(node: Node) -> tuple[Tensor, ...]:
    x, window, ceil_mode = node.tensor(0), sliding_window(node), bool(node.attr("ceil_mode"))
    values = ops.max_pool(x, *window, ceil_mode)
    if not node.wants(1):
        return (values,)
    batch, channels, *image = x.shape
    places = ops.max_pool_indices(x, *window, ceil_mode)
    if node.attr("storage_order"):
        places = _column_major(places, image)
    planes = ops.iota(batch * channels).reshape(batch, channels, *[1] * len(image))
    return values, ops.mul(planes, math.prod(image)) + places


def _column_major(places: Tensor, image: list[int]) -> Tensor:
    turned = ops.remainder(places, image[-1])
    for axis in reversed(range(len(image) - 1)):
        places = ops.floor_divide(places, image[axis + 1])
        turned = ops.mul(turned, image[axis]) + ops.remainder(places, image[axis])
    return turned


@converter("AveragePool")
def average_pool(node: Node) -> Tensor:
    return averaged(node, node.tensor(0))


def averaged(node: Node, x: Tensor) -> Tensor:
    ceil_mode, counts_padding = bool(node.attr("ceil_mode")), bool(node.attr("count_include_pad"))
    window = sliding_window(node)
    if ceil_mode and counts_padding and max(window.dilation) > 1:
        # ONNX's tests count what overhangs the padding, and ONNX Runtime does not. Without a
        # dilation PyTorch settles it: that is where such models come from, and it does not either.
        node.unsupported(
            "ceil_mode with count_include_pad and dilations, whose divisor is disputed,"
        )
    return ops.avg_pool(x, *window, ceil_mode, counts_padding)


@converter("LpPool", "GlobalLpPool")
def lp_pool(node: Node) -> Tensor:
    p = node.attr("p")
    if p < 1:
        raise ValueError(f"p must be positive, but is {p}")
    powers = ops.abs(widened(node.tensor(0))) ** p
    if node.op_type == "LpPool":
        sums = ops.avg_pool(powers, *sliding_window(node), bool(node.attr("ceil_mode")), True, 1)
    else:
        sums = ops.sum(*with_image_axes(powers), True)
    # The root's slope is infinite at a window of zeros, whose gradient is taken to be 0.
    roots = ops.where(sums == 0, 0, ops.where(sums == 0, 1, sums) ** (1 / p))
    return cast_to(roots, node.dtype(0))


@converter("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: Node) -> Tensor:
    reduce = ops.amax if node.op_type == "GlobalMaxPool" else ops.mean
    return reduce(*with_image_axes(node.tensor(0)), True)


def with_image_axes(x: Tensor) -> tuple[Tensor, tuple[int, ...]]:
    if x.ndim < 3:
        raise ValueError(f"input {tuple(x.shape)} needs a batch, channels and an image")
    return x, tuple(range(2, x.ndim))


@converter("MaxUnpool")
def max_unpool(node: Node) -> Tensor:
    x = node.tensor(0)
    window = stated_window(node, x.shape[2:])
    check_shape(node, 1, "the indices", x.shape)
    check_shape(node, 2, "output_shape", (x.ndim,))
    image = [
        (size - 1) * window.stride[axis] + window.kernel[axis] - window.sides(axis)
        for axis, size in enumerate(x.shape[2:])
    ]
    shape = node.sizes(2) if node.has(2) else [*x.shape[:2], *image]
    blank = ops.full((math.prod(shape),), 0, x.dtype)
    return ops.scatter(blank, 0, node.tensor(1).flatten(), x.flatten()).reshape(shape)
