"""Layers on constant weights are packed once and fused, and give what their ops give."""

import numpy as np
import pytest

import proa
from proa import ir, runtime
from proa.ir import ops
from tests.test_kernels import assert_close, normal, threads  # noqa: F401

BACKENDS = [("cpu",), ("jit", "cpu")]


def networks(function, feed, weights, backends):
    """With the weights as constants, and as inputs, which nothing is packed or fused for."""
    loaded = []
    for frozen in (True, False):
        program = ir.Program()
        values = {}
        for name, array in (feed | weights).items():
            tensor = proa.from_numpy(array)
            values[name] = ir.Value(tuple(tensor.shape), tensor.dtype, name=name)
            if frozen and name in weights:
                program.constants[values[name]] = tensor
            else:
                program.inputs.append(values[name])
        with ir.Builder(program):
            program.outputs += function(**values)
        loaded.append(runtime.load(program, backends))
    return loaded


def checked(function, feed, weights, backends):
    frozen, plain = networks(function, feed, weights, backends)
    expected = plain.run(feed | weights).values()
    for ours, theirs in zip(frozen.run(feed).values(), expected, strict=True):
        ours, theirs = ours.numpy(), theirs.numpy()
        np.testing.assert_array_equal(np.isnan(ours), np.isnan(theirs))
        assert_close(np.nan_to_num(ours), np.nan_to_num(theirs))
    return [(workload.backend, workload.op_types) for workload in frozen.workloads]


# Each is an op, its parameters, and the shapes of its input, weight, bias and result.
ONE = (1, 1)
LAYERS = {
    "matmul": (ops.matmul, (), (2, 70, 500), (500, 300), (300,), (2, 70, 300)),
    "vector": (ops.matmul, (), (200,), (200, 101), (101,), (101,)),
    "tall": (ops.linear, (), (450, 200), (90, 200), (1, 90), (450, 90)),
    "winograd": (ops.conv2d, (), (2, 40, 16, 17), (36, 40, 3, 3), (36, 1, 1), (2, 36, 14, 15)),
    "depthwise": (
        ops.conv2d,
        (None, ONE, ONE * 2, ONE, 20, "NHWC"),
        (2, 6, 5, 20),
        (20, 1, 3, 3),
        (20,),
        (2, 6, 5, 20),
    ),
    "depthwise in place": (
        ops.conv3d,
        (None, (1, 2, 1), (1,) * 6, (1, 1, 2), 48, "NDHWC"),
        (2, 3, 9, 15, 48),
        (48, 1, 2, 3, 3),
        (48,),
        (2, 4, 5, 13, 48),
    ),
    "pointwise rows": (
        ops.conv_transpose2d,
        (None, ONE, (0,) * 4, ONE, 1, "NHWC"),
        (2, 6, 5, 20),
        (20, 11, 1, 1),
        (11,),
        (2, 6, 5, 11),
    ),
    "transposed": (
        ops.conv_transpose2d,
        (None, (2, 2)),
        (2, 9, 4, 5),
        (9, 3, 3, 3),
        (1, 3, 1, 1),
        (2, 3, 9, 11),
    ),
    "pointwise": (ops.conv2d, (), (2, 9, 12, 12), (7, 9, 1, 1), (7, 1, 1), (2, 7, 12, 12)),
    "volumes": (ops.conv3d, (), (1, 3, 4, 4, 4), (10, 3, 2, 2, 2), (10, 1, 1, 1), (1, 10, 3, 3, 3)),
}
ACTIVATIONS = {
    "relu": ops.relu,
    "clamp": lambda x: ops.clamp_max(ops.clamp_min(x, -0.5), 6),
    "gelu": ops.gelu,
}


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("backends", BACKENDS, ids="+".join)
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_takes_in_its_bias_residual_and_activation(name, backends):
    op, parameters, *shapes = LAYERS[name]
    for activation, dtype in zip(ACTIVATIONS.values(), "fdf", strict=True):
        x, w, b, r = (normal(*shape, dtype=np.dtype(dtype)) for shape in shapes)
        w *= 0.05  # Sums stay near the bounds, which then set a fair tolerance.
        r.flat[3] = np.nan

        def block(x, w, b, r, activation=activation):
            return [activation(ops.add(r, ops.add(op(x, w, *parameters), b)))]

        ((backend, _),) = checked(block, {"x": x, "r": r}, {"w": w, "b": b}, backends)
        assert backend == "cpu"


def test_a_value_that_others_read_ends_the_chain():
    def block(x, w):
        y = ops.conv2d(x, w)
        doubled = ops.add(ops.conv2d(x, w, None, ONE, ONE * 2), x)
        return [ops.relu(y), y, ops.add(doubled, doubled)]

    feed, weights = {"x": normal(1, 4, 6, 6)}, {"w": normal(4, 4, 3, 3)}
    found = {op_types for _, op_types in checked(block, feed, weights, ("cpu",))}
    assert found == {("conv2d",), ("relu",), ("conv2d", "add"), ("add",)}


def test_a_packed_convolution_keeps_a_nan_to_its_neighbours():
    x = normal(1, 40, 16, 16)
    x[0, 1, 5, 6] = np.nan
    weights = {"w": normal(40, 40, 3, 3)}
    checked(lambda x, w: [ops.relu(ops.conv2d(x, w))], {"x": x}, weights, ("cpu",))


def test_plans_share_a_packed_weight():
    weight = normal(40, 40, 3, 3)
    x = ir.Value((ir.symbol("n"), 40, ir.symbol("h"), ir.symbol("h")), proa.float32, name="x")
    w = ir.Value(weight.shape, proa.float32)
    program = ir.Program([x], constants={w: proa.from_numpy(weight)})
    with ir.Builder(program):
        program.outputs.append(ops.relu(ops.conv2d(x, w)))
    net = runtime.load(program)
    # Two are large enough for Winograd's method, and two are not.
    for batch, size in (1, 18), (1, 3), (3, 22), (2, 4):
        image = proa.from_numpy(normal(batch, 40, size, size))
        expected = proa.nn.functional.conv2d(image, proa.from_numpy(weight)).relu()
        assert_close(net.execute([image])[0].numpy(), expected.numpy())
    (step,) = net.workloads[0].steps
    assert len(step.packings) == 2
