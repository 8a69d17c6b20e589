"""LBFGS, its estimate of the inverse Hessian, and its line search."""

import math

import numpy as np
import pytest
import torch

import proa
from proa import nn, optim
from proa.optim._inverse_hessian import InverseHessian
from proa.optim._line_search import Trial, strong_wolfe
from tests.pytorch_twins import MODES, assert_close, convert, normal, twins


def closure_of(optimizer, loss_function):
    def closure():
        optimizer.zero_grad()
        loss = loss_function()
        loss.backward()
        return loss.detach()

    return closure


def fitting(library, model, mode="eager", **settings):
    optimizer = library.optim.LBFGS(model.parameters(), **settings)
    x = convert(library, normal(20, 2))
    closure = closure_of(optimizer, lambda: (model(x) - x[:, :1].sin()).square().mean())
    return optimizer, MODES[mode](closure)


def networks():
    return twins(lambda nn: nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1)))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("settings", [{"lr": 0.5}, {"line_search_fn": "strong_wolfe"}], ids=str)
def test_steps_follow_pytorch_and_exchange_state(settings, mode):
    settings = {"max_iter": 5, "max_eval": 50, "history_size": 3, **settings}
    our_model, their_model = networks()
    ours, our_closure = fitting(proa, our_model, mode, **settings)
    theirs, their_closure = fitting(torch, their_model, **settings)
    for _ in range(3):
        assert_close(ours.step(our_closure), theirs.step(their_closure), rtol=1e-9)
        assert_close(our_model.state_dict(), their_model.state_dict(), rtol=1e-9)
        from_ours, from_theirs = ours.state_dict(), theirs.state_dict()
        for key in ("n_iter", "func_evals"):
            assert from_ours["state"][0][key] == from_theirs["state"][0][key]
        ours.load_state_dict(convert(proa, from_theirs))
        theirs.load_state_dict(convert(torch, from_ours))


def test_the_estimate_is_that_of_repeated_bfgs_updates():
    size, capacity = 6, 4
    hessian = np.diag(np.arange(1.0, size + 1)) + 0.1 * normal(size, size)
    estimate, pairs = InverseHessian(proa.empty(size, dtype=proa.float64)), []
    vector = normal(size, seed=99)
    for seed in range(11):
        step = normal(size, seed=seed)
        pairs.append((step, hessian @ step))
        estimate.learn(*convert(proa, pairs[-1]), capacity)
        estimate.learn(*convert(proa, (step, -step)), capacity)  # has negative curvature
        s, y = pairs[-1]
        dense = np.eye(size) * (s @ y) / (y @ y)
        for s, y in pairs[-capacity:]:
            projection = np.eye(size) - np.outer(y, s) / (s @ y)
            dense = projection.T @ dense @ projection + np.outer(s, s) / (s @ y)
        product = estimate.times(convert(proa, vector)).numpy()
        np.testing.assert_allclose(product, dense @ vector, rtol=1e-11)


# The first two are test functions of Moré and Thuente (1994).
LINES = {
    "rational": lambda a: (-a / (a * a + 2), (a * a - 2) / (a * a + 2) ** 2),
    "quintic": lambda a: ((b := a + 0.004) ** 5 - 2 * b**4, 5 * b**4 - 8 * b**3),
    "NaN wall": lambda a: ((a - 0.4) ** 2, 2 * (a - 0.4)) if a < 0.5 else (math.nan, math.nan),
    "endless pit": lambda a: ((a - 0.4) ** 2, 2 * (a - 0.4)) if a < 0.5 else (-math.inf, 0),
    "NaN slope": lambda a: ((a - 0.4) ** 2, 2 * (a - 0.4)) if a < 0.5 else (-1, math.nan),
}


@pytest.mark.parametrize("length", [1e-3, 0.1, 10, 1e3])
@pytest.mark.parametrize("line", LINES)
def test_the_line_search_meets_the_strong_wolfe_conditions(line, length):
    def evaluate(length):
        return Trial(length, *LINES[line](length), None)

    start = evaluate(0.0)
    end = strong_wolfe(evaluate, start, length, 0)
    assert -math.inf < end.loss <= start.loss + 1e-4 * end.length * start.slope
    assert abs(end.slope) <= 0.9 * abs(start.slope)


@pytest.mark.parametrize(("dtype", "error"), [(proa.float64, 1e-7), (proa.float32, 1e-3)])
def test_rosenbrock(dtype, error):
    x = nn.Parameter(proa.tensor([-1.2, 1.0] * 5, dtype=dtype))
    unused = nn.Parameter(proa.ones(2))
    settings = {"max_iter": 150, "tolerance_change": 0, "line_search_fn": "strong_wolfe"}
    optimizer = optim.LBFGS([x, unused], **settings)
    optimizer.step(
        closure_of(optimizer, lambda: (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum())
    )
    assert (x - 1).abs().max().item() < error
    assert unused.tolist() == [1, 1]


def test_the_search_backs_out_of_a_region_where_the_loss_is_nan():
    x = nn.Parameter(proa.tensor([3.0, 0.2], dtype=proa.float64))
    optimizer = optim.LBFGS([x], max_iter=100, line_search_fn="strong_wolfe")
    losses = []

    def barrier():
        losses.append((100 * x - x.log()).sum())
        return losses[-1]

    optimizer.step(closure_of(optimizer, barrier))
    assert any(math.isnan(loss.item()) for loss in losses)
    assert x.tolist() == pytest.approx([0.01, 0.01], rel=1e-4)


@pytest.mark.parametrize("first", [1.0, math.nan])
def test_parameters_stay_put_when_no_trial_is_finite(first):
    x = nn.Parameter(proa.tensor([0.3, 2.0]))
    before = x.tolist()
    optimizer = optim.LBFGS([x], line_search_fn="strong_wolfe")
    factors = iter([first])
    loss = optimizer.step(closure_of(optimizer, lambda: x.sum() * next(factors, math.nan)))
    assert loss.item() == pytest.approx(2.3 * first, nan_ok=True)
    assert x.tolist() == before


def test_bad_arguments_are_named():
    a, b = nn.Parameter(proa.ones(1)), nn.Parameter(proa.ones(1))
    with pytest.raises(ValueError, match="one group"):
        optim.LBFGS([{"params": a}, {"params": b}])
    with pytest.raises(ValueError, match="'armijo'"):
        optim.LBFGS([a], line_search_fn="armijo")
    with pytest.raises(ValueError, match="history_size"):
        optim.LBFGS([a], history_size=0)
    with pytest.raises(TypeError, match="must return the loss"):
        optim.LBFGS([a]).step(lambda: None)


def test_compiling_the_step_says_to_compile_the_closure():
    optimizer, closure = fitting(proa, networks()[0])
    with pytest.raises(RuntimeError, match="compile the closure"):
        proa.compile(lambda: optimizer.step(closure), fullgraph=True)()
