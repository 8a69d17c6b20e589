"""Networks with control flow, and networks in a process that forks."""

import gc
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import proa
from proa import ir, runtime, static
from proa.backends.cpu import CpuBackend
from proa.ir import ops
from tests.runtime.programs import NumpyBackend, build, layout


def doubling(rows):
    program = static.Program()
    with static.program_guard(program):
        x = static.data("x", [rows])
        (y,) = static.while_loop(lambda v: v.sum() < 100, lambda v: [v * 2], [x.exp()])
        y.neg()
    return program


def doubled(network, x):
    return list(network.run({"x": np.float32(x)}).values())[-1].tolist()


def test_threads_share_a_network_with_a_loop():
    network = runtime.load(doubling(None))

    def work(rows):
        expected = [-(2.0 ** np.ceil(np.log2(100 / rows)))] * rows
        return all(doubled(network, [0] * rows) == expected for _ in range(30))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, [1, 2, 3, 2]))


def test_a_loops_body_is_one_fused_workload():
    assert ("jit", ("mul", "sum", "lt")) in layout(runtime.load(doubling(2)))


def test_inputs_are_checked_and_results_are_fresh():
    def function(_, flag, x):
        same = ir.Block([], [], [x, x])
        return list(ir.emit_cond(flag, [same, same], [x.type] * 2).values())

    network = runtime.load(build(function, flag=((), proa.bool), x=(2,)))
    x = proa.ones(2)
    results = network.execute([proa.tensor(True), x])
    assert len({tensor.data_ptr() for tensor in (x, *results)}) == 3
    with pytest.raises(ValueError, match=r"input 'x' must have shape \(2,\)"):
        network.execute([proa.tensor(True), proa.ones(3)])


class WholeLoops(NumpyBackend):
    def takes_control_flow(self, op):
        return op.type == "while"

    def create_workload(self, data):
        is_group = isinstance(data, runtime.GroupQueueDescriptor)
        return LoopWorkload(data) if is_group else super().create_workload(data)


class LoopWorkload(runtime.BaseWorkload):
    backend = "numpy"

    def execute(self):
        (body,) = self.data.block.ops[0].blocks
        network = runtime.load(ir.Program(body.inputs, body.ops, body.outputs), ("cpu",))
        goes_on, *values = (handle.download() for handle in self.data.inputs)
        while goes_on:
            goes_on, *values = network.execute(values)
        self.data.outputs[0].upload(values[0])


@pytest.mark.parametrize(("rows", "is_whole"), [(2, True), (None, False)])
def test_a_backend_may_take_a_loop_of_fixed_shapes_whole(rows, is_whole):
    network = runtime.load(doubling(rows), (WholeLoops(), "cpu"))
    assert doubled(network, [0, 0]) == [-64, -64]
    assert (("numpy", ("while", "mul", "sum", "lt")) in layout(network)) == is_whole


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_can_plan_although_another_thread_was_planning_at_the_fork():
    parent, planning, forked = os.getpid(), threading.Event(), threading.Event()

    class Slow(CpuBackend):
        def create_workload(self, data):
            if os.getpid() == parent:
                planning.set()
                forked.wait(30)
            return super().create_workload(data)

    network = runtime.load(build(lambda _, x: ops.neg(x), x=("n",)), [Slow()])
    thread = threading.Thread(target=network.run, args=({"x": [1.0]},))
    thread.start()
    planning.wait(30)
    if (child := os.fork()) == 0:
        is_right = False
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            is_right = network.run({"x": [1.0, 2.0]})["output_0"].tolist() == [-1, -2]
        finally:
            os._exit(not (is_right and gc.isenabled()))
    forked.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0
