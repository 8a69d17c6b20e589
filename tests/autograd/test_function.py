import gc
import weakref

import numpy as np
import pytest
import torch

import proa
from proa.autograd import Function, grad, once_differentiable
from proa.transforms._forward._choice import choosing
from tests.autograd.functions import CASES, functions, orders

POINTS = np.array([[0.3, -0.7, 0.9], [-0.2, 0.5, 0.4]])
OURS = functions(proa)


def leaf(lib=proa, values=POINTS):
    return lib.tensor(values, requires_grad=True)


def assert_close(found, expected):
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a.detach().numpy(), b.detach().numpy(), 1e-9, 1e-12)


def eager_orders(case, count):
    return orders(proa, lambda x: CASES[case](OURS, x), leaf(), count)


def exact_orders(case):
    """Where a backward pass recomputes, higher orders show a hook each share of its gradient."""
    return 1 if case.startswith("hooks") else 3


def with_backward(backward):
    return type("Custom", (Function,), {"forward": lambda ctx, x, n=0: x * 2, "backward": backward})


@pytest.mark.parametrize("case", CASES)
def test_every_order_matches_pytorch(case):
    theirs = functions(torch)
    assert_close(
        eager_orders(case, 4), orders(torch, lambda x: CASES[case](theirs, x), leaf(torch))
    )


@pytest.mark.parametrize("case", CASES)
def test_a_compiled_function_honours_the_backward_inside_and_outside(case):
    def function(x):
        return CASES[case](OURS, x)

    expected = eager_orders(case, 3)
    inside = proa.compile(lambda x: orders(proa, function, x, 3), backends=("cpu",), fullgraph=True)
    assert_close(inside(leaf()), expected)
    outside = proa.compile(function, backends=("cpu",), fullgraph=True)
    count = exact_orders(case)
    assert_close(orders(proa, outside, leaf(), count), expected[: count + 1])


@pytest.mark.parametrize("case", CASES)
def test_vmap_honours_the_backward_inside_and_outside(case):
    def function(x):
        return CASES[case](OURS, x)

    def looped(x):
        return proa.stack([function(row) for row in x])

    count = exact_orders(case)
    expected = orders(proa, looped, leaf(), count)
    assert_close(orders(proa, proa.func.vmap(function), leaf(), count), expected)
    slope = proa.func.grad(lambda x: (function(x) * x).sum())
    assert_close([proa.func.vmap(slope)(leaf())], expected[1:2])


def test_a_shared_argument_gets_the_sum_over_the_batch():
    w = leaf(values=POINTS[0])
    mapped = proa.func.vmap(lambda x: OURS.Mixed.apply(x, "zeros", w)[0])(leaf())
    assert_close(grad(mapped.sum(), w), [leaf().sum(0)])


def test_forward_derivatives_do_not_look_through_a_function():
    weight = leaf(values=POINTS.T)

    def residual(x):
        u = OURS.Skewed.apply(x @ weight).sum(1)
        v = x.sin().sum(1)
        second = [
            grad(grad(y.sum(), x, create_graph=True)[0].sum(), x, create_graph=True) for y in (u, v)
        ]
        return second[0][0] + OURS.Skewed.apply(second[1][0])

    with choosing("forward") as choices:
        x = leaf()
        found = proa.compile(residual, backends=("cpu",), fullgraph=True)(x)
        found = [found, *grad(found.sum(), [x, weight])]
    assert [choice.mode for choice in choices[:4]] == ["reverse"] * 2 + ["forward"] * 2
    expected = residual(x)
    assert_close(found, [expected, *grad(expected.sum(), [x, weight])])


