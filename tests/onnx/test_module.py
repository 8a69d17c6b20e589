"""Training an imported model."""

import copy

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
