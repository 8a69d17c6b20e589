"""Quantised models as ONNX Runtime's quantizer makes them, and exact integer sums."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import proa
from tests.onnx.layer_samples import Draw
from tests.onnx.models import assert_matches_ort, floats, network_of, parsed, single

CONVNET = """
net (float[N, 3, 12, 12] x) => (float[N, 5] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)
    b = Relu(a)
    c = Conv<pads = [1, 1, 1, 1]>(b, w2, b1)
    d = Add(b, c)
    gate = Sigmoid(d)
    e = Mul(d, gate)
    f = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(e)
    g = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(e)
    h = Concat<axis = 1>(f, g)
    i = LeakyRelu<alpha = 0.1>(h)
    j = GlobalAveragePool(i)
    k = Flatten(j)
    l = Gemm<transB = 1>(k, w3, b3)
    m = MatMul(l, w4)
    y = Softmax(m)
}
"""
SHAPES = {
    "w1": (8, 3, 3, 3),
    "b1": (8,),
    "w2": (8, 8, 3, 3),
    "w3": (7, 16),
    "b3": (7,),
    "w4": (7, 5),
}


class Batches(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = iter([{"x": floats(8, 3, 12, 12, seed=seed)} for seed in range(2)])

    def get_next(self):
        return next(self.left, None)


def assert_close_to_ort(path, step, *feeds):
    """A value on the edge between two codes may fall either way, and so move a result a `step`."""
    options = onnxruntime.SessionOptions()
    # Its fused kernels for uint8 by int8 saturate on some processors.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(path, options)
    network, module = proa.runtime.load(path), proa.onnx.load(path)
    for feed in feeds:
        (expected,) = session.run(None, feed)
        assert expected.std() > 10 * step
        for result in (network.run(feed)["y"], module(**feed)):
            errors = abs(result.detach().numpy() - expected)
            assert errors.max() <= 1.01 * step
            assert np.mean(errors < 1e-5) >= 0.8


@pytest.fixture
def convnet(tmp_path):
    weights = {
        name: floats(*shape, seed=len(name + str(shape))) / 3 for name, shape in SHAPES.items()
    }
    onnx.save(parsed(CONVNET, **weights), tmp_path / "float.onnx")
    return tmp_path / "float.onnx", tmp_path / "quantised.onnx"


def ops_in(path):
    return {node.op_type for node in onnx.load(path).graph.node}


@pytest.mark.parametrize(
    ("form", "codes", "per_channel", "expected"),
    [
        (QuantFormat.QDQ, QuantType.QInt8, True, {"QuantizeLinear", "Conv"}),
        pytest.param(QuantFormat.QDQ, QuantType.QUInt8, False, {"Gemm"}, marks=pytest.mark.slow),
        (QuantFormat.QOperator, QuantType.QUInt8, False, {"QLinearConv", "QLinearAdd", "QGemm"}),
        (QuantFormat.QOperator, QuantType.QUInt8, True, {"QLinearMatMul", "QLinearSoftmax"}),
    ],
)
def test_statically_quantised(convnet, form, codes, per_channel, expected):
    options = {"per_channel": per_channel, "activation_type": codes, "weight_type": codes}
    quantization.quantize_static(*convnet, Batches(), quant_format=form, **options)
    assert expected <= ops_in(convnet[1])
    assert_close_to_ort(convnet[1], 1 / 255, *({"x": floats(n, 3, 12, 12, seed=5)} for n in (2, 9)))


def test_dynamically_quantised(convnet):
    quantization.quantize_dynamic(*convnet, weight_type=QuantType.QUInt8)
    assert {"DynamicQuantizeLinear", "ConvInteger", "MatMulInteger"} <= ops_in(convnet[1])
    assert_close_to_ort(convnet[1], 1e-3, *({"x": floats(n, 3, 12, 12)} for n in (1, 4)))


@pytest.mark.parametrize("constants", [(), (1,)])
@pytest.mark.parametrize("depth", [258, 259, 3001, 30001])
def test_a_product_is_exact_where_float32_would_round(depth, constants):
    a, b = (
        255 - Draw(seed).codes(np.uint8, *shape) // 64
        for seed, shape in enumerate([(3, depth), (depth, 4)])
    )
    model, feed = single("MatMulInteger", [a, b], constants=constants)
    np.testing.assert_array_equal(network_of(model).run(feed)["y0"], a.astype(int) @ b.astype(int))


@pytest.mark.parametrize("constants", [(), (1,)])
@pytest.mark.parametrize(("channels", "image"), [(24, (32, 32)), (96, (16, 16)), (24, (4, 16, 16))])
def test_a_convolution_is_exact_where_winograd_would_round(channels, image, constants):
    x = Draw(0).codes(np.uint8, 2, channels, *image)
    weight = Draw(1).codes(np.uint8, 32, channels, *[3] * len(image))
    model, feed = single("ConvInteger", [x, weight], constants=constants)
    convolve = torch.conv2d if len(image) == 2 else torch.conv3d
    expected = convolve(torch.tensor(x).double(), torch.tensor(weight).double())
    np.testing.assert_array_equal(network_of(model, ("jit", "cpu")).run(feed)["y0"], expected)


def test_a_zero_point_for_each_row():
    a, b, zero = Draw(0).codes(np.int8, 3, 3), Draw(1).codes(np.int8, 3, 3), np.int8([1, -7, 90])
    model, feed = single("MatMulInteger", [a, b, zero])
    expected = (a.astype(int) - zero[:, None]) @ b
    np.testing.assert_array_equal(network_of(model).run(feed)["y0"], expected)


@pytest.mark.parametrize(
    "dtype", [ml_dtypes.int4, ml_dtypes.uint2, ml_dtypes.float8_e4m3fn, "uint16"]
)
def test_weights_of_dtypes_that_tensors_lack(dtype):
    codes, scales = np.array([[3, 0, 1, 2, 3]], dtype), np.float32([[0.5, 2, 10]])
    model, _ = single("DequantizeLinear", [codes, scales], 25, constants=(0, 1), block_size=2)
    assert network_of(model).run({})["y0"].tolist() == [[1.5, 0, 2, 4, 30]]


def test_a_quantised_choice():
    draw = Draw(0)
    a, b = ([draw.codes(np.int8, 9), draw.between(1, 2), draw.codes(np.int8)] for _ in range(2))
    model, feed = single("QLinearWhere", [floats(9) > 0, *a, *b, np.float32(3), np.int8(5)])
    model.graph.node[0].domain = "com.microsoft"
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    assert_matches_ort(model, feed)
