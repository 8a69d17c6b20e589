import math

import pytest

import proa
from proa.autograd import backward, grad


def leaf(*values):
    return proa.tensor(values, dtype=proa.float64, requires_grad=True)


def test_create_graph_reaches_any_order():
    x = leaf(2.0)
    y, found = x**6, []
    for _ in range(6):
        (y,) = grad(y, x, create_graph=True)
        found.append(y.item())
    assert found == [192, 480, 960, 1440, 1440, 720]


def test_without_create_graph_a_gradient_has_no_history():
    x = leaf(2.0)
    assert not grad(x.sin(), x)[0].requires_grad


def test_create_graph_holds_under_no_grad():
    x = leaf(2.0)
    y = x**3
    with proa.no_grad():
        (slope,) = grad(y, x, create_graph=True)
        assert not proa.is_grad_enabled()
    assert grad(slope, x)[0].item() == 12


def test_a_gradient_is_differentiable_in_its_seed():
    x, seed = leaf(2.0, 3.0), leaf(1.0, 1.0)
    (slope,) = grad(x * x, x, seed, create_graph=True)
    assert grad(slope.sum(), seed)[0].tolist() == [4, 6]


def test_a_second_pass_through_a_freed_graph_names_the_op():
    x = leaf(2.0)
    y = x.sin() + 1
    y.backward(retain_graph=True)
    y.backward()
    with pytest.raises(RuntimeError, match=r"graph through sin was freed.*retain_graph=True"):
        y.backward()
    assert x.grad.item() == pytest.approx(2 * math.cos(2))


def test_a_pass_frees_only_the_nodes_that_it_ran():
    x, w = leaf(2.0), leaf(3.0)
    a, b = x.sin(), w.exp()
    grad(a + b, x)
    assert grad(b, w)[0].item() == pytest.approx(math.exp(3))


@pytest.mark.parametrize(
    "op, changed, name", [("sin", 0, "input"), ("exp", 1, "out"), ("tanh", 1, "out")]
)
@pytest.mark.parametrize(
    "write",
    [lambda t: t.add_(1), lambda t: t[1:].zero_(), lambda t: t.detach().mul_(2)],
    ids=["itself", "view", "detached"],
)
def test_a_saved_tensor_changed_in_place_names_the_op(op, changed, name, write):
    x = leaf(1.0, 2.0) * 1
    y = getattr(x, op)()
    loss = y.sum()
    write((x, y)[changed])
    with pytest.raises(
        RuntimeError, match=rf"gradient of {op} needs its tensor `{name}`.*in place"
    ):
        loss.backward()


def test_a_tensor_that_no_wanted_gradient_reads_may_change():
    x, factor = leaf(1.0, 2.0), proa.tensor([3.0, 4.0])
    hidden = x + 1
    y = (hidden * factor).sum()
    hidden.add_(5)
    assert grad(y, x)[0].tolist() == [3, 4]


def test_an_unused_input():
    x, unused = leaf(2.0), leaf(1.0, 1.0)
    with pytest.raises(RuntimeError, match=r"do not depend on input 1, of shape \(2,\)"):
        grad(x * 3, [x, unused])
    assert grad(x * 3, [x, unused], allow_unused=True)[1] is None
    assert grad(x * 3, [x, unused], materialize_grads=True)[1].tolist() == [0, 0]


def test_intermediates_outputs_and_repeats_as_targets():
    z = leaf(3.0)
    a, b = 2 * z, 2 * z
    y = a * b
    assert [g.item() for g in grad(y, [a, z, y, a])] == [6, 24, 1, 6]
    assert z.grad is None


def test_several_outputs_of_which_one_feeds_another():
    x = leaf(3.0)
    square = x * x
    assert grad([square, square * x, square, x], x)[0].item() == 6 + 27 + 6 + 1


def test_backward_accumulates_into_the_same_tensor():
    x = leaf(1.0, 2.0)
    (x * x).sum().backward()
    first = x.grad
    x.sum().backward()
    assert x.grad is first
    assert first.tolist() == [3, 5]


def test_accumulating_changes_no_seed_and_no_other_gradient():
    a, b = leaf(1.0, 2.0), leaf(3.0, 4.0)
    seed = proa.tensor([1.0, 10.0], dtype=proa.float64)
    for _ in range(2):
        (a + b + a.reshape(2)).backward(seed)
    assert (a.grad.tolist(), b.grad.tolist(), seed.tolist()) == ([4, 40], [2, 20], [1, 10])


