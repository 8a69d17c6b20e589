"""What a piece of the user's code mentions, read from its bytecode."""

from __future__ import annotations

import dis
from collections import Counter
from collections.abc import Iterator
from types import CodeType
from typing import Literal, NamedTuple

from proa.ir import SourceLine

_LOOKUPS = ("getattr", "setattr", "delattr", "vars")
_REFLECTION = (*_LOOKUPS, "__dict__", "__getattribute__", "attrgetter", "methodcaller")
_VARIABLES = ("LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_DEREF", "LOAD_GLOBAL")


class Mention(NamedTuple):
    # "attributes of": any attribute of the variable `name`. "any attribute": of any object.
    kind: Literal[
        "global", "cell", "module", "attribute", "method", "attributes of", "any attribute"
    ]
    name: str
    where: SourceLine
    is_store: bool = False


def mentions(code: CodeType) -> Iterator[Mention]:
    instructions = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
    starts = Counter(map(_start, instructions))
    assigned = {x.argval for x in instructions if x.opname in ("STORE_FAST", "STORE_DEREF")}
    count = code.co_argcount + code.co_kwonlyargcount
    known_on_entry = {*code.co_varnames[:count], *code.co_freevars, *code.co_names} - assigned

    def is_whole_argument(instruction: dis.Instruction) -> bool:
        """In `a.b` or `"a" + b`, a later instruction starts where the first does."""
        return _start(instruction) is not None and starts[_start(instruction)] == 1

    def lookup(arguments: list[dis.Instruction], where: SourceLine) -> Mention:
        """Narrows `getattr(a, b)` where `a` is a plain variable."""
        if len(arguments) == 2 and arguments[0].opname in _VARIABLES:
            owner, key = arguments
            if is_whole_argument(owner) and not key.opname.endswith(("_ATTR", "_METHOD")):
                if _is_plain_text(key) and is_whole_argument(key):
                    return Mention("attribute", key.argval, where)
                if owner.argval in known_on_entry:
                    return Mention("attributes of", owner.argval, where)
        return Mention("any attribute", "", where)

    for position, instruction in enumerate(instructions):
        operation, name = instruction.opname, instruction.argval
        line = instruction.positions and instruction.positions.lineno
        where = SourceLine(code.co_filename, line or code.co_firstlineno, code.co_name)
        is_store = operation.startswith(("STORE_", "DELETE_"))
        if operation == "MATCH_CLASS":
            yield Mention("any attribute", "", where)
        if not isinstance(name, str):
            continue
        if operation == "LOAD_GLOBAL" and name in _LOOKUPS and instruction.argrepr != name:
            yield lookup(instructions[position + 1 : position + 3], where)
        elif name in _REFLECTION:
            yield Mention("any attribute", "", where)
        if operation.endswith("_GLOBAL") or operation == "LOAD_NAME":
            yield Mention("global", name, where, is_store)
        elif operation.endswith("_DEREF"):
            yield Mention("cell", name, where, is_store)
        elif operation == "IMPORT_NAME":
            yield Mention("module", name, where)
        elif operation.endswith(("_ATTR", "_METHOD")) or operation == "IMPORT_FROM":
            # From Python 3.12 on, a flag of LOAD_ATTR marks a method.
            is_method = operation == "LOAD_METHOD" or "NULL|self" in instruction.argrepr
            yield Mention("method" if is_method else "attribute", name, where, is_store)


def _start(instruction: dis.Instruction) -> tuple[int | None, int] | None:
    span = instruction.positions
    return None if span is None or span.col_offset is None else (span.lineno, span.col_offset)


def _is_plain_text(instruction: dis.Instruction) -> bool:
    """A string with its two quotes, and so no part of an f-string."""
    span, text = instruction.positions, instruction.argval
    if instruction.opname != "LOAD_CONST" or not isinstance(text, str) or span is None:
        return False
    return span.end_col_offset == (span.col_offset or 0) + len(text) + 2
