"""Maths, logic, activations and casts."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import proa
from proa import _C_ops as ops
from proa._C import Tensor
from proa.onnx._node import Node, converter
from proa.onnx._values import DTYPES, Item, Known, dtype_of
from proa.rules import dtypes

_DIRECT: dict[str, Callable[..., Tensor]] = {
    "Abs": ops.abs,
    "Acos": ops.acos,
    "Acosh": proa.acosh,
    "Add": ops.add,
    "And": ops.logical_and,
    "Asin": ops.asin,
    "Asinh": proa.asinh,
    "Atan": ops.atan,
    "Atanh": proa.atanh,
    "BitwiseAnd": ops.bitwise_and,
    "BitwiseNot": ops.bitwise_not,
    "BitwiseOr": ops.bitwise_or,
    "BitwiseXor": ops.bitwise_xor,
    "Ceil": ops.ceil,
    "Cos": ops.cos,
    "Cosh": ops.cosh,
    "Equal": ops.eq,
    "Erf": ops.erf,
    "Exp": ops.exp,
    "Expm1": ops.expm1,
    "Floor": ops.floor,
    "Greater": ops.gt,
    "GreaterOrEqual": ops.ge,
    "IsNaN": ops.isnan,
    "Less": ops.lt,
    "LessOrEqual": ops.le,
    "Log": ops.log,
    "Log1p": ops.log1p,
    "Mul": ops.mul,
    "Neg": ops.neg,
    "Not": ops.logical_not,
    "Or": ops.logical_or,
    "Reciprocal": ops.reciprocal,
    "Relu": ops.relu,
    "Round": ops.round,
    "Sigmoid": ops.sigmoid,
    "Sign": ops.sign,
    "Sin": ops.sin,
    "Sinh": ops.sinh,
    "Softplus": ops.softplus,
    "Sqrt": ops.sqrt,
    "Sub": ops.sub,
    "Tan": ops.tan,
    "Tanh": ops.tanh,
    "Where": ops.where,
    "Xor": ops.logical_xor,
}
_VARIADIC = {"Sum": ops.add, "Max": ops.maximum, "Min": ops.minimum}


@converter(*_DIRECT)
def direct(node: Node) -> Tensor:
    return _DIRECT[node.op_type](*node.tensors())


@converter(*_VARIADIC)
def variadic(node: Node) -> Tensor:
    return functools.reduce(_VARIADIC[node.op_type], node.tensors())


@converter("Mean")
def mean(node: Node) -> Tensor:
    return functools.reduce(ops.add, node.tensors()) / len(node.inputs)


@converter("Identity")
def identity(node: Node) -> Item:
    return node.item(0)


@converter("Constant")
def constant(node: Node) -> Known:
    for name, dtype in (("float", np.float32), ("int", np.int64)):
        for key in (f"value_{name}", f"value_{name}s"):
            if node.attr(key) is not None:
                return Known(np.array(node.attr(key), dtype))
    known: Known | None = node.attr("value") or node.attr("sparse_value")
    return known or node.unsupported("a constant without numbers")


@converter("Div")
def div(node: Node) -> Tensor:
    return (ops.div if node.dtype(0).is_floating_point else ops.trunc_divide)(*node.tensors())


@converter("Mod")
def mod(node: Node) -> Tensor:
    return (ops.fmod if node.attr("fmod") else ops.remainder)(*node.tensors())


@converter("Pow", fixed=(1,))
def power(node: Node) -> Tensor:
    base, exponent = node.tensor(0), node.operand(1)
    if not base.dtype.is_floating_point and node.dtype(1).is_floating_point:
        base = base.to(dtypes.float64)
    return ops.pow(base, exponent).to(node.dtype(0))


@converter("Clip", fixed=(1, 2))
def clip(node: Node) -> Tensor:
    result = node.tensor(0)
    for position, name, bound in ((1, "min", ops.clamp_min), (2, "max", ops.clamp_max)):
        limit: Any = node.operand(position) if node.has(position) else node.attr(name)
        if limit is not None:
            result = bound(result, limit)
    return result


@converter("IsInf")
def is_inf(node: Node) -> Tensor:
    x, signs = node.tensor(0), (node.attr("detect_negative"), node.attr("detect_positive"))
    if all(signs):
        return ops.isinf(x)
    return ops.eq(x, -np.inf if signs[0] else np.inf if signs[1] else np.nan)


@converter("LeakyRelu")
def leaky_relu(node: Node) -> Tensor:
    return ops.leaky_relu(node.tensor(0), node.attr("alpha"))


@converter("Elu")
def elu(node: Node) -> Tensor:
    return ops.elu(node.tensor(0), node.attr("alpha"))


@converter("Selu")
def selu(node: Node) -> Tensor:
    return ops.mul(elu(node), node.attr("gamma"))


@converter("Gelu")
def gelu(node: Node) -> Tensor:
    return (ops.gelu_tanh if node.attr("approximate") == "tanh" else ops.gelu)(node.tensor(0))


@converter("Cast", "CastLike")
def cast(node: Node) -> Item:
    dtype = node.dtype(1) if node.op_type == "CastLike" else dtype_of(node.attr("to"))
    item = node.item(0)
    if isinstance(item, Known) and not item.is_symbolic and item.array.dtype.name not in DTYPES:
        return Known(item.array.astype(dtype.name))  # a weight in a type that Proa lacks
    if node.dtype(0) is dtype:
        return item
    is_number = not node.shape(0) and isinstance(item, Known)
    if is_number and dtype.is_floating_point and (number := node.known(0)) is not None:
        with np.errstate(over="ignore"):  # a function body's constants stay literals this way
            return Known(number.astype(dtype.name))
    return ops.cast(node.tensor(0), dtype)


@converter("BitCast")
def bit_cast(node: Node) -> Tensor:
    source, dtype = node.dtype(0), dtype_of(node.attr("to"))
    if source.itemsize != dtype.itemsize:
        raise TypeError(f"{source.name} and {dtype.name} differ in width")
    if source is not dtype and (source.is_floating_point or dtype.is_floating_point):
        node.unsupported("viewing the bits of floats as integers, or the reverse,")
    return node.tensor(0).to(dtype)


@converter("BitShift")
def bit_shift(node: Node) -> Tensor:
    x, count = (tensor.to(dtypes.int64) for tensor in node.tensors())
    fits = (count >= 0) & (count < 8 * node.dtype(0).itemsize)
    count = ops.where(fits, count, 0)
    # In two steps, since 2 ** 63 is past int64.
    first, second = ops.pow(2, count // 2), ops.pow(2, count - count // 2)
    if node.attr("direction") == "LEFT":
        return ops.where(fits, x * first * second, 0).to(node.dtype(0))
    return ops.where(fits, x // first // second, ops.where(x < 0, -1, 0)).to(node.dtype(0))


@converter("PRelu")
def prelu(node: Node) -> Tensor:
    x, slope = node.tensors()
    return ops.where(x > 0, x, x * slope)


@converter("Swish")
def swish(node: Node) -> Item | tuple[Item, ...]:
    return ops.silu(node.tensor(0)) if node.attr("alpha") == 1 else node.expand()
