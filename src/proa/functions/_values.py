"""A tensor's values outside Proa: as Python numbers and lists, arrays, copies and pickles."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any, TypeVar

from proa import _C
from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import DTypeError
from proa._exchange import from_numpy, to_numpy
from proa._placement import HOST, moved
from proa.autograd._recorder import paused
from proa.functions._arguments import cast_to
from proa.functions._calls import alias
from proa.functions._devices import number_of
from proa.rules.dtypes import DType, bfloat16, float32

if TYPE_CHECKING:
    from numpy.typing import NDArray

T = TypeVar("T", bound=Tensor)


def _truth(input: Tensor) -> bool:
    return bool(input.item())


def _integer(input: Tensor) -> int:
    return int(input.item())


def _real(input: Tensor) -> float:
    return float(input.item())


to_bool = alias("bool", _truth)
to_int = alias("int", _integer)
to_float = alias("float", _real)


def to_index(input: Tensor) -> int:
    if input.dtype.is_floating_point or any(size != 1 for size in input.shape):
        raise DTypeError(
            f"only one integer can be an index, not {input.dtype.name} {tuple(input.shape)}"
        )
    return int(input.item())


def readable(input: Tensor, purpose: str) -> NDArray[Any]:
    """The values of any tensor that has some; those of bfloat16 as float32."""
    values = _C.with_values(input, purpose)
    with paused():
        values = moved(ops.detach(values), HOST)
        return to_numpy(cast_to(values, float32) if values.dtype is bfloat16 else values)


def tolist(input: Tensor) -> Any:
    """The elements as nested lists of Python numbers; one number for a 0-d tensor."""
    return readable(input, "tolist()").tolist()


def to_array(input: Tensor, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
    if copy is False and input._device:
        raise ValueError(f"__array__: a tensor on {input.device} cannot be read without a copy")
    array = to_numpy(input)
    result = array.astype(array.dtype if dtype is None else dtype, copy=bool(copy))
    if copy is False and result is not array:
        raise ValueError(f"__array__: {array.dtype} cannot become {result.dtype} without a copy")
    return result


def _leaf(kind: type[T], values: Tensor, requires_grad: bool) -> T:
    with paused():
        result = _C.as_subclass(kind, values)
        result.requires_grad = requires_grad
    return result


def shallow_copy(input: T) -> T:
    result = _leaf(type(input), _C.with_values(input, "copy()"), input.requires_grad)
    vars(result).update(vars(input))
    return result


def deep_copy(input: T, memo: dict[int, Any]) -> T:
    if not input.is_leaf:
        raise RuntimeError("deepcopy: the tensor has a history; use clone() or detach() first")
    values = _C.with_values(input, "deepcopy()")
    with paused():
        values = ops.clone(ops.detach(values))
    result = memo[id(input)] = _leaf(type(input), values, input.requires_grad)
    if input.grad is not None:
        result.grad = copy.deepcopy(input.grad, memo)
    vars(result).update(copy.deepcopy(vars(input), memo))
    return result


def reduce(input: Tensor) -> tuple[Any, ...]:
    arguments = (type(input), readable(input, "pickling"), input.dtype, input.requires_grad)
    place = (str(input.device),) if input._device else ()
    return rebuild, (*arguments, *place), input.__getstate__()


def rebuild(
    kind: type[T], array: NDArray[Any], dtype: DType, requires_grad: bool, device: str = "cpu"
) -> T:
    """Pickles name this function, so it must keep its place and its arguments."""
    with paused():
        return _leaf(
            kind, moved(ops.cast(from_numpy(array), dtype), number_of(device)), requires_grad
        )
