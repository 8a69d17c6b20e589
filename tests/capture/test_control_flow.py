"""`static.cond` and `static.while_loop`, against the plain Python that they are in eager mode."""

import signal

import numpy as np
import pytest

import proa
from proa import func, nn, optim, runtime, static, transforms
from proa._capture.control import UNDEFINED
from proa.jit import CaptureError
from proa.static import cond, while_loop
from proa.transforms._forward import choosing


def captured(function, backends=("cpu",)):
    return proa.compile(function, backends=backends, fullgraph=True)


def leaves(nest):
    if isinstance(nest, list | tuple | dict):
        parts = nest.values() if isinstance(nest, dict) else nest
        return [leaf for part in parts for leaf in leaves(part)]
    return [nest.detach().numpy() if isinstance(nest, proa.Tensor) else np.asarray(nest)]


def assert_same(actual, expected):
    for a, b in zip(leaves(actual), leaves(expected), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-6)


def check(function, *cases, backends=("cpu",), grad=False):
    """One program must serve all the cases, and change its argument as the function does."""
    compiled = captured(function, backends)
    for case in cases:
        x, y = (proa.tensor(case, requires_grad=grad) for _ in range(2))
        assert_same([compiled(x), x], [function(y), y])
    assert len(compiled.programs) == 1
    return compiled


BOTH_SIGNS = ([1.0, 2.0, 3.0], [-1.0, -2.0, 0.5])


def test_nests_numbers_and_other_leaves(backends):
    def function(x):
        found = cond(
            x.sum() > 0,
            lambda: {"x": x * 2, "n": 1, "same": "text", "rest": (None, 0.5)},
            lambda: {"same": "text", "x": -x, "rest": (None, 0.5), "n": 2},
        )
        assert found["same"] == "text" and found["rest"] == (None, 0.5)
        return found["x"] * found["n"], found["n"]

    check(function, *BOTH_SIGNS, backends=backends)


def test_a_counter_promotes_as_a_python_number(backends):
    def function(x):
        def turn(i, scale, total, small):
            i += 1
            return i, scale / 2 + i, total + x.sum() * scale, small + i + (small < i * 2)

        start = (0, 1, 0, proa.ones(2, dtype=proa.int8))
        return while_loop(lambda i, *_: i < 4, turn, start)

    check(function, *BOTH_SIGNS, backends=backends)


