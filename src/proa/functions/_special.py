"""Special functions, and the less common elementwise ones."""

from __future__ import annotations

import math
from collections.abc import Callable

from proa import _C_ops as ops
from proa._C import Tensor
from proa.functions._arguments import Operand, as_float, cast_to, check_float, first_of, widened
from proa.functions._arithmetic import clamp, in_place
from proa.functions._calls import alias, library_function
from proa.functions._reductions import root

__all__ = [
    "angle",
    "conj",
    "copysign",
    "deg2rad",
    "digamma",
    "exp2",
    "fmax",
    "fmin",
    "frac",
    "heaviside",
    "hypot",
    "is_complex",
    "isneginf",
    "isposinf",
    "lgamma",
    "logaddexp",
    "logaddexp2",
    "logit",
    "mvlgamma",
    "polygamma",
    "rad2deg",
    "real",
    "sgn",
    "signbit",
    "sinc",
    "xlogy",
]

# Below this angle, sinc is its Taylor series: the derivatives of a quotient would cancel.
_SMALL_ANGLE = 0.5
_SINC_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in range(10)]


def _floats(first: Operand, second: Operand) -> tuple[Tensor, Tensor]:
    return as_float(first_of(first, second)), as_float(first_of(second, first))


@library_function
def lgamma(input: Tensor) -> Tensor:
    """The logarithm of the gamma function's absolute value."""
    return ops.log_gamma(as_float(input))


@library_function
def digamma(input: Tensor) -> Tensor:
    """The derivative of `lgamma`."""
    return ops.log_gamma(as_float(input), 1)


@library_function
def polygamma(n: int, input: Tensor) -> Tensor:
    """The `n`-th derivative of `digamma`."""
    if n < 0:
        raise ValueError(f"n must not be negative, but is {n}")
    return ops.log_gamma(as_float(input), n + 1)


def _polygamma_of(input: Tensor, n: int) -> Tensor:
    """The `n`-th derivative of `digamma`."""
    return polygamma(n, input)


@library_function
def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The logarithm of the gamma function of `p` dimensions."""
    if p < 1:
        raise ValueError(f"p must be at least 1, but is {p}")
    input = as_float(input)
    terms = lgamma(ops.unsqueeze(input, -1) - ops.cast(ops.iota(p), input.dtype) / 2)
    return ops.sum(terms, -1) + p * (p - 1) / 4 * math.log(math.pi)


@library_function
def ndtr(input: Tensor) -> Tensor:
    """The standard normal distribution's probability of a draw below each element."""
    return ops.erfc(input * -math.sqrt(0.5)) * 0.5


@library_function
def exp2(input: Tensor) -> Tensor:
    """2 to the power of each element."""
    return ops.pow(2.0, as_float(input))


@library_function
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """The inverse of `sigmoid`, after clamping to [eps, 1 - eps] if `eps` is given."""
    input = as_float(input)
    p = widened(input) if eps is None else clamp(widened(input), eps, 1 - eps)
    # Near one half, the odds are too close to 1 for `log`.
    is_central = p > 0.25
    near = ops.log1p(ops.where(is_central, (2 * p - 1) / (1 - p), 0))
    far = ops.log(ops.where(is_central, 1, p / (1 - p)))
    return cast_to(ops.where(is_central, near, far), input.dtype)


@library_function
def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    """`log(exp(input) + exp(other))`, without overflow."""
    a, b = _floats(input, other)
    # Not maximum and minimum, whose ties would lose the second derivative.
    high, low = ops.where(a < b, b, a), ops.where(a < b, a, b)
    return high + ops.log1p(ops.exp(ops.where(ops.isinf(a) & (a == b), 0, low - high)))


@library_function
def logaddexp2(input: Tensor, other: Tensor) -> Tensor:
    """`log2(exp2(input) + exp2(other))`, without overflow."""
    return logaddexp(input * math.log(2), other * math.log(2)) / math.log(2)


def _times_logarithm(x: Tensor, y: Tensor, logarithm: Callable[[Tensor], Tensor]) -> Tensor:
    vanishes = (x == 0) & (y == y) & ~ops.isfinite(logarithm(ops.detach(y)))
    return ops.where(vanishes, 0, x * logarithm(ops.where(vanishes, 1, y)))


@library_function
def xlogy(input: Operand, other: Operand) -> Tensor:
    """`input * log(other)`, but 0 where `input` is 0 and `other` is not NaN."""
    return _times_logarithm(*_floats(input, other), ops.log)


