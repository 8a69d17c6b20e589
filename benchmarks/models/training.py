"""Training steps: forward, backward and Adam, from weights and batches that NumPy draws."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod, sqrt
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from benchmarks.models import networks
from benchmarks.models.networks import CONTEXT, VOCABULARY

Tensor: TypeAlias = Any
Batch: TypeAlias = tuple[NDArray[Any], ...]

LEARNING_RATE = 1e-3


@dataclass(frozen=True)
class Draw:
    """One example's part of a batch: normal floats, or integers below `classes`."""

    shape: tuple[int, ...]
    classes: int | None = None


@dataclass(frozen=True)
class Task:
    name: str
    batch_size: int
    draws: tuple[Draw, ...]
    loss: str  # a function of `nn.functional`
    dtype: str = "float32"

    def batch(self, seed: int) -> Batch:
        random = np.random.default_rng(seed)
        return tuple(
            random.integers(draw.classes, size=(self.batch_size, *draw.shape))
            if draw.classes
            else random.normal(size=(self.batch_size, *draw.shape)).astype(self.dtype)
            for draw in self.draws
        )

    def exact(self, batch_size: int) -> Task:
        return replace(self, batch_size=batch_size, dtype="float64")


_IMAGE, _NOISE, _LABEL = Draw((3, 32, 32)), Draw((64, 1, 1)), Draw((), 10)
_TEXT = Draw((CONTEXT,), VOCABULARY)
_ALL = [
    Task("mlp", 128, (Draw((784,)), _LABEL), "nll_loss"),
    Task("convnet", 64, (_IMAGE, _LABEL), "cross_entropy"),
    Task("generator", 32, (_NOISE, _IMAGE), "mse_loss"),
    Task("gpt", 12, (_TEXT, _TEXT), "cross_entropy"),
    Task("unet", 16, (_IMAGE, Draw((1, 32, 32))), "smooth_l1_loss"),
    Task("lstm", 32, (_TEXT, _TEXT), "cross_entropy"),
    Task("gan", 16, (_NOISE, _IMAGE, Draw((1, 1, 1))), "softplus"),
]
TASKS = {task.name: task for task in _ALL}
MAIN_TASKS = ("mlp", "convnet", "generator", "gpt")


def network(framework: Any, name: str, dtype: str = "float32") -> Any:
    """The same weights in any framework. Those that start as ones or zeros stay so."""
    model = getattr(networks, name)(framework).to(getattr(framework, dtype))
    random = np.random.default_rng(0)
    for parameter in model.parameters():
        array = parameter.detach().numpy()
        if not np.isin(array, (0, 1)).all():
            array[...] = random.uniform(-1, 1, array.shape) / sqrt(prod(array.shape[1:]) or 1)
            array *= 0.1 if array.ndim == 1 else 1
    return model


class Trainer:
    """`wrap` is applied to each network; `options` go to Adam."""

    def __init__(
        self, framework: Any, task: Task, wrap: Callable[[Any], Any] = lambda x: x, **options: Any
    ) -> None:
        self.framework = framework
        self.criterion = getattr(framework.nn.functional, task.loss)
        names = ["generator", "critic"] if task.name == "gan" else [task.name]
        self.networks = [wrap(network(framework, name, task.dtype)) for name in names]
        self.optimizers = [
            framework.optim.Adam(net.parameters(), LEARNING_RATE, **options)
            for net in self.networks
        ]
        self.step = self.adversarial_step if task.name == "gan" else self.supervised_step

    def tensors(self, batch: Batch) -> list[Tensor]:
        return [self.framework.from_numpy(array) for array in batch]

    def supervised_step(self, inputs: Tensor, targets: Tensor) -> Tensor:
        outputs = self.networks[0](inputs)
        if outputs.ndim == 3:
            outputs, targets = outputs.flatten(0, 1), targets.flatten()
        return _descend(self.optimizers[0], self.criterion(outputs, targets))

    def adversarial_step(self, noise: Tensor, real: Tensor, mixing: Tensor) -> Tensor:
        """The critic's step, with a gradient penalty, and then the generator's."""
        generator, critic = self.networks
        fake = generator(noise)
        between = (real + mixing.sigmoid() * (fake.detach() - real)).requires_grad_()
        (slope,) = self.framework.autograd.grad(critic(between).sum(), between, create_graph=True)
        penalty = ((slope.flatten(1).norm(dim=1) - 1) ** 2).mean()
        contest = self.criterion(critic(fake.detach())) + self.criterion(-critic(real))
        first = _descend(self.optimizers[1], contest.mean() + 10 * penalty)
        return first + _descend(self.optimizers[0], self.criterion(-critic(fake)).mean())


def _descend(optimizer: Any, loss: Tensor) -> Tensor:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.detach()
