"""Resize and Upsample, one axis after another: each output is a weighted sum of a few inputs."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from proa import _C_ops as ops
from proa._C import Tensor
from proa.functions import iinfo, index_select
from proa.functions._arguments import cast_to, surely_equal, widened, wrap_dims
from proa.nn.functional._interpolation import cubic_kernel
from proa.onnx._node import Node, converter
from proa.onnx._ops._layers import along, check_shape, choice
from proa.rules.dtypes import float32, float64, int64

_CROP = "tf_crop_and_resize"
_COORDINATES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
    _CROP,
)
_ROUNDINGS = {
    "round_prefer_floor": lambda x: ops.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: ops.floor(x + 0.5),
    "floor": ops.floor,
    "ceil": ops.ceil,
}
_RADII = {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2}


class _Axis(NamedTuple):
    dim: int
    old: int
    new: int
    scale: float | Fraction | None  # None stands for new / old

    def clamped(self, places: Tensor) -> Tensor:
        return ops.cast(ops.clamp_max(ops.clamp_min(places, 0), self.old - 1), int64)

    def shrinkage(self) -> float:
        return min(float(self.scale or int(self.new) / int(self.old)), 1)

    def unscaled(self, places: Tensor) -> Tensor:
        """Exact where it matters, at the ties between two nearest inputs."""
        if isinstance(self.scale, float):
            # A scale of 0.6 is stored a little too large, and 3 / 0.6 is to come out as 5.
            return ops.cast(ops.cast(places / self.scale, float32), float64)
        new, old = self.scale.as_integer_ratio() if self.scale else (self.new, self.old)
        return ops.div(ops.mul(places, old), new)


@converter("Resize", "Upsample", fixed=(1, 2))
def resize(node: Node) -> Tensor:
    x, radius = node.tensor(0), _RADII[choice(node, "mode", _RADII)]
    mode = choice(node, "coordinate_transformation_mode", _COORDINATES, "asymmetric")
    is_float = x.dtype.is_floating_point
    result = x if radius == 0 else widened(x) if is_float else ops.cast(x, float64)
    axes = _axes(node)
    regions = _regions(node, len(axes)) if mode == _CROP else [None] * len(axes)
    outside: list[Tensor] = []
    # The last axis is the slowest to resize, so it goes first, while an upsampling is small.
    for axis, region in reversed(list(zip(axes, regions, strict=True))):
        if region is None and axis.scale in (None, 1) and surely_equal(axis.old, axis.new):
            continue
        positions = _positions(axis, mode, region)
        if radius:
            places, weights = _taps(node, axis, positions, radius)
            result = ops.resample(result, axis.dim, places, cast_to(weights, result.dtype))
        else:
            result = _picked(node, result, axis, positions)
        if region is not None:
            beyond = (positions < 0) | ops.gt(positions, axis.old - 1)
            outside.append(along(beyond, axis.dim, x.ndim))
    for beyond in outside:
        filler = ops.cast(ops.full((), node.attr("extrapolation_value"), float32), result.dtype)
        result = ops.where(beyond, filler, result)
    if radius and not is_float:
        result = ops.round(result).clamp(iinfo(x.dtype).min, iinfo(x.dtype).max)
    return cast_to(result, x.dtype)


def _axes(node: Node) -> list[_Axis]:
    shape = node.shape(0)
    dims = wrap_dims(node.attr("axes") or tuple(range(len(shape))), len(shape))
    old, scales = [shape[dim] for dim in dims], _scales(node)
    has_sizes = node.has(3) and node.shape(3) != (0,)
    if has_sizes == bool(scales):
        raise ValueError(f"it needs either scales or sizes, but has {'both' if scales else 'none'}")
    new = node.sizes(3) if has_sizes else []
    if len(new or scales) != len(dims):
        raise ValueError(f"{len(dims)} axes cannot be resized by {tuple(new or scales)}")
    if scales:
        each = zip(dims, old, scales, strict=True)
        return [_Axis(dim, size, _scaled(size, scale), scale) for dim, size, scale in each]
    policies = ("stretch", "not_larger", "not_smaller")
    policy = choice(node, "keep_aspect_ratio_policy", policies, "stretch")
    common = None
    if policy != "stretch":
        ratios = [Fraction(int(a), int(b)) for a, b in zip(new, old, strict=True)]
        common = min(ratios) if policy == "not_larger" else max(ratios)
        new = [math.floor(common * int(size) + Fraction(1, 2)) for size in old]
    return [_Axis(*sizes, common) for sizes in zip(dims, old, new, strict=True)]


def _scales(node: Node) -> list[float]:
    position = 1 if node.op_type == "Upsample" or node.opset < 11 else 2
    scales: list[float] = node.attr("scales", [])
    if node.has(position) and node.shape(position) != (0,):
        scales = [float(scale) for scale in node.array(position).flat]
    if not all(0 < scale < math.inf for scale in scales):
        raise ValueError(f"scales must be positive, but are {tuple(scales)}")
    return scales


def _scaled(size: int, scale: float) -> int:
    numerator, denominator = scale.as_integer_ratio()
    if denominator <= 256:  # so that a symbolic size stays one
        return size * numerator // denominator
    return int(np.float32(int(size)) * np.float32(scale))


def _regions(node: Node, count: int) -> list[Tensor | None]:
    """Each axis's start and end, or None where it is known to be kept whole."""
    if not node.has(1):
        raise ValueError(f"{_CROP} needs a roi")
    check_shape(node, 1, "roi", (2 * count,))
    known, bounds = node.known(1), cast_to(node.tensor(1), float64).reshape(2, count)
    return [
        None if known is not None and known[i::count].tolist() == [0, 1] else bounds[:, i]
        for i in range(count)
    ]