@library_function
def xlog1py(input: Operand, other: Operand) -> Tensor:
    """`input * log1p(other)`, but 0 where `input` is 0 and `other` is not NaN."""
    return _times_logarithm(*_floats(input, other), ops.log1p)


@library_function
def entr(input: Tensor) -> Tensor:
    """`-input * log(input)`; 0 at 0, and minus infinity below."""
    return ops.where(input < 0, -math.inf, -xlogy(input, input))


@library_function
def sinc(input: Tensor) -> Tensor:
    """`sin(pi * input) / (pi * input)`, and 1 at 0."""
    input = as_float(input)
    x = widened(input)
    is_small = ops.abs(x) < _SMALL_ANGLE / math.pi
    square = ops.square(ops.where(is_small, x, 0) * math.pi)
    series = square * _SINC_SERIES[-1]
    for coefficient in _SINC_SERIES[-2:0:-1]:
        series = square * (series + coefficient)
    # Whole half-turns are taken out exactly, before pi rounds them.
    turns = ops.round(ops.detach(x))
    sine = ops.sin((x - turns) * math.pi) * (1 - 2 * (turns % 2))
    quotient = sine / math.pi / ops.where(is_small, 1, x)
    return cast_to(ops.where(is_small, series + 1, quotient), input.dtype)


@library_function
def hypot(input: Tensor, other: Tensor) -> Tensor:
    """`sqrt(input**2 + other**2)`, without overflow. At the origin its gradient is 0."""
    a, b = _floats(input, other)
    x, y = widened(a), widened(b)
    largest = ops.maximum(ops.abs(ops.detach(x)), ops.abs(ops.detach(y)))
    scale = ops.where(ops.isfinite(largest) & (largest != 0), largest, 1)
    length = scale * root(ops.square(x / scale) + ops.square(y / scale), 2)
    return cast_to(ops.where(ops.isinf(x) | ops.isinf(y), math.inf, length), a.dtype)


@library_function
def signbit(input: Tensor) -> Tensor:
    """Whether each element is negative or -0.0. A NaN counts as positive."""
    return (input < 0) | (1 / ops.detach(input) < 0)


@library_function
def copysign(input: Tensor, other: Operand) -> Tensor:
    """The size of `input` with the sign of `other`."""
    a, b = _floats(input, other)
    return ops.where(signbit(b), -ops.abs(a), ops.abs(a))


@library_function
def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """0 below zero, `values` at zero, and 1 above."""
    return ops.where(input == 0, values, ops.cast(input > 0, input.dtype))


@library_function
def frac(input: Tensor) -> Tensor:
    """What is left of each element after `trunc`."""
    check_float("input", input.dtype)
    return input - ops.trunc(input)


@library_function
def deg2rad(input: Tensor) -> Tensor:
    """Degrees as radians."""
    return ops.mul(input, math.pi / 180)


@library_function
def rad2deg(input: Tensor) -> Tensor:
    """Radians as degrees."""
    return ops.mul(input, 180 / math.pi)


@library_function
def fmax(input: Tensor, other: Tensor) -> Tensor:
    """The larger of each pair, where any number beats NaN."""
    return ops.where((input >= other) | ops.isnan(other), input, other)


@library_function
def fmin(input: Tensor, other: Tensor) -> Tensor:
    """The smaller of each pair, where any number beats NaN."""
    return ops.where((input <= other) | ops.isnan(other), input, other)


@library_function
def isposinf(input: Tensor) -> Tensor:
    """Whether each element is plus infinity."""
    return ops.isinf(input) & (input > 0)


@library_function
def isneginf(input: Tensor) -> Tensor:
    """Whether each element is minus infinity."""
    return ops.isinf(input) & (input < 0)


@library_function
def angle(input: Tensor) -> Tensor:
    """The angle of each number in the complex plane: pi if it is negative, and otherwise 0."""
    input = as_float(input)
    return ops.where(ops.isnan(input), input, ops.cast(input < 0, input.dtype) * math.pi)


@library_function
def real(input: Tensor) -> Tensor:
    """The tensor itself, since none is complex."""
    return cast_to(input, input.dtype)


@library_function
def is_complex(input: Tensor) -> bool:
    """No tensor is."""
    return False


conj = alias("conj", real)
polygamma_method = alias("polygamma", _polygamma_of)
sgn = alias("sgn", ops.sign)
copysign_ = in_place(copysign)
digamma_ = in_place(digamma)
exp2_ = in_place(exp2)
frac_ = in_place(frac)
lgamma_ = in_place(lgamma)
logit_ = in_place(logit)
xlogy_ = in_place(xlogy)
