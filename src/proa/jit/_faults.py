"""What a function's source alone shows to be no part of a program.

Only code that every call runs counts: a Python value may keep a script away from the rest.
"""

from __future__ import annotations

import ast
import builtins
import types
from collections.abc import Iterator
from typing import Any

from proa._capture.source import CaptureError
from proa.ir import SourceLine
from proa.jit._conversion import bound, definition_of, may_jump
from proa.jit._markers import UNUSED

_READS = ("item", "numpy", "tolist")
_EFFECTS = (print, open, input)
_CHANGING_MODULES = ("random", "time", "numpy.random")


def first_fault(function: types.FunctionType) -> CaptureError | None:
    code = function.__code__
    found = definition_of(code, function.__globals__.get("__file__"))
    if found is None:
        return CaptureError.at(
            f"the source of {function.__qualname__} is unavailable, or has changed",
            SourceLine(code.co_filename, code.co_firstlineno, code.co_name),
        )
    node = found.node
    own = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
    # As in PyTorch, a script's parameter is a tensor unless it is annotated otherwise.
    tensors = {
        x.arg
        for x in node.args.args[: len(node.args.args) - len(node.args.defaults)]
        if x.arg != "self" and (not x.annotation or ast.unparse(x.annotation).endswith("Tensor"))
    }
    for statement in node.body if isinstance(node.body, list) else [node.body]:
        for call in _sure_calls(statement):
            if cause := _objection(call.func, tensors, own, function.__globals__):
                where = SourceLine(code.co_filename, call.lineno, code.co_name)
                return CaptureError.at(cause, where)
        if may_jump(statement):
            break
        is_tensor = isinstance(statement, ast.Assign) and _is_tensor(statement.value, tensors)
        tensors = tensors | bound([statement]) if is_tensor else tensors - bound([statement])
    return None


def _sure_calls(node: ast.AST) -> Iterator[ast.Call]:
    match node:
        case ast.If(test) | ast.While(test) | ast.IfExp(test) | ast.Assert(test):
            parts: list[Any] = [test]
        case ast.BoolOp(values=values):
            parts = values[:1]
        case ast.For(iter=items):
            parts = [items]
        case ast.Assign() | ast.AugAssign() | ast.Expr() | ast.Return() | ast.keyword():
            parts = [node.value] if node.value else []
        case ast.Lambda() | ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            parts = []
        case _:
            parts = list(ast.iter_child_nodes(node)) if isinstance(node, ast.expr) else []
    for part in parts:
        yield from _sure_calls(part)
    if isinstance(node, ast.Call):
        yield node


def _is_tensor(node: ast.expr, tensors: set[str]) -> bool:
    match node:
        case ast.Name(name):
            return name in tensors
        case ast.Call(ast.Attribute(owner)) | ast.Subscript(owner) | ast.UnaryOp(operand=owner):
            return _is_tensor(owner, tensors)
        case ast.BinOp(left, _, right):
            return _is_tensor(left, tensors) or _is_tensor(right, tensors)
    return False


def _objection(
    callee: ast.expr, tensors: set[str], own: set[str], names: dict[str, Any]
) -> str | None:
    owner = None
    if isinstance(callee, ast.Attribute):
        if callee.attr in _READS and _is_tensor(callee.value, tensors):
            return f"{callee.attr}() needs a tensor's values, which only a run has"
        owner = _global(callee.value, own, names)
    function = _global(callee, own, names)
    is_changing = isinstance(owner, types.ModuleType) and owner.__name__ in _CHANGING_MODULES
    if is_changing or any(function is effect for effect in _EFFECTS):
        return f"{ast.unparse(callee)}() would run only once, during capture, and not on each call"
    if isinstance(function, types.FunctionType) and function in UNUSED:
        return f"{function.__qualname__} is marked unused, but is called"
    return None


def _global(node: ast.expr, own: set[str], names: dict[str, Any]) -> object:
    """What a global name, or an attribute of a global module, stands for now."""
    if isinstance(node, ast.Name) and node.id not in own:
        return names.get(node.id, vars(builtins).get(node.id))
    if isinstance(node, ast.Attribute):
        owner = _global(node.value, own, names)
        return getattr(owner, node.attr, None) if isinstance(owner, types.ModuleType) else None
    return None
