"""The recorders behind `compile`, `script` and `trace`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from proa import _C_ops
from proa._C import Tensor
from proa._capture.recorder import ProgramRecorder
from proa._frames import warn
from proa._placement import HOST, moved, on_device
from proa.ir import Program
from proa.runtime._network import load_as_written
from proa.transforms import without_dead_code


class TracerWarning(RuntimeWarning):
    """A trace took a tensor's value for a constant, and may be wrong for other inputs."""

    __module__ = "proa.jit"


class CapturingRecorder(ProgramRecorder):
    is_scripting = False
    # The tensor for a hyperparameter that the function itself has just set, or else None.
    stored_scalar: Callable[[Callable[[], Any]], Tensor | None] | None = None

    def scalar(self, read: Callable[[], Any]) -> Tensor:
        stored = self.stored_scalar(read) if self.stored_scalar else None
        return super().scalar(read) if stored is None else stored

    def record_op(self, name: str, arguments: tuple[Any, ...]) -> Any:
        with self.state.unwatched():
            return super().record_op(name, arguments)


class TracingRecorder(ProgramRecorder):
    """Gives Python the values that it asks for, as they are for the example."""

    is_tracing = True
    readings: list[Tensor]  # filled by the first trace; those for other shapes repeat its path
    _count = 0

    def read(self, tensor: Tensor, purpose: str) -> Tensor:
        state = self.state
        if state.outer:
            return super().read(tensor, purpose)
        if self._count == len(self.readings):
            warn(
                f"trace: a tensor's value decides what Python does here ({purpose}), but the trace"
                " keeps the example's; use `script` or `compile` if it may differ",
                TracerWarning,
            )
            with state.operation(purpose):
                self.readings.append(self._evaluated(tensor))
        self._count += 1
        return self.readings[self._count - 1]

    def _evaluated(self, tensor: Tensor) -> Tensor:
        state = self.state
        recorded, value = state.program, state.traced(tensor).alias.read()
        program = Program(recorded.inputs, recorded.ops, [value], recorded.constants)
        known = {x.slot: x.tensor for x in state.real_tensors()}
        slots = [state.input_slots[value] for value in recorded.inputs]
        inputs = [known[x] if x in known else state.slots.finder(x)() for x in slots]  # type: ignore[misc]
        with on_device(HOST):
            network = load_as_written(without_dead_code(program), ("cpu",))
        (result,) = network.execute([moved(x, HOST) for x in inputs])
        return _C_ops.detach(result)
