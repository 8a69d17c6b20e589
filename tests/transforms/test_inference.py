"""Each rewrite for inference fires on its spellings, lets near misses be, and keeps the results."""

import math
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest

import proa
from proa import runtime, static
from proa.ir import ops
from proa.nn import functional as F
from proa.transforms import optimize
from tests.runtime.programs import build, constant, draw, layout

SIZES = {"b": 2, "n": 5, "m": 7}
LOWEST = float(np.finfo(np.float32).min)


def recorded(function, shapes, weights):
    """The program of `function(*inputs, *weights)`, with the weights as its constants."""
    program = static.Program()
    with static.program_guard(program):
        shapes = [*shapes, *(weight.shape for weight in weights)]
        function(*[static.data(f"x{i}", shape) for i, shape in enumerate(shapes)])
    program = program.runnable()
    for weight in reversed(weights):
        program.constants[program.inputs.pop()] = proa.from_numpy(weight)
    return program


def rewritten(function, shapes, weight_shapes=(), feed=None):
    """The ops after the rewrites, once the network has been checked against eager mode."""
    weights = [draw(*shape, seed=10 + i) for i, shape in enumerate(weight_shapes)]
    feed = feed or [draw(*[SIZES.get(n, n) for n in s], seed=i) for i, s in enumerate(shapes)]
    program = recorded(function, shapes, weights)
    expected = function(*map(proa.from_numpy, [*feed, *weights])).numpy()
    (found,) = runtime.load(program, ("cpu",)).execute(list(map(proa.from_numpy, feed)))
    finite = np.isfinite(expected)
    assert finite.any()
    allowed = 1e-5 * np.abs(expected[finite]).max()
    np.testing.assert_allclose(found.numpy()[finite], expected[finite], 0, allowed)
    return optimize(program).ops


def types(*arguments, **options):
    return [op.type for op in rewritten(*arguments, **options)]


def softmax_of(x, dim=-1, summed=-1):
    weights = (x - x.amax(dim, keepdim=True)).exp()
    return weights / weights.sum(summed, keepdim=True)


SLOPE = math.sqrt(2 / math.pi)
ACTIVATIONS = [
    ("gelu", lambda x: x * (proa.erf(x / 1.4142135381698608) + 1) * 0.5),
    ("gelu", lambda x: 0.5 * x * (1 + proa.erf(x * math.sqrt(0.5)))),
    ("gelu", lambda x: x * ((1 + proa.erf(x / math.sqrt(2))) / 2)),
    ("gelu_tanh", lambda x: 0.5 * x * (1 + proa.tanh(SLOPE * (x + 0.044715 * x**3)))),
    ("gelu_tanh", lambda x: 0.5 * x * (1 + proa.tanh(SLOPE * (x + 0.044715 * (x * x * x))))),
    ("gelu_tanh", lambda x: 0.5 * x * (1 + proa.tanh(x * SLOPE * (1 + 0.044715 * x * x)))),
    ("silu", lambda x: proa.sigmoid(x) * x),
    ("silu", lambda x: x / (1 + proa.exp(-x))),
    ("softmax", softmax_of),
    ("clamp_min clamp_max", F.relu6),
    ("clamp_min clamp_max", lambda x: F.hardtanh(x, -0.3, 0.7)),
]
NEAR_ACTIVATIONS = [
    ("erf", lambda x: 0.5 * x * (1 + proa.erf(x / 1.414))),
    ("erf", lambda x: 0.5 * x * (2 + proa.erf(x / math.sqrt(2)))),
    ("erf", lambda x: 0.5 * x * (1 + proa.erf(x.abs() / math.sqrt(2)))),
    ("tanh", lambda x: 0.5 * x * (1 + proa.tanh(SLOPE * (x + 0.044715 * x**2)))),
    ("tanh", lambda x: 0.5 * x * (1 + proa.tanh(SLOPE * x))),
    ("sigmoid", lambda x: x * proa.sigmoid(1.702 * x)),
    ("exp", lambda x: x / (1 + proa.exp(x))),
    ("exp", lambda x: softmax_of(x, summed=0)),
    ("where", lambda x: proa.where(x <= 0, 0.1, proa.where(x >= 1, 1.0, x))),
    ("where", lambda x: proa.where(x <= 1, 1.0, proa.where(x >= 0, 0.0, x))),
]


