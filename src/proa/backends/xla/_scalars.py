"""The rules' scalar programs and the casts between dtypes, printed on whole tensors."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

from proa.backends.xla._arrays import Array, apply, compare, divide, full, mapped, where
from proa.compiler._body import conversion, limits
from proa.rules.dtypes import DType, bool_, compute_dtype, float32, float64, int32, int64
from proa.rules.scalar import Instruction, ScalarProgram

# Instructions, and the libm functions of `rare`, that StableHLO spells otherwise.
_NAMES = {
    "sub": "subtract",
    "mul": "multiply",
    "neg": "negate",
    "quot": "divide",
    "rem": "remainder",
    "roundeven": "round_nearest_even",
    "shl": "shift_left",
    "lshr": "shift_right_logical",
    "ashr": "shift_right_arithmetic",
    "fmod": "remainder",
    "sin": "sine",
    "cos": "cosine",
}


def evaluate(
    program: ScalarProgram,
    inputs: Sequence[Array],
    on_fault: Callable[[Array], None] | None = None,
    *,
    exact: bool = False,
) -> Array:
    """With `exact`, the result has the bits that the CPU gives, for arguments of ordinary size."""
    values: dict[int, Array] = {}
    lines = program.instructions if exact else tuple(map(_always_rare, program.instructions))
    program = replace(program, instructions=lines)
    for position in program.needed_by([program.result, *program.positions("fault")]):
        line = lines[position]
        args = [values[arg] for arg in line.args]
        if line.op == "input":
            values[position] = inputs[line.immediate]
        elif line.op == "constant":
            values[position] = full(inputs[0].function, line.value, line.dtype)
        elif line.op == "fault":
            assert on_fault is not None
            on_fault(args[0])
        elif line.op == "fma":
            values[position] = (_fused if exact else _nearly_fused)(*args)
        else:
            values[position] = _instruction(line, args)
    return values[program.result]


def cast(array: Array, dtype: DType) -> Array:
    """As on the CPU. XLA's own conversion saturates, and rounds twice on the way to 16 bits."""
    source = array.dtype
    if source is dtype:
        return array
    if array.number in (0, 1) and dtype.is_floating_point:
        return full(array.function, array.number, dtype, array.shape)
    if compute_dtype(source) is not source and dtype is not float32:
        return cast(widened(array), dtype)
    if dtype is bool_:
        return array.differs(0)
    if compute_dtype(dtype) is not dtype and source.itemsize >= 4 and source is not float32:
        return bitcast(evaluate(conversion(source, dtype), [array]), dtype)
    if source.is_floating_point and not dtype.is_floating_point:
        return evaluate(conversion(source, dtype), [array]).expanded(array.shape)
    return _converted(array, dtype)


def widened(array: Array) -> Array:
    return cast(array, compute_dtype(array.dtype))


def bitcast(array: Array, dtype: DType) -> Array:
    return mapped("bitcast_convert", [array], dtype)


def _converted(array: Array, dtype: DType) -> Array:
    number, (lowest, highest) = array.number, limits(dtype)
    if number is not None and dtype in (float32, float64) and abs(number) < 2**53:
        return full(array.function, number, dtype, array.shape)
    result = mapped("convert", [array], dtype)
    if array.dtype.is_floating_point or dtype.is_floating_point:
        return result
    least, greatest = array.bounds or limits(array.dtype)
    return result.within(least, greatest) if lowest <= least and greatest <= highest else result


def _always_rare(line: Instruction) -> Instruction:
    """With no branch to skip it by, the slow way may as well serve every element."""
    return Instruction(line.function, line.dtype, line.args[2:]) if line.op == "rare" else line


def _instruction(line: Instruction, args: Sequence[Array]) -> Array:
    match line.op:
        case "eq" | "ne" | "lt" | "le":
            return compare(line.op.upper(), *args)
        case "select":
            return where(*args)
        case "div":
            return divide(*args)
        case "trunc":
            return where(args[0] < 0, apply("ceil", args[0]), apply("floor", args[0]))
        case "shl" | "lshr" | "ashr":
            return apply(_NAMES[line.op], args[0], line.immediate)
        case "bitcast":
            return bitcast(args[0], line.dtype)
        case "convert":
            return _converted(args[0], line.dtype)
        case "rare":
            return args[1]
    return apply(_NAMES.get(line.op, line.op), *args)


def _nearly_fused(a: Array, b: Array, c: Array) -> Array:
    """a * b + c, for which StableHLO has no op. Where the two cancel, no digit is lost."""
    if c.number is not None:  # a step of a polynomial
        return _product(a, b) + c
    product, lost = _exact_product(a, b)
    return (product + c) + where(lost.is_nan() | lost.equals(0), -0.0, lost)


def _fused(a: Array, b: Array, c: Array) -> Array:
    """a * b + c rounded once, by Boldo and Melquiond's method."""
    if a.dtype is float32:
        wide_a, wide_b, wide_c = (cast(x, float64) for x in (a, b, c))
        return cast(_sum_to_odd(_product(wide_a, wide_b), wide_c), float32)
    product, lost = _exact_product(a, b)
    rounded, error = _exact_sum(product, c)
    return rounded + _sum_to_odd(error, lost)


def _product(a: Array, b: Array) -> Array:
    """One that XLA is free to fuse with a sum."""
    return mapped("multiply", [a, b], a.dtype)


def _exact_product(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded product and its error, by Dekker's method."""
    product = a * b
    lost = apply("negate", product)
    for left, right in itertools.product(_halves(a), _halves(b)):
        lost = _product(left, right) + lost
    return product, lost


def _halves(x: Array) -> tuple[Array, Array]:
    """Two floats, each of half the precision, whose sum is `x`."""
    integer, unit = (int32, 1 << 12) if x.dtype is float32 else (int64, 1 << 27)
    high = bitcast((bitcast(x, integer) + unit // 2) & -unit, x.dtype)
    return high, x - high


def _exact_sum(a: Array, b: Array) -> tuple[Array, Array]:
    rounded = a + b
    share = rounded - a
    return rounded, (a - (rounded - share)) + (b - share)


def _sum_to_odd(a: Array, b: Array) -> Array:
    """The sum, or of its two neighbours the one whose last bit is set."""
    rounded, error = _exact_sum(a, b)
    bits = bitcast(rounded, int64)
    towards_zero = bits - ((bits ^ bitcast(error, int64)) >> 63)
    return where(error.equals(0), rounded, bitcast(towards_zero | 1, float64))
