"""Sorting at every size that its kernel tells apart, gamma functions, samplers, and the rest."""

import mpmath
import numpy as np
import pytest
import torch

import proa
from tests.test_scalar_maths import FLOATS, assert_within_4_ulp


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.int8])
@pytest.mark.parametrize("length", [7, 33, 500, 20_000])
def test_sort_and_topk_against_numpy(length, dtype):
    rng = np.random.default_rng(length)
    patterns = np.frombuffer(rng.bytes(length * np.dtype(dtype).itemsize), dtype)
    with np.errstate(all="ignore"):
        lines = [rng.standard_normal(length) * 20, rng.integers(3, size=length), -np.arange(length)]
        data = np.stack([patterns, *(line.astype(dtype) for line in lines)])
    order = np.argsort(data, kind="stable")
    np.testing.assert_array_equal(proa.tensor(data.T).argsort(0).numpy().T, order)
    for k in (1, 5, length // 5, length):
        np.testing.assert_array_equal(
            proa.tensor(data).topk(k, largest=False).indices, order[:, :k]
        )
        np.testing.assert_array_equal(proa.tensor(data).kthvalue(k).indices, order[:, k - 1])


def exactly(function, x):
    with mpmath.workprec(120):
        return np.array([np.longdouble(mpmath.nstr(function(v).real, 25)) for v in x.tolist()])


@pytest.mark.parametrize("dtype", FLOATS)
def test_erfinv_is_within_4_ulp(dtype):
    rng, bits = np.random.default_rng(0), np.finfo(dtype).nmant + 1
    sizes = [rng.random(100), -(2 ** -rng.uniform(0, 120, 30)), 1 - 2 ** -rng.uniform(1, bits, 150)]
    x = np.concatenate(sizes).astype(dtype)
    assert_within_4_ulp(proa.tensor(x).erfinv().numpy(), exactly(mpmath.erfinv, x), x)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("n", [-1, 0, 1, 2, 5, 20])
def test_gamma_functions_are_within_4_ulp(n, dtype):
    rng = np.random.default_rng(0)
    near_roots = rng.choice([1, 1.4616321449683622, 2], 20) + 2 ** -rng.uniform(1, 20, 20)
    sizes = [
        rng.uniform(0, 60, 30),
        2 ** rng.uniform(-30, 60, 30),
        -rng.uniform(0, 9, 15),
        near_roots,
    ]
    x = np.concatenate(sizes).astype(dtype)
    found = proa.lgamma(proa.tensor(x)) if n < 0 else proa.polygamma(n, proa.tensor(x))
    exact = exactly(mpmath.loggamma if n < 0 else lambda v: mpmath.psi(n, v), x)
    with np.errstate(all="ignore"):
        assert_within_4_ulp(found.numpy(), exact, x)


@pytest.mark.parametrize("name", ["lgamma", "digamma", "erfinv", "logit", "sinc"])
def test_poles_and_infinities(name):
    points = [0.0, -0.0, 1.0, -1.0, 2.0, np.inf, -np.inf, np.nan]
    found, expected = (getattr(lib, name)(lib.tensor(points)).numpy() for lib in (proa, torch))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_multinomial_follows_its_weights():
    proa.manual_seed(0)
    weights = proa.tensor([1.0, 0, 3, 4, 0])
    counts = weights.multinomial(40_000, True).bincount(minlength=5)
    np.testing.assert_allclose(counts / 40_000, weights / 8, rtol=0.05)
    first, second = weights.expand(40_000, 5).multinomial(2).T
    assert (first != second).all()
    np.testing.assert_allclose(second[first == 3].bincount() / 20_000, [0.25, 0, 0.75], rtol=0.06)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("exponential_", (2.0,)),
        ("cauchy_", (3, 0.5)),
        ("log_normal_", (0.5, 1)),
        ("geometric_", (0.02,)),
    ],
)
def test_samplers_have_the_quartiles_of_pytorchs(name, arguments):
    def quartiles(lib):
        lib.manual_seed(0)
        return np.quantile(getattr(lib.empty(100_000), name)(*arguments).numpy(), [0.25, 0.5, 0.75])

    np.testing.assert_allclose(quartiles(proa), quartiles(torch), rtol=0.03)


def test_assignment_may_read_what_it_overwrites():
    x = proa.tensor([2, 0, 1])
    x.scatter_(0, x, x + 10)
    y = proa.arange(3.0)
    y[proa.tensor([1, 2, 0])] = y
    assert (x.tolist(), y.tolist()) == ([10, 11, 12], [2, 0, 1])


def test_shapes_change_in_place_and_a_graph_notices():
    weight, x = proa.ones(2, 3, requires_grad=True), proa.arange(6.0).view(2, 3)
    total = (weight * x).sum()
    assert x.t_().unsqueeze_(0) is x and x.shape == (1, 3, 2)
    assert x.squeeze_().transpose_(0, 1).t_().shape == (3, 2)
    with pytest.raises(RuntimeError, match=r"in.place"):
        total.backward()


def test_as_strided_reaches_into_the_base():
    x = proa.arange(12).view(3, 4)[1:, 1:]
    assert x.storage_offset() == 5
    assert x.as_strided((2, 2), (4, 2)).tolist() == [[5, 7], [9, 11]]


@pytest.mark.parametrize(
    "options", [{"precision": 2}, {"sci_mode": True}, {"threshold": 5, "edgeitems": 2}]
)
def test_print_options(options):
    def shown(lib):
        lib.set_printoptions(**options)
        try:
            return repr(lib.arange(1, 9) / 7)
        finally:
            lib.set_printoptions(profile="default")

    assert shown(proa) == shown(torch)
