"""Loads a program, and runs it on inputs of any shapes that it allows."""

from __future__ import annotations

import functools
import operator
import os
import pkgutil
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from proa import _C
from proa._C import Tensor
from proa.autograd._recorder import paused
from proa.ir import RUNTIME_OPS, OpDesc, Program, Shape, Value, is_concrete, symbols_of
from proa.rules.dtypes import DType
from proa.runtime._assignment import Assigner, Refusal, distinct
from proa.runtime._backend import Backend, backend_names, get_backend
from proa.runtime._devices import DeviceBackend, DeviceTensorHandle, Stored, on_host
from proa.runtime._feeds import as_tensor, check_shares_memory, check_type
from proa.runtime._plan import ANYWHERE, Home, Plan
from proa.runtime._planner import Planner, prepared
from proa.runtime._routine import Policy, Routine
from proa.runtime._workloads import IWorkload
from proa.transforms import expand_gradients, optimize, simplify

_Pass = Callable[[Program], Program]

_MAX_PLANS = 32
_MAX_STAGE_PLANS = 512  # a loop that grows a tensor meets many shapes in a single run

# By suffix, what makes a Network from a path and backends. These live in the layers above.
_READERS = {
    ".onnx": "proa.onnx:_load_network",
    ".proa": "proa.jit._saved.loading:load_network",
}


def load(
    program: Program | str | os.PathLike[str], backends: Sequence[str | Backend] = ("jit", "cpu")
) -> Network:
    """Readies a program or a model file. An op goes to the first of `backends` that takes it."""
    if isinstance(program, str | os.PathLike):
        reader = _READERS.get(os.path.splitext(program)[1].lower(), _READERS[".onnx"])
        network: Network = pkgutil.resolve_name(reader)(program, resolve_backends(backends))
        return network
    if not isinstance(program, Program):
        raise TypeError(f"load: expected a Program or a path, but got a {type(program).__name__}")
    return Network(program.runnable(), resolve_backends(backends))


class Declared(NamedTuple):
    shape: Shape | None  # None where even the number of dimensions is open
    dtype: DType
    is_required: bool = True


def load_as_written(
    program: Program, backends: Sequence[str | Backend], home: DeviceBackend | None = None
) -> Network:
    """For what stands in for eager code, and so should round as that does.

    With a `home`, which is among the backends, the network is run by `_execute_on_device`.
    """
    resolved = resolve_backends(backends)
    return Network(program.runnable(), resolved, lambda x: simplify(expand_gradients(x)), home)


def load_owned(program: Program, backends: Sequence[Backend]) -> Network:
    """For a program that nobody else will use: a weight is freed as soon as it is folded."""
    return Network(program, backends, functools.partial(optimize, consumes=True))


