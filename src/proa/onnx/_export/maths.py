"""Functions of floats. What ONNX lacks, or ONNX Runtime lacks in float64, is built up."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from proa.ir import OpDesc, Value, ops
from proa.onnx._export.graph import Graph, form
from proa.rules.dtypes import float32, float64

_ERFC_PIVOT = 3.75  # x = 0 up to infinity is mapped onto (x - pivot) / (x + pivot)
_ERFC_END = 26.5  # where float64 underflows


@form("exp", "log", "sqrt", "sin", "cos", "tanh")
def alike(g: Graph, op: OpDesc, input: Value) -> Value:
    return g.apply(op.type.title(), input)


@form("tan", "asin", "acos", "atan", "sinh", "cosh", "erf")
def alike_in_float32(g: Graph, op: OpDesc, x: Value) -> Value:
    if x.dtype is float32:
        return g.apply(op.type.title(), x)
    match op.type:
        case "tan":
            return ops.div(ops.sin(x), ops.cos(x))
        case "asin":
            return ops.atan(ops.div(x, ops.sqrt(ops.mul(ops.sub(1, x), ops.add(x, 1)))))
        case "acos":
            return ops.mul(ops.atan(ops.sqrt(ops.div(ops.sub(1, x), ops.add(x, 1)))), 2)
        case "atan":
            return _refined_atan(x)
        case "erf":
            terms = [2 * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(13)]
            series = _polynomial(ops.mul(x, x), [term / math.sqrt(math.pi) for term in terms])
            return ops.where(ops.lt(ops.abs(x), 0.5), ops.mul(x, series), ops.sub(1, ops.erfc(x)))
    root = ops.exp(ops.mul(ops.abs(x), 0.5))  # exp(x) itself overflows before its half does
    large, small = ops.mul(ops.mul(root, 0.5), root), ops.mul(ops.exp(ops.neg(ops.abs(x))), 0.5)
    if op.type == "cosh":
        return ops.add(large, small)
    near = ops.mul(ops.tanh(x), ops.add(large, small))
    return ops.where(ops.lt(ops.abs(x), 1), near, ops.mul(ops.sign(x), ops.sub(large, small)))


def _refined_atan(x: Value) -> Value:
    """The tangent of what the float32 angle misses is as good as that angle itself."""
    x = ops.minimum(ops.maximum(x, -1e300), 1e300)
    rough = ops.cast(ops.atan(ops.cast(x, float32)), float64)
    sin, cos = ops.sin(rough), ops.cos(rough)
    return ops.add(rough, ops.div(ops.sub(ops.mul(x, cos), sin), ops.add(cos, ops.mul(x, sin))))


@form("atan2")
def atan2(g: Graph, op: OpDesc, y: Value, x: Value) -> Value:
    def is_negative(value: Value) -> Value:  # as -0.0 is
        return ops.logical_or(ops.lt(value, 0), ops.lt(ops.reciprocal(value), 0))

    rise, run = ops.abs(y), ops.abs(x)
    slope = ops.where(ops.eq(rise, run), ops.sign(rise), ops.div(rise, run))
    angle = ops.atan(slope)
    angle = ops.where(is_negative(x), ops.sub(math.pi, angle), angle)
    return ops.mul(angle, ops.sub(1, ops.mul(ops.cast(is_negative(y), y.dtype), 2)))


@form("log2", "log10")
def logarithm(g: Graph, op: OpDesc, input: Value) -> Value:
    base = 2 if op.type == "log2" else 10
    found = ops.div(ops.log(ops.cast(input, float64)), math.log(base))
    whole = ops.round(found)  # a power of the base must give a whole number
    return ops.where(ops.eq(ops.pow_tensor(base, whole), input), whole, found)


# Each of these two divides out the rounding error of the value next to 1.


@form("log1p")
def log1p(g: Graph, op: OpDesc, input: Value) -> Value:
    near = ops.add(input, 1)
    corrected = ops.mul(ops.log(near), ops.div(input, ops.sub(near, 1)))
    return ops.where(ops.logical_or(ops.eq(near, 1), ops.eq(near, math.inf)), input, corrected)


@form("expm1")
def expm1(g: Graph, op: OpDesc, input: Value) -> Value:
    near = ops.exp(input)
    plain = ops.sub(near, 1)
    corrected = ops.where(ops.eq(near, 1), input, ops.mul(plain, ops.div(input, ops.log(near))))
    return ops.where(ops.lt(ops.abs(input), 1), corrected, plain)


@form("erfc")
def erfc(g: Graph, op: OpDesc, input: Value) -> Value:
    """`1 - Erf` would lose every digit of the tail."""
    x = ops.minimum(ops.abs(ops.cast(input, float64)), 30)
    place = ops.div(ops.sub(x, _ERFC_PIVOT), ops.add(x, _ERFC_PIVOT))
    scaled = _polynomial(place, _erfc_coefficients(22 if input.dtype is float64 else 11))
    tail = ops.mul(ops.div(scaled, ops.add(ops.mul(x, 2), 1)), ops.exp(ops.neg(ops.mul(x, x))))
    return ops.where(ops.lt(input, 0), ops.sub(2, tail), tail)


@functools.cache
def _erfc_coefficients(degree: int) -> list[float]:
    """Of `(1 + 2x) exp(x * x) erfc(x)`, which is nearly flat."""

    def scaled(place: float) -> float:
        x = _ERFC_PIVOT * (1 + place) / (1 - place)
        head = float(np.float32(x))  # its square is exact
        return (1 + 2 * x) * math.exp(head**2) * math.exp((x - head) * (x + head)) * math.erfc(x)

    domain = [-1, (_ERFC_END - _ERFC_PIVOT) / (_ERFC_END + _ERFC_PIVOT)]
    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(scaled), degree, domain)
    return list(map(float, fit.convert(kind=np.polynomial.Polynomial).coef))


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = ops.mul(x, coefficients[-1])
    for coefficient in coefficients[-2:0:-1]:
        total = ops.mul(ops.add(total, coefficient), x)
    return ops.add(total, coefficients[0])
