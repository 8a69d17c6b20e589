"""The layer ops: against ONNX Runtime, with symbolic sizes, differentiated, and given bad nodes."""

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import proa
from proa.onnx import ModelError, UnsupportedError
from tests.onnx.layer_samples import SAMPLES, Draw, col2im
from tests.onnx.models import assert_matches_ort, floats, ints, network_of, single

JIT = ("jit", "cpu")


def run(model, feed):
    return [result.numpy() for result in network_of(model).run(feed).values()]


@pytest.mark.parametrize("name", SAMPLES)
def test_random_attributes(name):
    for seed in range(2):
        assert_matches_ort(*SAMPLES[name](seed), tolerance=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", SAMPLES)
def test_many_random_attributes(name):
    for seed in range(2, 14):
        backends = JIT if seed < 3 else ("cpu",)
        assert_matches_ort(*SAMPLES[name](seed), tolerance=1e-4, backends=backends)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, [1, 10, 102, 20, 203, 30, 300]),
        ({"pads": [1, 1], "output_padding": [1]}, [10, 102, 20, 203, 30, 300]),
        ({"auto_pad": "SAME_UPPER"}, [1, 10, 102, 20, 203, 30]),
        ({"auto_pad": "SAME_LOWER"}, [10, 102, 20, 203, 30, 300]),
        ({"output_shape": [6]}, [10, 102, 20, 203, 30, 300]),
        ({"output_shape": [8]}, [1, 10, 102, 20, 203, 30, 300, 0]),
    ],
)
@pytest.mark.parametrize("opset", [7, 11, 22])
def test_the_sides_that_a_transposed_convolution_crops(attributes, expected, opset):
    inputs = [np.float32([[[1, 2, 3]]]), np.float32([[[1, 10, 100]]])]
    model, feed = single("ConvTranspose", inputs, opset, constants=(1,), strides=[2], **attributes)
    assert network_of(model, JIT).run(feed)["y0"].tolist() == [[expected]]
    assert proa.onnx.load(model)(**feed).tolist() == [[expected]]


def test_layer_norm_keeps_a_variance_beside_a_large_mean():
    inputs = [np.float32([40000, 40001, 40002, 40003]), np.ones(4, np.float32)]
    y, _, inverse_deviation = run(*single("LayerNormalization", inputs, outputs=3))
    np.testing.assert_allclose(y, [-1.341635, -0.447212, 0.447212, 1.341635], atol=1e-5)
    np.testing.assert_allclose(inverse_deviation, [0.894424], atol=1e-5)


@pytest.mark.parametrize("rank", [1, 3])
def test_col2im_on_other_than_two_axes(rank):
    # Here ONNX Runtime disagrees with ONNX's reference.
    model, feed = col2im(Draw(2), rank)
    np.testing.assert_allclose(
        run(model, feed), ReferenceEvaluator(model).run(None, feed), atol=1e-5
    )


def test_an_even_window_of_channels_leans_forwards():
    (y,) = run(*single("LRN", [np.float32([[[1], [2], [3]]])], size=2, alpha=2.0, beta=1.0))
    np.testing.assert_allclose(y.ravel(), [1 / 6, 2 / 14, 3 / 10], rtol=1e-6)


def test_group_norm_had_a_scale_for_each_group():
    x, scale, bias = floats(2, 6, 4), np.float32([2, 3]), np.float32([1, -1])
    old = run(*single("GroupNormalization", [x, scale, bias], 18, num_groups=2))
    new = run(*single("GroupNormalization", [x, scale.repeat(3), bias.repeat(3)], 21, num_groups=2))
    np.testing.assert_array_equal(old, new)


@pytest.mark.parametrize("length", [128, 131, 400, 2 * 257, 20000])
@pytest.mark.parametrize("inverse", [0, 1])
def test_long_fourier_transforms(length, inverse):
    x = floats(2, length, 2).astype(np.float64)
    (y,) = run(*single("DFT", [x], 20, inverse=inverse))
    expected = (np.fft.ifft if inverse else np.fft.fft)(x[..., 0] + 1j * x[..., 1])
    np.testing.assert_allclose(y[..., 0] + 1j * y[..., 1], expected, atol=1e-9)


def _lstm(size):
    return [floats(size + 1, size, 3), floats(2, 16, 3), floats(2, 16, 4)]


def _boxes(size):
    return [
        Draw(0).between(0, 4, 1, 9 * size, 4),
        floats(1, 2, 9 * size),
        ints(5),
        np.float32([0.3]),
    ]


def _regions(size):
    return [floats(2, 3, size + 3, 7), Draw(0).between(0, 6, size, 4).cumsum(1), ints(*[1] * size)]


def _cached(size):
    past = floats(size, 2, 2 * size, 8)
    new = floats(size, 2, size + 1, 8, seed=1)
    return [floats(size, 4, size + 1, 8), new, -new, floats(size + 1, 3 * size + 1), past, -past]


def _image(*constants):
    return lambda size: [floats(size, 2, size + 3, 2 * size + 1), *constants]


