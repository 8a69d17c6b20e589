"""Finds the syntax tree of the code that Python is running."""

from __future__ import annotations
import __future__

import ast
import functools
import linecache
import pickle
import sys
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

from proa.jit._conversion._syntax import Function


class Definition(NamedTuple):
    node: Function
    statement: ast.stmt  # the top-level one that holds it
    class_name: str  # of the nearest class around it, which private names depend on


def definition_of(code: CodeType, module_file: str | None) -> Definition | None:
    """A fresh tree. None where there is no text, or where it no longer compiles to `code`."""
    file = module_file if code.co_filename.startswith("<frozen") else code.co_filename
    for _ in range(2):
        source = _parsed("".join(linecache.getlines(file or "") or _typed(code)) or _command())
        if source and (found := source.find(code)):
            return found._replace(node=pickle.loads(pickle.dumps(found.node)))
        linecache.checkcache(file or "")  # the module may have been reloaded
    return None


def _typed(code: CodeType) -> list[str]:
    """The lines that were typed at the prompt, which Python keeps from 3.13 on."""
    return list(getattr(linecache, "_getlines_from_code", lambda _: ())(code))


def _command() -> str:
    """The text after `python -c`."""
    given = sys.orig_argv
    return given[given.index("-c") + 1] if "-c" in given[:-1] else ""


@functools.lru_cache(maxsize=64)
def _parsed(text: str) -> _Source | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # they were given at import
            return _Source(ast.parse(text))
    except (SyntaxError, ValueError):
        return None


class _Source:
    def __init__(self, tree: ast.Module) -> None:
        self._tree = tree
        self._compiled: dict[tuple[int, ast.stmt | None], list[CodeType]] = {}

    def find(self, code: CodeType) -> Definition | None:
        found = [
            Definition(node, statement, class_name)
            for statement in self._tree.body
            for node, class_name in _starting_at(statement, code.co_firstlineno, "")
            if getattr(node, "name", "<lambda>") == code.co_name
        ]
        if not found:
            return None
        best = max(found, key=lambda definition: _fit(definition.node, code))
        # A notebook compiles each statement of a cell by itself, which can give other bytecode.
        for part in (None, best.statement):
            if any(_agree(code, other) for other in self._codes(code.co_flags, part)):
                return best
        return None

    def _codes(self, flags: int, part: ast.stmt | None) -> list[CodeType]:
        flags &= __future__.annotations.compiler_flag
        if (flags, part) not in self._compiled:
            tree = ast.Module([part], []) if part else self._tree
            options = flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            try:
                with warnings.catch_warnings(action="ignore"):
                    codes = list(_nested(compile(tree, "", "exec", options, dont_inherit=True)))
            except SyntaxError:
                codes = []
            self._compiled[flags, part] = codes
        return self._compiled[flags, part]


def _starting_at(node: ast.AST, line: int, class_name: str) -> Iterator[tuple[Function, str]]:
    if isinstance(node, ast.stmt | ast.expr):
        first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
        if not first <= line <= (node.end_lineno or line):
            return
        if isinstance(node, Function) and first == line:
            yield node, class_name
    for child in ast.iter_child_nodes(node):
        yield from _starting_at(
            child, line, node.name if isinstance(node, ast.ClassDef) else class_name
        )


def _fit(node: Function, code: CodeType) -> tuple[int, int]:
    """Tells apart the lambdas of one line: the innermost whose body has most of the code."""
    body = node.body if isinstance(node, ast.Lambda) else node
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    inside = sum(
        start <= (line, column) and (end_line, end_column) <= end
        for line, end_line, column, end_column in code.co_positions()
        if line and column is not None
    )
    return inside, node.col_offset


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _agree(running: CodeType, compiled: CodeType) -> bool:
    if running.co_firstlineno != compiled.co_firstlineno or running.co_name != compiled.co_name:
        return False
    # pytest rewrites the asserts of a test module as it is imported, and only adds to the code.
    if running != compiled and any("@pytest_ar" in x.co_names for x in _nested(running)):
        constants = [x for x in compiled.co_consts if isinstance(x, int | float)]
        names = {*running.co_names, "AssertionError"}
        return names.issuperset(compiled.co_names) and set(running.co_consts) >= set(constants)
    return running == compiled
