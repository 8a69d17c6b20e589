"""Type-checks formulas and makes them explicit, so that the printers need no types.

Afterwards an operator on tensors is a call of its op, every call has all its arguments by
position, and a number that stands for a tensor is wrapped in `wrap_number`.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import NoReturn

from proa.rules import dtypes
from proa.rules.schema import Argument, Formula, RuleBook, RuleError, names_of
from proa.rules.syntax import Text, line_of, parse_arguments
from proa.rules.types import Type

_OPERATOR_OF: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.USub: "neg",
    ast.Invert: "invert",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}
OPERATORS = (*_OPERATOR_OF.values(), "abs")

DTYPE_NAMES = {"bool_" if d is dtypes.bool_ else d.name: d for d in dtypes.ALL}
ERROR_NAMES = ("ShapeError", "DTypeError", "ValueError", "IndexError")

# Implemented by hand in csrc/ops/formula.h and proa/ir/_formula.py.
_BUILTINS = {
    "TensorType": ("(int[] shape, DType dtype)", Type.TENSOR_TYPE),
    "dtype_of": ("(TensorType type)", Type.DTYPE),
    "sizes_of": ("(TensorType type)", Type.DIMS),
    "product": ("(int[] sizes)", Type.INT),
    "broadcast_size": ("(int a, int b)", Type.INT),
    "contiguous_strides": ("(int[] shape)", Type.DIMS),
    "is_float": ("(DType dtype)", Type.BOOL),
    "compute_dtype": ("(DType dtype)", Type.DTYPE),
    "default_dtype": ("()", Type.DTYPE),
    "is_number": ("(Tensor operand)", Type.BOOL),
    "number": ("(Tensor operand)", Type.FLOAT),
}
_ATTRIBUTES = {"shape": Type.DIMS, "ndim": Type.INT, "dtype": Type.DTYPE, "weak": Type.BOOL}
_CONSTANTS: dict[type, Type] = {
    bool: Type.BOOL,
    int: Type.INT,
    float: Type.FLOAT,
    str: Type.STR,
    type(None): Type.NONE,
}
_NUMBERS = (Type.INT, Type.FLOAT, Type.BOOL)

_Signature = tuple[Sequence[Argument], tuple[Type, ...]]
_Typed = tuple[ast.expr, Type]
_Results = tuple[ast.expr, tuple[Type, ...]]
_Scope = dict[str, Type]


def lower_book(book: RuleBook) -> None:
    signatures: dict[str, _Signature] = {
        formula.name: (formula.arguments, formula.returns) for formula in book.formulas()
    }
    for rule in book.rules.values():
        signatures[rule.name] = (rule.arguments, (Type.TENSOR,) * len(rule.outputs))
    operators = {rule.operator: rule.name for rule in book.rules.values() if rule.operator}
    for formula in book.formulas():
        _Lowering(formula, signatures, operators).run()


def reads_elements(book: RuleBook, formula: Formula, name: str) -> bool:
    """Whether `formula` needs more of the tensor `name` than its shape and dtype."""
    uses: set[ast.AST] = set()
    harmless: set[ast.AST] = set()
    for node in ast.walk(ast.Module(formula.body, [])):
        match node:
            case ast.Name(id=used, ctx=ast.Load()) if used == name:
                uses.add(node)
            case ast.Attribute(value=ast.Subscript(value=owner) | owner):
                harmless.add(owner)
            case ast.Compare(left=owner, ops=[ast.Is() | ast.IsNot()]):
                harmless.add(owner)
            case ast.Call(func=ast.Name(id=callee), args=args) if callee in book.helpers:
                helper = book.helpers[callee]
                for given, argument in zip(args, helper.arguments, strict=True):
                    if isinstance(given, ast.Name) and given.id == name:
                        harmless |= (
                            set() if reads_elements(book, helper, argument.name) else {given}
                        )
    return bool(uses - harmless)


def _call(name: str, *args: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(name, ast.Load()), list(args), [])


class _Lowering:
    def __init__(
        self, formula: Formula, signatures: dict[str, _Signature], operators: dict[str, str]
    ) -> None:
        self.formula = formula
        self.signatures = signatures
        self.operators = operators

    def run(self) -> None:
        formula = self.formula
        self.block(formula.body, {a.name: a.type for a in formula.arguments})
        if formula.returns != (Type.NONE,) and not isinstance(formula.body[-1], ast.Return):
            self.fail(formula.body[-1], "the formula must end in a return")

    def fail(self, node: ast.AST, cause: str) -> NoReturn:
        raise RuleError(line_of(node, self.formula.where), cause)

    def block(self, body: list[ast.stmt], outer: _Scope) -> None:
        # As in C++, a name lives only in the block that first assigns it.
        scope = dict(outer)
        for statement in body:
            self.statement(statement, scope)

    def statement(self, node: ast.stmt, scope: _Scope) -> None:
        match node:
            case ast.Assign(targets=[ast.Name(id=name)]) if name in scope:
                node.value = self.expect(node.value, scope[name], scope)
            case ast.Assign(targets=[ast.Name(id=name)]):
                node.value, scope[name] = self.expression(node.value, scope)
                if scope[name] is Type.NONE:
                    node.value, scope[name] = _call("no_tensor"), Type.OPTIONAL
            case ast.Assign(targets=[ast.Tuple(elts=targets)]):
                node.value, types = self.several(node.value, len(targets), scope)
                for target, type_ in zip(targets, types, strict=True):
                    if not isinstance(target, ast.Name) or target.id in scope:
                        self.fail(node, f"`{ast.unparse(target)}` must be a new name")
                    scope[target.id] = type_
            case ast.AugAssign(target=ast.Name(id=name)):
                if scope.get(name) not in (Type.INT, Type.DIMS):
                    self.fail(node, f"{name} is no int or Dims; tensors are never updated in place")
                node.value = self.expect(node.value, scope[name], scope)
            case ast.If() | ast.While(orelse=[]):
                node.test = self.expect(node.test, Type.BOOL, scope)
                self.block(node.body, scope)
                self.block(node.orelse, scope)
            case ast.For(target=ast.Name(id=name), orelse=[]):
                node.iter, item = self.iterable(node.iter, scope)
                self.block(node.body, scope | {name: item})
            case ast.Return(value=ast.Tuple(elts=items)) if len(self.formula.returns) > 1:
                if len(items) != len(self.formula.returns):
                    self.fail(node, f"expected {len(self.formula.returns)} results")
                wanted = zip(items, self.formula.returns, strict=True)
                items[:] = [self.expect(item, type_, scope) for item, type_ in wanted]
            case ast.Return(value=ast.Call() as value) if len(self.formula.returns) > 1:
                node.value, _ = self.several(value, len(self.formula.returns), scope)
            case ast.Return(value=ast.expr() as value) if len(self.formula.returns) == 1:
                node.value = self.expect(value, self.formula.returns[0], scope)
            case ast.Expr(value=ast.Call(func=ast.Name(id="check"), args=args)):
                self.check(node, args, scope)
            case ast.Expr():
                node.value = self.expect(node.value, Type.NONE, scope)
            case _:
                self.fail(node, f"formulas do not allow `{ast.unparse(node).splitlines()[0]}`")

    def check(self, node: ast.stmt, args: list[ast.expr], scope: _Scope) -> None:
        if len(args) == 2:
            args.append(ast.Name("ShapeError", ast.Load()))
        if len(args) != 3 or ast.unparse(args[2]) not in ERROR_NAMES:
            self.fail(node, f"check takes a condition, a message and one of {ERROR_NAMES}")
        args[0] = self.expect(args[0], Type.BOOL, scope)
        if not isinstance(args[1], ast.JoinedStr):
            self.expect(args[1], Type.STR, scope)
            return
        for piece in args[1].values:
            if isinstance(piece, ast.FormattedValue):
                piece.value, _ = self.expression(piece.value, scope)

    def iterable(self, node: ast.expr, scope: _Scope) -> _Typed:
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "range":
            bounds = [self.expect(bound, Type.INT, scope) for bound in node.args]
            if len(bounds) not in (1, 2):
                self.fail(node, "range takes no step here")
            return _call("range", *bounds), Type.INT
        lowered, type_ = self.expression(node, scope)
        return lowered, self.item_type(node, type_)

    def item_type(self, node: ast.expr, sequence: Type) -> Type:
        if sequence not in (Type.DIMS, Type.TENSORS):
            self.fail(node, f"`{ast.unparse(node)}` is {sequence.value}, which has no items")
        return Type.INT if sequence is Type.DIMS else Type.TENSOR

    def expect(self, node: ast.expr, wanted: Type, scope: _Scope) -> ast.expr:
        return self.convert(node, self.expression(node, scope), wanted)

    def convert(self, node: ast.expr, typed: _Typed, wanted: Type) -> ast.expr:
        lowered, found = typed
        if found is wanted or (found.is_tensor and wanted.is_tensor):
            return lowered
        if found in _NUMBERS and wanted.is_tensor:
            return _call("wrap_number", lowered)
        if found is Type.NONE and wanted is Type.OPTIONAL:
            return _call("no_tensor")
        if found is Type.INT and wanted is Type.FLOAT:
            return _call("float", lowered)
        if found in _NUMBERS and wanted is Type.SCALAR:
            return lowered
        self.fail(node, f"`{ast.unparse(node)}` is {found.value}, where {wanted.value} is needed")

    def expression(self, node: ast.expr, scope: _Scope) -> _Typed:
        match node:
            case ast.Constant(value=value) if type(value) in _CONSTANTS:
                return node, _CONSTANTS[type(value)]
            case ast.Name(id=name):
                if name not in scope and name not in DTYPE_NAMES:
                    self.fail(node, f"unknown name {name}")
                return node, scope.get(name, Type.DTYPE)
            case ast.Attribute(attr=attribute) if attribute in _ATTRIBUTES:
                node.value = self.expect(node.value, Type.TENSOR, scope)
                return node, _ATTRIBUTES[attribute]
            case ast.Tuple():
                node.elts = [self.expect(item, Type.INT, scope) for item in node.elts]
                return node, Type.DIMS
            case ast.Subscript():
                return self.subscript(node, scope)
            case ast.BoolOp():
                node.values = [self.expect(value, Type.BOOL, scope) for value in node.values]
                return node, Type.BOOL
            case ast.UnaryOp(op=ast.Not()):
                node.operand = self.expect(node.operand, Type.BOOL, scope)
                return node, Type.BOOL
            case ast.UnaryOp():
                node.operand, type_ = operand = self.expression(node.operand, scope)
                return self.tensor_operator(node, node.op, [operand]) or (node, type_)
            case ast.BinOp():
                return self.binary(node, scope)
            case ast.Compare(ops=[operator], comparators=[right]):
                operands = [self.expression(node.left, scope), self.expression(right, scope)]
                node.left, node.comparators = operands[0][0], [operands[1][0]]
                if isinstance(operator, ast.Is | ast.IsNot):
                    return node, Type.BOOL
                return self.tensor_operator(node, operator, operands) or (node, Type.BOOL)
            case ast.IfExp():
                return self.choice(node, scope)
            case ast.Call(func=ast.Name(id=name)):
                return self.call(node, name, scope)
        self.fail(node, f"formulas do not allow `{ast.unparse(node)}`")

    def several(self, node: ast.expr, count: int, scope: _Scope) -> _Results:
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            lowered, types = self.invoke(node, node.func.id, scope)
            if len(types) == count > 1:
                return lowered, types
        self.fail(node, f"`{ast.unparse(node)}` is no call with {count} results")

    def subscript(self, node: ast.Subscript, scope: _Scope) -> _Typed:
        if not isinstance(node.slice, ast.Slice):
            node.value, sequence = self.expression(node.value, scope)
            node.slice = self.expect(node.slice, Type.INT, scope)
            return node, self.item_type(node.value, sequence)
        bounds = node.slice
        if bounds.step:
            self.fail(node, "slices take no step here")
        node.value = self.expect(node.value, Type.DIMS, scope)
        bounds.lower = bounds.lower and self.expect(bounds.lower, Type.INT, scope)
        bounds.upper = bounds.upper and self.expect(bounds.upper, Type.INT, scope)
        return node, Type.DIMS

    def binary(self, node: ast.BinOp, scope: _Scope) -> _Typed:
        operands = [self.expression(node.left, scope), self.expression(node.right, scope)]
        if on_tensors := self.tensor_operator(node, node.op, operands):
            return on_tensors
        (node.left, left), (node.right, right) = operands
        if not isinstance(node.op, ast.Add | ast.Sub | ast.Mult | ast.Div | ast.FloorDiv | ast.Mod):
            self.fail(node, f"`{ast.unparse(node)}` needs a tensor")
        if left is Type.DIMS:
            return node, left
        is_float = Type.FLOAT in (left, right) or isinstance(node.op, ast.Div)
        return node, Type.FLOAT if is_float else Type.INT

    def tensor_operator(
        self, node: ast.expr, operator: ast.AST, operands: list[_Typed]
    ) -> _Typed | None:
        if not any(type_.is_tensor for _, type_ in operands):
            return None
        op = self.operators.get(_OPERATOR_OF.get(type(operator), ""))
        if op is None:
            self.fail(node, f"no rule gives tensors the operator in `{ast.unparse(node)}`")
        return _call(op, *[self.convert(node, x, Type.TENSOR) for x in operands]), Type.TENSOR

    def choice(self, node: ast.IfExp, scope: _Scope) -> _Typed:
        node.test = self.expect(node.test, Type.BOOL, scope)
        body, orelse = self.expression(node.body, scope), self.expression(node.orelse, scope)
        found = (body[1], orelse[1])
        type_ = Type.OPTIONAL if Type.NONE in found else Type.FLOAT if Type.FLOAT in found else None
        type_ = type_ or body[1]
        node.body = self.convert(node.body, body, type_)
        node.orelse = self.convert(node.orelse, orelse, type_)
        return node, type_

    def call(self, node: ast.Call, name: str, scope: _Scope) -> _Typed:
        if name in scope:
            self.fail(node, f"{name} is a variable here, so it cannot be called")
        match name, node.args:
            case "len", [sequence]:
                lowered, type_ = self.expression(sequence, scope)
                self.item_type(sequence, type_)
                return _call("len", lowered), Type.INT
            case (("min" | "max"), [first, second]):
                lowered, type_ = self.expression(first, scope)
                name = "smaller" if name == "min" else "larger"
                return _call(name, lowered, self.expect(second, type_, scope)), type_
            case "tuple", [ast.GeneratorExp(generators=[loop]) as items]:
                loop.iter, item = self.iterable(loop.iter, scope)
                inner = scope | {ast.unparse(loop.target): item}
                loop.ifs = [self.expect(test, Type.BOOL, inner) for test in loop.ifs]
                items.elt = self.expect(items.elt, Type.INT, inner)
                return node, Type.DIMS
        lowered, returns = self.invoke(node, name, scope)
        if len(returns) > 1:
            self.fail(node, f"{name} has several outputs; assign them to as many names")
        return lowered, returns[0]

    def invoke(self, node: ast.Call, name: str, scope: _Scope) -> _Results:
        arguments, returns = self.signature(node, name)
        given = dict(zip([a.name for a in arguments], node.args, strict=False))
        for keyword in node.keywords:
            if given.setdefault(str(keyword.arg), keyword.value) is not keyword.value:
                self.fail(node, f"argument {keyword.arg} is given twice")
        if len(node.args) > len(arguments) or given.keys() - {a.name for a in arguments}:
            self.fail(node, f"{name} takes ({names_of(arguments)})")
        lowered_args = []
        for argument in arguments:
            value = given.get(argument.name, argument.default)
            if value is None:
                self.fail(node, f"{name} needs its argument {argument.name}")
            lowered_args.append(self.expect(value, argument.type, scope))
        return _call(name, *lowered_args), returns

    def signature(self, node: ast.Call, name: str) -> _Signature:
        if name in _BUILTINS:
            text, result = _BUILTINS[name]
            return parse_arguments(Text(text, self.formula.where)), (result,)
        if name not in self.signatures:
            self.fail(node, f"unknown op or helper {name}")
        return self.signatures[name]
