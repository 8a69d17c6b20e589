"""Whether ops record history, for each thread."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

from proa import _C

F = TypeVar("F", bound=Callable[..., Any])


class _GradMode:
    """A context manager, and a decorator for functions and generators."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._before: list[bool] = []

    def __enter__(self) -> None:
        self._before.append(_C.set_grad_enabled(self._enabled))

    def __exit__(self, *_: object) -> None:
        _C.set_grad_enabled(self._before.pop())

    def __call__(self, function: F) -> F:
        enabled = self._enabled

        def call(step: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            before = _C.set_grad_enabled(enabled)
            try:
                return step(*args, **kwargs)
            finally:
                _C.set_grad_enabled(before)

        def run(*args: Any, **kwargs: Any) -> Any:
            return call(function, *args, **kwargs)

        def iterate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            # The caller's own mode holds between the yields.
            generator = function(*args, **kwargs)
            resume, message = generator.send, None
            while True:
                try:
                    item = call(resume, message)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, message = generator.send, (yield item)
                except BaseException as error:
                    resume, message = generator.throw, error

        wrapper = iterate if inspect.isgeneratorfunction(function) else run
        return cast(F, functools.wraps(function)(wrapper))


class _FixedGradMode(_GradMode):
    """Also a decorator without parentheses."""

    _mode: bool

    def __new__(cls, function: Callable[..., Any] | None = None, /) -> Any:
        return super().__new__(cls) if function is None else cls()(function)

    def __init__(self) -> None:
        super().__init__(self._mode)


class no_grad(_FixedGradMode):
    """Ops inside record no history, so their results do not require grad."""

    _mode = False


class enable_grad(_FixedGradMode):
    """Ops inside record history, also within `no_grad`."""

    _mode = True


class inference_mode(_GradMode):
    """The same as `no_grad`, where `mode` is true."""

    def __new__(cls, mode: bool | Callable[..., Any] = True) -> Any:
        return cls()(mode) if callable(mode) else super().__new__(cls)

    def __init__(self, mode: bool = True) -> None:
        super().__init__(not mode)


class set_grad_enabled(_GradMode):
    """Sets the mode at once; as a context manager, also sets it back."""

    def __init__(self, mode: bool) -> None:
        super().__init__(mode)
        super().__enter__()

    def __enter__(self) -> None:
        if not self._before:
            super().__enter__()

    def __call__(self, function: F) -> F:
        self.__exit__()
        return super().__call__(function)


def is_grad_enabled() -> bool:
    return _C.is_grad_enabled()