class Network:
    """A loaded program. It may be run from several threads at once.

    `workloads`, `arena_bytes` and `scratch_bytes` describe the latest plan. A program with
    symbolic sizes has none until it has run.
    """

    def __init__(
        self,
        program: Program,
        backends: Sequence[Backend],
        first_pass: _Pass = optimize,
        home: DeviceBackend | None = None,
    ) -> None:
        self._backends, self._home = backends, home
        self.input_names = _names(program.inputs, "input")
        self.output_names = _names(program.outputs, "output")
        self._defaults = {
            name: program.defaults[value]
            for name, value in zip(self.input_names, program.inputs, strict=True)
            if value in program.defaults
        }
        self._assigner = Assigner(backends)
        self._routine: Routine | None = None
        self._run: Callable[[Sequence[Any]], list[Any] | None]
        if any(op.type in RUNTIME_OPS for op in program.walk()):
            self._load_in_stages(program, first_pass)
            return
        self.program = prepared(program, self._assigner, first_pass)
        as_written = program if _has_symbols(program) else None
        self._planners = [Planner(self.program, as_written, self._assigner, _MAX_PLANS, home)]
        self._run = self._planners[0].run

    def _load_in_stages(self, program: Program, first_pass: _Pass) -> None:
        assigner = self._assigner
        # Rewriting leaves checks of sizes behind, so with symbols each stage is prepared by itself.
        is_fixed = not _has_symbols(program) and not any(map(symbols_of, program.ops))
        with paused():
            self.program = (
                prepared(program, assigner, first_pass) if is_fixed else expand_gradients(program)
            )

        def make_planner(stage: Program, is_last: bool) -> Planner:
            ready = stage if is_fixed else prepared(stage, assigner, first_pass)
            as_written = stage if _has_symbols(stage) else None
            home: Home = self._home if is_last else ANYWHERE
            return Planner(ready, as_written, assigner, _MAX_STAGE_PLANS, home)

        def is_step(op: OpDesc) -> bool:
            return op.type in RUNTIME_OPS and not (is_fixed and assigner.taker_of(op))

        policy = Policy(make_planner, is_step, assigner.has_device)
        self._routine = Routine(self.program, self.program.constants, policy)
        self._planners = self._routine.planners
        self._types = [value.type for value in program.inputs]
        self._fitting_signature = b""  # of the latest inputs of those types; quicker to compare
        self._run = self._run_routine

    @property
    def _declared_inputs(self) -> dict[str, Declared]:
        pairs = zip(self.input_names, self.program.inputs, strict=True)
        return {name: Declared(v.shape, v.dtype) for name, v in pairs if name not in self._defaults}

    @property
    def _latest(self) -> list[Plan]:
        return [planner.latest for planner in self._planners if planner.latest]

    @property
    def workloads(self) -> tuple[IWorkload, ...]:
        """In program order, those inside blocks too. A view that costs nothing has none."""
        return functools.reduce(operator.add, [plan.workloads for plan in self._latest] or [()])

    @property
    def fallbacks(self) -> tuple[Refusal, ...]:
        """Why ops did not go to the backends that were preferred."""
        return tuple(distinct(planner.fallbacks for planner in self._planners))

    @property
    def devices(self) -> dict[str, str]:
        """The hardware behind each of the backends, by their names."""
        return {backend.name: backend.device_name for backend in self._backends}

    @property
    def arena_bytes(self) -> int:
        """The host memory that holds intermediate values during a run, or its largest stage."""
        return max((plan.arena_bytes for plan in self._latest), default=0)

    @property
    def scratch_bytes(self) -> int:
        """The host memory that generated kernels work in, over all threads."""
        return max((plan.scratch_bytes for plan in self._latest), default=0)

    def run(self, feed: Mapping[str, object]) -> dict[str, Tensor]:
        """The outputs by name, given a tensor, NumPy array or nested list for each input's name."""
        if not isinstance(feed, Mapping):
            raise TypeError(f"run: the feed must map names to data, but is a {type(feed).__name__}")
        feed = {name: read() for name, read in self._defaults.items()} | dict(feed)
        if feed.keys() != set(self.input_names):
            raise ValueError(wrong_names(feed, self.input_names))
        inputs = []
        for name, value in zip(self.input_names, self.program.inputs, strict=True):
            inputs.append(as_tensor(f"input {name!r}", feed[name], value.dtype))
            if value in self.program.write_backs:
                check_shares_memory(f"input {name!r}", feed[name], inputs[-1])
        return dict(zip(self.output_names, self.execute(list(map(on_host, inputs))), strict=True))

    def execute(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The outputs, as fresh tensors without history, given the inputs in the program's order.

        The program's write-backs are made last, and not at all after an error.
        """
        results = self._run(inputs)
        return self._execute_with_other_plan(inputs) if results is None else results

    def _execute_on_device(self, inputs: Sequence[Stored]) -> list[DeviceTensorHandle]:
        """Gives handles of the network's home. Write-backs go into the handles that it is given."""
        results = self._run(inputs)
        return self._execute_with_other_plan(inputs) if results is None else results

    def _execute_with_other_plan(self, inputs: Sequence[Any]) -> list[Any]:
        self._check(inputs)
        if self._routine:
            with paused():
                return list(self._routine.run(inputs, {}))
        (planner,) = self._planners
        results = planner.execute(inputs)
        self._run = planner.run
        return results

    def _run_routine(self, inputs: Sequence[Any]) -> list[Any] | None:
        """Spares inputs of the very types that are declared the checks which word the errors."""
        if not self._routine or _C.recorder_for(inputs):
            return None
        try:
            signature = _C.signature(inputs, None)
        except TypeError:  # not all are tensors
            signature = b""
        if not signature or signature != self._fitting_signature:
            if [_has_values(x) and (x.shape, x.dtype) for x in inputs] != self._types:
                return None
            self._fitting_signature = signature
        return list(self._routine.run(inputs, {}))

    def _check(self, inputs: Sequence[object]) -> None:
        names = self.input_names
        if len(inputs) != len(names):
            raise ValueError(f"execute: got {len(inputs)} inputs, but the program takes {names}")
        symbols: dict[str, tuple[int, str]] = {}
        for name, value, tensor in zip(names, self.program.inputs, inputs, strict=True):
            if not isinstance(tensor, Tensor | DeviceTensorHandle):
                raise TypeError(
                    f"input {name!r} must be a Tensor, but is a {type(tensor).__name__}"
                )
            check_type(f"input {name!r}", tensor, value.shape, value.dtype, symbols)
            is_written = value in self.program.write_backs
            if is_written and isinstance(tensor, Tensor) and _C.overlaps_itself(tensor):
                raise ValueError(
                    f"input {name!r} is written to by the program, but several of its elements "
                    "share one place in memory, as after expand"
                )


def _has_values(data: object) -> bool:
    return not data._symbol if isinstance(data, Tensor) else isinstance(data, DeviceTensorHandle)


def _has_symbols(program: Program) -> bool:
    return not all(is_concrete(value.shape) for value in program.inputs)


def resolve_backends(backends: Sequence[str | Backend]) -> list[Backend]:
    if isinstance(backends, str) or not isinstance(backends, Sequence):
        raise TypeError(f"backends must be a list of names such as ('cpu',), but is {backends!r}")
    if not backends:
        raise ValueError(f"backends is empty; choose from {backend_names()}")
    resolved = []
    for backend in backends:
        if not isinstance(backend, str | Backend):
            raise TypeError(f"backends must hold names or Backends, but has {backend!r}")
        resolved.append(get_backend(backend) if isinstance(backend, str) else backend)
    names = [backend.name for backend in resolved]
    if len(set(names)) < len(names):
        raise ValueError(f"backends {names} lists one twice")
    return resolved


def _names(values: Sequence[Value], prefix: str) -> tuple[str, ...]:
    """Each value's own name where it is unique, and otherwise one made from its position."""
    counts = Counter(value.name for value in values)
    own = {name for name, count in counts.items() if name and count == 1}

    def numbered(position: int) -> str:
        name = f"{prefix}_{position}"
        while name in own:
            name += "_"
        return name

    return tuple(v.name if v.name in own else numbered(i) for i, v in enumerate(values))


def wrong_names(feed: Mapping[str, object], names: Sequence[str]) -> str:
    causes = [f"input {name!r} is not fed" for name in names if name not in feed]
    causes += [f"there is no input {name!r}" for name in feed if name not in names]
    return f"{'; '.join(causes)} (the inputs are {list(names)})"
