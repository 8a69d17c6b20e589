"""Generated programs with nested control flow, against the same Python in eager mode."""

import numpy as np
import pytest

import proa
from proa import func
from tests.capture.control_programs import SIZE, Generated


def inputs(seed, *batch):
    random = np.random.default_rng(seed)
    shapes = [(*batch, SIZE), (*batch, SIZE), (SIZE, SIZE)]
    return [proa.tensor(random.normal(size=shape), requires_grad=True) for shape in shapes]


def derivatives(function, arguments, order):
    """The value, and then the gradients of each order. Each order differentiates the last."""
    value = function(*arguments)
    found = [value]
    for _ in range(order):
        anchored = value + sum((x * 0).exp().sum() for x in arguments)
        grads = proa.autograd.grad(anchored, arguments, create_graph=True)
        value = sum(grad.sin().sum() for grad in grads)
        found += grads
    return found


def assert_all_close(actual, expected):
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a.detach().numpy(), b.detach().numpy(), rtol=1e-8, atol=1e-10)


def compare(seed, order, depth, backends, inside):
    eager, captured = Generated(seed, depth), Generated(seed, depth)
    if inside:
        run = proa.compile(
            lambda *xs: derivatives(captured.function, xs, order), backends=backends, fullgraph=True
        )
    else:
        compiled = proa.compile(captured.function, backends=backends, fullgraph=True)
        run = lambda *xs: derivatives(compiled, xs, order)  # noqa: E731
    for data in range(4):
        proa.manual_seed(data)
        expected = [*derivatives(eager.function, inputs(data), order), proa.rand(2), eager.buffer]
        proa.manual_seed(data)
        assert_all_close([*run(*inputs(data)), proa.rand(2), captured.buffer], expected)


@pytest.mark.parametrize("seed", range(4))
def test_values_effects_and_gradients(seed):
    compare(seed, 1, 2, ("jit", "cpu") if seed % 4 == 0 else ("cpu",), inside=seed % 2)


@pytest.mark.parametrize("seed", range(101, 103))
def test_third_order(seed):
    compare(seed, 3, 1, ("cpu",), inside=seed % 2)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(200, 208))
def test_higher_orders_of_nested_control_flow(seed):
    compare(seed, 3 if seed % 4 == 0 else 2, 2, ("cpu",), inside=seed % 2)


@pytest.mark.parametrize("seed", range(300, 302))
def test_vmap_of_values_and_gradients(seed):
    function = Generated(seed, effects=False).function
    x, y, w = inputs(seed, 4)
    mapped = func.vmap(func.grad_and_value(function, (0, 2)), (0, 0, None))
    run = proa.compile(mapped, backends=("cpu",), fullgraph=True) if seed % 2 else mapped
    (dx, dw), values = run(x, y, w)
    rows = [func.grad_and_value(function, (0, 2))(x[i], y[i], w) for i in range(4)]
    expected = [proa.stack(column) for column in zip(*[(*g, v) for g, v in rows], strict=True)]
    assert_all_close([dx, dw, values], expected)
    if seed % 2 == 0:
        outer = [proa.autograd.grad(x.sum() + w.sum(), w)[0] for x in (values, expected[2])]
        assert_all_close(outer[:1], outer[1:])
