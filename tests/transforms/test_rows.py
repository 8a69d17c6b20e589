"""Forward mode must notice when rows interact, even where equal sizes hide it from the shapes."""

import contextlib
import math
import random

import proa
from proa.ir import ops
from proa.transforms._forward import choosing
from tests.transforms.programs import assert_agrees_with_eager, build, grad, grads


def shapes_of(n):
    """The first five are for points. A last axis of 3 holds coordinates; one of 5 may be a side."""
    return [(n,), (n, n), (n, 1), (n, n, n), (n, 1, n), (1, n), (2 * n, n), ()]


def random_op(rng, n, a, b):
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
        lambda: ops.expand(a, rng.choice(shapes_of(n))),
        lambda: ops.reshape(a, rng.choice([(-1,), (n, -1), (-1, n), (n, n, -1), (2, -1)])),
        lambda: ops.permute(a, tuple(rng.sample(range(a.ndim), a.ndim))),
        lambda: ops.slice(a, dim, *rng.choice([(-1, 99), (-n, 99), (0, n), (1, 99)])),
        lambda: ops.cat(rng.sample([a, b], 2), dim),
        lambda: ops.sin(ops.cat(rng.sample([a, ops.detach(a)], 2), dim)),
        lambda: rng.choice([ops.prod, ops.amax])(a, (dim,), rng.random() < 0.5),
        lambda: ops.extreme_along(a, dim, rng.random() < 0.5, True)[0],
        lambda: ops.slice_scatter(a, ops.slice(b, dim, 0, 1), dim, 1),
        lambda: ops.gather(a, dim, index(a)),
        lambda: ops.scatter_add(b, dim, index(b), a),
    ]
    return rng.choice(makers)()


def test_random_rearrangements(full):
    count, forward = 1500 if full else 60, 0
    for seed in range(count):
        rng, n = random.Random(seed), 5 if seed % 3 == 0 else 3
        shapes = shapes_of(n)

        def function(x, t, *constants, rng=rng, n=n):
            values = [t, ops.tanh(x) if rng.random() < 0.5 else x]
            while len(values) < 6:
                with contextlib.suppress(proa.ShapeError, IndexError):
                    other = rng.choice(rng.choice([values, constants]))
                    values.append(random_op(rng, n, values[-1], other))
            by = [rng.choice([x, x, x, t]) for _ in range(2)]
            first = grad(values[-1], by[0], ops.cos(values[-1]) if rng.random() < 0.5 else None)
            second = grad(first, by[1])
            return first, second, *grads(ops.square(second), constants)

        program = build(function, rng.choice(shapes[:5]), rng.choice(shapes[:5]), *shapes)
        with choosing("forward") as choices:
            assert_agrees_with_eager(program)
        forward += choices[1].mode == "forward"
    assert count / 3 < forward < count
