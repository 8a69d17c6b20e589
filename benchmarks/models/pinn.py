"""The physics-informed problems: their sizes, and the numbers that every system starts from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from benchmarks.results import Arrays

Array: TypeAlias = NDArray[Any]

BURGERS_VISCOSITY = 0.003
LEARNING_RATE = 1e-3
_BATCHES = 8


@dataclass(frozen=True)
class Problem:
    """A tanh network, whose loss is the mean squared residual of `equation`.

    A step gives the loss and its gradients. With boundary points it is a whole training step: new
    points, a boundary term weighted by the ratio of the two terms' gradient norms, and Adam.
    """

    equation: str
    widths: tuple[int, ...]
    points: int
    dtype: str = "float32"
    boundary_points: int = 0
    copies: int = 1  # of each point, which multiplies the work and leaves the results as they are

    def parameters(self) -> list[Array]:
        """Each layer's weight (outputs by inputs) and bias, then the equation's coefficients."""
        random = np.random.default_rng(0)
        arrays = []
        for inputs, outputs in pairwise(self.widths):
            arrays.append(random.normal(0, (2 / (inputs + outputs)) ** 0.5, (outputs, inputs)))
            arrays.append(random.normal(0, 0.1, outputs))
        if self.equation == "navier-stokes":
            arrays.append(np.array(0.01))
        return [array.astype(self.dtype) for array in arrays]

    def batches(self) -> list[Array]:
        """Drawn beforehand, since no two frameworks draw the same numbers."""
        shape = (_BATCHES if self.boundary_points else 1, self.points, self.widths[0])
        drawn = np.random.default_rng(1).uniform(-1, 1, shape).astype(self.dtype)
        return [np.tile(batch, (self.copies, 1)) for batch in drawn]

    def boundary(self) -> tuple[Array, Array]:
        """Points on y = 0, and the values wanted there."""
        x = np.linspace(-1, 1, self.boundary_points, dtype=self.dtype)[:, None]
        return np.hstack([x, np.zeros_like(x)]), -np.sin(np.pi * x)


def step_results(
    loss: Array,
    gradients: Sequence[Array],
    parameters: Sequence[Array],
    points_gradient: Array | None = None,
) -> Arrays:
    arrays = {"the loss": loss}
    for index, (parameter, gradient) in enumerate(zip(parameters, gradients, strict=True)):
        arrays |= {f"parameter {index}": parameter, f"gradient {index}": gradient}
    return arrays if points_gradient is None else arrays | {"the points' gradient": points_gradient}


_BURGERS = Problem("burgers", (2, *[20] * 8, 1), 10_000)

MAIN_PROBLEMS = {
    "burgers": _BURGERS,
    "burgers-wide": Problem("burgers", (2, *[64] * 4, 1), 4096),
    "plate": Problem("plate", (2, *[64] * 4, 1), 2048),
}
PROBLEMS = MAIN_PROBLEMS | {
    "navier-stokes": Problem("navier-stokes", (3, *[20] * 8, 2), 5000),
    "burgers-f64": replace(_BURGERS, dtype="float64"),
    "burgers-weighted": replace(_BURGERS, boundary_points=200),
}
