"""Interprets a pickle of tensors and plain values, and calls nothing that the pickle chooses.

`pickle.Unpickler` with a list of allowed names would not do: a few bytes can still make it
allocate without bound, overflow the stack while hashing, or set attributes on an allowed class.
"""

from __future__ import annotations

import argparse
import collections
import pickletools
from collections.abc import Callable
from typing import Any

from proa.serialization import _plain_values, _torch_names
from proa.serialization._allowed import allowed_by_name
from proa.serialization._limits import checked_key, checked_tuple
from proa.serialization._plain_values import Unfinished, refusal

_FUNCTIONS = _plain_values.FUNCTIONS | _torch_names.FUNCTIONS
_KNOWN = _plain_values.VALUES | _torch_names.VALUES | _FUNCTIONS
_CALLABLE_IDS = frozenset(map(id, _FUNCTIONS.values()))

# Protocol 2 keeps the names that Python 2 had.
_RENAMED = {"__builtin__.xrange": "builtins.range", "__builtin__.long": "builtins.int"}

_LITERALS = frozenset(
    {"INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"}
    | {"UNICODE", "SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8"}
    | {"SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8"}
)
_NULLARY: dict[str, Callable[[], object]] = {
    "NONE": lambda: None,
    "NEWTRUE": lambda: True,
    "NEWFALSE": lambda: False,
    "EMPTY_TUPLE": tuple,
    "EMPTY_LIST": list,
    "EMPTY_DICT": dict,
    "EMPTY_SET": set,
}
# An honest pickle has each item copied a few times at most: text, then bytes, then an array.
_COPIES_PER_BYTE = 8


def interpret(data: bytes, load_storage: Callable[[Any], object]) -> Any:
    machine = _Machine(load_storage, _COPIES_PER_BYTE * len(data))
    for opcode, argument, _ in pickletools.genops(data):
        machine.step(opcode.name, argument)
    return machine.stack.pop()


class _Machine:
    def __init__(self, load_storage: Callable[[Any], object], budget: int) -> None:
        self.stack: list[Any] = []
        self._outer_stacks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}
        self._finished: dict[int, tuple[Unfinished, Any]] = {}
        self._load_storage = load_storage
        self._allowed = allowed_by_name()
        self._budget = budget

    def step(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        match opcode:
            case _ if opcode in _LITERALS:
                stack.append(argument)
            case "PUT" | "BINPUT" | "LONG_BINPUT":
                self._memo[argument] = stack[-1]
            case "MEMOIZE":
                self._memo[len(self._memo)] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                value = self._memo[argument]
                stack.append(self._finished[id(value)][1] if id(value) in self._finished else value)
            case _ if opcode in _NULLARY:
                stack.append(_NULLARY[opcode]())
            case "MARK":
                self._outer_stacks.append(stack)
                self.stack = []
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._popped(int(opcode[-1]))))
            case "TUPLE" | "FROZENSET":
                items = self._marked()
                made = tuple(items) if opcode == "TUPLE" else frozenset(map(checked_key, items))
                self.stack.append(made)
            case "APPEND" | "APPENDS":
                items = self._popped(1) if opcode == "APPEND" else self._marked()
                list.extend(self.stack[-1], items)
            case "ADDITEMS":
                items = self._marked()
                set.update(self.stack[-1], map(checked_key, items))
            case "SETITEM" | "SETITEMS":
                items = self._popped(2) if opcode == "SETITEM" else self._marked()
                if not isinstance(target := self.stack[-1], dict):
                    raise TypeError(f"items are set in a {type(target).__name__}")
                for key, value in zip(items[::2], items[1::2], strict=True):
                    target[checked_key(key)] = value
            case "GLOBAL":
                stack.append(self._look_up(argument.replace(" ", ".", 1)))
            case "STACK_GLOBAL":
                stack.append(self._look_up(".".join(self._popped(2))))
            case "REDUCE" | "NEWOBJ":
                function, arguments = self._popped(2)
                stack.append(self._call(function, arguments, only_new=opcode == "NEWOBJ"))
            case "BUILD":
                stack.append(self._with_state(*self._popped(2)))
            case "BINPERSID":
                stack.append(self._load_storage(stack.pop()))
            case "POP":
                stack.pop()
            case "POP_MARK":
                self._marked()
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise refusal(f"it uses the instruction {opcode}")

    def _popped(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _marked(self) -> list[Any]:
        items, self.stack = self.stack, self._outer_stacks.pop()
        return items

    def _look_up(self, name: str) -> Any:
        name = _RENAMED.get(name, name.replace("__builtin__.", "builtins.", 1))
        if name in _KNOWN:
            return _KNOWN[name]
        if name in self._allowed:
            return self._allowed[name]
        _torch_names.check_supported(name)
        raise refusal(f"{name!r:.200}")

    def _is_allowed(self, target: object) -> bool:
        return any(target is allowed for allowed in self._allowed.values())

    def _call(self, function: Any, arguments: object, only_new: bool) -> Any:
        arguments = checked_tuple(arguments)
        self._charge(arguments, *arguments)
        if id(function) in _CALLABLE_IDS:
            return function(*arguments)
        if not self._is_allowed(function):
            raise refusal("it calls a value that is not a known constructor")
        return function.__new__(function, *arguments) if only_new else function(*arguments)

    def _with_state(self, target: Any, state: Any) -> Any:
        self._charge(state, *(state if type(state) is tuple else ()))
        if type(target) is Unfinished:
            value = target.finish(checked_tuple(state))
            self._finished[id(target)] = target, value
            return value
        if type(target) in (collections.OrderedDict, argparse.Namespace):
            _torch_names.set_attributes(target, state)
        elif not self._is_allowed(type(target)):
            raise refusal(f"it sets the state of a {type(target).__name__}")
        elif hasattr(type(target), "__setstate__"):
            type(target).__setstate__(target, state)
        else:
            attributes, slots = state if type(state) is tuple else (state, {})
            if attributes:
                _torch_names.set_attributes(target, attributes)
            for name, value in slots.items():
                setattr(target, name, value)
        return target

    def _charge(self, *values: object) -> None:
        """Counts what a constructor may copy, so that one long value cannot be copied endlessly."""
        sized = str, bytes, bytearray, tuple, list, dict
        self._budget -= sum(len(value) for value in values if isinstance(value, sized))
        if self._budget < 0:
            raise ValueError("it asks for far more memory than its size accounts for")
