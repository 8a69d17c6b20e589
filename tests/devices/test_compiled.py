"""Compiled, scripted, traced and saved functions run on the device of their tensors."""

import io
import random

import pytest

import proa
from proa import jit, nn
from proa.autograd import grad
from tests.devices.conftest import on_devices
from tests.devices.test_training import assert_follows_the_cpu

pytestmark = pytest.mark.filterwarnings("error:.*runs on the CPU", "ignore:.*runs lazily")


def whole(function):
    return proa.compile(function, fullgraph=True, backends=("cpu",))


def reloaded(module, x):
    jit.save(module, stream := io.BytesIO(), input_spec=[jit.InputSpec([None, 2], x.dtype)])
    return jit.load(io.BytesIO(stream.getvalue()), x.device, backends=("cpu",))


FRONT_ENDS = {
    "compile": lambda module, x: whole(module),
    "script": lambda module, x: jit.script(module),
    "trace": jit.trace,
    "load": reloaded,
}


@on_devices()
@pytest.mark.parametrize("front_end", FRONT_ENDS)
def test_forward_and_backward(front_end, device):
    def run(place):
        net = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Dropout(), nn.Tanh()).to(place)
        x = proa.randn(5, 2).to(place).requires_grad_()
        net = FRONT_ENDS[front_end](net, x)
        outputs = [net(x), net(x[1:])]
        (slope,) = grad(outputs[0].sum(), x, create_graph=True)
        (slope.square().sum() + outputs[1].sum()).backward()
        return outputs, slope, [p.grad for p in net.parameters()], list(net.buffers())

    assert_follows_the_cpu(run, device, 1e-3)


def test_export_finds_the_device_among_several(tmp_path):
    for device in ("pretend", "second"):
        net, x = nn.Linear(2, 1).to(device), proa.ones(3, 2, device=device)
        proa.onnx.export(net, (x,), tmp_path / "net.onnx")
        assert proa.allclose(proa.onnx.load(tmp_path / "net.onnx")(x.cpu()), net(x).cpu())


@on_devices()
def test_an_onnx_model(device, tmp_path):
    def run(place):
        net = nn.Sequential(nn.Conv1d(2, 3, 2), nn.BatchNorm1d(3), nn.GELU(), nn.Flatten()).to(
            place
        )
        x = proa.randn(4, 2, 5).to(place)
        proa.onnx.export(net.eval(), (x,), tmp_path / "net.onnx")
        loaded = proa.onnx.load(tmp_path / "net.onnx").to(place)
        (y := loaded(x)).sum().backward()
        network = proa.runtime.load(tmp_path / "net.onnx", [place])
        (deployed,) = network.run({network.input_names[0]: x}).values()
        return (
            y,
            deployed.to(place),
            whole(loaded)(x),
            loaded(x.numpy()),
            next(loaded.parameters()).grad,
        )

    assert_follows_the_cpu(run, device, 1e-4)


