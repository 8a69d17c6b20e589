"""Embeddings' options and bags give PyTorch's values and derivatives."""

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
    in_modes,
    module,
    normal,
)

INDICES = np.array([[0, 4, 2], [4, 4, 1]])
FLAT, OFFSETS = INDICES.ravel(), np.array([0, 1, 1, 3])
CASES = [
    (module("Embedding", 5, 3, 2, scale_grad_by_freq=True), [INDICES]),
    (module("Embedding", 5, 3, max_norm=1.2, norm_type=1.0), [INDICES]),
    *(
        case
        for mode in ("sum", "mean", "max")
        for case in [
            (module("EmbeddingBag", 5, 3, mode=mode), [INDICES]),
            (module("EmbeddingBag", 5, 3, mode=mode, padding_idx=0), [FLAT, OFFSETS]),
        ]
    ),
    (module("EmbeddingBag", 5, 3, 1.0, include_last_offset=True), [FLAT, np.array([0, 2, 6])]),
    (module("EmbeddingBag", 5, 3, mode="sum"), [FLAT, OFFSETS, normal(6)]),
]


@pytest.mark.parametrize(("case", "mode"), in_modes(CASES, 4))
def test_follows_pytorch(case, mode):
    assert_follows(*case, mode, 1)


@pytest.mark.parametrize("mode", MODES)
def test_max_norm_shortens_only_the_rows_that_are_read(mode):
    layer = nn.Embedding.from_pretrained(proa.tensor([[3.0, 4], [6, 8], [0, 1]]), max_norm=2.5)
    MODES[mode](layer)(proa.tensor([0, 2, 0]))
    np.testing.assert_allclose(layer.weight.tolist(), [[1.5, 2], [6, 8], [0, 1]], rtol=1e-6)
    assert not layer.weight.requires_grad


@pytest.mark.parametrize("classes", [-1, 7])
def test_one_hot(classes):
    theirs = torch.nn.functional.one_hot(convert(torch, INDICES), classes)
    assert_close(F.one_hot(convert(proa, INDICES), classes), theirs)


def test_an_open_batch_size():
    bag = nn.EmbeddingBag(5, 5, padding_idx=1).double()
    assert_takes_any_batch(lambda x, i: x * bag(i) + F.one_hot(i, 5).sum(1), normal(2, 5), INDICES)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda i: F.one_hot(i, 4), IndexError, "one_hot: index 4"),
        (lambda i: nn.EmbeddingBag(5, 2)(i), ValueError, "vector of offsets"),
        (lambda i: nn.EmbeddingBag(5, 2)(i, i[1:]), ValueError, "start at 0"),
        (lambda i: nn.EmbeddingBag(5, 2)(i, i), ValueError, "not decrease"),
        (lambda i: nn.EmbeddingBag(5, 2)(i, i[:2] * 2), ValueError, "the 6 indices"),
        (lambda i: nn.EmbeddingBag(5, 2, mode="min")(i[None]), ValueError, "'min'"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call(convert(proa, FLAT))
