"""Sizes that no memory holds, that overflow 64 bits, or that are merely past 32 bits."""

import contextlib
import itertools
import resource

import numpy as np
import pytest

import proa
from proa import nn, static
from proa.nn import functional as F
from tests.endurance.harness import isolated

# Each is past any address space. Twice the third, or four times the second, wraps around to 0.
HUGE = [2**48, 2**62, 2**63 - 1, 2**63, 2**64 + 3]
REFUSALS = (proa.OutOfMemoryError, ValueError, IndexError, OverflowError)


def ones(*shape):
    return proa.ones(*shape)


def long(n):
    return proa.ones(1, dtype=proa.uint8).expand(n)


def image(channels=1):
    return ones(1, channels, 4, 4)


# Each asks for at least `n` elements.
RESULTS = {
    "empty": lambda n: proa.empty(n, 4),
    "zeros": lambda n: proa.zeros(4, n),
    "rand": lambda n: proa.rand(n, 2),
    "randperm": lambda n: proa.randperm(n),
    "eye": lambda n: proa.eye(n),
    "arange": lambda n: proa.arange(-n, n),
    "arange of floats": lambda n: proa.arange(0, 1, 1 / n),
    "linspace": lambda n: proa.linspace(0, 1, n),
    "expand": lambda n: ones(1, 4).expand(n, 4).contiguous(),
    "broadcast": lambda n: long(n)[:, None] + ones(4),
    "repeat": lambda n: ones(4).repeat(n),
    "tile": lambda n: ones(4, 4).tile(n, n),
    "repeat_interleave": lambda n: ones(4).repeat_interleave(n),
    "repeat_interleave by counts": lambda n: ones(4).repeat_interleave(proa.tensor([n] * 4)),
    "cat": lambda n: proa.cat([long(n)] * 4 + [long(3)]),
    "stack": lambda n: proa.stack([long(n)] * 4),
    "pad": lambda n: F.pad(ones(3), (n, n)),
    "pad by replicating": lambda n: F.pad(ones(1, 1, 3), (n, n), "replicate"),
    "diag": lambda n: ones(3).diag(n),
    "diag_embed": lambda n: ones(3).diag_embed(-n),
    "kron": lambda n: proa.kron(long(n), long(4)),
    "matmul": lambda n: ones(1, 1).expand(n, 1) @ ones(1, 4),
    "matmul of nothing": lambda n: proa.empty(n, 0) @ proa.empty(0, 4),
    "sum of nothing": lambda n: proa.empty(n, 0).sum(1),
    "index": lambda n: ones(2, 4)[proa.zeros(1, dtype=proa.int64).expand(n)],
    "one_hot": lambda n: F.one_hot(proa.arange(4), n),
    "one_hot by data": lambda n: F.one_hot(proa.tensor([n, 0, 1, 2])),
    "bincount": lambda n: proa.bincount(proa.tensor([n])),
    "multinomial": lambda n: proa.multinomial(ones(4, 2), n, replacement=True),
    "as_strided": lambda n: ones(4).as_strided((n, 4), (0, 1)).contiguous(),
    "reshape": lambda n: ones(4).reshape(n, 4),
    "unflatten": lambda n: ones(4).unflatten(0, (n, 4)),
    "conv2d": lambda n: F.conv2d(image(), ones(1, 1, 3, 3), padding=n),
    "conv1d": lambda n: F.conv1d(ones(1, 1, 4), ones(1, 1, 3), padding=n),
    "conv_transpose2d": lambda n: F.conv_transpose2d(image(), ones(1, 1, 3, 3), stride=n),
    "dilated conv_transpose1d": lambda n: F.conv_transpose1d(*[ones(1, 1, 5)] * 2, dilation=n),
    "adaptive_avg_pool2d": lambda n: F.adaptive_avg_pool2d(image(), (n, 4)),
    "adaptive_max_pool2d": lambda n: F.adaptive_max_pool2d(image(), (4, n)),
    "max_unpool2d": lambda n: F.max_unpool2d(image(), image().long(), 2, stride=n),
    "interpolate": lambda n: F.interpolate(image(), (n, 4)),
    "interpolate by a factor": lambda n: F.interpolate(image(), None, float(n), "bilinear"),
    "unfold": lambda n: F.unfold(image(), 2, padding=n),
    "fold": lambda n: F.fold(ones(1, 4, 1), (n, n), 2, stride=n),
    "affine_grid": lambda n: F.affine_grid(ones(1, 2, 3), (1, 1, n, 4), align_corners=True),
    "Linear": lambda n: nn.Linear(n, 4),
    "Embedding": lambda n: nn.Embedding(n, 4),
}

