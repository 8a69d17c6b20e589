"""Resizing, one dimension after another: each output is a weighted sum of a few inputs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import ShapeError
from proa.functions import index_select, stack
from proa.functions._arguments import cast_to, check_float, surely_equal, widened
from proa.functions._calls import library_function
from proa.nn._arguments import one_for_each
from proa.rules.dtypes import DType, compute_dtype, float32, int64

_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
_MODES = ("nearest", "nearest-exact", "area", *_RANKS)


class _Axis(NamedTuple):
    """One dimension's change of size. Positions are worked out in `dtype`, as PyTorch's are."""

    old: int
    new: int
    factor: float | None
    align_corners: bool
    dtype: DType

    def spacing(self) -> Tensor:
        """The distance between neighbouring outputs, in inputs."""
        if self.align_corners:
            gaps = ops.clamp_min(ops.cast(self.new - 1, self.dtype), 1)
            return ops.div(self.old - 1, gaps)
        if self.factor is not None:
            return ops.full((), 1 / self.factor, self.dtype)
        return ops.div(self.old, ops.cast(self.new, self.dtype))

    def outputs(self) -> Tensor:
        return ops.cast(ops.iota(self.new), self.dtype)

    def positions(self) -> Tensor:
        """Where each output lies among the inputs."""
        if self.align_corners:
            return self.outputs() * self.spacing()
        return (self.outputs() + 0.5) * self.spacing() - 0.5

    def clamped(self, places: Tensor) -> Tensor:
        return ops.clamp_max(ops.clamp_min(ops.cast(places, int64), 0), self.old - 1)


@library_function
def interpolate(
    input: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resizes the dimensions after (batch, channels), to `size` or by `scale_factor`.

    `mode` is "nearest", "nearest-exact", "linear", "bilinear", "bicubic", "trilinear" or "area".
    `align_corners` lines up the centres of the outermost elements, and not their edges.
    """
    _check_mode(input, mode, align_corners, antialias)
    sizes, factors = _targets(input.shape[2:], size, scale_factor, bool(recompute_scale_factor))
    blends = not mode.startswith("nearest")
    if blends:
        check_float("input", input.dtype)
    dtype = compute_dtype(input.dtype) if input.dtype.is_floating_point else float32
    result = widened(input) if blends else input
    # The last dimension is the slowest to resize, so it goes first, while an upsampling is small.
    for dim in range(input.ndim - 1, 1, -1):
        axis = _Axis(input.shape[dim], sizes[dim - 2], factors[dim - 2], bool(align_corners), dtype)
        if surely_equal(axis.old, axis.new) and (axis.factor is None or mode.endswith("linear")):
            continue
        if not blends:
            result = _picked(result, dim, axis, 0.0 if mode == "nearest" else 0.5)
        elif antialias:
            result = ops.resample(result, dim, *_filtered(axis, mode == "bicubic"))
        else:
            result = ops.resample(result, dim, *_TAPS.get(mode, _linear)(axis))
    return ops.clone(input) if result is input else cast_to(result, input.dtype)


def _check_mode(input: Tensor, mode: str, align_corners: bool | None, antialias: bool) -> None:
    if mode not in _MODES:
        raise ValueError(f"mode {mode!r} is none of {', '.join(_MODES)}")
    if input.ndim < 3 or _RANKS.get(mode, input.ndim - 2) != input.ndim - 2:
        raise ShapeError(
            f"mode {mode!r} needs a batch, channels and {_RANKS.get(mode, 'some')} more "
            f"dimensions, but the shape is {tuple(input.shape)}"
        )
    if align_corners is not None and mode not in _RANKS:
        raise ValueError(f"align_corners does not apply to mode {mode!r}")
    if antialias and _RANKS.get(mode) != 2:
        raise ValueError(f"antialias needs mode 'bilinear' or 'bicubic', not {mode!r}")


