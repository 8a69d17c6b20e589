"""What small samples cannot reach: blocked and threaded paths, precision, fork, distributions."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import proa
from proa import _C_ops as ops

FLOATS = [np.float32, np.float64]


@pytest.fixture(params=[1, 3], ids="{}-threads".format)
def threads(request):
    before = proa.get_num_threads()
    proa.set_num_threads(request.param)
    yield
    proa.set_num_threads(before)


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def run(op, *args):
    tensors = [proa.from_numpy(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    return op(*tensors).numpy()


def exact(array):
    return torch.from_numpy(array).double()


def assert_close(actual, expected):
    """Allows some tens of roundings at the size of the largest element."""
    expected = np.asarray(expected)
    assert actual.shape == expected.shape
    tolerance = 50 * np.finfo(actual.dtype).eps * np.abs(expected).max()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def run_script(source, **environment):
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source)],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=120,
    )


REDUCTIONS = [
    ((10001, 20), (0,)),
    ((10001, 20), (1,)),
    ((10001, 3), (0,)),
    ((70, 4100), (0,)),
    ((70, 4100), (1,)),
    ((67, 9, 301), (0, 2)),
    ((67, 130, 31), (1,)),
    ((300007,), (0,)),
]


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("shape", "axes"), REDUCTIONS)
def test_large_reductions(shape, axes, order):
    x = np.asarray(normal(*shape), order=order)
    assert_close(run(ops.sum, x, axes, False), x.sum(axes, np.float64))
    whole = (x * 100).astype(np.int16)
    np.testing.assert_array_equal(run(ops.sum, whole, axes, False), whole.sum(axes))
    np.testing.assert_array_equal(run(ops.argmin, whole, axes[0], False), whole.argmin(axes[0]))
    x.flat[[x.size // 3, x.size - 1]] = np.nan
    np.testing.assert_array_equal(run(ops.amax, x, axes, False), x.max(axes))
    np.testing.assert_array_equal(run(ops.amin, x, axes, False), x.min(axes))
    np.testing.assert_array_equal(run(ops.argmax, x, axes[0], False), x.argmax(axes[0]))


@pytest.mark.parametrize(
    ("shape", "axis"), [((20_000_000,), 0), ((5_000_000, 3), 0), ((1_000_000, 20), 0)]
)
def test_long_sums_keep_their_precision(shape, axis):
    # A constant is the worst case: every rounding errs in the same direction.
    x = np.full(shape, 0.1, np.float32)
    expected = shape[axis] * float(np.float32(0.1))
    np.testing.assert_allclose(run(ops.sum, x, (axis,), False), expected, rtol=1e-6)


def test_half_sums_accumulate_in_float32():
    assert run(ops.sum, np.ones(10000, np.float16), (0,), False) == 10000


PRODUCTS = [
    (10001, 20, 20),
    (20, 10001, 20),
    (10001, 2, 20),
    (10001, 22, 1),
    (10001, 20, 3),
    (1, 10001, 20),
    (1, 100001, 1),
    (1, 700, 600),
    (1025, 64, 64),
    (33, 400, 777),
    (301, 257, 299),
    (400, 130, 900),
    (19, 700, 203),
    (3, 700, 50),
]


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("m", "k", "n"), PRODUCTS)
def test_large_products(m, k, n, dtype):
    # Small whole numbers make every order of summation exact.
    a, b, bias = (np.round(3 * normal(*shape, dtype=dtype)) for shape in [(m, k), (k, n), (n,)])
    expected = (exact(a) @ exact(b)).numpy()
    for left in (a, np.asfortranarray(a), np.repeat(a, 2, 1)[:, ::2]):
        for right in (b, np.asfortranarray(b)):
            np.testing.assert_array_equal(run(ops.matmul, left, right), expected)
            np.testing.assert_array_equal(run(ops.linear, left, right.T, bias), expected + bias)


def test_every_remainder_of_the_register_tiles():
    for dtype in FLOATS:
        for m in (1, 2, 7, 15):
            for n in range(1, 52):
                a, b = normal(m, 9, dtype=dtype), normal(9, n, dtype=dtype)
                assert_close(run(ops.matmul, a, b), exact(a) @ exact(b))


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize(
    ("left", "right"),
    [((50, 40, 30), (30, 20)), ((7, 1, 40, 30), (9, 30, 20)), ((2, 150, 160), (2, 160, 170))],
)
def test_batched_products(left, right):
    a, b = normal(*left), normal(*right)
    assert_close(run(ops.matmul, a, b), exact(a) @ exact(b))
    a, b = (a * 9).astype(np.int32), (b * 9).astype(np.int32)
    np.testing.assert_array_equal(run(ops.matmul, a, b), a @ b)


def assert_value_and_gradient(function, reference, x):
    g = np.cos(x * 5)
    ours, theirs = proa.from_numpy(x).requires_grad_(), exact(x).requires_grad_()
    actual, expected = function(ours), reference(theirs)
    actual.backward(proa.from_numpy(g))
    expected.backward(exact(g))
    assert_close(actual.detach().numpy(), expected.detach())
    assert_close(ours.grad.numpy(), theirs.grad)


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize(
    ("shape", "dim"), [((5001, 10), 1), ((5001, 10), 0), ((9, 5001), 1), ((40, 70, 33), 1)]
)
def test_large_softmax(name, shape, dim):
    assert_value_and_gradient(
        lambda x: getattr(ops, name)(x, dim, -0.5),
        lambda x: getattr(torch, name)(x * -0.5, dim),
        normal(*shape),
    )


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax_at_the_extremes(name):
    rows = [[1e8, 1e8], [-np.inf, 1], [-np.inf, -np.inf], [np.inf, 1], [np.nan, 1], [-200, 200]]
    x = np.array(rows, np.float32)
    expected = getattr(torch, name)(torch.from_numpy(x), 1)
    np.testing.assert_allclose(run(getattr(ops, name), x, 1, 1.0), expected, rtol=1e-6)


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("shape", [(5001, 20), (11, 5001)])
def test_large_layer_norm_far_from_zero(shape):
    size, weight = shape[1:], normal(shape[1])
    assert_value_and_gradient(
        lambda x: ops.layer_norm(x, size, proa.from_numpy(weight), None, 1e-5),
        lambda x: F.layer_norm(x, size, exact(weight), None, 1e-5),
        normal(*shape) + 40000,
    )


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("columns", [1, 300], ids=["whole-rows", "elements"])
def test_large_gather_and_scatter(columns, dtype):
    table, rows = normal(50, 300), normal(999, 300)
    distinct = np.random.default_rng(0).integers(50, size=(999, columns), dtype=dtype)
    index = np.broadcast_to(distinct, rows.shape)
    indices = ops.expand(proa.from_numpy(distinct), rows.shape)
    gathered = np.take_along_axis(table, index, 0)
    np.testing.assert_array_equal(run(ops.gather, table, 0, indices), gathered)
    expected = table.copy()
    np.add.at(expected, (index, np.arange(300)), rows)
    np.testing.assert_array_equal(run(ops.scatter_add, table, 0, indices, rows), expected)


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("bad", [-1, 50, 2**62])
def test_a_bad_index_is_reported_from_any_thread(bad):
    table, index = normal(50, 300), np.zeros((999, 300), np.int64)
    index[-1, -1] = bad
    message = f"index {bad} is out of range for dim 0 of size 50"
    with pytest.raises(IndexError, match=message):
        run(ops.gather, table, 0, index)
    with pytest.raises(IndexError, match=message):
        run(ops.scatter_add, table, 0, index, normal(999, 300))


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(256, "uint8"), (-1, "uint8"), (2.0**63, "int64"), (np.nan, "int32"), (7e4, "float16")],
)
def test_full_refuses_what_the_dtype_cannot_hold(value, dtype):
    with pytest.raises(ValueError, match=f"{dtype} cannot hold"):
        ops.full((2,), value, getattr(proa, dtype))


def test_an_impossible_allocation_is_a_memory_error():
    with pytest.raises(MemoryError):
        ops.full((2**50,), 0, proa.float32)


@pytest.mark.usefixtures("threads")
def test_results_repeat_also_while_other_threads_hold_the_pool():
    x, square, images = normal(20000, 20), normal(300, 300), normal(8, 8, 20, 20)
    window = (3, 3), (1, 1), (1, 1, 1, 1), (1, 1), 1, "NCHW"

    def work(_):
        results = [
            run(ops.sum, x, (0,), False),
            run(ops.matmul, x.T, x),
            run(ops.matmul, square, square),
            run(ops.conv2d_weight_grad, images, images, *window),
        ]
        return b"".join(result.tobytes() for result in results)

    with ThreadPoolExecutor(3) as executor:
        assert set(executor.map(work, range(30))) == {work(0)}


def test_a_forked_child_runs_threaded_kernels():
    result = run_script(
        """
        import os, signal, numpy as np, proa

        def work():
            x = proa.from_numpy(np.ones((400, 400), np.float32))
            return (proa._C_ops.matmul(x, x).numpy() == 400).all()

        assert work()
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(0 if work() else 1)
        assert os.wait()[1] == 0 and work()
        """,
        PROA_NUM_THREADS="3",
    )
    assert result.returncode == 0, result.stderr


def test_blas_leaves_the_process_as_it_was():
    result = run_script(
        """
        import os, numpy as np, proa

        x = proa.from_numpy(np.ones((400, 400), np.float32))
        before = len(os.listdir("/proc/self/task")), os.sched_getaffinity(0)
        proa._C_ops.matmul(x, x)
        assert (len(os.listdir("/proc/self/task")), os.sched_getaffinity(0)) == before
        """,
        PROA_NUM_THREADS="1",
    )
    assert result.returncode == 0, result.stderr


DRAWS = 400_000
STATE = np.array([2024, 7])


def assert_distributed(quantiles):
    """The Kolmogorov-Smirnov test at the 0.1% level, given each draw's cumulative probability."""
    count = len(quantiles)
    assert np.abs(np.sort(quantiles) - np.arange(count) / count).max() < 1.95 / np.sqrt(count)


