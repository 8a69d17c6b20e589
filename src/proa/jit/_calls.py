"""Calls as converted code makes them: converted in turn, known to be pure, or refused."""

from __future__ import annotations

import contextvars
import functools
import inspect
import itertools
import logging
import re
import types
import weakref
from collections.abc import Callable
from typing import Any

from proa._C import Tensor
from proa._frames import is_library
from proa.autograd._recorder import active, paused
from proa.functions import as_tensor, full, tensor
from proa.ir import OPS
from proa.jit import _policy
from proa.jit._builtins import Builtins
from proa.jit._conversion import convert, is_converted
from proa.jit._guards import is_plain
from proa.jit._markers import IGNORED, UNUSED, Wrapper
from proa.jit._models import MODELS
from proa.jit._numbers import Varying, fixed
from proa.jit._places import Places
from proa.jit._policy import Treatment
from proa.jit._session import Mode, NeedsPython, Session
from proa.rules.types import Type

Function = Callable[..., Any]
_CALLBACKS = (types.FunctionType, types.MethodType, functools.partial, Wrapper)
_UNBOUND = (types.MethodDescriptorType, types.WrapperDescriptorType)
# They keep caches, but asking again changes nothing, so each call asks again.
_QUESTIONS = (logging.getLogger, logging.Logger.isEnabledFor)
_HIGHER_ORDER = (map, filter, functools.reduce, *filter(callable, vars(itertools).values()))


