"""The blocked and threaded paths of the norms, pooling and softmax, against PyTorch in float64."""

import numpy as np
import pytest
import torch

import proa
from tests.test_kernels import FLOATS, assert_close, exact, normal, threads  # noqa: F401

pytestmark = pytest.mark.usefixtures("threads")


def check(function, *arrays):
    """`function(F, *tensors)`, and its gradient for each."""

    def run(library, tensors):
        output = function(library.nn.functional, *[x.requires_grad_() for x in tensors])
        upstream = library.from_numpy(normal(*output.shape, 1)[..., 0]).to(output.dtype)
        return [
            x.detach().numpy() for x in (output, *library.autograd.grad(output, tensors, upstream))
        ]

    ours = run(proa, [proa.from_numpy(array) for array in arrays])
    for found, expected in zip(ours, run(torch, [exact(array) for array in arrays]), strict=True):
        assert_close(found, expected)


@pytest.mark.parametrize("offset", [0, 40000])
@pytest.mark.parametrize("shape", [(3001, 21), (150, 300), (7, 5001)])
def test_norms_of_lines(shape, offset):
    x, weight, bias = normal(*shape) + offset, normal(shape[1]), normal(shape[1])
    check(lambda F, x, w, b: F.layer_norm(x, shape[1:], w, b), x, weight, bias)
    check(lambda F, x, w: F.rms_norm(x, shape[1:], w, 1e-5), x, weight)


@pytest.mark.parametrize("offset", [0, 40000])
@pytest.mark.parametrize("shape", [(130, 300), (40, 66, 4, 4), (9, 6, 31, 35), (70, 12, 43)])
def test_norms_of_channels(shape, offset):
    x, weight, bias = normal(*shape), normal(shape[1]), normal(shape[1])
    x[:, : shape[1] // 2] += offset
    check(lambda F, x, w, b: F.batch_norm(x, None, None, w, b, True), x, weight, bias)
    check(lambda F, x, w, b: F.group_norm(x, 2, w, b), x, weight, bias)


POOLS = {
    "max-2": lambda F, x: F.max_pool2d(x, 2),
    "max-3": lambda F, x: F.max_pool2d(x, 3, 2, 1),
    "max-dilated": lambda F, x: F.max_pool2d(x, (2, 3), 1, 1, 2),
    "max-indices": lambda F, x: F.max_pool2d(x, 3, 2, return_indices=True)[0],
    "average-2": lambda F, x: F.avg_pool2d(x, 2),
    "average-3": lambda F, x: F.avg_pool2d(x, 3, 2, 1, True, False),
    "adaptive": lambda F, x: F.adaptive_avg_pool2d(x, (1, 2)),
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(3, 9, 38, 44), (1, 2, 35, 37), (5, 7, 6, 10)])
@pytest.mark.parametrize("pool", POOLS)
def test_pooling_with_ties(pool, shape, dtype):
    check(POOLS[pool], normal(*shape, dtype=dtype).round())


@pytest.mark.parametrize("pool", ["max-2", "max-3"])
def test_the_last_nan_of_a_window_wins(pool):
    x = normal(2, 5, 12, 36)
    x[x > 0.5] = np.nan
    ours, theirs = proa.tensor(x, requires_grad=True), torch.tensor(x, requires_grad=True)
    results = POOLS[pool](proa.nn.functional, ours), POOLS[pool](torch.nn.functional, theirs)
    for result in results:
        result.sum().backward()
    np.testing.assert_array_equal(*[result.detach().numpy() for result in results])
    np.testing.assert_array_equal(ours.grad.numpy(), theirs.grad.numpy())


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("shape, dim", [((37, 1003), 1), ((3, 21, 1030), 1), ((70, 300), 0)])
def test_softmax_of_long_lines_and_of_panels(name, shape, dim):
    check(lambda F, x: getattr(F, name)(x, dim), normal(*shape) * 3)
