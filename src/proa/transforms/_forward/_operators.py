"""Linear differential operators, such as d/dt - nu * d2/dx2, and the streams that they need.

A stream is an operator applied to a value. Operators that only ever occur in one fixed combination
share a stream: the 13 partial derivatives under a biharmonic operator in the plane need only 8.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from proa.ir import BaseDescriptor
from proa.transforms._forward._polynomials import quotient

# A partial derivative, as its sorted coordinates: (0, 0, 1) is u_xxy.
Index: TypeAlias = tuple[int, ...]

# One stream holds a combination only if scaling its terms cannot overflow or underflow much.
_MAX_SPREAD = 1 << 20
_MAX_FACTOR = 1 << 30


class Term(NamedTuple):
    partial: Index
    scalars: tuple[int, ...]  # run-time factors of the coefficient, by their numbers, sorted
    factor: Fraction


Operator: TypeAlias = tuple[Term, ...]  # sorted, with like terms collected


class PartialDescriptor(BaseDescriptor):
    """Applies an operator to the first input; the others are its scalars. Never leaves the pass."""

    __slots__ = fields = ("operator",)
    op_type = "partial"
    operator: Operator

    def __init__(self, operator: Operator) -> None:
        self._freeze(operator)


def collected(terms: Iterable[Term]) -> Operator:
    totals: dict[tuple[Index, tuple[int, ...]], Fraction] = {}
    for partial, scalars, factor in terms:
        totals[partial, scalars] = totals.get((partial, scalars), 0) + factor
    return tuple(sorted(Term(*key, factor) for key, factor in totals.items() if factor))


def single(
    partial: Index = (), scalars: tuple[int, ...] = (), factor: Fraction | int = 1
) -> Operator:
    return collected([Term(partial, scalars, Fraction(factor))])


def composed(first: Operator, second: Operator) -> Operator:
    return collected(
        Term(_joined(a.partial, b.partial), _joined(a.scalars, b.scalars), a.factor * b.factor)
        for a in first
        for b in second
    )


def restricted(operator: Operator, coordinates: Collection[int]) -> Operator:
    """What is left of `operator` on a value that depends only on `coordinates`."""
    return tuple([term for term in operator if all(c in coordinates for c in term.partial)])


def stays_in_range(operator: Operator) -> bool:
    """Whether its coefficients can be multiplied out in any order: in h / m * h, h * h may be 0."""
    return all(
        len(term.scalars) <= 1 and 1 / _MAX_FACTOR <= abs(term.factor) <= _MAX_FACTOR
        for term in operator
    )


def _joined(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(first + second))


def _with_lower_orders(operators: Iterable[Operator]) -> set[Operator]:
    """Adds all that the product rule leaves on one factor, while the other takes a derivative."""
    found, pending = set(operators), list(operators)
    while pending:
        operator = pending.pop()
        for coordinate in {c for term in operator for c in term.partial}:
            lower = collected(
                Term(quotient(partial, (coordinate,)), scalars, factor * partial.count(coordinate))
                for partial, scalars, factor in operator
                if coordinate in partial and len(partial) > 1
            )
            if lower and lower not in found:
                found.add(lower)
                pending.append(lower)
    return found


def _normalized(operator: Operator) -> tuple[Index, Operator] | None:
    """A partial of `operator`, and the multiple of `operator` in which its coefficient is 1."""
    sizes = [abs(term.factor) for term in operator]
    if max(sizes) > _MAX_SPREAD * min(sizes):
        return None
    occurrences = Counter(term.partial for term in operator)
    # The highest order first: its coefficient would otherwise appear in every nonlinear op.
    for pivot in sorted(operator, key=lambda term: -len(term.partial)):
        common = Counter(pivot.scalars)
        if occurrences[pivot.partial] == 1 and all(common <= Counter(t.scalars) for t in operator):
            return pivot.partial, collected(
                Term(partial, quotient(scalars, pivot.scalars), factor / pivot.factor)
                for partial, scalars, factor in operator
            )
    return None


@lru_cache(maxsize=256)
def basis_for(operators: frozenset[Operator], nonlinear: bool) -> dict[Index, Operator]:
    """Streams that add up to each of `operators`, and if `nonlinear`, to their lower orders too.

    Each is keyed by a partial whose coefficient in it is 1. No partial is in two streams, so an
    operator's own coefficients at the keys say how to add it up, and nothing has to cancel.
    """
    wanted = _with_lower_orders(operators) if nonlinear else operators
    alone: set[Index] = set()
    while True:
        groups: dict[Operator, Index] = {}
        separate: set[Index] = set()
        for operator in wanted:
            rest = tuple([term for term in operator if term.partial not in alone])
            if len(rest) > 1 and (group := _normalized(rest)):
                groups[group[1]] = group[0]
            else:
                separate.update(term.partial for term in rest)
        if not separate:
            uses = Counter(p for group in groups for p in {term.partial for term in group})
            separate = {partial for partial, count in uses.items() if count > 1}
        if not separate:
            streams = {partial: single(partial) for partial in alone}
            streams.update((pivot, group) for group, pivot in groups.items())
            return dict(sorted(streams.items(), key=lambda item: (len(item[0]), item[0])))
        alone |= separate
        if nonlinear:
            alone.update(*map(_parts, separate))


def _parts(partial: Index) -> Iterator[Index]:
    for order in range(1, len(partial)):
        yield from itertools.combinations(partial, order)


# One term of the chain rule: for each factor, which operand is differentiated, and by what.
Split: TypeAlias = tuple[tuple[int, Index], ...]


@lru_cache(maxsize=1024)
def chain_rule(partial: Index, operands: int) -> dict[Split, int]:
    """Faa di Bruno's formula for a function of `operands` values, with like terms counted."""
    if not partial:
        return {(): 1}
    terms: Counter[Split] = Counter()
    last = partial[-1:]
    for split, count in chain_rule(partial[:-1], operands).items():
        for operand in range(operands):
            terms[tuple(sorted([*split, (operand, last)]))] += count
        for i, (operand, part) in enumerate(split):
            terms[tuple(sorted([*split[:i], (operand, part + last), *split[i + 1 :]]))] += count
    return terms


def split_terms(
    operator: Operator, operands: int, basis: dict[Index, Operator]
) -> Iterator[tuple[Term, list[tuple[int, Operator]]]]:
    """The chain rule for `operator`, in the streams of a nonlinear `basis`.

    Each term is a coefficient and the operands' streams to multiply; the function's derivative by
    those operands is left to the caller. A product with a partial that is no key of the basis is
    dropped, since it is already inside the product of the streams that hold that partial.
    """
    for partial, scalars, factor in operator:
        for split, count in chain_rule(partial, operands).items():
            if all(part in basis for _, part in split):
                factors = [(operand, basis[part]) for operand, part in split]
                yield Term((), scalars, factor * count), factors
