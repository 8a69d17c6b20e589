"""Ops that make tensors, or give their elements another shape or order."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import proa
from proa import _C_ops as ops
from proa._C import Tensor
from proa._capture.sizes import SymInt, unwrapped
from proa._errors import ShapeError
from proa.functions._arguments import replaced, surely_equal
from proa.ir._sizes import broadcast_size, size_max, size_min
from proa.nn.functional._padding import pad as padded
from proa.onnx._limits import check_shape
from proa.onnx._node import Node, as_size, converter
from proa.onnx._values import Known, as_int, dtype_of
from proa.rules import dtypes

_ENDLESS = 2**31 - 1  # exporters write this, or more, for "to the end"


def _known_sizes(sizes: Any) -> Known:
    return Known(np.array([unwrapped(size) for size in sizes], object))


@converter("Shape")
def shape_of(node: Node) -> Known:
    return _known_sizes(node.shape(0)[node.attr("start") : node.attr("end")])


@converter("Size")
def size_of(node: Node) -> Known:
    return Known(_known_sizes([math.prod(node.shape(0))]).array.reshape(()))


@converter("ConstantOfShape")
def constant_of_shape(node: Node) -> Tensor:
    value, shape = node.attr("value") or Known(np.float32(0)), node.sizes(0)
    check_shape("the result", shape)
    number = value.array.item()
    return ops.full(shape, float(number) if value.dtype.is_floating_point else number, value.dtype)


@converter("EyeLike")
def eye_like(node: Node) -> Tensor:
    rows, columns = node.shape(0)
    dtype = dtype_of(node.attr("dtype")) if node.attr("dtype") else node.dtype(0)
    return ops.eq(ops.iota(columns) - ops.unsqueeze(ops.iota(rows), 1), node.attr("k")).to(dtype)


@converter("Range", fixed=(0, 1, 2))
def range_of(node: Node) -> Tensor:
    dtype = node.dtype(0)
    if dtype.is_floating_point:
        start, limit, delta = (ops.reshape(x, ()).to(dtypes.float64) for x in node.tensors())
        count = node.derived_size(ops.ceil((limit - start) / delta).to(dtypes.int64).clamp_min(0))
    else:
        start, limit, delta = map(node.number, range(3))
        count = -((start - limit) // delta)
        is_tensor = isinstance(count, Tensor)
        count = as_size(count.clamp_min(0)) if is_tensor else as_int(size_max(unwrapped(count), 0))
    check_shape("the result", (count,))
    return (ops.iota(count) * delta + start).to(dtype)


@converter("Reshape")
def reshape(node: Node) -> Tensor:
    x, shape = node.tensor(0), node.numbers(1)
    for axis, (size, own) in enumerate(zip(shape, x.shape, strict=False)):
        if node.attr("allowzero"):
            break
        if isinstance(size, Tensor):
            shape[axis] = ops.where(size == 0, own, size)
        elif surely_equal(size, 0):
            shape[axis] = own
    if any(isinstance(size, Tensor) for size in shape) and not any(
        surely_equal(n, -1) for n in shape if not isinstance(n, Tensor)
    ):
        # Which of the sizes is the -1, if any, is up to the data.
        rest = ops.floor_divide(math.prod(x.shape), ops.abs(math.prod(shape)).clamp_min(1))
        shape = [ops.where(n == -1, rest, n) if isinstance(n, Tensor) else n for n in shape]
    return ops.reshape(x, list(map(as_size, shape)))


@converter("Flatten")
def flatten(node: Node) -> Tensor:
    x, axis = node.tensor(0), node.attr("axis")
    axis = axis if axis == x.ndim else node.axis(axis)
    return ops.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@converter("Squeeze")
def squeeze(node: Node) -> Tensor:
    shape, axes = node.shape(0), node.ints(1, "axes")
    dropped = set(map(node.axis, axes)) if axes else {i for i, n in enumerate(shape) if n == 1}
    if any(isinstance(shape[axis], int) and shape[axis] != 1 for axis in dropped):
        raise ShapeError(f"axes {axes} of shape {shape} are not all of size 1")
    return ops.reshape(node.tensor(0), [n for axis, n in enumerate(shape) if axis not in dropped])


@converter("Unsqueeze")
def unsqueeze(node: Node) -> Tensor:
    shape, axes = list(node.shape(0)), node.ints(1, "axes") or []
    places = sorted({node.axis(axis, len(shape) + len(axes)) for axis in axes})
    if len(places) < len(axes):
        raise ValueError(f"axes {axes} name one twice")
    for place in places:
        shape.insert(place, 1)
    return ops.reshape(node.tensor(0), shape)


@converter("Transpose")
def transpose(node: Node) -> Tensor:
    x = node.tensor(0)
    return ops.permute(x, node.attr("perm") or list(range(x.ndim))[::-1])


@converter("Expand")
def expand(node: Node) -> Tensor:
    x, wanted = node.tensor(0), node.sizes(1)
    ndim = max(x.ndim, len(wanted))
    own, wanted = ([1] * (ndim - len(sizes)) + list(sizes) for sizes in (x.shape, wanted))
    pairs = [(unwrapped(a), unwrapped(b)) for a, b in zip(own, wanted, strict=True)]
    shape = [as_int(broadcast_size(a, b)) for a, b in pairs]
    check_shape("the result", shape)
    return ops.expand(x, shape)


@converter("Tile")
def tile(node: Node) -> Tensor:
    x, counts = node.tensor(0), node.sizes(1)
    if len(counts) != x.ndim:
        raise ShapeError(f"shape {node.shape(0)} cannot be repeated {counts} times")
    check_shape("the result", [n * count for n, count in zip(x.shape, counts, strict=True)])
    return x.repeat(counts)


@converter("Concat")
def concat(node: Node) -> Tensor:
    return proa.cat(node.tensors(), node.attr("axis"))


@converter("Split")
def split(node: Node) -> tuple[Tensor, ...]:
    x, axis = node.tensor(0), node.axis(node.attr("axis"))
    sizes, count, total = (
        node.sizes(1) if node.has(1) else node.attr("split"),
        node.output_count,
        x.shape[axis],
    )
    if not sizes:
        each = (total + count - 1) // count if node.opset >= 18 else total // count
        ends = [as_int(size_min(unwrapped(each * i), unwrapped(total))) for i in range(count + 1)]
        sizes = (
            [ends[i + 1] - ends[i] for i in range(count)] if node.opset >= 18 else [each] * count
        )
    return tuple(pieces(x, axis, sizes))


def pieces(x: Tensor, axis: int, sizes: list[int]) -> list[Tensor]:
    # Both fail, now or when the sizes are known, unless the pieces make up the whole.
    whole = ops.reshape(x, replaced(x.shape, axis, sum(sizes)))
    found, start = [], 0
    for size in sizes:
        piece = ops.slice(whole, axis, start, start + size)
        found.append(
            ops.reshape(piece, replaced(x.shape, axis, size))
            if isinstance(piece.shape[axis], SymInt)
            else piece
        )
        start += size
    return found


@converter("Slice")
def slice_of(node: Node) -> Tensor:
    x = node.tensor(0)
    starts, ends = (
        node.numbers(i) if node.has(i) else node.attr(name)
        for i, name in ((1, "starts"), (2, "ends"))
    )
    axes, steps = node.ints(3, "axes") or range(len(starts)), node.ints(4) or [1] * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise ValueError("its starts, ends, axes and steps differ in length")
    for axis, start, end, step in zip(map(node.axis, axes), starts, ends, steps, strict=True):
        size = x.shape[axis]
        if step < 0:
            x, step = proa.flip(x, axis), min(-step, _ENDLESS)
            start, end = _flipped(start, end, size)
        x = ops.slice(x, axis, _bound(start, size), _bound(end, size), step)
    return x


def _flipped(start: Any, end: Any, size: int) -> tuple[Any, Any]:
    """A backward slice's bounds, from the other end. A start before the first element is at it."""
    start = -1 - start
    if isinstance(start, Tensor):
        start = ops.clamp_max(start, size - 1)
    elif not (isinstance(start, int) and start <= 0):
        start = as_int(size_min(unwrapped(start), unwrapped(size - 1)))
    # To ONNX Runtime the largest integer means "to the end" in either direction.
    is_endless = isinstance(end, int) and end in (2**31 - 1, 2**63 - 1)
    return start, size if is_endless else -1 - end


