"""Ops that read an image at points which the data decides."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence

from proa import _C_ops as ops
from proa._C import Tensor
from proa._capture.control import while_loop
from proa.functions import index_select, stack
from proa.functions._arguments import cast_to, widened
from proa.nn import functional as F
from proa.onnx._node import Node, converter
from proa.onnx._ops._layers import along, amounts, check_rank, check_shape, choice, stated_window
from proa.rules.dtypes import int64

_MODES = {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}
_MODES |= {mode: mode for mode in _MODES.values()}  # as before opset 20
_MOST_SAMPLES = 1 << 20  # in one bin of a region


@converter("GridSample")
def grid_sample(node: Node) -> Tensor:
    (x, grid), mode = node.tensors(), _MODES[choice(node, "mode", _MODES)]
    if x.ndim not in (4, 5) or not x.dtype.is_floating_point:
        node.unsupported(f"an input of {x.dtype} {tuple(x.shape)}")
    padding, corners = node.attr("padding_mode"), bool(node.attr("align_corners"))
    x = widened(x)
    return cast_to(F.grid_sample(x, cast_to(grid, x.dtype), mode, padding, corners), node.dtype(0))


@converter("AffineGrid")
def affine_grid(node: Node) -> Tensor:
    return F.affine_grid(node.tensor(0), node.sizes(1), bool(node.attr("align_corners")))


def _pixel_rows(x: Tensor) -> Tensor:
    """A row of channels for each pixel of each image."""
    return x.movedim(1, -1).reshape(x.shape[0] * math.prod(x.shape[2:]), x.shape[1])


def _corners(
    images: Tensor, positions: Sequence[Tensor], sizes: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """The pixel rows around some points and their linear weights, along a new last axis.

    `images` says which image a point is in. What lies outside it has no weight.
    """
    rows, weights = images.unsqueeze(-1), ops.full((1,), 1, positions[0].dtype)
    for position, size in zip(positions, sizes, strict=True):
        below = ops.floor(position.detach())
        places, shares = (
            stack([below, below + 1], -1),
            stack([below + 1 - position, position - below], -1),
        )
        inside = (places >= 0) & ops.lt(places, size)
        places = ops.cast(ops.where(inside, places, 0), int64)
        rows = (ops.mul(rows, size).unsqueeze(-1) + places.unsqueeze(-2)).flatten(-2)
        weights = (weights.unsqueeze(-1) * ops.where(inside, shares, 0).unsqueeze(-2)).flatten(-2)
    return rows, weights.expand(rows.shape)


def _blended(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    blends = ops.resample(table, 0, rows.flatten(0, -2), weights.flatten(0, -2))
    return blends.reshape(*rows.shape[:-1], table.shape[1])


@converter("DeformConv")
def deform_conv(node: Node) -> Tensor:
    x, weight, groups = widened(node.tensor(0)), widened(node.tensor(1)), node.attr("group")
    window = stated_window(node, x.shape[2:], weight.shape[2:])
    (batch, channels, *image), bands = x.shape, node.attr("offset_group")
    counts, taps, rank = window.counts(image), math.prod(window.kernel), len(image)
    check_shape(node, 1, "W", (weight.shape[0], channels // groups, *window.kernel))
    check_shape(node, 2, "offset", (batch, bands * taps * rank, *counts))
    check_shape(node, 3, "B", weight.shape[:1])
    check_shape(node, 4, "mask", (batch, bands * taps, *counts))
    # Each band of channels that shares its offsets counts as an image.
    points = (batch * bands, *window.kernel, *counts)
    offsets = widened(node.tensor(2)).reshape(*points[: rank + 1], rank, *counts)
    positions = []
    for axis in range(rank):
        starts = ops.iota(counts[axis]) * window.stride[axis] - window.padding[axis]
        within = ops.iota(window.kernel[axis]) * window.dilation[axis]
        regular = along(within, axis, 2 * rank) + along(starts, axis, rank)
        positions.append(ops.select(offsets, rank + 1, axis) + regular)
    rows, weights = _corners(along(ops.iota(points[0]), 0, len(points)), positions, image)
    if node.has(4):
        weights = weights * widened(node.tensor(4)).reshape(*points, 1)
    table = _pixel_rows(x.reshape(batch * bands, channels // bands, *image))
    patches = _blended(table, rows, weights).movedim(-1, 1)
    patches = patches.reshape(batch, groups, weight.shape[1] * taps, math.prod(counts))
    y = weight.reshape(groups, weight.shape[0] // groups, weight.shape[1] * taps) @ patches
    y = y.reshape(batch, weight.shape[0], *counts)
    return cast_to(y + along(node.tensor(3), 1, y.ndim) if node.has(3) else y, node.dtype(0))


def _pooled(
    node: Node,
    bins: Sequence[int],
    counts: Sequence[Tensor],
    sample: Callable[[Tensor, Tensor], Tensor],
    largest: bool,
) -> Tensor:
    """The mean or the largest of each bin's samples, and 0 if it has none.

    `counts` are the rows and columns of a bin's samples, and broadcast to (regions, *bins).
    `sample(row, column)` gives one of them for every bin, with channels last.
    """
    down, across = (ops.clamp_min(count, 0) for count in counts)
    total, message = down * across, f"a bin of a region needs more than {_MOST_SAMPLES} samples"
    total = ops.checked(total, total <= _MOST_SAMPLES, message).unsqueeze(-1)
    most, across = ops.peak(total), ops.clamp_min(across, 1)

    def step(done: Tensor, found: Tensor) -> tuple[Tensor, Tensor]:
        new = sample(ops.floor(done / across), done % across)
        joined = ops.where(done == 0, new, ops.maximum(found, new)) if largest else found + new
        return done + 1, ops.where(done < total, joined, found)

    blank = ops.full((node.shape(1)[0], *bins, node.shape(0)[1]), 0, total.dtype)
    _, found = while_loop(lambda done, _: done < most, step, (ops.full((), 0, total.dtype), blank))
    found = found if largest else found / ops.clamp_min(total, 1)
    return cast_to(found.movedim(-1, 1), node.dtype(0))


def _regions(node: Node, columns: int) -> list[Tensor]:
    """Each column of `rois`, shaped to broadcast over the bins."""
    check_rank(node, 0, "X", 4)
    check_rank(node, 1, "rois", 2)
    check_shape(node, 1, "rois", (node.shape(1)[0], columns))
    regions = widened(node.tensor(1)).detach()
    return [regions[:, column, None, None] for column in range(columns)]


@converter("RoiAlign", fixed=(1,))
def roi_align(node: Node) -> Tensor:
    modes = ("half_pixel", "output_half_pixel")
    is_shifted = choice(node, "coordinate_transformation_mode", modes, modes[1]) == modes[0]
    largest, ratio = choice(node, "mode", ("avg", "max")) == "max", node.attr("sampling_ratio")
    edges = [x * node.attr("spatial_scale") - 0.5 * is_shifted for x in _regions(node, 4)]
    check_shape(node, 2, "batch_indices", node.shape(1)[:1])
    table, images = _pixel_rows(widened(node.tensor(0))), node.tensor(2)[:, None, None]
    bins, image = (node.attr("output_height"), node.attr("output_width")), node.shape(0)[2:]
    starts, extents = (edges[1], edges[0]), (edges[3] - edges[1], edges[2] - edges[0])
    widths = [(x if is_shifted else x.clamp(min=1)) / n for x, n in zip(extents, bins, strict=True)]
    counts = [ops.full(x.shape, ratio, x.dtype) if ratio > 0 else ops.ceil(x) for x in widths]

    def sample(*numbers: Tensor) -> Tensor:
        positions, near = [], []
        for axis, size in enumerate(image):
            within = (numbers[axis] + 0.5) * widths[axis] / ops.clamp_min(counts[axis], 1)
            position = starts[axis] + along(ops.iota(bins[axis]), axis, 2) * widths[axis] + within
            near.append((position >= -1) & ops.le(position, size))
            positions.append(ops.clamp_max(ops.clamp_min(position, 0), size - 1))
        rows, weights = _corners(images, positions, image)
        weights = ops.where(functools.reduce(operator.and_, near).unsqueeze(-1), weights, 0)
        if not largest:
            return _blended(table, rows, weights)
        # ONNX takes the largest of the weighted corners, and not of their sums.
        return _blended(table, rows.unsqueeze(-1), weights.unsqueeze(-1)).amax(-2)

    return _pooled(node, bins, counts, sample, largest)


@converter("MaxRoiPool", fixed=(1,))
def max_roi_pool(node: Node) -> Tensor:
    images, *edges = _regions(node, 5)
    edges = [x * node.attr("spatial_scale") for x in edges]
    left, top, right, bottom = (ops.trunc(x + 0.5 * ops.sign(x)) for x in edges)
    table, image = _pixel_rows(widened(node.tensor(0))), node.shape(0)[2:]
    bins, firsts, counts = amounts(node, "pooled_shape", 2, 1), [], []
    for axis, (start, end) in enumerate(((top, bottom), (left, right))):
        width = ops.clamp_min(end - start + 1, 1) / bins[axis]
        numbers = along(ops.iota(bins[axis]), axis, 2)
        first, beyond = (
            ops.clamp_max(ops.clamp_min(start + offset, 0), image[axis])
            for offset in (ops.floor(numbers * width), ops.ceil((numbers + 1) * width))
        )
        firsts.append(first)
        counts.append(beyond - first)

    def sample(*numbers: Tensor) -> Tensor:
        rows = ops.cast(images, int64)
        for first, number, size in zip(firsts, numbers, image, strict=True):
            rows = ops.mul(rows, size) + ops.cast(ops.clamp_max(first + number, size - 1), int64)
        return index_select(table, 0, rows.flatten()).reshape(*rows.shape, table.shape[1])

    return _pooled(node, bins, counts, sample, True)
