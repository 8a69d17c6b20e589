"""Keeps the plans of a program that runs straight through, one for each set of input shapes."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, cast

from proa import _C, _debug
from proa._debug import Level
from proa.autograd._recorder import paused
from proa.ir import Program, is_concrete
from proa.ir._collector import collector_paused
from proa.runtime._assignment import Assigner, Refusal, distinct
from proa.runtime._constants import Constants
from proa.runtime._locks import ForkSafeLock
from proa.runtime._plan import Home, Plan
from proa.transforms import (
    check_sizes,
    decompose,
    simplify,
    size_checks,
    specialize,
)

_Shapes = tuple[tuple[int, ...], ...]


def prepared(
    program: Program, assigner: Assigner, first_pass: Callable[[Program], Program]
) -> Program:
    """The program in the ops that the backends want."""
    with _debug.timed(f"prepared a program of {len(program.ops)} ops"), paused():
        program = first_pass(program)
        program = simplify(decompose(program, assigner.keeps_whole))
    _debug.show(Level.PROGRAMS, "loaded program", lambda: program)
    return program


class Planner:
    """`run` is that of the latest plan, and answers None to inputs that need another."""

    def __init__(
        self,
        program: Program,
        as_written: Program | None,
        assigner: Assigner,
        most_plans: int,
        home: Home,
    ) -> None:
        """`program` is prepared. If it has symbolic sizes, `as_written` has their checks."""
        self._program = program
        self._checks = as_written and size_checks(as_written)
        self._assigner = assigner
        self._most_plans = most_plans
        self._home = home
        self._constants = Constants(program.constants)
        self._plans: OrderedDict[tuple[int, _Shapes], Plan] = OrderedDict()
        self._lock = ForkSafeLock()
        self.latest: Plan | None = None
        self.run: Callable[[Sequence[Any]], list[Any] | None] = lambda _: None
        if as_written is None:
            self._plan(cast(_Shapes, tuple(value.shape for value in program.inputs)))
        else:
            self._fallbacks = distinct(assigner.assign(program)[1].values())

    @property
    def fallbacks(self) -> list[Refusal]:
        return self.latest.fallbacks if self.latest else self._fallbacks

    def execute(self, inputs: Sequence[Any]) -> list[Any]:
        """Runs the plan for these inputs, which have the right dtypes, making it if need be."""
        shapes = tuple([tuple(tensor.shape) for tensor in inputs])
        while True:
            threads = _C.get_num_threads()
            if (results := self._plan(shapes).run(inputs)) is not None:
                return results
            if threads == _C.get_num_threads():
                raise ValueError(f"execute: inputs of shapes {shapes} do not fit their plan")

    def _plan(self, shapes: _Shapes) -> Plan:
        key = (_C.get_num_threads(), shapes)
        with self._lock.held:
            plan = self._plans.pop(key, None) or self._make_plan(shapes)
            self._plans[key] = plan
            if len(self._plans) > self._most_plans:
                self._plans.popitem(last=False)
            self.latest, self.run = plan, plan.run
        return plan

    def _make_plan(self, shapes: _Shapes) -> Plan:
        program = self._program
        with _debug.timed(f"planned {len(program.ops)} ops"), paused(), collector_paused():
            if self._checks is not None:
                check_sizes(self._checks, shapes)
            values = [*program.inputs, *(value for op in program.ops for value in op.outputs)]
            if not all(is_concrete(value.shape) for value in values):
                program = specialize(program, shapes)
            plan = Plan(program, self._assigner, self._constants, self._home)
        _debug.show(Level.PLANS, f"plan for the shapes {shapes}", lambda: plan)
        return plan
