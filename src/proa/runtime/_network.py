"""Loads a program, and runs it on inputs of any shapes that it allows."""

from __future__ import annotations

import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import cast

from proa import _C, _debug
from proa._C import Tensor
from proa._debug import Level
from proa.autograd._recorder import paused
from proa.ir import Program, Value, is_concrete
from proa.ir._collector import collector_paused
from proa.runtime._assignment import Assigner, Refusal, distinct
from proa.runtime._backend import Backend, backend_names, get_backend
from proa.runtime._constants import Constants
from proa.runtime._feeds import as_tensor, check_shares_memory, check_type
from proa.runtime._plan import Plan
from proa.runtime._workloads import IWorkload
from proa.transforms import check_sizes, decompose, expand_gradients, simplify, specialize

_MAX_PLANS = 32

_Shapes = tuple[tuple[int, ...], ...]


def load(program: Program, backends: Sequence[str | Backend] = ("jit", "cpu")) -> Network:
    """Readies `program` to run. Each op goes to the first of `backends` that takes it."""
    if not isinstance(program, Program):
        raise TypeError(f"load: expected a Program, but got a {type(program).__name__}")
    return Network(program.runnable(), resolve_backends(backends))


class Network:
    """A loaded program. It may be run from several threads at once.

    `workloads`, `arena_bytes` and `scratch_bytes` describe the latest plan. A program with
    symbolic sizes has none until it has run.
    """

    def __init__(self, program: Program, backends: Sequence[Backend]) -> None:
        self.input_names = _names(program.inputs, "input")
        self.output_names = _names(program.outputs, "output")
        self._defaults = {
            name: program.defaults[value]
            for name, value in zip(self.input_names, program.inputs, strict=True)
            if value in program.defaults
        }
        self._assigner = Assigner(backends)
        is_symbolic = not all(is_concrete(value.shape) for value in program.inputs)
        self._as_written = program if is_symbolic else None
        with _debug.timed(f"prepared a program of {len(program.ops)} ops"), paused():
            program = simplify(expand_gradients(program))
            self.program = simplify(decompose(program, self._assigner.keeps_whole))
        _debug.show(Level.PROGRAMS, "loaded program", lambda: self.program)
        self._constants = Constants(self.program.constants)
        self._plans: OrderedDict[tuple[int, _Shapes], Plan] = OrderedDict()
        self._lock = threading.RLock()
        self._latest: Plan | None = None
        self._run: Callable[[Sequence[Tensor]], list[Tensor] | None] = lambda _: None
        if is_symbolic:
            _, refusals = self._assigner.assign(self.program)
            self._fallbacks = distinct(refusals.values())
        else:
            self._plan(cast(_Shapes, tuple(value.shape for value in program.inputs)))

    @property
    def workloads(self) -> tuple[IWorkload, ...]:
        """In the order in which they run. A view that costs nothing has none."""
        return self._latest.workloads if self._latest else ()

    @property
    def fallbacks(self) -> tuple[Refusal, ...]:
        """Why ops did not go to the backends that were preferred."""
        return tuple(self._latest.fallbacks if self._latest else self._fallbacks)

    @property
    def arena_bytes(self) -> int:
        """The host memory that holds intermediate values during a run."""
        return self._latest.arena_bytes if self._latest else 0

    @property
    def scratch_bytes(self) -> int:
        """The host memory that generated kernels work in, over all threads."""
        return self._latest.scratch_bytes if self._latest else 0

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
        return dict(zip(self.output_names, self.execute(inputs), strict=True))

    def execute(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The outputs, as fresh tensors without history, given the inputs in the program's order.

        The program's write-backs are made last, and not at all after an error.
        """
        results = self._run(inputs)
        return self._execute_with_other_plan(inputs) if results is None else results

    def _execute_with_other_plan(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        self._check(inputs)
        shapes = tuple([tuple(tensor.shape) for tensor in inputs])
        while True:
            threads = _C.get_num_threads()
            if (results := self._plan(shapes).run(inputs)) is not None:
                return results
            if threads == _C.get_num_threads():
                raise ValueError(f"execute: inputs of shapes {shapes} do not fit their plan")

    def _check(self, inputs: Sequence[Tensor]) -> None:
        names = self.input_names
        if len(inputs) != len(names):
            raise ValueError(f"execute: got {len(inputs)} inputs, but the program takes {names}")
        symbols: dict[str, tuple[int, str]] = {}
        for name, value, tensor in zip(names, self.program.inputs, inputs, strict=True):
            if not isinstance(tensor, Tensor):
                raise TypeError(
                    f"input {name!r} must be a Tensor, but is a {type(tensor).__name__}"
                )
            check_type(f"input {name!r}", tensor, value.shape, value.dtype, symbols)
            if value in self.program.write_backs and _C.overlaps_itself(tensor):
                raise ValueError(
                    f"input {name!r} is written to by the program, but several of its elements "
                    "share one place in memory, as after expand"
                )

    def _plan(self, shapes: _Shapes) -> Plan:
        key = (_C.get_num_threads(), shapes)
        with self._lock:
            plan = self._plans.pop(key, None) or self._make_plan(shapes)
            self._plans[key] = plan
            if len(self._plans) > _MAX_PLANS:
                self._plans.popitem(last=False)
            self._latest, self._run = plan, plan.run
        return plan

    def _make_plan(self, shapes: _Shapes) -> Plan:
        program = self.program
        with _debug.timed(f"planned {len(program.ops)} ops"), paused(), collector_paused():
            if self._as_written is not None:
                check_sizes(self._as_written, shapes)
            values = [*program.inputs, *(value for op in program.ops for value in op.outputs)]
            if not all(is_concrete(value.shape) for value in values):
                program = specialize(program, shapes)
            plan = Plan(program, self._assigner, self._constants)
        _debug.show(Level.PLANS, f"plan for the shapes {shapes}", lambda: plan)
        return plan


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
