"""Clipping and flat vectors follow PyTorch."""

import pytest
import torch

import proa
from proa.nn import Linear, utils
from tests.pytorch_twins import MODES, assert_close, convert, normal, twins


def network(nn):
    return nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("clip_grad_norm_", (0.5,)),
        ("clip_grad_norm_", (100,)),
        ("clip_grad_norm_", (0.5, 1)),
        ("clip_grad_norm_", (0.1, "inf")),
        ("clip_grad_value_", (0.1,)),
    ],
    ids=str,
)
def test_clipped_training_follows_pytorch(name, arguments, mode):
    def train(library, model, wrap):
        model[0].bias.requires_grad_(False)
        optimizer = library.optim.SGD(model.parameters(), 0.1)

        @wrap
        def step(x):
            optimizer.zero_grad()
            (model(x) - 2).square().mean().backward()
            norm = getattr(library.nn.utils, name)(model.parameters(), *arguments)
            optimizer.step()
            return [] if norm is None else [norm]

        norms = [step(convert(library, normal(5, 2, seed=seed))) for seed in range(3)]
        return norms, model.state_dict(), model[2].weight.grad

    ours, theirs = twins(network)
    assert_close(train(proa, ours, MODES[mode]), train(torch, theirs, MODES["eager"]))


def test_clipping_one_tensor_mixed_dtypes_and_nothing():
    single, double = proa.zeros(1), proa.zeros(1, dtype=proa.float64)
    assert utils.clip_grad_norm_(single, 1).item() == 0
    single.grad, double.grad = single + 3, double + 4
    assert utils.clip_grad_norm_([single, double], 1).item() == 5
    assert (single.grad.item(), double.grad.item()) == pytest.approx((0.6, 0.8))
    with pytest.warns(UserWarning, match="used up"):
        utils.clip_grad_value_(iter([]), 1)
    single.grad.fill_(proa.inf)
    with pytest.raises(RuntimeError, match="2-norm is inf"):
        utils.clip_grad_norm_(single, 1, error_if_nonfinite=True)


def test_vectors_go_both_ways():
    def run(library, model):
        vector = library.nn.utils.parameters_to_vector(model.parameters())
        vector.sin().sum().backward()
        library.nn.utils.vector_to_parameters(vector * 2, model.parameters())
        assert all(parameter.is_leaf for parameter in model.parameters())
        return vector, model.state_dict(), model[0].weight.grad

    ours, theirs = twins(network)
    assert_close(run(proa, ours), run(torch, theirs))


def test_bad_arguments_are_named():
    layer = Linear(2, 1)
    with pytest.raises(TypeError, match=r"model.parameters\(\), not a Linear"):
        utils.clip_grad_norm_(layer, 1)
    with pytest.raises(ValueError, match="max_norm must not be negative"):
        utils.clip_grad_norm_(layer.parameters(), -1)
    with pytest.raises(proa.ShapeError, match=r"3 elements.*\(4,\)"):
        utils.vector_to_parameters(proa.zeros(4), layer.parameters())
