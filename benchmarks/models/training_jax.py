"""The main training steps in JAX, with channels last, under `jit` and with donated state."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import proa
from benchmarks.models.networks import HEADS
from benchmarks.models.training import LEARNING_RATE, Batch, Task, network

Weights: TypeAlias = dict[str, Array]

_EPS = 1e-5
_LAYOUT = ("NHWC", "HWIO", "NHWC")


def _linear(w: Weights, name: str, x: Array) -> Array:
    return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]


def _normalized(w: Weights, name: str, x: Array, axes: int | tuple[int, ...]) -> Array:
    deviations = x - x.mean(axes, keepdims=True)
    scale = lax.rsqrt((deviations**2).mean(axes, keepdims=True) + _EPS)
    return deviations * scale * w[f"{name}.weight"] + w[f"{name}.bias"]


def _cross_entropy(logits: Array, labels: Array) -> Array:
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], -1).mean()


def mlp(w: Weights, x: Array, labels: Array) -> Array:
    for name in ("0", "2"):
        x = jax.nn.relu(_linear(w, name, x))
    return _cross_entropy(_linear(w, "4", x), labels)


def convnet(w: Weights, x: Array, labels: Array) -> Array:
    for i in (0, 4, 8):
        kernel = w[f"{i}.weight"].transpose(2, 3, 1, 0)
        x = lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=_LAYOUT)
        x = jax.nn.relu(_normalized(w, str(i + 1), x + w[f"{i}.bias"], (0, 1, 2)))
        x = lax.reduce_window(x, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    return _cross_entropy(_linear(w, "13", x.transpose(0, 3, 1, 2).reshape(len(x), -1)), labels)


def generator(w: Weights, x: Array, images: Array) -> Array:
    for i in (0, 3, 6, 9):
        kernel = w[f"{i}.weight"].transpose(2, 3, 1, 0)
        strides, padding = ((2, 2), "SAME") if i else ((1, 1), "VALID")
        x = lax.conv_transpose(x, kernel, strides, padding, None, _LAYOUT, transpose_kernel=True)
        if i < 9:
            x = jax.nn.relu(_normalized(w, str(i + 1), x, (0, 1, 2)))
    return ((jnp.tanh(x) - images) ** 2).mean()


def gpt(w: Weights, tokens: Array, following: Array) -> Array:
    x = w["tokens.weight"][tokens] + w["places.weight"]
    for block in sorted({name.rsplit(".", 2)[0] for name in w if name.startswith("blocks.")}):
        parts = jnp.split(
            _linear(w, f"{block}.qkv", _normalized(w, f"{block}.norm1", x, -1)), 3, -1
        )
        q, k, v = (part.reshape(*tokens.shape, HEADS, -1) for part in parts)
        heads = jax.nn.dot_product_attention(q, k, v, is_causal=True)
        x += _linear(w, f"{block}.mix", heads.reshape(x.shape))
        wide = _linear(w, f"{block}.up", _normalized(w, f"{block}.norm2", x, -1))
        x += _linear(w, f"{block}.down", jax.nn.gelu(wide, approximate=False))
    return _cross_entropy(_linear(w, "head", _normalized(w, "norm", x, -1)), following)


def _adam_step(loss: Callable[..., Array], state: Any, batch: list[Array]) -> tuple[Any, Array]:
    weights, means, squares, count = state
    value, grads = jax.value_and_grad(loss)(weights, *batch)
    count += 1
    means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, grads)
    squares = jax.tree.map(lambda s, g: 0.999 * s + 0.001 * g * g, squares, grads)
    rate, scale = LEARNING_RATE / (1 - 0.9**count), lax.rsqrt(1 - 0.999**count)
    weights = jax.tree.map(
        lambda w, m, s: w - rate * m / (jnp.sqrt(s) * scale + 1e-8), weights, means, squares
    )
    return (weights, means, squares, count), value


class Trainer:
    """Batch norm's running statistics are left out, which spares JAX a little work."""

    def __init__(self, task: Task) -> None:
        parameters = network(proa, task.name).named_parameters()
        weights = {name: jnp.array(p.detach().numpy()) for name, p in parameters}
        zeros = [jax.tree.map(jnp.zeros_like, weights) for _ in range(2)]
        self._state = (weights, *zeros, jnp.zeros((), jnp.float32))
        loss = {f.__name__: f for f in (mlp, convnet, generator, gpt)}[task.name]
        self._step = jax.jit(partial(_adam_step, loss), donate_argnums=0)

    def tensors(self, batch: Batch) -> list[Array]:
        return [jnp.array(a.transpose(0, 2, 3, 1) if a.ndim == 4 else a) for a in batch]

    def step(self, *batch: Array) -> Array:
        self._state, loss = jax.block_until_ready(self._step(self._state, batch))
        return loss
