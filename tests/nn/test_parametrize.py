"""Parametrized weights, in the newer form and the older, train as PyTorch's do."""

import copy
import operator

import pytest
import torch

import proa
from proa import nn
from proa.nn.utils import parametrizations, parametrize
from tests.pytorch_twins import MODES, assert_close, convert, module, normal, twins

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")

IMAGES = normal(2, 3, 4, 4)
LINEAR, CONV, TRANSPOSED = (
    module("Linear", 4, 3),
    *(module(x, 3, 2, 2) for x in ("Conv2d", "ConvTranspose2d")),
)
NEWER = "parametrizations."
NORMS = {
    "weight_norm": [(CONV, {}), (LINEAR, {"dim": None}), (LINEAR, {"name": "bias"})],
    "spectral_norm": [(TRANSPOSED, {}), (LINEAR, {"n_power_iterations": 2, "dim": 1})],
}


@pytest.mark.parametrize(
    ("prefix", "mode"),
    [
        ("", "eager"),
        ("", "compiled"),
        (NEWER, "eager"),
        pytest.param(NEWER, "compiled", marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize(
    ("name", "build", "options"), [(name, *case) for name in NORMS for case in NORMS[name]]
)
def test_a_normalised_layer_follows_pytorch(name, build, options, prefix, mode):
    def results(library, layer, wrap):
        def step(x):
            # Two calls before one backward, as a discriminator makes.
            (layer(x) * layer(x + 1)).sin().sum().backward()

        x, run = convert(library, IMAGES), wrap(step)
        run(x), run(x)
        gradients = {key: parameter.grad for key, parameter in layer.named_parameters()}
        trained = [gradients, dict(layer.state_dict()), layer.eval()(x)]
        remove = "parametrize.remove_parametrizations" if prefix else f"remove_{name}"
        operator.attrgetter(remove)(library.nn.utils)(layer, options.get("name", "weight"))
        assert type(layer) is type(build(library.nn))
        return trained, dict(layer.state_dict()), layer(x)

    ours, theirs = twins(
        lambda nn: operator.attrgetter(prefix + name)(nn.utils)(build(nn), **options)
    )
    assert_close(results(proa, ours, MODES[mode]), results(torch, theirs, MODES["eager"]))


def test_spectral_norm_starts_near_one():
    proa.manual_seed(0)
    weight = parametrizations.spectral_norm(nn.Linear(5, 4)).weight
    assert torch.linalg.matrix_norm(convert(torch, weight), 2).item() == pytest.approx(1, abs=0.01)


def test_the_newer_weight_norm_loads_the_older_ones_state():
    older, newer = nn.utils.weight_norm(LINEAR(nn)), parametrizations.weight_norm(LINEAR(nn))
    newer.load_state_dict(older.state_dict())
    assert_close(newer(proa.ones(4)), older(proa.ones(4)))


class Exponential(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x.exp()

    def right_inverse(self, x):
        return x.log()


def test_assigning_stacking_caching_copying_and_removing():
    layer, exponential = nn.PReLU(), Exponential()
    weight = layer.weight
    parametrize.register_parametrization(layer, "weight", exponential)
    assert layer.parametrizations.weight.original is weight
    assert layer.weight.item() == pytest.approx(0.25)
    layer.weight = proa.tensor([2.0])
    parametrize.register_parametrization(layer, "weight", nn.Tanhshrink())
    with pytest.raises(RuntimeError, match="right_inverse in Tanhshrink"):
        layer.weight = proa.ones(1)
    exponential.calls = 0
    with parametrize.cached():
        assert layer.weight is layer.weight
    assert exponential.calls == 1
    twin = copy.deepcopy(layer)
    parametrize.remove_parametrizations(layer, "weight", leave_parametrized=False)
    assert (type(layer), layer.weight.exp().item()) == (nn.PReLU, pytest.approx(2))
    assert layer.weight is weight
    assert twin.weight.item() == pytest.approx(1.035972)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: parametrize.register_parametrization(x, "weight", nn.Flatten(0)), r"\(12,\)"),
        (lambda x: parametrize.register_parametrization(x, "gain", nn.Tanh()), "no parameter"),
        (lambda x: parametrize.remove_parametrizations(x, "weight"), "not parametrized"),
        (lambda x: nn.utils.weight_norm(nn.utils.weight_norm(x)), "no parameter 'weight'"),
        (lambda x: nn.utils.remove_spectral_norm(nn.utils.weight_norm(x)), "not normalised"),
        (lambda x: nn.utils.spectral_norm(x, n_power_iterations=0), "must be positive"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(LINEAR(nn))
