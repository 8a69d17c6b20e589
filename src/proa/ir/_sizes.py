"""Symbolic sizes: polynomials over symbols, kept in a normal form so that equal ones compare equal.

`==` is structural, and `<` and its kin are true only where they are provable, so `not a < b` does
not mean `a >= b`. Arithmetic gives a plain int wherever the symbols cancel.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

Size: TypeAlias = "int | SymbolicSize"
Shape: TypeAlias = "tuple[Size, ...]"
_Bounds: TypeAlias = tuple[float, float]

_FRESH = "?"  # starts the name of every fresh symbol
_fresh_numbers = itertools.count()


class _Atom(NamedTuple):
    """A symbol (no operands), or a function that polynomials cannot express."""

    text: str
    function: Callable[..., Size] | None = None
    operands: tuple[Size, ...] = ()
    bounds: _Bounds = (0, math.inf)


_Monomial: TypeAlias = tuple[_Atom, ...]


class SymbolicSize:
    __slots__ = ("_hash", "_terms")

    def __init__(self, terms: dict[_Monomial, int]) -> None:
        self._terms = terms
        self._hash = hash(frozenset(terms.items()))

    @property
    def name(self) -> str | None:
        """The symbol's name, if this is a lone symbol."""
        match list(self._terms.items()):
            case [((atom,), 1)] if atom.function is None:
                return atom.text
        return None

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SymbolicSize) and self._terms == other._terms

    def __lt__(self, other: Size) -> bool:
        return _bounds(self - other)[1] < 0

    def __le__(self, other: Size) -> bool:
        return _bounds(self - other)[1] <= 0

    def __gt__(self, other: Size) -> bool:
        return _bounds(self - other)[0] > 0

    def __ge__(self, other: Size) -> bool:
        return _bounds(self - other)[0] >= 0

    def __bool__(self) -> bool:
        raise TypeError(f"the symbolic size {self} has no truth value")

    def __add__(self, other: Size) -> Size:
        return _collect([*self._terms.items(), *_terms(other).items()])

    def __mul__(self, other: Size) -> Size:
        pairs = ((m + n, a * b) for m, a in self._terms.items() for n, b in _terms(other).items())
        return _collect(pairs)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _divide(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self

    def __repr__(self) -> str:
        text = ""
        for monomial, factor in _sorted_terms(self):
            parts = [atom.text for atom in monomial]
            if abs(factor) != 1 or not parts:
                parts.insert(0, str(abs(factor)))
            sign = (" - " if factor < 0 else " + ") if text else "-" * (factor < 0)
            text += sign + "*".join(parts)
        return text


def symbol(name: str) -> SymbolicSize:
    """A size that is known only when the program runs. Equal names are one symbol."""
    return SymbolicSize({(_Atom(name),): 1})


def fresh_symbol() -> SymbolicSize:
    """A symbol like no other, for a size that an op finds out from data."""
    return symbol(f"{_FRESH}{next(_fresh_numbers)}")


def fresh_names(shape: Shape) -> list[str]:
    """The sizes that are each one fresh symbol."""
    names = [size.name for size in shape if isinstance(size, SymbolicSize)]
    return [name for name in names if name and name.startswith(_FRESH)]


def symbols_in(item: object) -> set[str]:
    """The names of the symbols in a size, or in any nest of tuples and lists."""
    if isinstance(item, SymbolicSize):
        return set(_symbols_of(item))
    return set().union(*map(symbols_in, item)) if isinstance(item, tuple | list) else set()


@functools.lru_cache(maxsize=4096)  # nested sizes repeat their parts many times over
def _symbols_of(size: SymbolicSize) -> frozenset[str]:
    atoms = [atom for monomial in size._terms for atom in monomial]
    names = frozenset(atom.text for atom in atoms if atom.function is None)
    return names.union(*[symbols_in(atom.operands) for atom in atoms])


def substitute(size: Size, values: Mapping[str, Size]) -> Size:
    """Replaces the symbols that `values` has, and leaves the others."""
    if isinstance(size, int):
        return size

    def replaced(atom: _Atom) -> Any:
        if atom.function is None:
            return values[atom.text] if atom.text in values else symbol(atom.text)
        return atom.function(*[substitute(x, values) for x in atom.operands])

    total: Size = sum(f * math.prod(map(replaced, term)) for term, f in size._terms.items())
    return total


def evaluate(size: Size, values: Mapping[str, int]) -> int:
    """Raises KeyError with the name of a symbol that `values` lacks."""
    if isinstance(size, int):
        return size

    def value_of(atom: _Atom) -> int:
        if atom.function is None:
            return values[atom.text]
        return evaluate(atom.function(*[evaluate(x, values) for x in atom.operands]), values)

    return sum(factor * math.prod(map(value_of, term)) for term, factor in size._terms.items())


def expression_of(size: SymbolicSize) -> tuple[str, tuple[Size, ...]]:
    """The key in `SIZE_FUNCTIONS`, and the operands, that give a size which is no lone symbol."""
    terms = _sorted_terms(size)
    if len(terms) > 1:
        return "sum", tuple([_collect([term]) for term in terms])
    ((monomial, factor),) = terms
    if factor != 1 or len(monomial) > 1:
        atoms = [SymbolicSize({(atom,): 1}) for atom in monomial]
        return "product", (*atoms, factor) if factor != 1 else tuple(atoms)
    name = next(name for name, known in SIZE_FUNCTIONS.items() if known is monomial[0].function)
    return name, monomial[0].operands


def term_count(size: Size) -> int:
    return len(_terms(size))


def is_concrete(shape: Shape) -> bool:
    return SymbolicSize not in map(type, shape)


def may_equal(a: object, b: object) -> bool:
    """False only where two values, sizes or shapes provably differ."""
    if a == b:
        return True
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(may_equal, a, b))
    if isinstance(a, int | SymbolicSize) and isinstance(b, int | SymbolicSize):
        return not (a < b or a > b)
    return False


