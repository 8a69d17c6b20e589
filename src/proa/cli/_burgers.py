"""A physics-informed network for Burgers' equation (Raissi, Perdikaris and Karniadakis, 2019).

    u_t + u u_x = VISCOSITY u_xx     for x in [-1, 1] and t in [0, 1]
    u(x, 0) = -sin(pi x),            u(-1, t) = u(1, t) = 0

The network sees no solution. It is trained only to satisfy the equation at random points.
"""

import math

from tqdm import tqdm

import proa
from proa import Tensor, nn
from proa.autograd import grad

VISCOSITY = 0.01 / math.pi
POINTS = 10_000


class Solution(nn.Module):
    """u(x, t), in a form that meets the initial and boundary conditions whatever the weights."""

    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential()
        for inputs in [2] + [20] * 7:
            self.net.extend([nn.Linear(inputs, 20), nn.Tanh()])
        self.net.append(nn.Linear(20, 1))
        for layer in self.net[::2]:
            nn.init.xavier_normal_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        learnt: Tensor = self.net(proa.cat([x, 2 * t - 1], dim=1))
        return (t - 1) * proa.sin(math.pi * x) + t * (1 - x * x) * learnt


def residual(model: Solution, x: Tensor, t: Tensor) -> Tensor:
    x, t = x.detach().requires_grad_(), t.detach().requires_grad_()
    u: Tensor = model(x, t)
    u_x, u_t = grad(u.sum(), (x, t), create_graph=True)
    (u_xx,) = grad(u_x.sum(), x, create_graph=True)
    imbalance: Tensor = u_t + u * u_x - VISCOSITY * u_xx
    return imbalance


def train(model: Solution, adam_steps: int, lbfgs_steps: int) -> None:
    # A shock forms at x = 0. It needs more points, and its steep terms less weight.
    spread, t = 2 * proa.rand(POINTS, 1) - 1, proa.rand(POINTS, 1)
    x = spread * spread.abs()
    weight = x.abs() + 0.02

    parameters = list(model.parameters())
    adam = proa.optim.Adam(parameters, lr=5e-3)
    lbfgs = proa.optim.LBFGS(parameters, tolerance_change=0, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        model.zero_grad()
        loss = (weight * residual(model, x, t) ** 2).mean()
        loss.backward(inputs=parameters)
        return loss.detach()

    # Adam's whole step becomes one program. LBFGS branches on the loss, so it stays in Python.
    adam_step = proa.compile(lambda: adam.step(closure))
    compiled_closure = proa.compile(closure)

    with tqdm(desc="Adam ", total=adam_steps) as progress:
        for _ in range(adam_steps):
            progress.set_postfix(loss=f"{adam_step().item():.2e}", refresh=False)
            progress.update()
    with tqdm(desc="LBFGS", total=lbfgs_steps) as progress:
        for done in range(0, lbfgs_steps, 50):
            count = min(50, lbfgs_steps - done)
            lbfgs.param_groups[0].update(max_iter=count, max_eval=2 * count)
            progress.set_postfix(loss=f"{lbfgs.step(compiled_closure).item():.2e}", refresh=False)
            progress.update(count)
