"""Views, copies, and ops that make or join tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence

from proa.backends.xla import _arrays, _scalars
from proa.backends.xla._arrays import Array, where
from proa.backends.xla._lowerings.indexing import gathered
from proa.backends.xla._lowerings.table import Site, lowers
from proa.backends.xla._operations import concatenate, pad
from proa.backends.xla._text import Sizes
from proa.ir import literal, ops
from proa.rules.dtypes import DType, bool_, int64


@lowers("clone", "cast", "detach", "expand")
def unchanged(site: Site, input: Array, *_: object) -> Array:
    return input


@lowers("reshape")
def reshape(site: Site, input: Array, shape: Sizes) -> Array:
    return input.reshaped(site.shape)


@lowers("permute")
def permute(site: Site, input: Array, dims: Sizes) -> Array:
    return input.permuted(dims)


@lowers("slice")
def slice_(site: Site, input: Array, dim: int, start: int, end: int, step: int) -> Array:
    return input.sliced(dim, start, site.shape[dim], step)


@lowers("lattice")
def lattice(site: Site, input: Array, size: Sizes, steps: Sizes, start: Sizes) -> Array:
    (places,) = site.formula(ops.lattice_places, input.shape, size, steps, start)
    return gathered(input.reshaped((math.prod(input.shape),)), 0, places).reshaped(size)


@lowers("full")
def full(site: Site, size: Sizes, fill_value: float, dtype: DType) -> Array:
    return _arrays.full(site.function, fill_value, literal(fill_value).dtype)


@lowers("iota")
def iota(site: Site, size: int) -> Array:
    return _arrays.iota(site.function, (size,), 0)


@lowers("cat")
def cat(site: Site, tensors: Sequence[Array], dim: int) -> Array:
    return concatenate([_scalars.cast(x, site.dtype) for x in tensors if x.shape[dim]], dim)


@lowers("slice_scatter")
def slice_scatter(site: Site, input: Array, src: Array, dim: int, start: int, step: int) -> Array:
    length, count = input.shape[dim], src.shape[dim]
    if count in (0, length):
        return src if count else input
    step = step if count > 1 else 1
    end = start + (count - 1) * step + 1
    others = (0,) * (input.ndim - dim - 1)
    sides = (start, *others), (length - end, *others), (step - 1, *others)
    if not input.axes:
        return pad(src, input, *sides)
    if step == 1:
        order = _arrays.common_order([input, src])
        corner = [site.function.constant(start * (axis == dim), int64) for axis in order]
        operands = [input.stored(order), src.stored(order), *corner]
        held = site.function.one("dynamic_update_slice", operands, operands[0].type)
        return _arrays.wrap(site.function, held, input.shape, order)
    marks = _arrays.full(site.function, True, bool_, (count, *[1] * len(others)))
    return where(pad(marks, False, *sides), pad(src, 0, *sides), input)


@lowers("checked", checks_inputs=True)
def checked(site: Site, input: Array, condition: Array, message: str) -> Array:
    site.fail(~condition, ValueError, lambda: message)
    return input
