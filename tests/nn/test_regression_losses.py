"""Pointwise, margin and sequence losses, and distances, give PyTorch's values and derivatives."""

import math

import numpy as np
import pytest
import torch

import proa
from proa import nn
from proa.nn import functional as F
from tests.pytorch_twins import (
    MODES,
    assert_close,
    assert_follows,
    assert_takes_any_batch,
    convert,
    function,
    in_modes,
    module,
    normal,
)

pytestmark = pytest.mark.filterwarnings("ignore:reduction. 'mean' divides")

A, B, C = (normal(4, 3, seed=seed) for seed in range(3))
P, Q = (1 / (1 + np.exp(x)) for x in (A, B))
SIGNS, WEIGHT = np.sign(C), np.array([0.5, 2.0, 1.5])
LABELS = np.array([[2, 0, -1], [1, -1, 2], [-1, 0, 0], [0, 0, 1]])
# Each is the class, its options, the inputs, and which of those are constants.
LOSSES = [
    ("SmoothL1Loss", {}, [A, B]),
    ("SmoothL1Loss", {"beta": 0.4}, [A, B]),
    ("SmoothL1Loss", {"beta": 0.0}, [A, B]),
    ("HuberLoss", {"delta": 0.7}, [A, B]),
    ("BCELoss", {"weight": WEIGHT}, [P, Q], 1),
    ("BCEWithLogitsLoss", {}, [A, Q]),
    ("BCEWithLogitsLoss", {"weight": P, "pos_weight": WEIGHT}, [A, Q]),
    ("SoftMarginLoss", {}, [A, SIGNS], 1),
    ("KLDivLoss", {}, [A, Q]),
    ("KLDivLoss", {}, [A, Q * (C > 0)], 1),
    ("KLDivLoss", {"log_target": True}, [A, B]),
    ("PoissonNLLLoss", {}, [A, Q]),
    ("PoissonNLLLoss", {"log_input": False, "full": True}, [P, np.floor(5 * Q)], 1),
    ("GaussianNLLLoss", {"full": True, "eps": 0.4}, [A, B, P]),
    ("GaussianNLLLoss", {}, [A, B, P[:, 0]]),
    ("GaussianNLLLoss", {}, [A, B, 0.5]),
    ("MarginRankingLoss", {"margin": 0.3}, [A, B, SIGNS], 2),
    ("HingeEmbeddingLoss", {"margin": 0.3}, [A, SIGNS], 1),
    ("CosineEmbeddingLoss", {"margin": -0.5}, [A, B, SIGNS[:, 1]], 2),
    ("TripletMarginLoss", {"p": 3.0, "swap": True}, [A, B, C]),
    ("TripletMarginWithDistanceLoss", {"margin": 2.0}, [A, B, C]),
    ("MultiLabelSoftMarginLoss", {"weight": WEIGHT}, [A, Q]),
]
# PyTorch has no second derivative of these.
ONCE = [
    ("BCELoss", {}, [P, Q]),
    ("MultiMarginLoss", {"p": 2, "weight": WEIGHT}, [A, np.array([2, 0, 1, 1])]),
    ("MultiMarginLoss", {"margin": 2.0}, [A[0], np.array(1)]),
    ("MultiLabelMarginLoss", {}, [A, LABELS]),
]
CASES = [
    *(
        (module(name, reduction=reduction, **options), inputs, orders, constants)
        for reduction in ("none", "mean", "sum")
        for orders, table in ((2, LOSSES), (1, ONCE))
        for name, options, inputs, *constants in table
    ),
    (module("KLDivLoss", reduction="batchmean"), [A, Q]),
    (function("mse_loss"), [A, B, None, None, "mean", P]),
    (function("l1_loss"), [A, B, None, None, "sum", P]),
    (function("huber_loss"), [A, B, "mean", 1.0, P]),
    (module("CosineSimilarity"), [A, B]),
    (module("CosineSimilarity", 0), [A, B[0]]),
    (module("PairwiseDistance", 1.0, keepdim=True), [A, B]),
    (function("normalize"), [A]),
    (function("normalize", 1, 0), [A]),
    (module("Bilinear", 3, 2, 5), [A, B[:, :2]]),
    (module("Bilinear", 3, 3, 1, False), [A[0], B[0]]),
]


@pytest.mark.parametrize(("case", "mode"), in_modes(CASES, 20, 4))
def test_follows_pytorch(case, mode):
    assert_follows(*case[:2], mode, *case[2:])


def ctc(**options):
    """Of logits, since PyTorch's gradient is right only after `log_softmax`."""

    def build(nn):
        wrapper, loss = nn.Module(), nn.CTCLoss(**options)
        wrapper.forward = lambda logits, *rest: loss(logits.log_softmax(-1), *rest)
        return wrapper

    build.__name__ = module("CTCLoss", **options).__name__
    return build


