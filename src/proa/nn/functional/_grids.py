"""Reading an image at arbitrary points, as spatial transformers do (Jaderberg et al., 2015)."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import DTypeError, ShapeError
from proa.functions import stack
from proa.functions._arguments import cast_to, check_float, surely_differ, widened
from proa.functions._calls import library_function
from proa.nn.functional._interpolation import cubic_weights
from proa.nn.functional._padding import pad
from proa.rules.dtypes import int64


@library_function
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid for `grid_sample` that maps images of shape `size` by the matrices in `theta`.

    `theta` is (batch, 2, 3) for (batch, C, H, W), and (batch, 3, 4) for (batch, C, D, H, W).
    """
    check_float("theta", theta.dtype)
    batch, _, *image = size
    rank = len(image)
    if rank not in (2, 3) or surely_differ(theta.shape, (batch, rank, rank + 1)):
        raise ShapeError(f"theta {tuple(theta.shape)} does not transform images of {tuple(size)}")
    coordinates = []
    for dim, count in reversed(list(enumerate(image))):
        span = ops.clamp_min(ops.cast(count - 1 if align_corners else count, theta.dtype), 1)
        line = ops.cast(ops.sub(2 * ops.iota(count), count - 1), theta.dtype) / span
        coordinates.append(line.reshape(count, *[1] * (rank - 1 - dim)).expand(image))
    points = stack([*coordinates, ops.full(image, 1, theta.dtype)], -1).flatten(0, -2)
    return (points @ theta.transpose(1, 2)).reshape(batch, *image, rank)


@library_function
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Reads (batch, C, [D,] H, W) at the points (x, y[, z]) of `grid`, which span -1 to 1.

    `mode` is "bilinear", "nearest" or "bicubic", and `padding_mode`, which says what lies
    outside, is "zeros", "border" or "reflection".
    """
    _check_sampling(input, grid, mode, padding_mode)
    batch, channels, *image = input.shape
    points = widened(grid).flatten(1, -2).unsqueeze(1)
    # A read outside the image goes to a zero after its last element.
    flat, beyond = pad(widened(input).flatten(2), (0, 1)), math.prod(image)
    axes = []
    for dim, size in enumerate(image):
        taps = _taps(points[..., -1 - dim], size, mode, padding_mode, bool(align_corners))
        stride = math.prod(image[dim + 1 :])
        axes.append([(_offset(place, size, stride, beyond), weight) for place, weight in taps])
    terms = []
    for corner in itertools.product(*axes):
        offsets, weights = zip(*corner, strict=True)
        index = ops.clamp_max(functools.reduce(operator.add, offsets), beyond)
        values = ops.gather(flat, 2, index.expand(batch, channels, -1))
        terms.append(values * functools.reduce(operator.mul, weights))
    result = functools.reduce(operator.add, terms).reshape(batch, channels, *grid.shape[1:-1])
    return cast_to(result, input.dtype)


def _check_sampling(input: Tensor, grid: Tensor, mode: str, padding_mode: str) -> None:
    if mode not in ("bilinear", "nearest", "bicubic"):
        raise ValueError(f"mode must be 'bilinear', 'nearest' or 'bicubic', but is {mode!r}")
    if padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(
            f"padding_mode must be 'zeros', 'border' or 'reflection', but is {padding_mode!r}"
        )
    check_float("input", input.dtype)
    if grid.dtype is not input.dtype:
        raise DTypeError(f"grid is {grid.dtype}, but input is {input.dtype}")
    if (
        input.ndim not in (4, 5)
        or grid.ndim != input.ndim
        or surely_differ((grid.shape[0], grid.shape[-1]), (input.shape[0], input.ndim - 2))
    ):
        raise ShapeError(
            f"input {tuple(input.shape)} and grid {tuple(grid.shape)} must be (N, C, H, W) and "
            "(N, h, w, 2), or (N, C, D, H, W) and (N, d, h, w, 3)"
        )


def _taps(
    coordinate: Tensor, size: int, mode: str, padding_mode: str, align_corners: bool
) -> list[tuple[Tensor, Tensor]]:
    """The places that each point reads along one dimension, with their weights."""
    if align_corners:
        position = ops.mul((coordinate + 1) / 2, size - 1)
    else:
        position = (ops.mul(coordinate + 1, size) - 1) / 2
    if mode == "bicubic":
        below = ops.floor(position.detach())
        return [
            (_brought_inside(below + step, size, padding_mode, align_corners), weight)
            for step, weight in enumerate(cubic_weights(position - below), -1)
        ]
    position = _brought_inside(position, size, padding_mode, align_corners)
    if mode == "nearest":
        # The weight is 1, but gives the grid a gradient of zeros.
        return [(ops.round(position.detach()), 1 + 0 * ops.sign(position))]
    below = ops.floor(position.detach())
    return [(below, below + 1 - position), (below + 1, position - below)]


def _brought_inside(position: Tensor, size: int, padding_mode: str, align_corners: bool) -> Tensor:
    if padding_mode == "zeros":
        return position
    last = ops.cast(size - 1, position.dtype)
    if padding_mode == "reflection":
        edge, span = (0.0, ops.clamp_min(last, 1)) if align_corners else (-0.5, last + 1)
        turned = ops.remainder(position - edge, 2 * span)
        position = ops.where(turned < span, turned, 2 * span - turned) + edge
    return ops.where(position <= 0, 0, ops.where(position >= last, last, position))


def _offset(place: Tensor, size: int, stride: int, beyond: int) -> Tensor:
    inside = (place >= 0) & ops.lt(place, size)
    return ops.where(inside, ops.mul(ops.cast(ops.where(inside, place, 0), int64), stride), beyond)
