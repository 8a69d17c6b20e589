"""The accuracy of elementwise maths, against wider arithmetic and Python's integers."""

import itertools
import math

import mpmath
import numpy as np
import pytest

import proa

FLOATS = [np.float32, np.float64]
INTEGERS = [np.uint8, np.int8, np.int16, np.int32, np.int64]
NUMPY_NAMES = {"asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2"}
UNARY = [
    "exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "sin", "cos", "tan", "asin", "acos",
    "atan", "sinh", "cosh", "tanh",
]  # fmt: skip


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def run(name, *arrays, **options):
    return getattr(proa, name)(*map(proa.from_numpy, arrays), **options).numpy()


def wider(name, *arrays):
    """NumPy's answer in long double, which has at least 11 more bits than float64 on Linux."""
    return getattr(np, NUMPY_NAMES.get(name, name))(*(a.astype(np.longdouble) for a in arrays))


def landmarks(dtype):
    info = np.finfo(dtype)
    sizes = [0.0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 3, 2.5, info.max, np.inf]
    return np.array([*sizes, *(-size for size in sizes), np.nan], dtype)


def samples(dtype, count, seed=0):
    """Any bit pattern, every scale that a formula tells apart, and where formulas change."""
    rng = np.random.default_rng(seed)
    info = np.finfo(dtype)
    ends = np.log(np.array([info.max, info.tiny, info.smallest_subnormal], np.float64))
    edges = np.array([0.5, 1, math.sqrt(0.5), 2.0**17, 2.0**30, *ends, ends[0] + math.log(2)])
    sizes = [
        2 ** rng.uniform(-60, 35, count),
        rng.uniform(0, 4, count),
        rng.uniform(0, 30, count),
        rng.uniform(0, 1.1 * ends[0], count),
        rng.choice(edges, count) * (1 + rng.normal(size=count) * 2 ** rng.uniform(-55, -3, count)),
        np.round(2 ** rng.uniform(0, 30, count)) * (math.pi / 2),
    ]
    signed = np.concatenate(sizes) * rng.choice([-1, 1], count * len(sizes))
    patterns = np.frombuffer(rng.bytes(count * info.dtype.itemsize), dtype)
    return np.concatenate([signed.astype(dtype), patterns, landmarks(dtype)])


def pairs(dtype, count):
    x, y = samples(dtype, count), samples(dtype, count, seed=1)
    shuffled = np.random.default_rng(2).permutation(y)
    left, right = (grid.ravel() for grid in np.meshgrid(landmarks(dtype), landmarks(dtype)))
    return np.concatenate([x, x, left]), np.concatenate([y, shuffled, right])


def assert_within_4_ulp(result, exact, *inputs):
    rounded = exact.astype(result.dtype)
    below_max = np.nextafter(np.finfo(result.dtype).max, result.dtype.type(0))
    ulp = np.spacing(np.minimum(np.abs(rounded), below_max))
    error = np.abs(result - exact) / ulp
    right = np.where(np.isinf(rounded) | (exact == 0), result == rounded, error <= 4)
    right &= np.signbit(result) == np.signbit(rounded)
    right = np.where(np.isnan(exact), np.isnan(result), right)
    assert right.all(), [a[~right][:5] for a in (*inputs, result, rounded, error)]


def assert_identical(result, expected):
    np.testing.assert_array_equal(result, expected, strict=True)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(result[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", UNARY)
def test_unary_function_is_within_4_ulp(name, dtype):
    x = samples(dtype, 10_000)
    assert_within_4_ulp(run(name, x), wider(name, x), x)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["erf", "erfc"])
def test_error_function_is_within_4_ulp(name, dtype):
    def exact(value):
        if value == 0 or not abs(value) < 30:
            return getattr(math, name)(value)
        return mpmath.nstr(getattr(mpmath, name)(value), 25)

    x = samples(dtype, 500)
    with mpmath.workprec(80):
        expected = np.array([np.longdouble(exact(value)) for value in x.tolist()])
    assert_within_4_ulp(run(name, x), expected, x)


@pytest.mark.parametrize("dtype", FLOATS)
def test_atan2_is_within_4_ulp(dtype):
    y, x = pairs(dtype, 5_000)
    assert_within_4_ulp(run("atan2", y, x), wider("atan2", y, x), y, x)


@pytest.mark.parametrize("dtype", FLOATS)
def test_pow_is_within_4_ulp(dtype):
    x, y = pairs(dtype, 3_000)
    # Exponents that spread the results over the whole range, where errors are magnified most.
    reach = 1.2 * math.log(np.finfo(dtype).max)
    spread = np.random.default_rng(3).uniform(-reach, reach, x.size) / np.log(np.abs(x))
    for exponent in (y, spread.astype(dtype), np.round(spread).astype(dtype)):
        assert_within_4_ulp(run("pow", x, exponent), wider("power", x, exponent), x, exponent)


@pytest.mark.parametrize("dtype", FLOATS)
def test_results_that_are_whole_numbers_are_exact(dtype):
    def column(values):
        return np.array(list(values), dtype)

    limit = 2 ** (np.finfo(dtype).nmant + 1)
    powers = [(b, e) for b in range(-200, 200) for e in range(53) if abs(b**e) <= limit]
    bases, exponents = map(column, zip(*powers, strict=True))
    assert_identical(run("pow", bases, exponents), column(b**e for b, e in powers))
    assert_identical(
        run("log2", column(2.0**n for n in range(-149, 128))), column(range(-149, 128))
    )
    assert_identical(run("log10", column(10**n for n in range(11))), column(range(11)))
    for name in ("exp", "cos", "cosh", "erfc"):
        assert_identical(run(name, column([0.0, -0.0])), column([1, 1]))
    for name in ("tanh", "erf"):
        assert_identical(run(name, column([20, -20, np.inf, -np.inf])), column([1, -1, 1, -1]))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["sin", "cos", "tanh", "erf"])
