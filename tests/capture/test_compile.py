"""A compiled function does what the function does, or says why it cannot."""

import copy
import functools
import gc
import threading
import weakref

import numpy as np
import pytest

import proa
from proa import nn
from proa.autograd import grad


def leaf(value):
    return proa.tensor(value, dtype=proa.float64, requires_grad=True)


def orders(y, x, count):
    found = []
    for _ in range(count):
        (y,) = grad(y, x, create_graph=True)
        found.append(y)
    return found


def test_derivatives_inside_and_outside(compiled):
    x = leaf(1.0)
    assert [d.item() for d in compiled(lambda x: orders(x**5, x, 3))(x)] == [5, 20, 60]
    assert [d.item() for d in orders(compiled(lambda x: x**5)(x), x, 3)] == [5, 20, 60]
    first = compiled(lambda x: orders(x**5, x, 1)[0])(x)
    assert [d.item() for d in orders(first, x, 2)] == [20, 60]


def test_two_rows_of_one_matrix(compiled):
    @compiled
    def add(a, b):
        return a.add_(1) + b.add_(2)

    matrix = proa.zeros(2, 2)
    assert add(matrix[0], matrix[1]).tolist() == [3, 3]
    assert matrix.tolist() == [[1, 1], [2, 2]]


def test_overlapping_arguments_see_each_others_writes(compiled):
    def add(a, b):
        a.add_(1)
        b.mul_(2)
        return a + b

    fast = compiled(add)
    views = [lambda m: m[0], lambda m: m[1], lambda m: m[:, 0], lambda m: m.view(-1)[1:4]]
    for first in views:
        for second in views:
            ours, theirs = proa.arange(9.0).view(3, 3), proa.arange(9.0).view(3, 3)
            assert fast(first(ours), second(ours)).equal(add(first(theirs), second(theirs)))
            assert ours.equal(theirs)


def test_an_argument_that_is_also_captured(compiled):
    w = leaf(3.0)
    slope = compiled(lambda x: grad(x * w, x)[0])
    assert [slope(w).item(), slope(leaf(5.0)).item(), slope(w).item()] == [6, 3, 6]


def test_python_numbers_are_part_of_the_call(compiled):
    clamp = compiled(lambda x, top: x.clamp(max=top))
    assert [clamp(proa.tensor(10.0), top).item() for top in (1.0, 2.0, 3.0)] == [1, 2, 3]
    scale = compiled(lambda x, by: x * by)
    assert [scale(proa.tensor(1), by).dtype for by in (1, 1.0)] == [proa.int64, proa.float32]


def test_each_dropout_call_has_its_own_mask_also_in_backward(compiled):
    drop = compiled(lambda x: nn.functional.dropout(x, 0.5))
    x = proa.ones(200, requires_grad=True)
    proa.manual_seed(1)
    results = [drop(x) for _ in range(3)]
    proa.manual_seed(1)
    assert len({tuple(result.tolist()) for result in results}) == 3
    for result in results:
        assert result.equal(nn.functional.dropout(x, 0.5))
        assert grad(result.sum(), x)[0].equal(result)


