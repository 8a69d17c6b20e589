"""Rewrites a function's source so that all it reads, stores, calls and decides goes through hooks.

In order: `_source` finds the syntax tree, `_desugar` narrows it, `_expressions` and `_statements`
rewrite it with the help of `_liveness`, and `_compile` makes code of it.
"""

from proa.jit._conversion._compile import convert, is_converted
from proa.jit._conversion._source import definition_of
from proa.jit._conversion._syntax import bound, may_jump

__all__ = ["bound", "convert", "definition_of", "is_converted", "may_jump"]