@pytest.mark.parametrize(("expected", "function"), ACTIVATIONS)
def test_activations_are_recognised(expected, function):
    assert types(function, [("b", "n")]) == expected.split()


@pytest.mark.parametrize(("kept", "function"), NEAR_ACTIVATIONS)
def test_other_curves_stay(kept, function):
    assert kept in types(function, [("b", "n")])


def mean(x, dim=-1):
    return x.mean(dim, keepdim=True)


def layer_norm(x, w, b, center=-1, spread=-1, power=2):
    centered = x - mean(x, center)
    return centered / (mean(centered**power, spread) + 1e-5).sqrt() * w + b


def distributed_norm(x, w, b, sign=1):
    scale = proa.rsqrt(mean((x - mean(x)).square()) + 1e-3) * w
    return x * scale + (b - mean(sign * x) * scale)


def summed_norm(x, w, b, count=8):
    centered = x - x.sum(-1, keepdim=True) / 8
    variance = (centered * centered).sum(-1, keepdim=True) / count
    return b + w * centered * proa.rsqrt(1e-2 + variance)


NORMS = [
    ("layer_norm", layer_norm),
    ("layer_norm", distributed_norm),
    ("layer_norm", summed_norm),
    ("rms_norm add", lambda x, w, b: w * (x * (1 / (mean(x**2) + 1e-6).sqrt())) + b),
    ("mean sub rms_norm add", lambda *x: layer_norm(*x, center=1)),
]
NEAR_NORMS = [
    lambda *x: layer_norm(*x, spread=1),
    lambda *x: layer_norm(*x, power=4),
    lambda *x: summed_norm(*x, count=7),
    lambda *x: distributed_norm(*x, sign=-1),
    lambda x, w, b: (x - mean(x)) / (mean((x - mean(x)) ** 2).sqrt() + 0.1) * w + b,
]


@pytest.mark.parametrize(("expected", "function"), NORMS)
def test_norms_are_recognised(expected, function):
    assert types(function, [("b", "n", 8)], [(8,), (8,)]) == expected.split()


@pytest.mark.parametrize("function", NEAR_NORMS)
def test_other_statistics_stay(function):
    assert not {"layer_norm", "rms_norm"} & {*types(function, [("b", "n", 8)], [(8,), (8,)])}


def test_a_norm_takes_no_weight_after_its_bias():
    found = types(lambda x, w, b: layer_norm(x, w, b) * w, [("n", 8)], [(8,), (8,)])
    assert found == ["layer_norm", "mul"]


def zeroed(weights):
    return proa.where(weights.isnan(), 0.0, weights)


# From queries, keys as columns, and a mask of ones and zeros, the weights of the values.
ATTENTIONS = [
    lambda q, k, m: (q @ k / 2 + (1 - m) * LOWEST).softmax(-1),
    lambda q, k, m: ((1 - m) * -1e4 + (q * 0.5) @ k).softmax(-1),
    lambda q, k, m: zeroed(((q * 0.7) @ (k * 0.7) + m.log()).softmax(-1)),
    lambda q, k, m: proa.where(m > 0, q @ k * 0.5, LOWEST).softmax(-1),
    lambda q, k, m: (q @ k).masked_fill(m == 0, -math.inf).softmax(-1),
    lambda q, k, m: (proa.where(m > 0, q @ k + m, LOWEST) + m * 3).softmax(-1),
    lambda q, k, m: softmax_of(q @ (k / 3) + m),
]
NEAR_ATTENTIONS = [
    lambda q, k, m: (q @ k).masked_fill(m == 0, -1e4).softmax(-1),
    lambda q, k, m: (q @ k + m).softmax(-2),
    lambda q, k, m: (q @ k * m).softmax(-1),
    lambda q, k, m: ((q @ k + m) * 2).softmax(-1),
    lambda q, k, m: (q @ k).softmax(-1) * m,
]


