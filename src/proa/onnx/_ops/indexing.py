"""Ops that read or write elements by index or by mask."""

from __future__ import annotations

import math

import numpy as np

import proa
from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import ShapeError
from proa.functions._arguments import replaced
from proa.functions._movement import along
from proa.onnx._limits import check_shape
from proa.onnx._node import Node, as_size, converter
from proa.onnx._values import constant
from proa.rules import dtypes

_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin", "mean": "mean"}


def _indices(node: Node, axis: int) -> Tensor:
    return ops.wrap_index(node.tensor(1), node.shape(0)[axis], axis)


@converter("Gather")
def gather(node: Node) -> Tensor:
    x, axis = node.tensor(0), node.axis(node.attr("axis"))
    if not node.shape(1) and (index := node.known(1)) is not None:
        return ops.select(x, axis, int(index))
    shape = (*x.shape[:axis], *node.shape(1), *x.shape[axis + 1 :])
    check_shape("the result", shape)
    flat = ops.reshape(_indices(node, axis), (math.prod(node.shape(1)),))
    return ops.reshape(proa.index_select(x, axis, flat), shape)


@converter("GatherElements")
def gather_elements(node: Node) -> Tensor:
    axis = node.axis(node.attr("axis"))
    return ops.gather(node.tensor(0), axis, _indices(node, axis))


def _row_numbers(node: Node, batch_dims: int) -> tuple[Tensor, Tensor]:
    """The data with the indexed dimensions made one, and the row that each index picks there."""
    x, indices = node.tensor(0), node.tensor(1)
    if not indices.ndim > batch_dims or batch_dims + indices.shape[-1] > x.ndim:
        raise ShapeError(f"indices of shape {node.shape(1)} do not fit data of {node.shape(0)}")
    end, shape = batch_dims + int(indices.shape[-1]), indices.shape[:-1]
    batch = x.shape[:batch_dims]
    rows = ops.reshape(ops.iota(math.prod(batch)), (*batch, *[1] * (len(shape) - batch_dims)))
    for axis in range(batch_dims, end):
        rows = rows * x.shape[axis] + ops.wrap_index(
            indices[..., axis - batch_dims], x.shape[axis], axis
        )
    flat = ops.reshape(ops.expand(rows, shape), (math.prod(shape),))
    return ops.reshape(x, (math.prod(x.shape[:end]), *x.shape[end:])), flat


@converter("GatherND")
def gather_nd(node: Node) -> Tensor:
    table, rows = _row_numbers(node, node.attr("batch_dims", 0))
    return ops.reshape(proa.index_select(table, 0, rows), (*node.shape(1)[:-1], *table.shape[1:]))


def _scattered(node: Node, x: Tensor, axis: int, index: Tensor, updates: Tensor) -> Tensor:
    reduction = node.attr("reduction", "none")
    if reduction == "none":
        return ops.scatter(x, axis, index, updates)
    if reduction not in _REDUCTIONS:
        raise ValueError(f"reduction {reduction!r} is none of {', '.join(_REDUCTIONS)}")
    return proa.scatter_reduce(x, axis, index, updates, _REDUCTIONS[reduction])


@converter("Scatter", "ScatterElements")
def scatter_elements(node: Node) -> Tensor:
    axis = node.axis(node.attr("axis"))
    return _scattered(node, node.tensor(0), axis, _indices(node, axis), node.tensor(2))


@converter("ScatterND")
def scatter_nd(node: Node) -> Tensor:
    table, rows = _row_numbers(node, 0)
    updates = ops.reshape(node.tensor(2), (rows.shape[0], *table.shape[1:]))
    result = _scattered(node, table, 0, along(rows, updates.shape, 0), updates)
    return ops.reshape(result, node.shape(0))


