"""Proa's public names and signatures, and how they differ from those in `listing.txt`.

python -m tests.public.surface            # lists what was added
python -m tests.public.surface --break    # also what was removed, or changed incompatibly
"""

import ast
import enum
import functools
import importlib
import inspect
import pkgutil
import sys
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import proa
from proa import ir
from proa._frames import is_proa
from proa.jit._to_static import CompiledFunction
from proa.runtime._devices import DeviceBackend, DeviceTensorHandle
from proa.runtime._handles import HostTensorHandle

LISTING = Path(__file__).with_name("listing.txt")

# These have no underscore, but are internal all the same.
INTERNAL = {
    *("proa.cli", "proa.compiler", "proa.functions", "proa.ir", "proa.rules", "proa.transforms"),
    *("proa.backends.cpu", "proa.backends.jit", "proa.backends.xla"),
}
# Users are handed instances of these, and do not call the class.
HANDED_OUT = (proa.dtype, proa.autograd.FunctionCtx, proa.runtime.Network)
HANDED_OUT += (proa.distributed.ProcessGroup, proa.distributed.Work)
# Of these internal classes, users may rely on just these members.
PARTLY_PUBLIC = {
    ir.Program: ("ops",),
    ir.OpDesc: ("type", "inputs", "outputs", "descriptor", "source"),
    ir.Value: ("shape", "dtype"),
    HostTensorHandle: (),
    CompiledFunction: ("programs", "recompiles"),
}
# Members of public classes that only Proa itself calls.
INTERNAL_MEMBERS = {proa.jit.CaptureError: ("at",), proa.runtime.ConstTensorHandle: ("adopt",)}
# Whether a class has these of its own is no concern of its users.
_MACHINERY = {
    *("__annotate__", "__annotate_func__", "__init__", "__new__", "__repr__", "__str__"),
    *("__setattr__", "__delattr__", "__reduce__", "__getstate__", "__setstate__"),
    "__proa_intercept__",
}


def public_modules(module=proa):
    yield module
    for found in pkgutil.iter_modules(getattr(module, "__path__", ()), f"{module.__name__}."):
        if "._" not in found.name and found.name not in INTERNAL:
            yield from public_modules(importlib.import_module(found.name))


def exports(module):
    names = dir(proa) if module is proa else getattr(module, "__all__", ())
    values = {name: getattr(module, name) for name in names}
    return {name: x for name, x in values.items() if not isinstance(x, ModuleType)}


def leaks(module):
    """What looks public in a module, and is neither exported nor a submodule."""
    exported = exports(module)
    return [
        f"{module.__name__}.{name}"
        for name, value in vars(module).items()
        if not name.startswith("_")
        and name not in (*exported, "BACKEND")  # by which the runtime finds a backend's class
        and value is not sys.modules.get(f"{module.__name__}.{name}", exported)
    ]


def current():
    """Each name, with its signature if it can be called. A class also lists its public bases."""
    values = {f"{m.__name__}.{n}": x for m in public_modules() for n, x in exports(m).items()}
    homes = {}
    for name, value in values.items():
        if isinstance(value, type):
            homes.setdefault(value, name)
    found = {module.__name__: "" for module in public_modules()}
    for name, value in values.items():
        found[name] = "" if any(value is cls for cls in HANDED_OUT) else _signature(value)
        if isinstance(value, type) and homes[value] == name:
            found |= {f"{name}.{member}": text for member, text in _members(value, homes)}
            found |= {f"{name} < {base}": "" for base in _bases(value, homes)}
    for cls, members in PARTLY_PUBLIC.items():
        found |= {f"<{cls.__name__}>.{name}": "" for name in members if name in _declared(cls)}
    return dict(sorted(found.items()))


def _bases(cls, homes):
    """Exceptions of Python's own count too, since callers catch them."""
    for base in cls.__bases__:
        if base in homes or issubclass(base, BaseException):
            yield homes.get(base, base.__name__)
        else:
            yield from _bases(base, homes)


@functools.cache
def _declared(cls):
    return {*dir(cls), *(name for base in cls.__mro__ for name in inspect.get_annotations(base))}