def attention_types(weights):
    def attend(q, k, v, mask):
        q, v = q.transpose(1, 2), v.transpose(1, 2)
        return (weights(q, k.permute(0, 2, 3, 1), mask) @ v).transpose(1, 2)

    mask = np.ones((2, 1, 5, 7), np.float32)
    mask[0, 0, :, 4:] = mask[1, 0, 2] = 0  # the second is a query that sees no key
    feed = [draw(2, 5, 3, 4), draw(2, 7, 3, 4, seed=1), draw(2, 7, 3, 6, seed=2), mask]
    shapes = [("b", "n", 3, 4), ("b", "m", 3, 4), ("b", "m", 3, 6), ("b", 1, "n", "m")]
    return types(attend, shapes, feed=feed)


@pytest.mark.parametrize("weights", ATTENTIONS)
def test_attention_is_recognised(weights):
    found = attention_types(weights)
    assert "attention" in found
    assert "matmul" not in found


@pytest.mark.parametrize("weights", NEAR_ATTENTIONS)
def test_other_weightings_stay(weights):
    assert "attention" not in attention_types(weights)


def test_attention_whose_weights_are_read_elsewhere_stays():
    def attend(q, k):
        weights = (q @ k).softmax(-1)
        return weights @ q + weights

    assert "attention" not in types(attend, [(4, 4), (4, 4)])


def batch_norm(x, a, b):
    return F.batch_norm(x, a, b * b + 0.5, b, a)


IMAGES = ("b", 4, 6, 6)
FOLDED = [
    ("conv2d", lambda x, w, a, b: batch_norm(F.conv2d(x, w), a, b), IMAGES, (6, 4, 3, 3)),
    ("conv2d", lambda x, w, a, b: (F.conv2d(x, w, b) - a.view(6, 1, 1)) / 3, IMAGES, (6, 4, 1, 1)),
    (
        "conv_transpose2d",
        lambda x, w, a, b: batch_norm(F.conv_transpose2d(x, w, a, groups=2), a, b),
        IMAGES,
        (4, 3, 2, 2),
    ),
    ("linear", lambda x, w, a, b: batch_norm(F.linear(x, w, a), a, b), ("b", 4), (6, 4)),
    ("linear", lambda x, w, a, b: x @ w.T * a + b, ("b", "n", 4), (6, 4)),
    ("matmul add", lambda x, w, a, b: (x @ w + a) * b + a, ("b", "n", 4), (4, 6)),
    # Near misses: along the pixels, along the rows, and a result that is read twice.
    ("conv2d mul", lambda x, w, a, b: F.conv2d(x, w, b) * a, IMAGES, (6, 4, 1, 1)),
    ("linear rescale", lambda x, w, a, b: batch_norm(F.linear(x, w), a, b), ("b", 6, 4), (6, 4)),
    ("matmul mul add", lambda x, w, a, b: (y := x @ w) * (a + b) + y, ("b", 4), (4, 6)),
]


@pytest.mark.parametrize(("expected", "function", "shape", "weight"), FOLDED)
def test_scales_and_shifts_move_into_layers(expected, function, shape, weight):
    assert types(function, [shape], [weight, (6,), (6,)]) == expected.split()


def test_a_scale_that_is_fed_stays():
    assert types(lambda x, a, w: x @ w * a, [("b", 4), (6,)], [(4, 6)]) == ["matmul", "mul"]


def test_a_layer_of_integers_keeps_its_exact_sums():
    weight = np.arange(24, dtype=np.float32).reshape(4, 6)
    program = optimize(recorded(lambda x, w: x @ w * 0.1, [(2, 4)], [weight]))
    assert [op.type for op in program.ops] == ["matmul", "mul"]


def test_a_large_weight_is_dequantised_at_load_and_held_once():
    codes = np.random.default_rng(0).integers(-128, 128, (2500, 2000), np.int8)

    def layer(program, x):
        weight = ops.cast(constant(program, codes), proa.float32)
        weight = ops.mul(ops.sub(weight, 3), 0.01)
        return ops.matmul(x, ops.transpose(weight, 0, 1))

    program = optimize(build(layer, x=(1, 2000)))
    assert [op.type for op in program.ops] == ["linear"]
    (weight,) = program.constants.values()
    np.testing.assert_array_equal(weight.numpy(), (codes.astype(np.float32) - 3) * np.float32(0.01))


