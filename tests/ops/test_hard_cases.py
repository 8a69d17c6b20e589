"""Small inputs on which other frameworks have gone wrong, with the right values, in every mode."""

import math
import subprocess
import sys

import numpy as np
import pytest
import torch

import proa
from proa import _C_ops as ops
from tests.ops.modes import MODES, SAMPLED, gradients, run
from tests.ops.table import INF

every_mode = pytest.mark.parametrize(
    "mode", [pytest.param(mode, marks=[pytest.mark.slow] * (mode in SAMPLED)) for mode in MODES]
)
both_floats = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])


def derivatives(mode, function, point, orders, dtype=torch.float64):
    """The function's values, then each order's gradient of the sum of the order below."""

    def all_orders(x):
        results = [function(x)]
        for _ in range(orders):
            results += gradients(results[-1:], [1], [x])
        return results

    x = torch.tensor(point, dtype=dtype, requires_grad=True)
    return [(torch.zeros_like(x) if y is None else y).tolist() for y in run(mode, all_orders, x)]


def assert_near(found, expected, tolerance=1e-6):
    for order, (ours, right) in enumerate(zip(found, expected, strict=True)):
        np.testing.assert_allclose(ours, right, 0, tolerance, equal_nan=False, err_msg=f"{order=}")


def counting(size, like):
    return ops.cast(ops.iota(size), like.dtype)


LN2 = math.log(2)
SINGULAR = {
    "powers at 0": (lambda x: ops.sum(x ** counting(3, x)), 0.0, [1, 1, 2, 0]),
    "constant powers at 0": (lambda x: x**0 + x**1 + x**2 + x**5, 0.0, [1, 1, 2, 0, 0, 120, 0]),
    "by the exponent": (
        lambda k: (2 * counting(2, k)) ** k,
        [1.0, 1.0],
        [[0, 2], [0, 2 * LN2], [0, 2 * LN2**2], [0, 2 * LN2**3]],
    ),
    "softplus at 0": (ops.softplus, 0.0, [LN2, 0.5, 0.25, 0, -0.125]),
    "log_sigmoid at 0": (ops.log_sigmoid, 0.0, [-LN2, 0.5, -0.25, 0, 0.125]),
    "sigmoid at 0": (ops.sigmoid, 0.0, [0.5, 0.25, 0, -0.125]),
    "silu at 0": (ops.silu, 0.0, [0, 0.5, 0.5, 0, -0.5]),
    "sigmoid far out": (ops.sigmoid, [-100.0, 100.0, -1e30], [[0, 1, 0], 0, 0, 0]),
    "softplus far out": (ops.softplus, [-1000.0, 1000.0], [[0, 1000], [0, 1], 0, 0]),
    "tanh far out": (ops.tanh, [-INF, 100.0], [[-1, 1], 0, 0, 0]),
    "prod with a zero": (ops.prod, [0.0, 4.0, 5.0], [0, [20, 0, 0], [9, 5, 4], 2]),
    "logsumexp": (lambda x: ops.logsumexp(x, 0), [-INF, 1.0], [1, [0, 1], 0, 0]),
    "maximum of equals": (lambda x: ops.maximum(x, x), 3.0, [3, 1, 0]),
    "minimum of equals": (lambda x: ops.minimum(x, x), 3.0, [3, 1, 0]),
    "norm of zeros": (lambda x: x.norm(), [0.0, 0.0], [0, 0]),
    "gather": (
        lambda x: ops.gather(x, 0, ops.maximum(ops.iota(3), 1)) * (2 + counting(3, x)),
        [1.0, 1.0, 1.0],
        [[2, 3, 4], [0, 5, 4]],
    ),
    "cross entropy": (lambda x: -ops.log_softmax(x, 0)[0], [1e8, 1e8], [LN2, [-0.5, 0.5]]),
    "logsumexp far out": (lambda x: ops.logsumexp(x, 0) - 1e20, [1e20, 1e20], [0, 0.5]),
    "mean of 0-d": (lambda x: ops.mean(x, 0) * ops.mean(x, -1), 3.0, [9, 6, 2, 0]),
    "layer norm": (
        lambda x: ops.layer_norm(x, (4,)),
        [40000.0, 40001.0, 40002.0, 40003.0],
        [[-1.341635, -0.447212, 0.447212, 1.341635], 0],
    ),
}


@every_mode
@both_floats
@pytest.mark.parametrize("name", SINGULAR)
def test_value_and_derivatives(name, dtype, mode):
    function, point, expected = SINGULAR[name]
    assert_near(derivatives(mode, function, point, len(expected) - 1, dtype), expected)


@every_mode
@both_floats
@pytest.mark.parametrize("as_float", [False, True])
def test_attention_with_a_fully_masked_row(as_float, dtype, mode):
    def attend(x, mask):
        results = [proa.nn.functional.scaled_dot_product_attention(x, x, x, mask, scale=1)]
        for _ in range(2):
            results += gradients(results[-1:], [1], [x])
        return results

    x = torch.tensor([[1.0, 2.0], [3.0, 4.0]], dtype=dtype, requires_grad=True)
    mask = torch.tensor([[False, True], [False, False]])
    found = run(mode, attend, x, mask.to(dtype).log() if as_float else mask)
    assert_near([y.tolist() for y in found], [[[3, 4], [0, 0]], [[0, 0], [1, 1]], 0], 1e-5)


@every_mode
def test_a_python_float_keeps_its_precision(mode):
    assert derivatives(mode, lambda x: x * 0.1, 1.0, 1) == [0.1, 0.1]


