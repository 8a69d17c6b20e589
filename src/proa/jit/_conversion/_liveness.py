"""Which variables may still be read after a statement. Only those leave a branch or a loop."""

from __future__ import annotations

import ast
from typing import NamedTuple

from proa.jit._conversion._syntax import (
    Function,
    Loop,
    bound,
    declared,
    own_nodes,
    parameters,
    used,
)


class Live(NamedTuple):
    """The variables that are needed after each way of leaving a statement."""

    onward: set[str]
    continued: set[str]
    broken: set[str]
    returned: set[str]  # and so everywhere: closures, handlers and `finally` read these


class Liveness:
    def __init__(self, function: ast.FunctionDef) -> None:
        self.after: dict[ast.stmt, Live] = {}
        self.in_loop: dict[ast.stmt, Live] = {}  # after a loop's body
        closures = [
            node
            for node in own_nodes(function.body)
            if isinstance(node, Function | ast.GeneratorExp)
        ]
        shared = used(closures) | declared(function.body, ast.Nonlocal)
        deleted = used(node for node in own_nodes(function.body) if isinstance(node, ast.Delete))
        early = self._block(function.body, Live(set(), set(), set(), shared)) | shared
        # These may be read while they have no value.
        self.unsure = (early - {x.arg for x in parameters(function)}) | deleted

    def _block(self, body: list[ast.stmt], live: Live) -> set[str]:
        for statement in reversed(body):
            self.after[statement] = live
            live = live._replace(onward=self._before(statement, live))
        return live.onward

    def _before(self, node: ast.stmt, live: Live) -> set[str]:
        match node:
            case ast.If(test, body, orelse):
                return used([test]) | self._block(body, live) | self._block(orelse, live)
            case ast.For() | ast.While():
                return self._loop(node, live)
            case ast.With(items, body):
                return used(items) | (self._block(body, live) - bound(items))
            case ast.Try(body, handlers, orelse, finalbody):
                self._block(finalbody, live)
                live = live._replace(returned=live.returned | used(finalbody))
                caught = used(handler.type for handler in handlers)
                caught = caught.union(*[self._block(handler.body, live) for handler in handlers])
                inner = live._replace(
                    onward=self._block(orelse, live), returned=live.returned | caught
                )
                return self._block(body, inner) | inner.returned
            case ast.Match(subject, cases):
                tests = used([subject, *(x for case in cases for x in (case.pattern, case.guard))])
                return tests.union(live.onward, *[self._block(case.body, live) for case in cases])
            case ast.Return() | ast.Raise():
                return used([node])
            case ast.Break():
                return live.broken
            case ast.Continue():
                return live.continued
            case ast.Assign(targets):
                return (live.onward - bound(targets)) | used([node])
        return live.onward | used([node])

    def _loop(self, node: Loop, live: Live) -> set[str]:
        head = self._block(node.orelse, live)
        if isinstance(node, ast.For):
            head, assigned, once = head | used([node.target]), bound([node.target]), [node.iter]
        else:
            is_endless = isinstance(node.test, ast.Constant) and node.test.value
            head, assigned, once = used([node.test]) | (set() if is_endless else head), set(), []
        while True:
            inner = self.in_loop[node] = Live(head, head, live.onward, live.returned)
            needed = self._block(node.body, inner) - assigned
            if needed <= head:
                return head | used(once)
            head = head | needed