def test_a_transposed_weight_shares_its_memory():
    table = draw(30, 8)
    program = build(lambda p, x: ops.matmul(x, ops.transpose(constant(p, table), 0, 1)), x=(2, 8))
    (weight,) = optimize(program).constants.values()
    assert weight.data_ptr() == table.ctypes.data


def inverted_block(x, widen, filters, narrow, gate, **window):
    y = F.relu6(F.conv2d(x, widen))
    y = F.silu(
        F.conv2d(y, filters, gate.flatten(), groups=y.shape[1] // filters.shape[1], **window)
    )
    y = proa.cat([y, y * proa.sigmoid(y.mean((2, 3), keepdim=True) * gate)], 1)
    return F.conv2d(y, narrow)


@pytest.mark.parametrize("channels", [5, 48])
@pytest.mark.parametrize(
    ("kernel", "window"),
    [
        ((3, 3), {"padding": 1}),
        ((3, 5), {"stride": 2, "padding": (1, 2)}),
        ((2, 3), {"stride": (1, 3), "dilation": 2}),
        ((1, 7), {"padding": (2, 9), "dilation": 4}),
    ],
)
def test_layers_around_a_depthwise_one_keep_their_channels_last(channels, kernel, window):
    weights = [
        (channels, 3, 1, 1),
        (channels, 1, *kernel),
        (9, 2 * channels, 1, 1),
        (channels, 1, 1),
    ]
    found = rewritten(lambda *x: inverted_block(*x, **window), [("b", 3, "m", 17)], weights)
    assert [op.descriptor.layout for op in found if op.type == "conv2d"] == ["NHWC"] * 3
    assert [op.type for op in found].count("permute") == 2


def test_dense_convolutions_keep_their_layout():
    weights = [(4, 3, 1, 1), (4, 4, 3, 3), (9, 8, 1, 1), (4, 1, 1)]
    assert "permute" not in types(inverted_block, [("b", 3, 7, 7)], weights)


@pytest.mark.parametrize("backends", [("cpu",), ("jit", "cpu")])
@pytest.mark.parametrize("function", [f for name, f in ACTIVATIONS[2:] if name != "softmax"])
def test_a_recognised_activation_joins_its_layer(function, backends):
    x, weight = draw(2, 3, 6, 6), draw(4, 3, 3, 3, seed=1)
    net = runtime.load(
        recorded(lambda x, w: function(F.conv2d(x, w)), [x.shape], [weight]), backends
    )
    expected = function(F.conv2d(proa.from_numpy(x), proa.from_numpy(weight)))
    np.testing.assert_allclose(
        net.execute([proa.from_numpy(x)])[0].numpy(), expected.numpy(), 0, 1e-5
    )
    assert [backend for backend, _ in layout(net)] == ["cpu"]


def test_compiled_code_keeps_the_rounding_of_eager_code():
    _, gelu = ACTIVATIONS[0]
    x = proa.from_numpy(draw(1000))
    assert proa.equal(proa.compile(gelu, backends=("cpu",), fullgraph=True)(x), gelu(x))


def test_threads_bring_new_shapes_at_once():
    def encoder(x, w, scale, shift):
        y = layer_norm(F.gelu(x @ w + shift), scale, shift)
        return (y @ y.mT / 160).softmax(-1) @ y + x

    weights = [draw(160, 160) / 12, draw(160, seed=1), draw(160, seed=2)]
    net, start = runtime.load(recorded(encoder, [("n", 160)], weights)), Barrier(4)

    def work(thread):
        start.wait()
        for length in range(1 + thread % 2, 41, 2):  # more than the network keeps plans for
            x = draw(length, 160, seed=thread)
            (found,) = net.run({"x0": x}).values()
            expected = encoder(*map(proa.from_numpy, [x, *weights]))
            np.testing.assert_allclose(found.numpy(), expected.numpy(), 0, 1e-4)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
