"""Prints each elementwise rule as a function of scalars, from which its loops are traced."""

from __future__ import annotations

import ast
import copy
from textwrap import indent

from proa.rules import dtypes
from proa.rules.schema import Rule, RuleBook, names_of
from proa.rules.types import Type

_HEAD = """\
from proa.rules import dtypes
from proa.rules.scalar import Elementwise, maths
"""

_INTEGERS = (dtypes.uint8, dtypes.int8, dtypes.int16, dtypes.int32, dtypes.int64)
_FLOATS = (dtypes.float32, dtypes.float64)
_COMPUTE_DTYPES = {
    "float": _FLOATS,
    "numeric": (*_INTEGERS, *_FLOATS),
    "integral": (dtypes.bool_, *_INTEGERS),
    "all": (dtypes.bool_, *_INTEGERS, *_FLOATS),
}


def scalar_module(book: RuleBook) -> str:
    rules = [rule for rule in book.rules.values() if rule.is_elementwise]
    table = "".join(f"    {rule.name!r}: {_entry(rule)},\n" for rule in rules)
    tail = f"ELEMENTWISE: dict[str, Elementwise] = {{\n{table}}}\n"
    return "\n\n".join([_HEAD, *map(_function, rules), tail])


def _function(rule: Rule) -> str:
    assert rule.scalar is not None
    body = ast.Module(copy.deepcopy(rule.scalar.body), [])
    if rule.composite is None:
        # A primitive calls the scalar maths; a composite calls the other ops of this module.
        for node in ast.walk(body):
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
                node.func = ast.Attribute(ast.Name("maths"), node.func.id)
    arguments = names_of(rule.arguments)
    return f"def {rule.name}({arguments}):\n{indent(ast.unparse(body), '    ')}"


def _entry(rule: Rule) -> str:
    masks = tuple(a.type is Type.MASK for a in rule.arguments)
    types = "".join(f"dtypes.by_name({d.name!r}), " for d in _COMPUTE_DTYPES[rule.dtypes])
    return (
        f"Elementwise({rule.name!r}, {rule.name}, {masks}, ({types}), {rule.kind == 'predicate'})"
    )
