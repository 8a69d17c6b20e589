"""Captures a function or module, in each of its modes, and writes a `.proa` file."""

from __future__ import annotations

import hashlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from proa._C import Tensor
from proa.autograd._recorder import paused
from proa.functions import default_generator
from proa.ir._file.plain import LimitError
from proa.jit._capture import parameter_names
from proa.jit._export import Exported, InputSpec, as_spec, capture_program, unused_name
from proa.jit._markers import Wrapper
from proa.jit._nests import leaves_of, mapped
from proa.jit._saved.archive import CONSTANT, MODES, PROGRAM_KEY, Archive, to_text
from proa.jit._saved.module import SavedModule, member
from proa.jit._saved.nests import nest_to_data
from proa.jit._saved.routine import routine_to_data
from proa.jit._saved.signature import Call, generalised
from proa.jit._session import Mode
from proa.nn import Module, Parameter
from proa.serialization import _schema
from proa.serialization._encode import encode
from proa.serialization._files import File, writing
from proa.serialization._memory import bytes_of
from proa.serialization._opening import check_runs_now

Function = Callable[..., Any]


def save(m: Function, f: File, input_spec: Sequence[Any] | Mapping[str, Any] | None = None) -> None:
    """Writes a function or module as one file, which `jit.load` runs without its source.

    `input_spec` has each argument, in order or by name: an `InputSpec`, an example tensor, a
    constant, or a nest of them. What `compile`, `script` or `trace` gave needs none once it has
    been called. A path's earlier file is replaced in one step.
    """
    if not callable(m):
        raise TypeError(f"save: expected a function or a Module, not {type(m).__name__}")
    check_runs_now("save()")
    plain = m.__wrapped__ if isinstance(m, Wrapper) else m
    with paused():
        if isinstance(plain, SavedModule) and input_spec is None and _is_as_loaded(plain):
            archive = plain._archive
            text = archive.text_for(plain.training)
            tensors = {key: member(plain, key) for key in archive.members} | {**archive.constants}
        else:
            text, tensors = _Saver(m, plain).contents(_calls(m, plain, input_spec))
        copies = {id(x): _bare(x) for x in tensors.values()}
        bare = {name: copies[id(x)] for name, x in tensors.items()}
        container = encode(bare, _schema.PROGRAM, **{PROGRAM_KEY: text})
    with writing(f) as sink:
        container.write(sink)


def _is_as_loaded(module: SavedModule) -> bool:
    keys = {key for key, _, _ in _members(module)}
    is_plain = module._hooks is None and "forward" not in vars(module)
    if not is_plain or keys != module._archive.members.keys():
        return False
    module._archive.check_fit({key: member(module, key) for key in keys})
    return True


def _calls(function: Function, plain: Function, input_spec: Any) -> list[Call]:
    """The arguments to try in turn."""
    if isinstance(input_spec, Mapping):
        return [((), dict(input_spec))]
    if isinstance(input_spec, list | tuple):
        return [(input_spec, {})]
    if input_spec is not None:
        raise TypeError(f"save: input_spec must be a list or dict, not {type(input_spec).__name__}")
    if (seen := getattr(getattr(function, "_compiled", function), "_seen", None)) and seen[-1]:
        return generalised(seen)
    try:
        inspect.signature(getattr(plain, "forward", plain)).bind()
    except TypeError:
        raise TypeError(
            "save: input_spec is needed, unless the function has run as a compiled program"
        ) from None
    return [((), {})]