class Calls:
    def __init__(self, session: Session, hooks_for: Callable[[types.FunctionType], object]) -> None:
        self._session, self._hooks_for = session, hooks_for
        self.places = Places(session, self.callee)
        self.builtins = Builtins(session, self.places, self.callee, self._pure)
        session.expose = self.places.exposed
        self.without_source: list[types.FunctionType] = []
        self._twins: dict[types.FunctionType, Function] = {}

    def callee(self, function: Any) -> Any:
        """What to call in place of `function`."""
        if not self._session.is_open:
            return function
        if isinstance(function, types.FunctionType):
            if (twin := self._twins.get(function)) is None:
                twin = self._twins[function] = self._function(function)
            return twin
        attribute = self.places.attribute
        if isinstance(function, types.MethodType):
            body = self.callee(attribute(function, "__func__"))
            return types.MethodType(body, attribute(function, "__self__"))
        if isinstance(function, Wrapper):
            return self.callee(function.__wrapped__)
        if method := self.places.special(function, "__call__"):
            return method
        if isinstance(function, functools.partial):
            body, args, keywords = (
                self.places.whole(attribute(function, name))
                for name in ("func", "args", "keywords")
            )
            return functools.partial(self.callee(body), *args, **keywords)
        if isinstance(function, _UNBOUND):
            return lambda owner, /, *args, **kwargs: self.callee(function.__get__(fixed(owner)))(
                *args, **kwargs
            )
        if model := self.builtins.model_of(function):
            return model
        if isinstance(function, type):
            return functools.partial(self._construct, function)
        return self._native(function) if callable(function) else function

    def from_proa(self, function: Any) -> Any:
        """As `callee`, for a call in Proa's own code, of which only the user's part matters."""
        body = function.__func__ if isinstance(function, types.MethodType) else function
        if isinstance(body, types.FunctionType):
            if not _policy.may_reach_the_user(body):
                return functools.partial(self._with_callbacks, function)
        elif isinstance(function, type):
            is_followed = _policy.treatment_of_class(function) is Treatment.FOLLOW
            if _policy.is_library_class(function) and not is_followed:
                return function
        elif not isinstance(body, _CALLBACKS) and not self.places.special(body, "__call__"):
            return function
        return self.callee(function)

    def _function(self, function: types.FunctionType) -> Function:
        session, code = self._session, function.__code__
        if is_converted(code):
            return function
        if _policy.is_generated(code):
            return functools.partial(self._generated, function)
        if function in _QUESTIONS:
            return functools.partial(self._ask, function)
        if _policy.is_numpy(function):
            return self._native(function)
        self._check_markers(function)
        treatment = _policy.treatment(function)
        if treatment is Treatment.TRUST:
            session.guards.pin(function)
            trusted = functools.partial(self._trusted, function)
            model = MODELS.get(function)
            return functools.partial(self._modelled, model, trusted) if model else trusted
        self._guard_function(function)
        with session.state.unwatched():
            hooks = self._hooks_for(function)
            twin = convert(function, hooks, only_calls=treatment is Treatment.FOLLOW)
        if twin and treatment is Treatment.FOLLOW:
            return lambda *args, **kwargs: twin(*fixed(args), **_mapped(fixed, kwargs))
        if twin:
            return twin
        if session.mode is not Mode.FULLGRAPH:
            session.refuse(f"the source of {function.__qualname__} is unavailable, or has changed")
        self.without_source.append(function)
        return lambda *args, **kwargs: function(*fixed(args), **_mapped(fixed, kwargs))

    def _modelled(self, model: Function, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        if active() is not self._session.recorder:  # `vmap` has one of its own
            return function(*args, **kwargs)
        return model(self._session, function, *args, **kwargs)

    def _check_markers(self, function: types.FunctionType) -> None:
        if self._session.mode is Mode.SCRIPT and function in IGNORED:
            self._session.refuse(f"{function.__qualname__} is marked to stay Python", NeedsPython)
        if self._session.mode is Mode.SCRIPT and function in UNUSED:
            self._session.refuse(f"{function.__qualname__} is marked unused, but is called")

    def _guard_function(self, function: types.FunctionType) -> None:
        places = self.places
        if is_library(function.__module__, function.__code__.co_filename):
            self._session.guards.pin(function)
            return
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            places.whole(places.attribute(function, name))

    def _construct(self, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        session = self._session
        if issubclass(cls, Tensor) or _policy.treatment_of_class(cls) is Treatment.TRUST:
            return self._trusted(cls, *args, **kwargs)
        if cls.__flags__ & _policy.IMMUTABLE_TYPE:
            return session.note_made(self._native(cls)(*args, **kwargs))
        new = self.places.attribute(cls, "__new__")
        if new is object.__new__:
            instance = object.__new__(cls)
        else:
            instance = self.callee(new)(cls, *args, **kwargs)
        if isinstance(instance, cls):
            if not session.guards.knows(instance):
                session.note_made(instance)
            if initialise := self.places.special(instance, "__init__"):
                initialise(*args, **kwargs)
            elif type(instance).__init__ is not object.__init__ or new is object.__new__:
                type(instance).__init__(instance, *fixed(args), **kwargs)
        return instance

    def _generated(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        if function.__name__ != "__init__":
            return function(*map(self.places.exposed, args), **kwargs)
        if not (finish := self.places.special(args[0], "__post_init__")):
            return function(*args, **kwargs)
        names = getattr(args[0], "__dict__", {})
        names["__post_init__"] = finish
        try:
            return function(*args, **kwargs)
        finally:
            del names["__post_init__"]

    def _ask(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = fixed(args), _mapped(fixed, kwargs)
        for value in (*args, *kwargs.values()):
            if not is_plain(value) and not self._session.guards.knows(value):
                self._session.refuse(f"{_name(function)}() keeps its arguments")
            self._session.guards.pin(value)
        with paused(), self._session.state.unwatched():
            question = functools.partial(function, *args, **kwargs)
            return self._session.guards.observe(question, label=f"{_name(function)}()")

    def _native(self, function: Any) -> Function:
        guards, owner = self._session.guards, getattr(function, "__self__", None)
        home = getattr(function, "__module__", None)
        if (
            isinstance(owner, Tensor) or home in ("proa._C", "proa._C_ops")
        ) and function.__name__ != "set_num_threads":
            return functools.partial(self._trusted, function)
        if isinstance(function, functools._lru_cache_wrapper | weakref.ref) or (
            isinstance(owner, contextvars.ContextVar) and function.__name__ == "get"
        ):
            return functools.partial(self._ask, function)
        if _policy.is_proas_own(type(function)):
            return functools.partial(self._trusted, function)
        if guards.knows(function) and not isinstance(owner, types.ModuleType):
            guards.pin(owner)  # a bound method that was made outside
        if _policy.is_pure(function):
            self.places.whole(owner)
            return functools.partial(self._pure, function)
        if isinstance(owner, _policy.CONTAINERS):
            return functools.partial(self._change, function, owner)
        return lambda *args, **kwargs: self._session.refuse(
            f"{_name(function)}() would run only once, during capture, and not on each call; use"
            " it outside the function, and pass in what it gives"
        )

    def _change(self, method: Function, owner: object, /, *args: Any, **kwargs: Any) -> Any:
        self.places.check_change(owner)
        if method.__name__ in ("extend", "update", "sort"):
            return self._pure(method, *args, **kwargs)
        return method(*args, **kwargs)

    def _pure(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        if (
            Varying in map(type, args)
            and (not kwargs)
            and (function is not range)
            and all(isinstance(x, Varying | int | float) for x in args)
            and not isinstance(getattr(function, "__self__", None), _policy.CONTAINERS)
        ):
            return self._session.numbers.derive(function, args)
        prepare = fixed if _policy.is_numpy(function) else self.builtins.argument
        if isinstance(getattr(function, "__self__", None), str) and _name(function) == "format":
            prepare = self.builtins.shown
            if re.search(r"{\w*[.[]", function.__self__):  # type: ignore[attr-defined]
                self._session.refuse("format() reaches into its arguments; use an f-string")
        given = list(map(prepare, args))
        if any(function is known for known in _HIGHER_ORDER):
            pairs = zip(args, given, strict=True)
            given = [self._callback(x) if y is x and callable(x) else y for x, y in pairs]
        kwargs = _mapped(fixed, kwargs)
        if callable(kwargs.get("key")):
            kwargs["key"] = self._callback(kwargs["key"])
        result = function(*given, **kwargs)
        return self._session.note_made(result) if _name(function) in ("copy", "sorted") else result

    def _trusted(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        if (
            Varying in map(type, (*args, *kwargs.values()))
            and _name(function) not in self._session.lessons.need_values
        ):
            return self._with_inputs(function, args, kwargs)
        return self._with_values(function, args, kwargs)

    def _with_values(self, function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
        listed = [self.builtins.listed(x) for x in fixed(args)]
        return self._with_callbacks(function, *listed, **_mapped(fixed, kwargs))

    def _with_inputs(self, function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
        """Passes varying numbers as tensors. If that fails, the next attempt fixes them."""
        session, name = self._session, _name(function)
        if function in (tensor, as_tensor) and len(args) == 1:
            function, args = full, ((), *args)
        operands, as_operand = _operands(function), session.numbers.as_operand
        args = tuple([as_operand(x) if i in operands else x for i, x in enumerate(args)])
        kwargs = {key: as_operand(x) if key in operands else x for key, x in kwargs.items()}
        try:
            return self._with_values(function, args, kwargs)
        except Exception:
            session.lessons.need_values.add(name)
            session.has_learnt = True
            return session.refuse(f"{name}() needs the value of a number")

    def _with_callbacks(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        def wrapped(value: Any) -> Any:
            return self._callback(value) if isinstance(value, _CALLBACKS) else value

        return function(*map(wrapped, args), **_mapped(wrapped, kwargs))

    def _callback(self, function: Any) -> Function:
        """For a function that unconverted code will call."""
        if isinstance(function, types.FunctionType) and is_converted(function.__code__):
            return function

        def call(*args: Any, **kwargs: Any) -> Any:
            return self.callee(function)(*args, **kwargs)

        call.__qualname__ = _name(function)
        return call


def _mapped(change: Callable[[Any], Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    return {name: change(value) for name, value in kwargs.items()}


def _name(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)


def _operands(function: Any) -> set[int | str]:
    """The positions and names of the parameters that take a tensor as they would a number."""
    body = inspect.unwrap(function)
    if isinstance(body, types.FunctionType):
        names = body.__code__.co_varnames[: body.__code__.co_argcount]
        taking = {name for name, kind in body.__annotations__.items() if "Operand" in str(kind)}
    elif info := OPS.get(_name(function)) or OPS.get(_name(function).removesuffix("_")):
        is_method = isinstance(getattr(function, "__self__", None), Tensor)
        names = tuple([name for name, _ in info.arguments])[is_method:]
        taking = {name for name, kind in info.arguments if kind is Type.TENSOR}
    else:
        return set()
    return {*taking, *(i for i, name in enumerate(names) if name in taking)}
