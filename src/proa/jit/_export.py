"""Captures a function or module for declared inputs, as a program that needs no Python."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from proa import _C
from proa._C import Tensor
from proa._capture.control import is_number
from proa._capture.declared import declared_input
from proa._capture.ending import Ending
from proa._capture.sizes import SymInt
from proa._capture.source import CaptureError
from proa._capture.structure import is_immutable
from proa._placement import HOST, devices
from proa.autograd import enable_grad
from proa.ir import Program, Value, ops
from proa.jit._capture import Attempt, parameter_names
from proa.jit._markers import Wrapper
from proa.jit._nests import Slot, filled, mapped
from proa.jit._session import Lessons, Mode
from proa.nn import Module
from proa.rules.dtypes import DType, int64
from proa.transforms import without_dead_code

# How an op and a program complain of two devices.
_MIXED = ("on the same device", "cannot run on both")


@dataclass(frozen=True)
class InputSpec:
    """An input's shape and dtype. A size of None is set by each call.

    So is a named size such as "batch", which must then be equal wherever it appears.
    """

    shape: Sequence[int | str | None]
    dtype: DType | None = None
    name: str | None = None
    requires_grad: bool = False

    __module__ = "proa.jit"


class Exported(NamedTuple):
    program: Program  # with its `grad` ops; the inputs are `inputs` and the keys of `state`
    inputs: list[Value]  # one for each spec
    state: dict[Value, Tensor]  # named as in the module, or else `captured_N`
    arguments: tuple[list[Any], dict[str, Any]]  # as given, with a `Slot` for each input
    result: Any  # with a `Slot` for each output


def capture_program(
    function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> Exported:
    """`arguments` are nests of `InputSpec`s, example tensors and constants.

    A value of `state` keeps `requires_grad`, and a buffer that changes is in `write_backs`. What
    cannot be captured raises `CaptureError`.
    """
    # A spec names no device, so it is taken to be on the one where the function's tensors are.
    refusals = []
    for device in dict.fromkeys([_C.default_device(), HOST, *devices]):
        try:
            return _capture_on(device, function, arguments, keywords)
        except RuntimeError as error:
            if not any(complaint in str(error) for complaint in _MIXED):
                raise
            refusals.append(error)
    raise refusals[0]


def _capture_on(
    device: int, function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> Exported:
    compiled = getattr(function, "_compiled", function)
    mode, lessons = getattr(compiled, "_mode", Mode.FULLGRAPH), getattr(compiled, "_lessons", None)
    fresh = Lessons()
    fresh.readings = lessons.readings if lessons else []
    function = function.__wrapped__ if isinstance(function, Wrapper) else function
    while True:
        attempt = Attempt(function, Mode.FULLGRAPH if mode is Mode.PARTIAL else mode, fresh)
        attempt.session.state.note_device(device)
        try:
            with enable_grad():
                return _captured(attempt, arguments, keywords)
        except CaptureError:
            if not attempt.session.has_learnt:
                raise
        finally:
            attempt.close()


def _captured(attempt: Attempt, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Exported:
    function, session, state = attempt.function, attempt.session, attempt.session.state
    state.may_communicate = False
    inputs: list[Value] = []
    tensors: list[Tensor] = []

    def declared(item: Any, name: str) -> Any:
        if not isinstance(item := as_spec(item), InputSpec):
            return item
        name = unused_name(item.name or name, [value.name for value in inputs])
        dtype = _C.get_default_dtype() if item.dtype is None else item.dtype
        value, tensor = declared_input(
            state, "InputSpec", name, item.shape, dtype, item.requires_grad
        )
        inputs.append(value)
        tensors.append(tensor)
        return Slot(len(inputs) - 1)

    names = parameter_names(function, len(arguments))
    slots = (
        [mapped(declared, item, name) for item, name in zip(arguments, names, strict=True)],
        {name: mapped(declared, item, name) for name, item in keywords.items()},
    )
    args, kwargs = filled(slots, tensors)
    aliases = [state.traced(tensor).alias for tensor in tensors]
    returned: list[Tensor] = []

    def given_back(item: Any, _: str) -> Any:
        if isinstance(item, SymInt):
            with state.operation("capture"):
                returned.append(state.new_tensor(ops.full((), item.size, int64)))
        elif isinstance(item, Tensor):
            returned.append(item)
        elif is_immutable(item):
            return item
        else:
            cause = f"the function returns a {type(item).__name__}, which a saved program cannot do"
            raise CaptureError.at(cause, attempt.where)
        return Slot(len(returned) - 1, isinstance(item, SymInt) or is_number(item))

    result = mapped(given_back, attempt.record(lambda converted: converted(*args, **kwargs)))
    if stores := [x for x in session.journal.changes() if x.after is not x.before]:
        cause = f"the function changes `{stores[0].owner.label}`, which a saved program cannot do"
        raise CaptureError.at(cause, stores[0].where)
    checks = [session.checks] if isinstance(session.checks, Tensor) else []
    ending = Ending(state, [*returned, *checks], values_only=True)
    effects, program = ending.effects, ending.program
    if effects.copies or effects.data or effects.grads or effects.remainders:
        cause = "the function changes the `grad`, `data` or history of a tensor from outside"
        raise CaptureError.at(cause, attempt.where)
    with state.operation("capture"):
        written = {x: y.read() for x, y in zip(inputs, aliases, strict=True) if y.memory.version}
        outputs, write_backs = program.outputs[: len(returned)], program.write_backs | written
        if checks:  # no result comes without them, whichever are used later
            passed = ops.eq(program.outputs[-1], 0)
            outputs = [ops.checked(value, passed, "a check failed") for value in outputs]
            write_backs = {
                x: ops.checked(value, passed, "a check failed") for x, value in write_backs.items()
            }
    recorded = state.program
    program = without_dead_code(
        Program(recorded.inputs, recorded.ops, outputs, recorded.constants, write_backs)
    )
    program.defaults = state.defaults()
    return Exported(program, inputs, _named_state(function, program, inputs), slots, result)


def as_spec(item: Any) -> Any:
    """The spec of an example tensor, and anything else as it is."""
    if isinstance(item, Tensor):
        return InputSpec(tuple(item.shape), item.dtype, requires_grad=item.requires_grad)
    return item


def outline(arguments: Any) -> Any:
    """A call's arguments with a spec for each tensor. It keeps none of their objects alive."""

    def part(item: Any, _: str) -> Any:
        return as_spec(item) if isinstance(item, Tensor) or is_immutable(item) else type(item)

    try:
        return mapped(part, arguments)
    except RecursionError:  # they hold themselves
        return None


def unused_name(name: str, taken: Container[str | None]) -> str:
    while name in taken:
        name += "_"
    return name


def _named_state(function: object, program: Program, inputs: list[Value]) -> dict[Value, Tensor]:
    owner = getattr(function, "__self__", function)
    members = (
        [*owner.named_buffers(), *owner.named_parameters()] if isinstance(owner, Module) else []
    )
    names = {id(tensor): name for name, tensor in members}
    state = {value: program.defaults[value]() for value in program.inputs if value not in inputs}
    for value, tensor in state.items():
        value.name = names.pop(id(tensor), value.name)
    return state