class _Saver:
    def __init__(self, function: Function, plain: Function) -> None:
        self._function, self._plain = function, plain
        owner = getattr(plain, "__self__", plain)
        self._module = owner if isinstance(owner, Module) else None
        members = list(_members(self._module)) if self._module is not None else []
        self._roles = {key: role for key, role, _ in members}
        self._tensors = {key: tensor for key, _, tensor in members}
        self._keys = {id(tensor): key for key, _, tensor in reversed(members)}
        self._constants: dict[str, Tensor] = {}
        self._contents: dict[tuple[Any, ...], str] = {}

    def contents(self, calls: list[Call]) -> tuple[str, dict[str, Tensor]]:
        training = self._module.training if self._module is not None else True
        try:
            call, routine = self._first_routine(calls)
            routines, other = [routine], self._other_mode(call, not training)
            if not isinstance(other, str):
                routines += [other] if other not in (None, routine) else []
            modes = [0, other if isinstance(other, str) else len(routines) - 1]
            data = {
                "training": training,
                "modes": dict(zip((MODES[training], MODES[not training]), modes, strict=True)),
                "members": list(self._roles.items()),
                "routines": routines,
            }
            text = to_text(data)
            # No file is written that would not load.
            SavedModule(Archive(text, self._constants, ("cpu",)), self._tensors)
        except LimitError as error:
            raise ValueError(f"save: {error}") from None
        return text, self._tensors | self._constants

    def _first_routine(self, calls: list[Call]) -> tuple[Call, dict[str, Any]]:
        for call in calls[:-1]:
            with suppress(Exception):  # the code needs the value of a size that is left open
                return call, self._routine(call)
        return calls[-1], self._routine(calls[-1])

    def _other_mode(self, call: Call, training: bool) -> dict[str, Any] | str | None:
        """The routine, or why there is none. None if the mode changes nothing."""
        compiled = getattr(self._function, "_compiled", self._function)
        if self._module is None or getattr(compiled, "_mode", None) is Mode.TRACE:
            return None
        modules = list(self._module.modules())
        for module in modules:
            if type(module).train is not Module.train:
                return f"{type(module).__name__} has a train() of its own; save it in this mode"
        try:
            with _setting(modules, "training", training):
                return self._routine(call)
        except Exception as error:
            return f"{type(error).__name__}: {error}"

    def _routine(self, call: Call) -> dict[str, Any]:
        nest_to_data(mapped(lambda x, _: None if isinstance(as_spec(x), InputSpec) else x, call))
        exported = self._captured(call)
        state = {value: self._key(tensor) for value, tensor in exported.state.items()}
        for value, key in state.items():
            value.name = key or "random_state"
        names = parameter_names(self._plain, len(call[0]))
        return routine_to_data(exported, names, state, self._store)

    def _captured(self, call: Call) -> Exported:
        """A program has gradients only by what required them, so all does that the code allows."""

        def tracking(unless: Sequence[bool]) -> Call:
            flags = iter(unless)

            def tracked(item: Any, _: str) -> Any:
                if isinstance(item := as_spec(item), InputSpec) and not next(flags):
                    return replace(item, requires_grad=True)
                return item

            changed: Call = mapped(tracked, call)
            return changed

        def attempt(unless: Sequence[bool], parameters: Sequence[Tensor]) -> Exported | None:
            with suppress(Exception), _setting(parameters, "requires_grad", True):
                return capture_program(self._function, *tracking(unless))
            return None

        parameters = [x for x in self._tensors.values() if isinstance(x, Parameter)]
        frozen = [x for x in parameters if x.dtype.is_floating_point and not x.requires_grad]
        if exported := attempt([False] * len(leaves_of(call)), frozen):
            return exported
        exported = capture_program(self._function, *call)
        written = exported.program.write_backs
        fixed = {id(tensor) for value, tensor in exported.state.items() if value in written}
        others = [x for x in frozen if id(x) not in fixed]
        return (written and attempt([x in written for x in exported.inputs], others)) or exported

    def _key(self, tensor: Tensor) -> str | None:
        if tensor is default_generator._state:
            return None
        if id(tensor) not in self._keys:
            taken = {key.partition(".")[0] for key in self._roles}
            key = self._keys[id(tensor)] = unused_name(f"captured_{len(self._roles)}", taken)
            own = "parameter" if isinstance(tensor, Parameter) else "buffer"
            # A module's state dict keeps its keys.
            self._roles[key] = own if self._module is None else "transient buffer"
            self._tensors[key] = tensor
        return self._keys[id(tensor)]

    def _store(self, tensor: Tensor) -> str:
        """Each capture makes its constants anew, so equal ones are found by their contents."""
        digest = hashlib.sha256(bytes_of(tensor.contiguous()).data).digest()
        key = (tuple(tensor.shape), tensor.dtype, digest)
        name = self._contents.setdefault(key, f"{CONSTANT}{len(self._constants)}")
        self._constants.setdefault(name, tensor)
        return name


def _members(module: Module) -> Iterator[tuple[str, str, Tensor]]:
    for path, owner in module.named_modules(remove_duplicate=False):
        for name, (role, tensor) in owner._members.items():
            if isinstance(tensor, Tensor):
                yield f"{path}.{name}" if path else name, role, tensor


@contextmanager
def _setting(owners: Sequence[object], name: str, value: bool) -> Iterator[None]:
    before = [getattr(owner, name) for owner in owners]
    try:
        for owner in owners:
            setattr(owner, name, value)
        yield
    finally:
        for owner, old in zip(owners, before, strict=True):
            setattr(owner, name, old)


def _bare(tensor: Tensor) -> Tensor:
    """On the same memory, without a class or attributes of the user's."""
    if isinstance(tensor, Parameter):
        return Parameter(tensor.detach(), tensor.requires_grad)
    return tensor.detach()