def test_jvp_is_the_transposed_backward_or_the_users_own():
    class ByNumpy(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_forward(x)
            return proa.tensor(np.sin(x.detach().numpy()))

        @staticmethod
        def backward(ctx, grad):
            return proa.tensor(grad.detach().numpy())

    class WithJvp(ByNumpy):
        @staticmethod
        def jvp(ctx, tangent):
            return tangent * ctx.saved_tensors[0].cos()

    x, v = proa.tensor(POINTS), proa.tensor(POINTS[::-1].copy())
    slope = 2 * x.tanh() + x.sin()
    assert_close(proa.func.jvp(OURS.Skewed.apply, (x,), (v,)), [x.tanh(), slope * v])
    assert_close([proa.func.jacfwd(OURS.Skewed.apply)(x[0])], [slope[0].diag()])
    assert_close(proa.func.jvp(WithJvp.apply, (x,), (v,)), [x.sin(), x.cos() * v])
    with pytest.raises(RuntimeError, match=r"define jvp"):
        proa.func.jvp(ByNumpy.apply, (x,), (v,))
    with pytest.raises(proa.jit.CaptureError, match="values"):
        proa.compile(ByNumpy.apply, fullgraph=True)(leaf())


def test_flags_of_results_and_of_the_context():
    seen = []

    class Probe(Function):
        @staticmethod
        def forward(ctx, *args):
            seen.append((ctx.needs_input_grad, proa.is_grad_enabled()))
            return args[0], args[0], args[0].long()

    x = leaf()
    first, second, integers = Probe.apply(x, x.detach(), 3)
    assert seen == [((True, False, False), False)]
    assert first is not x and first is not second and x.is_leaf
    assert first.grad_fn.name() == "Probe" and not integers.requires_grad
    assert not OURS.Mixed.apply(x, "zeros", x)[2].requires_grad
    with proa.no_grad():
        assert not Probe.apply(x)[0].requires_grad


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: proa.compile(f, backends=("cpu",))])
@pytest.mark.parametrize(
    ("backward", "error", "message"),
    [
        (lambda ctx, g: g, RuntimeError, "Custom.backward returned 1 gradients, but forward has 2"),
        (lambda ctx, g: (g, g), RuntimeError, "None for argument 1, which is no Tensor"),
        (lambda ctx, g: (g[0], None), proa.ShapeError, r"\(3,\) for argument 0, .* \(2, 3\)"),
        (lambda ctx, g: (1.0, None), TypeError, "Tensor or None for argument 0, not float"),
        (None, NotImplementedError, "does not define backward"),
    ],
)
def test_a_faulty_backward_is_an_error_once_it_is_needed(wrap, backward, error, message):
    function = with_backward(backward)
    y = wrap(lambda x: function.apply(x, 1))(leaf())
    with pytest.raises(error, match=message):
        y.sum().backward()


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: proa.compile(f, backends=("cpu",))])
def test_once_differentiable(wrap):
    function, x = with_backward(once_differentiable(lambda ctx, g: g * 7)), leaf()
    (slope,) = grad(wrap(lambda x: function.apply(x) * x)(x).sum(), x, create_graph=True)
    assert_close([slope], [9 * x])
    with pytest.raises(RuntimeError, match="once_differentiable"):
        slope.sum().backward()


def test_writes_that_would_spoil_the_gradient_are_errors():
    x = leaf() * 1
    y = OURS.Skewed.apply(x)
    x.add_(1)
    with pytest.raises(RuntimeError, match=r"Skewed .* modified in place"):
        y.sum().backward()
    same = OURS.Reversal.apply(x, 1)
    with pytest.raises(RuntimeError, match="view that a Function returned"):
        same.add_(1)
    x.mul_(2)
    with pytest.raises(RuntimeError, match="Reversal returned a view"):
        same.sum()
    with pytest.raises(RuntimeError, match="leaf"):
        OURS.InPlace.apply(leaf())


def test_saved_tensors_are_freed_and_cycles_collected():
    y = OURS.Skewed.apply(x := leaf() * 1)
    saved = weakref.ref(x)
    del x
    y.sum().backward()
    assert saved() is None
    with pytest.raises(RuntimeError, match="freed"):
        y.sum().backward()
    cyclic = weakref.ref(OURS.OnContext.apply(leaf()))
    gc.collect()
    assert cyclic() is None


def test_what_a_compiled_backward_reads_is_guarded_or_fed():
    scale, factors = proa.tensor(2.0), [3.0]

    def backward(ctx, grad):
        return grad * scale * factors[0]

    function = with_backward(backward)
    compiled = proa.compile(lambda x: grad(function.apply(x).sum(), x)[0], backends=("cpu",))
    assert compiled(leaf())[0, 0] == 6
    scale.fill_(5)
    factors[0] = 4.0
    assert compiled(leaf())[0, 0] == 20


def test_a_backward_may_take_gradients_itself():
    class Recomputing(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.round()

        @staticmethod
        def backward(ctx, upstream):
            with proa.enable_grad():
                x = ctx.saved_tensors[0].detach().requires_grad_()
                return grad(x.sin(), x, upstream)

    for function in (Recomputing.apply, proa.compile(Recomputing.apply, fullgraph=True)):
        x = leaf()
        assert_close(grad(function(x).sum(), x), [x.cos()])


@pytest.mark.parametrize("case", ["skewed", "a linear hook", "hooks after a use"])
def test_inside_a_branch_and_a_loop(case):
    def function(x):
        def body(i, y):
            return i + 1, proa.static.cond(y.sum() > 0, lambda: CASES[case](OURS, y), y.sin)

        y = proa.static.while_loop(lambda i, y: i < 2, body, [proa.tensor(0), x])[1]
        return orders(proa, lambda _: y, x, min(2, exact_orders(case)))

    compiled = proa.compile(function, backends=("cpu",), fullgraph=True)
    assert_close(compiled(leaf()), function(leaf()))
