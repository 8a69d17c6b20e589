"""Single ops at sizes where the arithmetic or the memory traffic is all that matters."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.report import Target
from benchmarks.results import Arrays, Results
from benchmarks.suite import Case, Suite, System

_BACKWARD = "-backward"

# A function of `nn.functional` and of tensors, and those tensors' shapes.
_KERNELS: dict[str, tuple[Callable[..., Any], list[tuple[int, ...]]]] = {
    "matmul-square": (lambda F, a, b: a @ b, [(512, 512), (512, 512)]),
    "matmul-tall": (lambda F, a, b: a @ b, [(4096, 64), (64, 64)]),
    "conv": (lambda F, x, w: F.conv2d(x, w, padding=1), [(8, 64, 56, 56), (64, 64, 3, 3)]),
    "depthwise": (
        lambda F, x, w: F.conv2d(x, w, padding=1, groups=128),
        [(8, 128, 56, 56), (128, 1, 3, 3)],
    ),
    "transposed-conv": (
        lambda F, x, w: F.conv_transpose2d(x, w, stride=2, padding=1),
        [(16, 128, 16, 16), (128, 64, 4, 4)],
    ),
    "log-softmax": (lambda F, x: F.log_softmax(x, -1), [(256, 32000)]),
    "layer-norm": (lambda F, x, w, b: F.layer_norm(x, (768,), w, b), [(4096, 768), (768,), (768,)]),
    "batch-norm": (
        lambda F, x, w, b: F.batch_norm(x, None, None, w, b, training=True),
        [(32, 64, 32, 32), (64,), (64,)],
    ),
    "max-pool": (lambda F, x: F.max_pool2d(x, 3, 2, 1), [(8, 64, 112, 112)]),
    "attention": (
        lambda F, q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        [(2, 4, 1024, 64)] * 3,
    ),
}
_ROWS = [name + direction for name in _KERNELS for direction in ("", _BACKWARD)]


def _build(module: str, row: str) -> Case:
    framework = import_module(module)
    function, shapes = _KERNELS[row.removesuffix(_BACKWARD)]
    random = np.random.default_rng(0)

    def draw(shape: tuple[int, ...]) -> Any:
        return framework.from_numpy(random.standard_normal(shape, np.float32))

    def observe(tensors: list[Any]) -> Arrays:
        return {f"result {i}": tensor.detach().numpy() for i, tensor in enumerate(tensors)}

    inputs = [draw(shape).requires_grad_(row.endswith(_BACKWARD)) for shape in shapes]
    forward = partial(function, framework.nn.functional, *inputs)
    if not row.endswith(_BACKWARD):
        return Case(lambda: [forward()], observe)
    output = forward()
    upstream = draw(tuple(output.shape))
    grad = framework.autograd.grad
    return Case(lambda: grad(output, inputs, upstream, retain_graph=True), observe)


def _targets(results: Results) -> list[Target]:
    speedups = [results[row].ratio("pytorch", "proa") for row in _ROWS]
    return [Target("speed-up over PyTorch, worst row", speedups, min, at_least=0.7)]


SUITE = Suite(
    name="kernels",
    title="Kernels, eager (a backward row gives the gradient of every operand)",
    rows=_ROWS,
    systems=[System("proa", partial(_build, "proa")), System("pytorch", partial(_build, "torch"))],
    peers=["pytorch"],
    targets=_targets,
)
