"""Parses the pieces of text inside a rule: signatures, formulas and helper definitions."""

from __future__ import annotations

import ast
import re
from typing import NamedTuple

from proa.rules.schema import Argument, Formula, Location, RuleError
from proa.rules.types import Type

_ARGUMENT = re.compile(r"\s*([\w\[\]?]+)\s+(\w+)\s*(?:=\s*(\([^)]*\)|[^,]+))?\s*(?:,|$)")
_ANNOTATIONS = {type_.value: type_ for type_ in Type} | {
    "Dims": Type.DIMS,
    "Tensor | None": Type.OPTIONAL,
}
_DEFAULTS: dict[Type, tuple[type, ...]] = {
    Type.OPTIONAL: (type(None),),
    Type.INT: (int,),
    Type.DIMS: (tuple,),
    Type.FLOAT: (int, float),
    Type.BOOL: (bool,),
    Type.STR: (str,),
}


class Text(NamedTuple):
    """A string of the YAML, and where its first line stands."""

    value: str
    where: Location


def parse_arguments(text: Text) -> list[Argument]:
    signature = " ".join(text.value.split())
    if not (signature.startswith("(") and signature.endswith(")")):
        raise RuleError(text.where, "args must be in parentheses, as in (Tensor input, int dim)")
    arguments: list[Argument] = []
    rest = signature[1:-1]
    while rest:
        match = _ARGUMENT.match(rest)
        if not match:
            raise RuleError(text.where, f"cannot read the argument at {rest.strip()!r}")
        type_name, name, default = match.groups()
        if type_name not in {type_.value for type_ in Type}:
            raise RuleError(text.where, f"argument {name} has the unknown type {type_name}")
        if any(argument.name == name for argument in arguments):
            raise RuleError(text.where, f"argument {name} appears twice")
        arguments.append(
            Argument(name, Type(type_name), _default(default, Type(type_name), text.where))
        )
        rest = rest[match.end() :]
    return arguments


def _default(source: str | None, type_: Type, where: Location) -> ast.expr | None:
    if source is None:
        return None
    try:
        value = ast.literal_eval(source)
    except (SyntaxError, ValueError):
        raise RuleError(where, f"the default {source} is not a literal") from None
    if type(value) not in _DEFAULTS.get(type_, ()):
        raise RuleError(where, f"the default {source} is no {type_.value}")
    return ast.parse(source, mode="eval").body


def parse_body(text: Text) -> list[ast.stmt]:
    """The statements of a formula; a lone expression is its result."""
    body = _parse(text)
    if len(body) == 1 and isinstance(body[0], ast.Expr):
        return [ast.copy_location(ast.Return(body[0].value), body[0])]
    return body


def parse_helpers(text: Text) -> list[Formula]:
    helpers = []
    for node in _parse(text):
        where = line_of(node, text.where)
        if not isinstance(node, ast.FunctionDef):
            raise RuleError(where, "define may hold only functions")
        arguments = [Argument(a.arg, _annotation(a.annotation, where)) for a in node.args.args]
        returns = tuple(_annotation(result, where) for result in _results(node.returns))
        helpers.append(Formula(node.name, arguments, returns, node.body, text.where))
    return helpers


def line_of(node: ast.AST, start: Location) -> Location:
    return Location(start.file, start.line + getattr(node, "lineno", 1) - 1)


def names_in(body: list[ast.stmt]) -> set[str]:
    return {node.id for part in body for node in ast.walk(part) if isinstance(node, ast.Name)}


def _parse(text: Text) -> list[ast.stmt]:
    try:
        return ast.parse(text.value).body
    except SyntaxError as error:
        where = Location(text.where.file, text.where.line + (error.lineno or 1) - 1)
        raise RuleError(where, error.msg) from None


def _results(node: ast.expr | None) -> list[ast.expr | None]:
    match node:
        case ast.Subscript(value=ast.Name(id="tuple"), slice=ast.Tuple(elts=items)):
            return [*items]
    return [node]


def _annotation(node: ast.expr | None, where: Location) -> Type:
    spelled = ast.unparse(node) if node else "nothing"
    if spelled not in _ANNOTATIONS:
        raise RuleError(where, f"a helper's argument or result is annotated with {spelled}")
    return _ANNOTATIONS[spelled]
