"""What every library function has in common: its keywords' spellings, its device, its errors."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any, TypeVar, cast

from proa import _C
from proa._C import Tensor
from proa._placement import devices
from proa.functions._devices import number_of

F = TypeVar("F", bound=Callable[..., Any])

_NUMPY_SPELLINGS = {"axis": "dim", "keepdims": "keepdim"}
_ARGUMENT_ERRORS = (TypeError, ValueError, IndexError, RuntimeError, ArithmeticError)

interceptors: list[Callable[..., Any]] = []
"""The last one sees each call first, and may answer in its place. `proa.fx` records calls so."""


def library_function(function: F) -> F:
    """Starts each error with the function's name, in place of that of whatever it called.

    Also takes `axis` and `keepdims`, and a variadic parameter by keyword: `zeros(size=(2, 3))`.
    The tensors that it makes go to its `device`, or else to that of its arguments.
    """
    return alias(function.__name__, function)


def alias(name: str, function: F) -> F:
    """`function` as a library function of another name."""
    body = inspect.unwrap(function)
    renamed, variadic = _extra_keywords(body)
    extra = {*renamed, variadic}

    @functools.wraps(body)
    def call(*args: Any, **kwargs: Any) -> Any:
        if interceptors and (answer := interceptors[-1](call, args, kwargs)) is not NotImplemented:
            return answer
        try:
            if not kwargs:
                return _placing(body, args, kwargs) if devices else body(*args)
            for keyword in extra.intersection(kwargs):
                if keyword == variadic:
                    args += (kwargs.pop(keyword),)
                elif renamed[keyword] in kwargs:
                    raise TypeError(f"{keyword} and {renamed[keyword]} are the same argument")
                elif renamed[keyword] == variadic:
                    args += (kwargs.pop(keyword),)
                else:
                    kwargs[renamed[keyword]] = kwargs.pop(keyword)
            if devices or "device" in kwargs:
                return _placing(body, args, kwargs)
            return body(*args, **kwargs)
        except _ARGUMENT_ERRORS as error:
            blame(name, error)
            raise
        except AttributeError as error:
            if isinstance(error.obj, Tensor) or error.name not in ("shape", "ndim", "dtype"):
                raise
            raise TypeError(f"{name}: expected a Tensor, not {type(error.obj).__name__}") from None

    call.__name__ = call.__qualname__ = name
    if name != body.__name__:
        # Pickle finds a function by its module and name.
        call.__module__ = "proa"
    return cast(F, call)


def _placing(body: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not kwargs:
        device = _C.device_among(args)
    elif (named := kwargs.get("device")) is None:
        device = _C.device_among((*args, *kwargs.values()))
    else:
        device = number_of(named)
    before = _C.choose_device(device)
    try:
        return body(*args, **kwargs)
    finally:
        _C.choose_device(before)


def make_interceptable(namespace: dict[str, Any]) -> None:
    """Shows the calls of a package's exported Python functions to the `interceptors`."""
    for name in namespace["__all__"]:
        if inspect.isfunction(body := namespace[name]) and not hasattr(body, "__wrapped__"):
            namespace[name] = _interceptable(body, name, namespace["__name__"])


def _interceptable(body: Callable[..., Any], name: str, package: str) -> Callable[..., Any]:
    @functools.wraps(body)
    def call(*args: Any, **kwargs: Any) -> Any:
        if interceptors and (answer := interceptors[-1](call, args, kwargs)) is not NotImplemented:
            return answer
        return _placing(body, args, kwargs) if devices else body(*args, **kwargs)

    call.__module__, call.__name__, call.__qualname__ = package, name, name
    return call


def blame(name: str, error: Exception) -> None:
    """Puts `name` at the head of the error's message."""
    if len(error.args) == 1 and isinstance(error.args[0], str):
        message = re.sub(r"^\w+(: |\(\) (?=got|missing|takes))", "", error.args[0])
        error.args = (f"{name}: {message}",)


def _extra_keywords(body: Callable[..., Any]) -> tuple[dict[str, str], str]:
    if not inspect.isfunction(body):
        return {}, ""
    code = body.__code__  # far quicker to read than a signature, and this runs at import
    count = code.co_argcount + code.co_kwonlyargcount
    variadic = code.co_varnames[count] if code.co_flags & inspect.CO_VARARGS else ""
    names = (*code.co_varnames[:count], variadic)
    return {old: new for old, new in _NUMPY_SPELLINGS.items() if new in names}, variadic