@every_mode
@pytest.mark.parametrize(
    "shape, dim",
    [((6_000_000,), 0), ((3_000_000, 2), 0), ((2, 3_000_000), 1), ((2, 1_000_000, 3), 1)],
)
def test_long_float32_sums(shape, dim, mode):
    x = torch.full(shape, 0.1)
    total, mean = run(mode, lambda x: [ops.sum(x, dim), ops.mean(x * x, dim)], x)
    np.testing.assert_allclose(total, 0.1 * shape[dim], rtol=2e-6)
    np.testing.assert_allclose(mean, 0.01, rtol=2e-6)


@every_mode
def test_more_ties_than_float16_can_count(mode):
    _, slopes = derivatives(mode, ops.amax, [1.0] * 2**16, 1, torch.float16)
    assert set(slopes) == {2.0**-16}


@every_mode
def test_integer_division(mode):
    lowest = -(2**63)
    a, b = torch.tensor([-7, 7, -7, lowest]), torch.tensor([2, -2, -2, -1])
    found = run(mode, lambda a, b: [a // b, a % b], a, b)
    assert [y.tolist() for y in found] == [[-4, -4, 3, lowest], [1, -1, -1, 0]]


@every_mode
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    "before, after, expected",
    [
        pytest.param(0, 0, [1, 10, 102, 20, 203, 30, 300], id="no padding"),
        pytest.param(1, 0, [10, 102, 20, 203, 30, 300], id="output_padding, SAME_LOWER"),
        pytest.param(0, 1, [1, 10, 102, 20, 203, 30], id="SAME_UPPER"),
        pytest.param(0, -1, [1, 10, 102, 20, 203, 30, 300, 0], id="output_padding alone"),
    ],
)
def test_transposed_convolution(before, after, expected, axis, mode):
    shape, padding = [(1, 1, 3, 1), (1, 1, 1, 3)][axis], [0] * 4
    padding[axis], padding[axis + 2] = before, after
    image, kernel = (torch.tensor(x).reshape(shape) for x in ([1.0, 2.0, 3.0], [1.0, 10.0, 100.0]))
    (found,) = run(
        mode, lambda *x: [ops.conv_transpose2d(*x, None, (2, 2), padding)], image, kernel
    )
    assert found.flatten().tolist() == expected


@every_mode
@pytest.mark.parametrize("rows, columns", [(2, 3), (70, 90)])
def test_an_empty_product_is_zeros_on_reused_memory(rows, columns, mode):
    def product(a, b, ones):
        return [ops.sum(ops.matmul(ones, ones + 1)), ops.matmul(a, b) * 2]

    inputs = torch.ones(rows, 0), torch.ones(0, columns), torch.ones(columns, columns)
    prepared = MODES[mode].prepare(product, inputs)
    for _ in range(2):
        proa.full((rows, columns), math.nan)
        assert prepared(inputs)[1].tolist() == [[0] * columns] * rows


def unaligned(array):
    memory = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    memory[...] = array
    return memory


def field_of_records(array):
    records = np.zeros(array.shape, [("value", array.dtype), ("flag", np.uint8)])
    records["value"] = array
    return records["value"]


LAYOUTS = {
    "reversed": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": lambda a: np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape),
    "unaligned": unaligned,
    "Fortran": np.asfortranarray,
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "field": field_of_records,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_arrays_as_people_bring_them(layout, dtype):
    from proa import static

    plain = np.arange(60, dtype=dtype).reshape(3, 20)
    array, expected = LAYOUTS[layout](plain), (plain + 1) @ plain.T

    def gram(x):
        return (x + 1) @ x.t()

    for convert in (proa.from_numpy, proa.tensor, proa.as_tensor):
        np.testing.assert_array_equal(gram(convert(array)).numpy(), expected)
    program = static.Program()
    with static.program_guard(program):
        result = gram(static.data("x", [None, 20], getattr(proa, dtype)))
    for backends in [("cpu",), ("jit", "cpu")]:
        (found,) = static.Executor(backends).run(program, feed={"x": array}, fetch_list=[result])
        np.testing.assert_array_equal(found, expected)


def run_script(source):
    """In a process of its own, so that a crash or a hang fails one test."""
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr.decode()


LONG_CHAINS = """
import threading, proa

def chain(step):
    y = x = proa.ones(2, dtype=proa.float64, requires_grad=True)
    y = y * 1
    for _ in range(100_000):
        y = step(y)
    return x, y

def write_through_view(y):
    y[:1].neg_()
    return y

def check():
    for step in (lambda y: y * 1, proa.abs, lambda y: y.reshape(2), write_through_view):
        chain(step)
        x, y = chain(step)
        y.sum().backward()
        assert x.grad.tolist() == [1, 1]
    passed.append(True)

passed = []
threading.stack_size(512 * 1024)
thread = threading.Thread(target=check)
thread.start()
thread.join()
assert passed
"""


def test_a_chain_of_100_000_ops_is_differentiated_or_dropped():
    run_script(LONG_CHAINS)


FORKED = """
import os, signal, numpy, proa
from proa import static

proa.set_num_threads(2)
array = numpy.zeros((1000, 1000), "float32")
program = static.Program()
with static.program_guard(program):
    total = static.data("x", [1000, 1000], proa.float32).exp().sum()
executors = [static.Executor(backends) for backends in [("cpu",), ("jit", "cpu")]]

def check():
    assert proa.from_numpy(array).exp().sum().item() == 1e6
    for executor in executors:
        assert executor.run(program, feed={"x": array}, fetch_list=[total])[0] == 1e6

check()
if (child := os.fork()) == 0:
    signal.alarm(60)
    check()
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
check()
"""


def test_a_forked_child_runs_threaded_kernels_and_programs():
    run_script(FORKED)
