"""Finds the lists that only collect, and makes an assignment of each `append` to one.

Nothing else can refer to such a list while it grows, so a branch or loop may replace it.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from proa.jit._conversion._syntax import assign, at, bound, declared, hook, load, own_nodes

_READERS = ("len", "stack", "cat", "concat", "concatenate")


def mark_collectors(function: ast.FunctionDef, file: str) -> None:
    shared = declared(function.body, ast.Global) | declared(function.body, ast.Nonlocal)
    for block in list(_blocks(function)):
        for position, statement in enumerate(block):
            for name, display in _new_lists(statement):
                site = file, statement.lineno, name
                if name not in shared and _rewrite(function, block[position + 1 :], name, site):
                    _Marking(display, site).visit(statement)


class _Marking(ast.NodeTransformer):
    def __init__(self, display: ast.List, site: object) -> None:
        self._display, self._site = display, site

    def visit_List(self, node: ast.List) -> ast.expr:
        return at(node, hook("collector", node, self._site)) if node is self._display else node


def _new_lists(statement: ast.stmt) -> list[tuple[str, ast.List]]:
    pairs: list[tuple[ast.expr, ast.expr | None]] = []
    match statement:
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
            is_starred = any(isinstance(x, ast.Starred) for x in (*targets, *values))
            pairs = [] if is_starred else list(zip(targets, values, strict=False))
        case ast.Assign([target], value) | ast.AnnAssign(target, value=value):
            pairs = [(target, value)]
    return [(x.id, y) for x, y in pairs if isinstance(x, ast.Name) and isinstance(y, ast.List)]


def _blocks(function: ast.FunctionDef) -> Iterator[list[ast.stmt]]:
    yield function.body
    for node in own_nodes(function.body):
        if isinstance(node, ast.stmt) and not isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield from (getattr(node, field, []) for field in ("body", "orelse"))


def _rewrite(function: ast.FunctionDef, rest: list[ast.stmt], name: str, site: object) -> bool:
    """Rewrites the appends in `rest`, if the list gets no second name until the last of them."""
    last = max((i for i, x in enumerate(rest, 1) if _appends([x], name)), default=0)
    growing = rest[:last]
    appends = _appends(growing, name)
    nodes = [node for statement in growing for node in ast.walk(statement)]
    harmless = {part for node in nodes for part in _only_read(node)}
    harmless.update(call.func.value for call in appends.values())  # type: ignore[attr-defined]
    uses = {node for node in nodes if isinstance(node, ast.Name) and node.id == name}
    closures = (x for x in own_nodes(function.body) if isinstance(x, ast.FunctionDef | ast.Lambda))
    is_enclosed = any(getattr(x, "id", None) == name for f in closures for x in ast.walk(f))
    if not appends or is_enclosed or name in bound(growing) or not uses <= harmless:
        return False
    for block in _blocks(function):
        for position, statement in enumerate(block):
            if call := appends.get(statement):
                grown = at(statement, hook("appended", load(name), *call.args, site))
                block[position] = at(statement, assign(name, grown))
    return True


def _appends(roots: list[ast.stmt], name: str) -> dict[ast.AST, ast.Call]:
    found: dict[ast.AST, ast.Call] = {}
    for node in own_nodes(roots):
        match node:
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(owner), "append"), [_], []) as call):
                if owner == name:
                    found[node] = call
    return found


def _only_read(node: ast.AST) -> list[ast.AST]:
    """The operands that `node` neither changes nor keeps while the function goes on."""
    match node:
        case ast.Subscript(value, ctx=ast.Load()) | ast.If(value) | ast.IfExp(value):
            return [value]
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name), [first, *_]) if name in _READERS:
            return [first]
        case ast.Return(value):
            return list(ast.walk(value)) if value else []
    return []
