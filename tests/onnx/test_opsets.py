"""Older opsets, and corners that the node tests leave out, against ONNX Runtime."""

import numpy as np
import pytest

from tests.onnx.models import assert_matches_ort, floats, ints, network_of, parsed, single

X = floats(2, 3, 4)
WHOLE = (X * 5).astype(np.int32)
END = 2**63 - 1

CASES = [
    *[
        (op, opset, [X], {"axis": 1})
        for op in ("Softmax", "LogSoftmax", "Hardmax")
        for opset in (7, 11, 13)
    ],
    *[("Softmax", opset, [X], {}) for opset in (11, 13)],
    ("Clip", 7, [X], {"min": -0.5}),
    ("Clip", 10, [X], {"min": -0.5, "max": 0.2}),
    ("Clip", 12, [WHOLE, None, np.int32(2)], {}),
    ("Slice", 9, [X], {"starts": [1, -3], "ends": [END, -1], "axes": [1, 2]}),
    ("Slice", 10, [X, ints(-1, 9), ints(-END, 0), ints(2, 1), ints(-2, -1)], {}),
    ("Slice", 13, [X, ints(-9), ints(-END), ints(2), ints(-1)], {}),
    ("Slice", 13, [ints(4, 5, 6), ints(-1), ints(-END), ints(0), ints(-1)], {}),
    ("Pad", 7, [X], {"pads": [0, 1, -1, 0, 0, 2], "value": 1.5}),
    ("Pad", 10, [X], {"pads": [0, 2, 1, 0, 0, 2], "mode": "reflect"}),
    ("Pad", 19, [X, ints(5, 6), None, ints(-1)], {"mode": "wrap"}),
    ("Pad", 13, [X, ints(0, 2, -1, 0, 0, 2)], {"mode": "edge"}),
    ("Squeeze", 11, [X[:1, :, :1]], {"axes": [-1]}),
    ("Squeeze", 7, [X[:1, :, :1]], {}),
    ("Unsqueeze", 11, [X], {"axes": [-1, 0]}),
    ("Split", 7, [X], {"axis": 2, "split": [1, 3], "outputs": 2}),
    ("Split", 11, [X], {"axis": -1, "outputs": 2}),
    ("TopK", 9, [X], {"k": 2, "axis": 1, "outputs": 2}),
    ("TopK", 10, [WHOLE.astype(np.float32), ints(3)], {"outputs": 2}),
    *[
        (f"Reduce{name}", 11, [abs(X)], {"axes": [0, -1], "keepdims": 0})
        for name in (
            "Sum",
            "Mean",
            "Max",
            "Min",
            "Prod",
            "L1",
            "L2",
            "LogSum",
            "LogSumExp",
            "SumSquare",
        )
    ],
    ("ReduceMean", 13, [WHOLE], {"axes": [1]}),
    ("ReduceSum", 13, [WHOLE], {"noop_with_empty_axes": 1}),
    ("ArgMax", 7, [X], {"axis": 1}),
    ("Gemm", 7, [X[0], X[1], floats(4)], {"transA": 1, "alpha": 0.5, "beta": 2.0}),
    ("Gemm", 11, [X[0], X[1]], {"transB": 1}),
    ("PRelu", 7, [X, floats(3, 1)], {}),
    *[
        (op, 7, [X], {})
        for op in ("HardSigmoid", "LeakyRelu", "Selu", "Elu", "Softsign", "Flatten")
    ],
    ("Shrink", 9, [X], {"bias": 0.1}),
    ("ThresholdedRelu", 10, [X], {}),
    ("Celu", 12, [X], {"alpha": 2.0}),
    ("HardSwish", 14, [X * 3], {}),
    ("DepthToSpace", 7, [floats(1, 8, 2, 3)], {"blocksize": 2}),
    ("OneHot", 11, [ints(0, -1, 5), ints(3), floats(2)], {"axis": 0}),
    ("Scatter", 9, [X[0], ints(2, 0, 1)[:, None], floats(3, 1)], {"axis": 1}),
    ("GatherND", 11, [X, ints(-1, 2)[None]], {}),
    ("Gather", 7, [X, ints(-1, 0)[None]], {"axis": -2}),
    ("Div", 7, [WHOLE, np.int32(-2)], {}),
    ("Div", 13, [ints(-7, 7), ints(2, -2)], {}),
    ("Mod", 10, [ints(-7, 7), ints(2, -2)], {}),
    ("Mod", 10, [ints(-7, 7), ints(2, -2)], {"fmod": 1}),
    ("Pow", 12, [WHOLE, np.float32(2)], {}),
    ("Range", 11, [np.float32(1), np.float32(-1), np.float32(-0.3)], {}),
    ("Range", 11, [np.int32(5), np.int32(1), np.int32(2)], {}),
    ("Reshape", 7, [X, ints(0, -1)], {}),
    ("Expand", 8, [X[:, :1], ints(2, 1, 5, 1)], {}),
]


@pytest.mark.parametrize(
    ("op_type", "opset", "inputs", "attributes"), CASES, ids=[f"{x[0]}-{x[1]}" for x in CASES]
)
def test_an_op_follows_its_opset(op_type, opset, inputs, attributes):
    for first_constant in {0, 1, len(inputs)}:
        constants = range(first_constant, len(inputs))
        assert_matches_ort(*single(op_type, inputs, opset, constants=constants, **attributes))


@pytest.mark.parametrize(("opset", "share"), [(11, 1 / 6), (13, 1 / 2)])
def test_softmax_of_zeros(opset, share):
    model, feed = single("Softmax", [np.zeros((1, 2, 3), np.float32)], opset, axis=1)
    np.testing.assert_allclose(network_of(model).run(feed)["y0"].numpy(), share, rtol=1e-6)


@pytest.mark.parametrize("length", [3, 300])
@pytest.mark.parametrize("backends", [("cpu",), ("jit", "cpu")])
def test_a_log_probability_close_to_zero_keeps_its_digits(length, backends):
    logits = np.where(np.eye(2, length), 0, -25).astype(np.float32)
    model, feed = single("LogSoftmax", [logits])
    result = network_of(model, backends).run(feed)["y0"].numpy()
    np.testing.assert_allclose(result.diagonal(), -(length - 1) * np.exp(-25), rtol=1e-5)


@pytest.mark.parametrize("opset", [11, 13, 18])
def test_the_log_of_a_sum_of_exponentials_wherever_its_axes_are(opset):
    total = "ReduceSum<axes = [1]>(e)" if opset < 13 else "ReduceSum(e, axes)"
    text = f"g (float[2, 3] x) => (float[2, 1] y) {{ e = Exp(x) s = {total} y = Log(s) }}"
    assert_matches_ort(parsed(text, opset, axes=ints(1)), {"x": floats(2, 3)})
