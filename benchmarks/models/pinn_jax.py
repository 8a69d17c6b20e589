"""The physics-informed steps in JAX, with the derivatives by coordinates taken in a given mode."""

# mypy: allow-untyped-calls

from __future__ import annotations

from collections.abc import Callable
from itertools import cycle
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.models.pinn import BURGERS_VISCOSITY, LEARNING_RATE, Problem, step_results
from benchmarks.results import Arrays
from benchmarks.suite import Case

Parameters: TypeAlias = list[jax.Array]
Field: TypeAlias = Callable[[jax.Array], jax.Array]  # from one point to a number
# A field's derivative by the coordinates named, in order. XLA merges what the terms share.
Mode: TypeAlias = Callable[[Field, str], Field]

_AXES = "xyt"
_BETAS, _EPSILON = (0.9, 0.999), 1e-8


def reverse(field: Field, axes: str) -> Field:
    if not axes:
        return field
    return reverse(lambda point: jax.grad(field)(point)[_AXES.index(axes[0])], axes[1:])


def forward(field: Field, axes: str) -> Field:
    """Nested `jvp`: neither `jacfwd` nor forward over reverse, as in `hessian`, is faster."""

    def derivative(point: jax.Array) -> Any:
        direction = np.eye(len(point), dtype=point.dtype)[_AXES.index(axes[0])]
        return jax.jvp(field, (point,), (direction,))[1]

    return forward(derivative, axes[1:]) if axes else field


def _net(parameters: Parameters, x: jax.Array) -> jax.Array:
    *hidden, last = zip(parameters[::2], parameters[1::2], strict=False)
    for weight, bias in hidden:
        x = jnp.tanh(x @ weight + bias)
    return x @ last[0] + last[1]


def _squared_residual(equation: str, mode: Mode, parameters: Parameters, point: jax.Array) -> Any:
    def d(axes: str, output: int = 0) -> jax.Array:
        return mode(lambda point: _net(parameters, point)[output], axes)(point)

    if equation == "burgers":
        return (d("y") + d("") * d("x") - BURGERS_VISCOSITY * d("xx")) ** 2
    if equation == "plate":
        return (d("xxxx") + 2 * d("xxyy") + d("yyyy") - 1) ** 2
    u, v, viscosity = d("y"), -d("x"), parameters[-1]
    along_x = d("yt") + u * d("xy") + v * d("yy") - viscosity * (d("xxy") + d("yyy"))
    along_y = -(d("xt") + u * d("xx") + v * d("xy") - viscosity * (d("xxx") + d("xyy")))
    return (along_x + d("x", output=1)) ** 2 + (along_y + d("y", output=1)) ** 2


def case(problem: Problem, mode: Mode) -> Case:
    jax.config.update("jax_enable_x64", problem.dtype == "float64")
    # Weights are inputs by outputs, as JAX's libraries keep them.
    parameters = [jnp.asarray(array.T) for array in problem.parameters()]
    batches = [jnp.asarray(batch) for batch in problem.batches()]

    def loss(parameters: Parameters, points: jax.Array) -> Any:
        at = jax.vmap(lambda point: _squared_residual(problem.equation, mode, parameters, point))
        return at(points).mean()

    if problem.boundary_points:
        return _training_case(problem, loss, parameters, batches)
    step = jax.jit(jax.value_and_grad(loss))
    return Case(
        lambda: jax.block_until_ready(step(parameters, batches[0])),
        lambda returned: _observe(returned[0], returned[1], parameters),
    )


def _training_case(
    problem: Problem, loss: Callable[..., Any], parameters: Parameters, batches: list[jax.Array]
) -> Case:
    boundary, boundary_values = map(jnp.asarray, problem.boundary())

    def boundary_loss(parameters: Parameters) -> jax.Array:
        return ((_net(parameters, boundary) - boundary_values) ** 2).mean()

    def norm(gradients: Parameters) -> jax.Array:
        return jnp.sqrt(sum((gradient**2).sum() for gradient in gradients))

    @jax.jit
    def step(state: Any, points: jax.Array) -> Any:
        # The total's gradient is a sum of the two at hand, so JAX is spared a third backward pass.
        interior, (inner, points_gradient) = jax.value_and_grad(loss, (0, 1))(state[0], points)
        edge, outer = jax.value_and_grad(boundary_loss)(state[0])
        weight = norm(inner) / norm(outer)
        gradients = [a + weight * b for a, b in zip(inner, outer, strict=True)]
        state = _adam(gradients, *state)
        return state, (interior + weight * edge, gradients, state[0], points_gradient)

    zeros = [jnp.asarray(np.zeros(parameter.shape, parameter.dtype)) for parameter in parameters]
    state = (parameters, zeros, zeros, jnp.asarray(np.zeros((), problem.dtype)))
    upcoming = cycle(batches)

    def run() -> Any:
        nonlocal state
        state, returned = jax.block_until_ready(step(state, next(upcoming)))
        return returned

    return Case(run, lambda returned: _observe(*returned))


def _adam(
    gradients: Parameters, parameters: Parameters, means: Any, squares: Any, count: jax.Array
) -> Any:
    (beta1, beta2), count = _BETAS, count + 1
    means = jax.tree.map(lambda m, g: beta1 * m + (1 - beta1) * g, means, gradients)
    squares = jax.tree.map(lambda s, g: beta2 * s + (1 - beta2) * g * g, squares, gradients)

    def updated(parameter: jax.Array, mean: jax.Array, square: jax.Array) -> jax.Array:
        scale = jnp.sqrt(square / (1 - beta2**count)) + _EPSILON
        return parameter - LEARNING_RATE * mean / (1 - beta1**count) / scale

    return jax.tree.map(updated, parameters, means, squares), means, squares, count


def _observe(
    loss: jax.Array, gradients: Parameters, parameters: Parameters, points_gradient: Any = None
) -> Arrays:
    return step_results(
        np.asarray(loss),
        [np.asarray(gradient).T for gradient in gradients],
        [np.asarray(parameter).T for parameter in parameters],
        None if points_gradient is None else np.asarray(points_gradient),
    )
