"""Initialisers draw from the distributions that PyTorch's do."""

import math

import numpy as np
import pytest
import torch

import proa
from proa.nn import Parameter, init


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("uniform_", (-2, 3)),
        ("normal_", (1, 3)),
        ("xavier_uniform_", (2,)),
        ("xavier_normal_", ()),
        ("kaiming_uniform_", (0.5,)),
        ("kaiming_normal_", (0, "fan_out", "tanh")),
        ("orthogonal_", (3,)),
    ],
)
def test_quantiles_are_pytorchs(name, arguments):
    def quantiles(library):
        library.manual_seed(0)
        weight = library.nn.Parameter(library.empty(300, 50, 3, 2))
        assert getattr(library.nn.init, name)(weight, *arguments) is weight
        assert weight.is_leaf
        return np.quantile(weight.detach().numpy(), [0.02, 0.25, 0.5, 0.75, 0.98])

    expected = quantiles(torch)
    np.testing.assert_allclose(quantiles(proa), expected, atol=0.01 * np.ptp(expected))


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (4, 2, 2)])
def test_orthogonal(shape):
    matrix = init.orthogonal_(proa.empty(shape, dtype=proa.float64), 2).flatten(1).numpy()
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2, rtol=1e-13)


def test_constants():
    weight = Parameter(proa.empty(2, 3))
    assert init.eye_(weight).tolist() == [[1, 0, 0], [0, 1, 0]]
    assert init.constant_(weight, 0.5).sum().item() == 3
    assert init.ones_(weight).sum().item() == 6
    assert init.zeros_(weight).abs().sum().item() == 0


@pytest.mark.parametrize("name", ["linear", "conv2d", "sigmoid", "tanh", "leaky_relu", "selu"])
def test_gains_are_pytorchs(name):
    assert init.calculate_gain(name) == torch.nn.init.calculate_gain(name)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="'gelu'"):
        init.calculate_gain("gelu")
    with pytest.raises(ValueError, match=r"2 dimensions.*\(3,\)"):
        init.xavier_normal_(proa.empty(3))
    with pytest.raises(ValueError, match="'fan'"):
        init.kaiming_normal_(proa.empty(3, 3), mode="fan")


@pytest.mark.parametrize(
    ("low", "high"),
    [(-2, 2), (-np.inf, 0.5), (-0.4, 0.3), (-0.8, 0.01), (1, 1.01), (8, np.inf), (-30, -29)],
)
def test_trunc_normal_has_the_exact_distribution(low, high):
    proa.manual_seed(0)
    weight = Parameter(proa.empty(200, 100, dtype=proa.float64))
    assert init.trunc_normal_(weight, 1, 2, 1 + 2 * low, 1 + 2 * high) is weight
    draws = np.sort((weight.detach().numpy().ravel() - 1) / 2)
    assert low <= draws[0] and draws[-1] <= high
    side = 1 if low > 0 else -1  # erfc keeps its digits in one tail only
    tail = np.array([math.erfc(side * x / math.sqrt(2)) for x in (low, *draws, high)])
    shares = (tail[1:-1] - tail[0]) / (tail[-1] - tail[0])
    assert np.abs(shares - np.linspace(0, 1, draws.size)).max() < 0.014  # Kolmogorov, p = 0.001


@pytest.mark.parametrize("arguments", [{"std": 0}, {"a": 1, "b": 1}, {"mean": np.nan}])
def test_trunc_normal_refuses_an_empty_distribution(arguments):
    with pytest.raises(ValueError, match="trunc_normal_: needs"):
        init.trunc_normal_(proa.empty(3), **arguments)


@pytest.mark.parametrize(("shape", "groups"), [((4, 3, 3), 1), ((6, 2, 2, 3), 2)])
def test_dirac_equals_pytorchs(shape, groups):
    expected = torch.nn.init.dirac_(torch.ones(shape), groups)
    assert init.dirac_(proa.ones(shape), groups).tolist() == expected.tolist()


def test_sparse_zeroes_a_share_of_each_column():
    assert (init.sparse_(proa.ones(10, 3), 0.25) == 0).sum(0).tolist() == [3, 3, 3]
