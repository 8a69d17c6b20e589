"""Whole training runs follow PyTorch's, and go on from a checkpoint as if never stopped."""

from functools import cache

import numpy as np
import pytest
import torch

import proa
from benchmarks.models.training import TASKS, Trainer
from tests.pytorch_twins import MODES


def losses(framework, task, steps, wrap=lambda step: step):
    trainer = Trainer(framework, task)
    step = wrap(trainer.step)
    return [step(*trainer.tensors(task.batch(seed))).item() for seed in range(steps)]


@cache
def pytorch_losses(task, steps):
    return losses(torch, task, steps)


@pytest.mark.parametrize("steps", [3, pytest.param(20, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", TASKS)
def test_losses_follow_pytorch(name, steps):
    task = TASKS[name].exact(batch_size=2 if steps < 20 else 4)
    for wrap in (lambda step: step, lambda step: proa.compile(step, fullgraph=True)):
        ours = losses(proa, task, steps, wrap)
        np.testing.assert_allclose(ours, pytorch_losses(task, steps), rtol=0, atol=1e-6)


class Run:
    """Has every kind of state: weights, buffers, moments, a schedule and random numbers."""

    def __init__(self, mode):
        nn = proa.nn
        self.model = nn.Sequential(
            *(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(0.3)),
            *(nn.Flatten(), nn.Linear(4 * 4 * 4, 1)),
        )
        self.optimizer = proa.optim.AdamW(self.model.parameters(), lr=0.01)
        self.schedule = proa.optim.lr_scheduler.CosineAnnealingLR(self.optimizer, 8)
        self.parts = [self.model, self.optimizer, self.schedule]
        self.step = MODES[mode](self.descend)

    def descend(self, images):
        self.optimizer.zero_grad()
        loss = (self.model(images) - 1).square().mean()
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def train(self, steps):
        seen = []
        for _ in range(steps):
            seen.append(self.step(proa.randn(5, 2, 6, 6)).item())
            self.schedule.step()
        return seen, [value.tolist() for value in self.model.state_dict().values()]


@pytest.mark.parametrize("mode", MODES)
def test_a_resumed_run_continues_bit_for_bit(mode, tmp_path):
    proa.manual_seed(0)
    first = Run(mode)
    first.train(3)
    proa.save([[part.state_dict() for part in first.parts], proa.get_rng_state()], tmp_path / "run")
    expected = first.train(4)

    second = Run(mode)
    states, random = proa.load(tmp_path / "run")
    for part, state in zip(second.parts, states, strict=True):
        part.load_state_dict(state)
    proa.set_rng_state(random)
    assert second.train(4) == expected
