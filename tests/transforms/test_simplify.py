import contextlib
import random

import numpy as np
import pytest

import proa
from proa import ir
from proa.ir import ops
from proa.transforms import simplify
from tests.transforms.programs import build, draw, grad, op_types, run, run_eagerly


def filled(like, number):
    return ops.expand(ops.reshape(ops.full((), number, like.dtype), (1, 1)), like.shape)


def column(x, start, end):
    return ops.slice(x, 1, start, end)


def spread(x, start):
    return ops.slice_scatter(ops.zeros((3, 8), x.dtype), column(x, 0, 2), 1, start)


def flipped(x):
    return ops.transpose(x, 0, 1)


# Functions of two 3 x 4 matrices, and the ops that are left of them.
CASES = {
    "copies": (lambda x, y: ops.reattach(ops.clone(ops.detach(ops.cast(x, x.dtype))), y), ""),
    "zero term": (lambda x, y: ops.add(x, ops.mul(y, filled(y, 0))), ""),
    "zero minus": (lambda x, y: ops.sub(filled(x, 0), x), "neg"),
    "ones": (lambda x, y: ops.div(ops.mul(filled(x, 1), x), 1), ""),
    "zero product": (lambda x, y: ops.sum(ops.matmul(flipped(x), filled(y, 0))), "full"),
    "zero branches": (lambda x, y: ops.where(ops.gt(x, y), filled(x, 0), 0), "full"),
    "zero scatter": (lambda x, y: spread(filled(x, 0), 1), "full"),
    "known condition": (lambda x, y: ops.where(ops.gt(filled(x, 2), 1), x, y), ""),
    "counted ones": (lambda x, y: ops.sum(filled(x, 1), (0,)), "full"),
    "literals": (lambda x, y: ops.mul(x, ops.exp(ops.div(filled(x, 1), 3))), "mul"),
    "commuted": (lambda x, y: ops.sub(ops.mul(x, y), ops.mul(y, x)), "mul sub"),
    "not commuted": (lambda x, y: ops.add(ops.sub(x, y), ops.sub(y, x)), "sub sub add"),
    "negations": (lambda x, y: ops.add(x, ops.mul(ops.neg(x), y)), "mul sub"),
    "negated factor": (lambda x, y: ops.mul(ops.neg(x), 3), "mul"),
    "two negations": (lambda x, y: ops.sub(x, ops.mul(ops.neg(ops.neg(y)), -1)), "add"),
    "reshapes": (lambda x, y: ops.reshape(ops.unsqueeze(ops.reshape(x, (12,)), 0), (3, 4)), ""),
    "transposes": (lambda x, y: flipped(flipped(x)), ""),
    "slices": (lambda x, y: ops.slice(ops.slice(x, 1, 1, 4), 1, 0, 3, 2), "slice"),
    "slice of cat": (lambda x, y: column(ops.cat([x, y], 1), 4, 8), ""),
    "slice across cat": (lambda x, y: column(ops.cat([x, y], 1), 3, 5), "cat slice"),
    "slice of scatter": (lambda x, y: column(spread(x, 3), 3, 5), "slice"),
    "slice beside scatter": (lambda x, y: column(spread(x, 3), 5, 8), "full"),
    "scatters": (
        lambda x, y: ops.add(ops.add(spread(x, 0), spread(y, 2)), spread(y, 0)),
        "slice slice full add cat",
    ),
    "overlapping scatters": (
        lambda x, y: ops.add(spread(x, 0), spread(x, 1)),
        "full slice slice_scatter slice_scatter add",
    ),
    "broadcast": (lambda x, y: ops.mul(x, ops.expand(column(y, 0, 1), (3, 4))), "slice mul"),
    "late broadcast": (lambda x, y: ops.neg(ops.expand(x, (5, 3, 4))), "neg expand"),
    "view of broadcast": (
        lambda x, y: ops.select(ops.permute(ops.expand(x, (5, 3, 4)), (1, 0, 2)), 1, 2),
        "reshape permute reshape",
    ),
    "equal rows": (lambda x, y: ops.matmul(filled(flipped(x), 2), y), "full matmul expand"),
}


