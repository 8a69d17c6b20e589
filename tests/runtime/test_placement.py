"""Programs whose ops are shared between a device and the host."""

import numpy as np
import pytest

import proa
from proa import runtime, static
from proa.ir import ops
from proa.runtime._network import load_as_written
from tests.runtime.pretend_device import PretendDevice
from tests.runtime.programs import build, constant, draw, layout


def without(*types):
    return PretendDevice(refuses=lambda op: "it is too hard" if op.type in types else None)


def test_ops_are_ordered_so_that_values_cross_each_border_once():
    def function(_, x):
        branches = [ops.exp(ops.sin(ops.mul(x, scale))) for scale in (2, 3, 4)]
        return ops.add(ops.add(branches[0], branches[1]), ops.mul(branches[2], x))

    device, x = without("sin"), draw(3)
    net = runtime.load(build(function, x=(3,)), (device, "cpu"))
    a, b, c = (np.exp(np.sin(x * scale)) for scale in (2, 3, 4))
    np.testing.assert_allclose(net.run({"x": x})["output_0"].numpy(), a + b + c * x, rtol=1e-5)
    assert [backend for backend, _ in layout(net)] == ["pretend", *["cpu"] * 3, "pretend"]
    assert device.log == ["upload", *["download"] * 3, *["upload"] * 3, "download"]
    assert list(map(str, net.fallbacks)) == [
        "sin is not on pretend: it is too hard (at model.py:7, in forward)"
    ]
    assert net.devices["pretend"] == "a pretended device"


def test_a_list_without_a_fallback_names_the_ops():
    program = build(lambda _, x: ops.cos(ops.exp(ops.sin(x))), x=(3,))
    with pytest.raises(runtime.UnsupportedError, match=r"\['pretend'\] takes sin, cos"):
        runtime.load(program, [without("sin", "cos")])


def test_values_pass_between_two_devices():
    first, second = without("sin"), PretendDevice("second")
    net = runtime.load(build(lambda _, x: ops.exp(ops.sin(ops.exp(x))), x=(3,)), (first, second))
    x = draw(3)
    expected = np.exp(np.sin(np.exp(x)))
    np.testing.assert_allclose(net.run({"x": x})["output_0"].numpy(), expected, rtol=1e-5)
    assert [backend for backend, _ in layout(net)] == ["pretend", "second", "pretend"]


def decay(program, weight, other):
    program.write_backs[weight] = ops.mul(weight, constant(program, np.float32([0.5, 0.25])))
    return ops.sin(ops.add(weight, other))


@pytest.mark.parametrize("refused", [(), ("sin",), ("mul",), ("add", "mul", "sin")])
def test_state_stays_on_its_device(refused):
    device = without(*refused)
    net = load_as_written(build(decay, weight=(2,), other=(2,)), (device, "cpu"), home=device)
    weight, other = device.to_device(proa.ones(2)), device.to_device(proa.zeros(2))
    device.log.clear()
    for _ in range(3):
        (result,) = net._execute_on_device([weight, other])
    assert bool(device.log) == bool(refused)
    assert weight.download().tolist() == [0.5**3, 0.25**3]
    np.testing.assert_allclose(result.download().numpy(), np.sin([0.5**2, 0.25**2]), rtol=1e-6)


def test_an_updated_input_may_be_a_host_tensor_or_be_given_twice():
    device = PretendDevice()
    net = load_as_written(build(decay, weight=(2,), other=(2,)), [device], home=device)
    rows = proa.ones(2, 2)
    net._execute_on_device([rows[:, 0], rows[:, 1]])
    assert rows.tolist() == [[0.5, 1], [0.25, 1]] and rows._version == 1

    weight = device.to_device(proa.ones(2))
    (result,) = net._execute_on_device([weight, weight])
    assert weight.download().tolist() == [0.5, 0.25]
    np.testing.assert_allclose(result.download().numpy(), np.sin([2, 2]), rtol=1e-6)


def test_nothing_is_written_back_after_an_error_on_the_host():
    def function(program, x, index):
        program.write_backs[x] = ops.exp(x)
        return ops.gather(x, 0, index)

    device = without("gather")
    program = build(function, x=(2,), index=((1,), proa.int64))
    x = device.to_device(proa.ones(2))
    with pytest.raises(IndexError):
        load_as_written(program, (device, "cpu"), device)._execute_on_device([x, proa.tensor([2])])
    assert x.download().tolist() == [1, 1]


@pytest.mark.parametrize("rows", [2, None])
def test_a_loop_downloads_only_its_condition(rows):
    program = static.Program()
    with static.program_guard(program):
        x, rate = static.data("x", [rows]), static.data("rate", [rows])
        (y,) = static.while_loop(lambda v: v.sum() < 100, lambda v: [v * rate], [x.abs()])
        y.neg()
    device = PretendDevice()
    *_, result = runtime.load(program, [device]).run({"x": [1, 1], "rate": [2, 2]}).values()
    assert result.tolist() == [-64, -64]
    assert device.log.count("download") == 7 + 1 and device.log.count("upload") <= 4


def test_second_derivatives_of_a_loop_on_a_device():
    program = static.Program()
    with static.program_guard(program):
        x = static.data("x", [1])
        (y,) = static.while_loop(lambda v: v.sum() < 10, lambda v: [v * x], [x])
        (first,) = static.gradients([y.sum()], [x])
        (second,) = static.gradients([(first * y).sum()], [x])
    executor = static.Executor(backends=(PretendDevice(),))
    found = executor.run(program, feed={"x": [2.0]}, fetch_list=[y, first, second])
    assert [array.item() for array in found] == [2**4, 4 * 2**3, 28 * 2**6]
