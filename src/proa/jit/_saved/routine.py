"""One saved program, called as the function that it came from."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from proa import _C, _C_ops
from proa._C import Tensor
from proa._cached import cached_property
from proa._capture.boundary import Backends, DifferentiableProgram
from proa._capture.overlap import span_of
from proa._capture.recorder import ProgramRecorder
from proa._capture.source import CaptureError
from proa._errors import DTypeError
from proa._placement import devices
from proa.autograd import set_grad_enabled
from proa.autograd._recorder import paused
from proa.functions import default_generator
from proa.ir import Program, Value
from proa.ir._file import ProgramReader, ProgramWriter
from proa.ir._file.plain import earlier, exactly
from proa.jit._export import Exported
from proa.jit._nests import Slot, filled, leaves_of
from proa.jit._saved.nests import gather, nest_from_data, nest_to_data
from proa.transforms._reverse import inner_gradients
from proa.transforms._tape import ancestors, carriers


def routine_to_data(
    exported: Exported,
    names: Sequence[str],
    state: Mapping[Value, str | None],
    store: Callable[[Tensor], str],
) -> dict[str, Any]:
    """`names` are the parameters'. `state` gives each other input's member, or None for random."""
    inputs = [*exported.inputs, *exported.state]
    old, (args, kwargs) = exported.program, exported.arguments
    program = Program(inputs, old.ops, old.outputs, old.constants, old.write_backs)
    return {
        "program": ProgramWriter(store).write(program),
        "arguments": [[name, nest_to_data(x)] for name, x in zip(names, args, strict=True)],
        "keywords": [[name, nest_to_data(x)] for name, x in kwargs.items()],
        "state": [state[value] for value in exported.state],
        "untracked": [
            position
            for position, value in enumerate(inputs)
            if value.dtype.is_floating_point and not value.requires_grad
        ],
        "result": nest_to_data(exported.result),
    }


class Routine:
    """The program's inputs are the arguments' tensors, and then `state`."""

    def __init__(self, data: Any, constants: Mapping[str, Tensor], backends: Backends) -> None:
        self.program = program = ProgramReader(data["program"], constants).read()
        self.result = nest_from_data(data["result"])
        self._backends = backends
        self._positional, keywords = (
            {exactly(str, name): nest_from_data(nest) for name, nest in exactly(list, data[key])}
            for key in ("arguments", "keywords")
        )
        self._arguments = self._positional | keywords
        self._count = len(program.inputs) - len(exactly(list, data["state"]))
        self._untracked = list(data["untracked"])
        for position in self._untracked:
            earlier(program.inputs, position, "input")
        if self._count < 0 or sorted(_positions(self._arguments)) != list(range(self._count)):
            raise ValueError("the arguments do not fit the program's inputs")
        if sorted(_positions(self.result)) != list(range(len(program.outputs))):
            raise ValueError("the result does not fit the program's outputs")
        self._numbers = _positions(self.result, only_numbers=True)
        self.state: dict[Value, str | None] = dict(
            zip(program.inputs[self._count :], data["state"], strict=True)
        )
        self.members = tuple([name for name in self.state.values() if name is not None])
        self._written = [program.inputs.index(value) for value in program.write_backs]
        self._pure = Program(program.inputs, program.ops, program.results, program.constants)

    def __repr__(self) -> str:
        shown = filled(self._arguments, self.program.inputs)
        return ", ".join(f"{name}={nest!r}" for name, nest in shown.items())

    @cached_property
    def _runner(self) -> DifferentiableProgram:
        inputs = enumerate(self.program.inputs)
        origins = [i for i, x in inputs if x.dtype.is_floating_point and i not in self._untracked]
        return DifferentiableProgram(self._pure, self._backends, "a saved program", tuple(origins))

    @cached_property
    def _unrelated(self) -> list[tuple[int, int]]:
        """(a, b) of inputs: an inner gradient by b is whole only if a is not computed from b."""
        places = {value: position for position, value in enumerate(self.program.inputs)}
        pairs: set[tuple[int, int]] = set()
        for values, targets in inner_gradients(self.program.ops):
            if asked := [places[target] for target in targets if target in places]:
                met = [x for op in ancestors(values, differentiably=True) for x in carriers(op)]
                sources = {places[x] for x in (*values, *met) if x in places}
                pairs.update((a, b) for a in sources for b in asked if a != b)
        return sorted(pairs)

    def run(self, args: Sequence[Any], kwargs: dict[str, Any], members: Sequence[Tensor]) -> Any:
        """`members` are the tensors that `self.members` names."""
        remaining = iter(members)
        random = default_generator._state
        state = [random if name is None else next(remaining) for name in self.state.values()]
        given = [*self._tensors_of(args, kwargs), *state]
        recorder = _C.recorder_for(given)
        self._check(given)
        _check_devices([x for x in given if x is not random])
        # A backward pass needs the inputs as they were.
        inputs = [_C_ops.clone(x) if i in self._written else x for i, x in enumerate(given)]
        if isinstance(recorder, ProgramRecorder):
            outputs: list[Any] = recorder.record_program(self._pure, inputs)
            recorder.state.numbers.update(outputs[i]._symbol.alias.origin for i in self._numbers)
        else:
            self._check_histories(given)
            outputs = self._runner(inputs)
            for position in self._numbers:
                outputs[position] = outputs[position].item()
        for position, new in zip(self._written, outputs[len(self.program.outputs) :], strict=True):
            old = given[position]
            has_history = position < self._count and not (old.requires_grad and old.is_leaf)
            with set_grad_enabled(has_history and _C.is_grad_enabled()):
                _C_ops.copy_(old, new)
        return filled(self.result, outputs)

    def _tensors_of(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Tensor]:
        given = dict(zip(self._positional, args, strict=False)) | kwargs
        if len(given) < len(args) + len(kwargs) or not given.keys() <= self._arguments.keys():
            raise TypeError(f"the saved program takes ({self}), each once")
        tensors: dict[int, Tensor] = {}
        for name, expected in self._arguments.items():
            if name in given:
                gather(expected, given[name], name, tensors)
            elif _positions(expected):
                raise TypeError(f"the saved program takes ({self}), but {name} is missing")
        return [tensors[position] for position in range(self._count)]

    def _check(self, given: list[Tensor]) -> None:
        inputs = self.program.inputs
        for value, tensor in zip(inputs, given, strict=True):
            if tensor.dtype is not value.dtype:
                raise DTypeError(
                    f"input {value.name!r} must be {value.dtype.name}, but is {tensor.dtype.name}"
                )
        for position in self._untracked if _C.is_grad_enabled() else ():
            if given[position].requires_grad:
                raise RuntimeError(
                    f"the program was saved without a gradient by {inputs[position].name!r};"
                    " detach that, or save the program with it requiring grad"
                )
        for position in self._written:
            # Addresses cost lazy tensors a sync, so a buffer is only compared by identity.
            shares = _may_overlap if position < self._count else operator.is_
            for other in range(len(given) if position < self._count else self._count):
                if other != position and shares(given[position], given[other]):
                    raise ValueError(
                        f"the program writes to {inputs[position].name!r}, which shares memory with"
                        f" {inputs[other].name!r}; clone one of them"
                    )

    def _check_histories(self, given: list[Tensor]) -> None:
        for a, b in self._unrelated:
            source, target = given[a], given[b]
            if (source.requires_grad and target.requires_grad) and (
                source is target or (not source.is_leaf and _C.depends_on(source, target))
            ):
                names = [self.program.inputs[position].name for position in (b, a)]
                raise CaptureError(
                    f"the program takes a gradient by {names[0]!r}, which would have to pass"
                    f" through the ops that made {names[1]!r} before the call; detach the latter"
                )


def _check_devices(tensors: list[Tensor]) -> None:
    found = [x.device for x in tensors if x.ndim or x._device] if devices else []
    if len(places := list(dict.fromkeys(found))) > 1:
        raise RuntimeError(
            "expected all of the saved program's tensors to be on the same device, but found"
            f" {places[0]} and {places[1]}; move one with .to()"
        )


def _positions(nest: Any, only_numbers: bool = False) -> list[int]:
    slots = [leaf for leaf, _ in leaves_of(nest) if isinstance(leaf, Slot)]
    return [slot.position for slot in slots if slot.is_number or not only_numbers]


def _may_overlap(a: Tensor, b: Tensor) -> bool:
    if a._symbol or b._symbol:
        return bool(a._symbol and b._symbol and a._symbol.alias.memory is b._symbol.alias.memory)
    with paused():
        (start, end), (other_start, other_end) = span_of(a), span_of(b)
    return max(start, other_start) < min(end, other_end)
