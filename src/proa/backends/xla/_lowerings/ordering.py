"""Ops that order elements. NaN is above everything, and -0.0 is 0.0."""

from __future__ import annotations

from proa._errors import ShapeError
from proa.backends.xla._arrays import Array, full, iota, where, wrap
from proa.backends.xla._lowerings.indexing import gathered
from proa.backends.xla._lowerings.table import Site, lowers
from proa.backends.xla._operations import repeat, running, scalar_region, total
from proa.backends.xla._scalars import bitcast, cast, widened
from proa.compiler._body import limits
from proa.rules.dtypes import bool_, float32, int32, int64


@lowers("ranked")
def ranked(site: Site, input: Array, dim: int, descending: bool, start: int, end: int) -> Array:
    keys, order = _keys(input), input.order
    places = iota(site.function, input.shape, dim)
    operands = [keys.stored(order), places.stored(order)]
    precedes = scalar_region(
        [keys.dtype, keys.dtype, int64, int64], lambda a, b, *_: [a > b if descending else a < b]
    )
    _, ranks = site.function.op(
        "sort",
        operands,
        [operand.type for operand in operands],
        [precedes],
        dimension=f"{order.index(dim)} : i64",
        is_stable="true",
    )
    every = wrap(site.function, ranks, input.shape, order).within(0, input.shape[dim] - 1)
    return every.sliced(dim, start, end - start)


@lowers("sorted_places")
def sorted_places(site: Site, sequence: Array, values: Array, right: bool) -> Array:
    sequence, values = _keys(sequence), _keys(values)
    dim, length = values.ndim - 1, sequence.shape[-1]

    def turn(_: Array, count: Array, step: Array) -> list[Array]:
        tried = count + step
        item = gathered(sequence, dim, tried - 1)
        fits = (tried <= length) & (item <= values if right else item < values)
        return [where(fits, tried, count), step >> 1]

    bits, none = length.bit_length(), full(site.function, 0, int64, values.shape)
    count, _ = repeat(0, bits, [none, full(site.function, 1 << bits >> 1, int64)], turn)
    return count.within(0, length)


@lowers("running_extreme")
def running_extreme(site: Site, input: Array, dim: int, largest: bool) -> Array:
    if dim >= input.ndim:
        return full(site.function, 0, int64)
    values = widened(input)
    best = running(values, dim, "maximum" if largest else "minimum")
    places = where(values.equals(best) | values.is_nan(), iota(site.function, site.shape, dim), 0)
    return running(places, dim, "maximum").within(0, input.shape[dim] - 1)


@lowers("repeated_positions", checks_inputs=True)
def repeated_positions(site: Site, counts: Array, size: int) -> Array:
    counts = cast(counts, int64)
    length, places = counts.shape[0], iota(site.function, counts.shape, 0)
    site.fail(
        counts < 0,
        ValueError,
        lambda place, count: f"counts must not be negative, but count {place} is {count}",
        places,
        counts.laid_out(),
    )
    ends = running(counts, 0, "add") if length else counts
    site.fail(ends < 0, ShapeError, lambda: "the counts give too many elements to count")
    found = total(counts, "add")
    site.fail(
        found.differs(size), ShapeError, lambda n: f"the counts add up to {n}, not {size}", found
    )
    wanted = iota(site.function, (size,), 0)
    return sorted_places(site, ends, wanted, True).within(0, max(length - 1, 0)) if size else wanted


def _keys(array: Array) -> Array:
    """Integers in the order of the elements."""
    if not array.dtype.is_floating_point:
        return cast(array, int32) if array.dtype is bool_ else array
    values = widened(array)
    dtype = int32 if values.dtype is float32 else int64
    bits, (_, highest) = bitcast(values, dtype), limits(dtype)
    return where(values.is_nan(), highest, where(bits < 0, (bits & highest) * -1, bits))
