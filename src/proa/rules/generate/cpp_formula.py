"""Prints a lowered formula as a C++ function."""

from __future__ import annotations

import ast
import json
import math

from proa.rules.dtypes import DType
from proa.rules.lower import DTYPE_NAMES
from proa.rules.schema import Argument, Formula
from proa.rules.types import Type

TYPES = {
    Type.TENSOR: "Tensor",
    Type.OPTIONAL: "Tensor",
    Type.MASK: "Tensor",
    Type.TENSORS: "Tensors",
    Type.INT: "int64_t",
    Type.DIMS: "Dims",
    Type.FLOAT: "double",
    Type.BOOL: "bool",
    Type.STR: "std::string",
    Type.DTYPE: "DType",
    Type.SCALAR: "Scalar",
    Type.TENSOR_TYPE: "TensorType",
    Type.NONE: "void",
}
_SMALL = (Type.INT, Type.FLOAT, Type.BOOL, Type.DTYPE)
_INFIX: dict[type[ast.AST], str] = {
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.And: "&&",
    ast.Or: "||",
}
_CALLED: dict[type[ast.AST], str] = {
    ast.Add: "checked_add",
    ast.Sub: "checked_sub",
    ast.Mult: "checked_mul",
    ast.FloorDiv: "floor_div",
    ast.Mod: "floor_mod",
}
_RENAMED = {"float": "double", "product": "checked_product"}


def read_only(argument: Argument) -> str:
    spelled = TYPES[argument.type]
    return f"{spelled if argument.type in _SMALL else f'const {spelled}&'} {argument.name}"


def result_type(returns: tuple[Type, ...]) -> str:
    single = TYPES[returns[0]]
    return single if len(returns) == 1 else f"std::array<{single}, {len(returns)}>"


def rebound_names(formula: Formula) -> set[str]:
    nodes = ast.walk(ast.Module(formula.body, []))
    return {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}


def signature(formula: Formula, rebinds_callers: bool = False) -> str:
    """With `rebinds_callers`, as for `infer`, the caller sees the parameters' new values."""
    rebound = rebound_names(formula)

    def declare(argument: Argument) -> str:
        if argument.name not in rebound:
            return read_only(argument)
        shared = rebinds_callers and not argument.type.is_input
        return f"{TYPES[argument.type]}{'&' * shared} {argument.name}"

    arguments = ", ".join(map(declare, formula.arguments))
    return f"{result_type(formula.returns)} {formula.name}({arguments})"


def body(formula: Formula) -> str:
    known = {argument.name for argument in formula.arguments}
    return "\n".join(_block(formula.body, known, len(formula.returns) > 1))


def _block(statements: list[ast.stmt], outer: set[str], several: bool) -> list[str]:
    known = set(outer)
    return [f"  {line}" for node in statements for line in _statement(node, known, several)]


def _statement(node: ast.stmt, known: set[str], several: bool) -> list[str]:
    match node:
        case ast.Assign(targets=[ast.Name(id=name)], value=value):
            declaration = "" if name in known else "auto "
            known.add(name)
            return [f"{declaration}{name} = {expression(value)};"]
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=value):
            # Not a structured binding, which older compilers do not let a lambda capture.
            names = [ast.unparse(target) for target in targets]
            known.update(names)
            results = "_".join(names) + "_"
            return [
                f"auto {results} = {expression(value)};",
                *(f"[[maybe_unused]] auto& {n} = {results}[{i}];" for i, n in enumerate(names)),
            ]
        case ast.AugAssign(target=ast.Name(id=name), op=operator, value=value):
            return [f"{name} = {expression(ast.BinOp(ast.Name(name), operator, value))};"]
        case ast.If(test=test, body=then, orelse=otherwise):
            lines = [f"if ({expression(test)}) {{", *_block(then, known, several)]
            if otherwise:
                lines += ["} else {", *_block(otherwise, known, several)]
            return [*lines, "}"]
        case ast.While(test=test, body=loop):
            return [f"while ({expression(test)}) {{", *_block(loop, known, several), "}"]
        case ast.For(target=ast.Name(id=name), iter=items, body=loop):
            head = f"for (const auto& {name} : {expression(items)}) {{"
            return [head, *_block(loop, known | {name}, several), "}"]
        case ast.Return(value=ast.Tuple(elts=items)) if several:
            return [f"return {{{_list(items)}}};"]
        case ast.Return(value=ast.expr() as value):
            return [f"return {expression(value)};"]
        case ast.Expr(value=ast.Call(func=ast.Name(id="check"), args=[condition, message, error])):
            pieces = message.values if isinstance(message, ast.JoinedStr) else [message]
            values = [p.value if isinstance(p, ast.FormattedValue) else p for p in pieces]
            failure = f"fail(ErrorKind::{ast.unparse(error)}, {_list(values)});"
            return [f"if (!{expression(condition)}) {failure}"]
        case ast.Expr(value=value):
            return [f"{expression(value)};"]
    raise AssertionError(f"lowering let through {ast.unparse(node)}")


