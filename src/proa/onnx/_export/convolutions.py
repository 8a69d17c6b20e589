"""Convolutions and pools. ONNX Runtime has them in float32, so float64 goes through products."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from proa import ir
from proa.ir import OpDesc, Shape, TensorType, Value, ops
from proa.onnx._export.graph import Graph, form
from proa.onnx._export.movement import taken, zero_padded
from proa.rules.dtypes import float32


def _planar(function: Callable[..., Value]) -> Callable[..., Value]:
    """Lets a form see images with their channels first, and the parameters by name."""

    @functools.wraps(function)
    def in_any_layout(g: Graph, op: OpDesc, *_: Any) -> Value:
        (out,), inputs = op.outputs, list(op.inputs)
        gives_weight = op.type.endswith("weight_grad")
        if ops.channel_axis(op.descriptor.layout) == 1:
            return function(g, op.descriptor, out, *inputs)
        order = (0, out.ndim - 1, *range(1, out.ndim - 1))
        inputs[: 1 + gives_weight] = [
            ops.permute(x, order) for x in op.operands[: 1 + gives_weight]
        ]
        if gives_weight:
            return function(g, op.descriptor, out, *inputs)
        planar = Value(tuple([out.shape[axis] for axis in order]), out.dtype)
        result = function(g, op.descriptor, planar, *inputs)
        return ops.permute(result, ops.inverse_permutation(order))

    return in_any_layout


def _sides(padding: Shape) -> tuple[Shape, Shape]:
    return padding[: len(padding) // 2], padding[len(padding) // 2 :]


def _is_plain(padding: Shape) -> bool:
    return ir.is_concrete(padding) and all(amount >= 0 for amount in padding)


def _attributes(how: Any) -> dict[str, Any]:
    return {"strides": list(how.stride), "dilations": list(how.dilation), "group": how.groups}


def _with_bias(images: Value, bias: Value | None) -> Value:
    return ops.channel_affine(images, None, bias)


def _places(how: Any, size: Shape, kernel: Shape, counts: Shape) -> Value:
    """For each element of the kernel and then each window, its place in an image of `size`."""
    table = ops.sliding_table(size, counts, kernel, how.stride, (0,) * len(size), how.dilation)
    return ops.flattened(ops.transpose(table, 0, 1))


def _columns(g: Graph, how: Any, input: Value, kernel: Shape, counts: Shape) -> Value:
    """(batch, groups, a group's channels and the kernel, windows)."""
    images = zero_padded(g, input, *_sides(how.padding))
    batch, channels, *size = images.shape
    flat = ops.reshape(images, (batch, channels, math.prod(size)))
    patches = taken(g, flat, 2, _places(how, tuple(size), kernel, counts))
    depth = channels // how.groups * math.prod(kernel)
    return ops.reshape(patches, (batch, how.groups, depth, math.prod(counts)))


def _grouped(value: Value, axis: int, groups: int) -> Value:
    """Splits `axis` into groups, and joins the axes after it."""
    shape = value.shape
    return ops.reshape(
        value, (*shape[:axis], groups, shape[axis] // groups, math.prod(shape[axis + 1 :]))
    )


@form("conv2d", "conv3d")
@_planar
def conv(g: Graph, how: Any, out: Value, input: Value, weight: Value, bias: Value | None) -> Value:
    if out.dtype is not float32:
        columns = _columns(g, how, input, weight.shape[2:], out.shape[2:])
        product = ops.matmul(_grouped(weight, 0, how.groups), columns)
        return _with_bias(ops.reshape(product, out.shape), bias)
    pads = how.padding
    if not _is_plain(pads):
        input, pads = zero_padded(g, input, *_sides(pads)), (0,) * len(pads)
    return g.node("Conv", [input, weight, bias], out, pads=list(pads), **_attributes(how))


@form("conv_transpose2d", "conv_transpose3d")
@_planar
def conv_transpose(
    g: Graph, how: Any, out: Value, input: Value, weight: Value, bias: Value | None
) -> Value:
    near, far = _sides(how.padding)
    if out.dtype is float32 and _is_plain(near) and ir.is_concrete(far) and 0 not in out.shape:
        extra = [max(-amount, 0) for amount in far]
        if all(amount < step for amount, step in zip(extra, how.stride, strict=True)):
            pads = [*near, *(max(amount, 0) for amount in far)]
            named = {"pads": pads, "output_padding": extra, **_attributes(how)}
            return g.node("ConvTranspose", [input, weight, bias], out, **named)
    size = ops.spread_size(input.shape[2:], weight.shape[2:], how.stride, how.dilation)
    whole = TensorType(out.shape[:2] + size, out.dtype)
    if out.dtype is float32:
        spread = g.node("ConvTranspose", [input, weight], whole, **_attributes(how))
    else:
        kernels = ops.transpose(_grouped(weight, 0, how.groups), 1, 2)
        places = _places(how, size, weight.shape[2:], input.shape[2:])
        shares = ops.matmul(kernels, _grouped(input, 1, how.groups))
        shares = ops.reshape(shares, out.shape[:2] + places.shape)
        room = ops.full((*out.shape[:2], math.prod(size)), 0, out.dtype)
        summed = ops.scatter_add(room, 2, ops.expand(places, shares.shape), shares)
        spread = ops.reshape(summed, whole.shape)
    cropped = zero_padded(g, spread, *_sides(tuple([-amount for amount in how.padding])))
    return _with_bias(cropped, bias)


@form("conv2d_weight_grad", "conv3d_weight_grad")
@_planar
def weight_grad(g: Graph, how: Any, out: Value, input: Value, grad_output: Value) -> Value:
    columns = _columns(g, how, input, how.kernel_size, grad_output.shape[2:])
    products = ops.matmul(_grouped(grad_output, 1, how.groups), ops.transpose(columns, 2, 3))
    return ops.reshape(ops.sum(products, (0,)), out.shape)


def _pooled(g: Graph, name: str, input: Value, out: Value, **attributes: Any) -> Value:
    """ONNX wants just a batch and channels before the plane."""
    rank = len(attributes["kernel_shape"])
    if input.ndim != rank + 2:
        input = ops.reshape(input, (math.prod(input.shape[:-rank]), 1, *input.shape[-rank:]))
    like = TensorType(input.shape[:2] + out.shape[-rank:], input.dtype)
    return ops.reshape(g.node(name, [input], like, **attributes), out.shape)


def _window(op: OpDesc, may_overhang: bool) -> dict[str, Any] | None:
    """The attributes of a pool that runtimes agree on, which `ceil_mode` is not among."""
    how, plane = op.descriptor, op.operands[0].shape[-len(op.descriptor.stride) :]
    near, far = _sides(how.padding)
    if ir.symbols_in(how.values()) or (how.ceil_mode and not ir.is_concrete(plane)):
        return None
    if how.ceil_mode:
        counts = op.outputs[0].shape[-len(plane) :]
        reach = ops.spread_size(counts, how.kernel_size, how.stride, how.dilation)
        far = tuple([max(far[i], reach[i] - near[i] - plane[i]) for i in range(len(plane))])
    pads = near + far
    fits = all(pad < size for pad, size in zip(pads, how.kernel_size * 2, strict=True))
    if not fits or (pads != how.padding and not may_overhang):
        return None
    return {"kernel_shape": list(how.kernel_size), "strides": list(how.stride), "pads": list(pads)}


@form("max_pool")
def max_pool(g: Graph, op: OpDesc, input: Value, *_: Any) -> Value | None:
    if not input.dtype.is_floating_point or (window := _window(op, True)) is None:
        return None
    # ONNX leaves NaN to the runtime. Making sure of it would take a second pool.
    dilations = list(op.descriptor.dilation)
    return _pooled(g, "MaxPool", input, op.outputs[0], dilations=dilations, **window)


@form("avg_pool")
def avg_pool(g: Graph, op: OpDesc, input: Value, *_: Any) -> Value | None:
    how = op.descriptor
    window = _window(op, not how.count_include_pad)
    if input.dtype is not float32 or window is None or how.divisor or set(how.dilation) != {1}:
        return None
    counted = int(how.count_include_pad)
    return _pooled(g, "AveragePool", input, op.outputs[0], count_include_pad=counted, **window)


@form("adaptive_avg_pool")
def adaptive_avg_pool(g: Graph, op: OpDesc, input: Value, output_size: Shape) -> Value | None:
    rank = len(output_size)
    if set(output_size) == {1}:
        if input.dtype is float32 and input.ndim == rank + 2:
            return g.node("GlobalAveragePool", [input], op.outputs[0])
        return ops.mean(input, ops.trailing_axes(input, rank), True)
    pairs = list(zip(input.shape[-rank:], output_size, strict=True))
    if ir.symbols_in(pairs) or any(not count or size % count for size, count in pairs):
        return None
    kernel = tuple([size // count for size, count in pairs])
    return ops.avg_pool(input, kernel, kernel, (0,) * 2 * rank, (1,) * rank)