def test_arithmetic_is_eager_arithmetic(compiled):
    assert compiled(lambda x: (x / x).isnan())(proa.zeros(1)).item() is True
    divide = compiled(lambda a, b: (a // b, a % b))
    quotient, rest = divide(proa.tensor([-7, 7, -7]), proa.tensor([2, -2, -2]))
    assert (quotient.tolist(), rest.tolist()) == ([-4, -4, 3], [1, -1, -1])
    third, x = 1 / 3, proa.randn(1000)
    assert compiled(lambda x: x * third)(x).equal(x * third)
    assert compiled(lambda x: x * 0.1)(proa.ones((), dtype=proa.float64)).item() == 0.1


def test_kernel_faults_are_exceptions_and_write_nothing(compiled):
    count = proa.zeros(())

    @compiled
    def divide(a, b):
        count.add_(1)
        return a // b

    with pytest.raises(ZeroDivisionError):
        divide(proa.tensor([1, 2]), proa.tensor([1, 0]))
    assert count.item() == 0
    with pytest.raises(IndexError, match=r"gather.*7"):
        compiled(lambda x, i: x.gather(0, i))(proa.ones(3), proa.tensor([7]))


def test_equal_values_keep_their_own_gradients(compiled):
    @compiled
    def slope(z):
        a, b = 2 * z, 2 * z
        return grad(a * b, a)[0]

    assert slope(leaf(3.0)).item() == 6


def test_a_gradient_through_an_inputs_history_is_refused(compiled):
    x = leaf(2.0)
    slope = compiled(lambda u, x: grad(u * x, x)[0])
    assert slope(leaf(3.0) * 2, x).item() == 6
    with pytest.raises(proa.jit.CaptureError, match=r"(?s)ran before.*test_compile.py:\d+"):
        slope(x * x, x)
    with pytest.raises(proa.jit.CaptureError, match="ran before"):
        compiled(lambda u: (u * 2).backward(create_graph=True))(x * x)


def test_backward_goes_on_through_the_history_of_an_input(compiled):
    points, w = leaf([[1.0, 2.0], [3.0, 4.0]]), leaf(0.5)
    optimizer = proa.optim.SGD([w], lr=0.01)

    @compiled
    def step(x, t):
        optimizer.zero_grad()
        (w * x * t).sum().backward()
        optimizer.step()

    step(points[:, :1], points[:, 1:] ** 2)
    assert points.grad.tolist() == [[2, 2], [8, 12]] and w.item() == pytest.approx(-0.02)
    step(points[:, :1], points[:, 1:] ** 2)
    assert points.grad[0, 0].item() == pytest.approx(1.92) and len(step.programs) == 1
    # The step would use w's gradient before this part of it had arrived.
    with pytest.raises(proa.jit.CaptureError, match=r"(?s)ran before.*in step"):
        step(points[:, :1], points[:, 1:] * w)
    assert w.item() == pytest.approx(-0.54)


def test_a_gradient_by_one_result_of_another_is_refused(compiled):
    x = leaf(2.0)
    hidden, y = compiled(lambda x: (h := x * x, h.sin()))(x)
    with pytest.raises(RuntimeError, match="one of its results from another"):
        grad(y * hidden, hidden)


def test_results_outlive_the_next_call(compiled):
    double = compiled(lambda x: x * 2 + 1)
    kept = double(proa.ones(3))
    double(proa.zeros(3))
    assert kept.tolist() == [3, 3, 3]


def test_memory_rewritten_between_calls_is_seen(compiled):
    array = np.ones(2, "f4")
    points, weight = proa.from_numpy(array), nn.Parameter(proa.ones(2))
    product = compiled(lambda: points * weight)
    assert product().tolist() == [1, 1]
    array[:] = 2
    weight.data.mul_(3)
    assert product().tolist() == [6, 6]
    weight.data = proa.full((2,), 5.0)
    assert product().tolist() == [10, 10]
    assert len(product.programs) == 1


def test_an_unused_inputs_gradient_stays_none(compiled):
    scale, shift, other = leaf(2.0), leaf(1.0), leaf(1.0)

    @compiled
    def step(x):
        (slope,) = grad(scale * x * x + shift, x, create_graph=True)
        slope.backward()
        return grad(x * 2, [x, other], allow_unused=True)

    x = leaf(3.0)
    assert step(x)[1] is None
    assert (scale.grad.item(), x.grad.item(), shift.grad) == (6, 4, None)
    first = compiled(lambda a, b: (a * 2, b * 3))(x, other)[0]
    assert grad(first, other, allow_unused=True) == (None,)


def test_grad_accumulates_in_place_across_calls(compiled):
    w = leaf(1.0)
    step = compiled(lambda x: (w * x).backward())
    step(proa.tensor(2.0))
    kept = w.grad
    step(proa.tensor(3.0))
    step(proa.tensor(4.0))
    assert w.grad is kept and kept.item() == 9


def test_requires_grad_set_inside(compiled):
    def slope(x):
        before = x * 5
        x.requires_grad_()
        return grad((before + x * x).sum(), x, create_graph=True)[0]

    x = proa.tensor([3.0])
    result = compiled(slope)(x)
    assert result.item() == 6 and x.requires_grad
    assert grad(result, x)[0].item() == 2


def test_a_freed_graph_stays_freed(compiled):
    def twice(x):
        y = x.sin()
        y.backward()
        y.backward()

    with pytest.raises(RuntimeError, match=r"sin.*second time"):
        compiled(twice)(leaf(1.0))
    loss = compiled(lambda x: (y := x.sin(), y.backward())[0])(leaf(1.0))
    with pytest.raises(RuntimeError, match=r"sin.*second time"):
        loss.backward()


def test_an_input_changed_before_backward_is_an_error(compiled):
    x = leaf(1.0) * 1
    y = compiled(lambda x: x.sin())(x)
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified in place"):
        y.backward()


def test_a_write_with_history_reaches_the_callers_tensor(compiled):
    x = leaf([2.0, 3.0])
    y = x * 1
    compiled(lambda y: y[0].mul_(y[1].clone()))(y)
    assert y.tolist() == [6, 3] and grad(y.sum(), x)[0].tolist() == [3, 3]
    with pytest.raises(RuntimeError, match=r"leaf.*in place"):
        compiled(lambda x: x.add_(1))(x)


def test_results_that_are_views_share_memory(compiled):
    x = proa.zeros(2, 2)
    same, row, fresh, part = compiled(lambda x: (x, x[1], y := x + 1, y[0]))(x)
    row += 1
    part += 1
    assert same is x and x.tolist() == [[0, 0], [1, 1]] and fresh.tolist() == [[2, 2], [1, 1]]


def test_a_0d_index_gives_a_view(compiled):
    @compiled
    def add(x, i):
        row = x[i]
        x[i] += 1
        return row, row * 10

    x = proa.zeros(2, 2)
    for i in (0, -1):
        row, scaled = add(x, proa.tensor(i))
        row[i] = 5
        assert scaled.tolist() == [10, 10]
    assert x.tolist() == [[5, 1], [1, 5]] and len(add.programs) == 1
    with pytest.raises(IndexError, match="2"):
        compiled(lambda x, i: x.__setitem__(i, 0))(x, proa.tensor(2))


def test_rebinding_data(compiled):
    w = leaf(1.0)
    before = w.detach()

    @compiled
    def step():
        (slope,) = grad(w * w, w)
        w.data = w.data + slope
        return w * 10

    assert [step().item(), step().item(), w.item(), before.item()] == [30, 90, 9, 1]


def test_tensors_made_inside_start_afresh(compiled):
    count = compiled(lambda: (proa.tensor([1.0]).add_(1), proa.zeros(1).add_(1)))
    assert [x.item() for x in count() + count()] == [2, 1, 2, 1]


def test_nests_and_keywords(compiled):
    @compiled
    def join(parts, *, scale):
        return {"all": proa.cat(list(parts.values())) * scale, "count": [len(parts), None]}

    a, b = proa.zeros(1), proa.ones(1)
    assert join({"a": a, "b": b}, scale=2)["all"].tolist() == [0, 2]
    result = join({"b": b, "a": a}, scale=2)
    assert result["all"].tolist() == [2, 0] and result["count"] == [2, None]


@pytest.mark.parametrize(
    "optimizer", [functools.partial(proa.optim.SGD, momentum=0.9), proa.optim.Adam]
)
def test_a_whole_training_step_is_one_program(compiled, optimizer):
    def trainer(model):
        updater = optimizer(model.parameters(), lr=0.1)

        def step(x):
            updater.zero_grad()
            (slope,) = grad(model(x).sum(), x, create_graph=True)
            loss = (slope - x.detach().cos()).square().mean()
            loss.backward()
            updater.step()
            return loss

        return updater, step

    ours = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 1)).double()
    theirs = copy.deepcopy(ours)
    (fast_updater, fast), (slow_updater, slow) = trainer(ours), trainer(theirs)
    fast = compiled(fast)
    for count in range(1, 6):
        x = proa.rand(16, 1, dtype=proa.float64)
        fast_updater.param_groups[0]["lr"] = slow_updater.param_groups[0]["lr"] = 0.1 / count
        losses = [step(x.clone().requires_grad_()).item() for step in (fast, slow)]
        assert losses[0] == pytest.approx(losses[1], rel=1e-11)
    assert len(fast.programs) == 1
    assert ours[2].bias.grad is None and theirs[2].bias.grad is None


