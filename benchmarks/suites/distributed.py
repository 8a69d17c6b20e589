"""A compiled training step on one single-thread rank, and on two that share its points."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path
from socket import AF_UNIX, socket
from tempfile import TemporaryDirectory
from time import perf_counter, process_time
from typing import Any

from benchmarks.models.pinn import LEARNING_RATE, PROBLEMS, step_results
from benchmarks.models.pinn_autograd import Model
from benchmarks.report import Target
from benchmarks.results import Arrays, Results
from benchmarks.suite import Case, Suite, System

_SECONDS_TO_START = 120


class _Rank:
    def __init__(self, row: str) -> None:
        import proa
        import proa.distributed as dist

        dist.init_process_group()
        self._dist = dist
        model = Model(proa, PROBLEMS[row])
        model.net = proa.nn.parallel.DistributedDataParallel(model.net)
        optimizer = proa.optim.Adam(model.parameters, lr=LEARNING_RATE)
        (batch,) = model.problem.batches()
        self._points = proa.tensor(batch).chunk(dist.get_world_size())[dist.get_rank()]
        self._parameters = model.parameters

        def step(points: Any) -> Any:
            optimizer.zero_grad()
            loss = model.loss(points.detach().requires_grad_())
            loss.backward()
            optimizer.step()
            return loss.detach()

        self._step = proa.compile(step, fullgraph=True)

    def time(self, steps: int) -> float:
        self._dist.barrier()
        began = perf_counter()
        for _ in range(steps):
            self._loss = self._step(self._points)
        self._dist.barrier()
        return perf_counter() - began

    def observe(self) -> Arrays:
        self._dist.all_reduce(self._loss, self._dist.ReduceOp.AVG)
        gradients = [parameter.grad.numpy() for parameter in self._parameters]
        parameters = [parameter.detach().numpy() for parameter in self._parameters]
        return step_results(self._loss.numpy(), gradients, parameters)

    def cpu_seconds(self) -> float:
        return process_time()


def _serve(row: str, address: str) -> None:
    """Between turns a rank sleeps on its socket: it is not in the group that a worker stops."""
    rank = _Rank(row)
    with socket(AF_UNIX) as line, suppress(EOFError, ConnectionError):
        line.connect(address)
        connection = Connection(line.detach())
        while True:
            method, arguments = connection.recv()
            connection.send(getattr(rank, method)(*arguments))


def _job(count: int, row: str) -> Case:
    folders = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    if not (mpiexec := shutil.which("mpiexec", path=folders)):
        raise FileNotFoundError("there is no mpiexec; run `pip install mpich`")
    with TemporaryDirectory(prefix="proa-bench-") as folder, socket(AF_UNIX) as listener:
        listener.bind(address := f"{folder}/ranks")
        listener.listen()
        script = f"import sys, {__name__} as suite; suite._serve(*sys.argv[1:])"
        job = subprocess.Popen(
            [mpiexec, "-n", str(count), sys.executable, "-c", script, row, address],
            stdin=subprocess.DEVNULL,
            env={**os.environ, "PROA_NUM_THREADS": "1"},
        )
        ranks, deadline = [], perf_counter() + _SECONDS_TO_START
        while len(ranks) < count:
            if job.poll() is not None or perf_counter() > deadline:
                job.terminate()
                raise RuntimeError("the ranks did not start")
            if wait([listener], 0.1):
                ranks.append(Connection(listener.accept()[0].detach()))

    def ask(method: str, *arguments: object) -> list[Any]:
        for rank in ranks:
            rank.send((method, arguments))
        return [rank.recv() for rank in ranks]

    return Case(
        step=partial(ask, "time", 1),
        observe=lambda _: ask("observe")[0],
        time=lambda steps: max(ask("time", steps)),
        cpu_seconds=lambda: sum(ask("cpu_seconds")),
    )


def _targets(results: Results) -> list[Target]:
    speedup = results["burgers"].ratio("one-rank", "two-ranks")
    return [Target("two single-thread ranks over one", [speedup], min, at_least=1.7)]


SUITE = Suite(
    name="distributed",
    title="Data-parallel steps, with one thread for each rank",
    rows=["burgers"],
    systems=[System("two-ranks", partial(_job, 2)), System("one-rank", partial(_job, 1))],
    subjects=["two-ranks"],
    peers=["one-rank"],
    targets=_targets,
)
