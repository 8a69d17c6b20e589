"""Reductions and scans."""

from __future__ import annotations

from proa.backends.xla._arrays import Array, full, iota
from proa.backends.xla._lowerings.table import Site, lowers
from proa.backends.xla._operations import (
    entry,
    first_extreme,
    reduce,
    repeat,
    running,
    total,
    with_entry,
)
from proa.backends.xla._scalars import cast, widened
from proa.backends.xla._text import Sizes
from proa.compiler._body import identity
from proa.ir import OPS
from proa.rules.dtypes import compute_dtype, int64


@lowers(*[name for name, info in OPS.items() if info.combine])
def reduction(site: Site, input: Array, dim: Sizes, keepdim: bool) -> Array:
    combine = OPS[site.op.type].combine
    assert combine is not None
    return total(cast(input, compute_dtype(site.dtype)), combine, dim).reshaped(site.shape)


@lowers("sum_to_shape")
def sum_to_shape(site: Site, input: Array, shape: Sizes) -> Array:
    padded = (1,) * (input.ndim - len(shape)) + shape
    dims = [axis for axis, size in enumerate(padded) if size == 1]
    return total(widened(input), "add", dims).reshaped(shape)


@lowers("argmax", "argmin")
def locate(site: Site, input: Array, dim: int, keepdim: bool) -> Array:
    if dim not in input.axes:
        return full(site.function, 0, int64)
    largest, length = site.op.type == "argmax", input.shape[dim]
    values = widened(input)
    start = identity("maximum" if largest else "minimum", values.dtype)
    places = iota(site.function, input.shape, dim)
    _, found = reduce([values, places], [dim], first_extreme(start, length, largest))
    return found.reshaped(site.shape).within(0, length - 1)


@lowers("linear_scan")
def linear_scan(site: Site, factor: Array, term: Array, dim: int, reverse: bool) -> Array:
    factor, term, length = widened(factor), widened(term), term.shape[dim]
    if length == 1:
        return term
    if factor.number == 1:
        return running(term, dim, "add", reverse)
    # One step at a time: products of factors alone may overflow where the results do not.
    order = [dim, *[axis for axis in term.order if axis != dim]]
    factors, terms = factor.permuted(order).laid_out(), term.permuted(order)

    def turn(i: Array, results: Array, last: Array) -> list[Array]:
        at = i * -1 + (length - 1) if reverse else i
        last = entry(factors, at if reverse else at - 1) * last + entry(terms, at)
        return [with_entry(results, at, last), last]

    start = terms.sliced(0, (length - 1) * reverse, 1).reshaped(terms.shape[1:])
    results, _ = repeat(1, length, [terms, start], turn)
    return results.permuted([order.index(axis) for axis in range(term.ndim)])
