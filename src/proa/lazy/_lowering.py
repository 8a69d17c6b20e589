"""Turns the steps that csrc/lazy/program.cc writes out into a program.

A storage's content is a value that has its elements in the order of memory. No gradient passes
through a content: those follow the origins, which stand for the edges of the eager graph.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from proa import ir
from proa.ir import OPS, Program, SourceLine, TensorType, Value, literal, ops
from proa.lazy._layouts import Layout, placed, viewed
from proa.rules.dtypes import DType, int64
from proa.transforms._fitting import reshaped

Number = bool | int | float
Origin = tuple[int, int]


class From(IntEnum):
    NOTHING = 0
    NUMBER = 1
    INPUT = 2
    STEP = 3


class Operand(NamedTuple):
    source: From
    position: int  # among the numbers, inputs or steps
    output: int
    offset: int
    start: int  # the position among the numbers of one that stands for the offset, or -1
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType
    node: int  # 0 where it requires no grad
    node_output: int
    rewritten: bool  # since that node made it

    @property
    def elements(self) -> tuple[object, ...]:
        return (
            self.source,
            self.position,
            self.output,
            self.offset,
            self.start,
            self.shape,
            self.strides,
        )

    @property
    def origin(self) -> Origin:
        return self.node, self.node_output


class Step(NamedTuple):
    op: str
    parameters: tuple[Any, ...]
    line: tuple[str, int, str] | None
    is_kernel: bool
    scalar: int  # the position among the numbers of a Scalar parameter, or -1
    operands: list[Any]
    results: list[Any]
    targets: list[list[int]]


def lower(
    work: Any, numbers: Sequence[Number], fed: Sequence[int], offsets: Sequence[int] = ()
) -> Program:
    """The program takes the work's inputs, and then the numbers at the positions `fed`.

    If there are any at the positions `offsets`, a vector of those comes last.
    """
    steps, outputs, input_types, _ = work
    inputs = [Value(shape, dtype) for shape, dtype in input_types]
    values = [literal(number) for number in numbers]
    for position in fed:
        values[position] = Value((), values[position].dtype, weak=True)
    program = Program([*inputs, *(values[position] for position in fed)])
    lowering = _Lowering(inputs, values)
    with ir.Builder(program) as builder:
        if offsets:
            program.inputs.append(vector := Value((len(offsets),), int64))
            for index, position in enumerate(offsets):
                values[position] = ops.select(vector, 0, index)
        for step in map(Step._make, steps):
            builder.source = step.line and SourceLine(*step.line)
            lowering.add(step)
        for step, output, updated in outputs:
            content = lowering.contents[step][output]
            if updated < 0:
                program.outputs.append(content)
            else:
                program.write_backs[inputs[updated]] = reshaped(content, inputs[updated].shape)
    return program


class _Lowering:
    def __init__(self, inputs: list[Value], numbers: list[Value]) -> None:
        self.contents: list[Sequence[Value]] = []  # of each step's results
        self._inputs = inputs
        self._numbers = numbers
        self._tracked: dict[Origin, Value] = {}
        self._entries: dict[Origin, Operand] = {}  # where an origin that no step makes came in

    def add(self, step: Step) -> None:
        operands, results = (list(map(Operand._make, xs)) for xs in (step.operands, step.results))
        if step.is_kernel:
            values = self._emit(step, [self._read(operand) for operand in operands])
            self.contents.append(list(map(self._written, results, values)))
            return
        inputs = [self._read_with_history(operand) for operand in operands]
        if step.op == "grad":
            values = self._differentiate(inputs, step.targets, results)
        else:
            values = self._emit(step, inputs)
        for result, value in zip(results, values, strict=True):
            if value.type != (result.shape, result.dtype):
                raise TypeError(f"{step.op} gave {result.dtype} {result.shape}, but now {value}")
            if result.node:
                self._tracked.setdefault(result.origin, value)
        self.contents.append(list(map(ops.detach, values)))

    def _emit(self, step: Step, inputs: list[Value | None]) -> Sequence[Value]:
        if step.op == "copy_":
            return [value for value in inputs if value]
        if step.scalar >= 0 and (fill := self._numbers[step.scalar]).number is None:
            descriptor = ir.descriptors.FullDescriptor(*step.parameters)
            return [ops.expand(ops.cast(fill, descriptor.dtype), descriptor.size)]
        return ir.make(inputs, OPS[step.op].descriptor(*step.parameters))

    def _differentiate(
        self, inputs: list[Value | None], targets: list[list[int]], results: list[Operand]
    ) -> Sequence[Value]:
        by = [self._tracked[node, output] for node, output in targets]
        types = [TensorType(result.shape, result.dtype) for result in results]
        return ir.emit((*inputs, *by), ir.GradDescriptor(len(inputs) // 2), types)

    def _content(self, operand: Operand) -> Value | None:
        match operand.source:
            case From.NUMBER:
                return self._numbers[operand.position]
            case From.INPUT:
                return self._inputs[operand.position]
            case From.STEP:
                return self.contents[operand.position][operand.output]
        return None

    def _layout(self, operand: Operand) -> Layout:
        offset: Any = operand.offset
        if operand.start >= 0:
            start = self._numbers[operand.start]
            offset = start if start.number is None else start.number
        return Layout(offset, operand.shape, operand.strides)

    def _read(self, operand: Operand) -> Value | None:
        content = self._content(operand)
        if content is None or operand.source == From.NUMBER:
            return content
        return viewed(content, self._layout(operand))

    def _read_with_history(self, operand: Operand) -> Value | None:
        value = self._read(operand)
        if value is None or not operand.node:
            return value
        origin = operand.origin
        if origin not in self._tracked:
            self._entries[origin] = operand
            self._tracked[origin] = ops.detach(value)
        entry = self._entries.get(origin)
        if entry.elements != operand.elements if entry else operand.rewritten:
            return ops.reattach(value, self._tracked[origin])
        return self._tracked[origin]

    def _written(self, result: Operand, value: Value) -> Value:
        if value.dtype is not result.dtype or value.weak:
            value = ops.cast(value, result.dtype)
        if value.ndim > len(result.shape):
            value = ops.reshape(value, value.shape[value.ndim - len(result.shape) :])
        if value.shape != result.shape:
            value = ops.expand(value, result.shape)
        return placed(value, self._layout(result), self._content(result))
