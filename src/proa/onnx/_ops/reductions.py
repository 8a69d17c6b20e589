"""Reductions, running totals, softmaxes and rankings."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import proa
from proa import _C_ops as ops
from proa._C import Tensor
from proa._capture.sizes import unwrapped
from proa.functions._arguments import replaced
from proa.functions._movement import along
from proa.ir import fresh_names, symbol, symbols_in
from proa.onnx._node import Node, as_size, converter
from proa.rules import dtypes

_Reduce = Callable[[Tensor, list[int], bool], Tensor]


def _extreme(x: Tensor, axes: list[int], keep: bool, largest: bool) -> Tensor:
    """Of no elements it is the dtype's other end. Data may leave none, as when nothing is found."""
    ends: tuple[float, float] = (-math.inf, math.inf)
    if x.dtype is dtypes.bool_:
        ends = (False, True)
    elif not x.dtype.is_floating_point:
        ends = (proa.iinfo(x.dtype).min, proa.iinfo(x.dtype).max)
    for axis in axes:
        size = unwrapped(x.shape[axis])
        if size == 0 or fresh_names(tuple(map(symbol, symbols_in(size)))):
            x = ops.cat([x, ops.full(replaced(x.shape, axis, 1), ends[not largest], x.dtype)], axis)
    return (ops.amax if largest else ops.amin)(x, axes, keep)


def _precise(x: Tensor) -> Tensor:
    """Integers and halves, in a float wide enough for their squares and sums."""
    return x.to(dtypes.compute_dtype(x.dtype) if x.dtype.is_floating_point else dtypes.float64)


def _log_sum_exp(x: Tensor, axes: list[int], keep: bool) -> Tensor:
    """Unlike `logsumexp`, this keeps the digits of a result close to 0, as ONNX's tests demand."""
    peak = ops.peak(x, axes, True)
    peak = ops.where(ops.isinf(peak), 0, peak)
    is_peak = (x == peak).to(x.dtype)
    rest = ops.sum(ops.exp(x - peak) - is_peak, axes, keep) + (ops.sum(is_peak, axes, keep) - 1)
    return ops.log1p(rest) + ops.reshape(peak, rest.shape)


_REDUCTIONS: dict[str, _Reduce] = {
    "ReduceSum": ops.sum,
    "ReduceProd": ops.prod,
    "ReduceMax": functools.partial(_extreme, largest=True),
    "ReduceMin": functools.partial(_extreme, largest=False),
    "ReduceMean": lambda x, axes, keep: ops.mean(_precise(x), axes, keep),
    "ReduceL1": lambda x, axes, keep: ops.sum(ops.abs(x), axes, keep),
    "ReduceL2": lambda x, axes, keep: proa.linalg.vector_norm(_precise(x), 2, axes, keep),
    "ReduceSumSquare": lambda x, axes, keep: ops.sum(ops.square(x), axes, keep),
    "ReduceLogSum": lambda x, axes, keep: ops.log(ops.sum(_precise(x), axes, keep)),
    "ReduceLogSumExp": lambda x, axes, keep: _log_sum_exp(_precise(x), axes, keep),
}


@converter(*_REDUCTIONS)
def reduce(node: Node) -> Tensor:
    x, keep = node.tensor(0), bool(node.attr("keepdims"))
    axes = sorted({node.axis(axis) for axis in node.ints(1, "axes") or ()})
    if not axes and (node.attr("noop_with_empty_axes") or not x.ndim):
        x, axes, keep = ops.unsqueeze(x, 0), [0], False
    return _REDUCTIONS[node.op_type](x, axes or list(range(x.ndim)), keep).to(node.dtype(0))


@converter("ArgMax", "ArgMin")
def arg_extreme(node: Node) -> Tensor:
    find = ops.argmax if node.op_type == "ArgMax" else ops.argmin
    x, axis, keep = node.tensor(0), node.axis(node.attr("axis")), bool(node.attr("keepdims"))
    if node.attr("select_last_index"):
        return ops.sub(x.shape[axis] - 1, find(proa.flip(x, axis), axis, keep))
    return find(x, axis, keep)


@converter("CumSum", "CumProd")
def running_total(node: Node) -> Tensor:
    axis = node.axis(int(node.array(1).item()))
    x, is_sum = node.tensor(0), node.op_type == "CumSum"
    if node.attr("reverse"):
        x = proa.flip(x, axis)
    if node.attr("exclusive"):
        start = ops.full(replaced(x.shape, axis, 1), int(not is_sum), x.dtype)
        x = ops.slice(ops.cat([start, x], axis), axis, 0, x.shape[axis])
    totals = (proa.cumsum if is_sum else proa.cumprod)(x, axis).to(x.dtype)
    return proa.flip(totals, axis) if node.attr("reverse") else totals


@converter("LogCumSumExp")
def log_cum_sum_exp(node: Node) -> Tensor:
    return proa.logcumsumexp(node.tensor(0), node.axis(node.attr("axis")))


def _hardmax(x: Tensor, axis: int) -> Tensor:
    places = along(ops.iota(x.shape[axis]), x.shape, axis)
    return ops.eq(places, ops.argmax(x, axis, True)).to(x.dtype)


_NORMALISERS: dict[str, Callable[[Tensor, int], Tensor]] = {
    "Softmax": ops.softmax,
    "LogSoftmax": ops.log_softmax,
    "Hardmax": _hardmax,
}


@converter(*_NORMALISERS)
def softmax(node: Node) -> Tensor:
    x, axis, normalise = node.tensor(0), node.axis(node.attr("axis")), _NORMALISERS[node.op_type]
    if node.opset >= 13 or axis == x.ndim - 1:
        return normalise(x, axis)
    # Older opsets take all the dimensions from the axis on together.
    rows = ops.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    return ops.reshape(normalise(rows, axis), x.shape)


@converter("TopK")
def top_k(node: Node) -> tuple[Tensor, Tensor]:
    k = as_size(node.number(1)) if node.has(1) else node.attr("k")
    axis, largest = node.axis(node.attr("axis")), bool(node.attr("largest", True))
    values, indices = proa.topk(node.tensor(0), k, axis, largest)
    return values, indices


@converter("Unique")
def unique(node: Node) -> tuple[Tensor, ...]:
    x, axis = node.tensor(0), node.attr("axis")
    x, axis = (ops.reshape(x, (-1,)), 0) if axis is None else (x, node.axis(axis))
    values, inverse, counts = proa.unique(x, return_inverse=True, return_counts=True, dim=axis)
    length = x.shape[axis]
    unseen = ops.full(counts.shape, length, dtypes.int64)
    firsts = proa.scatter_reduce(unseen, 0, inverse, ops.iota(length), "amin")
    if node.attr("sorted"):
        return values, firsts, inverse, counts
    firsts, order = proa.sort(firsts)
    inverse = ops.gather(proa.argsort(order), 0, inverse)
    return proa.index_select(values, axis, order), firsts, inverse, ops.gather(counts, 0, order)