def test_backward_with_create_graph_keeps_earlier_gradients_intact():
    x = leaf(2.0)
    (x**3).backward(create_graph=True)
    first = x.grad
    (x**2).backward(create_graph=True)
    assert (first.item(), x.grad.item(), grad(x.grad, x)[0].item()) == (12, 16, 14)


def test_backward_into_chosen_inputs():
    x, w = leaf(2.0), leaf(3.0)
    hidden = x * w
    backward(hidden * hidden, inputs=[x, hidden, x])
    assert (x.grad.item(), hidden.grad.item(), w.grad) == (36, 12, None)


def test_a_failed_backward_changes_no_gradient():
    x, w = leaf(2.0), leaf(3.0)
    spoiled = x.exp()
    loss = spoiled + w
    spoiled.detach().zero_()
    with pytest.raises(RuntimeError, match="exp"):
        loss.backward()
    assert (x.grad, w.grad) == (None, None)
    assert proa.is_grad_enabled()


def test_a_gradient_has_its_input_s_shape_and_dtype():
    narrow = proa.ones(3, 1, requires_grad=True)
    (narrow * leaf(1.0, 2.0)).sum().backward()
    assert (narrow.grad.dtype, narrow.grad.tolist()) == (proa.float32, [[3], [3], [3]])


@pytest.mark.parametrize(
    "call, error, cause",
    [
        (lambda x: grad(x * 2, x), proa.ShapeError, r"shape \(2,\) needs an explicit gradient"),
        (lambda x: grad(x * 2, x, proa.ones(3)), proa.ShapeError, r"shape \(3,\) does not fit"),
        (lambda x: grad(x * 2, x, [x, x]), ValueError, "1 outputs but 2 gradients"),
        (lambda x: grad(x.sum(), x, 1.0), TypeError, "must be a Tensor, not float"),
        (lambda x: grad(x.sum(), []), ValueError, "inputs is empty"),
        (lambda x: grad(x.sum(), "x"), TypeError, "inputs must be Tensors"),
        (lambda x: grad(x.sum(), x.detach()), RuntimeError, "inputs does not require grad"),
        (lambda x: grad(x.detach().sum(), x), RuntimeError, "outputs does not require grad"),
        (lambda x: grad(x.sum(), x, is_grads_batched=True), proa.ShapeError, "batched"),
        (lambda x: setattr(x * 2, "requires_grad", False), RuntimeError, "only a leaf's"),
        (lambda x: setattr(x > 0, "requires_grad", True), proa.DTypeError, "cannot require grad"),
        (lambda x: setattr(x, "grad", proa.ones(3)), proa.ShapeError, "does not fit"),
        (lambda x: setattr(x, "grad", proa.ones(2)), proa.DTypeError, "does not fit"),
        (lambda x: setattr(x, "data", x > 0), proa.DTypeError, "cannot hold"),
    ],
)
def test_misuse(call, error, cause):
    with pytest.raises(error, match=cause):
        call(leaf(1.0, 2.0))


def is_tracked():
    return (leaf(1.0) * 2).requires_grad


def test_grad_modes_nest_and_survive_errors():
    with pytest.raises(KeyError), proa.no_grad():
        assert not is_tracked()
        with proa.enable_grad():
            assert is_tracked()
            with proa.inference_mode():
                assert not is_tracked()
        assert not is_tracked()
        raise KeyError
    assert is_tracked()


def test_set_grad_enabled_is_a_call_and_a_context():
    with proa.set_grad_enabled(False):
        assert not is_tracked()
    assert is_tracked()
    proa.set_grad_enabled(False)
    tracked = is_tracked()
    proa.set_grad_enabled(True)
    assert not tracked


@pytest.mark.parametrize(
    "decorator",
    [
        lambda f: proa.no_grad(f),
        lambda f: proa.no_grad()(f),
        lambda f: proa.inference_mode(f),
        lambda f: proa.inference_mode()(f),
        lambda f: proa.set_grad_enabled(False)(f),
    ],
)
def test_grad_modes_decorate_functions_and_generators(decorator):
    def twice():
        yield is_tracked()
        yield is_tracked()

    assert not decorator(is_tracked)()
    assert [(inside, is_tracked()) for inside in decorator(twice)()] == [(False, True)] * 2
