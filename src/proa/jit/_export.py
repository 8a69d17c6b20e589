"""Captures a function or module for declared inputs, as a program that needs no Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from proa import _C
from proa._C import Tensor
from proa._capture.declared import declared_input
from proa._capture.ending import Ending
from proa._capture.source import CaptureError
from proa._capture.structure import Structure, is_immutable, take_apart
from proa.autograd import enable_grad
from proa.ir import Program, Value
from proa.jit._capture import Attempt, parameter_names
from proa.jit._markers import Wrapper
from proa.jit._session import Lessons, Mode
from proa.nn import Module
from proa.rules.dtypes import DType
from proa.transforms import without_dead_code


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
    inputs: list[Value]  # one for each spec, in the order in which `take_apart` meets them
    state: dict[Value, Tensor]  # named as in the module, or else `captured_N`
    structure: Structure  # of the result, whose tensors are the first outputs; checks may follow


def capture_program(function: Callable[..., Any], arguments: Sequence[Any]) -> Exported:
    """`arguments` are nests of `InputSpec`s, example tensors and constants.

    A value of `state` keeps `requires_grad`, and a buffer that changes is in `write_backs`. What
    cannot be captured raises `CaptureError`.
    """
    compiled = getattr(function, "_compiled", function)
    mode, lessons = getattr(compiled, "_mode", Mode.FULLGRAPH), getattr(compiled, "_lessons", None)
    fresh = Lessons()
    fresh.readings = lessons.readings if lessons else []
    function = function.__wrapped__ if isinstance(function, Wrapper) else function
    while True:
        attempt = Attempt(function, Mode.FULLGRAPH if mode is Mode.PARTIAL else mode, fresh)
        try:
            with enable_grad():
                return _captured(attempt, arguments)
        except CaptureError:
            if not attempt.session.has_learnt:
                raise
        finally:
            attempt.close()


def _captured(attempt: Attempt, arguments: Sequence[Any]) -> Exported:
    function, session, state = attempt.function, attempt.session, attempt.session.state
    inputs: list[Value] = []

    def declared(item: Any, name: str) -> Any:
        if isinstance(item, list | tuple):
            parts = [declared(part, f"{name}_{i}") for i, part in enumerate(item)]
            return getattr(type(item), "_make", type(item))(parts)
        if isinstance(item, dict):
            return {key: declared(part, f"{name}_{key}") for key, part in item.items()}
        if isinstance(item, Tensor):
            item = InputSpec(item.shape, item.dtype, requires_grad=item.requires_grad)
        if not isinstance(item, InputSpec):
            return item
        dtype = _C.get_default_dtype() if item.dtype is None else item.dtype
        value, tensor = declared_input(
            state, "InputSpec", item.name or name, item.shape, dtype, item.requires_grad
        )
        inputs.append(value)
        return tensor

    names = parameter_names(function, len(arguments))
    given = list(map(declared, arguments, names))
    aliases = [state.traced(tensor).alias for tensor in take_apart(given)[0]]
    returned, structure = take_apart(attempt.record(lambda converted: converted(*given)))
    if stores := [x for x in session.journal.changes() if x.after is not x.before]:
        cause = f"the function changes `{stores[0].owner.label}`, which a saved program cannot do"
        raise CaptureError.at(cause, stores[0].where)
    if other := [leaf for leaf in structure.leaves if not is_immutable(leaf)]:
        cause = f"the function returns a {type(other[0]).__name__}, which a saved program cannot do"
        raise CaptureError.at(cause, attempt.where)
    checks = [session.checks] if isinstance(session.checks, Tensor) else []
    ending = Ending(state, [*returned, *checks], values_only=True)
    effects, program = ending.effects, ending.program
    if effects.copies or effects.data or effects.grads or effects.remainders:
        cause = "the function changes the `grad`, `data` or history of a tensor from outside"
        raise CaptureError.at(cause, attempt.where)
    with state.operation("capture"):
        written = {x: y.read() for x, y in zip(inputs, aliases, strict=True) if y.memory.version}
    recorded, write_backs = state.program, program.write_backs | written
    program = without_dead_code(
        Program(recorded.inputs, recorded.ops, program.outputs, recorded.constants, write_backs)
    )
    program.defaults = state.defaults()
    return Exported(program, inputs, _named_state(function, program, inputs), structure)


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
