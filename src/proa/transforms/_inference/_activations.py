"""GELU, SiLU, softmax and clamps, as they are spelled in simpler ops."""

from __future__ import annotations

import math

from proa.ir import OpDesc, Value, literal, ops
from proa.transforms._inference._matching import Matcher, Pattern, is_close
from proa.transforms._patterns import Selector, made_by

_SLOPE = math.sqrt(2 / math.pi)
# By the function in `x / 2 * (1 + function(polynomial(x)))`: the op, and the terms by degree.
_GELUS = {
    "erf": (ops.gelu, {1.0: math.sqrt(0.5)}),
    "tanh": (ops.gelu_tanh, {1.0: _SLOPE, 3.0: 0.044715 * _SLOPE}),
}


def _polynomial(value: Value, x: Value, match: Matcher, depth: int = 2) -> dict[float, float]:
    """The coefficients by degree in `x`. It is empty if `value` is no simple polynomial."""
    if value is x:
        return {1: 1}
    if addition := made_by(value, "add"):
        left, right = (
            _polynomial(y, x, match, depth - 1) if depth else {} for y in addition.operands
        )
        return left | right if left and right and left.keys().isdisjoint(right) else {}
    coefficient, powers = match.factors(value)
    degree = powers.pop(x, 0)
    if not powers:
        return {degree: coefficient}
    if list(powers.values()) != [1] or value in powers or not depth:
        return {}
    inner = _polynomial(next(iter(powers)), x, match, depth)
    return {degree + own: coefficient * term for own, term in inner.items()}


def _gated(op: OpDesc, match: Matcher, coefficient: float) -> list[tuple[Value, Value, float]]:
    """Each way to read the op as `coefficient * x * gate ** power`."""
    product = match.factors(op.outputs[0])
    if product.coefficient != coefficient or len(product.powers) != 2:
        return []
    pairs = product.powers.items()
    return [(x, gate, p) for x in product.with_power(1) for gate, p in pairs if gate is not x]


def _one_plus(value: Value, match: Matcher, *types: str) -> OpDesc | None:
    terms = match.beside_number(match.sole(value, "add"))
    return match.sole(terms[0], *types) if terms and terms[1] == 1 else None


def _gelu(op: OpDesc, match: Matcher) -> Value | None:
    for x, gate, power in _gated(op, match, 0.5):
        if power == 1 and (curve := _one_plus(gate, match, *_GELUS)):
            make, exact = _GELUS[curve.type]
            found = _polynomial(curve.operands[0], x, match)
            if found.keys() == exact.keys() and all(
                is_close(found[degree], exact[degree], x.dtype) for degree in exact
            ):
                return make(x)
    return None


def _silu(op: OpDesc, match: Matcher) -> Value | None:
    for x, gate, power in _gated(op, match, 1):
        if power == 1 and (sigmoid := match.sole(gate, "sigmoid")) and sigmoid.inputs[0] is x:
            return ops.silu(x)
        decay = _one_plus(gate, match, "exp") if power == -1 else None
        if decay and _polynomial(decay.operands[0], x, match) == {1: -1}:
            return ops.silu(x)
    return None


def _along_one_dim(reduction: OpDesc | None, source: Value) -> int | None:
    if reduction is None or reduction.inputs[0] is not source or not reduction.descriptor.keepdim:
        return None
    dims: tuple[int, ...] = reduction.descriptor.dim
    return dims[0] if len(dims) == 1 else None


def _softmax(op: OpDesc, match: Matcher) -> Value | None:
    """Only with the largest element taken off: without that, the two overflow differently."""
    for weights, total, power in _gated(op, match, 1):
        dim, exp = _along_one_dim(match.sole(total, "sum"), weights), made_by(weights, "exp")
        if power != -1 or dim is None or exp is None:
            continue
        if shifted := match.sole(exp.operands[0], "sub"):
            x, highest = shifted.operands
            if _along_one_dim(match.sole(highest, "amax", "peak"), x) == dim:
                return ops.softmax(x, dim) if x.dtype is weights.dtype else None
    return None


def _bound(op: OpDesc | None, match: Matcher, *tests: str) -> tuple[Value, float] | None:
    """The x and the bound of `where(test(x, bound), bound, ...)`."""
    test = op and match.sole(op.operands[0], *tests)
    if op is None or test is None or test.operands[0].type != op.outputs[0].type:
        return None
    bound = match.number(test.operands[1])
    is_chosen = bound is not None and bound == match.number(op.operands[1])
    return (test.operands[0], bound) if bound is not None and is_chosen else None


def _hardtanh(op: OpDesc, match: Matcher) -> Value | None:
    inner = match.sole(op.operands[2], "where")
    floor, ceiling = _bound(op, match, "le", "lt"), _bound(inner, match, "ge", "gt")
    if inner is None or floor is None or ceiling is None:
        return None
    (x, low), high = floor, ceiling[1]
    if not (x is ceiling[0] is inner.inputs[2] and low <= high):
        return None
    return ops.clamp_max(ops.clamp_min(x, literal(low)), literal(high))


PATTERNS: list[tuple[Selector, Pattern]] = [
    *[(product, pattern) for product in ("mul", "div") for pattern in (_gelu, _silu, _softmax)],
    ("where", _hardtanh),
]
