"""The `_foreach_` functions, with which hand-written optimizers apply one op to many tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from proa._C import Tensor


def _for_each(method: str) -> Callable[..., Any]:
    def apply(tensors: Sequence[Tensor], *args: Any, **kwargs: Any) -> Any:
        columns = [x if isinstance(x, list | tuple) else [x] * len(tensors) for x in args]
        if any(len(column) != len(tensors) for column in columns):
            lengths = [len(x) for x in (tensors, *columns)]
            raise ValueError(f"_foreach_{method}: the lists differ in length: {lengths}")
        rows = zip(tensors, *columns, strict=True)
        if method.startswith("addc") and len(args) == 3:
            results = [getattr(x, method)(a, b, value=value) for x, a, b, value in rows]
        else:
            results = [getattr(x, method)(*rest, **kwargs) for x, *rest in rows]
        return tensors if method.endswith("_") else tuple(results)

    return apply


_METHODS = [
    "abs",
    "add",
    "addcdiv",
    "addcmul",
    "div",
    "exp",
    "lerp",
    "log",
    "mul",
    "neg",
    "pow",
    "reciprocal",
    "sign",
    "sqrt",
    "sub",
]
FOR_EACH = {
    f"_foreach_{method}": _for_each(method)
    for method in (*_METHODS, *[f"{name}_" for name in _METHODS], "copy_", "norm", "zero_")
}