_HALVED = {"kernel_shape": [3, 3], "strides": [2, 2]}
_TWO_WAY = {"hidden_size": 4, "direction": "bidirectional", "outputs": 3}
# The op, its inputs for some size, the attributes, and the op that has to do the work.
GROWING = [
    ("Conv", _image(floats(3, 2, 3, 3)), {**_HALVED, "auto_pad": "SAME_UPPER"}, "conv2d"),
    (
        "ConvTranspose",
        _image(floats(2, 3, 3, 3)),
        {**_HALVED, "auto_pad": "SAME_LOWER"},
        "conv_transpose2d",
    ),
    ("MaxPool", _image(), {**_HALVED, "ceil_mode": 1, "outputs": 2}, "max_pool"),
    ("AveragePool", _image(), {**_HALVED, "auto_pad": "SAME_LOWER"}, "avg_pool"),
    ("Resize", _image(None, np.float32([1, 1, 2, 2])), {}, "resample"),
    ("Resize", _image(None, np.float32([1, 1, 1.5, 0.5])), {"mode": "cubic"}, "resample"),
    ("Resize", _image(None, None, ints(5, 6)), {"mode": "linear", "axes": [2, 3]}, "resample"),
    ("InstanceNormalization", _image(floats(2), floats(2)), {}, "group_norm"),
    ("BatchNormalization", _image(*[np.float32([1, 2])] * 4), {}, None),
    ("LRN", _image(), {"size": 3}, "avg_pool"),
    ("LayerNormalization", lambda size: [floats(size, 4), floats(4)], {}, "layer_norm"),
    ("Attention", _cached, {"opset": 24, "is_causal": 1, "outputs": 3}, "attention"),
    ("Attention", _cached, {"opset": 23, "softcap": 2.0, "outputs": 3}, None),
    ("LSTM", _lstm, _TWO_WAY, "recurrence"),
    ("LSTM", _lstm, {**_TWO_WAY, "clip": 0.5}, None),
    ("NonMaxSuppression", _boxes, {}, None),
    ("RoiAlign", _regions, {"output_height": 2, "output_width": 2}, None),
    ("STFT", lambda size: [floats(size, 9 * size, 1), np.int64(3), floats(8)], {}, None),
]


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "worker"), GROWING, ids=[x[0] for x in GROWING]
)
def test_one_program_serves_every_size(op, inputs, attributes, worker):
    small, large = inputs(2), inputs(5)
    fixed = [
        i for i, (a, b) in enumerate(zip(small, large, strict=True)) if np.shape(a) == np.shape(b)
    ]
    model, feed = single(op, small, constants=fixed, **attributes)
    larger = single(op, large, constants=fixed, **attributes)[1]
    for value in model.graph.input:
        sizes = zip(feed[value.name].shape, larger[value.name].shape, strict=True)
        shape = [a if a == b else f"from_{a}_to_{b}" for a, b in sizes]
        value.CopyFrom(
            helper.make_tensor_value_info(value.name, value.type.tensor_type.elem_type, shape)
        )
    program = network_of(model).program  # which a network that specialises has not got yet
    assert worker is None or worker in {op.type for op in program.ops}
    assert_matches_ort(model, feed, larger, tolerance=1e-4)


_WITHOUT_SLOPE = ("quantize", "integer", "suppression", "mel_weights")


def _in_float64(model, feed):
    def widens(name):
        node = model.graph.node[0]
        return node.op_type not in ("Resize", "Upsample") or name == node.input[0]

    for value in model.graph.input:
        if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT and widens(value.name):
            value.type.tensor_type.elem_type = onnx.TensorProto.DOUBLE
            feed[value.name] = feed[value.name].astype(np.float64)
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and widens(tensor.name):
            wide = onnx.numpy_helper.to_array(tensor).astype(np.float64)
            tensor.CopyFrom(onnx.numpy_helper.from_array(wide, tensor.name))
    return model


@pytest.mark.parametrize(
    "name", [x for x in SAMPLES if not any(word in x for word in _WITHOUT_SLOPE)]
)
def test_gradients_match_finite_differences(name):
    for seed in range(2):
        model, feed = SAMPLES[name](seed)
        module, x = proa.onnx.load(_in_float64(model, feed)), proa.tensor(feed["x0"])
        leaves = [x.requires_grad_(), *module.parameters()]

        def total(module=module, feed=feed | {"x0": x}):
            y = module(**feed)
            return (y[0] if isinstance(y, tuple) else y).sin().sum()

        for leaf, slope in zip(leaves, proa.autograd.grad(total(), leaves), strict=True):
            step, ends = 1e-6 * proa.tensor(floats(*leaf.shape), dtype=proa.float64), []
            with proa.no_grad():
                for move in (step, -2 * step):
                    leaf += move
                    ends.append(total().item())
                leaf += step
            assert (slope * step).sum().item() == pytest.approx(
                (ends[0] - ends[1]) / 2, 1e-5, 1e-11
            )


