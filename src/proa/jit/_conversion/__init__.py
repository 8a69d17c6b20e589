"""Rewrites a function's source so that all it reads, stores, calls and decides goes through hooks.

In order: `_source` finds the syntax tree, `_desugar` narrows it, `_expressions` and `_statements`
rewrite it with the help of `_liveness`, and `_compile` makes code of it.
"""

from proa.jit._conversion._compile import convert, has_source, is_converted

__all__ = ["convert", "has_source", "is_converted"]
