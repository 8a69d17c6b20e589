"""Finds how a square plate bends under a uniform load, from its fourth-order equation alone.

    python examples/plate.py

In Kirchhoff's theory, and in units where load and stiffness are 1, the deflection w(x, y) obeys

    w_xxxx + 2 w_xxyy + w_yyyy = 1     for x and y in [-1, 1]
    w = 0 and w_xx + w_yy = 0          on the edges, which rest on supports and are free to turn

The network never sees the exact solution, which serves only to measure its error.
"""

import argparse

import numpy as np

import proa
from proa import nn
from proa.autograd import grad

POINTS = 1024
POINTS_PER_EDGE = 64
EDGE_WEIGHT = 10


class Deflection(nn.Module):
    """w(x, y), in a form that is zero on the edges whatever the weights."""

    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(
            nn.Linear(2, 24),
            nn.Tanh(),
            nn.Linear(24, 24),
            nn.Tanh(),
            nn.Linear(24, 24),
            nn.Tanh(),
            nn.Linear(24, 1),
        )

    def forward(self, x, y):
        return (1 - x * x) * (1 - y * y) * self.net(proa.cat([x, y], dim=1))


def laplacian(w, x, y):
    w_x, w_y = grad(w.sum(), (x, y), create_graph=True)
    (w_xx,) = grad(w_x.sum(), x, create_graph=True)
    (w_yy,) = grad(w_y.sum(), y, create_graph=True)
    return w_xx + w_yy


def residual(deflection, x, y):
    return laplacian(laplacian(deflection(x, y), x, y), x, y) - 1


def train(model, adam_steps, lbfgs_steps):
    x, y = (proa.empty(POINTS, 1).uniform_(-1, 1).requires_grad_() for _ in range(2))
    along = proa.linspace(-1, 1, POINTS_PER_EDGE).reshape(-1, 1)
    across = proa.ones_like(along)
    edge_x = proa.cat([along, along, across, -across]).requires_grad_()
    edge_y = proa.cat([across, -across, along, along]).requires_grad_()

    parameters = list(model.parameters())
    adam = proa.optim.Adam(parameters, lr=3e-3)
    lbfgs = proa.optim.LBFGS(
        parameters, max_iter=lbfgs_steps, tolerance_change=0, line_search_fn="strong_wolfe"
    )

    @proa.compile
    def closure():
        model.zero_grad()
        moment = laplacian(model(edge_x, edge_y), edge_x, edge_y)
        loss = (residual(model, x, y) ** 2).mean() + EDGE_WEIGHT * (moment**2).mean()
        loss.backward(inputs=parameters)
        return loss.detach()

    print(f"loss at the start: {closure().item():.2e}")
    for _ in range(adam_steps):
        adam.step(closure)
    print(f"loss after Adam: {closure().item():.2e}")
    if lbfgs_steps:
        lbfgs.step(closure)
        print(f"loss after LBFGS: {closure().item():.2e}")


def exact_deflection(x, y):
    """Levy's solution: the bending of a beam, plus a series that brings y = -1 and 1 to rest."""
    w = (x**4 - 6 * x**2 + 5) / 24
    for n in range(100):
        k = (n + 0.5) * np.pi
        profile = k * y * np.sinh(k * y) - (2 + k * np.tanh(k)) * np.cosh(k * y)
        w = w + (-1) ** n / k**5 * np.cos(k * x) * profile / np.cosh(k)
    return w


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--adam-steps", type=int, default=1000)
    parser.add_argument("--lbfgs-steps", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu", help="such as xla or opencl")
    arguments = parser.parse_args()
    proa.set_default_device(arguments.device)
    print(f"device: {proa.runtime.get_backend(arguments.device).device_name}")

    proa.manual_seed(arguments.seed)
    model = Deflection()
    train(model, arguments.adam_steps, arguments.lbfgs_steps)

    x, y = np.mgrid[-1:1:101j, -1:1:101j].reshape(2, -1, 1)
    with proa.no_grad():
        found = model(proa.tensor(x).float(), proa.tensor(y).float()).numpy()
    exact = exact_deflection(x, y)
    print(f"largest deflection: {found.max():.5f} (exact: {exact.max():.5f})")
    print(f"relative L2 error: {np.linalg.norm(found - exact) / np.linalg.norm(exact):.2e}")


if __name__ == "__main__":
    main()
