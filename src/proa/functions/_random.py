"""Uniform, normal, Bernoulli and integer draws."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from proa import _C
from proa import _C_ops as ops
from proa._C import Tensor
from proa.functions._arguments import (
    Dims,
    Operand,
    as_number,
    cast_to,
    check_float,
    dtype_or,
    spread,
)
from proa.functions._calls import library_function
from proa.functions._data import placed
from proa.functions._devices import Device
from proa.functions._dtypes import finfo, iinfo
from proa.functions._generators import Generator, next_state
from proa.rules.dtypes import DType, bool_, compute_dtype, float32, float64, int64

__all__ = [
    "bernoulli",
    "normal",
    "rand",
    "rand_like",
    "randint",
    "randint_like",
    "randn",
    "randn_like",
    "randperm",
]


@library_function
def rand(
    *size: Dims,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """Draws evenly from [0, 1)."""
    draws = ops.random_uniform(next_state(generator), spread(size), dtype or _C.get_default_dtype())
    return placed(draws, device, requires_grad)


@library_function
def randn(
    *size: Dims,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """Draws from the standard normal distribution."""
    draws = ops.random_normal(next_state(generator), spread(size), dtype or _C.get_default_dtype())
    return placed(draws, device, requires_grad)


@library_function
def randint(
    low: int = 0,
    high: int | Sequence[int] | None = None,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """Draws integers evenly from `low` up to `high`. Also called as `randint(high, size)`."""
    if isinstance(high, Sequence):
        high, size = None, high
    if size is None:
        raise TypeError("argument size is missing")
    draws = _integers(size, low, high, dtype_or(dtype, int64), generator)
    return placed(draws, device, requires_grad)


@library_function
def randperm(
    n: int,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """The numbers from 0 up to `n`, shuffled."""
    dtype = dtype_or(dtype, int64)
    _check_holds(dtype, 0, n)
    draws = ops.random_permutation(next_state(generator), n)
    return placed(cast_to(draws, dtype), device, requires_grad)


@library_function
def rand_like(input: Tensor, *, dtype: DType | None = None, **options: Any) -> Tensor:
    """`rand`, with the shape and dtype of `input`."""
    return rand(input.shape, dtype=dtype or input.dtype, **options)


@library_function
def randn_like(input: Tensor, *, dtype: DType | None = None, **options: Any) -> Tensor:
    """`randn`, with the shape and dtype of `input`."""
    return randn(input.shape, dtype=dtype or input.dtype, **options)


@library_function
def randint_like(
    input: Tensor,
    low: int = 0,
    high: int | None = None,
    *,
    dtype: DType | None = None,
    **options: Any,
) -> Tensor:
    """`randint`, with the shape and dtype of `input`."""
    return randint(low, high, input.shape, dtype=dtype or input.dtype, **options)


@library_function
def normal(
    mean: Operand = 0.0,
    std: Operand = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """Draws from normal distributions. No gradient reaches `mean` or `std`."""
    if not isinstance(std, Tensor) and not as_number(std) >= 0:
        raise ValueError(f"std must not be negative, but is {std}")
    mean, std = (ops.detach(x) if isinstance(x, Tensor) else x for x in (mean, std))
    if size is None:
        if not isinstance(mean, Tensor) and not isinstance(std, Tensor):
            raise TypeError("size is needed where mean and std are numbers")
        both = ops.add(mean, std)
        size, dtype = both.shape, dtype or both.dtype
    dtype = dtype_or(dtype, _C.get_default_dtype())
    draws = ops.random_normal(next_state(generator), size, compute_dtype(dtype))
    return placed(cast_to(draws.mul_(std).add_(mean), dtype), device, requires_grad)


@library_function
def bernoulli(
    input: Tensor, p: float | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Ones with the probabilities in `input`, or with probability `p`; zeros elsewhere."""
    return ops.cast(_successes(input.shape, input if p is None else p, generator), input.dtype)


@library_function
def uniform_(
    input: Tensor, low: float = 0.0, /, to: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fills the tensor with even draws from [low, to)."""
    check_float("the tensor", input.dtype)
    low, high, limit = as_number(low), as_number(to), finfo(input.dtype).max
    if not (-limit <= low <= high <= limit and high - low <= limit):
        raise ValueError(f"[{low}, {high}) is not a range of {input.dtype.name} numbers")
    draws = ops.random_uniform(next_state(generator), input.shape, compute_dtype(input.dtype))
    draws = cast_to(draws.mul_(high - low).add_(low), input.dtype)
    return ops.copy_(input, ops.where(draws < high, draws, low))  # rounding may reach `high`


@library_function
def normal_(
    input: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fills the tensor with draws from a normal distribution."""
    return ops.copy_(input, normal(mean, std, input.shape, generator=generator, dtype=input.dtype))


@library_function
def bernoulli_(input: Tensor, p: Operand = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fills the tensor with ones, with probability `p`, and zeros."""
    return ops.copy_(input, _successes(input.shape, p, generator))


@library_function
def random_(
    input: Tensor,
    low: int | None = None,
    /,
    to: int | None = None,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """Fills the tensor with integers from `low` up to `to`. One number alone is the end.

    With neither, they range from 0 over all that the dtype holds exactly.
    """
    if to is None and low is None:
        to = min(_exact_integers(input.dtype).stop, 2**63 - 1)
    return ops.copy_(input, _integers(input.shape, low or 0, to, input.dtype, generator))


def _successes(size: Sequence[int], p: Operand, generator: Generator | None) -> Tensor:
    if isinstance(p, Tensor):
        check_float("the probabilities", p.dtype)
    elif not 0 <= as_number(p) <= 1:
        raise ValueError(f"p must be between 0 and 1, but is {p}")
    precise = isinstance(p, Tensor) and p.ndim > 0 and p.dtype is float64
    return ops.random_uniform(next_state(generator), size, float64 if precise else float32) < p


def _integers(
    size: Sequence[int], low: int, high: int | None, dtype: DType, generator: Generator | None
) -> Tensor:
    if high is None:
        low, high = 0, low
    _check_holds(dtype, low, high)
    return cast_to(ops.random_integers(next_state(generator), size, low, high), dtype)


def _exact_integers(dtype: DType) -> range:
    if dtype.is_floating_point:
        largest = math.floor(2 / finfo(dtype).eps)
        return range(-largest, largest + 1)
    return range(2) if dtype is bool_ else range(iinfo(dtype).min, iinfo(dtype).max + 1)


def _check_holds(dtype: DType, low: int, high: int) -> None:
    if dtype is not int64:
        exact = _exact_integers(dtype)
        if low < exact.start or high > exact.stop:
            raise ValueError(f"{dtype.name} cannot hold every integer from {low} up to {high}")
