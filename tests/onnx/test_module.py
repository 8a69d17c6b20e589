"""Training an imported model."""

import copy
import pickle

import numpy as np
import pytest
import torch

import proa
from tests.onnx.models import floats, ints, parsed

WEIGHTS = {"net.0.weight": floats(4, 3), "net.0.bias": floats(4), "onnx::MatMul_7": floats(4, 1)}


def load():
    model = parsed(
        """g (float[n, 3] x) => (float[n] y) {
            h = Gemm<transB = 1>(x, "net.0.weight", "net.0.bias")
            t = Tanh(h)
            s = Pow(t, two)
            column = MatMul(s, "onnx::MatMul_7")
            y = Squeeze(column, axes)
        }""",
        two=np.float32(2),
        axes=ints(1),
        **WEIGHTS,
    )
    return proa.onnx.load(model)


def penalty(lib, function, x):
    (slope,) = lib.autograd.grad(function(x).sum(), x, create_graph=True)
    return slope.square().sum()


def test_weights_are_parameters_and_settings_are_not():
    module = load()
    assert set(module.state_dict()) == {"net.0.weight", "net.0.bias", "onnx_MatMul_7"}
    assert len(list(module.parameters())) == 3


@pytest.mark.parametrize("compiled", [False, True])
def test_second_derivatives_match_pytorch(compiled):
    module = load()
    w, b, v = theirs = [torch.tensor(x, requires_grad=True) for x in WEIGHTS.values()]
    x = floats(5, 3, seed=1)
    penalty(
        torch, lambda x: (x @ w.T + b).tanh().square() @ v, torch.tensor(x, requires_grad=True)
    ).backward()

    def step(x):
        penalty(proa, module, x).backward()

    (proa.compile(step, fullgraph=True) if compiled else step)(proa.tensor(x, requires_grad=True))
    for name, expected in zip(["net.0.weight", "net.0.bias", "onnx_MatMul_7"], theirs, strict=True):
        np.testing.assert_allclose(
            module.get_parameter(name).grad.numpy(), expected.grad, rtol=1e-4, atol=1e-5
        )


def test_a_compiled_module_sees_new_parameters():
    module, x = load(), proa.tensor(floats(2, 3))
    compiled = proa.compile(module, backends=("cpu",), fullgraph=True)
    before = compiled(x)
    module.onnx_MatMul_7 = proa.nn.Parameter(module.onnx_MatMul_7.detach() * 2)
    assert proa.allclose(compiled(x), 2 * before)


def test_a_copy_has_weights_of_its_own():
    module, x = load(), proa.tensor(floats(2, 3))
    twin, before = copy.deepcopy(module), module(x)
    with proa.no_grad():
        module.onnx_MatMul_7.zero_()
    assert proa.equal(twin(x=x), before) and not module(x).any()


def test_a_module_of_many_nodes_can_be_pickled():
    chain = " ".join(f"h{i + 1} = Neg(h{i})" for i in range(400))
    model = parsed(f"g (float[n] x) => (h400) {{ h0 = Mul(x, w) {chain} }}", w=np.float32([2]))
    module = proa.onnx.load(model)
    module.w.data += 1
    assert pickle.loads(pickle.dumps(module))(proa.ones(2)).tolist() == [3, 3]


@pytest.mark.filterwarnings("ignore")
def test_parameters_that_pytorch_stored_once_for_being_equal_are_parted(tmp_path):
    shared = torch.nn.LayerNorm(3)
    theirs = torch.nn.Sequential(shared, torch.nn.Tanh(), torch.nn.LayerNorm(3), shared)
    x = floats(4, 3)
    torch.onnx.export(theirs, (torch.tensor(x),), tmp_path / "m.onnx", dynamo=False)
    module = proa.onnx.load(tmp_path / "m.onnx")
    for lib, net in ((torch, theirs), (proa, module)):
        net(lib.tensor(x)).sin().sum().backward()
        lib.optim.SGD(net.parameters(), lr=0.1).step()
    assert len(list(module.parameters())) == 4
    np.testing.assert_allclose(
        module(x).detach().numpy(), theirs(torch.tensor(x)).detach(), atol=1e-5
    )


def test_the_module_may_change_its_dtype():
    x = proa.tensor(floats(2, 3), dtype=proa.float64, requires_grad=True)
    assert proa.autograd.gradgradcheck(load().double(), (x,))


def test_running_statistics_are_buffers():
    model = parsed(
        """g (float[n, 2] x) => (y) {
            shared = Identity(var)
            y = BatchNormalization(x, scale, bias, mean, shared)
        }""",
        **{name: np.ones(2, np.float32) for name in ("scale", "bias", "mean", "var")},
    )
    module = proa.onnx.load(model)
    assert [name for name, _ in module.named_buffers()] == ["mean", "var"]
    module.load_state_dict(module.state_dict() | {"mean": proa.full((2,), 3.0)})
    assert proa.allclose(module(proa.full((1, 2), 3.0)), proa.ones(1, 2))


@pytest.mark.parametrize("compiled", [False, True])
def test_a_training_graph_keeps_statistics_that_eval_uses(compiled):
    model = parsed(
        """g (float[n, 2] x) => (y, z) {
            y, m, v = BatchNormalization<training_mode = 1, momentum = 0.75>(x, s, b, mean, var)
            z = Dropout(x, ratio, yes)
        }""",
        ratio=np.float32(0.5),
        yes=np.array(True),
        **{name: np.ones(2, np.float32) for name in ("s", "b", "mean", "var")},
    )
    module, x, mean, var = proa.onnx.load(model), floats(32, 2), 1, 1
    call = proa.compile(module, backends=("cpu",), fullgraph=True) if compiled else module
    for _ in range(2):
        y, dropped = call(proa.tensor(x))
        y.sum().backward()
        mean, var = 0.75 * mean + 0.25 * x.mean(0), 0.75 * var + 0.25 * x.var(0)
    assert not dropped.all()
    module.eval()
    y, kept = call(proa.tensor(x))
    np.testing.assert_allclose(y.detach().numpy(), (x - mean) / np.sqrt(var + 1e-5) + 1, atol=1e-5)
    np.testing.assert_allclose(module.mean.numpy(), mean, atol=1e-6)
    np.testing.assert_array_equal(kept.numpy(), x)


def test_a_mask_of_infinities_is_not_trained():
    model = parsed("g (float[2] x) => (y) { y = Add(x, mask) }", mask=np.float32([0, -np.inf]))
    assert [name for name, _ in proa.onnx.load(model).named_buffers()] == ["mask"]


def test_awkward_names_give_distinct_keys():
    names = ["forward", "a.b", "a", "a.b.c", "/a/b", "..", "__class__", "training.x"]
    listed = ", ".join(f'"{name}"' for name in names)
    model = parsed(
        f"g (float[1] x) => (y) {{ y = Sum(x, {listed}) }}", **dict.fromkeys(names, np.float32([1]))
    )
    module = proa.onnx.load(model)
    assert len(module.state_dict()) == len(names)
    assert module(proa.zeros(1)).item() == len(names)


def test_a_wrong_call_is_explained():
    module = load()
    with pytest.raises(TypeError, match="input 'x' is not fed"):
        module()
    with pytest.raises(proa.ShapeError, match=r"input 'x' must have shape \(n, 3\)"):
        module(proa.zeros(2, 4))