def _bound(bound: Any, size: int) -> Any:
    """A form of a slice's bound that is right for every value of the symbols."""
    if isinstance(bound, int) and isinstance(size, SymInt) and abs(bound) >= _ENDLESS - 1:
        return size if bound > 0 else 0
    if isinstance(bound, SymInt) and not bound.size >= 0:
        is_negative = size_min(size_max(-bound.size, 0), 1)
        return as_int(size_max(bound.size + is_negative * unwrapped(size), 0))
    return bound


@converter("Pad", fixed=(2,))
def pad(node: Node) -> Tensor:
    x, mode = node.tensor(0), node.attr("mode")
    amounts = node.numbers(1) if node.has(1) else node.attr("pads")
    axes = [node.axis(axis) for axis in node.ints(3) or range(x.ndim)]
    if len(amounts) != 2 * len(axes):
        raise ValueError(
            f"{len(axes)} axes take {2 * len(axes)} pads, but there are {len(amounts)}"
        )
    cropped, added = {}, {}
    for i, axis in enumerate(axes):
        sides = map(_cropped_and_added, (amounts[i], amounts[len(axes) + i]))
        cropped[axis], added[axis] = zip(*sides, strict=True)
    check_shape("the result", [n + sum(added.get(axis, ())) for axis, n in enumerate(x.shape)])
    if mode == "constant":
        x = _filled(node, [n for axis in reversed(range(x.ndim)) for n in added.get(axis, (0, 0))])
    for axis, (before, after) in cropped.items():
        if not surely_equal((before, after), (0, 0)):
            x = ops.slice(x, axis, before, x.shape[axis] - after)
        if mode != "constant":
            x = _continued(x, axis, added[axis][0], added[axis][1], mode)
    return x


