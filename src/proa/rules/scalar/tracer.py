"""Records a Python function of numbers as a `ScalarProgram`.

A program is typed, straight-line and free of repeated or unused instructions. Its dtypes are bool,
the integers, float32 and float64. These are all the instructions; unless a line says otherwise,
the arguments have the result's dtype.

    input                   operand number `immediate`; an unused operand has no instruction
    constant                `immediate` holds its bits, and `value` gives the number
    add sub mul neg         floats and integers; integers wrap
    div sqrt abs            floats
    fma(a, b, c)            floats: a * b + c, rounded once
    floor ceil trunc        floats
    roundeven               floats: to the nearest integer, and halves to the even one
    quot rem                integers: division towards zero, and its remainder; the divisor is
                            never 0, and never -1 where the dtype is signed
    eq ne lt le             bool from two floats or two integers, of which only uint8 is unsigned;
                            with a NaN, `ne` is true and the others are false
    select(c, a, b)         a where the bool c holds, otherwise b; a and b are never bool
    and or xor not          integers and bools
    shl lshr ashr           int32 and int64, shifted by `immediate` bits, fewer than the width:
                            left, right with zeros, right with the sign
    bitcast                 between a float and the integer of its size
    convert                 bool to 0 or 1; integer to integer, wrapping; integer or float to the
                            nearest float. Never to bool, and never from a float to an integer.
    fault(c)                where the bool c holds, ORs `immediate`, a `Fault`, into the kernel's
                            status word; nothing uses its result
    rare(c, fast, *args)    libm's `function`(*args) where the bool c holds, otherwise `fast`.
                            `function` is the name for doubles; float32 calls the one with an "f"
                            appended. c is almost never true, so it is worth a branch.

Float instructions round as IEEE 754 says, and keep denormals. A printer must not contract or
reassociate them: then all printers give the same bits, but for the sign and payload of a NaN.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from ..dtypes import DType, bool_, compute_dtype
from .program import Fault, Instruction, ScalarProgram, constant

Operand: TypeAlias = "Value | float"

_ON_BOOLS = {"add": "or", "mul": "and"}
_FLOAT_ONLY = frozenset({"div", "sqrt", "abs", "fma", "floor", "ceil", "trunc", "roundeven"})
_BITWISE = frozenset({"and", "or", "xor", "not"})
_INTEGER_ONLY = frozenset({"quot", "rem", "shl", "lshr", "ashr"})


class _Recording:
    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype  # taken by Python numbers that meet no traced value
        self.positions: dict[Instruction, int] = {}

    def add(self, instruction: Instruction) -> Value:
        position = self.positions.setdefault(instruction, len(self.positions))
        return Value(self, position, instruction.dtype)

    def lift(self, operand: Operand, dtype: DType) -> Value:
        if isinstance(operand, Value):
            return operand.convert(dtype)
        return self.add(constant(operand, dtype))


class Value:
    """A number whose arithmetic is recorded. Python numbers take its dtype."""

    __slots__ = ("_position", "_recording", "dtype")

    def __init__(self, recording: _Recording, position: int, dtype: DType) -> None:
        self._recording = recording
        self._position = position
        self.dtype = dtype

    def constant(self, number: float) -> Value:
        """`number` in this value's dtype."""
        return self._recording.lift(number, self.dtype)

    def convert(self, dtype: DType) -> Value:
        if dtype is self.dtype:
            return self
        if dtype is bool_:
            return self != 0
        if self.dtype.is_floating_point and not dtype.is_floating_point:
            raise TypeError(f"convert: {self.dtype} to {dtype} is not defined for every value")
        return _record("convert", dtype, [self])

    def bitcast(self, dtype: DType) -> Value:
        if dtype.itemsize != self.dtype.itemsize:
            raise TypeError(f"bitcast: {self.dtype} and {dtype} differ in size")
        return _record("bitcast", dtype, [self])

    def __bool__(self) -> bool:
        raise TypeError("a traced value has no truth value: use where, & and |")

    def __add__(self, other: Operand) -> Value:
        return apply("add", self, other)

    def __radd__(self, other: float) -> Value:
        return apply("add", other, self)

    def __sub__(self, other: Operand) -> Value:
        return apply("sub", self, other)

    def __rsub__(self, other: float) -> Value:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return apply("mul", self, other)

    def __rmul__(self, other: float) -> Value:
        return apply("mul", other, self)

    def __truediv__(self, other: Operand) -> Value:
        return apply("div", self, other)

    def __rtruediv__(self, other: float) -> Value:
        return apply("div", other, self)

    def __neg__(self) -> Value:
        return apply("neg", self)

    def __and__(self, other: Operand) -> Value:
        return apply("and", self, other)

    def __or__(self, other: Operand) -> Value:
        return apply("or", self, other)

    def __xor__(self, other: Operand) -> Value:
        return apply("xor", self, other)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def __invert__(self) -> Value:
        return apply("not", self)

    def __lshift__(self, distance: int) -> Value:
        return apply("shl", self, immediate=distance)

    def __rshift__(self, distance: int) -> Value:
        return apply("ashr", self, immediate=distance)

    def logical_shift_right(self, distance: int) -> Value:
        return apply("lshr", self, immediate=distance)

    def __eq__(self, other: Operand) -> Value:  # type: ignore[override]
        return _compare("eq", self, other)

    def __ne__(self, other: Operand) -> Value:  # type: ignore[override]
        return _compare("ne", self, other)

    def __lt__(self, other: Operand) -> Value:
        return _compare("lt", self, other)

    def __le__(self, other: Operand) -> Value:
        return _compare("le", self, other)

    def __gt__(self, other: Operand) -> Value:
        return _compare("lt", other, self)

    def __ge__(self, other: Operand) -> Value:
        return _compare("le", other, self)


