"""Elementwise functions that take more options than their ops, or are made of several."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, cast

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import DTypeError, ShapeError
from proa.functions._arguments import (
    Operand,
    as_float,
    as_scalar,
    cast_to,
    check_float,
    first_of,
    surely_differ,
    widened,
)
from proa.functions._calls import F, alias, library_function
from proa.functions._dtypes import finfo

__all__ = [
    "absolute",
    "acosh",
    "add",
    "addcdiv",
    "addcmul",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "asinh",
    "atanh",
    "clamp",
    "clip",
    "div",
    "divide",
    "lerp",
    "masked_fill",
    "multiply",
    "nan_to_num",
    "negative",
    "positive",
    "sub",
    "subtract",
    "true_divide",
]

_Binary = Callable[[Tensor, Operand], Tensor]
_DIVISIONS: dict[str | None, tuple[_Binary, _Binary]] = {
    None: (ops.div, ops.div_),
    "floor": (ops.floor_divide, ops.floor_divide_),
    "trunc": (ops.trunc_divide, ops.trunc_divide_),
}

# Beyond this, 1 + x * x is x * x in every dtype.
_LARGE = 2.0**28


def scaled(term: Operand, factor: Operand, partner: Operand) -> Operand:
    """`term * factor`, as precise as its sum with `partner` will be."""
    if type(factor) is int and factor == 1:
        return term
    if not (isinstance(term, Tensor) and getattr(partner, "dtype", None) is term.dtype):
        term = first_of(term, partner)
    product = ops.mul(term, factor)
    if product.dtype.is_floating_point and not term.dtype.is_floating_point:
        raise DTypeError(f"{term.dtype.name} tensors cannot be scaled by the float {factor}")
    return product


@library_function
def add(input: Operand, other: Operand, *, alpha: Operand = 1) -> Tensor:
    """`input + alpha * other`."""
    return ops.add(input, scaled(other, alpha, input))


@library_function
def add_(input: Tensor, other: Operand, *, alpha: Operand = 1) -> Tensor:
    """`add`, in place."""
    return ops.add_(input, scaled(other, alpha, input))


@library_function
def sub(input: Operand, other: Operand, *, alpha: Operand = 1) -> Tensor:
    """`input - alpha * other`."""
    return ops.sub(input, scaled(other, alpha, input))


@library_function
def sub_(input: Tensor, other: Operand, *, alpha: Operand = 1) -> Tensor:
    """`sub`, in place."""
    return ops.sub_(input, scaled(other, alpha, input))


def _division(rounding_mode: str | None) -> tuple[_Binary, _Binary]:
    if rounding_mode not in _DIVISIONS:
        raise ValueError(f"rounding_mode must be None, 'floor' or 'trunc', not {rounding_mode!r}")
    return _DIVISIONS[rounding_mode]


@library_function
def div(input: Tensor, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """`input / other`, rounded down with "floor", or towards zero with "trunc"."""
    return _division(rounding_mode)[0](input, other)


@library_function
def div_(input: Tensor, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """`div`, in place."""
    return _division(rounding_mode)[1](input, other)


@library_function
def positive(input: Tensor) -> Tensor:
    """`+input`, which is `input` itself."""
    if input.dtype.name == "bool":
        raise DTypeError("booleans are not supported")
    return input


@library_function
def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Brings each element within the bounds; `max` wins where they cross."""
    if min is None and max is None:
        raise ValueError("at least one of min and max is needed")
    raised = input if min is None else ops.clamp_min(input, min)
    return raised if max is None else ops.clamp_max(raised, max)


@library_function
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """`input + weight * (end - input)`, exact at the weights 0 and 1."""
    check_float("input", input.dtype)
    gap = ops.sub(end, input)
    part = ops.mul(gap, weight)
    if isinstance(weight, Tensor):
        return ops.where(weight < 0.5, input + part, end - (gap - part))
    return input + part if weight < 0.5 else end - (gap - part)


@library_function
def lerp_(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """`lerp`, in place."""
    return stored(input, lerp(input, end, weight))


@library_function
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1) -> Tensor:
    """`input + value * tensor1 * tensor2`."""
    return ops.add(input, scaled(ops.mul(tensor1, tensor2), value, input))


@library_function
def addcmul_(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1) -> Tensor:
    """`addcmul`, in place."""
    return ops.add_(input, scaled(ops.mul(tensor1, tensor2), value, input))


@library_function
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1) -> Tensor:
    """`input + value * tensor1 / tensor2`."""
    return ops.add(input, scaled(ops.div(tensor1, tensor2), value, input))