def test_a_branch_that_is_not_taken_does_not_run(backends):
    table = proa.tensor([10, 20, 30])

    def function(i):
        return cond((i > 0) & (i < 3), lambda: table[i] // i, lambda: i * 0)

    check(function, 0, 2, 7, backends=backends)
    assert captured(func.vmap(function), backends)(proa.tensor([0, 2, 7])).tolist() == [0, 15, 0]
    constant = lambda i: cond(i > 0, lambda: proa.tensor(1) // 0, lambda: i)  # noqa: E731
    with pytest.raises(ZeroDivisionError, match=r"test_control_flow\.py"):
        check(constant, 0, backends=backends)(proa.tensor(1))


def test_a_branch_that_is_not_taken_gives_no_nan_gradient():
    root = lambda x: cond(x > 0, lambda: x.sqrt(), lambda: x * 3)  # noqa: E731
    x = proa.tensor([0.0, 4.0, -1.0], requires_grad=True)
    assert func.vmap(func.grad(root))(x).tolist() == [3, 0.25, 3]
    assert proa.autograd.grad(func.vmap(root)(x).sum(), x)[0].tolist() == [3, 0.25, 3]


def test_writes_to_arguments_and_their_views(backends):
    def function(x):
        tail = x[1:]
        cond(x[0] > 0, lambda: tail.mul_(2), lambda: tail)
        while_loop(lambda i: i < 3, lambda i: [(x[i].add_(i), i + 1)[1]], [0])
        return tail + 1

    check(function, *BOTH_SIGNS, backends=backends)


def test_a_result_is_read_before_the_input_that_it_was_is_overwritten(backends):
    def function(x):
        old = x * 1
        chosen = cond(x[0] > 0, lambda: old, lambda: old * 2)
        x.copy_(chosen.flip(0) + x)
        return chosen

    check(function, *BOTH_SIGNS, backends=backends)


def test_a_write_reaches_an_overlapping_tensor_that_a_branch_uses_first():
    def run(wrap, sign):
        base = proa.arange(4.0)
        left, right = base[:3], base[1:]

        def function(flag):
            first = cond(flag > 0, lambda: left.add_(10).sum(), lambda: right.sum())
            return first, right * 1

        return wrap(function)(proa.tensor(sign)), base

    for sign in (1, -1):
        assert_same(run(captured, sign), run(lambda function: function, sign))


def test_a_result_that_may_share_memory_can_be_written_if_nobody_would_notice():
    def function(x):
        y = x * 2
        y = cond(x[0] > 0, lambda: y, lambda: y + 1)
        return y.add_(1)

    check(function, *BOTH_SIGNS)


def maybe(x, other):
    return cond(x[0] > 0, lambda: other, lambda: other + 1)


def write_the_result(x):
    y = x * 2
    maybe(x, y).add_(1)
    return y


def write_the_original(x):
    y = x * 2
    z = maybe(x, y[:2])
    y.add_(1)
    return z


def write_a_twin(x):
    a, b = cond(x[0] > 0, lambda: (x * 2,) * 2, lambda: (x * 2, x * 3))
    a.add_(1)
    return b


def write_what_is_carried(x):
    y = x * 2
    return while_loop(lambda v: v.sum() < y.sum() * 9, lambda v: [v.add_(1) * 2], [y])


def write_a_carried_twin(x):
    turn = lambda i, a, b: (i + 1, *(a.add_(1) + b,) * 2)  # noqa: E731
    return while_loop(lambda i, *_: i < 3, turn, (0, x * 2, x * 3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: maybe(x, x).add_(1),
        write_the_result,
        write_the_original,
        write_a_twin,
        write_what_is_carried,
        write_a_carried_twin,
    ],
)
def test_a_write_whose_reach_depends_on_the_path_is_refused(function):
    with pytest.raises(CaptureError, match=r"share memory on some ways only"):
        captured(function)(proa.ones(3))


def test_a_tensor_cannot_leave_a_branch_by_a_side_door():
    kept = []
    with static.program_guard(static.Program()):
        x = static.data("x", [3])
        cond(x[0] > 0, lambda: kept.append(x * 2), lambda: None)
        with pytest.raises(CaptureError, match="used outside"):
            kept[0].neg()


def test_a_number_that_changes_between_calls_is_first_used_in_a_loop():
    def function(x, scale):
        return while_loop(lambda v: v < 9, lambda v: [v * scale], [x])[0] * scale

    compiled, x = captured(function), proa.tensor(1.0)
    for scale in (2.0, 3.0, 4.0, 5.0):
        assert_same(compiled(x, scale), function(x, scale))


def flag_outside(x):
    y = x.detach() * 2
    return cond(x[0] > 0, lambda: y.requires_grad_() * 2, lambda: y * 2)


def gradient_through_earlier_turns(x):
    turn = lambda i, y: (i + 1, proa.autograd.grad((y * y).sum(), x, create_graph=True)[0])  # noqa: E731
    return while_loop(lambda i, _: i < 2, turn, (0, x * 2))


def gradient_by_one_result_of_another(x):
    a, b = cond(x[0] > 0, lambda: (y := x * 2, y * y), lambda: (x * 3, x * 4))
    return proa.autograd.grad((a + b).sum(), a)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: cond(x[0] > 0, lambda: x, x.double), r"float32\[3\] tensor and a float64\[3\]"),
        (lambda x: cond(x[0] > 0, lambda: x, x.sum), "number of dimensions"),
        (lambda x: cond(x[0] > 0, lambda: (x, x), lambda: x), "nested alike"),
        (lambda x: cond(x[0] > 0, lambda: "a", lambda: "b"), "'a' and 'b'"),
        (lambda x: cond(x[0] > 0, x.long, lambda: 0.5), "tensor and a float"),
        (lambda x: while_loop(lambda v: v.sum() < 9, lambda v: [v[None]], [x]), "an iteration"),
        (flag_outside, "requires_grad"),
        (gradient_through_earlier_turns, "earlier iterations"),
        (gradient_by_one_result_of_another, "result of a branch"),
    ],
)
def test_what_cannot_be_captured_names_the_line(function, message):
    with pytest.raises(CaptureError, match=rf"(?s){message}.*test_control_flow\.py:\d+"):
        captured(function)(proa.ones(3, requires_grad=True))


