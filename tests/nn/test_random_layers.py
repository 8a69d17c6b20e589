"""Layers that draw at random have the distributions that they promise."""

import pytest
import torch

import proa
from proa import nn
from proa.nn import functional as F
from tests.pytorch_twins import MODES


@pytest.fixture(autouse=True)
def seeded():
    proa.manual_seed(0)


@pytest.mark.parametrize(
    ("name", "shape", "dims"),
    [
        ("Dropout1d", (40, 50, 3), 2),
        ("Dropout1d", (2000, 3), 1),
        ("Dropout2d", (40, 50, 2, 3), 2),
        ("Dropout3d", (2000, 2, 1, 2), 1),
        ("AlphaDropout", (2000, 1), 2),
        ("FeatureAlphaDropout", (40, 50, 3), 2),
    ],
)
def test_dropout_takes_pytorchs_two_values(name, shape, dims):
    layer, ones = getattr(nn, name)(0.3), proa.ones(shape)
    channels = layer(ones).reshape(-1, ones[(0,) * dims].numel())
    assert proa.equal(channels.amin(1), channels.amax(1))
    expected = getattr(torch.nn, name)(0.3)(torch.ones(shape)).unique().tolist()
    assert sorted(set(channels[:, 0].tolist())) == pytest.approx(expected)
    assert (channels == channels.amin()).float().mean().item() == pytest.approx(0.3, abs=0.04)
    assert layer.eval()(ones) is ones


@pytest.mark.parametrize("inplace", [False, True])
def test_rrelu_draws_its_slopes_in_training(inplace):
    layer, x = nn.RReLU(0.1, 0.3, inplace), proa.tensor([[-1.0], [2.0]]).repeat(1, 1000)
    below, above = layer(x.clone())
    assert [below.min().item(), below.max().item()] == pytest.approx([-0.3, -0.1], abs=0.01)
    assert (above == 2).all()
    assert layer.eval()(x)[:, 0].tolist() == pytest.approx([-0.2, 2])


@pytest.mark.parametrize("mode", MODES)
def test_gumbel_softmax_draws_classes_and_has_the_soft_gradient(mode):
    def draw(logits, hard):
        sample = F.gumbel_softmax(logits, 0.5, hard, dim=0)
        return sample, proa.autograd.grad(sample[0].sum(), logits)[0]

    logits = proa.tensor([[0.1], [0.2], [0.7]]).log().repeat(1, 4000).requires_grad_()
    hard, hard_gradient = MODES[mode](draw)(logits, True)
    proa.manual_seed(0)
    soft, soft_gradient = draw(logits, False)
    assert proa.equal(hard, (soft == soft.amax(0)).float())
    assert hard.mean(1).tolist() == pytest.approx([0.1, 0.2, 0.7], abs=0.03)
    assert proa.allclose(hard_gradient, soft_gradient, atol=1e-5)
