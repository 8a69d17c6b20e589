"""Learns a fluid's viscosity and pressure from noisy measurements of its velocity.

    python examples/navier_stokes.py

The network gives a stream function psi(x, y, t) and a pressure p(x, y, t). Its velocity,
(u, v) = (psi_y, -psi_x), conserves mass by construction. It is trained to fit the measurements and
to obey the Navier-Stokes equations, in which the viscosity nu is one more parameter:

    u_t + u u_x + v u_y + p_x = nu (u_xx + u_yy)
    v_t + u v_x + v v_y + p_y = nu (v_xx + v_yy)

The measurements come from the Taylor-Green vortex, an exact solution. They hold no pressure.
"""

import argparse
import math

import proa
from proa import nn
from proa.autograd import grad

TRUE_VISCOSITY = 0.1
DURATION = 2.0
MEASUREMENTS = 4096
NOISE = 0.01  # the greatest speed is 1


def taylor_green(x, y, t):
    """The exact u, v and p."""
    decay = proa.exp(-2 * TRUE_VISCOSITY * t)
    u = -proa.cos(x) * proa.sin(y) * decay
    v = proa.sin(x) * proa.cos(y) * decay
    return u, v, -(proa.cos(2 * x) + proa.cos(2 * y)) * decay**2 / 4


class Flow(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(
            nn.Linear(3, 32),
            nn.Tanh(),
            nn.Linear(32, 32),
            nn.Tanh(),
            nn.Linear(32, 32),
            nn.Tanh(),
            nn.Linear(32, 2),
        )
        self.viscosity = nn.Parameter(proa.zeros(()))

    def forward(self, x, y, t):
        """u, v and p."""
        psi, p = self.net(proa.cat([x, y, 2 * t / DURATION - 1], dim=1)).split(1, dim=1)
        psi_x, psi_y = partials(psi, x, y)
        return psi_y, -psi_x, p


def partials(f, *coordinates):
    return grad(f.sum(), coordinates, create_graph=True)


def residuals(u, v, p, viscosity, x, y, t):
    """By how much a flow misses each of the two equations."""

    def momentum(w, pressure_slope):
        w_x, w_y, w_t = partials(w, x, y, t)
        (w_xx,), (w_yy,) = partials(w_x, x), partials(w_y, y)
        return w_t + u * w_x + v * w_y + pressure_slope - viscosity * (w_xx + w_yy)

    p_x, p_y = partials(p, x, y)
    return momentum(u, p_x), momentum(v, p_y)


def random_points(count):
    ranges = [(-math.pi, math.pi), (-math.pi, math.pi), (0, DURATION)]
    return [proa.empty(count, 1).uniform_(*bounds).requires_grad_() for bounds in ranges]


def train(model, points, measured_u, measured_v, adam_steps, lbfgs_steps):
    parameters = list(model.parameters())
    adam = proa.optim.Adam(parameters, lr=5e-3)
    lbfgs = proa.optim.LBFGS(
        parameters, max_iter=lbfgs_steps, tolerance_change=0, line_search_fn="strong_wolfe"
    )

    @proa.compile
    def closure():
        model.zero_grad()
        u, v, p = model(*points)
        misses = (u - measured_u, v - measured_v, *residuals(u, v, p, model.viscosity, *points))
        loss = sum((miss**2).mean() for miss in misses)
        loss.backward(inputs=parameters)
        return loss.detach()

    print(f"loss at the start: {closure().item():.2e}")
    for _ in range(adam_steps):
        adam.step(closure)
    print(f"loss after Adam: {closure().item():.2e}")
    if lbfgs_steps:
        lbfgs.step(closure)
        print(f"loss after LBFGS: {closure().item():.2e}")


def relative_error(found, exact):
    return ((found - exact).norm() / exact.norm()).item()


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
    points = random_points(MEASUREMENTS)
    with proa.no_grad():
        measured = [w + NOISE * proa.randn_like(w) for w in taylor_green(*points)[:2]]
    model = Flow()
    train(model, points, *measured, arguments.adam_steps, arguments.lbfgs_steps)

    # The equations fix the pressure only up to a constant at each time, so this takes one time.
    x, y, _ = random_points(10_000)
    t = proa.full_like(x, DURATION / 2)
    (*velocity, p), (*exact_velocity, exact_p) = model(x, y, t), taylor_green(x, y, t)
    viscosity = model.viscosity.item()
    print(f"velocity error: {relative_error(proa.cat(velocity), proa.cat(exact_velocity)):.2%}")
    print(f"pressure error: {relative_error(p - p.mean(), exact_p - exact_p.mean()):.2%}")
    print(f"viscosity error: {abs(viscosity / TRUE_VISCOSITY - 1):.2%}")
    print(f"viscosity: {viscosity:.5f} (exact: {TRUE_VISCOSITY})")


if __name__ == "__main__":
    main()
