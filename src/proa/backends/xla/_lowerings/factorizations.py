"""Factorisations, which StableHLO leaves to each platform's libraries.

jax knows the calls into LAPACK, cuSOLVER and the rest, so it prints these as functions.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from proa._errors import LinAlgError
from proa.backends.xla._arrays import Array, apply, full, iota, where, wrap
from proa.backends.xla._jaxlib import jax, lowered
from proa.backends.xla._lowerings.table import Site, lowers
from proa.backends.xla._operations import total
from proa.backends.xla._scalars import cast
from proa.rules.dtypes import int64

jnp, linalg = jax.numpy, jax.lax.linalg


@lowers("triangular_solve", checks_inputs=True)
def triangular_solve(
    site: Site, input: Array, other: Array, upper: bool, unit: bool, strict: bool
) -> Array:
    if strict and not unit:
        pivots = total(where(_heights(input).equals(0), input, 0), "add", [input.ndim - 1])
        place = iota(site.function, pivots.shape, input.ndim - 2)
        _refuse(site, pivots.equals(0), lambda d: f"is singular: its pivot {d} is 0", place)
    if 0 in other.shape:
        return other
    solve = functools.partial(
        linalg.triangular_solve, left_side=True, lower=not upper, unit_diagonal=unit
    )
    return _call(site, lambda a, b: [solve(a, b)], input, other)[0]


@lowers("cholesky_factor")
def cholesky_factor(site: Site, input: Array) -> Array:
    factor, order = _call(site, _cholesky, input)
    order = order.reshaped((*order.shape, 1, 1))
    cause = "is not positive-definite: its leading minor of order {} is not positive"
    _refuse(site, order > 0, cause.format, order)
    return factor


@lowers("lu_factors")
def lu_factors(site: Site, input: Array) -> Sequence[Array]:
    if 0 in input.shape:
        return [input, input, full(site.function, 1, int64)]
    factors, swaps, rows = _call(site, linalg.lu, input)
    last = swaps.ndim - 1
    stays = cast(swaps, int64).equals(iota(site.function, swaps.shape, last))
    signs = where(stays, full(site.function, 1, int64), -1)
    parity = total(signs, "mul", [last]).reshaped(swaps.shape[:-1])
    return [factors, rows.within(0, input.shape[-1] - 1), parity]


@lowers("qr_factors")
def qr_factors(site: Site, input: Array, complete: bool) -> Sequence[Array]:
    if 0 in input.shape:
        return _identities(site)
    return _call(site, functools.partial(linalg.qr, full_matrices=complete), input)


@lowers("eigh_factors")
def eigh_factors(site: Site, input: Array, with_vectors: bool) -> Sequence[Array]:
    lower = _finite(site, where(_heights(input) <= 0, input, 0))
    vectors, values = _call(site, functools.partial(linalg.eigh, symmetrize_input=False), lower)
    _refuse_nan(site, values, "has eigenvalues that did not converge")
    return [vectors, values]


@lowers("svd_factors")
def svd_factors(site: Site, input: Array, mode: str) -> Sequence[Array]:
    if 0 in input.shape:
        return _identities(site)
    svd = functools.partial(linalg.svd, full_matrices=mode == "full", compute_uv=mode != "values")
    results = _call(site, svd, _finite(site, input))
    results = results * 3 if mode == "values" else results
    _refuse_nan(site, results[1], "has singular values that did not converge")
    return results


def _cholesky(matrices: Any) -> list[Any]:
    """Also the order of the first minor that is not positive, or 0. A failure gives only NaN."""
    size = matrices.shape[-1]
    places, identity = jnp.arange(size), jnp.eye(size, dtype=matrices.dtype)

    def attempt(a: Any) -> tuple[Any, Any]:
        factor = linalg.cholesky(a, symmetrize_input=False)
        return factor, (jnp.diagonal(factor, 0, -2, -1) > 0).all(-1)

    def halved(ends: tuple[Any, Any]) -> tuple[Any, Any]:
        middle = (ends[0] + ends[1]) // 2
        inside = (places < middle[..., None])[..., None]
        _, passes = attempt(jnp.where(inside, matrices, identity))
        return jnp.where(passes, middle, ends[0]), jnp.where(passes, ends[1], middle)

    factor, passes = attempt(matrices)
    start = jnp.zeros(passes.shape, jnp.int64), jnp.where(passes, 0, size).astype(jnp.int64)
    _, order = jax.lax.while_loop(lambda ends: (ends[1] - ends[0] > 1).any(), halved, start)
    return [factor, order]


def _call(site: Site, function: Callable[..., Any], *arrays: Array) -> list[Array]:
    operands, callees = [array.stored() for array in arrays], site.function.callees
    text, types = lowered(function, [operand.type for operand in operands], site.platform)
    prefix = f"f{len(callees)}_"
    for name in re.findall(r"func\.func \w+ @([\w.]+)", text):
        text = re.sub(rf"@{re.escape(name)}\(", f"@{prefix}{name}(", text)
    body = text[text.index("func.func") : text.rindex("}")]
    callees[prefix] = body.replace("func.func public", "func.func private")
    results = site.function.op("func.call", operands, types, callee=f"@{prefix}main")
    return [wrap(site.function, result) for result in results]


def _heights(matrices: Array) -> Array:
    function, shape, ndim = matrices.function, matrices.shape, matrices.ndim
    return iota(function, shape, ndim - 1) - iota(function, shape, ndim - 2)


def _identities(site: Site) -> list[Array]:
    """The factors of a matrix with no elements: any orthonormal vectors will do."""
    blanks = [full(site.function, 0, int64, shape) for shape in site.shapes]
    return [blank if 0 in blank.shape else _heights(blank).equals(0) for blank in blanks]


def _finite(site: Site, matrices: Array) -> Array:
    """Refuses others, and keeps them from the library, which might never return."""
    is_finite = apply("abs", matrices) < math.inf
    _refuse(site, ~is_finite, lambda: "has an element that is infinite or NaN")
    return where(is_finite, matrices, 0)


def _refuse_nan(site: Site, values: Array, cause: str) -> None:
    _refuse(site, values.is_nan().reshaped((*values.shape, 1)), lambda: cause)


def _refuse(site: Site, failed: Array, cause: Callable[..., str], *details: Array) -> None:
    """`failed` has two axes after those of the batch."""
    batch = failed.shape[:-2]
    numbers = iota(site.function, (math.prod(batch),), 0).reshaped((*batch, 1, 1))

    def worded(number: int, *found: int) -> str:
        return f"{f'matrix {number} of the batch' if batch else 'the matrix'} {cause(*found)}"

    site.fail(failed, LinAlgError, worded, numbers, *details)
