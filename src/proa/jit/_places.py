"""Attributes and items of any object, as converted code reads and stores them.

Python's rules are followed step by step, so that each step gets its guard, and so that properties
and the like run converted.
"""

from __future__ import annotations

import collections
import threading
import types
from collections.abc import Callable
from typing import Any

from proa._C import MISSING, Tensor
from proa._frames import is_library
from proa.jit._containers import Containers
from proa.jit._guards import Read, Test, is_plain, is_record
from proa.jit._numbers import Varying, fixed
from proa.jit._policy import IMMUTABLE_TYPE, Treatment, inherited, is_proas_own, treatment
from proa.jit._session import Session

_FIELDS = (types.MemberDescriptorType, types.GetSetDescriptorType)


class Places(Containers):
    def __init__(self, session: Session, callee: Callable[[Any], Any]) -> None:
        super().__init__(session)
        self._callee = callee

    # Items

    def exposed(self, value: Any) -> Any:
        """As `whole`, for code that also reads a record's fields, at any depth."""
        value = self.whole(fixed(value))
        if is_record(value) and hasattr(value, "__dict__"):
            for field in self.whole(self.namespace(value)).values():
                self.exposed(field)
        elif is_record(value):
            for name in value.__dataclass_fields__:
                self.exposed(self.attribute(value, name))
        return value

    def item(self, owner: Any, key: Any) -> Any:
        if isinstance(owner, Tensor) and not self.special(owner, "__getitem__"):
            is_position = type(key) is Varying and type(key.guard.value) is int
            return owner[self._session.numbers.as_operand(key) if is_position else fixed(key)]
        if method := self.special(owner, "__getitem__"):
            return method(key)
        key = fixed(key)
        if isinstance(owner, dict) and self._guards.knows(owner):
            if (value := self.read(owner, key)) is not MISSING:
                return value
            if isinstance(owner, collections.defaultdict) and owner.default_factory:
                self.write(owner, key, value := self._callee(owner.default_factory)())
                return value
            if method := self.special(owner, "__missing__"):
                return method(key)
        elif isinstance(owner, list | tuple) and type(key) is int and self._guards.knows(owner):
            value = self.read(owner, self._position(owner, key))
            if value is not MISSING:
                return value
        return self.whole(owner)[key]

    def set_item(self, owner: Any, key: Any, value: Any) -> None:
        """MISSING deletes the item."""
        name, given = ("__delitem__", ()) if value is MISSING else ("__setitem__", (value,))
        if method := self.special(owner, name):
            method(key, *given)
        elif isinstance(owner, Tensor):
            getattr(owner, name)(
                fixed(key), *fixed(tuple(map(self._session.numbers.as_operand, given)))
            )
        else:
            self.set_plain_item(owner, key, value)

    # Attributes

    def special(self, owner: object, name: str) -> Any:
        """The method behind an operator, converted and bound; None if there is none to convert."""
        cls = type(owner)
        if cls.__flags__ & IMMUTABLE_TYPE or cls is Tensor or cls is Varying:
            return None
        method = inherited(cls, name)
        if not isinstance(method, types.FunctionType) or treatment(method) is Treatment.TRUST:
            return None
        return types.MethodType(self._callee(self._inherited(owner, name)), owner)

    def namespace(self, owner: object) -> dict[str, Any]:
        """The `__dict__` of an instance or a module."""
        found: dict[str, Any] = object.__getattribute__(owner, "__dict__")
        if self._session.is_outside(owner):
            source = self._guards.of(owner)
            self._guards.add(Read.NAMESPACE, source, None, found, f"vars({source.label})")
        return found

    def _inherited(self, owner: object, name: str) -> Any:
        cls, guards = type(owner), self._guards
        if (
            not cls.__flags__ & IMMUTABLE_TYPE
            and self._session.is_outside(owner)
            and (source := guards.of(owner)).test is not Test.TYPE
        ):
            guards.add(Read.TYPE, source, None, cls, cls.__name__)
        return self.of_class(cls, name)

    def of_class(self, cls: type, name: str) -> Any:
        value, guards = inherited(cls, name, MISSING), self._guards
        if cls.__flags__ & IMMUTABLE_TYPE or not self._session.is_open:
            return value
        guard = guards.add(Read.INHERITED, guards.of(cls), name, value, f"{cls.__name__}.{name}")
        return self._session.numbers.value_of(guard)

    def attribute(self, owner: Any, name: str) -> Any:
        cls = type(owner)
        if cls is Varying:
            return getattr(fixed(owner), name)
        if isinstance(owner, Tensor) and is_proas_own(cls) and hasattr(cls, name):
            if name != "__dict__":
                return getattr(owner, name)
        elif cls is super:
            return self._of_super(owner, name)
        elif isinstance(owner, types.ModuleType):
            return self._of_module(owner, name)
        elif is_plain(owner) or (is_proas_own(cls) and not isinstance(owner, Tensor)):
            return getattr(owner, name)
        try:
            if method := self.special(owner, "__getattribute__"):
                return method(name)
            return self.plain_attribute(owner, name)
        except AttributeError:
            if method := self.special(owner, "__getattr__"):
                return method(name)
            raise

    def plain_attribute(self, owner: Any, name: str) -> Any:
        """As `object.__getattribute__` or `type.__getattribute__`."""
        cls, found = type(owner), self._inherited(owner, name)
        if name == "__class__":
            return cls
        if name == "__dict__" and not isinstance(owner, type):
            return self.namespace(owner)
        if hasattr(type(found), "__set__") and hasattr(type(found), "__get__"):
            return self._bound(found, owner, cls, name)
        if isinstance(owner, type):
            if (own := self.of_class(owner, name)) is not MISSING:
                return self._bound(own, None, owner, name)
        elif cls.__dictoffset__ and not issubclass(cls, _OWN_LOOKUP):
            label = f"{self._guards.of(owner).label}.{name}" if self._guards.knows(owner) else name
            if (own := self.read(self.namespace(owner), name, label)) is not MISSING:
                return own
        if found is not MISSING:
            return self._bound(found, owner, cls, name)
        if isinstance(owner, _OWN_LOOKUP) or not (cls.__dictoffset__ or hasattr(cls, "__slots__")):
            return self._field(owner, name)
        return object.__getattribute__(owner, name)  # for Python's own error

    def _bound(self, found: Any, instance: Any, cls: type, name: str) -> Any:
        if instance is not None and type(found) is property and found.fget:
            self._guards.pin(found.fget)
            return self._callee(found.fget)(instance)
        if method := self.special(found, "__get__"):
            return method(instance, cls)
        if not hasattr(type(found), "__get__"):
            return found
        if instance is not None and isinstance(found, _FIELDS):
            return self._field(instance, name)
        if isinstance(instance, tuple):
            self.whole(instance)
        if isinstance(found, staticmethod | classmethod):
            self._guards.pin(found.__func__)
        return found.__get__(instance, cls)

    def _field(self, owner: Any, name: str) -> Any:
        """An attribute that C code looks up."""
        if type(owner).__module__ == "numpy":
            return getattr(self.whole(owner), name)
        if not self._session.is_outside(owner) or isinstance(owner, _UNCHANGING):
            return getattr(owner, name)
        source = self._guards.of(owner)
        value = getattr(owner, name, MISSING)
        guard = self._guards.add(Read.FIELD, source, name, value, f"{source.label}.{name}")
        return getattr(owner, name) if value is MISSING else self._session.numbers.value_of(guard)

    def _of_super(self, proxy: Any, name: str) -> Any:
        cls, instance = proxy.__self_class__, proxy.__self__
        for base in cls.__mro__[cls.__mro__.index(proxy.__thisclass__) + 1 :]:
            if name in vars(base):
                found = self.of_class(base, name)
                return self._bound(found, None if instance is cls else instance, cls, name)
            self.of_class(base, name)
        return getattr(proxy, name)

    def _of_module(self, module: types.ModuleType, name: str) -> Any:
        names = vars(module)
        if name not in names and is_library(module.__name__, names.get("__file__")):
            with self._session.state.unwatched():  # it may be imported on first use
                value = getattr(module, name)
            if name not in names:
                return value
        value = self.read(self.namespace(module), name, f"{module.__name__}.{name}")
        if value is not MISSING:
            return value
        if "__getattr__" in names and name != "__dict__":
            return self._callee(self.read(names, "__getattr__"))(name)
        return getattr(module, name)

    def set_attribute(self, owner: Any, name: str, value: Any) -> None:
        """MISSING deletes the attribute."""
        if value is MISSING and (method := self.special(owner, "__delattr__")):
            method(name)
        elif value is not MISSING and (method := self.special(owner, "__setattr__")):
            method(name, value)
        else:
            self.set_plain_attribute(owner, name, value)

    def set_plain_attribute(self, owner: Any, name: str, value: Any) -> None:
        cls, session = type(owner), self._session
        found = self._inherited(owner, name)
        if type(found) is property and found.fset and value is not MISSING:
            self._callee(found.fset)(owner, value)
        elif value is not MISSING and (method := self.special(found, "__set__")):
            method(owner, value)
        elif (
            cls.__dictoffset__
            and not hasattr(type(found), "__set__")
            and not isinstance(owner, (type, *_OWN_LOOKUP))
            and (self._guards.knows(owner) or (session.is_outside(owner) and not is_proas_own(cls)))
        ):
            names = self.namespace(owner)
            if value is MISSING and self.read(names, name) is MISSING:
                raise AttributeError(name)
            self.write(names, name, value)
        elif cls.__dictoffset__ and session.is_made(owner) and not hasattr(type(found), "__set__"):
            if value is MISSING or vars(owner).get(name, MISSING) is not value:
                session.check_change(owner)
                _set_plainly(owner, name, value)
        else:
            if not is_proas_own(cls) and not isinstance(owner, Tensor):
                if session.is_outside(owner):
                    self._guards.of(owner)
                self.check_change(owner)
            _set_plainly(owner, name, value)


def _set_plainly(owner: object, name: str, value: Any) -> None:
    base: Any = type if isinstance(owner, type) else object
    if value is MISSING:
        base.__delattr__(owner, name)
    else:
        base.__setattr__(owner, name, value)


_OWN_LOOKUP = (threading.local,)
_UNCHANGING = (type, types.CodeType, BaseException, types.TracebackType, types.GeneratorType)
