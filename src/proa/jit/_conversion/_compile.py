"""Makes a function's converted twin, which keeps its file, lines, globals and closure."""

from __future__ import annotations
import __future__

import ast
import functools
from types import CellType, CodeType, FunctionType
from typing import Any

from proa.jit._conversion._collecting import mark_collectors
from proa.jit._conversion._desugar import Desugar, mangle
from proa.jit._conversion._expressions import Calls, Expressions
from proa.jit._conversion._source import definition_of
from proa.jit._conversion._statements import BLOCK, convert_function
from proa.jit._conversion._syntax import HOOKS, at, definition

_MARK = object()  # the last constant of converted code


def convert(function: FunctionType, hooks: object, only_calls: bool) -> FunctionType | None:
    """None where the source is unavailable."""
    code = _code_of(function, only_calls)
    if code is None:
        return None
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    cells[HOOKS] = CellType(hooks)
    closure = tuple([cells[name] for name in code.co_freevars])
    twin = FunctionType(
        code, function.__globals__, function.__name__, function.__defaults__, closure
    )
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def is_converted(code: CodeType) -> bool:
    return bool(code.co_consts) and code.co_consts[-1] is _MARK


def _code_of(function: FunctionType, only_calls: bool) -> CodeType | None:
    code = function.__code__
    # Code objects compare equal across files.
    return _converted(code, code.co_filename, function.__globals__.get("__file__"), only_calls)


@functools.lru_cache(maxsize=4096)
def _converted(code: CodeType, file: str, module_file: Any, only_calls: bool) -> CodeType | None:
    if (found := definition_of(code, module_file)) is None:
        return None
    node = found.node
    mangle(node, found.class_name)
    # Decorators and defaults have been evaluated already.
    body: Any = node.body if isinstance(node.body, list) else [at(node.body, ast.Return(node.body))]
    function = at(node, definition(BLOCK, body))
    function.args = node.args
    function.args.defaults, function.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    if only_calls:
        Calls().visit(function)
    else:
        mark_collectors(function, file)
        Desugar().visit(function)
        convert_function(function, Expressions(function))
    module = ast.Module([at(node, definition(BLOCK, [function], HOOKS, *code.co_freevars))], [])
    flags = __future__.annotations.compiler_flag
    result = compile(ast.fix_missing_locations(module), file, "exec", flags, dont_inherit=True)
    for _ in range(2):
        # By name, since from Python 3.14 on a function's annotations have code of their own.
        (result,) = (x for x in result.co_consts if isinstance(x, CodeType) and x.co_name == BLOCK)
    return _marked(result, code.co_name).replace(co_qualname=code.co_qualname)


def _marked(code: CodeType, outer_name: str) -> CodeType:
    """Tracebacks show a branch or a loop under the name of its function."""
    name = outer_name if code.co_name.startswith(BLOCK) else code.co_name
    constants = [_marked(x, name) if isinstance(x, CodeType) else x for x in code.co_consts]
    return code.replace(co_name=name, co_consts=(*constants, _MARK))