@library_function
def addcdiv_(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1) -> Tensor:
    """`addcdiv`, in place."""
    return ops.add_(input, scaled(ops.div(tensor1, tensor2), value, input))


@library_function
def where(input: Tensor, condition: Tensor, other: Operand) -> Tensor:
    """This tensor where `condition` holds, and `other` elsewhere."""
    return ops.where(condition, input, other)


@library_function
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """`input`, with one number wherever `mask` holds."""
    return ops.where(mask, as_scalar(value, input.dtype), input)


@library_function
def masked_fill_(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """`masked_fill`, in place."""
    return stored(input, masked_fill(input, mask, value))


@library_function
def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replaces NaN and the infinities; by default with 0 and the dtype's extremes."""
    if not input.dtype.is_floating_point:
        return ops.clone(input)
    limits = finfo(input.dtype)
    result = ops.where(ops.isnan(input), nan or 0.0, input)
    result = ops.where(input == math.inf, limits.max if posinf is None else posinf, result)
    return ops.where(input == -math.inf, limits.min if neginf is None else neginf, result)


@library_function
def nan_to_num_(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """`nan_to_num`, in place."""
    return stored(input, nan_to_num(input, nan, posinf, neginf))


@library_function
def asinh(input: Tensor) -> Tensor:
    """The inverse hyperbolic sine."""
    input = as_float(input)
    # Not abs, whose slope at 0 is 0.
    sign = ops.where(input < 0, as_scalar(-1, input.dtype), 1)
    result = _log_form(widened(input * sign), lambda x: x + x * x / (1 + ops.sqrt(1 + x * x)))
    return cast_to(result, input.dtype) * sign


@library_function
def acosh(input: Tensor) -> Tensor:
    """The inverse hyperbolic cosine."""
    input = as_float(input)
    result = _log_form(widened(input), lambda x: x - 1 + ops.sqrt(x - 1) * ops.sqrt(x + 1))
    return cast_to(result, input.dtype)


@library_function
def atanh(input: Tensor) -> Tensor:
    """The inverse hyperbolic tangent."""
    input = as_float(input)
    x = widened(input)
    return cast_to((ops.log1p(x) - ops.log1p(-x)) * 0.5, input.dtype)


def _log_form(x: Tensor, excess: Callable[[Tensor], Tensor]) -> Tensor:
    """`log1p(excess(x))`, which tends to `log(2 * x)`. Each branch sees only what suits it."""
    large = x > _LARGE
    far = ops.log(ops.where(large, x, 1)) + math.log(2)
    return ops.where(large, far, ops.log1p(excess(ops.where(large, 2, x))))


def stored(input: Tensor, result: Tensor) -> Tensor:
    if surely_differ(result.shape, input.shape):
        raise ShapeError(
            f"a result of shape {tuple(result.shape)} cannot be stored in place in"
            f" {tuple(input.shape)}"
        )
    if result.dtype.is_floating_point and not input.dtype.is_floating_point:
        raise DTypeError(
            f"a {result.dtype.name} result cannot be stored in place in a {input.dtype.name} tensor"
        )
    return ops.copy_(input, result)


def in_place(function: F) -> F:
    """The method that stores what a library function gives in its first argument."""

    def body(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        # Cloned, since a derivative may need the elements that are about to be overwritten.
        return stored(input, function(ops.clone(input), *args, **kwargs))

    body.__name__ = f"{function.__name__}_"
    body.__doc__ = f"`{function.__name__}`, in place."
    return cast(F, library_function(body))


absolute = alias("absolute", ops.abs)
arccos = alias("arccos", ops.acos)
arccosh = alias("arccosh", acosh)
arcsin = alias("arcsin", ops.asin)
arcsinh = alias("arcsinh", asinh)
arctan = alias("arctan", ops.atan)
arctan2 = alias("arctan2", ops.atan2)
arctanh = alias("arctanh", atanh)
clamp_ = in_place(clamp)
clip = alias("clip", clamp)
clip_ = alias("clip_", clamp_)
divide = alias("divide", div)
divide_ = alias("divide_", div_)
multiply = alias("multiply", ops.mul)
multiply_ = alias("multiply_", ops.mul_)
negative = alias("negative", ops.neg)
subtract = alias("subtract", sub)
subtract_ = alias("subtract_", sub_)
true_divide = alias("true_divide", ops.div)
true_divide_ = alias("true_divide_", ops.div_)
