import numpy as np
import pytest
import torch

import proa
from proa import static


@pytest.fixture
def run(backends):
    return static.Executor(backends=backends).run


def random(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def log_softmax_program():
    program = static.Program()
    with static.program_guard(program):
        x = static.data("x", [None, 3], proa.float64)
        y = proa.log_softmax(x, -1)
        (dx,) = static.gradients([y[:, 0].sum()], [x])
    return program, x, y, dx


@pytest.mark.parametrize("rewrite", [lambda program: program, static.decompose, static.simplify])
@pytest.mark.parametrize("rows", [0, 1, 5])
def test_values_and_gradients_at_any_batch_size(run, rewrite, rows):
    program, _, y, dx = log_softmax_program()
    x = torch.tensor(random(rows, 3), requires_grad=True)
    expected = torch.log_softmax(x, -1)
    (slope,) = torch.autograd.grad(expected[:, 0].sum(), x)
    results = run(rewrite(program), feed={"x": x.detach().numpy()}, fetch_list=[y, dx])
    np.testing.assert_allclose(results[0], expected.detach(), atol=1e-14)
    np.testing.assert_allclose(results[1], slope, atol=1e-14)


def test_decompose_leaves_primitives_and_the_original():
    program, *_ = log_softmax_program()
    before = str(program)
    types = {op.type for op in static.decompose(program).ops}
    assert "exp" in types and types <= static.PRIMITIVES
    assert str(program) == before
    assert {"log_softmax", "grad"} <= {op.type for op in program.ops}
    assert "test_static.py" in before


def test_simplify_folds_merges_and_drops():
    program = static.Program()
    with static.program_guard(program):
        x = static.data("x", [3])
        (x.sin() + x.sin()) * proa.tensor(2.0).exp() * 1
    assert [op.type for op in static.simplify(program).ops] == ["sin", "add", "mul"]


def test_gradients_of_any_order(run):
    program = static.Program()
    with static.program_guard(program):
        x = static.data("x", [], proa.float64)
        unused = static.data("unused", [2], proa.float64)
        orders = [x**5]
        for _ in range(5):
            orders += static.gradients(orders[-1], x)
        assert static.gradients(orders[1], [unused]) == [None]
    assert run(program, {"x": 1.0}, orders) == [1, 5, 20, 60, 120, 120]


def test_a_broadcast_of_open_sizes_is_resolved_by_each_feed(run):
    program = static.Program()
    with static.program_guard(program):
        a, b = (static.data(name, [None], proa.float64) for name in "ab")
        (da,) = static.gradients((a * b).sum(), a)
    assert run(program, {"a": [2.0], "b": [1.0, 2.0, 3.0]}, [da])[0].tolist() == [6]
    assert run(program, {"a": [2.0, 2.0], "b": [1.0, 3.0]}, [da])[0].tolist() == [1, 3]
    with pytest.raises(ValueError, match=r"mul.*do not broadcast"):
        run(program, {"a": [2.0, 2.0], "b": [1.0, 2.0, 3.0]}, [da])


def test_sizes_are_expressions(run):
    program = static.Program()
    with static.program_guard(program):
        x = static.data("x", ["batch", 4], proa.float64)
        rows = x.shape[0]
        y = (x[1:] - x[:-1]).reshape(2 * (rows - 1), 2) / rows
        assert rows + 1 > rows and x.shape[1] == 4
        with pytest.raises(TypeError, match="batch is known only at run time"):
            assert rows == 5
    for count in (2, 7):
        array = random(count, 4)
        expected = np.diff(array, axis=0).reshape(-1, 2) / count
        np.testing.assert_array_equal(run(program, {"x": array}, [y])[0], expected)


def test_writes_through_views_of_open_size(run):
    program = static.Program()
    with static.program_guard(program):
        x = static.data("x", [None, 2], proa.float64)
        y = x.clone()
        y[:, 0].mul_(x[:, 1])
        y.view(-1).add_(1)
        (dx,) = static.gradients(y, x)
    values, slopes = run(program, {"x": [[2.0, 3.0]]}, [y, dx])
    assert values.tolist() == [[7, 4]] and slopes.tolist() == [[3, 3]]


def test_a_training_step_updates_real_parameters(run):
    weight = proa.tensor([1.0], requires_grad=True)
    optimizer = proa.optim.SGD([weight], lr=0.25)
    program = static.Program()
    with static.program_guard(program):
        optimizer.zero_grad()
        loss = ((weight - static.data("target", [1])) ** 2).sum()
        loss.backward()
        optimizer.step()
    assert weight.item() == 1
    assert [run(program, {"target": [3.0]}, [loss])[0] for _ in range(2)] == [4, 1]
    assert weight.item() == 2.5


def test_the_runtime_loads_a_static_program(backends):
    weight = proa.tensor([2.0, 3.0])
    program = static.Program()
    with static.program_guard(program):
        static.data("x", [None, 2]) * weight
    net = proa.runtime.load(program, backends)
    weight += 1
    (result,) = net.run({"x": [[1.0, 2.0]]}).values()
    assert result.tolist() == [[3, 8]]


@pytest.mark.parametrize(
    ("feed", "error", "message"),
    [
        ({}, ValueError, "'x' is not fed"),
        ({"y": random(2, 3)}, ValueError, "no input 'y'"),
        ({"x": random(2, 4)}, ValueError, r"'x' must have shape .* \(2, 4\)"),
        ({"x": random(3)}, ValueError, "'x' must have 2 dimensions"),
        ({"x": random(2, 3).astype("f4")}, TypeError, "'x' must be float64"),
        ({"x": "text"}, TypeError, "'x'.*str"),
    ],
)
def test_a_wrong_feed_is_named(run, feed, error, message):
    program, _, y, _ = log_softmax_program()
    with pytest.raises(error, match=message):
        run(program, feed, [y])


def test_misuse_is_explained(run):
    program, x, *_ = log_softmax_program()
    other, *_ = log_softmax_program()
    with pytest.raises(RuntimeError, match="program_guard"):
        static.data("x", [1])
    with pytest.raises(ValueError, match="another program"):
        run(other, {}, [x])
    with static.program_guard(program):
        with pytest.raises(ValueError, match="already has an input"):
            static.data("x", [1])
        with pytest.raises(ValueError, match="no count"):
            static.data("z", [-2])
        with pytest.raises(RuntimeError, match=r"item\(\) needs a tensor's values"):
            x.sum().item()


def test_a_run_refuses_optimizer_state_that_was_replaced():
    weight, program = proa.nn.Parameter(proa.ones(())), static.Program()
    optimizer = proa.optim.Adam([weight])
    with static.program_guard(program):
        weight.square().backward()
        optimizer.step()
    static.Executor(("cpu",)).run(program)
    optimizer.load_state_dict(optimizer.state_dict())
    with pytest.raises(RuntimeError, match=r"replaced.*test_static.py"):
        static.Executor(("cpu",)).run(program)
