"""Burgers' equation by LBFGS, as PyTorch's users write it. Its argument is the number of calls.

Its closure counts its calls, keeps the losses and prints, so no compiler can capture it whole.
"""

import sys
from itertools import pairwise

import numpy as np


class Burgers:
    """`torch` is PyTorch, or a module that is spelled like it."""

    def __init__(self, torch, points=10_000, width=20, depth=8):
        self.torch = torch
        random = np.random.default_rng(0)
        sizes = [2, *[width] * depth, 1]
        layers = []
        for fan_in, fan_out in pairwise(sizes):
            layer = torch.nn.Linear(fan_in, fan_out)
            spread = np.sqrt(2 / (fan_in + fan_out))
            layer.weight.data = self.tensor(random.normal(0, spread, (fan_out, fan_in)))
            layer.bias.data.zero_()
            layers += [layer, torch.nn.Tanh()]
        self.net = torch.nn.Sequential(*layers[:-1])

        self.x = self.tensor(random.uniform(-1, 1, (points, 1))).requires_grad_()
        self.t = self.tensor(random.uniform(0, 1, (points, 1))).requires_grad_()
        x = np.concatenate([random.uniform(-1, 1, 50), random.choice([-1.0, 1.0], 50)])
        t = np.concatenate([np.zeros(50), random.uniform(0, 1, 50)])
        self.edge = self.tensor(np.stack([x, t], 1))
        self.edge_values = self.tensor(-np.sin(np.pi * x)[:, None])

        self.optimizer = torch.optim.LBFGS(
            self.net.parameters(),
            history_size=50,
            tolerance_grad=0,
            tolerance_change=0,
            line_search_fn="strong_wolfe",
        )
        self.calls = 0
        self.losses = []

    def tensor(self, array):
        return self.torch.tensor(array, dtype=self.torch.float32)

    def derivative(self, y, x):
        return self.torch.autograd.grad(y, x, self.torch.ones_like(y), create_graph=True)[0]

    def loss(self):
        u = self.net(self.torch.cat([self.x, self.t], 1))
        u_t, u_x = self.derivative(u, self.t), self.derivative(u, self.x)
        residual = u_t + u * u_x - 0.01 / np.pi * self.derivative(u_x, self.x)
        return ((self.net(self.edge) - self.edge_values) ** 2).mean() + (residual**2).mean()

    def clean_closure(self):
        self.optimizer.zero_grad()
        loss = self.loss()
        loss.backward()
        return loss

    def closure(self):
        loss = self.clean_closure()
        self.calls += 1
        self.losses.append(loss.item())
        if self.calls % 100 == 0:
            print(f"call {self.calls}: loss {loss.item():.3e}")
        return loss


if __name__ == "__main__":
    import torch

    problem = Burgers(torch)
    while problem.calls < int(sys.argv[1]):
        problem.optimizer.step(problem.closure)
    print(problem.calls, problem.losses[0], problem.losses[-1])
