"""Multi-head attention and the transformer give PyTorch's values and derivatives."""

import math

import numpy as np
import pytest
import torch

import proa
from proa import nn
from tests.pytorch_twins import (
    assert_close,
    assert_follows,
    assert_takes_any_batch,
    convert,
    in_modes,
    module,
    normal,
)

pytestmark = pytest.mark.filterwarnings("ignore:enable_nested_tensor", "ignore:Support for mism")

QUERY, KEY, VALUE = normal(3, 2, 4), normal(5, 2, 4, seed=1), normal(5, 2, 4, seed=2)
CAUSAL = np.triu(np.ones((3, 3), bool), 1)
PADDING = np.array([[0, 0, 1, 0, 1], [0, 0, 0, 0, 1]], bool)
SMALL = {"dim_feedforward": 6, "dropout": 0.0}


def attention(**options):
    return module("MultiheadAttention", 4, 2, **options)


def batch_first(*arrays):
    return [array.swapaxes(0, 1) for array in arrays]


ALL = [QUERY, KEY, VALUE]
EXTRA_KEYS = attention(add_bias_kv=True, add_zero_attn=True)
CASES = [
    (attention(), ALL),
    (attention(bias=False, batch_first=True), [*batch_first(*ALL), PADDING, False]),
    (attention(kdim=3, vdim=1), [QUERY, KEY[..., :3], VALUE[..., :1], None, True, normal(4, 3, 5)]),
    (EXTRA_KEYS, [*ALL, PADDING, True, normal(3, 5) > 0, False]),
    (EXTRA_KEYS, [*ALL, normal(2, 5), False, normal(3, 5)]),
    (attention(), [*(x[:, 0] for x in ALL), PADDING[0], True, normal(2, 3, 5), False]),
    (attention(), [QUERY, QUERY, QUERY, None, False, CAUSAL, True, True]),
    (attention(), [QUERY, QUERY, QUERY, PADDING[:, :3], False, CAUSAL, True, True]),
    (module("TransformerEncoderLayer", 4, 2, **SMALL), [QUERY, CAUSAL, PADDING[:, :3]]),
    (module("TransformerEncoderLayer", 4, 1, 6, 0.0, "gelu", 0.1, True, True, False), [QUERY]),
    (module("TransformerDecoderLayer", 4, 2, norm_first=True, **SMALL), [QUERY, KEY, CAUSAL]),
    (
        module("Transformer", 4, 2, 2, 2, **SMALL),
        [KEY, QUERY, None, CAUSAL, None, PADDING, None, PADDING, None, True],
    ),
]


@pytest.mark.parametrize(("case", "mode"), in_modes(CASES, 12, 2))
def test_follows_pytorch(case, mode):
    # Only this backend of PyTorch's has a second derivative.
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        assert_follows(*case, mode, 2 if mode == "eager" else 1)


@pytest.mark.parametrize("need_weights", [False, True])
def test_a_query_that_may_see_no_key_gives_no_nan(need_weights):
    layer = nn.MultiheadAttention(4, 2).double()
    query, key = convert(proa, [QUERY, KEY])
    output, _ = layer(query, key, key, proa.tensor([[True] * 5, [False] * 5]), need_weights)
    output.square().sum().backward()
    assert not output[:, 0].any()
    assert all(parameter.grad.isfinite().all() for parameter in layer.parameters())


@pytest.mark.parametrize("need_weights", [False, True])
def test_dropout_acts_in_training(need_weights):
    layer, x = nn.MultiheadAttention(4, 2, 0.5).double(), convert(proa, KEY)
    assert not proa.equal(*(layer(x, x, x, None, need_weights)[0] for _ in range(2)))
    assert proa.equal(*(layer.eval()(x, x, x, None, need_weights)[0] for _ in range(2)))


def test_initial_weights_have_pytorchs_spread():
    proa.manual_seed(0)
    torch.manual_seed(0)
    for build in (
        module("Transformer", 128, 2, 1, 1, 128),
        module("MultiheadAttention", 256, 2, add_bias_kv=True, kdim=32),
    ):
        ours, theirs = (
            {name: x.square().mean().sqrt() for name, x in build(library).state_dict().items()}
            for library in (nn, torch.nn)
        )
        assert_close(ours, theirs, rtol=0.2)


def test_the_causal_mask():
    assert nn.Transformer.generate_square_subsequent_mask(2).tolist() == [[0, -math.inf], [0, 0]]


@pytest.mark.parametrize("is_batch_first", [False, True])
def test_an_open_batch_size_or_length(is_batch_first):
    model = nn.Transformer(4, 2, 1, 1, batch_first=is_batch_first, **SMALL).double()
    assert_takes_any_batch(lambda x: model(x, x, src_key_padding_mask=mask(x, is_batch_first)), KEY)


def mask(input, is_batch_first):
    flags = input[..., 0] > 0.5
    return flags if is_batch_first else flags.T


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"attn_mask": np.zeros((5, 3))}, ValueError, r"attn_mask must have shape \(3, 5\)"),
        ({"key_padding_mask": PADDING.T}, ValueError, r"key_padding_mask .* \(2, 5\)"),
        ({"attn_mask": np.zeros((3, 5), int)}, TypeError, "bool or floating"),
        ({"is_causal": True}, ValueError, "no attn_mask"),
        ({"value": QUERY}, ValueError, "a value for each key"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    arguments = convert(proa, {"query": QUERY, "key": KEY, "value": VALUE, **options})
    with pytest.raises(error, match=message):
        nn.MultiheadAttention(4, 2).double()(**arguments)