def assert_same_bits(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        assert got.tobytes() == wanted.tobytes()


@pytest.mark.parametrize("name", CASES)
def test_what_is_left(name):
    function, left = CASES[name]
    program = build(function, (3, 4), (3, 4))
    simplified, arrays = simplify(program), draw(program)
    assert sorted(op_types(simplified)) == sorted(left.split())
    assert_same_bits(run_eagerly(simplified, *arrays), run_eagerly(program, *arrays))


EXACT = [
    lambda x: ops.add(x, 0.0),
    lambda x: ops.mul(x, 0),
    lambda x: ops.sub(0, x),
    lambda x: ops.mul(ops.neg(x), 0),
    lambda x: ops.mul(x, 1 / 3),
    lambda x: ops.div(x, ops.full((), 3, x.dtype)),
    lambda x: ops.isnan(ops.div(ops.zeros_like(x), x)),
    lambda x: ops.div(1, ops.sub(ops.zeros_like(x), x)),
    lambda x: ops.reciprocal(ops.unsqueeze(ops.add(x, ops.zeros_like(x)), 0)),
    lambda x: ops.atan2(ops.mul(ops.zeros_like(x), ops.tanh(x)), -1),
    lambda x: ops.mul(x, ops.full(x.shape, 0.1, proa.float64)),
    lambda x: ops.mul(ops.cast(x, proa.float64), ops.cast(0.1, proa.float32)),
    lambda x: ops.mul(x, ops.add(ops.full((), 0.1, x.dtype), 0.2)),
    lambda x: ops.eq(x, ops.full(x.shape, 0.1, x.dtype)),
    lambda x: ops.mul(ops.gt(x, 0), ops.full(x.shape, 1, proa.int32)),
    lambda x: ops.where(ops.gt(x, 0), ops.full((), 0.1, proa.float64), 0.3),
]


@pytest.mark.parametrize("dtype", [proa.float16, proa.float32, proa.float64], ids=str)
@pytest.mark.parametrize("case", range(len(EXACT)))
def test_results_keep_every_bit(case, dtype):
    x = np.array([0.0, -0.0, 0.1, -7.0, 5.0], dtype.name)
    program = build(EXACT[case], ir.Value((5,), dtype))
    assert_same_bits(run_eagerly(simplify(program), x), run_eagerly(program, x))


def test_a_fed_number_stays_weak():
    def function(x, rate):
        return ops.mul(x, rate), ops.mul(ops.mul(rate, ops.full((), 1, proa.float32)), x)

    program = build(function, ir.Value((), proa.float16), ir.Value((), proa.float64, weak=True))
    arrays = [np.float16(3), 0.1]
    assert_same_bits(run_eagerly(simplify(program), *arrays), run_eagerly(program, *arrays))


def with_constants(function, *arrays):
    program = ir.Program()
    for array in arrays:
        tensor = proa.from_numpy(array)
        program.constants[ir.Value(tuple(tensor.shape), tensor.dtype)] = tensor
    with ir.Builder(program):
        program.outputs = [function(*program.constants)]
    return program


def test_constant_subgraphs_are_folded():
    matrix = np.arange(6.0).reshape(2, 3)
    program = simplify(with_constants(lambda a: ops.matmul(flipped(a), ops.add(a, 1)), matrix))
    assert (len(program.ops), len(program.constants)) == (0, 1)
    np.testing.assert_array_equal(run(program)[0], matrix.T @ (matrix + 1))


def test_folding_makes_nothing_much_larger():
    outer = with_constants(lambda a: ops.mul(a, flipped(a)), np.ones((1, 500)))
    assert op_types(simplify(outer)) == ["mul"]


def test_errors_are_left_for_run_time():
    by_zero = with_constants(lambda a: ops.floor_divide(a, 0), np.array([1]))
    with pytest.raises(ZeroDivisionError):
        run(simplify(by_zero))
    outside = with_constants(
        lambda i: ops.gather(ops.zeros((2,), proa.float32), 0, i), np.array([5])
    )
    with pytest.raises(IndexError):
        run(simplify(outside))


def test_gradients_have_to_be_expanded_first():
    with pytest.raises(ValueError, match="expand its gradients first"):
        simplify(build(lambda x: grad(x, x), ()))


def random_op(rng, values):
    a, b = rng.choice(values[-4:]), rng.choice(values)
    dim = rng.randrange(max(a.ndim, 1))
    dtype = rng.choice([proa.float16, proa.float32, proa.float64, proa.int32, proa.bool])
    number, start, step = rng.choice([0, 1, -1, 0.1, 3]), rng.randint(0, 2), rng.randint(1, 2)
    binary = rng.choice([ops.add, ops.add, ops.sub, ops.mul, ops.maximum, ops.lt])
    makers = [
        lambda: binary(a, b),
        lambda: binary(b, a),
        lambda: binary(*rng.sample([a, number], 2)),
        lambda: binary(a, ops.full(rng.choice([a.shape, ()]), number, dtype)),
        lambda: ops.div(a, rng.choice([1, 3])),
        lambda: ops.where(ops.gt(a, 0), b, rng.choice([a, number])),
        lambda: ops.neg(a),
        lambda: ops.cast(a, dtype),
        lambda: ops.full(a.shape, number, a.dtype),
        lambda: ops.expand(a, (2, *[3 if size == 1 else size for size in a.shape])[-4:]),
        lambda: ops.unsqueeze(a, dim),
        lambda: ops.reshape(a, rng.choice([(-1,), (2, -1), a.shape[::-1]])),
        lambda: ops.permute(a, tuple(rng.sample(range(a.ndim), a.ndim))),
        lambda: ops.slice(a, dim, start, start + rng.randint(0, 4), step),
        lambda: ops.select(a, dim, 0),
        lambda: ops.cat([a, rng.choice([a, b, ops.zeros_like(a)])], dim),
        lambda: ops.slice_scatter(
            rng.choice([a, ops.zeros_like(a)]), ops.slice(a, dim, 0, step), dim, start, step
        ),
    ]
    return rng.choice(makers)()


def test_random_programs_keep_their_values(full):
    for seed in range(5000 if full else 150):
        rng = random.Random(seed)

        def function(*inputs, rng=rng):
            values = list(inputs)
            while len(values) < 25:
                with contextlib.suppress(proa.ShapeError, proa.DTypeError, IndexError):
                    values.append(random_op(rng, values))
            return values

        program = build(function, (4, 3), ir.Value((4, 1), proa.float32))
        arrays = draw(program, seed)
        results = run_eagerly(simplify(program), *arrays), run_eagerly(program, *arrays)
        for got, wanted in zip(*results, strict=True):
            np.testing.assert_array_equal(got, wanted, f"seed {seed}", strict=True)
