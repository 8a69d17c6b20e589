"""Polynomials in a program's values, and how to compute one in few ops."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from proa.ir import Value, ops
from proa.rules.dtypes import DType
from proa.transforms._fitting import as_tensor

Monomial: TypeAlias = tuple[int, ...]  # its variables, sorted
Polynomial: TypeAlias = dict[Monomial, float]


def total(terms: Iterable[tuple[Iterable[int], float]]) -> Polynomial:
    sums: Polynomial = defaultdict(float)
    for variables, factor in terms:
        sums[tuple(sorted(variables))] += factor
    return {monomial: factor for monomial, factor in sums.items() if factor}


def product(first: Polynomial, second: Polynomial) -> Polynomial:
    return total((m + n, a * b) for m, a in first.items() for n, b in second.items())


def common_factor(monomials: Iterable[Monomial]) -> Monomial:
    first, *rest = monomials
    common = Counter(first)
    for monomial in rest:
        common &= Counter(monomial)
    return tuple(common.elements())


def quotient(monomial: Monomial, divisor: Monomial) -> Monomial:
    remaining = list(monomial)
    for variable in divisor:
        remaining.remove(variable)
    return tuple(remaining)


class _Scaled(NamedTuple):
    """A product that is put off, since the factor may merge with another. None is the number 1."""

    factor: float
    value: Value | None


class Ring:
    """Numbers values as variables, and emits polynomials in them in one dtype.

    Values that `is_small` accepts are combined among themselves first, where that is nearly free.
    """

    def __init__(self, dtype: DType, is_small: Callable[[Value], bool]) -> None:
        self.dtype = dtype
        self.values: list[Value] = []
        self._is_small = is_small
        self._variables: dict[Value, int] = {}
        self._products: dict[Monomial, Value] = {}

    def variable(self, value: Value) -> int:
        if value not in self._variables:
            self._variables[value] = len(self.values)
            self.values.append(value)
        return self._variables[value]

    def emit(self, polynomial: Polynomial) -> Value | None:
        """None for zero."""
        return (
            self._value(self._factored(self._with_coefficients(polynomial))) if polynomial else None
        )

    def _with_coefficients(self, polynomial: Polynomial) -> Polynomial:
        """Replaces the small factors of each product of large ones by a single variable."""
        coefficients: dict[Monomial, Polynomial] = defaultdict(dict)
        for monomial, factor in polynomial.items():
            small = tuple([v for v in monomial if self._is_small(self.values[v])])
            coefficients[quotient(monomial, small)][small] = factor
        terms = []
        for large, coefficient in coefficients.items():
            if len(coefficient) == 1 and all(
                not self.values[v].ndim for v in next(iter(coefficient))
            ):
                terms += [(large + small, factor) for small, factor in coefficient.items()]
            else:
                terms.append(((*large, self.variable(self._value(self._factored(coefficient)))), 1))
        return total(terms)

    def _factored(self, polynomial: Polynomial) -> _Scaled:
        """Horner's rule, taking out the most frequent variable first."""
        parts = []
        remaining = dict(polynomial)
        while remaining:
            uses = Counter(
                variable for monomial in remaining for variable in dict.fromkeys(monomial)
            )
            variable, count = max(uses.items(), key=lambda use: (use[1], -use[0]), default=(0, 0))
            if count < 2:
                parts += [_Scaled(f, self._product(m)) for m, f in remaining.items()]
                break
            chosen = [monomial for monomial in remaining if variable in monomial]
            common = common_factor(chosen)
            factor, inner = self._factored({quotient(m, common): remaining.pop(m) for m in chosen})
            outer = self._product(common)
            assert outer is not None
            parts.append(_Scaled(factor, outer if inner is None else ops.mul(outer, inner)))
        return self._sum(parts)

    def _product(self, monomial: Monomial) -> Value | None:
        if len(monomial) < 2:
            return as_tensor(self.values[monomial[0]], self.dtype) if monomial else None
        if monomial not in self._products:
            first = self._first_factor(monomial)
            left, right = self._product(first), self._product(quotient(monomial, first))
            assert left is not None and right is not None
            self._products[monomial] = ops.mul(left, right)
        return self._products[monomial]

    def _first_factor(self, monomial: Monomial) -> Monomial:
        """The largest product that is already there, or else one that is likely to recur."""
        for size in range(min(len(monomial) - 1, 4), 1, -1):
            for part in itertools.combinations(monomial, size):
                if part in self._products:
                    return part
        small = tuple([v for v in monomial if self._is_small(self.values[v])])
        return small if 0 < len(small) < len(monomial) else monomial[:1]

    def _sum(self, parts: Sequence[_Scaled]) -> _Scaled:
        """Adds what has factors of the same size first, so that each size costs one product."""
        groups: dict[float, _Scaled] = {}
        for part in parts:
            if part.value is not None:
                size = abs(part.factor)
                groups[size] = self._add(groups[size], part) if size in groups else part
        ordered = [groups[size] for size in sorted(groups, key=lambda size: (size != 1, size))]
        result, *rest = ordered + [part for part in parts if part.value is None]
        for part in rest:
            result = self._add(result, part)
        return result

    def _add(self, first: _Scaled, second: _Scaled) -> _Scaled:
        if first.factor < 0 and second.factor == -first.factor and second.value is not None:
            first, second = second, first
        assert first.value is not None
        ratio = second.factor / first.factor
        if second.value is None:
            return _Scaled(first.factor, ops.add(first.value, ratio))
        other = self._value(_Scaled(abs(ratio), second.value))
        return _Scaled(first.factor, (ops.add if ratio > 0 else ops.sub)(first.value, other))

    def _value(self, scaled: _Scaled) -> Value:
        factor, value = scaled
        if value is None:
            return ops.full((), factor, self.dtype)
        return value if factor == 1 else ops.mul(value, factor)