@converter("TensorScatter")
def tensor_scatter(node: Node) -> Tensor:
    cache, update, axis = node.tensor(0), node.tensor(1), node.axis(node.attr("axis"))
    places = along(ops.iota(update.shape[axis]), update.shape, axis)
    if node.has(2):
        places = places + along(node.tensor(2), update.shape, 0)
    if node.attr("mode") == "circular":
        places = ops.remainder(places, cache.shape[axis])
    return ops.scatter(cache, axis, places, update)


@converter("ReverseSequence")
def reverse_sequence(node: Node) -> Tensor:
    x, axis = node.tensor(0), node.axis(node.attr("time_axis"))
    times = along(ops.iota(x.shape[axis]), x.shape, axis)
    lengths = along(node.tensor(1), x.shape, node.axis(node.attr("batch_axis")))
    return ops.gather(x, axis, ops.where(times < lengths, lengths - 1 - times, times))


@converter("OneHot", fixed=(1, 2))
def one_hot(node: Node) -> Tensor:
    indices, values = node.tensor(0).to(dtypes.int64), node.tensor(2)
    depth = (
        node.derived_size(node.tensor(1).to(dtypes.int64))
        if node.dtype(1).is_floating_point
        else as_size(node.number(1))
    )
    axis = node.axis(node.attr("axis"), indices.ndim + 1)
    check_shape("the result", (*indices.shape, depth))
    if node.opset >= 11:
        indices = ops.where(indices < 0, indices + depth, indices)
    classes = ops.reshape(ops.iota(depth), replaced((1,) * (indices.ndim + 1), axis, depth))
    return ops.where(ops.unsqueeze(indices, axis) == classes, values[1], values[0])


@converter("NonZero")
def non_zero(node: Node) -> Tensor:
    return ops.transpose(proa.nonzero(node.tensor(0)), 0, 1)


@converter("Compress")
def compress(node: Node) -> Tensor:
    x, axis = node.tensor(0), node.attr("axis")
    x, axis = (ops.reshape(x, (-1,)), 0) if axis is None else (x, node.axis(axis))
    return proa.index_select(x, axis, proa.nonzero(node.tensor(1), as_tuple=True)[0])


@converter("TfIdfVectorizer")
def tf_idf(node: Node) -> Tensor:
    if node.attr("pool_int64s") is None:
        node.unsupported("a pool of strings")
    pool, places = np.array(node.attr("pool_int64s")), np.array(node.attr("ngram_indexes"))
    x, lengths = (
        node.tensor(0),
        range(node.attr("min_gram_length"), node.attr("max_gram_length") + 1),
    )
    counts = []
    for length, part in enumerate(np.split(pool, node.attr("ngram_counts")[1:]), 1):
        grams = part.reshape(-1, length)
        found = ops.full((*x.shape[:-1], len(grams)), 0, dtypes.int64)
        gaps = min(node.attr("max_skip_count") + 1, int(x.shape[-1])) if length > 1 else 1
        for gap in range(1, gaps + 1) if length in lengths else ():
            found = found + _occurrences(x, grams, gap)
        counts.append(found)
    scores = ops.cat(counts, -1).to(dtypes.float32)
    if node.attr("mode") == "IDF":
        scores = ops.clamp_max(scores, 1)
    shape = (*x.shape[:-1], int(places.max()) + 1)
    check_shape("the result", shape)
    result = proa.index_add(ops.full(shape, 0, scores.dtype), -1, constant(places), scores)
    if node.attr("mode") == "TF" or not node.attr("weights"):
        return result
    return result * constant(np.array(node.attr("weights"), np.float32))


def _occurrences(x: Tensor, grams: np.ndarray, gap: int) -> Tensor:
    """How often each row of `grams` is found along the last dimension, `gap` apart."""
    starts = max(int(x.shape[-1]) - gap * (grams.shape[1] - 1), 0)
    matches = [
        ops.unsqueeze(ops.slice(x, -1, i * gap, i * gap + starts), -1) == constant(column)
        for i, column in enumerate(grams.T)
    ]
    return ops.sum(proa.all(proa.stack(matches), 0), -2)