def _positions(axis: _Axis, mode: str, region: Tensor | None) -> Tensor:
    """Where each output lies among the inputs."""
    outputs = ops.cast(ops.iota(axis.new), float64)
    if mode == "asymmetric":
        return axis.unscaled(outputs)
    gaps = ops.full((), axis.new - 1, float64)
    if mode in ("align_corners", _CROP):
        spread = ops.mul(outputs, axis.old - 1) / ops.clamp_min(gaps, 1)
        if mode == _CROP:
            spread = ops.where(gaps == 0, ops.full((), axis.old - 1, float64) / 2, spread)
        if region is None:
            return spread
        return spread * (region[1] - region[0]) + ops.mul(region[0], axis.old - 1)
    centres = axis.unscaled(outputs + 0.5)
    if mode == "tf_half_pixel_for_nn":
        return centres
    if mode == "half_pixel_symmetric":
        centres = centres + ops.sub(axis.old, axis.unscaled(gaps + 1)) / 2
    return ops.where(gaps == 0, 0, centres - 0.5) if mode == "pytorch_half_pixel" else centres - 0.5


def _picked(node: Node, x: Tensor, axis: _Axis, positions: Tensor) -> Tensor:
    before_opset_11 = "ceil" if axis.scale and axis.scale < 1 else "floor"
    rounding = _ROUNDINGS[choice(node, "nearest_mode", _ROUNDINGS, before_opset_11)]
    places = axis.clamped(rounding(positions))
    if not x.dtype.is_floating_point:
        return index_select(x, axis.dim, places)
    return ops.resample(x, axis.dim, places.unsqueeze(1), ops.full((axis.new, 1), 1, x.dtype))


def _taps(node: Node, axis: _Axis, positions: Tensor, radius: int) -> tuple[Tensor, Tensor]:
    """The places that every output reads and their weights, as (outputs, taps)."""
    shrinkage = axis.shrinkage() if node.attr("antialias") else 1
    reach, positions = math.ceil(radius / (shrinkage or 1)), positions.unsqueeze(1)
    places = ops.floor(positions) + (ops.iota(2 * reach) + 1 - reach)
    distances = ops.abs(places - positions) * shrinkage
    weights = cubic_kernel(distances, node.attr("cubic_coeff_a")) if radius == 2 else 1 - distances
    counted = distances < radius
    if node.attr("exclude_outside"):
        counted = counted & (places >= 0) & ops.lt(places, axis.old)
    weights = ops.where(counted, weights, 0)
    total = weights.sum(1, keepdim=True)
    return axis.clamped(places), weights / ops.where(total == 0, 1, total)
