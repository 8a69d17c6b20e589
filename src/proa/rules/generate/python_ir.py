"""Prints the static side of each rule: descriptor, OpMaker, formulas and StGradNode."""

from __future__ import annotations

import ast
import copy
from textwrap import indent

from proa.rules.lower import DTYPE_NAMES, reads_elements
from proa.rules.schema import Argument, Formula, Rule, RuleBook, names_of
from proa.rules.types import Type

_ANNOTATIONS = {
    Type.TENSOR: "Value",
    Type.MASK: "Value",
    Type.OPTIONAL: "Value | None",
    Type.TENSORS: "Sequence[Value]",
    Type.INT: "Size",
    Type.DIMS: "Shape",
    Type.FLOAT: "float",
    Type.BOOL: "bool",
    Type.STR: "str",
    Type.DTYPE: "DType",
    Type.SCALAR: "Number",
    Type.TENSOR_TYPE: "TensorType",
    Type.NONE: "None",
}

_DESCRIPTORS_HEAD = """\
from __future__ import annotations

from proa.ir._descriptor import BaseDescriptor
from proa.ir._program import Number
from proa.ir._sizes import Shape, Size
from proa.rules.dtypes import DType
"""

_OPS_HEAD = f"""\
from __future__ import annotations

from collections.abc import Sequence

from proa.ir._builder import emit
from proa.ir._formula import *
from proa.ir._generated.descriptors import *
from proa.ir._op_info import OpInfo, StGradNode, register
from proa.ir._program import Number, TensorType, Value
from proa.ir._sizes import Shape, Size
from proa.rules.dtypes import DType, {", ".join(DTYPE_NAMES)}
from proa.rules.types import Type
"""


def descriptors_module(book: RuleBook) -> str:
    names = [rule.descriptor for rule in book.rules.values()]
    classes = map(_descriptor, book.rules.values())
    return "\n\n".join([_DESCRIPTORS_HEAD, f"__all__ = {names!r}", *classes]) + "\n"


def ops_module(book: RuleBook) -> str:
    parts = [_OPS_HEAD, *map(_function, book.helpers.values())]
    for rule in book.rules.values():
        parts += [_function(f, rule if f is rule.infer else None) for f in rule.formulas()]
        parts += [_op_maker(rule), _registration(book, rule)]
    return "\n\n".join(parts) + "\n"


def _declare(argument: Argument, annotation: str) -> str:
    default = f" = {ast.unparse(argument.default)}" if argument.default else ""
    return f"{argument.name}: {annotation}{default}"


def _descriptor(rule: Rule) -> str:
    names = tuple(a.name for a in rule.parameters)
    lines = [
        f"class {rule.descriptor}(BaseDescriptor):",
        f"    {f'The frozen parameters of `{rule.name}`.'!r}",
        f"    __slots__ = fields = {names!r}",
        f"    op_type = {rule.name!r}",
        *(f"    {a.name}: {_ANNOTATIONS[a.type]}" for a in rule.parameters),
    ]
    if names:
        signature = ", ".join(_declare(a, _ANNOTATIONS[a.type]) for a in rule.parameters)
        lines.append(f"    def __init__(self, {signature}) -> None:")
        lines.append(f"        self._freeze({', '.join(map(_normalized, rule.parameters))})")
    return "\n".join(lines)


def _normalized(argument: Argument) -> str:
    conversion = {Type.FLOAT: "float", Type.DIMS: "tuple"}.get(argument.type)
    return f"{conversion}({argument.name})" if conversion else argument.name


class _ToPython(ast.NodeTransformer):
    """Makes `check` lazy and lenient, and makes `infer` hand back the canonical parameters."""

    def __init__(self, inferred: Rule | None) -> None:
        self.inferred = inferred

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        match node.value:
            case ast.Call(func=ast.Name(id="check"), args=[condition, message, error]):
                failure = ast.Raise(ast.Call(error, [message], []), None)
                return ast.If(ast.UnaryOp(ast.Not(), _lenient(condition)), [failure], [])
        return node

    def visit_Return(self, node: ast.Return) -> ast.AST:
        if self.inferred is None or node.value is None:
            return node
        rule = self.inferred
        types = ast.unparse(node.value) + ("," if len(rule.outputs) == 1 else "")
        parameters = names_of(rule.parameters)
        return ast.parse(f"return {rule.descriptor}({parameters}), ({types})").body[0]


