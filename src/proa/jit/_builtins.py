"""The built-in functions that reach into objects, done by way of `Places`."""

from __future__ import annotations

import builtins
import contextlib
import functools
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any

from proa import _C_ops
from proa._C import MISSING, Tensor
from proa._capture.sizes import SymInt, as_condition
from proa.jit._flow import OpenRange, choose, is_number
from proa.jit._numbers import Varying, fixed
from proa.jit._piles import Pile
from proa.jit._places import Places
from proa.jit._session import Session
from proa.rules.dtypes import bool_, float64, int64

Function = Callable[..., Any]
_NUMBER_TYPES = {bool_: bool, int64: int, float64: float}


class Builtins:
    def __init__(
        self, session: Session, places: Places, callee: Function, call_pure: Function
    ) -> None:
        self._call_pure = call_pure
        self._session, self._places, self._callee = session, places, callee
        self._models: dict[Any, Function] = {
            getattr: self._getattr,
            hasattr: lambda owner, name: self._getattr(owner, name, MISSING) is not MISSING,
            setattr: places.set_attribute,
            delattr: lambda owner, name: places.set_attribute(owner, name, MISSING),
            vars: lambda owner: places.attribute(owner, "__dict__"),
            super: super,
            id: self._id,
            type: self._type,
            isinstance: lambda value, kinds: isinstance(self._sample(value), kinds),
            range: self._range,
            bool: self._bool,
            any: functools.partial(self._search, True),
            all: functools.partial(self._search, False),
            min: functools.partial(self._extreme, min, operator.lt),
            max: functools.partial(self._extreme, max, operator.gt),
            operator.getitem: places.item,
            operator.setitem: places.set_item,
        }
        for name in ("len", "iter", "next", "reversed", "abs", "hash", "int", "float"):
            self._models[vars(builtins)[name]] = functools.partial(self._special, name)
        for name in ("str", "repr", "format"):
            self._models[vars(builtins)[name]] = functools.partial(self._text, name)

    def model_of(self, function: Any) -> Function | None:
        places = self._places
        if isinstance(function, operator.attrgetter):
            return functools.partial(self._attributes, function.__reduce__()[1])
        if isinstance(function, types.BuiltinMethodType | types.MethodWrapperType):
            owner, name = function.__self__, function.__name__
            if name == "__getattribute__":
                return functools.partial(places.plain_attribute, owner)
            if name in ("__setattr__", "__delattr__"):
                return lambda key, value=MISSING: places.set_plain_attribute(owner, key, value)
            if isinstance(owner, dict) and not self._session.guards.knows(function):
                if name == "get":
                    return functools.partial(self._get, owner)
                if name in ("__setitem__", "__delitem__"):
                    return lambda key, value=MISSING: places.set_plain_item(owner, key, value)
            return self._models.get(function) if isinstance(owner, types.ModuleType) else None
        return self._models.get(function) if type(function) is type else None

    def truth(self, value: Any) -> bool | Tensor:
        """A 0-d bool tensor where the program has to decide."""
        if value is True or value is False:
            return value
        value = value.length if type(value) is Pile else value
        value = as_condition(value != 0 if isinstance(value, SymInt) else value)
        if isinstance(value, Tensor):
            if any(size != 1 for size in value.shape):
                raise RuntimeError(
                    f"the truth of a tensor of shape {tuple(value.shape)} is ambiguous"
                )
            flag = value if value.dtype is bool_ else _C_ops.ne(value, 0)
            return _C_ops.reshape(flag, ()) if flag.ndim else flag
        if type(value) is Varying:
            return bool(self._session.numbers.derive(bool, [value]))
        for name in ("__bool__", "__len__"):
            if method := self._places.special(value, name):
                return self.truth(method())
            if hasattr(type(value), name):
                break
        return bool(self._places.whole(value))

    def iterable(self, value: Any) -> Any:
        if method := self._places.special(value, "__iter__"):
            value = method()
        elif not hasattr(type(value), "__iter__") and self._places.special(value, "__getitem__"):
            return self._by_index(value)
        self._places.whole(value)
        if step := self._places.special(value, "__next__"):
            return _stepping(step)
        if isinstance(value, Tensor) and value.ndim and isinstance(value.shape[0], SymInt):
            return OpenRange(0, self._as_count(value.shape[0]), 1, rows=value)
        return value

    def argument(self, value: Any) -> Any:
        """For built-in code, which may go through `value` but would not convert its methods."""
        if type(value) is Varying:
            return fixed(value)
        special = self._places.special
        if special(value, "__iter__") or special(value, "__getitem__"):
            return (_Mapping if hasattr(type(value), "keys") else _Iterable)(self, value)
        return value

    def listed(self, value: Any) -> Any:
        """A `ParameterList` or the like, for one of Proa's functions."""
        is_list = self._places.special(value, "__len__") and self._places.special(value, "__iter__")
        return list(self.iterable(value)) if is_list else value

    def shown(self, value: Any) -> Any:
        """`value` as formatting may take it."""
        if isinstance(value, Tensor):
            self._session.refuse("text that shows a tensor needs its values")
        if type(value) in (list, tuple, dict):
            for part in value.values() if isinstance(value, dict) else value:
                self.shown(part)
        return self._places.exposed(value)

    def _by_index(self, value: Any) -> Iterator[Any]:
        for index in range(2**63):
            try:
                item = self._places.item(value, index)
            except IndexError:
                return
            yield self._places.whole(item)

    def _special(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and (method := self._places.special(args[0], f"__{name}__")):
            return method()
        if name == "len" and len(args) == 1 and isinstance(args[0], Tensor) and args[0].ndim:
            return args[0].shape[0]  # which may be a symbol
        if name == "len" and len(args) == 1 and type(args[0]) is Pile:
            return args[0].length
        if name == "int" and len(args) == 1 and isinstance(args[0], SymInt):
            return args[0]
        if name in ("int", "float") and len(args) == 1 and is_number(args[0]):
            return self._session.number_like(
                _C_ops.cast(args[0], int64 if name == "int" else float64)
            )
        return self._call_pure(vars(builtins)[name], *args, **kwargs)

    def _text(self, name: str, value: Any = "", /, *args: Any, **kwargs: Any) -> Any:
        if not args and (method := self._places.special(value, f"__{name}__")):
            return method()
        return vars(builtins)[name](self.shown(value), *args, **kwargs)

    def _bool(self, value: Any = False) -> bool | Tensor:
        result = self.truth(value)
        return self._session.number_like(result) if isinstance(result, Tensor) else result

    def _search(self, wanted: bool, items: Any) -> bool | Tensor:
        """`any` or `all`. Each item after one that is a tensor is made in a branch of its own."""
        step = functools.partial(next, iter(self.iterable(items)), MISSING)

        def rest() -> Any:
            while (item := step()) is not MISSING:
                truth = self.truth(item)
                if isinstance(truth, Tensor):
                    sides = (lambda: True, rest) if wanted else (rest, lambda: False)
                    return choose(self._session, truth, *sides)
                if truth == wanted:
                    return wanted
            return not wanted

        return rest()  # type: ignore[no-any-return]

    def _extreme(self, function: Function, beats: Function, /, *args: Any, **kwargs: Any) -> Any:
        args = (list(self.iterable(args[0])),) if len(args) == 1 else args
        items = args[0] if len(args) == 1 else args
        if kwargs or not any(isinstance(x, Tensor) for x in items):
            return self._call_pure(function, *args, **kwargs)
        best, *others = map(self._session.numbers.as_operand, items)
        for other in others:
            best = choose(
                self._session, self.truth(beats(other, best)), lambda x=other: x, lambda x=best: x
            )
        return best

    def _range(self, *bounds: Any) -> Any:
        if not any(isinstance(bound, Tensor | SymInt) for bound in bounds[:2]):
            return range(*fixed(bounds))
        start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        for bound in (start, stop):
            if isinstance(bound, Tensor) and (bound.dtype.is_floating_point or bound.numel() != 1):
                raise TypeError(
                    f"range: a {bound.dtype} tensor of shape {bound.shape} is no integer"
                )
        start, stop = map(self._as_count, (start, stop))
        return OpenRange(start, stop, range(0, 1, fixed(step)).step)

    def _as_count(self, bound: Any) -> Any:
        if isinstance(bound, SymInt):
            bound = _C_ops.full((), bound, int64)  # type: ignore[arg-type]
        if isinstance(bound, Tensor):
            return self._session.number_like(_C_ops.cast(_C_ops.reshape(bound, ()), int64))
        return self._session.numbers.as_operand(bound)

    def _getattr(self, owner: Any, name: str, /, *default: Any) -> Any:
        try:
            return self._places.attribute(owner, name)
        except AttributeError:
            if default:
                return default[0]
            raise

    def _attributes(self, paths: Any, owner: Any) -> Any:
        read = self._places.attribute
        found = [self._places.whole(functools.reduce(read, x.split("."), owner)) for x in paths]
        return found[0] if len(found) == 1 else tuple(found)

    def _get(self, owner: dict[Any, Any], key: Any, default: Any = None) -> Any:
        value = self._places.read(owner, fixed(key))
        return default if value is MISSING else value

    def _id(self, value: object) -> int:
        if self._session.guards.knows(value):
            self._session.guards.pin(value)
        return id(value)

    def _type(self, value: object, *others: Any) -> Any:
        if others:
            self._session.refuse("making a class cannot be captured")
        return type(self._sample(value))

    def _sample(self, value: Any) -> Any:
        """A value of the type that the code would see in eager mode."""
        if type(value) is Varying:
            return value.guard.value
        if isinstance(value, SymInt | Pile):
            return 0 if isinstance(value, SymInt) else []
        if isinstance(value, Tensor) and value._symbol and value._symbol.may_be_number:
            self._session.refuse("a tensor decides whether this is a tensor or a number")
        return _NUMBER_TYPES[value.dtype]() if is_number(value) else value


def _stepping(step: Function) -> Iterator[Any]:
    with contextlib.suppress(StopIteration):
        while True:
            yield step()


class _Iterable:
    def __init__(self, builtins: Builtins, value: Any) -> None:
        self._builtins, self._value = builtins, value

    def __iter__(self) -> Any:
        return iter(self._builtins.iterable(self._value))

    def __len__(self) -> int:
        if method := self._builtins._places.special(self._value, "__len__"):
            return int(method())
        return len(self._value)

    def __getitem__(self, key: Any) -> Any:
        return self._builtins._places.whole(self._builtins._places.item(self._value, key))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._builtins._callee(self._value)(*args, **kwargs)


class _Mapping(_Iterable):
    def keys(self) -> list[Any]:
        return list(self._builtins.iterable(self._value))
