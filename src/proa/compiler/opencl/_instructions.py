"""Prints the instructions of scalar programs as OpenCL C, on scalars or on vectors.

In a register a bool is what comparing ints gives: an int that is 0 or 1, or a vector of 0 or -1.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from proa.rules import dtypes
from proa.rules.dtypes import DType
from proa.rules.scalar import Instruction, ScalarProgram

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}
_WRAPPING = {"add": "+", "sub": "-", "mul": "*"}
_INFIX = _WRAPPING | {"div": "/", "quot": "/", "rem": "%", "and": "&", "or": "|", "xor": "^"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}
_BUILT_IN = {name: name for name in ("sqrt", "fma", "floor", "ceil", "trunc")}
_BUILT_IN |= {"abs": "fabs", "roundeven": "rint"}

# The first work-item to get there names its launch, and leaves three numbers for the message.
_STATUS = """\
#define STATUS volatile global int *status, int reporter
#define FAULT(a, b, c) do {{ if (atomic_cmpxchg(status, 0, reporter) == 0) {{ \\
    *(volatile global {0} *)(status + 2) = (a); *(volatile global {0} *)(status + 4) = (b); \\
    *(volatile global {0} *)(status + 6) = (c); }} }} while (0)
"""

_ROUNDED = """\
#define exact_divide(a, b) ((a) / (b))
#define exact_sqrt(a) sqrt(a)
"""
# A device may be some ulp off, and then 83 / 83 can round down to 0. One step of Newton's method
# makes the result exact wherever a float can hold it, unless the remainder underflows.
_REFINED = """\
#define REFINED(x, error) (fabs(error) > 0.0f && fabs(error) < INFINITY ? (x) + (error) : (x))
#define exact_divide(a, b) REFINED((a) / (b), fma(-((a) / (b)), b, a) / (b))
#define exact_sqrt(a) REFINED(sqrt(a), fma(-sqrt(a), sqrt(a), a) / (2.0f * sqrt(a)))
"""
_FLOAT32_MACROS = {"div": "exact_divide", "sqrt": "exact_sqrt"}


def prelude(*, float64: bool, int64: bool, rounds_division: bool) -> str:
    """What every program starts with."""
    doubles = "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n" * float64
    status = _STATUS.format("long" if int64 else "int")
    division = _ROUNDED if rounds_division else _REFINED
    return f"{doubles}#pragma OPENCL FP_CONTRACT OFF\n{status}{division}"


def c_type(dtype: DType, width: int = 1) -> str:
    """As in memory, where a bool is a uchar. A 16-bit float has none."""
    if dtype.is_floating_point:
        return _vector({4: "float", 8: "double"}[dtype.itemsize], width)
    return _vector("u" * (not dtype.is_signed) + _INTEGERS[dtype.itemsize], width)


def _vector(scalar: str, width: int) -> str:
    return f"{scalar}{width}" if width > 1 else scalar


def literal(line: Instruction) -> str:
    dtype, value = line.dtype, line.value
    if dtype.is_floating_point and math.isfinite(value):
        return f"({float(value).hex()}{'f' * (dtype is dtypes.float32)})"
    if dtype.is_floating_point or abs(value) >= 1 << 31:
        return f"as_{c_type(dtype)}({line.immediate:#x}U{'L' * (dtype.itemsize == 8)})"
    return f"({value})" if dtype is dtypes.int32 else f"(({c_type(dtype)}){value})"


class Code:
    """The lines of one function."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._depth = 1
        self._names = 0

    def line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    def let(self, type_: str, expression: str, stem: str = "v") -> str:
        self._names += 1
        self.line(f"{type_} {stem}{self._names} = {expression};")
        return f"{stem}{self._names}"

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(f"{head} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def __str__(self) -> str:
        return "\n".join(["{", *self._lines, "}\n"])


class Register(NamedTuple):
    name: str
    dtype: DType


class Printer:
    def __init__(self, code: Code, width: int) -> None:
        self.code = code
        self.width = width

    def type(self, dtype: DType) -> str:
        return c_type(dtypes.int32 if dtype is dtypes.bool_ else dtype, self.width)

    def let(self, dtype: DType, expression: str) -> Register:
        return Register(self.code.let(self.type(dtype), expression), dtype)

    def from_memory(self, expression: str, dtype: DType) -> Register:
        """Of an expression whose type is `c_type`."""
        if dtype is dtypes.bool_:
            expression = self._mask(f"{expression} != ({c_type(dtype, self.width)})(0)")
        return self.let(dtype, expression)

    def to_memory(self, value: Register) -> str:
        return self._converted(value, dtypes.uint8) if value.dtype is dtypes.bool_ else value.name

    def program(self, program: ScalarProgram, *inputs: Register) -> Register:
        values: list[Register] = []
        for line in program.instructions:
            if line.op == "input":
                values.append(inputs[line.immediate])
            else:
                values.append(self.instruction(line, [values[arg] for arg in line.args]))
        return values[program.result]

    def instruction(self, line: Instruction, args: Sequence[Register]) -> Register:
        if line.op == "constant":
            return Register(self._constant(line), line.dtype)
        if line.op == "fault":
            self.code.line(f"if ({self._any(args[0])}) FAULT({line.immediate}, 0, 0);")
            return args[0]
        if line.op == "rare":
            where, fast, *operands = args
            result = self.let(line.dtype, fast.name)
            exact = Register(f"{line.function}({', '.join(x.name for x in operands)})", line.dtype)
            with self.code.block(f"if ({self._any(where)})"):
                self.code.line(f"{result.name} = {self.select(where, exact, fast)};")
            return result
        return self.let(line.dtype, self._expression(line, args))

    def select(self, condition: Register, chosen: Register, otherwise: Register) -> str:
        mask, size = condition.name, chosen.dtype.itemsize
        if self.width > 1 and size != 4 and chosen.dtype is not dtypes.bool_:
            mask = f"convert_{_INTEGERS[size]}{self.width}({mask})"
        return f"{mask} ? {chosen.name} : {otherwise.name}"

    def _constant(self, line: Instruction) -> str:
        if line.dtype is dtypes.bool_:
            return f"(({self.type(line.dtype)})({-line.value if self.width > 1 else line.value}))"
        return f"(({self.type(line.dtype)}){literal(line)})" if self.width > 1 else literal(line)

    def _expression(self, line: Instruction, args: Sequence[Register]) -> str:
        op, dtype, names = line.op, line.dtype, [arg.name for arg in args]
        # Overflow of a signed type is undefined, unless C widens the operands first.
        unsigned = f"as_u{self.type(dtype)}"
        wraps = dtype.is_signed and not dtype.is_floating_point
        wraps = wraps and (self.width > 1 or dtype.itemsize >= 4)
        if op in _WRAPPING and wraps:
            left, right = (f"{unsigned}({name})" for name in names)
            return f"as_{self.type(dtype)}({left} {_WRAPPING[op]} {right})"
        if op in _FLOAT32_MACROS and dtype is dtypes.float32:
            return f"{_FLOAT32_MACROS[op]}({', '.join(names)})"
        if op in _INFIX:
            return f"{names[0]} {_INFIX[op]} {names[1]}"
        if op in _COMPARISONS:
            comparison = f"{names[0]} {_COMPARISONS[op]} {names[1]}"
            return comparison if args[0].dtype.itemsize == 4 else self._mask(comparison)
        if op in _BUILT_IN:
            return f"{_BUILT_IN[op]}({', '.join(names)})"
        match op:
            case "select":
                return self.select(*args)
            case "neg":
                return (
                    f"as_{self.type(dtype)}(-{unsigned}({names[0]}))" if wraps else f"-{names[0]}"
                )
            case "not":
                return f"!{names[0]}" if dtype is dtypes.bool_ else f"~{names[0]}"
            case "ashr":
                return f"{names[0]} >> {line.immediate}"
            case "shl" | "lshr":
                shifted = f"{unsigned}({names[0]}) {'<<' if op == 'shl' else '>>'} {line.immediate}"
                return f"as_{self.type(dtype)}({shifted})"
            case "bitcast":
                return f"as_{self.type(dtype)}({names[0]})"
            case "convert":
                return self._converted(args[0], dtype)
        raise AssertionError(f"there is no OpenCL form of {op}")

    def _converted(self, value: Register, dtype: DType) -> str:
        if self.width == 1:
            return f"({c_type(dtype)}){value.name}"
        return f"convert_{self.type(dtype)}({'-' * (value.dtype is dtypes.bool_)}{value.name})"

    def _mask(self, comparison: str) -> str:
        return f"convert_int{self.width}({comparison})" if self.width > 1 else comparison

    def _any(self, condition: Register) -> str:
        return f"any({condition.name})" if self.width > 1 else condition.name


def function(name: str, program: ScalarProgram, width: int = 1) -> str:
    """A definition whose parameters and result are of their `c_type`."""
    if program.positions("fault"):
        raise ValueError(f"{name} may fault, which only a kernel can report")
    printer = Printer(Code(), width)
    inputs = [printer.from_memory(f"x{i}", dtype) for i, dtype in enumerate(program.inputs)]
    printer.code.line(f"return {printer.to_memory(printer.program(program, *inputs))};")
    parameters = ", ".join(f"{c_type(d, width)} x{i}" for i, d in enumerate(program.inputs))
    return f"{c_type(program.dtype, width)} {name}({parameters}) {printer.code}"