def test_bad_arguments():
    x = proa.ones(3)
    with pytest.raises(TypeError, match="true_fn must be a function, not Tensor"):
        cond(True, x, lambda: x)
    with pytest.raises(TypeError, match="loop_vars must be a list or tuple"):
        while_loop(bool, bool, x)
    with pytest.raises(TypeError, match="list or tuple of 1 values, but gave Tensor"):
        while_loop(lambda v: True, lambda v: v, [x])
    with pytest.raises(ValueError, match=r"cond: the condition must have one element"):
        captured(lambda x: cond(x > 0, lambda: x, lambda: -x))(x)


def test_undefined_takes_the_form_of_the_other_path():
    def function(x):
        turn = lambda i, _: (i + 1, (x * i, "text"))  # noqa: E731
        _, (last, _) = while_loop(lambda i, _: i < 3, turn, (0, UNDEFINED))
        found = cond(x[0] > 0, lambda: [last + 1], lambda: UNDEFINED)
        return cond(x[0] > 0, lambda: found[0], lambda: last)

    check(function, *BOTH_SIGNS)


def test_a_gradient_inside_a_branch_passes_through_what_came_before_it():
    def function(x):
        y = x.tanh()
        slope = lambda: proa.autograd.grad((y**3).sum(), x, create_graph=True)[0]  # noqa: E731
        z = cond(x[0] > 0, slope, lambda: y * 2)
        return z, proa.autograd.grad((z * z).sum(), (x, y))

    check(function, *BOTH_SIGNS, grad=True)


def test_a_whole_training_loop(backends):
    def train(wrap):
        proa.manual_seed(0)
        model = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Dropout(0.2), nn.Linear(4, 1))
        optimizer, points = optim.Adam(model.parameters(), 0.05), proa.randn(8, 2)

        def step(i, _):
            optimizer.zero_grad()
            loss = (model(points) - points[:, :1]).square().mean()
            loss.backward()
            cond(loss > 0.3, optimizer.step, lambda: None)
            return i + 1, loss.detach()

        run = wrap(lambda n: while_loop(lambda i, _: i < n, step, (0, 0.0))[1])
        losses = [run(proa.tensor(n)) for n in (3, 9)]
        return losses, [(p, p.grad) for p in model.parameters()]

    assert_same(train(lambda f: captured(f, backends)), train(lambda f: f))


def test_greedy_decoding_is_one_program(backends):
    proa.manual_seed(1)
    embedding, head = nn.Embedding(9, 4), nn.Linear(4, 9)

    def decode(prompt):
        def extend(tokens):
            scores = head(embedding(tokens).mean(0) * 5 - embedding(tokens[-1]))
            return [proa.cat([tokens, scores.argmax()[None]])]

        return while_loop(lambda t: (t.shape[0] < 6) & (t[-1] != 0), extend, [prompt])

    with proa.no_grad():
        check(decode, [1, 2], [3, 0], [5, 7], backends=backends)


def test_gradients_through_sizes_that_change():
    def function(x):
        grow = lambda v: [proa.cat([v.sin(), (v * x[0]).sum()[None].abs() + 1])]  # noqa: E731
        (v,) = while_loop(lambda v: (v.shape[0] < 6) & (v[-1] < 4), grow, [x])
        return cond(x[1] > 0, lambda: v * v, lambda: v[:2].exp())

    compiled = captured(function)
    for case in ([1.0, 2.0, 0.5], [0.3, -2.0, 0.5], [1.0, 1.0, 5.0]):
        found = []
        for run in (function, compiled):
            x = proa.tensor(case, dtype=proa.float64, requires_grad=True)
            found.append([run(x)])
            for _ in range(3):
                found[-1] += proa.autograd.grad(found[-1][-1].square().sum(), x, create_graph=True)
        assert_same(*found)


def test_a_tensor_as_a_size(backends):
    def function(x):
        n = (x > 0).sum()
        return (
            x[:n] * 2,
            x[-n:],
            x[n - 2 :].sum(),
            proa.zeros(n, 2),
            x[:n].reshape(n, 1),
            proa.arange(n),
        )

    check(function, *BOTH_SIGNS, [-1.0, -1.0, -1.0], backends=backends)
    with pytest.raises(ValueError, match=r"(?s)holds -1, which is negative.*test_control_flow"):
        captured(lambda n: proa.zeros(n))(proa.tensor(-1))
    with pytest.raises(ValueError, match=r"shape \(2,\) cannot be reshaped"):
        captured(lambda n: proa.ones(n).reshape(3).reshape(-1).sum())(proa.tensor(2))