def test_the_stream_is_philox():
    # The published answer for a key and counter of zeros.
    words = np.array([0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8])
    draws = run(ops.random_uniform, np.zeros(2, np.int64), (4,), proa.float32)
    np.testing.assert_array_equal(draws * 2**24, words >> 8)


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("random_uniform", (proa.float32,)),
        ("random_normal", (proa.float32,)),
        ("random_normal", (proa.float64,)),
        ("random_integers", (-(2**63), 2**62)),
    ],
)
def test_draws_depend_on_the_state_alone(name, args):
    op = getattr(ops, name)
    draws = run(op, STATE, (50_001,), *args)
    proa.set_num_threads(2)
    np.testing.assert_array_equal(run(op, STATE, (40_003,), *args), draws[:40_003])
    for other in ([2024, 8], [2025, 7], [2024 + 2**32, 7], [2024, 7 + 2**32]):
        assert (run(op, np.array(other), (50_001,), *args) == draws).mean() < 1e-3


@pytest.mark.parametrize("dtype", [proa.float32, proa.float64])
def test_uniform_and_normal_distributions(dtype):
    assert_distributed(run(ops.random_uniform, STATE, (DRAWS,), dtype))
    draws = run(ops.random_normal, STATE, (DRAWS,), dtype)
    assert_distributed(torch.special.ndtr(exact(draws)).numpy())
    for moment in (draws, draws**2):
        assert abs(np.corrcoef(moment[:-1], moment[1:])[0, 1]) < 4 / np.sqrt(DRAWS)


@pytest.mark.parametrize("dtype", [proa.float16, proa.bfloat16])
def test_uniform_stays_below_one_in_16_bits(dtype):
    draws = ops.random_uniform(proa.from_numpy(STATE), (DRAWS,), dtype)
    assert 0.99 < ops.cast(draws, proa.float32).numpy().max() < 1


def test_integers_are_unbiased_in_a_huge_range():
    # Without rejection, a remainder would favour the lowest third and a product every third number.
    draws = run(ops.random_integers, STATE, (DRAWS,), -(2**63), 2**62)
    assert_distributed((draws + 2.0**63) / (3 * 2.0**62))
    np.testing.assert_allclose(np.bincount(draws % 3) / DRAWS, 1 / 3, atol=0.004)


def test_permutations_are_equally_likely():
    shuffled = run(ops.random_permutation, STATE, 50_001)
    np.testing.assert_array_equal(np.sort(shuffled), np.arange(50_001))
    orders = [run(ops.random_permutation, np.array([5, offset]), 3) for offset in range(6000)]
    _, counts = np.unique(orders, axis=0, return_counts=True)
    assert len(counts) == 6
    np.testing.assert_allclose(counts, 1000, atol=120)
