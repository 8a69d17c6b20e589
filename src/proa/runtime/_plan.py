"""A plan: the workloads and the memory of a program with concrete sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import cast

from proa import _C
from proa._C import Tensor
from proa.ir import OpDesc, Program, Value
from proa.runtime._assignment import Assigner, distinct
from proa.runtime._backend import Backend, HostBackend
from proa.runtime._constants import Constants
from proa.runtime._device_stage import DeviceStage
from proa.runtime._host_stage import HostStage

_Scheduled = list[tuple[OpDesc, Backend]]


class Plan:
    """`run` answers None to inputs of other types, and once the number of threads has changed."""

    run: Callable[[Sequence[Tensor]], list[Tensor] | None]

    def __init__(self, program: Program, assigner: Assigner, shared: Constants) -> None:
        self._program = program
        self._threads = _C.get_num_threads()
        assignment, refusals = assigner.assign(program)
        scheduled = _schedule(program, assignment, assigner.backends)
        # A group may have taken in an op that its backend refuses by itself.
        self.fallbacks = distinct(refusals[op] for op, _ in scheduled if op in refusals)
        self._stages = self._make_stages(scheduled, Constants(program.constants, shared))
        self.workloads = tuple(w for stage in self._stages for w in stage.workloads)
        self.arena_bytes = max(stage.arena_bytes for stage in self._stages)
        self.scratch_bytes = max(stage.scratch_bytes for stage in self._stages)
        # The memory of each input and output, by which to draw the flow between workloads.
        self.ends = cast(HostStage, self._stages[-1]).ends
        self.run = self._stages[0].run if len(self._stages) == 1 else self._run_stages

    def _make_stages(
        self, scheduled: _Scheduled, constants: Constants
    ) -> list[HostStage | DeviceStage]:
        """The last stage is on the host. It takes every input, and has the program's effects."""
        program = self._program
        runs = [(device, list(ops)) for device, ops in groupby(scheduled, key=_device)]
        last = runs.pop()[1] if runs and runs[-1][0] is None else []
        inputs = list(program.inputs)
        if runs:
            fed = set(inputs)
            inputs += [v for v in _reads(last, program.results, constants) if v not in fed]
        positions = {value: position for position, value in enumerate(program.inputs)}
        write_backs = {positions[target]: value for target, value in program.write_backs.items()}
        threads = 0 if runs else self._threads
        stages: list[HostStage | DeviceStage] = [
            HostStage(last, inputs, program.outputs, write_backs, constants, threads)
        ]
        needed = set(inputs)
        for device, ops in reversed(runs):
            outputs = [value for op, _ in ops for value in op.outputs if value in needed]
            inputs = _reads(ops, (), constants)
            needed.update(inputs)
            stages.append(
                DeviceStage([op for op, _ in ops], device, inputs, outputs, constants)
                if device
                else HostStage(ops, inputs, outputs, {}, constants, threads)
            )
        return stages[::-1]

    def _run_stages(self, inputs: Sequence[Tensor]) -> list[Tensor] | None:
        types = [(t.shape, t.dtype) if isinstance(t, Tensor) else None for t in inputs]
        if types != [v.type for v in self._program.inputs] or _C.get_num_threads() != self._threads:
            return None
        tensors = dict(zip(self._program.inputs, inputs, strict=True))
        results = None
        for stage in self._stages:
            results = stage.run([tensors[value] for value in stage.inputs])
            if results is None:
                return None
            tensors.update(zip(stage.outputs, results, strict=True))
        return results

    def __str__(self) -> str:
        lines = [f"{w.backend}: {', '.join(w.op_types)}" for w in self.workloads]
        lines += map(str, self.fallbacks)
        lines.append(f"arena: {self.arena_bytes} bytes, scratch: {self.scratch_bytes} bytes")
        return "\n".join(lines)


def _schedule(
    program: Program, assignment: dict[OpDesc, str], backends: Sequence[Backend]
) -> _Scheduled:
    """Lets each backend claim ops, and then each group its own, the preferred one first."""
    turns = [(b, b.claim) for b in backends] + [(b, b.group) for b in backends]
    for backend, regroup in turns:
        ops = list(regroup(program, assignment))
        assignment = {op: assignment.get(op, backend.name) for op in ops}
        program = Program(
            program.inputs, ops, program.outputs, program.constants, program.write_backs
        )
    by_name = {backend.name: backend for backend in backends}
    return [(op, by_name[assignment[op]]) for op in program.ops]


def _device(scheduled: tuple[OpDesc, Backend]) -> Backend | None:
    return None if isinstance(scheduled[1], HostBackend) else scheduled[1]


def _reads(ops: _Scheduled, results: Sequence[Value], constants: Constants) -> list[Value]:
    """What `ops` and `results` need from earlier stages, or from the caller."""
    own = {value for op, _ in ops for value in op.outputs}
    read = [*(value for op, _ in ops for value in op.operands), *results]
    return [value for value in dict.fromkeys(read) if value not in own and value not in constants]