def _members(cls, homes):
    """Those that come from Proa's code, less what the lines of a public base already say."""
    above = [base for base in cls.__mro__[1:] if base in homes]
    hidden = {name for base in PARTLY_PUBLIC if issubclass(cls, base) for name in _declared(base)}
    hidden.update(INTERNAL_MEMBERS.get(cls, ()))
    names = {
        name
        for base in cls.__mro__
        if _has_public_members(base) and not any(base in x.__mro__ for x in above)
        for name in (*vars(base), *inspect.get_annotations(base))
    }
    for name in names - hidden - _MACHINERY:
        value = getattr(cls, name, None)
        signature = _signature(value)
        if any(
            name in _declared(x) and _signature(getattr(x, name, 0)) == signature for x in above
        ):
            continue
        if not name.startswith("_"):
            yield name, signature
        elif name.endswith("__") and _is_written_by_proa(value, cls):
            yield name, ""


def _has_public_members(cls):
    """What a backend's classes add to the runtime's public ones is the backend's own business."""
    path = cls.__module__.split(".")
    is_of_backend = path[1:2] == ["backends"] or cls in (DeviceBackend, DeviceTensorHandle)
    return path[0] == "proa" and not is_of_backend


def _is_written_by_proa(method, cls):
    """As opposed to what `dataclass`, `NamedTuple` and `Enum` add."""
    if inspect.isfunction(method):
        return is_proa(method.__code__.co_filename)
    return getattr(method, "__objclass__", None) is cls and callable(method)


def _signature(value):
    if not (inspect.isroutine(value) or inspect.isclass(value)) or isinstance(value, enum.EnumType):
        return ""
    try:
        signature = inspect.signature(value)
    except ValueError:  # a native function need not tell
        return ""
    parameters = []
    for parameter in signature.parameters.values():
        default = _shown(parameter.default)
        is_optional = parameters and parameters[-1].default is not parameter.empty
        if is_optional and parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            default = _Text("...") if default is parameter.empty else default  # the very marker
        parameters.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(signature.replace(parameters=parameters, return_annotation=signature.empty))


class _Text(str):
    __repr__ = str.__str__


def _shown(default):
    """A default that has no spelling of its own is an ellipsis."""
    if default is inspect.Parameter.empty:
        return default
    if isinstance(default, enum.Enum):
        return _Text(f"{type(default).__name__}.{default.name}")
    try:
        ast.parse(repr(default))
    except SyntaxError:
        return _Text("...")
    return _Text(repr(default))


def listed():
    lines = (line.partition("(") for line in LISTING.read_text().splitlines())
    return {name: bracket + rest for name, bracket, rest in lines}


def broken(before, after):
    """A line for each name that is gone, or that no longer takes every call as it did."""
    return [
        f"{name}{old} is now {after[name] or 'no function'}" if name in after else f"{name} is gone"
        for name, old in before.items()
        if name not in after or not _takes_the_same_calls(old, after[name])
    ]


def _takes_the_same_calls(old, new):
    if not (old and new):
        return not old
    before, after = _parameters(old), _parameters(new)
    if before.keys() - after.keys():
        return False
    if "*" in before and any(isinstance(key, int) for key in after.keys() - before.keys()):
        return False  # it takes an argument from the rest
    pairs = {(before[key], after[key]) for key in before}
    required = {parameter for parameter in after.values() if parameter.default is None}
    return (
        len(pairs) == len(set(before.values()))  # position and keyword still mean the same
        and all(was.default in (None, now.default) for was, now in pairs)
        and required <= {now for _, now in pairs}
    )


class _Parameter(NamedTuple):
    name: str
    default: str | None


def _parameters(signature):
    """The parameter that each position, keyword, `*` and `**` leads to."""
    given = ast.parse(f"def f{signature}: ...").body[0].args
    ordered = [*given.posonlyargs, *given.args]
    defaults = [None] * (len(ordered) - len(given.defaults)) + given.defaults + given.kw_defaults
    rest = ("*", given.vararg), ("**", given.kwarg)
    found = {stars: _Parameter(stars, "") for stars, is_taken in rest if is_taken}
    for position, node in enumerate([*ordered, *given.kwonlyargs]):
        parameter = _Parameter(node.arg, defaults[position] and ast.unparse(defaults[position]))
        if node in ordered:
            found[position] = parameter
        if node not in given.posonlyargs:
            found[node.arg] = parameter
    return found


if __name__ == "__main__":
    surface = current()
    if (faults := broken(listed(), surface)) and sys.argv[1:] != ["--break"]:
        sys.exit("\n".join([*faults, "These would break users' code. --break lists them anyway."]))
    LISTING.write_text("".join(f"{name}{signature}\n" for name, signature in surface.items()))
