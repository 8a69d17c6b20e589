"""gradcheck, anomaly detection and the functional API."""

import numpy as np
import pytest
import torch

import proa
from proa import autograd
from proa.autograd import GradcheckError, gradcheck, gradgradcheck


def leaves(lib=proa):
    random = np.random.default_rng(0)
    return tuple(lib.tensor(random.normal(size=s), requires_grad=True) for s in [(2, 3), (3,)])


def cube(slope):
    class Cube(autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(ctx, grad):
            return grad * slope(*ctx.saved_tensors)

    return Cube.apply


def test_right_derivatives_pass_and_the_inputs_are_left_alone():
    def function(x, n, y):
        return (x.T[:, 0] * y).sin() * n, x.argmax(), cube(lambda x: 3 * x * x)(y).sum()

    x, y = leaves()
    assert gradcheck(function, (x, 2, y), check_forward_ad=True)
    assert gradgradcheck(function, (x, 2, y))
    assert x.tolist() == leaves()[0].tolist() and x.grad is None


def test_a_mismatch_is_located():
    fault = proa.tensor([[0.0, 0, 0], [0, 0, 1]])
    wrong = cube(lambda x: 3 * x * x + fault)
    message = r"output 1 with respect to input 0, in 1 of 36 .* \(1, 2\) by .* \(1, 2\)"
    with pytest.raises(GradcheckError, match=message):
        gradcheck(lambda x, y: (y, wrong(x)), leaves())
    assert not gradcheck(wrong, leaves()[0], raise_exception=False)
    assert not gradcheck(lambda x: x.detach() * 2, leaves()[0], raise_exception=False)


def test_gradgradcheck_finds_a_backward_that_hides_its_history():
    function = cube(lambda x: 3 * x.detach() ** 2)
    assert gradcheck(function, leaves()[0])
    with pytest.raises(GradcheckError, match="mismatch"):
        gradgradcheck(function, leaves()[0])


def flat(nest):
    return [y for x in nest for y in flat(x)] if isinstance(nest, tuple) else [nest]


def several(x, y):
    return (x * y).sin(), y.exp().sum()


def one(x, y):
    return (x * y).sin().sum()


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize(
    "call",
    [
        lambda f, x, **k: f.jacobian(several, x, **k),
        lambda f, x, **k: f.jacobian(lambda x: x[0] ** 2, x[0], **k),
        lambda f, x, **k: f.hessian(one, x, **k),
        lambda f, x, **k: f.vjp(several, x, several(*x), **k),
        lambda f, x, **k: f.vjp(one, x, **k),
        lambda f, x, **k: f.jvp(several, x, x, **k),
        lambda f, x, **k: f.hvp(one, x, x, **k),
        lambda f, x, **k: f.vhp(one, x, x, **k),
    ],
)
def test_the_functional_api_matches_pytorch(call, create_graph):
    def run(lib):
        found = flat(call(lib.autograd.functional, x := leaves(lib), create_graph=create_graph))
        if create_graph:
            found += lib.autograd.grad(sum((y * y).sum() for y in found), x[0])
        return found

    for ours, theirs in zip(run(proa), run(torch), strict=True):
        assert ours.requires_grad == theirs.requires_grad
        np.testing.assert_allclose(ours.detach().numpy(), theirs.detach().numpy(), 1e-12, 1e-14)


def test_strategies_agree_and_strict_names_the_gap():
    jacobian = autograd.functional.jacobian
    forwards = jacobian(several, leaves(), vectorize=True, strategy="forward-mode")
    assert all(map(proa.allclose, flat(forwards), flat(jacobian(several, leaves()))))
    with pytest.raises(RuntimeError, match="output 1 by input 0"):
        jacobian(several, leaves(), strict=True)


def test_batched_gradients():
    _, y = leaves()
    (rows,) = autograd.grad(y.sin(), y, proa.eye(3, dtype=y.dtype), is_grads_batched=True)
    assert proa.allclose(rows, y.cos().diag())


def test_anomaly_detection_names_the_op_and_the_forward_line():
    x = proa.zeros(2, requires_grad=True)
    with autograd.detect_anomaly():
        assert autograd.is_anomaly_enabled()
        root = x.sqrt()
        with pytest.raises(RuntimeError, match=r"(?s)backward of sqrt .*root = x.sqrt\(\)"):
            (root * 0).sum().backward()
    assert not autograd.is_anomaly_enabled()
    (x.sqrt() * 0).sum().backward()
    assert x.grad.isnan().all()


def test_anomaly_detection_follows_a_second_derivative_back_to_the_forward_line():
    x = proa.zeros(2, requires_grad=True)
    with autograd.set_detect_anomaly(True):
        power = x**1.5
        (slope,) = autograd.grad(power.sum(), x, create_graph=True)
        with pytest.raises(RuntimeError, match=r"(?s)in the backward of pow.*power = x\*\*1.5"):
            (slope * 0).sum().backward()


def test_anomaly_detection_adds_the_forward_line_to_other_errors():
    with autograd.detect_anomaly(check_nan=False):
        y = leaves()[0].exp()
        with pytest.raises(RuntimeError, match="modified in place") as caught:
            y.add_(1).sum().backward()
    assert "y = leaves()[0].exp()" in caught.value.__notes__[0]


def test_anomaly_detection_sees_a_compiled_call_as_one_op():
    x = proa.zeros(2, requires_grad=True)
    with autograd.detect_anomaly():
        with pytest.raises(RuntimeError, match="backward of compiled sqrt"):
            (proa.compile(proa.sqrt, backends=("cpu",))(x) * 0).sum().backward()
        with pytest.warns(RuntimeWarning, match="does not look inside"):
            proa.compile(lambda x: x.sum().backward(), backends=("cpu",))(x)
