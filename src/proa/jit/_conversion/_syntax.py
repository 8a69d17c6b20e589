"""Small questions about syntax trees, and shorthands for building them."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

N = TypeVar("N", bound=ast.AST)

Function = ast.FunctionDef | ast.Lambda
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
Loop = ast.For | ast.While

# Names that the conversion adds cannot be written in Python, so they clash with none.
HOOKS = ".hooks"


class Check(ast.If):
    """An `if` without `else` whose body only raises. A program checks that it is not entered."""


def own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """All below `roots` but the bodies of nested functions and the targets of comprehensions."""
    pending = list(roots)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif isinstance(node, Function):
            pending += [node.args, *getattr(node, "decorator_list", ())]
        else:
            pending += ast.iter_child_nodes(node)


def bound(roots: Iterable[ast.AST]) -> set[str]:
    names = set()
    for node in own_nodes(roots):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.FunctionDef | ast.ExceptHandler | ast.pattern):
            names.add(getattr(node, "name", None) or getattr(node, "rest", None) or "")
    return names - {""}


def used(roots: Iterable[ast.AST | None]) -> set[str]:
    nodes = (node for root in roots if root for node in ast.walk(root))
    return {x.id for x in nodes if isinstance(x, ast.Name) and not isinstance(x.ctx, ast.Store)}


def declared(roots: Iterable[ast.AST], kind: type[ast.Global | ast.Nonlocal]) -> set[str]:
    return {name for node in own_nodes(roots) if isinstance(node, kind) for name in node.names}


def parameters(node: Function) -> list[ast.arg]:
    given = node.args
    every = [*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg]
    return [parameter for parameter in every if parameter]


def contains(roots: Iterable[ast.AST], kinds: Any) -> bool:
    return any(isinstance(node, kinds) for node in own_nodes(roots))


def may_jump(node: ast.AST, kinds: Any = ast.Return | ast.Break | ast.Continue) -> bool:
    """Whether a `return`, `break` or `continue` can leave `node`."""
    if isinstance(node, ast.expr | ast.FunctionDef):
        return False
    if isinstance(node, Loop):
        inner = any(may_jump(part, ast.Return) for part in node.body)
        return inner or any(may_jump(part, kinds) for part in node.orelse)
    return isinstance(node, kinds) or any(may_jump(x, kinds) for x in ast.iter_child_nodes(node))


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def assign(name: str, value: ast.expr) -> ast.Assign:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def method_call(owner: str, name: str, *arguments: Any) -> ast.Call:
    """An argument that is no tree is a constant."""
    trees = [x if isinstance(x, ast.expr) else ast.Constant(x) for x in arguments]
    return ast.Call(ast.Attribute(load(owner), name, ast.Load()), trees, [])


def hook(name: str, *arguments: Any) -> ast.Call:
    return method_call(HOOKS, name, *arguments)


def is_hook(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == HOOKS


def signature(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def definition(name: str, body: list[ast.stmt], *names: str) -> ast.FunctionDef:
    return ast.FunctionDef(name, signature(*names), body, [], None)  # type: ignore[call-overload,no-any-return,unused-ignore]


def refusal(what: str) -> ast.Call:
    return hook("refuse", f"{what} cannot be captured")


def at(place: ast.AST, node: N) -> N:
    """Only the first line counts, or Python would report a hook's call at the last."""
    located: Any = ast.copy_location(node, place)
    if getattr(located, "end_lineno", None) != getattr(located, "lineno", None):
        located.end_lineno, located.end_col_offset = located.lineno, located.col_offset
    return node
