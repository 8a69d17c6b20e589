"""Python's arithmetic on numbers that only a run can tell, such as a count of rounds.

They are 0-d tensors. Where an op would answer differently from Python, the program checks.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from proa import _C_ops
from proa._C import Tensor
from proa.autograd._recorder import active
from proa.functions import as_tensor
from proa.jit._flow import is_number
from proa.jit._session import Session
from proa.rules.dtypes import float64, int64

Operator = Callable[[Any, Any], Any]
_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)


def applies(left: object, right: object) -> bool:
    if not isinstance(left, Tensor) and not isinstance(right, Tensor):
        return False
    return all(isinstance(x, int | float) or is_number(x) for x in (left, right))


def computed(session: Session, function: Operator, left: Any, right: Any) -> Any:
    may_overflow = _grows_fast(function, left, right)
    is_float = _is_float(left) or _is_float(right)
    if function is operator.pow:
        function = functools.partial(_power, session)
        if not is_float:
            _require(session, right >= 0, "an int has a negative power, and so becomes a float")
    if function in _DIVISIONS:
        _require(session, right != 0, "a number is divided by zero")
    elif not is_float and may_overflow:
        estimate = function(_as_float(session, left), _as_float(session, right))
        _require(session, abs(estimate) < 2.0**63, "an int needs more than 64 bits")
    return function(left, right)


def _grows_fast(function: Operator, left: object, right: object) -> bool:
    """Counting never gets as far as 64 bits."""
    if function in (operator.add, operator.sub):
        return isinstance(left, Tensor) and isinstance(right, Tensor)
    return function in (operator.mul, operator.pow)


def _power(session: Session, *operands: Any) -> Tensor:
    dtype = float64 if any(map(_is_float, operands)) else int64
    return session.number_like(_C_ops.pow(*[as_tensor(x, dtype=dtype) for x in operands]))


def _is_float(number: Any) -> bool:
    return number.dtype is float64 if isinstance(number, Tensor) else isinstance(number, float)


def _as_float(session: Session, number: Any) -> Any:
    if isinstance(number, Tensor):
        return session.number_like(_C_ops.cast(number, float64))
    return float(number)


def _require(session: Session, condition: bool | Tensor, failure: str) -> None:
    if condition is False:
        session.refuse(failure)
    # Under `vmap` there is no eager answer to keep to.
    if isinstance(condition, Tensor) and active() is session.recorder:
        session.require(condition, failure)
