"""What converted code calls in place of Python's own operations. See `proa.jit._conversion`."""

from __future__ import annotations

import builtins
import functools
import operator
from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any

from proa import _C_ops
from proa._C import MISSING, Tensor
from proa._frames import is_library
from proa.jit import _arithmetic
from proa.jit._calls import Calls
from proa.jit._flow import Flow, choose, is_number
from proa.jit._guards import is_plain
from proa.jit._numbers import Varying, fixed
from proa.jit._piles import Pile
from proa.jit._policy import CONTAINERS, Treatment, is_proas_own, treatment
from proa.jit._scope import Unsure
from proa.jit._session import Session
from proa.rules.dtypes import bool_

Deferred = Callable[[], Any]

# By the name of the operator's node: its special method, and that of the right operand.
_ARITHMETIC = {
    "Add": "add",
    "Sub": "sub",
    "Mult": "mul",
    "MatMult": "matmul",
    "Div": "truediv",
    "FloorDiv": "floordiv",
    "Mod": "mod",
    "Pow": "pow",
    "LShift": "lshift",
    "RShift": "rshift",
    "BitOr": "or",
    "BitXor": "xor",
    "BitAnd": "and",
}
_BINARY = {node: (f"__{name}__", f"__r{name}__") for node, name in _ARITHMETIC.items()} | {
    "Eq": ("__eq__", "__eq__"),
    "NotEq": ("__ne__", "__ne__"),
    "Lt": ("__lt__", "__gt__"),
    "LtE": ("__le__", "__ge__"),
    "Gt": ("__gt__", "__lt__"),
    "GtE": ("__ge__", "__le__"),
}
_UNARY = {"UAdd": "__pos__", "USub": "__neg__", "Invert": "__invert__"}


def calls_of(session: Session) -> Calls:
    calls: Calls = Calls(session, lambda function: Hooks(session, calls, function))
    return calls


