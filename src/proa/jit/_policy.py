"""Which code is converted, and which of the rest is known to have no effect."""

from __future__ import annotations

import builtins
import collections
import enum
import functools
import operator
import os
import re
import sys
import threading
import types
from typing import Any

from proa._frames import PACKAGE, is_library, is_proa

IMMUTABLE_TYPE = 1 << 8  # the flag of a class that is written in C


class Treatment(enum.Enum):
    CONVERT = enum.auto()  # the user's code, Python's library, and Proa's modules and the like
    FOLLOW = enum.auto()  # Proa's code that calls the user's: only its calls are converted
    TRUST = enum.auto()  # a function of its arguments, or one that declares the rest to a recorder


# By path within Proa; the first that fits decides. Whatever is not listed is converted.
_PARTS = {
    "func/_functional_call.py": Treatment.CONVERT,
    "compat/_shims/nn/parallel.py": Treatment.CONVERT,
    "jit/_saved/module.py": Treatment.CONVERT,
    "autograd/_backward.py": Treatment.TRUST,
    "autograd/_recorder.py": Treatment.TRUST,
    **dict.fromkeys(("autograd/", "func/", "utils/_checkpoint"), Treatment.FOLLOW),
    **dict.fromkeys(("distributed/", "nn/parallel/_coverage.py"), Treatment.TRUST),
    **dict.fromkeys(
        ("_", "functions/", "linalg", "nn/functional/", "nn/_init.py", "nn/_parameter.py"),
        Treatment.TRUST,
    ),
    **dict.fromkeys(
        ("rules/", "ir/", "static/", "jit/", "lazy/", "compat/", "onnx/"), Treatment.TRUST
    ),
}
_LEADING_TO_THE_USER = tuple([PACKAGE + part for part in ("nn", "func", "autograd", "utils")])
_RECORDABLE = ("step", "zero_grad", "get_last_lr")


def treatment(function: types.FunctionType) -> Treatment:
    file = function.__code__.co_filename
    if file.startswith(f"{PACKAGE}optim") and function.__name__ in _RECORDABLE:
        return Treatment.TRUST
    return treatment_of_file(file)


def may_reach_the_user(function: types.FunctionType) -> bool:
    """Of a function that Proa's own code calls: whether it is the user's, or leads there."""
    file = function.__code__.co_filename
    if not is_library(function.__globals__.get("__name__"), file):
        return True
    how = treatment(function)
    return how is not Treatment.TRUST and file.startswith(_LEADING_TO_THE_USER)


@functools.cache
def treatment_of_file(file: str) -> Treatment:
    if not is_proa(file):
        return Treatment.CONVERT
    path = file.removeprefix(PACKAGE).replace(os.sep, "/")
    return next((how for part, how in _PARTS.items() if path.startswith(part)), Treatment.CONVERT)


@functools.lru_cache(1024)
def treatment_of_class(cls: type) -> Treatment:
    if cls.__module__.partition(".")[0] != "proa" or not is_library_class(cls):
        return Treatment.CONVERT
    methods = (x for base in cls.__mro__ for x in vars(base).values())
    files = {x.__code__.co_filename for x in methods if isinstance(x, types.FunctionType)}
    found = {treatment_of_file(file) for file in files if is_proa(file)}
    return next((how for how in Treatment if how in found), Treatment.TRUST)


def is_proas_own(cls: type) -> bool:
    """Whether the instances are Proa's business, so that their attributes need no guards."""
    return treatment_of_class(cls) is not Treatment.CONVERT


def is_library_class(cls: type) -> bool:
    return is_library(cls.__module__, getattr(sys.modules.get(cls.__module__), "__file__", None))


def is_generated(code: types.CodeType) -> bool:
    """A method that `dataclass` or `namedtuple` wrote."""
    is_tuples = code.co_name == "<lambda>" and code.co_varnames[:1] == ("_cls",)
    return code.co_filename == "<string>" and (is_tuples or "__create_fn__" in code.co_qualname)


def inherited(cls: type, name: str, default: Any = None) -> Any:
    for base in cls.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return default


_PURE_BUILTINS = """
    abs all any ascii bin callable chr divmod format hash hex isinstance issubclass iter len max
    min next oct ord pow repr round sorted sum
"""
_PURE_FUNCTIONS = {getattr(builtins, name) for name in _PURE_BUILTINS.split()}
_PURE_FUNCTIONS |= {sys.exc_info, sys.intern, threading.get_ident, os.fspath}
_PURE_MODULES = {
    "math",
    "cmath",
    "_operator",
    "_functools",
    "_abc",
    "_bisect",
    "_struct",
    "_typing",
}
_PURE_CLASS_MODULES = {"builtins", "itertools", "functools", "operator", "collections", "types"}
_IMMUTABLE: tuple[type, ...] = (
    *(str, bytes, int, float, complex, tuple, frozenset, range, slice, BaseException),
    *(re.Pattern, re.Match, types.MappingProxyType, type({}.keys()), type({}.items())),
    *(type(threading.Lock()), type(threading.RLock()), types.GeneratorType, types.FunctionType),
)
CONTAINERS = (list, dict, set, collections.deque, bytearray)
_READERS = """
    get keys values items copy index count union intersection difference symmetric_difference
    issubset issuperset isdisjoint __getitem__ __contains__ __len__ __iter__ __reversed__ __eq__
"""
_CONTAINER_READERS = frozenset(_READERS.split())
_NUMPY_EFFECTS = re.compile("load|save|file|txt|memmap|dump|set|print|empty|datetime|resize")


def is_numpy(function: Any) -> bool:
    owner = getattr(function, "__self__", function)
    homes = (getattr(function, "__module__", None), type(owner).__module__)
    return any(str(home).partition(".")[0] == "numpy" for home in homes)


def is_pure(function: Any) -> bool:
    """Of code that cannot be converted: whether the arguments decide all that it does."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    module = str(getattr(function, "__module__", None))
    if is_numpy(function):
        is_random = "random" in f"{module} {type(owner).__module__}"
        return not is_random and not _NUMPY_EFFECTS.search(name)
    if isinstance(function, type):
        return module in _PURE_CLASS_MODULES or issubclass(function, enum.Enum | BaseException)
    if isinstance(function, operator.itemgetter) or (module == "optree._C" and "regis" not in name):
        return True
    if owner is None or isinstance(owner, types.ModuleType):
        if module == "_operator" and re.match("setitem|delitem|call|i(?!s_|n)", name):
            return False
        is_builtin = isinstance(function, types.BuiltinFunctionType)
        return is_builtin and (function in _PURE_FUNCTIONS or module in _PURE_MODULES)
    if isinstance(owner, CONTAINERS):
        return name in _CONTAINER_READERS
    if isinstance(owner, type):  # such as `dict.fromkeys` and `object.__new__`
        return is_pure(owner) or name in ("__instancecheck__", "__subclasscheck__")
    return isinstance(owner, _IMMUTABLE) or name == "__init__"
