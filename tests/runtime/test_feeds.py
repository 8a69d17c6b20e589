import numpy as np
import pytest

import proa
from proa.ir import ops
from tests.runtime.programs import draw, on_cpu

X = draw(2, 3)


@pytest.fixture(scope="module")
def net():
    return on_cpu(lambda _, x, y: ops.add(x, y), x=("n", 3), y=("n", 3))


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "data",
    [
        X.tolist(),
        np.asfortranarray(X),
        X[::-1].copy()[::-1],
        X.astype(">f4"),
        unaligned(X),
        np.repeat(X, 2, 1)[:, ::2],
        proa.from_numpy(X.T.copy()).transpose(0, 1),
    ],
    ids=["list", "fortran", "reversed", "big-endian", "unaligned", "strided", "tensor"],
)
def test_any_layout_may_be_fed(net, data):
    (result,) = net.run({"x": data, "y": np.broadcast_to(np.float32(1), (2, 3))}).values()
    np.testing.assert_array_equal(result.numpy(), X + 1)


@pytest.mark.parametrize(
    ("feed", "error", "message"),
    [
        ({"x": X}, ValueError, "input 'y' is not fed"),
        ({"x": X, "y": X, "z": X}, ValueError, "there is no input 'z'"),
        ({"x": X, "y": X[0]}, ValueError, r"input 'y' must have 2 dimensions.*shape \(3,\)"),
        ({"x": X.T, "y": X}, ValueError, r"input 'x' must have shape \(n, 3\).*\(3, 2\)"),
        ({"x": X, "y": X.astype("f8")}, TypeError, "input 'y' must be float32, but is float64"),
        ({"x": X, "y": X[:1]}, ValueError, "'y' gives n the size 1.*input 'x' gives it 2"),
        ({"x": X, "y": "text"}, TypeError, "input 'y': a str is no tensor"),
        ({"x": X, "y": [[1, 2, 3], [4]]}, ValueError, "input 'y'"),
        ({"x": X, "y": X.astype(complex)}, TypeError, "input 'y'"),
        ([X, X], TypeError, "must map names to data"),
    ],
)
def test_a_wrong_feed_names_the_input_and_the_cause(net, feed, error, message):
    net.run({"x": X, "y": X})
    with pytest.raises(error, match=message):
        net.run(feed)


@pytest.mark.parametrize("number", [1.5, 200])
def test_a_list_is_not_changed_to_fit(number):
    net = on_cpu(lambda _, i: ops.neg(i), i=((1,), proa.int8))
    with pytest.raises(TypeError, match="input 'i' must be int8"):
        net.run({"i": [number]})


def test_execute_checks_its_inputs(net):
    x = proa.from_numpy(X)
    net.execute([x, x])
    with pytest.raises(ValueError, match="got 1 inputs"):
        net.execute([x])
    with pytest.raises(TypeError, match="input 'y' must be a Tensor"):
        net.execute([x, X])
