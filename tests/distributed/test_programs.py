"""Collectives as ops of a program."""

import io
from unittest import mock

import numpy as np
import pytest

import proa
import proa.distributed as dist
from proa import static
from proa.jit import CaptureError
from proa.lazy import _programs
from tests.distributed.models import in_mode, mlp, residual, trainer, wrapped_and_alone
from tests.runtime.pretend_device import PretendDevice

pytestmark = pytest.mark.ranks(2)


def test_none_is_dropped_merged_or_reordered():
    def talk(x):
        dist.all_reduce(x.clone())
        dist.all_reduce(x.clone())
        dist.barrier()
        early, late = x * 2, x[:1] + dist.get_rank()
        work = dist.all_reduce(early, dist.ReduceOp.MAX, async_op=True)
        dist.broadcast(late, 1)
        work.wait()
        parts = [proa.empty_like(x) for _ in range(dist.get_world_size())]
        dist.all_gather(parts, x)
        dist.all_reduce(x)
        return proa.cat([late, early, *parts])

    on_device = proa.compile(talk, backends=[PretendDevice(), "cpu"], fullgraph=True)
    for step in in_mode("mixed", talk), in_mode("compiled", talk), on_device:
        x = proa.tensor([1.0, 2.0]) + 10 * dist.get_rank()
        assert step(x).tolist() == [12, 22, 24, 1, 2, 11, 12]
        assert x.tolist() == [12, 14]
    assert "collective(" in str(on_device.programs[0])


def test_branches_and_loops():
    def halve(x, shares):
        x, turns, largest = x.clone(), 0, x.max()
        dist.all_reduce(largest, dist.ReduceOp.MAX)
        while largest > 1:
            x /= 2
            turns += 1
            largest = x.max()
            dist.all_reduce(largest, dist.ReduceOp.MAX)
            dist.barrier()
        if shares:
            dist.all_reduce(x)
        else:
            dist.barrier()
        return x, turns

    step = in_mode("mixed", halve)
    for start, shares, expected in (8.0, True, (1.0, 3)), (2.0, False, (dist.get_rank(), 1)):
        x, turns = step(proa.tensor([start * dist.get_rank()]), proa.tensor(shares))
        assert (x.item(), int(turns)) == expected
    assert not dist.get_rank() or len(step.programs) == 1


def test_the_step_keeps_its_row_tiles_and_forward_derivatives():
    def work_of(model):
        step = proa.compile(trainer(model, residual), fullgraph=True)
        step(proa.randn(4096, 2))
        network = step._captures[0]._replay.network
        ops = [x for workload in network.workloads for x in workload.op_types]
        return ops.count("matmul"), ops.count("tanh"), network.arena_bytes

    shared, alone = map(work_of, wrapped_and_alone(mlp(2, 16, 16, 1), bucket_cap_mb=1e-4))
    assert shared[:2] == alone[:2] and shared[0] > 0
    assert shared[2] < 4096 * 16  # a quarter of one layer's activations


@pytest.mark.slow
def test_a_lazy_pass_is_still_one_grad_op():
    step = trainer(wrapped_and_alone(mlp(2, 16, 16, 1))[0], residual)
    load = mock.Mock(wraps=_programs.load_as_written)
    with mock.patch.object(_programs, "load_as_written", load), proa.lazy.enabled(["cpu"]):
        for _ in range(12):
            step(proa.randn(8192, 2))
    programs = [call.args[0] for call in load.call_args_list]
    assert max(sum(op.type == "grad" for op in program.ops) for program in programs) == 3


def test_a_failed_check_repeats_no_collective():
    @proa.compile(fullgraph=True)
    def checked(before, after):
        assert before > 0, "too early"
        dist.all_reduce(after.clone())
        assert after > 0
        return after

    one = proa.ones(())
    if dist.get_rank():
        with pytest.raises(AssertionError, match="too early"):
            checked(-one, one)
        with pytest.raises(Exception, match="not made again"):
            checked(one, -one)
    else:
        checked(one, one)


def test_what_would_repeat_or_keep_a_collective_is_refused():
    def scaled(x):
        dist.all_reduce(count := proa.ones(()))
        return x / count

    def in_a_loop(x):
        y = x * 1
        while y.sum() > 1:
            y = scaled(y)
        return proa.autograd.grad(y.sum(), x)

    x = proa.ones(2, requires_grad=True)
    for function in scaled, in_a_loop:
        with pytest.raises(CaptureError, match="repeat a collective"):
            proa.compile(function, fullgraph=True)(x)
    with pytest.warns(proa.jit.CaptureWarning, match="repeat a collective"):
        proa.compile(scaled)(x).sum().backward()
    assert x.grad.tolist() == [0.5, 0.5]
    for attempt in [
        lambda: proa.jit.save(scaled, io.BytesIO(), [x]),
        lambda: proa.jit.trace(scaled, x),
        lambda: proa.vmap(scaled)(x),
    ]:
        with pytest.raises(CaptureError, match=r"all_reduce \(SUM\) talks to other ranks"):
            attempt()
    with pytest.raises(CaptureError, match="all_gather_object cannot be captured"):
        proa.compile(lambda: dist.all_gather_object([0, 0], 1), fullgraph=True)()


def test_work_from_outside_is_waited_for_in_every_call():
    def after(work, x):
        work.wait()
        return x + 0

    step, side, x = proa.compile(after), dist.new_group(), proa.ones(2)
    (work := dist.all_reduce(x, async_op=True)).wait()
    with pytest.warns(proa.jit.CaptureWarning, match="started outside"):
        step(work, x)
    if dist.get_rank():  # so that the other one cannot have finished when it makes the call
        dist.barrier(side)
    work = dist.all_reduce(x, async_op=True)
    if not dist.get_rank():
        dist.barrier(side)
    assert step(work, x).tolist() == [4, 4]


def test_a_program_by_hand_with_open_sizes():
    with static.program_guard(program := static.Program()):
        total = static.data("x", [None], proa.float32) + dist.get_rank()
        dist.all_reduce(total)
    for size in 2, 3:
        (found,) = static.Executor().run(program, {"x": np.ones(size, np.float32)}, [total])
        assert found.tolist() == [3] * size
