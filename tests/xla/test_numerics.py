"""Where XLA, left to itself, would give other numbers than the CPU."""

import itertools

import numpy as np
import pytest

import proa
from proa import ir
from proa.backends.xla._lowerings import LOWERINGS
from proa.ir import ops
from proa.rules import dtypes
from tests.xla.harness import backend, check, draw, run

INF, NAN = float("inf"), float("nan")
both_floats = pytest.mark.parametrize(
    "dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.slow)]
)


def test_every_primitive_is_printed_or_refused_with_a_reason():
    for name in ir.PRIMITIVES - LOWERINGS.keys():
        op = ir.OpDesc(name, (), (), None)
        assert name in backend().why_not(op)
        assert not ir.OPS[name].has_kernel or "token" in dict(ir.OPS[name].arguments)


@both_floats
def test_arithmetic_is_rounded_as_it_is_written(dtype):
    def function(a, b, c, column):
        return [
            ops.add(ops.mul(a, b), c),
            ops.sub(c, ops.neg(ops.mul(a, b))),
            ops.sub(ops.add(a, 1e17), 1e17),
            ops.mul(ops.mul(a, 0.1), 0.7),
            ops.mul(ops.mul(a, column), ops.neg(column)),
            ops.div(a, 49),
            ops.div(a, column),
            ops.div(ops.div(a, b), c),
            ops.div(a, ops.div(b, c)),
            ops.div(1, ops.sqrt(ops.abs(a))),
            ops.sqrt(ops.square(ops.mul(a, 1e30))),
            ops.trunc_divide(ops.mul(ops.round(a), 49), 49),
        ]

    check(function, *draw(3, 8, 50, dtype=dtype), draw(8, 1, dtype=dtype))


def test_overflow_is_not_simplified_away():
    def function(a, b):
        large, small = ops.exp(a), ops.exp(b)
        return [
            ops.log(large),
            ops.mul(large, ops.exp(ops.mul(b, 2))),
            ops.div(large, large),
            ops.div(b, small),
        ]

    check(function, np.float32([100]), np.float32([-150]))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_are_within_8_ulp_of_the_cpu(dtype):
    """On normal numbers, infinities, NaN and both zeros."""
    random, info = np.random.default_rng(0), np.finfo(dtype)
    special = [0, -0.0, 1, -1, INF, -INF, NAN, 0.5, 2, -2, 3, -3, info.max, -info.max]

    def spread():
        sizes = np.exp(random.uniform(np.log(info.tiny) / 2, np.log(info.max), 8000))
        near = [random.uniform(-end, end, 4000) for end in (1, 10, 100, 750)]
        return [
            *near,
            1 - np.exp(-random.uniform(0, 30, 2000)),
            sizes * random.choice([-1, 1], 8000),
        ]

    x = np.concatenate([*spread(), np.repeat(special, len(special))]).astype(dtype)
    y = np.concatenate([*spread(), np.tile(special, len(special))]).astype(dtype)
    infos = [ir.OPS[name] for name in sorted(ir.PRIMITIVES) if ir.OPS[name].kind == "elementwise"]
    infos = [info for info in infos if info.gradient and info.name != "where"]

    def function(*operands):
        return [info.make(*operands[: len(info.arguments)]) for info in infos]

    for op, found, expected in zip(
        infos, run(function, x, y), run(function, x, y, backend="cpu"), strict=True
    ):
        with np.errstate(all="ignore"):
            allowed = np.maximum(
                8 * np.spacing(np.minimum(abs(expected), info.max / 2)), info.tiny * 2
            )
            same = (found == expected) | (np.isnan(found) & np.isnan(expected))
            wrong = ~same & ~(abs(found - expected) <= allowed)
        assert not wrong.any(), f"{op.name} of {x[wrong][:3]} and {y[wrong][:3]}"


