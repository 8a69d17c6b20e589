"""The plate and Navier-Stokes examples. PyTorch checks that their exact solutions are exact."""

import math
from runpy import run_path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import proa
from tests.test_examples import EXAMPLES, python, reported

PLATE, NAVIER_STOKES = EXAMPLES / "plate.py", EXAMPLES / "navier_stokes.py"
BRIEF = ["--adam-steps", "100", "--lbfgs-steps", "50"]


def load(path, **modules):
    """The example's names, with other modules in the place of some that it imports."""
    namespace = run_path(str(path))["main"].__globals__
    namespace.update(modules)
    return SimpleNamespace(**namespace)


def columns(framework, count, bound):
    drawn = np.random.default_rng(0).uniform(-bound, bound, (count, 50, 1))
    return [framework.from_numpy(column).requires_grad_() for column in drawn]


def partial(f, *coordinates):
    for coordinate in coordinates:
        (f,) = torch.autograd.grad(f.sum(), coordinate, create_graph=True)
    return f


def largest(tensor):
    return tensor.abs().max().item()


def test_levys_series_solves_the_plate():
    def in_torch(name):
        return lambda a: getattr(torch, name)(torch.as_tensor(a, dtype=torch.float64))

    functions = {name: in_torch(name) for name in ("cos", "sinh", "cosh", "tanh")}
    deflection = load(PLATE, np=SimpleNamespace(pi=math.pi, **functions)).exact_deflection
    x, y = columns(torch, 2, 0.95)
    w = deflection(x, y)
    load_borne = partial(w, x, x, x, x) + 2 * partial(w, x, x, y, y) + partial(w, y, y, y, y)
    assert largest(load_borne - 1) < 1e-9

    edge = torch.cat([torch.ones(25, 1), -torch.ones(25, 1)]).double().requires_grad_()
    for point in [(x, edge), (edge, y)]:
        w = deflection(*point)
        assert largest(w) < 1e-9
        assert largest(sum(partial(w, c, c) for c in point)) < 1e-5  # the series has an end


def test_the_plates_residual_is_the_biharmonic_operators():
    x, y = columns(proa, 2, 1)
    residual = load(PLATE).residual(lambda x, y: proa.sin(2 * x) * proa.cos(3 * y), x, y)
    assert largest(residual - ((4 + 9) ** 2 * proa.sin(2 * x) * proa.cos(3 * y) - 1)) < 1e-11


def test_the_taylor_green_vortex_solves_the_equations():
    example = load(NAVIER_STOKES, proa=torch)
    x, y, t = columns(torch, 3, math.pi)
    u, v, p = example.taylor_green(x, y, t)
    assert largest(u) > 0.5
    assert largest(partial(u, x) + partial(v, y)) < 1e-12
    for w, along in [(u, x), (v, y)]:
        acceleration = partial(w, t) + u * partial(w, x) + v * partial(w, y)
        friction = example.TRUE_VISCOSITY * (partial(w, x, x) + partial(w, y, y))
        assert largest(acceleration + partial(p, along) - friction) < 1e-12


@pytest.mark.parametrize("excess", [0, 0.05])
def test_the_flows_residuals_show_a_wrong_viscosity(excess):
    example = load(NAVIER_STOKES)
    points = columns(proa, 3, math.pi)
    u, v, p = example.taylor_green(*points)
    misses = example.residuals(u, v, p, example.TRUE_VISCOSITY + excess, *points)
    for miss, w in zip(misses, (u, v), strict=True):
        assert largest(miss - 2 * excess * w) < 1e-12  # the Laplacian of w is -2 w


@pytest.mark.parametrize(
    ("example", "label", "bound"),
    [(PLATE, "relative L2 error", 0.1), (NAVIER_STOKES, "velocity error", 15)],
    ids=["plate", "navier-stokes"],
)
def test_a_brief_run_learns(example, label, bound):
    output = python(example, *BRIEF)
    stages = ("at the start", "after Adam", "after LBFGS")
    start, adam, lbfgs = (reported(f"loss {stage}", output) for stage in stages)
    assert start > adam > lbfgs
    assert reported(label, output) < bound


@pytest.mark.slow
def test_the_plate_is_within_one_percent():
    assert reported("relative L2 error", python(PLATE)) < 1e-2


@pytest.mark.slow
def test_the_viscosity_is_within_two_percent():
    output = python(NAVIER_STOKES)
    assert reported("viscosity", output) == pytest.approx(0.1, rel=0.02)
    assert reported("velocity error", output) < 1
    assert reported("pressure error", output) < 5
