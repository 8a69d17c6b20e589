"""Prints the Python face of the eager ops: what is exported where, and the type stubs."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from proa.rules.generate.cpp_bindings import (
    COMPARISONS,
    UNARY_OPERATORS,
    entry_names,
    method_names,
    spreads_sizes,
)
from proa.rules.schema import Argument, Rule, RuleBook
from proa.rules.types import Type

_ANNOTATIONS = {
    Type.TENSOR: "Tensor | float",
    Type.MASK: "Tensor",
    Type.OPTIONAL: "Tensor | None",
    Type.TENSORS: "Sequence[Tensor]",
    Type.INT: "int",
    Type.DIMS: "int | Sequence[int]",
    Type.FLOAT: "float",
    Type.BOOL: "bool",
    Type.STR: "str",
    Type.DTYPE: "DType",
    Type.SCALAR: "float",
}

_STUB_HEAD = """\
from collections.abc import Sequence

from proa._C import Tensor
from proa.rules.dtypes import DType
"""

OPS_MODULE = '''\
"""One native entry point for each rule, with the rule's own arguments."""

from proa._C import ops as _ops

globals().update({name: entry for name, entry in vars(_ops).items() if not name.startswith("_")})
'''


def exports_module(book: RuleBook, form: str) -> str:
    names = sorted(rule.name for rule in book.rules.values() if form in rule.forms)
    return f"from proa._C_ops import {', '.join(names)}\n\n__all__ = {names!r}\n"


def ops_stub(book: RuleBook) -> str:
    lines = [_STUB_HEAD, "def copy_(input: Tensor, src: Tensor | float) -> Tensor: ..."]
    for rule in book.rules.values():
        arguments = ", ".join(map(_declare, rule.arguments))
        lines += [f"def {name}({arguments}) -> {_returns(rule)}: ..." for name in entry_names(rule)]
    return "\n".join(lines) + "\n"


def methods_stub(book: RuleBook) -> str:
    methods = [f"    {line}" for rule in book.rules.values() for line in _methods(rule)]
    return "\n".join([_STUB_HEAD, "class OpMethods:", *methods]) + "\n"


def _declare(argument: Argument) -> str:
    annotation = _ANNOTATIONS[argument.type]
    if argument.default is None:
        return f"{argument.name}: {annotation}"
    optional = " | None" if argument.type is Type.DIMS else ""
    return f"{argument.name}: {annotation}{optional} = {ast.unparse(argument.default)}"


def _returns(rule: Rule) -> str:
    count = len(rule.outputs)
    return "Tensor" if count == 1 else f"tuple[{', '.join(['Tensor'] * count)}]"


def _methods(rule: Rule) -> Iterator[str]:
    rest = "".join(f", {'*' * spreads_sizes(rule)}{_declare(a)}" for a in rule.arguments[1:])
    for name in method_names(rule):
        yield f"def {name}(self{rest}) -> {_returns(rule)}: ..."
    operator = rule.operator
    if operator in UNARY_OPERATORS:
        yield f"def __{operator}__(self) -> Tensor: ..."
    elif operator in ("eq", "ne"):
        yield f"def __{operator}__(self, other: object) -> Tensor: ...  # type: ignore[override]"
    elif operator:
        reflected = () if operator in COMPARISONS else ("r", "i") if rule.has_in_place else ("r",)
        for prefix in ("", *reflected):
            yield f"def __{prefix}{operator}__(self, other: Tensor | float) -> Tensor: ..."