def test_nan_and_signed_zeros_in_extremes_and_orders():
    def function(x):
        return [
            *[ops.add(f(x, (1,)), 0.5) for f in (ops.amax, ops.amin)],
            *[ops.add(f(x, ops.slice(x, 0, 0, 1)), 0.5) for f in (ops.maximum, ops.minimum)],
            *[f(x, 1) for f in (ops.argmax, ops.argmin)],
            *[ops.ranked(x, 1, descending, 0, 5) for descending in (False, True)],
            *[ops.running_extreme(x, 1, largest) for largest in (False, True)],
            ops.max_pool_indices(x, (3,), (2,), (1, 1), (1,)),
        ]

    rows = [[1, NAN, 3, -NAN, 2], [0.0, -0.0, 0.0, -0.0, -1], [-INF] * 5, [INF, 1, INF, -INF, NAN]]
    check(function, np.float32(rows))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_casts_of_numbers_that_do_not_fit(dtype):
    # The last of each is rounded wrongly if it goes to 16 bits by way of float32.
    floats = [
        NAN,
        INF,
        -INF,
        3e9,
        -3e9,
        1e19,
        300.7,
        -1.5,
        65520,
        1 + 2**-8 + 2**-40,
        1 + 2**-11 + 2**-40,
    ]
    integers = [2**63 - 1, -(2**63), 300, -1, 2**31, 2**40 + 2**32 + 1]
    x = np.array(integers if dtype is np.int64 else floats, dtype)
    check(lambda x: [ops.cast(x, target) for target in dtypes.ALL], x)


@pytest.mark.parametrize("dtype", [proa.float16, proa.bfloat16])
def test_16_bit_floats_are_computed_in_float32_and_rounded_after_each_op(dtype):
    def function(a, b, ones):
        return [ops.sub(ops.add(ops.mul(a, 0.1), b), b), ops.sum(ones), ops.matmul(ones, ones)]

    a, b = proa.from_numpy(draw(2, 64)).to(dtype)
    check(function, a, b, proa.ones(5000, dtype=dtype))


def test_64_bit_types_keep_their_digits():
    found = run(lambda x, n: [ops.add(x, 1e-15), ops.add(n, 1)], np.float64([1]), np.int64([2**62]))
    assert [x.item() for x in found] == [1 + 1e-15, 2**62 + 1]


def test_a_running_product_does_not_multiply_distant_factors():
    def function(factors, terms):
        return [ops.linear_scan(factors, terms, 0, reverse) for reverse in (False, True)]

    check(function, np.float32([1e30, 1e30, 1e-30, INF]), np.float32([1e-30, 0, 0, 0, 1e-30]))


def test_the_last_of_several_writes_wins():
    index = np.random.default_rng(0).integers(4, size=(300, 1))
    check(lambda x, i, src: ops.scatter(x, 0, i, src), draw(5, 3), index, draw(300, 2))


@pytest.mark.slow
def test_long_running_sums_and_norms():
    x = np.random.default_rng(0).random((2, 1 << 21), np.float32)

    def function(x):
        ones = ops.expand(ops.full((), 1, x.dtype), (2, x.shape[1] - 1))
        return [ops.linear_scan(ones, x, 1), ops.sum(ops.square(x), (1,))]

    sums, squares = run(function, x)
    np.testing.assert_allclose(sums, x.cumsum(1, np.float64), rtol=2e-6)
    np.testing.assert_allclose(squares, np.square(x, dtype=np.float64).sum(1), rtol=2e-6)


@pytest.mark.slow
def test_the_gamma_function_and_its_derivatives():
    x = np.concatenate([np.linspace(-7.3, 30, 97), [0, -0.0, -2, 1, 2, 1e-9, 1e12, INF, NAN]])

    def function(x):
        return [ops.log_gamma(x, order) for order in (0, 1, 2, 3, 6)]

    for found, expected in zip(run(function, x), run(function, x, backend="cpu"), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-11)


STATE = np.int64([-(2**62) - 12345, 2**40 + 3])


def test_random_draws_are_the_cpus():
    def function(state):
        return [
            ops.random_uniform(state, (3, 7), proa.float32),
            ops.random_normal(state, (1001,), proa.float32),
            ops.random_integers(state, (9,), -3, 10),
        ]

    check(function, STATE)


@pytest.mark.slow
def test_random_draws_of_every_kind_are_the_cpus():
    def function(state):
        floats = [dtype for dtype in dtypes.ALL if dtype.is_floating_point]
        kinds = itertools.product((ops.random_uniform, ops.random_normal), floats)
        return [
            *[draws(state, (50001,), dtype) for draws, dtype in kinds],
            # A quarter of these words are drawn again.
            ops.random_integers(state, (999,), -(2**63), 2**62),
            *[ops.random_permutation(state, size) for size in (0, 1, 1000)],
        ]

    check(function, STATE)
