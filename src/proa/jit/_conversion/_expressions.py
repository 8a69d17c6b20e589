"""Routes expressions through the hooks of `proa.jit._hooks`."""

from __future__ import annotations

import ast
from typing import Any

from proa.jit._conversion._syntax import (
    HOOKS,
    Comprehension,
    at,
    bound,
    contains,
    hook,
    is_hook,
    load,
    parameters,
    signature,
)

# These would mean something else inside a lambda.
_TIED_TO_THE_FRAME = ast.NamedExpr | ast.Yield | ast.YieldFrom


class Calls(ast.NodeTransformer):
    """Only the calls. They are still made by the function's own frame."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        node.func = at(node.func, hook("callee", node.func))
        return node


class Expressions(ast.NodeTransformer):
    def __init__(self, function: ast.FunctionDef) -> None:
        # A loop's variable is guarded where it is used, and so only as far as it is.
        loops = (node for node in ast.walk(function) if isinstance(node, ast.For))
        self.glimpsed = {x.target.id for x in loops if isinstance(x.target, ast.Name)}
        self.unsure: set[str] = set()  # variables that some path may leave without a value
        # For each scope, its own names and those that it declares global.
        self.scopes: list[tuple[set[str], set[str]]] = []

    def visit(self, node: ast.AST) -> Any:
        result = super().visit(node)
        return at(node, result) if isinstance(result, ast.expr) and result is not node else result

    def is_local(self, name: str) -> bool:
        for own, global_ in reversed(self.scopes):
            if name in own or name in global_:
                return name in own
        return name == HOOKS

    def test(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp):
            return at(node, self._chain(node, self.test))
        return at(node, hook("truth", self.visit(node)))

    def glimpse(self, node: ast.expr) -> ast.expr:
        """A value of which one part is taken, so that a container need not be guarded whole."""
        result: ast.expr = self.visit(node)
        if (
            isinstance(result, ast.Call)
            and is_hook(result.func)
            and getattr(result.func, "attr", None) == "whole"
        ):
            return at(node, result.args[0])
        return result

    def _place(self, kind: str, owner: list[ast.expr], key: ast.expr, node: Any) -> ast.expr:
        if isinstance(node.ctx, ast.Load):
            return hook("whole", at(node, hook(kind, *owner, key)))
        return ast.Subscript(hook(f"{kind}s", *owner), key, node.ctx)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if not self.is_local(node.id):
            return self._place("variable", [], ast.Constant(node.id), node)
        if not isinstance(node.ctx, ast.Load):
            return node
        value = at(node, hook("assigned", node)) if node.id in self.unsure else node
        return hook("whole", value) if node.id in self.glimpsed else value

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        return self._place("attribute", [self.glimpse(node.value)], ast.Constant(node.attr), node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        return self._place("item", [self.glimpse(node.value)], self.visit(node.slice), node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        node.args = list(map(self.visit, node.args))
        if is_hook(node.func):
            return node
        node.func = at(node.func, hook("callee", self.glimpse(node.func)))
        for keyword in node.keywords:
            value = self.visit(keyword.value)
            keyword.value = value if keyword.arg else hook("mapping", value)
        return hook("whole", node)

    def visit_Starred(self, node: ast.Starred) -> ast.expr:
        value = self.visit(node.value)
        node.value = hook("iterable", value) if isinstance(node.ctx, ast.Load) else value
        return node

    def visit_YieldFrom(self, node: ast.YieldFrom) -> ast.expr:
        return ast.YieldFrom(hook("iterable", self.visit(node.value)))

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        if not self.is_local(node.target.id):
            return hook("refuse", "`:=` to an outside variable cannot be captured")
        return ast.NamedExpr(node.target, self.visit(node.value))

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        self.generic_visit(node)
        node.value = hook("shown", node.value)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        return hook("binary", type(node.op).__name__, self.visit(node.left), self.visit(node.right))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.op, ast.Not):
            return hook("negation", self.test(node.operand))
        return hook("unary", type(node.op).__name__, self.visit(node.operand))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        if len(node.ops) == 1:
            is_lookup = isinstance(node.ops[0], ast.In | ast.NotIn | ast.Is | ast.IsNot)
            right = (self.glimpse if is_lookup else self.visit)(node.comparators[0])
            return hook("compare", type(node.ops[0]).__name__, self.visit(node.left), right)
        if contains(node.comparators, _TIED_TO_THE_FRAME):
            return hook("refuse", "`:=` or `yield` in a chained comparison cannot be captured")
        names = tuple(type(op).__name__ for op in node.ops)
        later = [_deferred(self.visit(operand)) for operand in node.comparators]
        return hook("compare_chain", names, self.visit(node.left), *later)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return self._chain(node, self.visit)

    def _chain(self, node: ast.BoolOp, convert: Any) -> ast.expr:
        is_tied = contains(node.values[1:], _TIED_TO_THE_FRAME)
        *values, result = map(convert, node.values)
        if is_tied:
            return ast.BoolOp(node.op, [*values, result])
        for value in reversed(values):
            name = "both" if isinstance(node.op, ast.And) else "either"
            result = at(node, hook(name, value, _deferred(result)))
        return result  # type: ignore[no-any-return]

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        is_tied = contains([node.body, node.orelse], _TIED_TO_THE_FRAME)
        test, body, orelse = self.test(node.test), self.visit(node.body), self.visit(node.orelse)
        if is_tied:
            return ast.IfExp(test, body, orelse)
        return hook("choose", test, _deferred(body), _deferred(orelse))

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        node.args = self.visit(node.args)
        own = {parameter.arg for parameter in parameters(node)} | bound([node.body])
        self.scopes.append((own, set()))
        node.body = self.visit(node.body)
        self.scopes.pop()
        return node

    def _display(self, node: ast.expr) -> ast.expr:
        self.generic_visit(node)
        is_target = isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
        return node if is_target else hook("new", node)

    visit_List = visit_Set = _display

    def visit_Dict(self, node: ast.Dict) -> ast.expr:
        result = self._display(node)
        pairs = zip(node.keys, node.values, strict=True)
        node.values = [value if key else hook("mapping", value) for key, value in pairs]
        return result

    def _comprehension(self, node: Comprehension) -> ast.expr:
        first = self.visit(node.generators[0].iter)  # in the scope around it
        node.generators[0].iter = load(HOOKS)
        self.scopes.append((bound(part.target for part in node.generators), set()))
        self.generic_visit(node)
        self.scopes.pop()
        node.generators[0].iter = first
        for part in node.generators:
            part.iter = hook("iterable", part.iter)
            part.ifs = [hook("truth", condition) for condition in part.ifs]
        return hook("new", node)

    visit_ListComp = visit_SetComp = visit_GeneratorExp = _comprehension

    def visit_DictComp(self, node: ast.DictComp) -> ast.expr:
        result = self._comprehension(node)
        if not node.value:  # `{**part for part in parts}`
            node.key = hook("mapping", node.key)
        return result


def _deferred(value: ast.expr) -> ast.expr:
    return ast.Lambda(signature(), value)
