"""The physics-informed steps as a PyTorch user writes them. `framework` is `torch` or `proa`."""

from __future__ import annotations

from collections.abc import Callable
from itertools import cycle, pairwise
from typing import Any, TypeAlias

import numpy as np

from benchmarks.models.pinn import BURGERS_VISCOSITY, LEARNING_RATE, Array, Problem, step_results
from benchmarks.results import Arrays
from benchmarks.suite import Case

Tensor: TypeAlias = Any
Step: TypeAlias = Callable[[Tensor], Any]


class Model:
    def __init__(self, framework: Any, problem: Problem) -> None:
        self.framework = framework
        self.problem = problem
        nn = framework.nn
        self.parameters = [nn.Parameter(framework.from_numpy(a)) for a in problem.parameters()]
        layers, remaining = [], iter(self.parameters)
        for inputs, outputs in pairwise(problem.widths):
            linear = nn.Linear(inputs, outputs)
            linear.weight, linear.bias = next(remaining), next(remaining)
            layers += [linear, nn.Tanh()]
        self.net = nn.Sequential(*layers[:-1])
        self.viscosity = next(remaining, None)
        self.loss = getattr(self, problem.equation.replace("-", "_"))
        if problem.boundary_points:
            self.boundary, self.boundary_values = map(framework.from_numpy, problem.boundary())
            self.optimizer = framework.optim.Adam(self.parameters, lr=LEARNING_RATE)

    def partials(self, u: Tensor, points: Tensor) -> list[Tensor]:
        """The derivative of a column by each coordinate."""
        ones = self.framework.ones_like(u)
        (gradient,) = self.framework.autograd.grad(u, points, ones, create_graph=True)
        return [gradient[:, i : i + 1] for i in range(points.shape[1])]

    def burgers(self, points: Tensor) -> Tensor:
        u = self.net(points)
        u_x, u_y = self.partials(u, points)
        u_xx, _ = self.partials(u_x, points)
        return ((u_y + u * u_x - BURGERS_VISCOSITY * u_xx) ** 2).mean()

    def plate(self, points: Tensor) -> Tensor:
        u_x, u_y = self.partials(self.net(points), points)
        u_xx, _ = self.partials(u_x, points)
        _, u_yy = self.partials(u_y, points)
        u_xxx, u_xxy = self.partials(u_xx, points)
        _, u_yyy = self.partials(u_yy, points)
        u_xxxx, _ = self.partials(u_xxx, points)
        _, u_xxyy = self.partials(u_xxy, points)
        _, u_yyyy = self.partials(u_yyy, points)
        return ((u_xxxx + 2 * u_xxyy + u_yyyy - 1) ** 2).mean()

    def navier_stokes(self, points: Tensor) -> Tensor:
        outputs = self.net(points)
        psi_x, psi_y, _ = self.partials(outputs[:, 0:1], points)
        p_x, p_y, _ = self.partials(outputs[:, 1:2], points)
        u, v = psi_y, -psi_x

        def momentum(w: Tensor, pressure_slope: Tensor) -> Tensor:
            w_x, w_y, w_t = self.partials(w, points)
            laplacian = self.partials(w_x, points)[0] + self.partials(w_y, points)[1]
            return w_t + u * w_x + v * w_y + pressure_slope - self.viscosity * laplacian

        return (momentum(u, p_x) ** 2).mean() + (momentum(v, p_y) ** 2).mean()

    def gradient_step(self, points: Tensor) -> tuple[Tensor, tuple[Tensor | None, ...]]:
        loss = self.loss(points)
        # A residual made only of derivatives does not depend on the last bias.
        gradients = self.framework.autograd.grad(loss, self.parameters, allow_unused=True)
        return loss.detach(), gradients

    def training_step(self, points: Tensor) -> Tensor:
        self.optimizer.zero_grad()
        interior = self.loss(points)
        boundary = ((self.net(self.boundary) - self.boundary_values) ** 2).mean()
        loss = interior + self.gradient_norm(interior) / self.gradient_norm(boundary) * boundary
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def gradient_norm(self, loss: Tensor) -> Tensor:
        grad = self.framework.autograd.grad
        gradients = grad(loss, self.parameters, retain_graph=True, allow_unused=True)
        return self.framework.sqrt(sum((g**2).sum() for g in gradients if g is not None))

    @property
    def step(self) -> Step:
        return self.training_step if self.problem.boundary_points else self.gradient_step

    def case(self, step: Step) -> Case:
        """Feeds `step`, which is `self.step` or a compiled form of it."""
        batches = cycle(self.problem.batches())

        def run() -> tuple[Tensor, Any]:
            points = self.framework.from_numpy(next(batches)).requires_grad_()
            return points, step(points)

        return Case(run, lambda returned: self.observe(*returned))

    def observe(self, points: Tensor, returned: Any) -> Arrays:
        trains = self.problem.boundary_points
        loss, gradients = (returned, [p.grad for p in self.parameters]) if trains else returned
        parameters = [_array(parameter) for parameter in self.parameters]
        gradients = [
            np.zeros_like(parameter) if gradient is None else _array(gradient)
            for parameter, gradient in zip(parameters, gradients, strict=True)
        ]
        points_gradient = None if points.grad is None else _array(points.grad)
        return step_results(_array(loss), gradients, parameters, points_gradient)


def _array(tensor: Tensor) -> Array:
    return np.asarray(tensor.detach().cpu().numpy())
