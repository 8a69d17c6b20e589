"""Faults, branches and loops, constants, and what networks and profiles show."""

import numpy as np
import pytest

import proa
from proa import runtime, static
from proa.ir import ops
from proa.runtime._network import load_as_written
from tests.runtime.programs import build, constant
from tests.xla.harness import backend, draw, module_of, run


def on_xla(function):
    return proa.compile(function, backends=("xla",), fullgraph=True)


def failure(function, *inputs, backend):
    with pytest.raises(Exception) as raised:
        proa.compile(function, backends=(backend,), fullgraph=True)(*inputs)
    return raised.type, str(raised.value)


def pick_and_divide(x, index, divisor):
    picked = x[index]
    return picked // divisor, x.scatter(0, index.abs(), picked)


@pytest.mark.parametrize(
    "index, divisor, error",
    [
        ([0, 7, -9], 1, IndexError),
        ([1, 2, 0], 0, ZeroDivisionError),
        ([5, 0, 0], 0, IndexError),
        ([-3, 0, 0], 1, IndexError),
    ],
)
def test_the_first_fault_raises_what_the_cpu_does(index, divisor, error):
    inputs = proa.arange(3), proa.tensor(index), proa.tensor(divisor)
    found = failure(pick_and_divide, *inputs, backend="xla")
    assert found == failure(pick_and_divide, *inputs, backend="cpu")
    assert found[0] is error and "test_programs.py" in found[1]


def test_a_run_does_not_wait_for_checks_that_cannot_fail():
    def function(_, x, n):
        return [ops.gather(x, 0, ops.ranked(x, 0, False, 0, 3)), ops.floor_divide(n, 3)]

    program = build(function, x=(3,), n=((2,), proa.int64))
    assert not module_of(runtime.load(program, ["xla"])).checks


def test_the_lowest_integer_over_minus_one_wraps():
    a, b = np.int64([-(2**63), 7]), np.int64([-1, -2])
    found = run(lambda a, b: [ops.floor_divide(a, b), ops.remainder(a, b)], a, b)
    assert [x.tolist() for x in found] == [[-(2**63), -4], [0, -1]]


def test_loops_and_branches_are_part_of_one_executable():
    def collatz(n):
        def step(steps, n):
            return steps + 1, static.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1)

        return static.while_loop(lambda _, n: n != 1, step, (proa.tensor(0), n))[0]

    program = static.Program()
    with static.program_guard(program):
        collatz(static.data("n", [], proa.int64))
    net = runtime.load(program, ["xla"])
    assert [next(iter(net.run({"n": n}).values())).item() for n in (1, 27)] == [0, 111]
    (workload,) = net.workloads
    assert {"while", "cond"} <= set(workload.op_types)


def test_a_fault_ends_a_loop_and_none_comes_from_a_branch_not_taken():
    @on_xla
    def follow(links, start, walks):
        def walk():
            return static.while_loop(lambda at: at != 0, lambda at: (links[at],), (start,))[0]

        return static.cond(walks, walk, lambda: start)

    # Were the index clamped, the loop would never end.
    links, start = proa.tensor([0, 2, 9]), proa.tensor(1)
    assert follow(links, start, proa.tensor(False)) == 1
    with pytest.raises(IndexError, match="index 9 is out of range for dim 0 of size 3"):
        follow(links, start, proa.tensor(True))


def test_the_gradient_of_a_loop_keeps_its_stacks_in_the_runtime():
    @on_xla
    def slope(x):
        (y,) = static.while_loop(lambda y: y < 100, lambda y: (y * x,), (x,))
        return proa.autograd.grad(y, x)[0]

    assert slope(proa.tensor(3.0, requires_grad=True)) == 5 * 3**4


def test_a_recurrent_layer_is_a_loop_whatever_its_length():
    def lines(steps):
        def function(_, x, h, weight, bias):
            return ops.recurrence(x, h, h, weight, bias, None, "LSTM", False)[0]

        program = build(function, x=(steps, 2, 12), h=(2, 3), weight=(12, 3), bias=(12,))
        return module_of(runtime.load(program, ["xla"])).text.count("\n")

    assert lines(5) == lines(500)


def test_constants_are_uploaded_once_and_names_stay_out_of_the_text(monkeypatch):
    weight, uploaded = draw(40, 50), []
    upload = backend().device.upload
    monkeypatch.setattr(
        backend().device, "upload", lambda x, dtype: uploaded.append(x.size) or upload(x, dtype)
    )

    def function(program, x):
        x.name = 'x" } my_secret'
        y = ops.matmul(x, constant(program, weight))
        return ops.checked(y, ops.isfinite(y), "{0} my_secret")

    net = runtime.load(build(function, x=("rows", 40)), ["xla"])
    for rows in (2, 3, 2):
        (y,) = net.execute([proa.from_numpy(draw(rows, 40))])
        np.testing.assert_allclose(y.numpy(), draw(rows, 40) @ weight, atol=1e-5)
    assert uploaded.count(40 * 50) == 1
    text = module_of(net).text
    assert len(text) < 10_000 and "secret" not in text
    with pytest.raises(ValueError, match=r"checked: \{0\} my_secret"):
        net.execute([proa.full((2, 40), float("nan"))])


def test_constant_kernels_are_laid_out_before_they_are_uploaded():
    def function(program, x):
        weight = constant(program, draw(4, 2, 3, 2))
        y = ops.conv_transpose2d(x, weight, None, (2, 1), (0, 0, 0, 0), (1, 1), 2, "NHWC")
        return ops.conv2d(y, weight, None, (1, 1), (0, 0, 0, 0), (1, 1), 2, "NHWC")

    nets = [load_as_written(build(function, x=(2, 5, 5, 4)), [name]) for name in ("xla", "cpu")]
    found, expected = (net.execute([proa.from_numpy(draw(2, 5, 5, 4))])[0] for net in nets)
    np.testing.assert_allclose(found.numpy(), expected.numpy(), atol=1e-4)
    assert "transpose" not in module_of(nets[0]).text


def test_a_profile_shows_the_workload():
    function, x = on_xla(lambda x: (x @ x).tanh()), proa.ones(64, 64)
    function(x)
    with proa.profiler.profile() as profile:
        function(x)
    assert [e.name for e in profile.events() if e.backend == "xla"] == ["matmul, tanh"]


def test_a_workload_can_be_run_by_hand():
    xla, weight = backend(), runtime.ConstTensorHandle([[[[1.0, 10.0, 100.0]]]])
    x, y = (xla.create_handle((1, 1, 1, width), proa.float32) for width in (3, 7))
    parameters = runtime.TransposeConvolution2dDescriptor(stride=(1, 2))
    data = runtime.TransposeConvolution2dQueueDescriptor([x], [y], parameters, weight)
    workload = xla.create_workload(data)
    x.upload([[[[1, 2, 3]]]])
    workload.execute()
    assert y.download().flatten().tolist() == [1, 10, 102, 20, 203, 30, 300]
    data.outputs = [runtime.get_backend("cpu").create_handle(y.shape, y.dtype)]
    with pytest.raises(TypeError, match="xla cannot reach the memory"):
        xla.create_workload(data)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["convnet", "lstm"])
def test_training_follows_the_cpu(name):
    from benchmarks.models.training import TASKS, Trainer

    task, losses = TASKS[name].exact(2), []
    for backends in (("xla",), ("cpu",)):
        trainer = Trainer(proa, task)
        step = proa.compile(trainer.step, backends=backends, fullgraph=True)
        losses.append([step(*trainer.tensors(task.batch(seed))).item() for seed in range(3)])
    np.testing.assert_allclose(*losses, rtol=1e-6)
