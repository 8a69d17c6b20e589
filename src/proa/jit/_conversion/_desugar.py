"""Rewrites statements in terms of fewer kinds, with the same meaning."""

from __future__ import annotations

import ast
import itertools
from typing import Any

from proa.jit._conversion._syntax import (
    Check,
    Function,
    assign,
    at,
    contains,
    hook,
    load,
    may_jump,
    parameters,
    refusal,
)


def mangle(node: Function, class_name: str) -> None:
    """Spells out `__private` names, since the function is compiled away from its class."""
    if not (owner := class_name.lstrip("_")):
        return
    for part in ast.walk(node):
        field = _NAME_FIELDS.get(type(part))
        if field and (name := getattr(part, field))[:2] == "__" and name[-2:] != "__":
            setattr(part, field, f"_{owner}{name}")


_NAME_FIELDS: dict[type, str] = {ast.Name: "id", ast.Attribute: "attr", ast.arg: "arg"}


class Desugar(ast.NodeTransformer):
    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._first_parameters: list[list[ast.arg]] = []

    def generic_visit(self, node: ast.AST) -> ast.AST:
        super().generic_visit(node)
        for field in ("body", "orelse", "finalbody"):
            if isinstance(statements := getattr(node, field, None), list):
                setattr(node, field, _with_tails_in_branches(statements))
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        for parameter in parameters(node):
            parameter.annotation = None
        if not _always_jumps(node.body):
            node.body.append(at(node.body[-1], ast.Return(None)))
        self._first_parameters.append(parameters(node)[:1])
        self.generic_visit(node)
        self._first_parameters.pop()
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """A branch becomes a function of its own, where a bare `super()` would find no self."""
        if getattr(node.func, "id", None) == "super" and not node.args and self._first_parameters:
            node.args = [load("__class__"), *(load(x.arg) for x in self._first_parameters[-1])]
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        plain = ast.Assign([node.target], node.value) if node.value else ast.Pass()
        return self.visit(at(node, plain))

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        self.generic_visit(node)
        target, steps = node.target, []
        for field in ("value", "slice"):  # evaluated only once
            if hasattr(target, field):
                name = f".part{next(self._numbers)}"
                steps.append(assign(name, getattr(target, field)))
                setattr(target, field, load(name))
        current = type(target)(**{**vars(target), "ctx": ast.Load()})
        result = hook("update", type(node.op).__name__, current, node.value)
        return [at(node, step) for step in (*steps, ast.Assign([target], result))]

    def visit_Assert(self, node: ast.Assert) -> Any:
        error = ast.Call(load("AssertionError"), [node.msg] if node.msg else [], [])
        test = ast.UnaryOp(ast.Not(), node.test) if __debug__ else ast.Constant(False)
        return self.visit(at(node, ast.If(test, [ast.Raise(error, None)], [])))

    def visit_If(self, node: ast.If) -> Any:
        self.generic_visit(node)
        if _only_raises(node.body):
            return [at(node, Check(node.test, node.body, [])), *node.orelse]
        if _only_raises(node.orelse):
            return [at(node, Check(ast.UnaryOp(ast.Not(), node.test), node.orelse, [])), *node.body]
        return node

    def visit_Import(self, node: ast.Import) -> Any:
        steps = []
        for alias in node.names:
            module = hook("module", alias.name, ("__name__",) if alias.asname else (), 0)
            steps.append(at(node, assign(alias.asname or alias.name.partition(".")[0], module)))
        return steps

    def visit_ImportFrom(self, node: ast.ImportFrom) -> Any:
        steps = []
        for alias in node.names:
            module = hook("module", node.module or "", (alias.name,), node.level)
            value = ast.Attribute(module, alias.name, ast.Load())
            steps.append(at(node, assign(alias.asname or alias.name, value)))
        return steps

    def visit_Try(self, node: ast.Try) -> Any:
        if any(map(may_jump, node.finalbody)):
            return at(node, ast.Expr(refusal("a jump out of `finally`")))
        return self.generic_visit(node)

    def _refuse(self, node: ast.stmt) -> ast.stmt:
        return at(node, ast.Expr(refusal("a class, a coroutine or `except*`")))

    visit_ClassDef = visit_AsyncFunctionDef = visit_TryStar = _refuse


def _only_raises(body: list[ast.stmt]) -> bool:
    if not body or not isinstance(body[-1], ast.Raise):
        return False
    return not any(map(may_jump, body)) and not contains(body, ast.Yield | ast.YieldFrom)


def _always_jumps(body: list[ast.stmt]) -> bool:
    last = body[-1] if body else None
    if isinstance(last, ast.If):
        return _always_jumps(last.body) and _always_jumps(last.orelse)
    return isinstance(last, ast.Return | ast.Break | ast.Continue)


def _with_tails_in_branches(body: list[ast.stmt]) -> list[ast.stmt]:
    """What follows `if c: return` is its `else`, and so the two make one `cond`."""
    for position, statement in enumerate(body[:-1], 1):
        if type(statement) is ast.If:
            if _always_jumps(statement.body):
                statement.orelse = _with_tails_in_branches(statement.orelse + body[position:])
                return body[:position]
            if _always_jumps(statement.orelse):
                statement.body = _with_tails_in_branches(statement.body + body[position:])
                return body[:position]
    return body
