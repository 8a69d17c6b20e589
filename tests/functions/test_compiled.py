"""Indexing, data-dependent shapes and linear algebra to higher orders, eager and compiled."""

import numpy as np
import pytest
import torch

import proa
from proa.linalg import LinAlgError
from tests.functions import more_cases
from tests.functions.cases import evaluate
from tests.functions.test_against_torch import assert_same, leaves, tensors_for
from tests.ops.rows.linalg import leibniz

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

both_modes = pytest.mark.parametrize("wrap", [lambda f: f, proa.compile], ids=["eager", "compiled"])


def derivatives(lib, function, x, orders=3):
    """The value, and each order's gradient of a fixed weighting of the order below."""
    x = x.detach().requires_grad_()
    results = [function(x)]
    for _ in range(orders):
        below = results[-1]
        weights = lib.arange(below.numel(), dtype=x.dtype).cos().reshape(below.shape)
        results += lib.autograd.grad((below * weights).sum(), x, create_graph=True)
    return results


def assert_same_derivatives(wrap, function, data, reference=None):
    ours = wrap(lambda x: derivatives(proa, lambda x: function(proa, x), x))
    for array in data:
        expected = derivatives(
            torch, lambda x: (reference or function)(torch, x), torch.tensor(array)
        )
        for found, wanted in zip(ours(proa.tensor(array)), expected, strict=True):
            wanted = wanted.numpy(force=True)
            scale = max(np.abs(wanted).max(), 1)
            np.testing.assert_allclose(found.numpy(force=True), wanted, atol=1e-9 * scale)


@pytest.mark.slow
@pytest.mark.parametrize(
    "snippet", more_cases.ANY_BATCH + more_cases.FIXED_SHAPES + more_cases.DATA_SHAPED
)
def test_snippets_with_generated_code(snippet):
    program, tensors = proa.static.Program(), tensors_for(snippet, proa)
    with proa.static.program_guard(program):
        symbols = {name: proa.static.data(name, x.shape, x.dtype) for name, x in tensors.items()}
        results = leaves(evaluate(snippet, proa, symbols))
    fetches = [result for result in results if isinstance(result, proa.Tensor)]
    feed = {name: x.detach() for name, x in tensors.items()}
    arrays = iter(
        proa.static.Executor(backends=("jit", "cpu")).run(program, feed=feed, fetch_list=fetches)
    )
    expected = leaves(evaluate(snippet, torch, tensors_for(snippet, torch)))
    for result, wanted in zip(results, expected, strict=True):
        assert_same(next(arrays) if isinstance(result, proa.Tensor) else result, wanted)


def pair_energy(lib, positions):
    near = lib.cdist(positions.detach(), positions.detach()) < 1.5
    senders, receivers = near.triu(1).nonzero(as_tuple=True)
    lengths = (positions.index_select(0, senders) - positions[receivers]).norm(dim=1)
    energies = lib.zeros_like(positions[:, 0]).index_add_(0, receivers, (-lengths).exp())
    _, kinds, counts = (positions[:, 0] * 2).long().unique(True, True, True)
    per_kind = positions.new_zeros(counts.shape).index_add_(0, kinds, energies).tanh()
    return (per_kind.repeat_interleave(counts) * energies).sum() + positions[
        positions > 0
    ].sin().sum()


@both_modes
def test_shapes_that_depend_on_data_under_derivatives(wrap):
    points = np.random.default_rng(0).standard_normal((7, 3))
    assert_same_derivatives(wrap, pair_energy, [points, points / 2, points * 50])


@both_modes
@pytest.mark.parametrize(
    "function",
    [
        lambda lib, a: lib.linalg.solve(a, a[0].sin()),
        lambda lib, a: lib.linalg.inv(a),
        lambda lib, a: lib.linalg.det(a),
        lambda lib, a: lib.linalg.slogdet(a)[1],
        lambda lib, a: a.T.cholesky_solve(lib.linalg.cholesky(a @ a.T).mul(2).tril()).tanh(),
        lambda lib, a: lib.linalg.qr(a[:2]).R,
        lambda lib, a: lib.linalg.svdvals(a[:, :3]),
        lambda lib, a: lib.linalg.eigvalsh(a + a.T),
        lambda lib, a: lib.linalg.pinv(a[:3]),
        lambda lib, a: (a * 2).unfold(1, 2, 1).sin().sum(-1) @ a.diagonal(1).exp(),
    ],
)
def test_linear_algebra_to_the_third_order(wrap, function):
    matrix = np.random.default_rng(1).standard_normal((4, 4)) + 3 * np.eye(4)[::-1]
    assert_same_derivatives(wrap, function, [matrix])


@both_modes
def test_determinants_of_singular_matrices(wrap):
    full = np.random.default_rng(2).standard_normal((4, 4))
    nearly, exactly = full[:, :3] @ full[:3], full * [1, 0, 1, 1]
    options = {"function": lambda _, a: a.det(), "reference": lambda _, a: leibniz(a)}
    assert_same_derivatives(wrap, data=[nearly, exactly, np.zeros((3, 3))], **options)
    with pytest.raises(LinAlgError, match="singular"):
        assert_same_derivatives(wrap, data=[np.zeros((4, 4))], **options)


@both_modes
def test_products_at_zeros(wrap):
    def scattered(lib, x):
        return x[:2].scatter_reduce(0, lib.tensor([0, 1, 0, 0, 1]), x[2:], "prod")

    def written_out(lib, x):
        return lib.stack([x[0] * x[2] * x[4] * x[5], x[1] * x[3] * x[6]])

    assert_same_derivatives(wrap, scattered, [np.array([2.0, 0, 0, 3, 0, 5, 0])], written_out)


@both_modes
def test_errors_at_run_time_name_their_cause(wrap):
    with pytest.raises(LinAlgError, match="matrix 1 of the batch is singular"):
        wrap(lambda a: a.inverse())(proa.stack([proa.eye(2), proa.ones(2, 2)]))
    with pytest.raises(LinAlgError, match="not positive-definite: its leading minor of order 2"):
        wrap(lambda a: proa.linalg.cholesky(a))(proa.ones(2, 2))
    with pytest.raises(ValueError, match="each row needs 2 positive weights"):
        wrap(lambda p: p.multinomial(2))(proa.tensor([1.0, 0, 0]))
    with pytest.raises(proa.ShapeError):
        wrap(lambda x: x.clone().index_put_((x > 0,), x[:2]))(proa.ones(3))


@both_modes
def test_only_the_last_write_gets_a_gradient(wrap):
    def slope(values):
        target = proa.zeros(3, 2)
        target[proa.tensor([1, 1, 0])] = values
        return proa.autograd.grad(target.sum(), values)[0]

    assert wrap(slope)(proa.ones(3, 2, requires_grad=True)).tolist() == [[0, 0], [1, 1], [1, 1]]


def test_a_write_through_overlapping_windows_is_not_captured():
    with pytest.raises(RuntimeError, match="expanded or unfolded"):
        proa.compile(lambda x: x.unfold(0, 2, 1)[0].add_(1), fullgraph=True)(proa.ones(4))