LOGITS, TARGETS = normal(6, 3, 4), np.array([[1, 1, 2], [3, 2, 9], [9, 9, 9]])
CTC_CASES = [
    (ctc(), [LOGITS, TARGETS, np.array([6, 4, 5]), np.array([3, 2, 0])]),
    (ctc(reduction="none", blank=3), [LOGITS, np.array([0, 1, 2, 2, 0]), (6, 6, 1), (2, 2, 1)]),
    (ctc(reduction="sum", zero_infinity=True), [LOGITS, TARGETS, (3, 2, 6), (3, 2, 0)]),
    (ctc(reduction="none"), [LOGITS[:, 0], TARGETS[0], np.array(5), np.array(3)]),
]


@pytest.mark.parametrize(("case", "mode"), in_modes(CTC_CASES))
def test_ctc_follows_pytorch(case, mode):
    assert_follows(*case, mode, 1)


def test_a_target_that_no_path_spells_has_an_infinite_loss():
    logs = proa.zeros(2, 2, 3).log_softmax(2)
    targets = proa.tensor([1, 1, 1, 2, 1])
    assert F.ctc_loss(logs, targets, (2, 2), (2, 3), reduction="none").tolist() == [math.inf] * 2


@pytest.mark.parametrize("mode", MODES)
def test_binary_cross_entropy_at_certainty(mode):
    def results(library, wrap):
        def run(input, target):
            losses = library.nn.functional.binary_cross_entropy(input, target, reduction="none")
            return losses, library.autograd.grad(losses.sum(), input)

        input, target = convert(library, [np.array([0, 0, 1, 1, 1e-20]), np.arange(1.0, 6) % 2])
        return wrap(run)(input.requires_grad_(), target)

    # PyTorch rounds the bound on the slope to float32.
    assert_close(results(proa, MODES[mode]), results(torch, MODES["eager"]), rtol=1e-8)


@pytest.mark.parametrize("mode", MODES)
def test_the_loss_of_logits_at_every_order(mode):
    def derivatives(x):
        found = [F.binary_cross_entropy_with_logits(x, proa.zeros_like(x), reduction="none")]
        for _ in range(4):
            found += proa.autograd.grad(found[-1].sum(), x, create_graph=True)
        return proa.stack(found, 1)

    x = proa.tensor([0.0, -40.0, 1e4], requires_grad=True)
    expected = [[math.log(2), 0.5, 0.25, 0, -0.125], [math.exp(-40)] * 5, [1e4, 1, 0, 0, 0]]
    np.testing.assert_allclose(MODES[mode](derivatives)(x).tolist(), expected, rtol=1e-6)


def test_a_zero_vector_has_a_cosine_of_zero_and_a_finite_gradient():
    zero = proa.zeros(1, 3, requires_grad=True)
    cosine = F.cosine_similarity(zero, proa.ones(1, 3))
    assert cosine.item() == 0
    assert proa.autograd.grad(cosine + F.normalize(zero).sum(), zero)[0].isfinite().all()


def test_an_open_batch_size():
    def total(a, p, labels):
        logs = a.unsqueeze(0).expand(5, -1, -1).log_softmax(2)
        ones = proa.ones_like(labels[:, 0])
        losses = [
            F.binary_cross_entropy(a.sigmoid(), p) + F.binary_cross_entropy_with_logits(a, p),
            F.kl_div(a, p, reduction="batchmean") + F.gaussian_nll_loss(a, p, p),
            F.multi_margin_loss(a, ones) + F.multilabel_margin_loss(a, labels),
            F.ctc_loss(logs, labels.abs() % 2 + 1, 5 * ones, 2 * ones),
            F.cosine_similarity(a, p).sum() + F.triplet_margin_loss(a, p, -p) + F.huber_loss(a, p),
        ]
        return proa.stack(losses)

    assert_takes_any_batch(total, A, P, LABELS)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a, p: F.binary_cross_entropy(a, p), "input must hold probabilities"),
        (lambda a, p: F.binary_cross_entropy(p, a), "target must hold probabilities"),
        (lambda a, p: F.binary_cross_entropy_with_logits(a, p[:, :1]), r"target \(4, 1\) must"),
        (lambda a, p: F.binary_cross_entropy(p[0], p[0], p), "does not broadcast"),
        (lambda a, p: F.gaussian_nll_loss(a, a, a), "var must not be negative"),
        (lambda a, p: F.huber_loss(a, p, delta=0), "delta must be positive"),
        (lambda a, p: nn.BCELoss(reduction="batchmean"), "BCELoss: reduction"),
        (lambda a, p: F.ctc_loss(a, proa.tensor([1]), [5], [1]), "ctc_loss: .*the 4 steps"),
        (lambda a, p: F.ctc_loss(a, proa.tensor([1]), [4], [2]), "ctc_loss: .*the 1 targets"),
        (lambda a, p: nn.Bilinear(3, 2, 1).double()(a, p), "bilinear: inputs"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(*convert(proa, [A, P]))


def test_a_compiled_loss_checks_its_probabilities():
    with pytest.raises(ValueError, match="input must hold probabilities"):
        proa.compile(F.binary_cross_entropy)(*convert(proa, [A, P]))