def _targets(
    shape: Sequence[int],
    size: int | Sequence[int] | None,
    scale_factor: float | Sequence[float] | None,
    recompute: bool,
) -> tuple[list[int], list[float | None]]:
    """The new sizes, and the factors that place the outputs where the sizes do not."""
    if (size is None) == (scale_factor is None):
        raise ValueError(f"give either size or scale_factor, not {size} and {scale_factor}")
    factors: list[float | None] = [None] * len(shape)
    if scale_factor is not None:
        given = [float(factor) for factor in one_for_each("scale_factor", scale_factor, len(shape))]
        sizes = [
            old * int(factor) if factor.is_integer() else math.floor(old * factor)
            for old, factor in zip(shape, given, strict=True)
        ]
        factors = factors if recompute else list(given)
    elif recompute:
        raise ValueError("recompute_scale_factor does not apply when size is given")
    else:
        sizes = list(one_for_each("size", size, len(shape)))
    if any(isinstance(n, int) and n <= 0 for n in (*shape, *sizes)):
        raise ShapeError(f"sizes must be positive, but go from {tuple(shape)} to {tuple(sizes)}")
    return sizes, factors


def _picked(input: Tensor, dim: int, axis: _Axis, offset: float) -> Tensor:
    # Rounded to float32 first, so that a product just under a whole number counts as that number.
    places = axis.clamped(cast_to((axis.outputs() + offset) * axis.spacing(), float32))
    if not input.dtype.is_floating_point:
        return index_select(input, dim, places)
    return ops.resample(input, dim, places.unsqueeze(1), ops.full((axis.new, 1), 1, input.dtype))


# Each of these gives the places that every output reads and their weights, as (outputs, taps).


def _linear(axis: _Axis) -> tuple[Tensor, Tensor]:
    positions = ops.clamp_min(axis.positions(), 0).unsqueeze(1)
    places = ops.floor(positions) + ops.iota(2)
    return axis.clamped(places), 1 - ops.abs(places - positions)


def _cubic(axis: _Axis) -> tuple[Tensor, Tensor]:
    positions = axis.positions()
    below = ops.floor(positions)
    places = below.unsqueeze(1) + (ops.iota(4) - 1)
    return axis.clamped(places), stack(cubic_weights(positions - below), 1)


def _area(axis: _Axis) -> tuple[Tensor, Tensor]:
    edges = ops.mul(ops.iota(axis.new), axis.old).unsqueeze(1)
    first = ops.floor_divide(edges, axis.new)
    last = ops.floor_divide(ops.add(edges, axis.old - 1), axis.new)
    places = first + ops.iota((axis.old - 1) // axis.new + 2)
    return ops.minimum(places, last), ops.cast(places <= last, axis.dtype) / (last - first + 1)


def _filtered(axis: _Axis, cubic: bool) -> tuple[Tensor, Tensor]:
    """The filter is stretched to the outputs' spacing, and cut off at the edges, as Pillow's is."""
    spacing = axis.spacing()
    if axis.align_corners and axis.new == 1:
        spacing = spacing * 0
    stretch, radius = ops.clamp_min(spacing, 1), 2 if cubic else 1
    widest = (axis.old - 1) / max(axis.new - 1, 1) if axis.align_corners else axis.old / axis.new
    centres = ((axis.outputs() + 0.5) * spacing).unsqueeze(1)
    first = ops.clamp_min(ops.floor(centres - radius * stretch + 0.5), 0)
    places = first + ops.iota(math.ceil(2 * radius * max(widest, 1)) + 1)
    distances = ops.abs(places + 0.5 - centres) / stretch
    weights = cubic_kernel(distances, -0.5) if cubic else 1 - distances
    weights = ops.where((distances < radius) & (places < axis.old), weights, 0)
    total = weights.sum(1, keepdim=True)
    return axis.clamped(places), weights / ops.where(total == 0, 1, total)


_TAPS = {"bicubic": _cubic, "area": _area}


def cubic_weights(fraction: Tensor) -> list[Tensor]:
    """The weights of the inputs at -1, 0, 1 and 2 for a point at `fraction` (Keys, 1981)."""
    return [_far(1 + fraction), _near(fraction), _near(1 - fraction), _far(2 - fraction)]


def cubic_kernel(distance: Tensor, a: float) -> Tensor:
    """The weight of an input at a `distance` from 0 to 2."""
    return ops.where(distance < 1, _near(distance, a), _far(distance, a))


def _near(distance: Tensor, a: float = -0.75) -> Tensor:
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1


def _far(distance: Tensor, a: float = -0.75) -> Tensor:
    return (((distance - 5) * distance + 8) * distance - 4) * a