def test_bounded_function_stays_within_its_bounds(name, dtype):
    assert np.nanmax(np.abs(run(name, samples(dtype, 50_000)))) == 1


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["floor", "ceil", "trunc", "round", "abs"])
def test_rounding_is_exact(name, dtype):
    x = np.concatenate([samples(dtype, 2_000), np.arange(-9, 9, 0.5, dtype)])
    assert_identical(run(name, x), getattr(np, name)(x))


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_division_with_a_remainder_is_exact(dtype):
    a, b = pairs(dtype, 2_000)
    # Dividends at a multiple of the divisor, where a rounded quotient is one too large.
    a = np.concatenate([a, b * np.random.default_rng(4).integers(1, 1000, b.size).astype(dtype)])
    b = np.concatenate([b, b])
    assert_identical(run("fmod", a, b), np.fmod(a, b))
    np.testing.assert_array_equal(run("remainder", a, b), np.remainder(a, b))
    assert_identical(run("floor_divide", a, b), np.floor_divide(a, b))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["maximum", "minimum"])
def test_extremes_propagate_nan(name, dtype):
    a, b = pairs(dtype, 10)
    np.testing.assert_array_equal(run(name, a, b), getattr(np, name)(a, b))


def integer_pairs(dtype):
    info = np.iinfo(dtype)
    values = [info.min, info.min + 1, -7, -2, -1, 0, 1, 2, 3, 7, 64, info.max - 1, info.max]
    return list(itertools.product([value for value in values if value >= info.min], repeat=2))


def assert_integer_results(name, function, cases, dtype, **options):
    a, b = (np.array(column, dtype) for column in zip(*cases, strict=True))
    wrapped = np.array([function(*case) % 2**64 for case in cases], np.uint64).astype(dtype)
    np.testing.assert_array_equal(run(name, a, b, **options), wrapped, strict=True)


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


DIVISIONS = [
    ("floor_divide", {}, lambda a, b: a // b),
    ("remainder", {}, lambda a, b: a % b),
    ("div", {"rounding_mode": "trunc"}, truncated),
    ("fmod", {}, lambda a, b: a - truncated(a, b) * b),
]


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize(("name", "options", "function"), DIVISIONS)
def test_integer_division_agrees_with_python(name, options, function, dtype):
    cases = [(a, b) for a, b in integer_pairs(dtype) if b != 0]
    assert_integer_results(name, function, cases, dtype, **options)


@pytest.mark.parametrize("count", [1, 100_000])
@pytest.mark.parametrize(("name", "options"), [division[:2] for division in DIVISIONS])
def test_integer_division_by_zero_raises(name, options, count):
    divisors = np.arange(count)[::-1].copy()
    with pytest.raises(ZeroDivisionError, match="by zero"):
        run(name, np.ones(count, np.int64), divisors, **options)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_power_wraps_and_truncates(dtype):
    def power(base, exponent):
        return pow(base, abs(exponent), 2**64) if exponent >= 0 or abs(base) == 1 else 0

    assert_integer_results("pow", power, integer_pairs(dtype), dtype)


def random_layout(rng, shape, dtype):
    """Small integers in an array of that shape, with shuffled axes and gaps."""
    order = rng.permutation(len(shape)) if rng.random() < 0.4 else np.arange(len(shape))
    steps = rng.choice([1, 1, 1, 2], len(shape))
    padded = [shape[axis] * steps[axis] + rng.choice([0, 0, 1]) for axis in order]
    whole = rng.integers(0, 9, padded).astype(dtype).transpose(np.argsort(order))
    return whole[
        tuple(slice(0, size * step, step) for size, step in zip(shape, steps, strict=True))
    ]


@pytest.mark.parametrize(
    "shape",
    [(7,), (70_001,), (4, 4), (3000, 20), (5, 2500), (130, 131), (900, 3, 3), (3, 40, 2, 50)],
)
def test_operands_of_any_layout_and_dtype(shape):
    rng = np.random.default_rng(len(shape))

    def operand(dtype):
        sizes = [size if rng.random() < 0.7 else 1 for size in shape]
        return random_layout(rng, sizes[rng.integers(len(shape)) * (rng.random() < 0.3) :], dtype)

    for dtype in [np.float32, np.float64, np.float16, np.int16] * 6:
        mask, a, b = operand(bool), operand(np.float32), operand(dtype)
        np.testing.assert_array_equal(run("mul", a, b), a * b)
        np.testing.assert_array_equal(run("lt", a, b), a < b)
        np.testing.assert_array_equal(run("where", mask, a, b), np.where(mask, a, b))
        target = random_layout(rng, shape, np.float32)
        expected = target + b
        proa.from_numpy(target).add_(proa.from_numpy(b))
        np.testing.assert_array_equal(target, expected)


def test_huge_angles_in_place():
    x = np.linspace(-9, 9, 1000, dtype=np.float32)
    x[[3, 700]] = 1e30
    original = x.copy()
    proa.from_numpy(x).sin_()
    assert_within_4_ulp(x, wider("sin", original), original)
