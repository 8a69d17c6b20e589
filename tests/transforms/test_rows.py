"""Forward mode must notice when rows interact, even where equal sizes hide it from the shapes."""

import contextlib
import math
import random

import proa
from proa.ir import ops
from proa.transforms._forward import choosing
from tests.transforms.programs import assert_agrees_with_eager, build, grad, grads

SHAPES = [(3,), (3, 3), (3, 1), (1, 3), (3, 3, 3), (3, 1, 3), ()]


def random_op(rng, a, b):
    dim = rng.randrange(max(a.ndim, 1))

    def index(into):
        places = ops.reshape(ops.iota(math.prod(a.shape)), a.shape)
        return ops.remainder(ops.floor_divide(places, 2), into.shape[dim])

    makers = [
        lambda: ops.sin(a),
        lambda: rng.choice([ops.add, ops.mul, ops.matmul, ops.matmul])(*rng.sample([a, b], 2)),
        lambda: rng.choice([ops.add, ops.mul, ops.matmul, ops.matmul])(*rng.sample([a, b], 2)),
        lambda: ops.sum(a, (dim,), rng.random() < 0.5),
        lambda: ops.unsqueeze(a, rng.randint(0, a.ndim)),
        lambda: ops.expand(a, rng.choice(SHAPES)),
        lambda: ops.reshape(a, rng.choice([(-1,), (3, -1), (-1, 3), (3, 3, -1)])),
        lambda: ops.permute(a, tuple(rng.sample(range(a.ndim), a.ndim))),
        lambda: ops.slice(a, dim, -rng.randint(1, 3), 9),
        lambda: ops.cat([a, b], dim),
        lambda: ops.slice_scatter(a, ops.slice(b, dim, 0, 1), dim, 1),
        lambda: ops.gather(a, dim, index(a)),
        lambda: ops.scatter_add(b, dim, index(b), a),
    ]
    return rng.choice(makers)()


def test_random_rearrangements(full):
    count, forward = 3000 if full else 120, 0
    for seed in range(count):
        rng = random.Random(seed)

        def function(x, t, *constants, rng=rng):
            values = [t, ops.tanh(x) if rng.random() < 0.5 else x]
            while len(values) < 6:
                with contextlib.suppress(proa.ShapeError, IndexError):
                    other = rng.choice(rng.choice([values, constants]))
                    values.append(random_op(rng, values[-1], other))
            by = [rng.choice([x, x, x, t]) for _ in range(2)]
            first = grad(values[-1], by[0], ops.cos(values[-1]) if rng.random() < 0.5 else None)
            second = grad(first, by[1])
            return first, second, *grads(ops.square(second), constants)

        program = build(function, rng.choice(SHAPES[:3]), rng.choice(SHAPES[:3]), *SHAPES)
        with choosing("forward") as choices:
            assert_agrees_with_eager(program)
        forward += choices[1].mode == "forward"
    assert count / 3 < forward < count