def _filled(node: Node, amounts: list[int]) -> Tensor:
    x = node.tensor(0)
    value = node.known(2) if node.has(2) else np.asarray(node.attr("value", 0))
    if value is not None:
        number = value.astype(float if x.dtype.is_floating_point else int).item()
        return padded(x, amounts, value=number)
    inside = padded(ops.full(x.shape, True, dtypes.bool_), amounts)
    return ops.where(inside, padded(x, amounts), ops.reshape(node.tensor(2), ()))


def _cropped_and_added(amount: Any) -> tuple[Any, Any]:
    if isinstance(amount, Tensor):
        return as_size(ops.relu(-amount)), as_size(ops.relu(amount))
    return as_int(size_max(-unwrapped(amount), 0)), as_int(size_max(unwrapped(amount), 0))


def _continued(x: Tensor, axis: int, before: int, after: int, mode: str) -> Tensor:
    """Unlike PyTorch's padding, this may go round more than once."""
    if surely_equal((before, after), (0, 0)):
        return x
    size = x.shape[axis]
    places = ops.iota(size + before + after) - before
    if mode == "edge":
        places = ops.clamp_max(ops.clamp_min(places, 0), size - 1)
    elif mode == "wrap":
        places = ops.remainder(places, size)
    elif mode == "reflect":
        period = as_int(size_max(unwrapped(2 * size - 2), 1))
        places = ops.sub(size - 1, ops.abs(ops.remainder(places, period) - (size - 1)))
    else:
        raise ValueError(f"mode {mode!r} is none of constant, edge, reflect and wrap")
    return proa.index_select(x, axis, places)


@converter("DepthToSpace")
def depth_to_space(node: Node) -> Tensor:
    (n, c, h, w), block = node.shape(0), node.attr("blocksize")
    depth = c // (block * block)
    if node.attr("mode") == "CRD":
        split, order = (n, depth, block, block, h, w), (0, 1, 4, 2, 5, 3)
    else:
        split, order = (n, block, block, depth, h, w), (0, 3, 4, 1, 5, 2)
    moved = ops.permute(ops.reshape(node.tensor(0), split), order)
    return ops.reshape(moved, (n, depth, h * block, w * block))


@converter("SpaceToDepth")
def space_to_depth(node: Node) -> Tensor:
    (n, c, h, w), block = node.shape(0), node.attr("blocksize")
    split = ops.reshape(node.tensor(0), (n, c, h // block, block, w // block, block))
    order = (0, 1, 3, 5, 2, 4) if node.attr("mode") == "CRD" else (0, 3, 5, 1, 2, 4)
    return ops.reshape(ops.permute(split, order), (n, c * block * block, h // block, w // block))


@converter("Trilu")
def trilu(node: Node) -> Tensor:
    diagonal: Any = node.operand(1) if node.has(1) else 0
    return (proa.triu if node.attr("upper") else proa.tril)(node.tensor(0), diagonal)
