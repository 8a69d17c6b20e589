"""Lets the sums over rows that are only ever added together share one accumulator.

A weight's gradient is such a sum of sums, with a term for each stream that uses the weight.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from proa.compiler._nodes import Map, Node
from proa.compiler._rows import Region, RowSum
from proa.compiler._views import Buffer, Sizes, View, filled


class _Part(NamedTuple):
    """How a partial sum of `shape` enters the whole one."""

    whole: Buffer
    shape: Sizes
    is_transposed: bool


def merge_totals(nodes: Sequence[Node], results: Collection[Buffer]) -> list[Node]:
    """Fills in the regions' `merged_into`, and puts 0 in place of each term that was merged."""
    totals = {
        form.output.buffer: (node, len(form.inputs), form.output.shape, form.output.strides)
        for node in nodes
        if isinstance(node, Region)
        for form in node.forms
        if isinstance(form, RowSum)
    }
    uses = Counter([view.buffer for node in nodes for view in node.inputs])
    uses.update(results)
    parts: dict[Buffer, _Part] = {}
    first_terms: dict[Hashable, Buffer] = {}

    def visit(term: View, part: _Part) -> View:
        buffer = term.buffer
        if uses[buffer] > 1 or buffer.dtype is not part.whole.dtype:
            return term
        if buffer in totals:
            seen = term.permuted((1, 0)) if part.is_transposed else term
            key = (part.whole, totals[buffer], seen.shape, seen.strides, seen.offset)
            if (first := first_terms.setdefault(key, buffer)) is not buffer:
                totals[buffer][0].merged_into[buffer] = first
                return filled(term.shape, 0, term.dtype)
        elif term.is_whole:
            parts[buffer] = part
        elif len(term.shape) == 2 and (transposed := term.permuted((1, 0))).is_whole:
            parts[buffer] = _Part(part.whole, transposed.shape, not part.is_transposed)
        return term

    rewritten = []
    for node in reversed(nodes):
        if isinstance(node, Map) and node.function == "add" and node.dtype is node.output.dtype:
            buffer, shape = node.output.buffer, node.output.shape
            part = parts.get(buffer)
            if part is None or part.shape != shape:
                part = _Part(buffer, shape, is_transposed=False)
            node = replace(node, inputs=tuple([visit(term, part) for term in node.inputs]))
        rewritten.append(node)
    return rewritten[::-1]