def test_a_compiled_module_shares_the_modules_state(compiled):
    model = nn.Sequential(nn.Linear(3, 2), nn.Dropout(0.5))
    fast, x = compiled(model), proa.ones(4, 3)
    assert list(fast.state_dict()) == list(model.state_dict())
    fast.eval()
    fast(x).sum().backward()
    assert not model.training and model[0].bias.grad.tolist() == [4, 4]
    np.testing.assert_allclose(fast(x).detach(), model(x).detach(), rtol=1e-5, atol=1e-6)
    with proa.no_grad():
        assert not fast(x).requires_grad


def test_compiled_functions_nest_and_bind(compiled):
    class Scaler:
        def __init__(self, factor):
            self.factor = factor

        @compiled
        def scale(self, x):
            return x * self.factor

    two, three = Scaler(2), Scaler(3)
    assert compiled(lambda x: two.scale(three.scale(x)))(proa.ones(())).item() == 6
    assert [two.scale(proa.ones(())).item(), three.scale(proa.ones(())).item()] == [2, 3]


def test_a_captured_program_runs_by_itself(compiled, backends):
    w = proa.tensor([2.0])
    scale = compiled(lambda x: x * w)
    scale(proa.ones(1))
    (result,) = proa.runtime.load(scale.programs[0], backends).run({"x": [4.0]}).values()
    assert result.item() == 8


def test_arguments_are_not_kept_alive(compiled):
    double, x = compiled(lambda x: x * 2), proa.ones(3)
    double(x)
    watched = weakref.ref(x)
    del x
    gc.collect()
    assert watched() is None


def test_threads_share_a_compiled_function(compiled):
    double, results = compiled(lambda x: (x * 2).sum()), {}

    def work(n):
        results[n] = {double(proa.full((n % 2 + 1, 100), float(n))).item() for _ in range(50)}

    threads = [threading.Thread(target=work, args=(n,)) for n in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert results == {n: {200.0 * n * (n % 2 + 1)} for n in range(4)}


def test_bad_arguments_to_compile():
    with pytest.raises(TypeError, match="function or a Module"):
        proa.compile(3)
    with pytest.raises(ValueError, match="tpu"):
        proa.compile(abs, backends=("tpu",))
    with pytest.raises(proa.ShapeError, match=r"matmul: shapes \(2, 3\) and \(2, 3\)"):
        proa.compile(lambda x: x @ x)(proa.ones(2, 3))
