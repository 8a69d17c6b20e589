"""Computing on all rows under a mask gives what computing on a slice of them does."""

import contextlib
import random

import numpy as np

import proa
from proa.ir import ops
from proa.transforms import simplify
from tests.transforms.programs import build, draw, op_types, run, run_eagerly

ROWS = 70


def random_detour(rng, whole, part, row):
    start, count = rng.choice([0, 3, ROWS - part.shape[0]]), part.shape[0]
    values = [ops.slice(whole, 0, start, start + count)]
    others = [part, row, ops.slice(whole, 0, 1, 1 + count), ops.slice(row, 0, 0, 1)]
    makers = [
        lambda a, b: ops.div(b, a),
        lambda a, b: ops.sub(a, b),
        lambda a, b: ops.where(ops.gt(a, b), a, ops.exp(b)),
        lambda a, b: ops.sum(a, (rng.randrange(a.ndim or 1),), rng.random() < 0.5),
        lambda a, b: ops.reshape(a, rng.choice([(-1,), (count, -1), (-1, count)])),
        lambda a, b: ops.slice(a, -1, 0, 1),
        lambda a, b: ops.cat([a, b], -1),
    ]
    while len(values) < 4:
        with contextlib.suppress(proa.ShapeError, IndexError):
            values.append(rng.choice(makers)(values[-1], rng.choice(values + others)))
    result = ops.add(values[-1], ops.zeros((count, 1), proa.float64))
    base = ops.full((ROWS, *result.shape[1:]), 7, result.dtype)
    return ops.slice_scatter(base, result, 0, start)


def test_random_detours(full):
    count, masked = 2000 if full else 150, 0
    for seed in range(count):
        rng = random.Random(seed)
        size = rng.choice([2, 3])
        shapes = (ROWS, size), (size, size), (size,)
        try:
            program = build(lambda *inputs, rng=rng: random_detour(rng, *inputs), *shapes)
        except proa.ShapeError:
            continue
        inputs = draw(program, seed)
        np.testing.assert_array_equal(run(program, *inputs), run_eagerly(program, *inputs))
        masked += "iota" in op_types(simplify(program))
    assert masked > count / 5
