"""Runs one row: starts its systems, checks their results, and lets them take turns."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryDirectory
from time import perf_counter

from benchmarks.machine import busy_seconds
from benchmarks.results import Arrays, MismatchError, Result, check
from benchmarks.suite import Case, System
from benchmarks.worker import Worker, WorkerError

_TURN_SECONDS = 0.1
_CHECKED_STEPS = 2  # the second runs on the state and the compiled code that the first left


class Runner:
    """Drives a case, in the process that it was built in."""

    def __init__(self, build: Callable[[str], Case], row: str) -> None:
        self._case = build(row)
        self._time = self._case.time or self._time_calls
        self._steps_per_turn = 1
        self._warms_up = False

    def start(self) -> tuple[float, Arrays]:
        """The first step's seconds, and the results to check."""
        seconds, arrays = [], {}
        for step in range(1, _CHECKED_STEPS + 1):
            began = perf_counter()
            returned = self._case.step()
            seconds.append(perf_counter() - began)
            for name, array in self._case.observe(returned).items():
                arrays[f"{name} of step {step}"] = array.copy()
        return seconds[0], arrays

    def facts(self) -> dict[str, float]:
        return dict(self._case.facts())

    def calibrate(self) -> None:
        steps = 1
        while (seconds := self._time(steps)) < _TURN_SECONDS / 4:
            steps *= 4
        self._steps_per_turn = max(1, round(steps * _TURN_SECONDS / seconds))
        self._warms_up = seconds / steps < 5 * _TURN_SECONDS

    def turn(self) -> float:
        """A step's seconds, once the caches are refilled and the threads awake."""
        if self._warms_up:
            self._time(max(1, self._steps_per_turn // 4))
        return self._time(self._steps_per_turn) / self._steps_per_turn

    def cpu_seconds(self) -> float:
        return sum(os.times()[:4]) + self._case.cpu_seconds()

    def _time_calls(self, steps: int) -> float:
        began = perf_counter()
        for _ in range(steps):
            self._case.step()
        return perf_counter() - began


def race(row: str, systems: Sequence[System], reference: System, rounds: int) -> Result:
    """A system that fails, or disagrees with the reference, gets a failure and no figures."""
    with ExitStack() as stack:
        cache = stack.enter_context(TemporaryDirectory(prefix="proa-bench-"))
        caches = {"PROA_CACHE_DIR": f"{cache}/proa", "TORCHINDUCTOR_CACHE_DIR": f"{cache}/inductor"}
        runners = _Field(row, lambda: stack.enter_context(Worker(caches)))
        runners.enter(reference, timed=reference.timed and reference in systems)
        if not runners.result.failures:
            for system in systems:
                if system != reference:
                    runners.enter(system, timed=system.timed)
            runners.run(rounds)
        return runners.result


class _Field:
    """The systems that are in a race. The first to enter is the reference."""

    def __init__(self, row: str, new_worker: Callable[[], Worker]) -> None:
        self.result = Result()
        self._row = row
        self._new_worker = new_worker
        self._workers: dict[str, Worker] = {}
        self._expected: Arrays | None = None

    def enter(self, system: System, timed: bool) -> None:
        worker = self._workers[system.name] = self._new_worker()
        with self._dropping_on_failure(system.name):
            worker.host(Runner, system.build, self._row)
            seconds, arrays = worker.call("start")
            if self._expected is None:
                self._expected = arrays
            if system.checked:
                check(arrays, self._expected)
            self.result.first_call[system.name] = seconds
            self.result.facts[system.name] = worker.call("facts")
            if timed:
                worker.call("calibrate")
            else:
                self._workers.pop(system.name).close()

    def run(self, rounds: int) -> None:
        began, others = perf_counter(), -busy_seconds()
        for index in range(rounds):
            # Every other round runs backwards, so that a steady drift favours nobody.
            for name, worker in list(self._workers.items())[:: -1 if index % 2 else 1]:
                with self._dropping_on_failure(name):
                    others += worker.call("cpu_seconds")
                    self.result.turns.setdefault(name, []).append(worker.call("turn"))
                    others -= worker.call("cpu_seconds")
        # Busy time is counted in ticks, which say nothing about a very short race.
        self.result.other_load = (others + busy_seconds()) / max(perf_counter() - began, 1)

    @contextmanager
    def _dropping_on_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except (MismatchError, WorkerError) as error:
            cause = f"WRONG RESULT: {error}" if isinstance(error, MismatchError) else str(error)
            print(f"FAILED: {name} on {self._row}: {cause}", file=sys.stderr)
            self._workers.pop(name).close()
            self.result.failures[name] = cause
            for figures in (self.result.turns, self.result.first_call, self.result.facts):
                figures.pop(name, None)
