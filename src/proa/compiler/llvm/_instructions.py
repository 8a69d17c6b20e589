"""Prints the instructions of scalar programs as operations on vectors."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import NamedTuple

from proa.compiler.llvm._function import Function, element_type, mangled, vector_type
from proa.rules import dtypes
from proa.rules.dtypes import DType
from proa.rules.scalar import Instruction, ScalarProgram

# For floats, signed integers and the rest.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "", ""),
    "quot": ("", "sdiv", "udiv"),
    "rem": ("", "srem", "urem"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
}
_INTRINSICS = {name: name for name in ("sqrt", "fma", "floor", "ceil", "trunc")}
_INTRINSICS |= {"abs": "fabs", "roundeven": "rint"}  # not every libm has roundeven


class Vector(NamedTuple):
    name: str
    dtype: DType


def constant_vector(line: Instruction) -> Vector:
    if line.dtype.is_floating_point:
        number = "0x" + struct.pack(">d", line.value).hex()
    else:
        number = str(line.value)
    return Vector(f"splat ({element_type(line.dtype)} {number})", line.dtype)


class VectorPrinter:
    def __init__(self, function: Function, width: int) -> None:
        self.function = function
        self.width = width
        self.types = {dtype: vector_type(dtype, width) for dtype in dtypes.ALL}

    def program(self, program: ScalarProgram, *inputs: Vector) -> Vector:
        values: list[Vector] = []
        for line in program.instructions:
            if line.op == "input":
                values.append(inputs[line.immediate])
            else:
                values.append(self.instruction(line, [values[arg] for arg in line.args]))
        return values[program.result]

    def instruction(self, line: Instruction, args: Sequence[Vector]) -> Vector:
        if line.op == "constant":
            return constant_vector(line)
        return Vector(self._operation(line, args), line.dtype)

    def typed(self, value: Vector) -> str:
        return f"{self.types[value.dtype]} {value.name}"

    def select(self, condition: Vector, chosen: Vector, otherwise: Vector) -> Vector:
        operands = ", ".join(map(self.typed, (condition, chosen, otherwise)))
        return Vector(self.function.let(f"select {operands}"), chosen.dtype)

    def _operation(self, line: Instruction, args: Sequence[Vector]) -> str:
        op, first, let = line.op, args[0], self.function.let
        type_ = self.types[line.dtype]
        if op in _BINARY:
            kind = 0 if first.dtype.is_floating_point else 1 if first.dtype.is_signed else 2
            return let(f"{_BINARY[op][kind]} {self.typed(first)}, {args[1].name}")
        if op in _INTRINSICS:
            name = f"llvm.{_INTRINSICS[op]}.{mangled(line.dtype, self.width)}"
            return self.function.call(type_, name, *[(type_, arg.name) for arg in args])
        element = element_type(line.dtype)
        match op:
            case "select":
                return self.select(*args).name
            case "neg" if line.dtype.is_floating_point:
                return let(f"fneg {self.typed(first)}")
            case "neg":
                return let(f"sub {type_} zeroinitializer, {first.name}")
            case "not":
                return let(f"xor {self.typed(first)}, splat ({element} -1)")
            case "shl" | "lshr" | "ashr":
                return let(f"{op} {self.typed(first)}, splat ({element} {line.immediate})")
            case "bitcast":
                return let(f"bitcast {self.typed(first)} to {type_}")
            case "convert":
                return let(f"{_conversion(first.dtype, line.dtype)} {self.typed(first)} to {type_}")
            case "fault":
                with self.function.when(self._any(first), rare=True):
                    self.function.run(f"store i32 {line.immediate}, ptr %status")
                return ""
            case "rare":
                return self._rare(line, first, args[1], args[2:])
        raise AssertionError(f"there is no LLVM form of {op}")

    def _any(self, condition: Vector) -> str:
        name = f"llvm.vector.reduce.or.v{self.width}i1"
        return self.function.call("i1", name, (self.types[dtypes.bool_], condition.name))

    def _rare(self, line: Instruction, where: Vector, fast: Vector, args: Sequence[Vector]) -> str:
        function, type_, element = self.function, self.types[line.dtype], element_type(line.dtype)
        name = line.function + "f" * (line.dtype is dtypes.float32)
        with function.when(self._any(where), [(type_, fast.name)], rare=True) as result:
            with function.loop(0, self.width, carried=[(type_, fast.name)]) as loop:
                lane = f"i64 {loop.index}"
                operands = [function.let(f"extractelement {self.typed(a)}, {lane}") for a in args]
                exact = function.call(element, name, *[(element, x) for x in operands])
                loop.carried[0] = function.let(
                    f"insertelement {type_} {loop.carried[0]}, {element} {exact}, {lane}"
                )
            result[0] = self.select(where, Vector(loop.carried[0], line.dtype), fast).name
        return result[0]


def _conversion(source: DType, target: DType) -> str:
    if source.is_floating_point:
        if target.is_floating_point:
            return "fpext" if target.itemsize > source.itemsize else "fptrunc"
        return "fptosi"
    if target.is_floating_point:
        return "sitofp" if source.is_signed else "uitofp"
    if source is dtypes.bool_ or target.itemsize > source.itemsize:
        return "sext" if source.is_signed else "zext"
    return "trunc" if target.itemsize < source.itemsize else "bitcast"
