"""Losses give PyTorch's values and gradients."""

import math

import numpy as np
import pytest
import torch

import proa
from proa import nn
from proa.nn import functional as F
from tests.pytorch_twins import MODES, assert_close, convert, normal

WEIGHT = np.array([0.5, 2.0, 0.0, 1.5])
TARGETS = np.array([3, 0, -100, 1, 2])
SPATIAL_TARGETS = np.random.default_rng(0).integers(0, 4, (2, 3, 5))


def probabilities(*shape):
    weights = np.exp(normal(*shape, seed=1))
    return weights / weights.sum(min(len(shape) - 1, 1), keepdims=True)


CLASS_CASES = {
    "batch": (normal(5, 4), TARGETS, {}),
    "weighted": (normal(5, 4), TARGETS, {"weight": WEIGHT}),
    "many classes": (normal(5, 300), TARGETS, {"weight": np.abs(normal(300))}),
    "unbatched": (normal(4), np.array(1), {"weight": WEIGHT}),
    "spatial": (normal(2, 4, 3, 5), SPATIAL_TARGETS, {"weight": WEIGHT, "ignore_index": 1}),
    "all ignored": (normal(2, 4), np.array([7, 7]), {"ignore_index": 7}),
    "all ignored, weighted": (normal(2, 4), np.array([-100, -100]), {"weight": WEIGHT}),
    "empty": (normal(0, 4), TARGETS[:0], {}),
    "bytes": (normal(2, 4), np.array([3, 0], np.uint8), {}),
}
SOFT_CASES = {
    "probabilities": (normal(5, 4), probabilities(5, 4), {}),
    "unbatched probabilities": (normal(4), probabilities(4), {"weight": WEIGHT}),
    "spatial probabilities": (normal(2, 4, 3), probabilities(2, 4, 3), {"weight": WEIGHT}),
}
CASES = {
    "MSELoss": ("MSELoss", normal(3, 2), normal(3, 2, seed=1), {}),
    "L1Loss": ("L1Loss", np.array([1.0, 2, 3]), np.array([0.0, 2, 5]), {}),
    **{f"NLLLoss, {key}": ("NLLLoss", *case) for key, case in CLASS_CASES.items()},
    **{
        f"CrossEntropyLoss, {key}, smoothed by {share}": (
            "CrossEntropyLoss",
            input,
            target,
            {**options, "label_smoothing": share},
        )
        for key, (input, target, options) in (CLASS_CASES | SOFT_CASES).items()
        for share in (0.0, 0.2)
        if not (share and key.startswith(("all ignored", "bytes")))
    },
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("case", CASES)
def test_loss_follows_pytorch(case, mode):
    def results(library, wrap):
        name, input, target, options = convert(library, CASES[case])
        make = getattr(library.nn, name)
        criteria = [make(**options, reduction=reduction) for reduction in ("none", "sum", "mean")]

        def run(input, target):
            losses = [criterion(input, target) for criterion in criteria]
            return losses, [library.autograd.grad(loss.sum(), input) for loss in losses]

        return wrap(run)(input.requires_grad_(), target)

    assert_close(results(proa, MODES[mode]), results(torch, MODES["eager"]))


@pytest.mark.parametrize("mode", MODES)
def test_extreme_logits(mode):
    loss = MODES[mode](F.cross_entropy)
    target = proa.tensor([1, -100])
    assert loss(proa.full((2, 2), 1e8), target).item() == pytest.approx(math.log(2))
    assert loss(proa.tensor([[-math.inf, 0.0], [-math.inf, 0.0]]), target).item() == 0


def test_a_half_precision_mean_does_not_overflow():
    logs = proa.full((70_000, 2), -2.0, dtype=proa.float16)
    loss = F.nll_loss(logs, proa.zeros(70_000, dtype=proa.int64))
    assert (loss.item(), loss.dtype) == (2, proa.float16)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("label", [3, -1])
def test_a_class_out_of_range_is_an_error(label, mode):
    with pytest.raises(IndexError):
        MODES[mode](F.cross_entropy)(proa.zeros(2, 3), proa.tensor([0, label]))


def test_the_older_reduction_flags():
    input, target = proa.tensor([1.0, 3.0]), proa.zeros(2)
    assert nn.MSELoss(size_average=False)(input, target).item() == 10
    assert F.mse_loss(input, target, reduce=False).tolist() == [1, 9]
    assert F.l1_loss(input, target, True, True).item() == 2


def test_broadcasting_a_target_warns():
    with pytest.warns(UserWarning, match=r"broadcast to \(3, 3\)"):
        F.mse_loss(proa.zeros(3, 1), proa.zeros(3))


@pytest.mark.parametrize(
    ("target", "options", "error", "message"),
    [
        ([0], {}, ValueError, r"target of shape \(2,\), but it has \(1,\)"),
        ([[0], [1]], {}, ValueError, "target of shape"),
        ([0.0, 1.0], {}, ValueError, "class indices must be int64"),
        ([True, False], {}, TypeError, "bool"),
        ([0, 5], {}, IndexError, "from 0 to 2"),
        ([0, 1], {"weight": np.ones(2)}, ValueError, "3 classes"),
        ([0, 1], {"reduction": "max"}, ValueError, "'max'"),
        ([0, 1], {"label_smoothing": 2}, ValueError, "label_smoothing"),
        ([[1.0, 0, 0]] * 2, {"ignore_index": 0}, ValueError, "probabilities"),
    ],
)
def test_bad_arguments_are_named(target, options, error, message):
    with pytest.raises(error, match=f"cross_entropy: .*{message}"):
        F.cross_entropy(proa.zeros(2, 3), proa.tensor(target), **convert(proa, options))
