"""Products, norms, attention and resizing."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from proa import ir, runtime
from proa.ir import OpDesc, Program, Shape, Value, ops
from proa.onnx._export.graph import Graph, form
from proa.onnx._export.movement import taken
from proa.onnx._values import Array, array_of
from proa.rules.dtypes import float32
from proa.transforms._folding import fill_of, finite_number
from proa.transforms._rewriter import emit_parts


@form("matmul")
def matmul(g: Graph, op: OpDesc, input: Value, other: Value) -> Value:
    (out,) = op.outputs
    if 0 in (*input.shape, *other.shape):
        return ops.full(out.shape, 0, out.dtype)
    if other.ndim == 1:  # ONNX Runtime's fusions take a vector for a matrix
        return ops.reshape(ops.matmul(input, ops.unsqueeze(other, 1)), out.shape)
    if input.ndim == 1:
        return ops.reshape(ops.matmul(ops.unsqueeze(input, 0), other), out.shape)
    return g.apply("MatMul", input, other, like=out)


@form("linear")
def linear(g: Graph, op: OpDesc, input: Value, weight: Value, bias: Value | None) -> Value | None:
    if input.ndim != 2 or 0 in (*input.shape, *weight.shape):
        return None
    return g.node("Gemm", [input, weight, bias], op.outputs[0], transB=1)


@form("lu_det")
def determinant(g: Graph, op: OpDesc, input: Value, *_: Value) -> Value | None:
    fits = input.dtype is float32 and 0 not in input.shape
    return g.node("Det", [input], op.outputs[0]) if fits else None


@form("softmax", "log_softmax")
def softmax(g: Graph, op: OpDesc, input: Value, dim: int, beta: float) -> Value | None:
    # ONNX Runtime's float64 LogSoftmax takes its logarithm in float32.
    if not input.ndim or (op.type == "log_softmax" and input.dtype is not float32):
        return None
    name = "Softmax" if op.type == "softmax" else "LogSoftmax"
    return g.apply(name, ops.times(input, beta), axis=dim)


# An attribute is a float32, so in float64 the norms keep `eps` by staying composite.


@form("layer_norm")
def layer_norm(
    g: Graph,
    op: OpDesc,
    input: Value,
    shape: Shape,
    weight: Value | None,
    bias: Value | None,
    eps: float,
) -> Value | None:
    if input.dtype is not float32 or not g.has("LayerNormalization") or 0 in input.shape:
        return None
    inputs = [input, weight or ops.full(shape, 1, float32), bias]
    return g.node("LayerNormalization", inputs, input, axis=-len(shape), epsilon=eps)


@form("group_norm")
def group_norm(
    g: Graph,
    op: OpDesc,
    input: Value,
    groups: int,
    weight: Value | None,
    bias: Value | None,
    eps: float,
) -> Value | None:
    if input.dtype is not float32 or 0 in input.shape:
        return None
    ones, zeros = (ops.full((groups,), number, float32) for number in (1, 0))
    normal = g.apply(
        "InstanceNormalization", ops.in_groups(input, groups), ones, zeros, epsilon=eps
    )
    return ops.channel_affine(ops.reshape(normal, input.shape), weight, bias)


def operands_of(value: Value, op_type: str) -> list[Value]:
    """Those of the op that made `value`, if it is of this type."""
    return value.producer.operands if value.producer and value.producer.type == op_type else []


@form("rescale")
def rescale(
    g: Graph, op: OpDesc, input: Value, offset: Value, scale: Value, shift: Value
) -> Value | None:
    """What a batch norm records outside training is put together again."""
    if input.dtype is not float32 or input.ndim < 2 or input.shape != op.outputs[0].shape:
        return None
    channels, per_channel = input.shape[1:2], input.shape[1:2] + (1,) * (input.ndim - 2)
    if any(x.shape != per_channel for x in (offset, scale)) or shift.shape not in (per_channel, ()):
        return None

    def vector(value: Value) -> Value:
        source = next(iter(operands_of(value, "reshape")), value)
        return source if source.shape == channels else ops.expand(ops.flattened(value), channels)

    offset, scale, shift = map(vector, (offset, scale, shift))
    ones = ops.full(channels, 1, float32)
    factors = operands_of(scale, "mul") or [scale, ones]
    root = next(iter(operands_of(factors[0], "rsqrt")), factors[0])
    terms = operands_of(root, "add") if root is not factors[0] else []
    variance, eps = (terms[0], finite_number(terms[1])) if terms else (ones, None)
    (mean,) = operands_of(offset, "neg") or [ops.neg(offset)]
    if eps is None or any(x.type != ones.type for x in (variance, factors[1], mean)):
        return None
    return g.apply("BatchNormalization", input, factors[1], shift, mean, variance, epsilon=eps)


@form("attention")
def attention(
    g: Graph, op: OpDesc, query: Value, key: Value, value: Value, mask: Value | None, *_: Any
) -> list[Value]:
    how = op.descriptor
    scores = ops.attention_scores(query, key, mask, how.causal, how.scale)
    weights = ops.softmax(scores, -1)
    if mask is not None:
        weights = ops.where(ops.eq(ops.peak(scores, (-1,), True), -math.inf), 0, weights)
    output = ops.matmul(ops.dropped(weights, op.inputs[4], how.keep_scale), value)
    return [output, *emit_parts(op.inputs, how, [x.type for x in op.outputs])[1:]]


@form("resample")
def resample(g: Graph, op: OpDesc, input: Value, dim: int, index: Value, weight: Value) -> Value:
    (out,) = op.outputs
    if (named := _as_resize(g, input, dim, index, weight)) is not None:
        return g.node("Resize", [input, None, None, g.sizes(out.shape)], out, **named)
    if index.shape[1] == 1 and fill_of(weight) == 1:
        return taken(g, input, dim, ops.flattened(index))
    weights = ops.reshape(weight, weight.shape + (1,) * (input.ndim - dim - 1))
    return ops.sum(ops.mul(taken(g, input, dim, index), weights), (dim + 1,))


def _as_resize(
    g: Graph, input: Value, dim: int, index: Value, weight: Value
) -> dict[str, str] | None:
    """The op has only its tables, so these are compared with those of Resize's modes."""
    old, (new, taps) = input.shape[dim], index.shape
    if input.dtype is not float32 or input.ndim not in (4, 5) or dim < 2 or 0 in input.shape:
        return None
    if not (isinstance(old, int) and isinstance(new, int) and new > 1 and taps in (1, 2)):
        return None
    if (tables := _evaluated(g, [index, weight])) is None:
        return None
    places, shares = tables
    outputs = np.arange(new)
    if taps == 1:
        is_repeat = new % old == 0 and (places[:, 0] == outputs * old // new).all()
        return {"mode": "nearest"} if is_repeat and (shares == 1).all() else None
    # Two neighbours with shares that make 1 are settled by their mean.
    are_pairs = np.isin(np.diff(places), (0, 1)).all() and (shares >= 0).all()
    for mode, positions in [
        ("half_pixel", (outputs + 0.5) * old / new - 0.5),
        ("align_corners", outputs * (old - 1) / (new - 1)),
    ]:
        misses = [(places * shares).sum(1) - positions.clip(0, old - 1), shares.sum(1) - 1]
        if are_pairs and np.abs(misses).max() < 3e-7 * old:
            return {"mode": "linear", "coordinate_transformation_mode": mode}
    return None


def _evaluated(g: Graph, values: list[Value]) -> list[Array] | None:
    """The elements, if no input or size decides them."""
    listed: dict[OpDesc, None] = {}

    def sources(value: Value) -> Iterator[Value]:
        if value.producer is None:
            yield value
        elif value.producer not in listed:
            for operand in value.producer.operands:
                yield from sources(operand)
            listed[value.producer] = None

    leaves = [leaf for value in values for leaf in sources(value) if leaf.number is None]
    if any(leaf not in g.known for leaf in leaves) or any(map(ir.symbols_of, listed)):
        return None
    program = Program([], list(listed), values, {leaf: g.known[leaf] for leaf in leaves})
    return list(map(array_of, runtime.load(program, ("cpu",)).execute([])))
