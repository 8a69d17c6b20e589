"""Convolutions, and Col2Im, which lays out patches as a transposed one does."""

from __future__ import annotations

import math

from proa import _C_ops as ops
from proa._C import Tensor
from proa.functions import index_add
from proa.functions._arguments import surely_differ
from proa.nn.functional._convolution import convolve
from proa.onnx._node import Node, converter
from proa.onnx._ops._layers import (
    amounts,
    check_rank,
    sliding_window,
    stated_window,
    tuned_image,
)


@converter("Conv")
def conv(node: Node) -> Tensor:
    _, *window = sliding_window(node, node.shape(1)[2:])
    return _convolved(node, False, *window)


@converter("ConvTranspose")
def conv_transpose(node: Node) -> Tensor:
    image, mode = tuned_image(node), node.attr("auto_pad")
    window, rank = stated_window(node, image, node.shape(1)[2:]), len(image)
    extra = amounts(node, "output_padding", rank, 0)
    # The result's size, less image * stride.
    overhangs = [window.span(i) + extra[i] - window.stride[i] for i in range(rank)]
    if wanted := node.attr("output_shape"):
        if len(wanted) not in (rank, rank + 2):
            raise ValueError(f"output_shape must be {rank} sizes, but is {tuple(wanted)}")
        totals = [
            image[i] * window.stride[i] + overhangs[i] - wanted[i - rank] for i in range(rank)
        ]
        # A result that is to be larger than its natural size grows at the far side.
        window = window.with_totals([max(total, 0) for total in totals], mode == "SAME_UPPER")
        extra = tuple(extra[i] - min(totals[i], 0) for i in range(rank))
    elif mode.startswith("SAME"):
        window = window.with_totals([max(total, 0) for total in overhangs], mode == "SAME_UPPER")
    near, far = window.padding[:rank], window.padding[rank:]
    padding = near + tuple(far[i] - extra[i] for i in range(rank))
    return _convolved(node, True, window.stride, padding, window.dilation)


def _convolved(node: Node, transposed: bool, *window: tuple[int, ...]) -> Tensor:
    stride, padding, dilation = window
    x, weight, bias = node.tensor(0), node.tensor(1), node.optional(2)
    return convolve(transposed, x, weight, bias, stride, padding, dilation, node.attr("group"))


@converter("Col2Im")
def col_to_im(node: Node) -> Tensor:
    check_rank(node, 0, "the columns", 3)
    x, image, block = node.tensor(0), node.sizes(1), node.ints(2) or []
    window = stated_window(node, image, block)
    counts, (batch, rows, columns) = window.counts(image), x.shape
    taps = math.prod(block)
    if min(block) < 1 or surely_differ((rows % taps, columns), (0, math.prod(counts))):
        raise ValueError(
            f"input {tuple(x.shape)} is not the blocks {tuple(block)} of an image {tuple(image)}"
        )
    padded = [size + window.sides(axis) for axis, size in enumerate(image)]
    places = ops.iota(1).reshape(1, 1)  # in the padded image, by (tap, block)
    for axis, size in enumerate(padded):
        starts = ops.iota(counts[axis]) * window.stride[axis]
        line = (ops.iota(block[axis]) * window.dilation[axis]).unsqueeze(1) + starts
        places = (ops.mul(places, size)[:, None, :, None] + line[:, None]).flatten(2).flatten(0, 1)
    planes = (batch, rows // taps)
    blank = ops.full((*planes, math.prod(padded)), 0, x.dtype)
    result = index_add(blank, 2, places.flatten(), x.reshape(*planes, taps * columns))
    result = result.reshape(*planes, *padded)
    for axis, size in enumerate(image):
        result = ops.slice(result, axis + 2, window.padding[axis], window.padding[axis] + size)
    return result