def test_batch_first_sequences():
    x, w, r, h = floats(5, 3, 2), floats(2, 12, 2), floats(2, 12, 4), floats(2, 3, 4)
    attributes = {"outputs": 2, "direction": "bidirectional", "hidden_size": 4}
    y, last = run(*single("GRU", [x, w, r, None, None, h], **attributes))
    turned = [x.swapaxes(0, 1), w, r, None, None, h.swapaxes(0, 1)]
    other_y, other_last = run(*single("GRU", turned, layout=1, **attributes))
    np.testing.assert_allclose(other_y, y.transpose(2, 0, 1, 3), atol=1e-6)
    np.testing.assert_allclose(other_last, last.swapaxes(0, 1), atol=1e-6)


_MANY = np.zeros((100, 100), np.float32)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "mean", "deviation"),
    [
        ("RandomUniform", [], {"shape": [100, 100], "low": 1.0, "high": 4.0}, 2.5, 0.75**0.5),
        ("RandomUniformLike", [_MANY], {}, 0.5, 12**-0.5),
        ("RandomNormal", [], {"shape": [100, 100], "mean": 2.0, "scale": 0.5}, 2, 0.5),
        ("RandomNormalLike", [_MANY], {"dtype": onnx.TensorProto.DOUBLE}, 0, 1),
        ("Bernoulli", [_MANY + 0.1], {}, 0.1, 0.3),
        ("Multinomial", [np.log(np.float32([[1, 9]]))], {"sample_size": 10000}, 0.9, 0.3),
        ("Dropout", [_MANY + 1, np.float32(0.2), np.True_], {}, 1, 0.5),
    ],
)
def test_a_seed_starts_a_stream_that_goes_on(op, inputs, attributes, mean, deviation):
    model, feed = single(op, inputs, seed=7 if op == "Dropout" else 7.0, **attributes)
    network, module = network_of(model), proa.onnx.load(model)
    first, second = (network.run(feed)["y0"].numpy() for _ in range(2))
    assert (first.mean(), first.std()) == pytest.approx((mean, deviation), abs=0.04)
    assert (first != second).any()
    for expected in (first, second):
        np.testing.assert_allclose(module(**feed).numpy(), expected, atol=1e-6)


def test_without_a_seed_the_default_generator_draws():
    network, draws = network_of(single("RandomNormal", [], shape=[9])[0]), []
    for seed in (1, 1, 2):
        proa.manual_seed(seed)
        draws.append(network.run({})["y0"].tolist())
    assert draws[0] == draws[1] != draws[2]


_X, _W = floats(1, 2, 6, 6), floats(3, 2, 3, 3)
_SEQUENCE = [floats(4, 1, 2), floats(1, 3, 2), floats(1, 3, 3)]


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("Conv", [_X, _W], {"strides": [0, 1]}, "strides must be 2 numbers of at least 1"),
        ("Conv", [_X, _W], {"pads": [1, 1]}, "pads must be 4 numbers"),
        ("Conv", [_X, _W], {"kernel_shape": [2, 2]}, r"the weight's is \(3, 3\)"),
        ("Conv", [_X, _W], {"auto_pad": "SAME"}, "'SAME', which is none of"),
        ("Conv", [_X, _W], {"group": 0}, "groups must be positive"),
        ("ConvTranspose", [_X, _W], {}, "input has 2 channels"),
        ("MaxPool", [_X], {"kernel_shape": [7, 7]}, "does not fit"),
        ("Resize", [_X], {}, "either scales or sizes"),
        ("Resize", [_X, None, np.float32([1, 1, 0, 1])], {}, "scales must be positive"),
        ("Resize", [_X, None, None, ints(3, 3)], {}, "4 axes cannot be resized"),
        ("Resize", [_X, None, np.float32([1, 1, 1e9, 1e9])], {}, "the limit is"),
        ("RNN", _SEQUENCE, {"hidden_size": 4}, r"W must have shape \(1, 4, 2\)"),
        ("QuantizeLinear", [_X, floats(3)], {}, r"need shape \(2,\)"),
        ("DFT", [_X], {}, "needs a last axis of 1"),
    ],
)
def test_a_bad_node_is_named(op, inputs, attributes, message):
    model, _ = single(op, inputs, constants=range(1, 9), **attributes)
    with pytest.raises(ModelError, match=f"{op}.*{message}"):
        network_of(model)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Conv", [floats(1, 1, 2, 2, 2, 2), floats(1, 1, 1, 1, 1, 1)], {}),
        ("RNN", _SEQUENCE, {"activations": ["Gelu"]}),
        ("QuantizeLinear", [_X, np.float32(1), np.uint16(0)], {}),
        (
            "AveragePool",
            [_X],
            {"kernel_shape": [2, 2], "dilations": [2, 2], "ceil_mode": 1, "count_include_pad": 1},
        ),
    ],
)
def test_what_is_not_implemented_is_refused(op, inputs, attributes):
    with pytest.raises(UnsupportedError, match=f"{op}.*not supported"):
        network_of(single(op, inputs, 21, constants=range(1, 9), **attributes)[0])
