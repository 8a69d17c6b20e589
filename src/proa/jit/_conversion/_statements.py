"""Turns branches and loops into closures, which `proa.jit._flow` runs or traces.

    if c:                       def then():
        y = a                       nonlocal y
    else:                 ->        y = a
        return b                def otherwise():
    ...                             flow.leave(b)
                                flow.branch(c, then, otherwise, variables)
                                def rest(): ...
                                flow.proceed(rest, variables)

A jump inside a closure only sets the flow's state, so what follows it is a closure too.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Sequence
from typing import Any

from proa.jit._conversion._expressions import Expressions
from proa.jit._conversion._liveness import Live, Liveness
from proa.jit._conversion._syntax import (
    Check,
    assign,
    at,
    bound,
    contains,
    declared,
    definition,
    hook,
    load,
    may_jump,
    method_call,
    own_nodes,
    parameters,
    refusal,
)

BLOCK = ".block"
_YIELDS = ast.Yield | ast.YieldFrom


def convert_function(node: ast.FunctionDef, expressions: Expressions) -> None:
    global_, nonlocal_ = declared(node.body, ast.Global), declared(node.body, ast.Nonlocal)
    shared = {name for name in nonlocal_ if expressions.is_local(name)}
    assigned = bound(node.body) - global_ - nonlocal_
    given = {x.arg for x in parameters(node)} | {x.name for x in getattr(node, "type_params", ())}
    expressions.scopes.append((assigned | given, global_))
    body = _Statements(node, expressions).block(node.body)
    expressions.scopes.pop()
    # `nonlocal` in a closure needs a binding here, though it never runs.
    bindings: list[ast.stmt] = [assign(name, ast.Constant(None)) for name in sorted(assigned)]
    node.body = [
        *([ast.Nonlocal(sorted(shared)), ast.Expr(hook("share_variables"))] if shared else []),
        ast.If(ast.Constant(False), bindings or [ast.Pass()], []),
        assign(".flow", hook("flow")),
        *([ast.Expr(hook("new", load(node.args.kwarg.arg)))] if node.args.kwarg else []),
        *body,
        ast.Return(ast.Attribute(load(".flow"), "result", ast.Load())),
    ]


class _Statements:
    def __init__(self, function: ast.FunctionDef, expressions: Expressions) -> None:
        self._expressions = expressions
        self._liveness = Liveness(function)
        expressions.unsure |= self._liveness.unsure & expressions.scopes[-1][0]
        self._is_generator = contains(function.body, _YIELDS)
        self._numbers = itertools.count()
        self._flow = ".flow"
        self._in_closure = False

    def block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        converted: list[ast.stmt] = []
        for position, node in enumerate(body, 1):
            jumps = self._sets_flow(node)
            converted += [at(node, part) for part in self._statement(node)]
            if jumps and body[position:]:
                return converted + self._unless_jumped(body[position:])
        return converted

    def _sets_flow(self, node: ast.stmt) -> bool:
        if not self._in_closure and (self._is_generator or isinstance(node, ast.Return)):
            return False
        return may_jump(node)

    def _unless_jumped(self, body: list[ast.stmt]) -> list[ast.stmt]:
        names = self._assigned(body)
        variables = _variables(names, self._liveness.after[body[-1]])
        rest = self._closure(body, names)
        return [at(body[0], x) for x in (rest, self._call("proceed", load(rest.name), variables))]

    def _assigned(self, parts: Sequence[ast.AST]) -> list[str]:
        return sorted(filter(self._expressions.is_local, bound(parts)))

    def _call(self, name: str, *arguments: Any) -> ast.stmt:
        return ast.Expr(method_call(self._flow, name, *arguments))

    def _closure(
        self, body: list[ast.stmt], names: list[str], *given: str, first: Sequence[ast.stmt] = ()
    ) -> ast.FunctionDef:
        outer, self._in_closure = self._in_closure, True
        declaration = ast.Nonlocal(names) if names else ast.Pass()
        statements = [declaration, *first, *self.block(body)]
        self._in_closure = outer
        return definition(f"{BLOCK}{next(self._numbers)}", statements, *given)

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        visit = self._expressions.visit
        match node:
            case ast.Global() | ast.Nonlocal():
                return [ast.Pass()]
            case ast.FunctionDef():
                return self._function(node)
            case Check(test, body):
                return [ast.If(hook("fails", self._expressions.test(test)), self.block(body), [])]
            case ast.If() | ast.While() | ast.For() if self._stays_python(node):
                return [self._as_python(node)]
            case ast.If():
                return self._branch(node)
            case ast.While() | ast.For():
                return self._loop(node)
            case ast.Return(value) if self._in_closure:
                return [self._call("leave", value and visit(value))]
            case ast.Break() | ast.Continue() if self._in_closure:
                return [self._call("stop" if isinstance(node, ast.Break) else "skip")]
            case ast.With(items, body):
                for item in map(visit, items):
                    item.context_expr = at(item.context_expr, hook("context", item.context_expr))
                return [ast.With(items, self.block(body))]
            case ast.Try():
                return self._try(node)
            case ast.Match():
                return self._match(node)
            case ast.Assign([ast.Tuple() | ast.List()]):
                visit(node)
                node.value = hook("iterable", node.value)
                return [node]
        return [visit(node)]

    def _stays_python(self, node: ast.stmt) -> bool:
        """A closure cannot yield for its generator, nor jump past a `yield`."""
        if self._in_closure or not self._is_generator:
            return False
        return contains([node], _YIELDS) or may_jump(node)

    def _as_python(self, node: ast.If | ast.While | ast.For) -> ast.stmt:
        if isinstance(node, ast.For):
            node.target = self._expressions.visit(node.target)
            node.iter = hook("iterable", self._expressions.visit(node.iter))
        else:
            node.test = self._expressions.test(node.test)
        node.body, node.orelse = self.block(node.body), self.block(node.orelse)
        return node

    def _function(self, node: ast.FunctionDef) -> list[ast.stmt]:
        visit = self._expressions.visit
        if not self._expressions.is_local(node.name):
            return [ast.Expr(refusal("a global `def`"))]
        node.args = visit(node.args)
        node.decorator_list = [at(x, hook("callee", visit(x))) for x in node.decorator_list]
        convert_function(node, self._expressions)
        return [node]

    def _branch(self, node: ast.If) -> list[ast.stmt]:
        names = self._assigned(node.body + node.orelse)
        test = self._expressions.test(node.test)
        then, otherwise = self._closure(node.body, names), self._closure(node.orelse, names)
        variables = _variables(names, self._liveness.after[node])
        call = self._call("branch", test, load(then.name), load(otherwise.name), variables)
        return [then, otherwise, call]

    def _loop(self, node: ast.While | ast.For) -> list[ast.stmt]:
        visit = self._expressions.visit
        names = self._assigned([node])
        inside = _variables(names, self._liveness.in_loop[node])
        after = _variables(names, self._liveness.after[node])
        head: ast.expr
        if isinstance(node, ast.For):
            take = at(node.target, ast.Assign([visit(node.target)], load(".item")))
            steps = [self._closure(node.body, names, ".item", first=[take])]
            if isinstance(node.target, ast.Name) and self._expressions.is_local(node.target.id):
                head = hook("glimpses", self._expressions.glimpse(node.iter))
            else:
                head = hook("iterable", visit(node.iter))
            name = "for_each"
        else:
            test = self._closure([], names, first=[ast.Return(self._expressions.test(node.test))])
            steps = [test, self._closure(node.body, names)]
            name, head = "repeat", load(test.name)
        body, otherwise = load(steps[-1].name), self._closure(node.orelse, names)
        ending = load(otherwise.name) if node.orelse else None
        return [*steps, otherwise, self._call(name, head, body, ending, inside, after)]

    def _try(self, node: ast.Try) -> list[ast.stmt]:
        jumps = any(map(self._sets_flow, node.body))
        node.body = self.block(node.body)
        for handler in node.handlers:
            handler.type = handler.type and self._expressions.visit(handler.type)
            handler.body = [self._call("recover"), *self.block(handler.body)]
        node.orelse = (self._unless_jumped if jumps and node.orelse else self.block)(node.orelse)
        if node.finalbody:  # it runs while a jump is pending, so it has a flow of its own
            outer, self._flow = self._flow, f".flow{next(self._numbers)}"
            node.finalbody = [assign(self._flow, hook("flow")), *self.block(node.finalbody)]
            self._flow = outer
        return [ast.Expr(hook("catching")), node] if node.handlers else [node]

    def _match(self, node: ast.Match) -> list[ast.stmt]:
        """Patterns cannot hold calls, so the names in them are read once beforehand."""
        visit, reads = self._expressions.visit, []
        for part in own_nodes([case.pattern for case in node.cases]):
            if isinstance(part, ast.MatchValue | ast.MatchClass):
                name = part.value if isinstance(part, ast.MatchValue) else part.cls
                reads.append(ast.Expr(visit(name)))
        node.subject = hook("subject", visit(node.subject))
        for case in node.cases:
            case.guard = case.guard and self._expressions.test(case.guard)
            case.body = self.block(case.body)
        return [*reads, node]


def _variables(names: list[str], live: Live) -> tuple[tuple[str, ...], ...]:
    """The names that are needed after each kind of jump, then all that may be assigned."""
    needed = [[name for name in names if name in part or name in live.returned] for part in live]
    return tuple(map(tuple, (*needed, names)))
