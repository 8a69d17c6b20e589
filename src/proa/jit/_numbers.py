"""Numbers that have changed between captures, and so are inputs of the program."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from proa._C import Tensor
from proa._capture.state import State
from proa.ir import TensorType
from proa.jit._guards import Guard, Guards, Read, Test
from proa.rules.dtypes import float64, int64


def _fixing(function: Callable[..., Any], reflected: bool = False) -> Any:
    def method(self: Varying, *others: Any) -> Any:
        operands = [fixed(x) for x in (self, *others)]
        return function(*operands[:: -1 if reflected else 1])

    return method


class Varying:
    """Stands for such a number in converted code. Any use that needs its value fixes it again."""

    __slots__ = ("guard",)

    def __init__(self, guard: Guard) -> None:
        self.guard = guard.require(Test.TYPE, type(guard.value))

    # For built-in functions that find one inside a container.
    __bool__, __hash__, __repr__ = _fixing(bool), _fixing(hash), _fixing(repr)
    __int__, __float__, __index__ = _fixing(int), _fixing(float), _fixing(operator.index)
    __eq__, __lt__, __gt__ = _fixing(operator.eq), _fixing(operator.lt), _fixing(operator.gt)
    __add__, __radd__ = _fixing(operator.add), _fixing(operator.add, True)
    __mul__, __rmul__ = _fixing(operator.mul), _fixing(operator.mul, True)


def fixed(value: Any) -> Any:
    """`value` with real numbers in it, for code that is not converted."""
    if type(value) is Varying:
        return value.guard.fix()
    if type(value) is slice:
        return slice(fixed(value.start), fixed(value.stop), fixed(value.step))
    if type(value) in (tuple, list):
        items = [fixed(item) for item in value]
        return value if all(map(operator.is_, items, value)) else type(value)(items)
    return value


def _can_vary(value: object) -> bool:
    return isinstance(value, float) or (type(value) is int and -(2**63) <= value < 2**63)


class Numbers:
    def __init__(self, guards: Guards, state: State, seen: dict[int, Any]) -> None:
        """`seen` has the first value of each place, by its path, and lasts between captures."""
        self._guards, self._state, self._seen = guards, state, seen
        self._varying: dict[Guard, Varying] = {}
        self.inputs: dict[Guard, tuple[int, Tensor]] = {}  # each with its slot

    def value_of(self, guard: Guard) -> Any:
        if guard in self._varying:
            return self._varying[guard]
        if not _can_vary(guard.value):
            return guard.value
        if self._seen.setdefault(guard.path, guard.value) == guard.value:
            return guard.value
        self._seen[guard.path] = None  # it varies for good
        return self._varying.setdefault(guard, Varying(guard))

    def settle(self, guard: Guard) -> None:
        """For a number that code may read straight from its container."""
        self._varying[guard] = guard.fix()

    def derive(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        """Arithmetic is left to Python, on each call. A comparison becomes a guard."""
        guards = self._guards
        owners = tuple([x.guard if type(x) is Varying else guards.of(x) for x in operands])
        value = function(*[owner.value for owner in owners])
        label = next(x.guard.label for x in operands if type(x) is Varying)
        guard = guards.append(Read.CALL, owners, function, value, label)
        return Varying(guard) if _can_vary(value) else guard.require(Test.EQUAL, value).value

    def as_operand(self, value: Any) -> Any:
        """A varying number becomes a 0-d tensor that promotes as a number does."""
        if type(value) is not Varying:
            return value
        source, state = value.guard, self._state
        dtype = float64 if isinstance(source.value, float) else int64
        guard = self._guards.add(Read.NUMBER, source, dtype, None, source.label)
        if guard not in self.inputs:
            guard.require(Test.NOTHING, None)
            slot = state.slots.add(None)
            with state.operation("number"):
                fed = state.new_input(TensorType((), dtype), slot, f"number_{slot}", weak=True)
                self.inputs[guard] = slot, state.new_tensor(fed)
        return self.inputs[guard][1]
