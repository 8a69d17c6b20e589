"""Symbolic sizes as the user's code meets them, in `Tensor.shape`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

from proa import _C_ops
from proa._size import OpenSize
from proa.ir import Size, SymbolicSize, may_equal
from proa.rules.dtypes import int64

_Test = Callable[[Any, Any], Any]


class OpenSizeError(TypeError):
    """Python code needs the value of a symbolic size."""

    def __init__(self, size: SymbolicSize, use: str) -> None:
        super().__init__(f"the size {size} is known only at run time, so it cannot be {use}")
        self.size = size


def _arithmetic(function: Callable[[Any, Any], Size], reflected: bool = False) -> Any:
    def method(self: SymInt, other: object) -> Any:
        if isinstance(other, float):
            self.refuse(f"combined with the float {other}")
        if not isinstance(other, int | SymInt):
            return NotImplemented
        operands = (self.size, unwrapped(other))
        return wrapped(function(*operands[:: -1 if reflected else 1]))

    return method


class OpenComparison:
    """A comparison of sizes that only a run can decide. It can be the condition of an op."""

    def __init__(self, size: SymInt, test: _Test, other: int | SymInt) -> None:
        self._size, self._test, self._other = size, test, other

    def __bool__(self) -> NoReturn:
        self._size.refuse(f"compared with {self._other}")

    def as_tensor(self) -> Any:
        size: Any = self._size
        return self._test(_C_ops.full((), size, int64), self._other)

    def __and__(self, other: Any) -> Any:
        return self.as_tensor() & as_condition(other)

    def __or__(self, other: Any) -> Any:
        return self.as_tensor() | as_condition(other)

    __rand__, __ror__ = __and__, __or__


def as_condition(pred: Any) -> Any:
    """A tensor for an open comparison, and anything else as it is."""
    return pred.as_tensor() if isinstance(pred, OpenComparison) else pred


def _comparison(test: _Test, fails: _Test, holds: _Test | None = None) -> Any:
    """`holds` and `fails` are true where they are provable."""
    holds = holds or test

    def method(self: SymInt, other: object) -> Any:
        if not isinstance(other, int | SymInt):
            return NotImplemented
        operands = (self.size, unwrapped(other))
        if not (holds(*operands) or fails(*operands)):
            return OpenComparison(self, test, other)
        return holds(*operands)

    return method


def _differ(a: Size, b: Size) -> bool:
    return not may_equal(a, b)


class SymInt(OpenSize):
    """A size that is known only when the program runs. What would need its value is an error."""

    __slots__ = ("size",)

    def __init__(self, size: SymbolicSize) -> None:
        self.size = size

    __add__ = __radd__ = _arithmetic(operator.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, True)
    __eq__ = _comparison(operator.eq, _differ)
    __ne__ = _comparison(operator.ne, operator.eq, _differ)
    __lt__, __ge__ = _comparison(operator.lt, operator.ge), _comparison(operator.ge, operator.lt)
    __gt__, __le__ = _comparison(operator.gt, operator.le), _comparison(operator.le, operator.gt)

    def __neg__(self) -> int | SymInt:
        return wrapped(-self.size)

    def __hash__(self) -> int:
        return hash(self.size)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> NoReturn:
        self.refuse("used as a Python int")

    def __repr__(self) -> str:
        return repr(self.size)

    def refuse(self, use: str) -> NoReturn:
        raise OpenSizeError(self.size, use)


def wrapped(size: Size) -> int | SymInt:
    return size if isinstance(size, int) else SymInt(size)


def unwrapped(size: int | SymInt) -> Size:
    return size.size if isinstance(size, SymInt) else size
