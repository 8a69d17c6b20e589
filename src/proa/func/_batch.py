"""Traces code on one example, and runs what it recorded on a whole batch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from proa import _C, _C_ops, autograd, ir, transforms
from proa._C import Tensor
from proa._capture.aliases import Alias
from proa._capture.gradients import outside_history_error
from proa._capture.interpret import interpret
from proa._capture.recorder import ProgramRecorder
from proa._capture.sizes import unwrapped
from proa._capture.source import CaptureError
from proa._capture.tensors import Traced
from proa._placement import moved, on_device
from proa.autograd._recorder import recording

RANDOMNESS = ("error", "same", "different")


class Batch:
    """The batched program runs through the ordinary ops, so whatever encloses it sees them."""

    def __init__(self, caller: str, randomness: str, chunk_size: int | None) -> None:
        if randomness not in RANDOMNESS:
            raise ValueError(
                f"{caller}: randomness must be one of {RANDOMNESS}, not {randomness!r}"
            )
        if chunk_size is not None and not (isinstance(chunk_size, int) and chunk_size > 0):
            raise ValueError(
                f"{caller}: chunk_size must be None or positive, but is {chunk_size!r}"
            )
        self._caller, self._randomness, self._chunk_size = caller, randomness, chunk_size
        self._batches: dict[ir.Value, tuple[Tensor, Alias]] = {}

    @contextmanager
    def tracing(self, tensors: Sequence[Tensor]) -> Iterator[None]:
        """`tensors` are those that the code will be given, which may belong to a recorder."""
        self._outer = _C.recorder_for(tensors)
        self._recorder = ProgramRecorder(ir.Program(), self._outer)
        self._state = self._recorder.state
        with recording(self._recorder):
            yield
        self._state.check_not_refused()

    def outside(self) -> Any:
        """While tracing, lets ops make a batch for `example_of`."""
        return recording(self._outer)

    def example_of(self, batch: Tensor) -> Tensor:
        """Stands for each of `batch[0]`, `batch[1]` and so on."""
        with on_device(batch._device), self._state.operation(self._caller):
            value = ir.Value(tuple(map(unwrapped, batch.shape[1:])), batch.dtype)
            self._state.program.inputs.append(value)
            if batch.requires_grad:
                value.requires_grad = True
                self._state.outside_origins.append(value)
            self._batches[value] = (batch, Alias(value))
            return Traced(self._recorder, self._batches[value][1]).as_tensor()

    def run(self, results: Sequence[Tensor]) -> list[tuple[Tensor, bool]]:
        """Each result, and whether it has the batch as a first axis or is the same for all."""
        state = self._state
        with state.operation(self._caller):
            outputs = [state.traced(result).alias.read() for result in results]
            writes = self._writes()
        state.is_closed = True
        recorded = state.program
        outputs += [value for _, _, value in writes]
        program = transforms.expand_gradients(
            ir.Program(recorded.inputs, recorded.ops, outputs, recorded.constants),
            for_batching=True,
        )
        self._check_randomness(program)
        with recording(self._outer):
            found = self._run_in_chunks(program)
            for (target, is_batch, value), (new, is_batched) in zip(
                writes, found[len(results) :], strict=True
            ):
                if is_batched and not is_batch:
                    raise CaptureError.at(
                        f"{self._caller}: a value that differs between examples is written in place"
                        " to a tensor that they all share"
                    )
                with autograd.set_grad_enabled(value.requires_grad and _C.is_grad_enabled()):
                    _C_ops.copy_(target, new)
            return [
                (moved(x, one._device), is_batched)
                for (x, is_batched), one in zip(found, results, strict=False)
            ]

    def _writes(self) -> list[tuple[Tensor, bool, ir.Value]]:
        if remainders := self._state.remainders:
            raise outside_history_error(remainders[0].where)
        writes = [
            (x, True, root.read()) for x, root in self._batches.values() if root.memory.version
        ]
        for traced in self._state.externals.values():
            shared = traced.external
            assert shared is not None
            requires_grad = traced.alias.read().requires_grad
            flag_changed = requires_grad != shared.required_grad and not shared.written_with_history
            if shared.grad_assigned or flag_changed or traced.alias is not shared.root:
                raise CaptureError.at(
                    f"{self._caller}: the function sets `grad`, `data` or `requires_grad` of a"
                    " tensor from outside; take derivatives with proa.func.grad"
                )
            if shared.written:
                new = shared.root.read()
                kept = new if shared.written_with_history else ir.ops.detach(new)
                writes.append((shared.tensor, False, kept))
        return writes

    def _check_randomness(self, program: ir.Program) -> None:
        described = [op for op in program.walk() if op.type in ir.OPS]
        draw = next((op for op in described if ir.OPS[op.type].kind == "random"), None)
        if draw and self._randomness == "error":
            raise CaptureError.at(
                f"{self._caller}: the function draws random numbers; say with randomness= whether"
                ' the examples get the "same" or "different" ones',
                draw.source,
            )
        if draw and self._randomness == "different" and self._chunk_size:
            raise NotImplementedError(f"{self._caller}: different draws cannot be made in chunks")

    def _run_in_chunks(self, program: ir.Program) -> list[tuple[Tensor, bool]]:
        batches = {value: batch for value, (batch, _) in self._batches.items()}
        size, step = next(iter(batches.values())).shape[0], self._chunk_size
        if step is None or size <= step:
            return self._run(program, batches)
        chunks = [
            self._run(program, {x: _C_ops.slice(y, 0, at, at + step) for x, y in batches.items()})
            for at in range(0, size, step)
        ]
        return [
            (_C_ops.cat([part for part, _ in parts]), True) if parts[0][1] else parts[0]
            for parts in zip(*chunks, strict=True)
        ]

    def _run(
        self, program: ir.Program, batches: dict[ir.Value, Tensor]
    ) -> list[tuple[Tensor, bool]]:
        state, size = self._state, unwrapped(next(iter(batches.values())).shape[0])
        positions = [i for i, value in enumerate(program.inputs) if value in batches]
        batched = transforms.batch(program, positions, size, self._randomness == "different")
        inputs = [
            batches[x] if x in batches else state.slots.finder(state.input_slots[x])()  # type: ignore[misc]
            for x in program.inputs
        ]
        results = interpret(batched, inputs, state.device)
        return [(x, x.ndim > one.ndim) for x, one in zip(results, program.outputs, strict=True)]