def _lenient(condition: ast.expr) -> ast.expr:
    """The condition, true also where symbolic sizes leave it open."""
    match condition:
        case ast.BoolOp(op=operator, values=values):
            return ast.BoolOp(operator, [_lenient(value) for value in values])
        case ast.Compare(left=left, ops=[ast.Eq()], comparators=[right]):
            return ast.Call(ast.Name("may_equal"), [left, right], [])
        case ast.Compare(left=left, ops=[operator], comparators=[right]):
            opposites = {ast.Lt: ast.GtE, ast.LtE: ast.Gt, ast.Gt: ast.LtE, ast.GtE: ast.Lt}
            if opposite := opposites.get(type(operator)):
                return ast.UnaryOp(ast.Not(), ast.Compare(left, [opposite()], [right]))
    return condition


def _function(formula: Formula, inferred: Rule | None = None) -> str:
    body = _ToPython(inferred).visit(ast.Module(copy.deepcopy(formula.body), []))
    arguments = ", ".join(f"{a.name}: {_ANNOTATIONS[a.type]}" for a in formula.arguments)
    returns = ", ".join(_ANNOTATIONS[type_] for type_ in formula.returns)
    if inferred:
        returns = f"tuple[{inferred.descriptor}, tuple[{returns}]]"
    elif len(formula.returns) > 1:
        returns = f"tuple[{returns}]"
    source = ast.unparse(ast.fix_missing_locations(body))
    return f"def {formula.name}({arguments}) -> {returns}:\n{indent(source, '    ')}"


def _op_maker(rule: Rule) -> str:
    def annotation(argument: Argument) -> str:
        takes_numbers = argument.type in (Type.TENSOR, Type.MASK)
        return "Value | Number" if takes_numbers else _ANNOTATIONS[argument.type]

    signature = ", ".join(_declare(a, annotation(a)) for a in rule.arguments)
    single = len(rule.outputs) == 1
    lines = [f"def {rule.name}({signature}) -> {'Value' if single else 'tuple[Value, ...]'}:"]
    operands = [a.name for a in rule.inputs if a.type in (Type.TENSOR, Type.MASK)]
    lines += [f"    {name} = wrap_number({name})" for name in operands]
    if rule.kind == "predicate":
        lines.append(f"    common = promote_{rule.name}({', '.join(operands)})")
        lines += [f"    {name} = as_comparand({name}, common)" for name in operands]
    inputs = "".join(f"{'*' * (a.type is Type.TENSORS)}{a.name}, " for a in rule.inputs)
    infer = f"infer_{rule.name}({names_of(rule.arguments)})"
    lines.append(f"    return emit(({inputs}), *{infer}){'[0]' * single}")
    return "\n".join(lines)


def _registration(book: RuleBook, rule: Rule) -> str:
    arguments = "".join(f"({a.name!r}, Type.{a.type.name}), " for a in rule.arguments)
    fields = {
        "name": repr(rule.name),
        "arguments": f"({arguments})",
        "outputs": repr(rule.outputs),
        "descriptor": rule.descriptor,
        "make": rule.name,
        "kind": repr(rule.kind),
        "has_kernel": repr(rule.has_kernel),
        "differentiable": repr(rule.differentiable),
        "linear": repr(rule.linear),
        "combine": repr(rule.combine),
        "axes": repr(rule.axes),
    }
    for key in ("infer", "promote", "composite", "strides", "offset", "inverse", "batch"):
        if formula := getattr(rule, key):
            fields[key] = formula.name
    if rule.backward:
        fields["gradient"] = _gradient_node(book, rule)
    listed = "".join(f"    {key}={value},\n" for key, value in fields.items())
    return f"register(OpInfo(\n{listed}))"


def _gradient_node(book: RuleBook, rule: Rule) -> str:
    formulas, saves = [], {}
    for key, formula in rule.backward.items():
        names = tuple(a.name for a in formula.arguments)
        formulas.append(f"{key!r}: ({formula.name}, {names!r})")
        saves[key] = tuple(
            a.name
            for a in formula.arguments
            if a.type.is_input
            and a.name not in rule.grads
            and reads_elements(book, formula, a.name)
        )
    return f"StGradNode({rule.grads!r}, {{{', '.join(formulas)}}}, {saves!r})"
