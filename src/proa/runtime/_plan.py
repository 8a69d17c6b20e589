"""A plan: the workloads and the memory of a program with concrete sizes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final, Literal, NamedTuple, TypeAlias

from proa import _C
from proa._C import Tensor
from proa.ir import OpDesc, Program, Value
from proa.runtime._assignment import Assigner, distinct
from proa.runtime._backend import Backend
from proa.runtime._constants import Constants, StageConstants
from proa.runtime._copying_stage import CopyingStage
from proa.runtime._devices import STORED, DeviceBackend, IStage, Mirrored, Stored, moved, on_host
from proa.runtime._handles import overwrite
from proa.runtime._host_stage import HostStage
from proa.runtime._placement import Run, Scheduled, runs_of
from proa.runtime._workloads import IWorkload

# Where a plan leaves its results: on a device, on the host, or where its last ops ran.
Home: TypeAlias = DeviceBackend | Literal["anywhere"] | None
ANYWHERE: Final = "anywhere"

Maker: TypeAlias = IWorkload | int  # of a value: a workload, or the position of an input


class _Stage(NamedTuple):
    runner: HostStage | CopyingStage | IStage
    device: DeviceBackend | None  # None where it takes and gives host tensors
    ops: Sequence[OpDesc]
    inputs: Sequence[Value]
    outputs: Sequence[Value]


class Plan:
    """`run` answers None to inputs of other types, and once the number of threads has changed."""

    run: Callable[[Sequence[Any]], list[Any] | None]

    def __init__(self, program: Program, assigner: Assigner, shared: Constants, home: Home) -> None:
        self._program = program
        self._types = [value.type for value in program.inputs]
        self._threads = _C.get_num_threads()
        assignment, refusals = assigner.assign(program)
        scheduled = _schedule(program, assignment, assigner.backends)
        # A group may have taken in an op that its backend refuses by itself.
        self.fallbacks = distinct(refusals[op] for op, _ in scheduled if op in refusals)
        self._constants = Constants(program.constants, shared)
        runs = _ending_at(home, scheduled)
        is_native = len(runs) == 1 and not assigner.has_device
        self._stages = self._make_stages(runs, self._threads if is_native else 0)
        runners = [stage.runner for stage in self._stages]
        hosted = [runner for runner in runners if isinstance(runner, HostStage)]
        self.workloads = tuple(workload for runner in runners for workload in runner.workloads)
        self.arena_bytes = max((runner.arena_bytes for runner in hosted), default=0)
        self.scratch_bytes = max((runner.scratch_bytes for runner in hosted), default=0)
        self.run = hosted[0].run if is_native else self._run_stages

    def _make_stages(self, runs: list[Run], threads: int) -> list[_Stage]:
        """The last stage has the program's effects. If it is the only one, it takes every input."""
        program = self._program
        *earlier, last = runs
        inputs: Sequence[Value] = program.inputs
        if earlier:
            inputs = self._reads(last.ops, [*program.write_backs, *program.results])
        positions = {value: position for position, value in enumerate(inputs)}
        self._updates = {positions[target]: value for target, value in program.write_backs.items()}
        stages = [self._make_stage(last, inputs, program.outputs, self._updates, threads)]
        needed = set(inputs)
        for run in reversed(earlier):
            outputs = [value for op, _ in run.ops for value in op.outputs if value in needed]
            stages.append(self._make_stage(run, self._reads(run.ops, ()), outputs, {}, threads))
            needed.update(stages[-1].inputs)
        return stages[::-1]

    def _make_stage(
        self,
        run: Run,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        updates: Mapping[int, Value],
        threads: int,
    ) -> _Stage:
        memory, ops = run.memory, [op for op, _ in run.ops]
        if memory is None:
            hosted = HostStage(run.ops, inputs, outputs, updates, self._constants, threads)
            return _Stage(hosted, None, ops, inputs, outputs)
        if isinstance(memory, DeviceBackend):
            constant = StageConstants(self._constants, memory)
            runner = memory.create_stage(ops, inputs, outputs, updates, constant)
            return _Stage(runner, memory, ops, inputs, outputs)
        copying = CopyingStage(ops, memory, inputs, outputs, self._constants)
        return _Stage(copying, None, ops, inputs, outputs)

    def _reads(self, ops: Scheduled, results: Sequence[Value]) -> list[Value]:
        """What `ops` and `results` need from earlier stages, or from the caller."""
        own = {value for op, _ in ops for value in op.outputs}
        read = dict.fromkeys([*(value for op, _ in ops for value in op.operands), *results])
        return [value for value in read if value not in own and value not in self._constants]

    def _run_stages(self, inputs: Sequence[Stored]) -> list[Any] | None:
        *earlier, last = self._stages
        # Far quicker to ask than an abstract class, and a step has an input for each weight.
        is_there = [getattr(x, "backend", self) is last.device for x in inputs]
        types = [
            (there or isinstance(x, STORED)) and (x.shape, x.dtype)
            for x, there in zip(inputs, is_there, strict=True)
        ]
        if types != self._types or _C.get_num_threads() != self._threads:
            return None
        if not earlier:
            pairs = zip(inputs, is_there, strict=True)
            return self._run_last(inputs, [x if y else moved(x, last.device) for x, y in pairs])
        made = dict(zip(self._program.inputs, inputs, strict=True))
        copies: dict[tuple[Value, DeviceBackend | None], Stored] = {}

        def gathered(stage: _Stage) -> list[Any]:
            for value in stage.inputs:
                if (value, stage.device) not in copies:
                    copies[value, stage.device] = moved(made[value], stage.device)
            return [copies[value, stage.device] for value in stage.inputs]

        for stage in earlier:
            if (results := stage.runner.run(gathered(stage))) is None:
                return None
            made.update(zip(stage.outputs, results, strict=True))
        return self._run_last([made[value] for value in last.inputs], gathered(last))

    def _run_last(self, originals: Sequence[Stored], inputs: list[Any]) -> list[Any] | None:
        """`inputs` are the `originals` in the stage's memory. An update of a copy is sent back."""
        runner, device = self._stages[-1][:2]
        if device and self._updates and len(set(map(id, inputs))) < len(inputs):
            updated = {id(inputs[position]) for position in self._updates}
            inputs = [
                device.to_device(x.download()) if id(x) in updated and i not in self._updates else x
                for i, x in enumerate(inputs)
            ]
        results = runner.run(inputs)
        for position in self._updates if results is not None else ():
            if (original := originals[position]) is not inputs[position]:
                _assign(original, on_host(inputs[position]))
        return results

    def flow(self) -> tuple[dict[IWorkload, list[Maker]], list[Maker | None]]:
        """What each workload reads, and what each output comes from, across stages too."""
        makers: dict[Value, Maker] = {x: i for i, x in enumerate(self._program.inputs)}
        reads: dict[IWorkload, list[Maker]] = {}
        for stage in self._stages:
            workloads = stage.runner.workloads
            by_op = {getattr(getattr(x, "data", None), "_op", None): x for x in workloads}
            reads.update((workload, []) for workload in workloads)
            for op in stage.ops:
                found = [makers[value] for value in op.operands if value in makers]
                # One that was made for no single op runs the whole stage.
                if workload := by_op.get(op, by_op.get(None)):
                    reads[workload] += [x for x in found if x is not workload]
                    makers.update(dict.fromkeys(op.outputs, workload))
                elif found:  # a view
                    makers[op.outputs[0]] = found[0]
        return reads, [makers.get(value) for value in self._program.outputs]

    def __str__(self) -> str:
        lines = [f"{w.backend}: {', '.join(w.op_types)}" for w in self.workloads]
        lines += map(str, self.fallbacks)
        lines.append(f"arena: {self.arena_bytes} bytes, scratch: {self.scratch_bytes} bytes")
        return "\n".join(lines)


def _assign(target: Stored, source: Tensor) -> None:
    assert not isinstance(target, Mirrored)
    if isinstance(target, Tensor):
        overwrite(target, source)
    else:
        target.upload(source)


def _ending_at(home: Home, scheduled: Scheduled) -> list[Run]:
    runs = runs_of(scheduled, None if home == ANYWHERE else home)
    last = runs[-1].memory if runs else None
    if home == ANYWHERE:
        home = last if isinstance(last, DeviceBackend) else None
    return runs if runs and last is home else [*runs, Run(home, [])]


def _schedule(
    program: Program, assignment: dict[OpDesc, str], backends: Sequence[Backend]
) -> Scheduled:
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