def trace(function: Callable[..., Operand], dtypes: Sequence[DType]) -> ScalarProgram:
    """Records `function`, which takes one value of each of `dtypes`."""
    for dtype in dtypes:
        if compute_dtype(dtype) is not dtype:
            raise TypeError(f"trace: {dtype} is only stored; compute in {compute_dtype(dtype)}")
    recording = _Recording(max(dtypes))
    inputs = [recording.add(Instruction("input", d, immediate=i)) for i, d in enumerate(dtypes)]
    result = function(*inputs)
    if not isinstance(result, Value):
        result = recording.lift(result, recording.dtype)
    return ScalarProgram(tuple(dtypes), tuple(recording.positions), result._position).pruned()


def promote(*operands: Operand) -> list[Value]:
    """The operands in one dtype: that of the traced ones, among which a bool gives way."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    if not values:
        raise TypeError(f"one operand must be traced, but all are numbers: {operands}")
    dtypes = sorted({value.dtype for value in values} - {bool_})
    if len(dtypes) > 1:
        raise TypeError(f"operands must have one dtype, but have {dtypes}")
    dtype = dtypes[0] if dtypes else bool_
    return [values[0]._recording.lift(operand, dtype) for operand in operands]


def apply(op: str, *operands: Operand, immediate: int = 0) -> Value:
    """Records an instruction whose arguments and result have one dtype."""
    values = promote(*operands)
    dtype = values[0].dtype
    if dtype is bool_:
        op = _ON_BOOLS.get(op, op)
        defined = op in _BITWISE
    elif dtype.is_floating_point:
        defined = op not in _BITWISE and op not in _INTEGER_ONLY
    else:
        defined = op not in _FLOAT_ONLY
    if not defined:
        raise TypeError(f"{op} is not defined for {dtype}")
    return _record(op, dtype, values, immediate)


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    """`a * b + c`, rounded once."""
    return apply("fma", a, b, c)


def where(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    if condition.dtype is not bool_:
        raise TypeError(f"where: the condition must be bool, but is {condition.dtype}")
    if not isinstance(chosen, Value) and not isinstance(otherwise, Value):
        chosen = condition._recording.lift(chosen, condition._recording.dtype)
    a, b = promote(chosen, otherwise)
    if a.dtype is bool_:
        return (condition & a) | (~condition & b)
    return _record("select", a.dtype, [condition, a, b])


def fault(condition: Value, kind: Fault) -> None:
    """Makes the kernel raise an exception if `condition` holds for any element."""
    _record("fault", bool_, [condition], int(kind))


def rare(condition: Value, function: str, args: Sequence[Value], fast: Value) -> Value:
    """libm's `function` of `args` where `condition` holds, and `fast` elsewhere."""
    return _record("rare", fast.dtype, [condition, fast, *args], function=function)


def _compare(op: str, left: Operand, right: Operand) -> Value:
    a, b = promote(left, right)
    if a._position == b._position and not a.dtype.is_floating_point:
        return a._recording.lift(op in ("eq", "le"), bool_)
    if a.dtype is bool_:
        return {"eq": ~(a ^ b), "ne": a ^ b, "lt": ~a & b, "le": ~a | b}[op]
    return _record(op, bool_, [a, b])


def _record(
    op: str, dtype: DType, args: Sequence[Value], immediate: int = 0, function: str = ""
) -> Value:
    positions = tuple(arg._position for arg in args)
    return args[0]._recording.add(Instruction(op, dtype, positions, immediate, function))
