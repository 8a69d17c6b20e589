"""The printed form of a program. It is for people, and nothing parses it."""

from __future__ import annotations

import os

from proa.ir._program import Block, OpDesc, Program, Value
from proa.rules.dtypes import DType

_INDENT = "  "
_COMMENT_COLUMN = 64


def format_program(block: Block) -> str:
    """One line for each op. Faulty programs print too, with `%?` for an undefined value."""
    printer = _Printer()
    printer.print_block(block, "program" if isinstance(block, Program) else "block", "")
    return "\n".join(printer.lines)


def _escaped(text: str) -> str:
    return text if text.isprintable() else ascii(text)


def _parameter(value: object) -> str:
    return value.name if isinstance(value, DType) else _escaped(repr(value))


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._names: dict[Value, str] = {}
        self._taken: set[str] = set()
        self._numbered = 0

    def print_block(self, block: Block, keyword: str, indent: str) -> None:
        inner = indent + _INDENT
        self.lines.append(f"{indent}{keyword}({', '.join(map(self._define, block.inputs))}):")
        if isinstance(block, Program):
            self.lines += [f"{inner}{self._define(value)} = constant" for value in block.constants]
        for op in block.ops:
            self._print_op(op, inner)
        if isinstance(block, Program):
            for target, value in block.write_backs.items():
                self.lines.append(f"{inner}write {self._use(target)} <- {self._use(value)}")
        self.lines.append(f"{inner}return {', '.join(map(self._use, block.outputs))}".rstrip())

    def _print_op(self, op: OpDesc, indent: str) -> None:
        parameters = zip(op.descriptor.fields, op.descriptor.values(), strict=True)
        arguments = [*map(self._use, op.inputs), *(f"{k}={_parameter(v)}" for k, v in parameters)]
        results = ", ".join(map(self._define, op.outputs))
        line = f"{indent}{results} = {op.type}({', '.join(arguments)})"
        if op.source:
            place = op.source._replace(file=os.path.basename(op.source.file))
            line = f"{line:<{_COMMENT_COLUMN}}  # {_escaped(str(place))}"
        self.lines.append(line)
        for block in op.blocks:
            self.print_block(block, "block", indent + _INDENT)

    def _define(self, value: Value) -> str:
        if value.name is None or value.name in self._taken:
            name = str(self._numbered)
            self._numbered += 1
        else:
            self._taken.add(value.name)
            is_plain = value.name.replace(".", "_").isidentifier()
            name = value.name if is_plain else ascii(value.name)
        self._names[value] = f"%{name}"
        return f"%{name}: {'weak ' * value.weak}{_escaped(repr(value))}"

    def _use(self, value: Value | None) -> str:
        if value is None:
            return "None"
        if value.number is not None:
            number = _parameter(value.number)
            return number if value.weak else f"{value.dtype.name}({number})"
        return self._names.get(value, "%?")
