"""Ops on transposed and broadcast values, which the printer never lays out unless it must."""

import math
import random

import numpy as np
import pytest

import proa
from proa.ir import ops
from tests.compiler.harness import grad
from tests.xla.harness import check, draw, load, module_of

SEEDS = [0, *[pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 4)]]


def view_of(pool, shape, choose):
    """Of that shape, transposed at random, and repeated along some axes."""
    order = choose.sample(range(len(shape)), len(shape))
    own = tuple(shape[axis] if choose.random() < 0.75 else 1 for axis in order)
    start = choose.randrange(100)
    part = ops.reshape(ops.slice(pool, 0, start, start + math.prod(own)), own)
    return ops.expand(ops.permute(part, tuple(map(order.index, range(len(shape))))), shape)


def random_op(pool, x, choose):
    dim = choose.randrange(x.ndim)
    size = x.shape[dim]

    def like(length=size, smaller=False):
        sizes = [choose.randint(1, n) if smaller else n for n in x.shape]
        return (*sizes[:dim], length, *sizes[dim + 1 :])

    def index(shape):
        return view_of(ops.remainder(ops.cast(ops.mul(pool, 99), proa.int64), size), shape, choose)

    def regrouped():
        sizes = list(x.shape)
        if dim and choose.random() < 0.7:
            sizes[dim - 1 : dim + 1] = choose.choice([(1, -1), (-1, 1), (size, -1)])
        return ops.reshape(x, tuple(sizes))

    part, count = like(choose.randint(1, 4), smaller=True), choose.randint(1, (size + 1) // 2)
    other = (*x.shape[: choose.choice([0, x.ndim - 2])], x.shape[-1], choose.randint(1, 3))
    return choose.choice(
        [
            regrouped,
            lambda: ops.permute(x, tuple(choose.sample(range(x.ndim), x.ndim))),
            lambda: ops.slice(x, dim, choose.randrange(size), size, choose.randint(1, 2)),
            lambda: ops.mul(x, view_of(pool, x.shape, choose)),
            lambda: ops.sum(x, (dim,), True),
            lambda: ops.cast(ops.argmax(x, dim, True), x.dtype),
            lambda: ops.cast(ops.ranked(x, dim, True, 0, size), x.dtype),
            lambda: ops.cat([x, view_of(pool, like(1), choose)], dim),
            lambda: ops.matmul(x, view_of(pool, other, choose)),
            lambda: ops.gather(x, dim, index(part)),
            lambda: ops.scatter_add(x, dim, index(part), view_of(pool, part, choose)),
            lambda: ops.scatter(x, dim, index(part), view_of(pool, part, choose)),
            lambda: ops.slice_scatter(
                x, view_of(pool, like(count), choose), dim, 0, choose.randint(1, 2)
            ),
            lambda: ops.linear_scan(ops.slice(x, dim, 1, size), x, dim, choose.random() < 0.5),
        ]
    )()


@pytest.mark.parametrize("seed", SEEDS)
def test_random_ops_on_random_views(seed):
    def function(pool):
        choose, results = random.Random(seed), []
        for _ in range(20):
            shape = tuple(choose.randint(1, 4) for _ in range(choose.randint(2, 4)))
            x = view_of(pool, shape, choose)
            results.append(random_op(pool, random_op(pool, x, choose), choose))
        return results

    # Small integers, so that every sum is exact and ties are the same on both sides.
    check(function, np.round(draw(600, dtype=np.float64) * 2), tolerance=1e-15)


@pytest.mark.parametrize("seed", SEEDS)
def test_convolutions_and_their_adjoints(seed):
    def function(pool):
        choose, results = random.Random(seed), []
        for rank, transposed in [(2, False), (2, True), (choose.choice([2, 3]), seed % 2)]:
            groups, inputs, outputs = (choose.randint(1, 3) for _ in range(3))
            kernel, stride, dilation = (
                tuple(choose.randint(1, n) for _ in range(rank)) for n in (4, 3, 2)
            )
            padding = tuple(choose.randint(-1, 2) for _ in range(2 * rank))
            plane = tuple(
                choose.randint(5, 6) if transposed else choose.randint(9, 10) for _ in range(rank)
            )
            letters, last = "DHW"[-rank:], choose.random() < 0.5
            shape = (2, *plane, groups * inputs) if last else (2, groups * inputs, *plane)
            channels = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
            x, weight, bias = (
                ops.clone(view_of(pool, sizes, choose))
                for sizes in (shape, (*channels, *kernel), (groups * outputs,))
            )
            convolve = getattr(ops, f"conv{'_transpose' * transposed}{rank}d")
            layout = f"N{letters}C" if last else f"NC{letters}"
            y = convolve(x, weight, bias, stride, padding, dilation, groups, layout)
            results += [y, *grad(ops.square(y), [x, weight])]
        return results

    check(function, draw(20000), tolerance=1e-5)


@pytest.mark.parametrize("seed", SEEDS)
def test_pooling_and_its_gradients(seed):
    def function(pool):
        choose, results = random.Random(seed), []
        for rank in (1, 2, choose.choice([2, 3])):
            kernel, stride, dilation = (
                tuple(choose.randint(1, n) for _ in range(rank)) for n in (3, 3, 2)
            )
            padding = tuple(choose.randrange(size) for size in kernel * 2)
            sliding = kernel, stride, padding, dilation, choose.random() < 0.5
            x = ops.clone(
                view_of(pool, (2, 3, *[choose.randint(5, 8) for _ in range(rank)]), choose)
            )
            counts = tuple(choose.choice([1, 2, size]) for size in x.shape[2:])
            pooled = [
                ops.max_pool(x, *sliding),
                ops.avg_pool(x, *sliding, choose.random() < 0.5, choose.choice([0, 0, 5])),
                ops.adaptive_avg_pool(x, counts),
            ]
            results += [*pooled, *[grad(ops.square(y), [x])[0] for y in pooled]]
        return results

    check(function, np.round(draw(4000) * 2), tolerance=1e-6)


def test_images_keep_their_channels_last_between_convolutions():
    def function(x, weight, scale):
        for _ in range(3):
            y, _, _ = ops.batch_norm(
                ops.conv2d(x, weight, scale, (1, 1), (1, 1, 1, 1)), scale, scale
            )
            x = ops.max_pool(ops.add(ops.relu(y), x), (2, 2), (2, 2), (0, 0, 0, 0), (1, 1))
        return ops.sum(x)

    text = module_of(load(function, draw(2, 4, 16, 16), draw(4, 4, 3, 3), draw(4))).text
    assert text.count("stablehlo.transpose") == 2  # the input and the weight
    assert text.count("HIGHEST") == 2 * text.count("stablehlo.convolution")
