"""Stacks at run time: None, or a pair of the rest and the top. Pairs are shared, never changed."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from proa import _C_ops, ir
from proa.runtime._devices import on_host

Stack: TypeAlias = "tuple[Stack, Any] | None"


def push(stack: Stack, entry: Any) -> Stack:
    return stack, entry


def pop(stack: Stack, entry: ir.Value, sizes: Mapping[str, int]) -> tuple[Stack, Any]:
    if stack is not None:
        return stack
    if ir.is_stack(entry):
        return None, None
    return None, _C_ops.full([ir.evaluate(size, sizes) for size in entry.shape], 0, entry.dtype)


def total(stacks: Sequence[Stack]) -> Stack:
    return functools.reduce(_added, stacks, None)


def _added(left: Stack, right: Stack) -> Stack:
    sums: list[Any] = []
    while left is not None and right is not None:
        (left, a), (right, b) = left, right
        if a is None or isinstance(a, tuple):
            sums.append(_added(a, b))
        else:
            sums.append(_C_ops.add(_C_ops.detach(on_host(a)), _C_ops.detach(on_host(b))))
    return functools.reduce(push, reversed(sums), left or right)