class Hooks:
    """Those of one function, and of the functions that it defines."""

    def __init__(self, session: Session, calls: Calls, function: FunctionType) -> None:
        self._session, self._places, self._function = session, calls.places, function
        self._is_library = is_library(function.__module__, function.__code__.co_filename)
        places, builtins = calls.places, calls.builtins
        self.callee = calls.from_proa if treatment(function) is Treatment.FOLLOW else calls.callee
        self.whole, self.exposed = places.whole, places.exposed
        self.attribute, self.item = places.attribute, places.item
        self.truth, self.iterable, self.shown = builtins.truth, builtins.iterable, builtins.shown
        self.refuse, self.new = session.refuse, session.note_made
        self.flow = functools.partial(Flow, session)
        self.choose = functools.partial(choose, session)

    # Reads and stores

    def _place_of(self, name: str) -> tuple[Any, str | None]:
        function, places, guards = self._function, self._places, self._session.guards
        if name in function.__code__.co_freevars:
            cells = places.attribute(function, "__closure__")
            return places.read(cells, function.__code__.co_freevars.index(name)), None
        if self._is_library:
            guards.of(function.__globals__)
            return function.__globals__, name
        return places.attribute(function, "__globals__"), name

    def variable(self, name: str) -> Any:
        """A global, or a variable of an outside function."""
        if self._is_library and name not in self._function.__code__.co_freevars:
            value = self._function.__globals__.get(name, vars(builtins).get(name))
            if callable(value):
                return value
        owner, key = self._place_of(name)
        if (value := self._places.read(owner, key, name)) is not MISSING:
            return value
        if key is None or name not in vars(builtins):
            raise NameError(f"name {name!r} is not defined", name=name)
        return vars(builtins)[name]

    def assigned(self, value: Any) -> Any:
        """A local variable's value."""
        if type(value) is not Unsure:
            return value
        self._session.require(value.is_bound, "a variable is read before it has a value")
        return value.value

    def collector(self, items: list[Any], site: Hashable) -> list[Any]:
        self._session.collectors[id(items)] = site
        return items

    def appended(self, items: Any, item: Any, site: Hashable) -> Any:
        """A collector with one more item. If a tensor has a say, the next attempt makes a pile."""
        session = self._session
        if type(items) is Pile:
            return items.appended(item)
        if site not in session.lessons.piled and not session.may_change(items):
            session.lessons.piled.add(site)
            session.has_learnt = True
        session.check_change(items)
        items.append(item)
        return items

    def subject(self, value: Any) -> Any:
        """What a `match` takes apart."""
        if is_number(value):
            self.refuse("a tensor decides the number that is matched; use `if` instead")
        return self.exposed(value)

    def variables(self) -> _Stores:
        return _Stores(lambda name, value: self._places.write(*self._place_of(name), value))

    def attributes(self, owner: Any) -> _Stores:
        return _Stores(functools.partial(self._places.set_attribute, owner))

    def items(self, owner: Any) -> _Stores:
        return _Stores(functools.partial(self._places.set_item, owner))

    def share_variables(self) -> None:
        """A function that assigns the variables of the one around it is starting."""
        if self._session.block:
            self.refuse("a tensor decides whether this function assigns a `nonlocal` variable")

    def catching(self) -> None:
        """A statement that may catch an exception is starting."""
        self._session.may_catch |= not self._is_library

    def module(self, name: str, names: tuple[str, ...], level: int) -> Any:
        with self._session.state.unwatched():
            return __import__(name, self._function.__globals__, None, names, level)

    def glimpses(self, items: Any) -> Any:
        """As `iterable`, but the items of an outside list are not guarded whole."""
        if type(items) is list and self._session.guards.knows(items):
            return self._places.items_of(items)
        return self.iterable(self.whole(items))

    def mapping(self, value: Any) -> Any:
        return value if type(value) is dict else self.callee(dict)(value)

    def context(self, manager: Any) -> Any:
        if not is_proas_own(type(manager)):
            self.catching()
        enter, leave = (self._places.special(manager, x) for x in ("__enter__", "__exit__"))
        if enter is None or leave is None:
            if not hasattr(type(manager), "__exit__"):
                return manager  # for Python's own error
            enter, leave = (
                self.callee(self.attribute(manager, x)) for x in ("__enter__", "__exit__")
            )
        return _Context(enter, leave)

    # Operators

    def binary(self, node: str, left: Any, right: Any) -> Any:
        name, reflected = _BINARY[node]
        function, numbers = getattr(operator, name), self._session.numbers
        if type(left) is Varying or type(right) is Varying:
            if isinstance(left, Varying | int | float) and isinstance(right, Varying | int | float):
                return numbers.derive(function, (left, right))
            if isinstance(left, Tensor) or isinstance(right, Tensor):
                left, right = numbers.as_operand(left), numbers.as_operand(right)
        if node in _ARITHMETIC and _arithmetic.applies(left, right):
            return _arithmetic.computed(self._session, function, left, right)
        forward, backward = self._places.special(left, name), self._places.special(right, reflected)
        if not forward and not backward:
            if isinstance(left, str):
                return function(left, self.shown(right) if node == "Mod" else fixed(right))
            return function(*[fixed(x) if type(x) is Varying else x for x in (left, right)])
        attempts = [(forward or getattr(left, name, None), right)]
        attempts.append((backward or getattr(right, reflected, None), left))
        for method, other in attempts:
            if method and (result := method(other)) is not NotImplemented:
                return result
        if node in ("Eq", "NotEq"):
            return (left is right) == (node == "Eq")
        raise TypeError(f"unsupported operands: {type(left).__name__} and {type(right).__name__}")

    def update(self, node: str, left: Any, right: Any) -> Any:
        name = f"__i{_ARITHMETIC[node]}__"
        if method := self._places.special(left, name):
            if (result := method(right)) is not NotImplemented:
                return result
        elif hasattr(type(left), name) and not is_number(left):
            if isinstance(left, Tensor):
                right = self._session.numbers.as_operand(right)
            else:
                self._places.check_change(left)
                right = self.iterable(right) if isinstance(left, CONTAINERS) else right
            return getattr(operator, name)(left, fixed(right) if type(right) is Varying else right)
        return self.binary(node, left, right)

    def unary(self, node: str, value: Any) -> Any:
        function = getattr(operator, _UNARY[node])
        if type(value) is Varying:
            return self._session.numbers.derive(function, [value])
        method = self._places.special(value, _UNARY[node])
        return method() if method else function(value)

    def compare(self, node: str, left: Any, right: Any) -> Any:
        if node in ("Is", "IsNot"):
            same = self._is(left, right)
            return same if node == "Is" else self.negation(same)
        if node in ("In", "NotIn"):
            found = self._contains(right, left)
            return found if node == "In" else self.negation(found)
        if (
            node == "NotEq"
            and self._places.special(left, "__eq__")
            and not self._places.special(left, "__ne__")
        ):
            return self.negation(self.truth(self.binary("Eq", left, right)))
        return self.binary(node, left, right)

    def _is(self, left: Any, right: Any) -> Any:
        guards = self._session.guards
        if isinstance(right, Tensor) and not isinstance(left, Tensor):
            left, right = right, left
        if isinstance(left, Tensor):
            return left is right or self._tensor_is(left, right)
        if guards.knows(left) and guards.knows(right) and type(left) is type(right):
            guards.pin((left, right))
        return left is right

    def _tensor_is(self, tensor: Tensor, other: Any) -> Any:
        """What comes out of a branch or loop is a new tensor, whatever it stands for."""
        session, own = self._session, tensor._symbol
        if other is None:
            # Proa's own functions treat a gradient of zeros as they do a missing one.
            exists = None if self._is_library or own is None else own.exists
            return exists is not None and self.negation(exists)
        if all((is_number(x) and x.dtype is bool_) or type(x) is bool for x in (tensor, other)):
            return session.number_like(_C_ops.eq(tensor, other))
        if isinstance(other, Tensor) and (own or other._symbol):
            state = (own or other._symbol).recorder.state
            if state.traced(other).alias.memory in state.traced(tensor).alias.memory.rivals:
                self.refuse("a tensor decides whether these two are the same tensor")
        return False

    def _contains(self, container: Any, value: Any) -> Any:
        if method := self._places.special(container, "__contains__"):
            return self.truth(method(value))
        if isinstance(container, dict):
            return self._places.read(container, fixed(value)) is not MISSING
        if (
            isinstance(value, Tensor)
            and isinstance(container, list | tuple)
            and container
            and all(map(is_plain, container))
        ):
            found: list[Any] = [self.truth(value == item) for item in container]
            return self._session.number_like(functools.reduce(operator.or_, found))
        return fixed(value) in self.iterable(container)

    def compare_chain(self, nodes: tuple[str, ...], left: Any, *later: Deferred) -> Any:
        right = later[0]()
        first = self.compare(nodes[0], left, right)
        if len(nodes) == 1:
            return first
        return self.both(first, lambda: self.compare_chain(nodes[1:], right, *later[1:]))

    def both(self, first: Any, second: Deferred) -> Any:
        return self.choose(self.truth(first), second, lambda: first)

    def either(self, first: Any, second: Deferred) -> Any:
        return self.choose(self.truth(first), lambda: first, second)

    def negation(self, truth: Any) -> Any:
        if isinstance(truth, Tensor):
            return self._session.number_like(_C_ops.logical_not(truth))
        return not truth

    def fails(self, truth: Any) -> bool:
        """Whether to run the code that raises. If a tensor decides, the program checks instead."""
        if not isinstance(truth, Tensor):
            return bool(truth)
        self._session.require(_C_ops.logical_not(truth), "a condition of the function fails")
        return False


class _Stores:
    """The target of an assignment, as `stores[key] = value`."""

    def __init__(self, store: Callable[[Any, Any], None]) -> None:
        self._store = store

    def __setitem__(self, key: Any, value: Any) -> None:
        self._store(key, value)

    def __delitem__(self, key: Any) -> None:
        self._store(key, MISSING)


class _Context:
    def __init__(self, enter: Deferred, leave: Callable[..., Any]) -> None:
        self._enter, self._leave = enter, leave

    def __enter__(self) -> Any:
        return self._enter()

    def __exit__(self, *exception: Any) -> Any:
        return self._leave(*exception)
