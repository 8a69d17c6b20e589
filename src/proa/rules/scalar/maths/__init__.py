"""The functions that a rule's `scalar:` may call.

The float ones are within 4 ulp over the whole range of float32 and float64, and treat denormals,
signed zeros, infinities and NaN as C does.
"""

from ..tracer import where
from .arithmetic import (
    abs,
    ceil,
    floor,
    floor_divide,
    fmod,
    is_infinite,
    maximum,
    minimum,
    remainder,
    round,
    sign,
    sqrt,
    trunc,
    trunc_divide,
)
from .error_function import erf, erfc, erfinv
from .exponential import cosh, exp, expm1, sinh, tanh
from .logarithm import log, log1p, log2, log10
from .power import pow
from .trigonometric import acos, asin, atan, atan2, cos, sin, tan

__all__ = [
    "abs", "acos", "asin", "atan", "atan2", "ceil", "cos", "cosh", "erf", "erfc", "erfinv", "exp",
    "expm1", "floor", "floor_divide", "fmod", "is_infinite", "log", "log1p", "log2", "log10",
    "maximum", "minimum", "pow", "remainder", "round", "sign", "sin", "sinh", "sqrt", "tan", "tanh",
    "trunc", "trunc_divide", "where",
]  # fmt: skip