class Steeper(proa.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sin()

    @staticmethod
    def backward(ctx, slope):
        return slope * ctx.saved_tensors[0].exp()


@pytest.mark.parametrize("wrap", [whole, proa.func.vmap])
def test_functions_and_hooks(wrap):
    def function(x):
        (y := Steeper.apply(x * 2)).register_hook(
            lambda slope: slope * proa.ones_like(slope).cumsum(0)
        )
        return y * y

    def run(place):
        x = proa.rand(2, 3, device=place, requires_grad=True)
        return grad(wrap(function)(x).sum(), x)

    assert_follows_the_cpu(run, "pretend")


def test_a_static_program_keeps_its_weights_on_the_device():
    program = proa.static.Program()
    with proa.device("pretend"):
        weight = proa.ones(2, requires_grad=True)
        optimizer = proa.optim.SGD([weight], 0.5)
        with proa.static.program_guard(program):
            (loss := (proa.static.data("x", [None, 2]) @ weight).sum()).backward(inputs=[weight])
            optimizer.step()
    (found,) = proa.static.Executor().run(program, {"x": [[1.0, 2.0]]}, [loss])
    assert found == 3 and weight.tolist() == [0.5, 0] and not weight.grad.is_cpu


def test_the_default_device_inside():
    @whole
    def function():
        with proa.device("pretend"):
            return proa.ones(2) * 2

    assert [str(function().device) for _ in range(2)] == ["pretend"] * 2
    with pytest.raises(jit.CaptureError, match="default device"):
        whole(lambda: proa.set_default_device("pretend"))()


def test_nothing_crosses_the_border(backend):
    net, x = whole(nn.Linear(2, 2).to("pretend")), proa.ones(3, 2, device="pretend")
    for _ in range(2):
        backend.log.clear()
        net(x).sum().backward()
        proa.lazy.sync()
    assert backend.log == []


def test_a_program_for_each_device():
    function = whole(lambda x: x + proa.arange(2, device=x.device) + proa.tensor([5]).to(x))
    for device in ("cpu", "pretend", "second", "cpu", "pretend"):
        result = function(proa.ones(2, device=device))
        assert (str(result.device), result.tolist()) == (device, [6, 7])
    assert len(function.programs) == 3 and "device" in function.recompiles[0]
    made = whole(lambda: proa.ones(2) * 2)
    with proa.device("pretend"):
        assert str(made().device) == "pretend"
    assert made().is_cpu


def test_transfers_inside():
    weight = proa.tensor([2.0, 3.0], device="pretend", requires_grad=True)
    x = proa.ones(2, requires_grad=True)
    there, back = whole(lambda x: ((y := x.to("pretend") * weight), y.cpu() + x))(x)
    back.sum().backward()
    assert not there.is_cpu and back.is_cpu and back.tolist() == [3, 4]
    assert x.grad.is_cpu and x.grad.tolist() == [3, 4] and weight.grad.tolist() == [1, 1]
    whole(lambda x: (x.to("pretend") * weight).sum().backward())(x)
    assert x.grad.is_cpu and x.grad.tolist() == [5, 7]
    host = proa.zeros(2)
    whole(lambda: host.copy_(weight.detach() * 2))()
    assert host.tolist() == [4, 6]


def test_mixing_is_refused_as_in_eager_mode():
    x = proa.ones(2, device="pretend")
    for make in (proa.compile, whole):
        with pytest.raises(RuntimeError, match=r"add: .*same device.* pretend and cpu"):
            make(lambda x, y: x + y)(x, proa.ones(2))
    with pytest.raises(RuntimeError, match="same device"):
        reloaded(nn.Linear(2, 2), proa.ones(1, 2))(x[None])
    with pytest.warns(jit.CaptureWarning, match="both pretend and second"):
        assert proa.compile(lambda x: x.to("second") + 1)(x).tolist() == [2, 2]


@on_devices()
def test_branches_loops_and_sizes_from_data(device):
    @whole
    def function(x):
        count = 0
        while x.sum() < 20:
            x = x * 2 if x[0] > 1 else x + 1
            count += 1
        return x[x > 9] * count

    def run(place):
        x = proa.tensor([0.5, 2.0, 4.0], device=place, requires_grad=True)
        return (y := function(x)), grad(y.sum(), x)

    assert_follows_the_cpu(run, device)


@on_devices()
def test_writes_leave_old_values_to_waiting_work(device):
    double = whole(lambda x: x.mul_(2).sum())
    x = proa.arange(4.0).to(device)
    weight = proa.ones(4, device=device, requires_grad=True)
    saved = (x.data * weight).sin()
    double(x), double(x[::2]), double(x.view(2, 2))
    assert x.tolist() == [0, 4, 16, 12] and x._version >= 3
    assert saved.tolist() == pytest.approx(proa.arange(4.0).sin().tolist())
    whole(lambda a, b: a.add_(b + 1))(x, x.view(4))
    assert x.tolist() == [1, 9, 33, 25]


@on_devices()
def test_a_fault_leaves_no_effect(device):
    total = proa.zeros(1, device=device)
    function = whole(lambda x, i: total.add_(x[i]))
    with pytest.raises(IndexError, match="index 5"):
        function(proa.ones(2, device=device), proa.tensor([5], device=device))
    assert total.item() == 0


@on_devices()
class TestHardCases:
    def test_orders_inside_and_outside(self, device):
        x = proa.ones((), device=device, requires_grad=True)
        first = whole(lambda x: grad(x**5, x, create_graph=True)[0])(x)
        (second,) = grad(first, x, create_graph=True)
        assert [y.item() for y in (first, second, *grad(second, x))] == [5, 20, 60]

    def test_rows_of_one_matrix(self, device):
        matrix = proa.zeros(2, 2, device=device)
        total = whole(lambda a, b: a.add_(1) + b.add_(2))(*matrix)
        assert total.tolist() == [3, 3] and matrix.tolist() == [[1, 1], [2, 2]]

    @pytest.mark.parametrize("wrap", [lambda f: f, whole])
    def test_numbers_masks_and_kept_results(self, wrap, device):
        x = proa.full((64,), 10.0, device=device, requires_grad=True)
        step = wrap(lambda x, top: (x[0].clamp(max=top), nn.functional.dropout(x)))
        results = [step(x, top) for top in (1.0, 2.0, 3.0) if proa.lazy.sync() is None]
        assert [clamped.item() for clamped, _ in results] == [1, 2, 3]
        assert len({tuple(y.tolist()) for _, y in results}) == 3
        assert all(proa.equal(grad(y.sum(), x)[0] * 10, y) for _, y in results)

    @pytest.mark.parametrize("wrap", [lambda f: f, whole])
    def test_arithmetic(self, wrap, device):
        x, big = proa.linspace(0, 9, 50), proa.tensor([2**53 + 1], device=device)
        third, nan, more = wrap(lambda x, n: (x * (1 / 3), (x / x).isnan(), n + 2))(
            x.to(device), big
        )
        assert third.tolist() == (x * (1 / 3)).tolist() and nan[0] and more.item() == 2**53 + 3

    @pytest.mark.parametrize("wrap", [lambda f: f, whole])
    def test_zeros_that_the_compiler_sees(self, wrap, device):
        def function():
            zeros = proa.zeros(3, device=device)
            return zeros / zeros, zeros / 0, zeros[:0].mean(), proa.zeros(0, device=device).mean()

        assert all(y.isnan().all() for y in wrap(function)())

    @pytest.mark.parametrize("wrap", [lambda f: f, proa.compile])
    def test_gradients_by_intermediates(self, wrap, device):
        def twice(z):
            a, b = 2 * z, 2 * z
            return grad(a * b, a)[0]

        z = proa.tensor(3.0, device=device, requires_grad=True)
        assert wrap(twice)(z).item() == 6
        assert wrap(lambda u, z: grad(u * z, z)[0])(z * z, z).item() == 27

    def test_what_changes_between_calls(self, device):
        weight = proa.ones(2, device=device)
        function, noisy = whole(lambda: weight * 2), proa.compile(lambda: weight * random.random())
        waiting, first = weight + 1, function()
        weight.data.add_(1)
        assert [y.tolist() for y in (waiting, first, function())] == [[2, 2], [2, 2], [4, 4]]
        assert noisy()[0].item() != noisy()[0].item()


def rows_of_a_host_matrix(device, wrap):
    @wrap
    def function(x, a, b):
        a.add_(b + 1)
        b.add_(x.cpu())

    host, x = proa.zeros(2, 3), proa.ones(3, device=device)
    for second in (1, 1, 0):
        function(x, host[0], host[second])
    return [host]


def host_totals(device, wrap):
    earlier, total = proa.tensor(1.0), proa.tensor(0.0)
    function = wrap(lambda x: (earlier.add_(total), total.add_(x.sum().cpu())))
    for _ in range(3):
        function(proa.ones(3, device=device))
    return earlier, total


def host_results_that_share_memory(device, wrap):
    whole, part = wrap(lambda x: ((y := (x * 2).cpu()), y[1:]))(proa.ones(3, device=device))
    return whole.add_(1), part


def a_leaf_made_on_the_host(device, wrap):
    leaf = wrap(lambda x: (x * 2).cpu().requires_grad_())(proa.ones(3, device=device))
    leaf.square().sum().backward()
    return leaf, leaf.grad


def host_tensors_through_control_flow(device, wrap):
    @wrap
    def function(x, host):
        count, total = 0, proa.zeros(())
        host = host * 2 if x.sum() > 0 else host + x.cpu()
        while x.abs().sum() < 20:
            x, host, count, total = x * 2, host + 1, count + 1, total + x.sum()
        return x, host * count * proa.arange(2), total

    return [y for x in (1.0, -1.0) for y in function(proa.full((2,), x).to(device), proa.ones(2))]


def gradients_of_host_tensors(device, wrap):
    @wrap
    def function(x, weight):
        (y := Steeper.apply(x * 2)).register_hook(lambda slope: slope * proa.arange(2))
        (slope,) = grad((y.to(device) * weight).sin().sum(), x, create_graph=True)
        (slope * x).sum().backward()
        return slope.detach(), x.grad * x.detach()

    return function(proa.ones(2, requires_grad=True), proa.ones(2, device=device))


def jacobians_across_the_border(device, wrap):
    def function(x):
        return (x * x).to(device).sin()

    return wrap(proa.func.jacfwd(function))(proa.ones(2)), proa.func.hessian(function)(proa.ones(2))


@pytest.mark.parametrize(
    "run",
    [
        rows_of_a_host_matrix,
        host_totals,
        host_results_that_share_memory,
        a_leaf_made_on_the_host,
        host_tensors_through_control_flow,
        gradients_of_host_tensors,
        jacobians_across_the_border,
    ],
)
def test_host_tensors_in_a_program_on_a_device(run):
    for found, expected in zip(run("pretend", whole), run("pretend", lambda f: f), strict=True):
        assert found.device == expected.device and proa.allclose(found, expected)