# These would reach outside their input, if their arithmetic wrapped around.
REACHES = {
    "as_strided by stride": lambda n: ones(8).as_strided((5, 2), (n, 1)),
    "as_strided by two strides": lambda n: ones(8).as_strided((3, 3), (n, n)),
    "as_strided by offset": lambda n: ones(8).as_strided((2,), (1,), n),
    "narrow": lambda n: ones(8).narrow(0, 2, n),
    "view": lambda n: ones(4).view(n + 1, 4),
    "view with -1": lambda n: ones(4).view(-1, n + 1, 4),
    "split": lambda n: ones(4).split([n, n, n, n, 4]),
    "Tensor.unfold": lambda n: ones(8).unfold(0, n, 1),
    "dilated conv1d": lambda n: F.conv1d(ones(1, 1, 8), ones(1, 1, 5), dilation=n),
    "dilated max_pool2d": lambda n: F.max_pool2d(image(), 5, dilation=n),
    "avg_pool2d": lambda n: F.avg_pool2d(image(), n),
    "cropping pad": lambda n: F.pad(ones(3), (-n, -n)),
    "pixel_shuffle": lambda n: F.pixel_shuffle(image(4), n),
    "topk": lambda n: ones(4).topk(n),
}

# These have small results, which they must give or else refuse.
STEPS = {
    "slice": (lambda n: proa.arange(8.0)[1::n], [1]),
    "Tensor.unfold": (lambda n: proa.arange(8.0).unfold(0, 2, n), [0, 1]),
    "roll": (lambda n: proa.arange(2.0).roll(n - n % 2), [0, 1]),
    "triu": (lambda n: ones(2, 2).triu(-n), [1] * 4),
    "tril": (lambda n: ones(2, 2).tril(n), [1] * 4),
    "diagonal": (lambda n: ones(2, 2).diagonal(n), []),
    "split": (lambda n: proa.arange(3.0).split(n)[0], [0, 1, 2]),
    "arange": (lambda n: proa.arange(0, n, n - 1).sign(), [0, 1]),
    "conv2d": (lambda n: F.conv2d(image(), ones(1, 1, 2, 2), stride=n), [4]),
    "padded conv1d": (lambda n: F.conv1d(ones(1, 1, 3), ones(1, 1, 2), None, n, n), [0, 2, 0]),
    "max_pool2d": (lambda n: F.max_pool2d(image(), 2, stride=n), [1]),
    "avg_pool2d": (lambda n: F.avg_pool2d(image(), 2, stride=n), [1]),
    "padded max_pool1d": (lambda n: F.max_pool1d(ones(1, 1, 3), n, n, n // 2 - 1), [1]),
}

RUNNERS = {
    "eager": lambda function: function(),
    "lazy": lambda function: proa.lazy.enabled()(function)(),
    "compiled": lambda function: proa.compile(function)(),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "mode", ["eager", "lazy", pytest.param("compiled", marks=pytest.mark.slow)]
)
@isolated
def test_impossible_sizes_are_refused(mode):
    def outcome(name, function, n):
        print(name, n, flush=True)  # in case it crashes
        with contextlib.suppress(*REFUSALS):
            return RUNNERS[mode](lambda: function(n))

    for (name, function), n in itertools.product([*RESULTS.items(), *REACHES.items()], HUGE):
        assert outcome(name, function, n) is None
    for (name, (function, expected)), n in itertools.product(STEPS.items(), HUGE):
        result = outcome(name, function, n)
        assert result is None or result.flatten().tolist() == expected


@pytest.mark.parametrize("backends", [("cpu",), ("jit", "cpu")])
@pytest.mark.parametrize("size", [2**23, 2**29, 2**30, 2**31])
def test_a_plan_whose_arena_is_impossible_is_refused_and_runs_afterwards(size, backends):
    program = static.Program()
    with static.program_guard(program):
        x = static.data("x", [None, 0], proa.float32)
        squares = [(x + i) @ x.T for i in range(4)]
        total = ((squares[0] @ squares[1]) @ (squares[2] @ squares[3])).sum()
    executor = static.Executor(backends)
    with pytest.raises((proa.OutOfMemoryError, proa.ShapeError), match=r"allocate|too many"):
        executor.run(program, feed={"x": proa.empty(size, 0)}, fetch_list=[total])
    assert executor.run(program, feed={"x": proa.empty(3, 0)}, fetch_list=[total])[0] == 0


@pytest.mark.parametrize("dtype", ["int8", pytest.param("float16", marks=pytest.mark.slow)])
def test_large_narrow_inputs_are_reduced_in_parts(dtype):
    array = np.random.default_rng(0).integers(-128, 128, (1, 3, 701, 2003), np.int8).astype(dtype)
    if dtype == "float16":
        array[0, 2, 5] = array[0, 0, 5, :9] = np.nan
    for view, axis in itertools.product([array, array.transpose(3, 0, 2, 1)], [None, 0, 1, 3]):
        x, given = proa.from_numpy(view), () if axis is None else (axis,)
        np.testing.assert_array_equal(x.amin(given).numpy(), view.min(axis))
        np.testing.assert_array_equal(x.argmax(*given).numpy(), view.argmax(axis))
        if dtype == "int8":
            np.testing.assert_array_equal(x.sum(given).numpy(), view.sum(axis))


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["eager", "compiled"])
@isolated
def test_more_elements_than_32_bits_count(mode):
    resource.setrlimit(resource.RLIMIT_DATA, (7 * 10**9,) * 2)  # no op may widen the whole tensor
    rows, columns = 2**15 + 1, 2**16 + 1
    last = rows * columns - 1
    marks = proa.tensor([5, 2**31 + 7, last])
    x = proa.zeros(rows, columns, dtype=proa.uint8)
    x.view(-1)[marks] = proa.tensor([1, 2, 3], dtype=proa.uint8)
    row, column = divmod(2**31 + 7, columns)

    def run(function):
        return (proa.compile(function, fullgraph=True) if mode == "compiled" else function)(x)

    def marked(function):
        return run(function).view(-1)[marks].tolist()

    assert marked(lambda x: x * 3) == [3, 6, 9]
    assert marked(lambda x: x + x[:, -1:]) == [1, 2 + 3 * (row == rows - 1), 6]
    assert marked(lambda x: proa.cat([x[:9], x[9:]])) == [1, 2, 3]
    assert run(lambda x: x.flip(0))[rows - 1 - row, column] == 2
    assert run(lambda x: x.view(-1)[marks] + 1).tolist() == [2, 3, 4]
    assert run(lambda x: x.T[-1] * 2)[-1] == 6
    assert run(lambda x: x.amax(0))[[5, column, -1]].tolist() == [1, 2, 3]
    assert run(lambda x: x.amax(1))[[0, -1]].tolist() == [1, 3]
    assert run(lambda x: x.argmax()) == last
    assert run(lambda x: x.sum()) == 6
    assert run(lambda x: (x == 0).sum()) == last - 2
    assert x.view(-1).nonzero().flatten().tolist() == marks.tolist()
    run(lambda x: x.add_(1)[0, 0])
    assert x.view(-1)[marks - 1].tolist() + x.view(-1)[marks].tolist() == [1, 1, 1, 2, 3, 4]
