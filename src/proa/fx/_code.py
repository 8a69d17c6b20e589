"""Prints a graph as Python. Text from the model appears only as identifiers or string literals."""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import proa
from proa.fx._graph import Graph
from proa.fx._names import RESERVED, Names, is_identifier
from proa.fx._node import Node, last_readers
from proa.rules.dtypes import DType

BINARY = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "floordiv": "//",
    "mod": "%",
    "pow": "**",
    "matmul": "@",
    "and_": "&",
    "or_": "|",
    "xor": "^",
    "lshift": "<<",
    "rshift": ">>",
}
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
UNARY = {"neg": "-", "pos": "+", "invert": "~"}

_INFIX = {getattr(operator, name): sign for name, sign in (BINARY | COMPARISONS).items()}
_PREFIX = {getattr(operator, name): sign for name, sign in UNARY.items()}


class PythonCode(NamedTuple):
    src: str
    globals: dict[str, Any]


def python_code(graph: Graph) -> PythonCode:
    graph._check_order()
    return _Printer(graph).code()


@cache
def _public_names() -> dict[int, str]:
    homes = {
        "": builtins,
        "math.": math,
        "operator.": operator,
        "proa.nn.functional.": proa.nn.functional,
        "proa.linalg.": proa.linalg,
        "proa.special.": proa.special,
        "proa.": proa,
    }
    return {
        id(value): prefix + name
        for prefix, home in homes.items()
        for name, value in reversed(vars(home).items())
        if callable(value) and name[0] != "_" and getattr(value, "__name__", name) == name
    }


class _Printer:
    def __init__(self, graph: Graph) -> None:
        self._nodes = list(graph.nodes)
        self._globals: dict[str, Any] = {"proa": proa, "math": math, "operator": operator}
        self._kept: dict[int, str] = {}
        # A parameter keeps its own name, even that of a built-in, so that it can be passed by name.
        wishes = {n: str(n.target).lstrip("*") for n in self._nodes if n.op == "placeholder"}
        self._variables = {
            node: name
            for node, name in wishes.items()
            if is_identifier(name)
            and (name not in RESERVED or hasattr(builtins, name))
            and list(wishes.values()).count(name) == 1
        }
        self._parameters = set(self._variables.values())
        self._names = Names(self._parameters)
        for node in self._nodes:
            if node not in self._variables:
                self._variables[node] = self._names.fresh(node.name)

    def code(self) -> PythonCode:
        last_reader = last_readers(self._nodes)
        lines = []
        for node in self._nodes:
            if node.op == "output":
                lines.append(f"return {self._value(node.args[0])}")
            elif node.op != "placeholder":
                # As in the original, a tensor is freed once it has had its last use.
                done = [self._variables[n] for n in node.all_input_nodes if last_reader[n] is node]
                lines.append(self._statement(node) + (f"; del {', '.join(done)}" if done else ""))
        head = f"def forward({', '.join(['self', *self._signature()])}):"
        return PythonCode("\n    ".join([head, *(lines or ["pass"])]) + "\n", self._globals)

    def _signature(self) -> list[str]:
        parts: list[str] = []
        for node in [node for node in self._nodes if node.op == "placeholder"]:
            stars = (
                "**"
                if str(node.target).startswith("**")
                else "*" * str(node.target).startswith("*")
            )
            if node.kwargs.get("keyword_only") and not any(part[0] == "*" for part in parts):
                parts.append("*")
            default = f"={self._value(node.args[0])}" if node.args else ""
            parts.append(stars + self._variables[node] + default)
        return parts

    def _statement(self, node: Node) -> str:
        if node.target is operator.setitem and len(node.args) == 3 and not node.users:
            target, index, value = node.args
            return f"{self._operand(target)}[{self._index(index)}] = {self._value(value)}"
        expression = self._expression(node)
        return f"{self._variables[node]} = {expression}" if node.users else expression

    def _expression(self, node: Node) -> str:
        target, args = node.target, node.args
        if not isinstance(target, str):
            sugar = None if node.kwargs else self._syntax(target, args)
            return sugar or self._object(target) + self._arguments(args, node.kwargs)
        if node.op == "call_method":
            method = self._attribute(self._operand(args[0]), target)
            return method + self._arguments(args[1:], node.kwargs)
        text = "self"
        for name in target.split("."):
            text = self._attribute(text, name)
        return text if node.op == "get_attr" else text + self._arguments(args, node.kwargs)

    def _syntax(self, function: Callable[..., Any], args: tuple[Any, ...]) -> str | None:
        if type(function) is not type(getattr):
            return None
        if len(args) == 1 and function in _PREFIX:
            return _PREFIX[function] + self._operand(args[0])
        if len(args) != 2:
            return None
        if function in _INFIX:
            return f" {_INFIX[function]} ".join(map(self._operand, args))
        if function is operator.getitem:
            return f"{self._operand(args[0])}[{self._index(args[1])}]"
        if function is getattr and isinstance(args[1], str):
            return self._attribute(self._operand(args[0]), args[1])
        return None

    def _attribute(self, owner: str, name: str) -> str:
        if is_identifier(name):
            return f"{owner}.{name}"
        return f"{self._object(getattr)}({owner}, {str.__repr__(name)})"

    def _arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        named = [
            f"{key}={self._value(item)}" if is_identifier(key) else f"**{self._value({key: item})}"
            for key, item in kwargs.items()
        ]
        return f"({', '.join([*map(self._value, args), *named])})"

    def _operand(self, value: Any) -> str:
        text = self._value(value)
        return f"({text})" if text.startswith("-") else text

    def _index(self, index: Any) -> str:
        if type(index) is tuple and len(index) > 1 and not any(type(i) is tuple for i in index):
            return ", ".join(map(self._index, index))
        if isinstance(index, slice):
            parts = [index.start, index.stop] + [index.step] * (index.step is not None)
            return ":".join("" if part is None else self._value(part) for part in parts)
        return self._value(index)

    def _value(self, value: Any) -> str:
        kind = type(value)
        if isinstance(value, Node):
            return self._variables[value]
        if value is Ellipsis:
            return "..."
        if kind is float and not math.isfinite(value):
            return "math.nan" if math.isnan(value) else "-" * (value < 0) + "math.inf"
        if value is None or kind in (bool, int, float, str, bytes):
            return repr(value)
        if kind is DType:
            return f"proa.{value.name}"
        if kind is slice:
            return self._object(slice) + self._value((value.start, value.stop, value.step))
        if isinstance(value, dict):
            return (
                f"{{{', '.join(f'{self._value(k)}: {self._value(v)}' for k, v in value.items())}}}"
            )
        if not isinstance(value, tuple | list):
            return self._object(value)
        items = ", ".join(map(self._value, value))
        if hasattr(value, "_fields"):
            return f"{self._object(kind)}({items})"
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"

    def _object(self, value: object) -> str:
        """Its public name, or else that of a global which holds it."""
        name = _public_names().get(id(value))
        if name and name not in self._parameters:
            return name
        if id(value) not in self._kept:
            name = self._names.fresh(getattr(value, "__name__", "constant"))
            self._kept[id(value)], self._globals[name] = name, value
        return self._kept[id(value)]
