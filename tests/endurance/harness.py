"""What the endurance tests share."""

import functools
import os
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np

import proa
from proa import nn

ROOT = Path(__file__).parents[2]
MODES = ("eager", "compiled", "lazy")


def isolated(test):
    """Runs a test in a process of its own, where a crash, a hang or a signal harms no other."""

    @functools.wraps(test)
    def run(**arguments):
        module = ".".join(Path(test.__code__.co_filename).with_suffix("").relative_to(ROOT).parts)
        source = f"import {module}; {module}.{test.__name__}.__wrapped__(**{arguments!r})"
        done = subprocess.run(
            [sys.executable, "-X", "faulthandler", "-c", source],
            cwd=ROOT,
            env={**os.environ, "PROA_NUM_THREADS": "2", "PROA_VERIFY": ""},
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def drawn(*shape, seed=0):
    """Unlike Proa's own generator, this gives the same whatever other threads draw."""
    return proa.from_numpy(np.random.default_rng(seed).uniform(-1, 1, shape).astype("float32"))


def network(width=16, seed=0):
    net = nn.Sequential(nn.Linear(2, width), nn.Tanh(), nn.Linear(width, 1))
    with proa.no_grad():
        for parameter in net.parameters():
            parameter.copy_(drawn(*parameter.shape, seed=seed))
    return net


def slope_loss(net, points):
    points = points.detach().requires_grad_()
    (slope,) = proa.autograd.grad(net(points).sum(), points, create_graph=True)
    return (slope - 1).square().mean()


class Trainer:
    """Fits a network's slope with Adam, in one of the modes."""

    def __init__(self, mode, net=None):
        self.net = net = net or network()
        self.optimizer = optimizer = proa.optim.Adam(net.parameters(), lr=0.01)

        def step(points):
            optimizer.zero_grad()
            loss = slope_loss(net, points)
            loss.backward()
            optimizer.step()
            return loss.detach()

        self.step = proa.compile(step) if mode == "compiled" else step
        self.scope = proa.lazy.enabled if mode == "lazy" else nullcontext

    def train(self, batches):
        """Gives the last loss."""
        with self.scope():
            for points in batches:
                loss = self.step(points).item()
        return loss

    def weights(self):
        return np.concatenate([x.detach().numpy().ravel() for x in self.net.parameters()])