def halving_program():
    program = static.Program()
    with static.program_guard(program):
        x = static.data("x", [None, 2])
        turn = lambda n, v: (n + 1, cond(v.sum() > 9, lambda: v / 4, lambda: v / 2))  # noqa: E731
        n, y = while_loop(lambda n, v: v.amax() > 1, turn, (0, x))
        (slope,) = static.gradients(y.sum() * x.shape[0], x)
    return program, [n, y, slope]


@pytest.mark.parametrize("rewrite", [lambda p: p, static.simplify, static.decompose])
def test_a_static_program_with_symbolic_sizes(rewrite, backends):
    program, fetches = halving_program()
    for rows, turns, factor in [(1, 2, 1 / 4), (3, 1, 1 / 4)]:
        x = np.full((rows, 2), 4, np.float32)
        found = static.Executor(backends).run(rewrite(program), {"x": x}, fetches)
        assert_same(found, [turns, x * factor, x * 0 + factor * rows])


def test_a_program_can_be_printed_specialized_and_inspected():
    program = halving_program()[0].runnable()
    assert "= while(" in repr(program) and "      block(" in repr(program)
    network = runtime.load(transforms.specialize(program, [(3, 2)]))
    assert {"div", "amax"} <= {op for workload in network.workloads for op in workload.op_types}
    assert {workload.backend for workload in network.workloads} >= {"jit"}
    assert network.execute([proa.full((3, 2), 4.0)])[-1].tolist() == [[0.75] * 2] * 3


def test_vmap_keeps_one_way_for_a_shared_condition_and_refuses_ragged_sizes():
    def power(x, n):
        return while_loop(lambda i, _: i < n, lambda i, y: (i + 1, y * x), (0, 1.0))[1]

    x = proa.tensor([2.0, 3.0])
    assert func.vmap(power, (0, None))(x, proa.tensor(3)).tolist() == [8, 27]
    table = func.vmap(func.vmap(func.grad(power), (0, None)), (None, 0))(x, proa.tensor([0, 1, 3]))
    assert table.tolist() == [[0, 0], [1, 1], [12, 27]]
    with pytest.raises(NotImplementedError, match="may differ between the examples"):
        func.vmap(lambda v: cond(v > 2, lambda: v.expand(2), lambda: v.expand(3)).sum())(x)


def test_a_signal_stops_an_endless_loop():
    endless = captured(lambda x: while_loop(lambda v: v > 0, lambda v: [v * 1], [x]))
    endless(proa.tensor(0.0))
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
            endless(proa.tensor(1.0))
    finally:
        signal.signal(signal.SIGVTALRM, before)


def test_a_result_of_a_loop_that_surely_ran_is_not_its_start():
    def function(x):
        return while_loop(lambda i, _: i < 2, lambda i, v: (i + 1, v * 2), (0, x))[1].add_(1)

    check(function, *BOTH_SIGNS)


def test_a_gradient_that_no_path_gives_is_none():
    def function(x, y):
        turn = lambda i, a, b: (i + 1, *cond(a > 1, lambda: (a * x, b * y), lambda: (a, b)))  # noqa: E731
        _, a, _ = while_loop(lambda i, *_: i < 2, turn, (0, x * 1, y * 1))
        return proa.autograd.grad(a, (x, y), allow_unused=True)

    dx, dy = captured(function)(*(proa.tensor(v, requires_grad=True) for v in (2.0, 3.0)))
    assert (dx.item(), dy) == (12, None)


@pytest.mark.parametrize(("is_inside", "mode"), [(False, "forward"), (True, "reverse")])
def test_forward_derivatives_are_kept_unless_they_would_pass_through_a_branch(is_inside, mode):
    def function(x):
        u = cond(x.sum() > 0, x.tanh, x.sin) if is_inside else x.tanh()
        for _ in range(2):
            (u,) = proa.autograd.grad(u.sum(), x, create_graph=True)
        loss = u.square().mean()
        return cond(loss > 0.1, lambda: loss.log(), lambda: loss * 2).detach()

    with choosing("forward") as choices:
        check(function, *BOTH_SIGNS, grad=True)
    assert {choice.mode for choice in choices} == {mode}