def size_max(a: Size, b: Size) -> Size:
    return b + _positive_part(a - b)


def size_min(a: Size, b: Size) -> Size:
    return a - _positive_part(a - b)


def broadcast_size(a: Size, b: Size) -> Size:
    if a == b or b == 1:
        return a
    if a == 1 or isinstance(b, int):
        return b
    if isinstance(a, int):
        return a
    for one, other in ((a, b), (b, a)):
        # Such as n and min(n, 512): the second cannot stretch the first.
        if one.name and substitute(other, {one.name: 1}) == 1:
            return one
    # Flattened and sorted, so that broadcasting the same sizes again changes nothing.
    first, *rest = sorted({*_broadcast_operands(a), *_broadcast_operands(b)}, key=repr)
    text = f"broadcast({', '.join(map(repr, [first, *rest]))})"
    return SymbolicSize({(_Atom(text, _broadcast_all, (first, *rest)),): 1})


def _broadcast_operands(size: SymbolicSize) -> tuple[Size, ...]:
    match list(size._terms.items()):
        case [((atom,), 1)] if atom.function is _broadcast_all:
            return atom.operands
    return (size,)


def _broadcast_all(*sizes: Size) -> Size:
    return functools.reduce(broadcast_size, sizes[::-1])


def _positive_part(size: Size) -> Size:
    low, high = _bounds_by_cases(size)
    if low >= 0 or high <= 0:
        return size if low >= 0 else 0
    assert isinstance(size, SymbolicSize)
    if _sorted_terms(size)[0][1] < 0:
        return size + _positive_part(-size)
    return SymbolicSize({(_Atom(f"max({size}, 0)", _positive_part, (size,), (0, high)),): 1})


# Saved programs hold these names.
SIZE_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "sum": lambda *sizes: sum(sizes),
    "product": lambda *sizes: math.prod(sizes),
    "floor_divide": operator.floordiv,
    "positive_part": _positive_part,
    "broadcast": _broadcast_all,
}


def _divide(dividend: Size, divisor: Size) -> Size:
    if dividend == divisor:
        return 1
    if len(_terms(divisor)) == 1:
        ((common, scale),) = _terms(divisor).items()
        terms = _terms(dividend).items()
        if all(f % scale == 0 and Counter(common) <= Counter(m) for m, f in terms):
            return _collect(
                (tuple((Counter(m) - Counter(common)).elements()), f // scale) for m, f in terms
            )
    nonnegative = dividend >= 0 and divisor >= 0
    bounds = (0 if nonnegative else -math.inf, math.inf)
    text = f"floor(({dividend}) / ({divisor}))"
    return SymbolicSize({(_Atom(text, operator.floordiv, (dividend, divisor), bounds),): 1})


def _terms(size: Size) -> dict[_Monomial, int]:
    if isinstance(size, SymbolicSize):
        return size._terms
    return {(): size} if size else {}


def _sorted_terms(size: SymbolicSize) -> list[tuple[_Monomial, int]]:
    return sorted(size._terms.items(), key=lambda t: (-len(t[0]), [atom.text for atom in t[0]]))


def _collect(terms: Iterable[tuple[_Monomial, int]]) -> Size:
    total: dict[_Monomial, int] = {}
    for monomial, factor in terms:
        key = tuple(sorted(monomial, key=lambda atom: atom.text))
        total[key] = total.get(key, 0) + factor
    total = {monomial: factor for monomial, factor in total.items() if factor}
    return SymbolicSize(total) if total.keys() - {()} else total.get((), 0)


def _bounds(size: Size, depth: int = 2) -> _Bounds:
    if isinstance(size, int):
        return size, size
    low = high = 0.0
    for monomial, factor in size._terms.items():
        ends = [float(factor)]
        for atom in monomial:
            ends = [end * bound if end and bound else 0 for end in ends for bound in atom.bounds]
        low, high = low + min(ends), high + max(ends)
    maxima = [m for m in size._terms if len(m) == 1 and m[0].function is _positive_part]
    if depth and maxima and low < 0 < high:
        # With a term of max(u, 0), the size is the larger or the smaller of two simpler ones.
        term = max(maxima, key=lambda monomial: (len(monomial[0].text), monomial[0].text))
        factor = size._terms[term]
        rest = size - SymbolicSize({term: factor})
        cases = [_bounds(case, depth - 1) for case in (rest, rest + factor * term[0].operands[0])]
        lows, highs = zip(*cases, strict=True)
        pick = max if factor > 0 else min
        low, high = max(low, pick(lows)), min(high, pick(highs))
    return low, high


def _bounds_by_cases(size: Size) -> _Bounds:
    """Tries each `max(x, 0)` as 0 and as x. Without that, clamping a size again makes it grow."""
    low, high = _bounds(size)
    for monomial, factor in _terms(size).items():
        if len(monomial) == 1 and monomial[0].function is _positive_part:
            (inner,), rest = monomial[0].operands, size - SymbolicSize({monomial: factor})
            # The size in each case, and what is then known not to be negative.
            cases = [(rest, -inner), (rest + factor * inner, inner)]
            low = max(low, min(max(_bounds(x)[0], _bounds(x - gap)[0]) for x, gap in cases))
            high = min(high, max(min(_bounds(x)[1], _bounds(x + gap)[1]) for x, gap in cases))
    return low, high