def _list(items: list[ast.expr]) -> str:
    return ", ".join(map(expression, items))


def _dtype(dtype: DType) -> str:
    irregular = {"uint8": "UInt8", "bfloat16": "BFloat16"}
    return f"DType::{irregular.get(dtype.name, dtype.name.capitalize())}"


def expression(node: ast.expr) -> str:
    match node:
        case ast.Constant(value=None):
            return "Tensor()"
        case ast.Constant(value=math.inf):
            return "HUGE_VAL"
        case ast.Constant(value=bool() | str() | float() as value):
            return json.dumps(value)
        case ast.Constant(value=int() as value):
            return f"{value}_i"
        case ast.Name(id=name):
            return _dtype(DTYPE_NAMES[name]) if name in DTYPE_NAMES else name
        case ast.Attribute(value=owner, attr=attribute):
            return f"{expression(owner)}->{attribute}{'()' * (attribute == 'ndim')}"
        case ast.Tuple(elts=items):
            return f"Dims{{{_list(items)}}}"
        case ast.Subscript(value=items, slice=ast.Slice(lower=start, upper=end)):
            bounds = (expression(start) if start else "0", expression(end) if end else "INT64_MAX")
            return f"sliced({expression(items)}, {', '.join(bounds)})"
        case ast.Subscript(value=items, slice=index):
            return f"at({_list([items, index])})"
        case ast.UnaryOp(op=operator, operand=operand):
            return f"({'!' if isinstance(operator, ast.Not) else '-'}{expression(operand)})"
        case ast.BoolOp(op=operator, values=values):
            return f"({f' {_INFIX[type(operator)]} '.join(map(expression, values))})"
        case (
            ast.BinOp(left=left, op=operator, right=right)
            | ast.Compare(left=left, ops=[operator], comparators=[right])
        ):
            return _binary(expression(left), operator, expression(right))
        case ast.IfExp(test=test, body=then, orelse=otherwise):
            return f"({expression(test)} ? {expression(then)} : {expression(otherwise)})"
        case ast.Call(
            func=ast.Name(id="tuple"), args=[ast.GeneratorExp(elt=item, generators=[loop])]
        ):
            tests = "".join(f"if ({expression(test)}) " for test in loop.ifs)
            head = f"for (const auto& {ast.unparse(loop.target)} : {expression(loop.iter)})"
            add = f"items_.push_back({expression(item)});"
            return f"[&] {{ Dims items_; {head} {tests}{add} return items_; }}()"
        case ast.Call(func=ast.Name(id="TensorType"), args=args):
            return f"TensorType{{{_list(args)}}}"
        case ast.Call(func=ast.Name(id=name), args=args):
            return f"{_RENAMED.get(name, name)}({_list(args)})"
    raise AssertionError(f"lowering let through {ast.unparse(node)}")


def _binary(left: str, operator: ast.AST, right: str) -> str:
    match operator:
        case ast.Is():
            return f"(!{left})"
        case ast.IsNot():
            return f"bool({left})"
        case ast.In() | ast.NotIn():
            return f"({'!' * isinstance(operator, ast.NotIn)}contains({right}, {left}))"
        case ast.Div():
            return f"(double({left}) / {right})"
    if function := _CALLED.get(type(operator)):
        return f"{function}({left}, {right})"
    return f"({left} {_INFIX[type(operator)]} {right})"
