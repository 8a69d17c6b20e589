"""Arithmetic, comparisons and logic. The operands come promoted."""

from __future__ import annotations

from proa.ir import OpDesc, Value, literal, ops
from proa.onnx._export.control import counted_loop
from proa.onnx._export.graph import Graph, form
from proa.rules.dtypes import bool_, float32

_ALIKE = {
    "add": "Add",
    "sub": "Sub",
    "mul": "Mul",
    "div": "Div",
    "neg": "Neg",
    "abs": "Abs",
    "maximum": "Max",
    "minimum": "Min",
    "clamp_min": "Max",
    "clamp_max": "Min",
    "reciprocal": "Reciprocal",
    "bitwise_and": "BitwiseAnd",
    "bitwise_or": "BitwiseOr",
    "bitwise_xor": "BitwiseXor",
    "bitwise_not": "BitwiseNot",
}
_LOGIC = {
    **dict.fromkeys(("add", "maximum", "bitwise_or", "logical_or"), "Or"),
    **dict.fromkeys(("mul", "minimum", "bitwise_and", "logical_and"), "And"),
    **dict.fromkeys(("bitwise_xor", "logical_xor"), "Xor"),
    **dict.fromkeys(("bitwise_not", "logical_not"), "Not"),
}
_COMPARISONS = {
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
}
_ROUNDINGS = {"floor": "Floor", "ceil": "Ceil", "round": "Round"}


@form(*_ALIKE, *_LOGIC)
def alike(g: Graph, op: OpDesc, *operands: Value) -> Value:
    (out,) = op.outputs
    if out.dtype is bool_ and op.type in _LOGIC:
        return g.node(_LOGIC[op.type], [g.cast(x, bool_) for x in operands], out)
    return g.apply(_ALIKE[op.type], *operands, like=out)


@form(*_COMPARISONS)
def comparison(g: Graph, op: OpDesc, *operands: Value) -> Value:
    return g.node(_COMPARISONS[op.type], list(map(g.widened, operands)), op.outputs[0])


@form("ne")
def not_equal(g: Graph, op: OpDesc, input: Value, other: Value) -> Value:
    return ops.logical_not(ops.eq(input, other))


@form("isnan", "isinf")
def classify(g: Graph, op: OpDesc, input: Value) -> Value:
    if not input.dtype.is_floating_point:
        return ops.full(input.shape, False, bool_)
    return g.node("IsNaN" if op.type == "isnan" else "IsInf", [input], op.outputs[0])


@form("where")
def where(g: Graph, op: OpDesc, condition: Value, input: Value, other: Value) -> Value:
    input, other = g.widened(input), g.widened(other)
    return g.node("Where", [condition, input, other], Value(op.outputs[0].shape, input.dtype))


@form("sign")
def sign(g: Graph, op: OpDesc, input: Value) -> Value:
    if not input.dtype.is_floating_point:
        return g.apply("Sign", input)
    return ops.where(ops.isnan(input), 0, g.apply("Sign", input))


@form(*_ROUNDINGS, "trunc")
def rounding(g: Graph, op: OpDesc, input: Value) -> Value:
    if not input.dtype.is_floating_point:
        return input
    if op.type == "trunc":
        return ops.where(ops.ge(input, 0), ops.floor(input), ops.ceil(input))
    return g.apply(_ROUNDINGS[op.type], input)


@form("trunc_divide")
def trunc_divide(g: Graph, op: OpDesc, input: Value, other: Value) -> Value:
    (out,) = op.outputs
    if out.dtype.is_floating_point:
        return ops.trunc(ops.div(input, other))
    if isinstance(other.number, int) and other.number > 0:
        return g.apply("Div", input, other, like=out)
    # The processor traps on 0, and on -1 under the lowest integer.
    input, other = g.widened(input), g.widened(other)
    other = ops.checked(other, ops.ne(other, 0), "integer division by zero")
    negates = ops.eq(other, -1)
    safe = ops.where(negates, 1, other)
    return ops.where(
        negates, ops.neg(input), g.apply("Div", input, safe, like=Value(out.shape, safe.dtype))
    )


@form("fmod")
def fmod(g: Graph, op: OpDesc, input: Value, other: Value) -> Value:
    if input.dtype.is_floating_point:
        return g.apply("Mod", input, other, like=op.outputs[0], fmod=1)
    return ops.sub(input, ops.mul(ops.trunc_divide(input, other), other))


def _opposes(rest: Value, divisor: Value) -> Value:
    return ops.logical_and(ops.ne(rest, 0), ops.logical_xor(ops.lt(rest, 0), ops.lt(divisor, 0)))


@form("remainder")
def remainder(g: Graph, op: OpDesc, input: Value, other: Value) -> Value:
    rest = ops.fmod(input, other)
    return ops.where(_opposes(rest, other), ops.add(rest, other), rest)


@form("floor_divide")
def floor_divide(g: Graph, op: OpDesc, input: Value, other: Value) -> Value:
    rest = ops.fmod(input, other)
    borrow = ops.cast(_opposes(rest, other), input.dtype)
    if not input.dtype.is_floating_point:
        return ops.sub(ops.trunc_divide(input, other), borrow)
    whole = ops.round(ops.sub(ops.div(ops.sub(input, rest), other), borrow))
    return ops.where(ops.ne(other, 0), whole, ops.div(input, other))


@form("pow_tensor")
def power(g: Graph, op: OpDesc, input: Value, exponent: Value) -> Value:
    (out,) = op.outputs
    if out.dtype.is_floating_point:
        return g.apply("Pow", input, exponent, like=out)
    # ONNX Runtime's Pow would round integers through float64, so this squares and multiplies.
    input, exponent = g.widened(input), g.widened(exponent)

    def step(_: Value, total: Value, base: Value, rest: Value) -> list[Value]:
        product = ops.where(ops.ne(ops.fmod(rest, 2), 0), ops.mul(total, base), total)
        return [product, ops.mul(base, base), ops.trunc_divide(rest, 2)]

    bits = exponent.number.bit_length() if isinstance(exponent.number, int) else 64
    starts = [ops.full(out.shape, 1, input.dtype), input, exponent]
    total = counted_loop(g, bits, starts, step)[0]
    return ops.where(ops.logical_and(ops.lt(exponent, 0), ops.ne(ops.abs(input), 1)), 0, total)


@form("relu", "sigmoid")
def activation(g: Graph, op: OpDesc, input: Value) -> Value | None:
    return g.apply(op.type.title(), input) if input.dtype.is_floating_point else None


@form("leaky_relu", "elu")
def sloped(g: Graph, op: OpDesc, input: Value, alpha: float) -> Value | None:
    name = "Elu" if op.type == "elu" else "LeakyRelu"
    return g.apply(name, input, alpha=alpha) if input.dtype is float32 else None


@form("gelu", "gelu_tanh")
def gelu(g: Graph, op: OpDesc, input: Value) -> Value | None:
    if input.dtype is not float32:
        return None
    if g.has("Gelu"):
        return g.apply("Gelu", input, approximate="none" if op.type == "gelu" else "tanh")
    if op.type == "gelu_tanh":
        return None
    # As runtimes recognise it.
    gate = ops.add(ops.erf(ops.div(input, literal(2**0.5))), 1)
    return ops.mul(ops.mul(input, gate), 0.5)
