import gc
import weakref

import numpy as np
import pytest
import torch

import proa
from proa import autograd, static
from proa.jit import CaptureError


def leaf(lib=proa):
    return lib.tensor([1.0, -2.0, 3.0], requires_grad=True)


def compiled(function):
    return proa.compile(function, backends=("cpu",), fullgraph=True)


def events(lib):
    log = []

    def note(name):
        return lambda tensor: log.append((name, tensor.tolist()))

    a, b = leaf(lib), leaf(lib)
    y = a * 2
    y.retain_grad()
    y.register_hook(note("y before the write"))
    y.mul_(3)
    y.register_hook(lambda grad: grad + 1)
    z = y * b
    a.register_hook(lambda grad: grad * 10)
    a.register_hook(note("a"))
    b.register_post_accumulate_grad_hook(lambda tensor: note("b.grad")(tensor.grad))
    with z.register_hook(note("z")):
        z.sum().backward(retain_graph=True)
    note("y.grad")(y.grad)
    note("by a")(lib.autograd.grad(z.sum(), a, retain_graph=True)[0])
    note("by y")(lib.autograd.grad(z.sum(), y, retain_graph=True)[0])
    z.sum().backward(inputs=[y, b])
    return log, y.grad.tolist(), a.grad.tolist(), y.retains_grad, a.retains_grad


def test_hooks_fire_when_and_with_what_pytorchs_do():
    assert events(proa) == events(torch)


def test_a_queued_callback_sees_every_gradient():
    a, b, seen = leaf(), leaf(), []
    y = a * b
    y.register_hook(lambda _: autograd.queue_callback(lambda: seen.append(a.grad + b.grad)))
    y.sum().backward()
    assert seen[0].tolist() == [2, -4, 6]
    with pytest.raises(RuntimeError, match="no backward pass"):
        autograd.queue_callback(print)


def test_a_gradient_that_a_hook_keeps_is_not_added_to():
    x, kept = leaf(), []
    x.register_hook(kept.append)
    for _ in range(2):
        (x * x).sum().backward()
    assert kept[0].tolist() == [2, -4, 6]


def test_cycles_through_hooks_are_collected():
    def cycles():
        x = leaf()
        y = x * 2
        x.register_hook(lambda grad: grad * x)
        y.register_hook(lambda grad: grad * y)
        y.retain_grad()
        return weakref.ref(x), weakref.ref(y)

    references = cycles()
    gc.collect()
    assert [reference() for reference in references] == [None, None]


@pytest.mark.parametrize(
    ("hook", "error"),
    [(lambda g: g[:1], proa.ShapeError), (lambda g: g.double(), proa.DTypeError), (id, TypeError)],
)
def test_a_hook_must_keep_the_type(hook, error):
    x = leaf()
    x.register_hook(hook)
    with pytest.raises(error, match="the hook"):
        x.sum().backward()


def test_hooks_outside_a_compiled_call_fire_on_each_call():
    w, seen = leaf(), []
    function = compiled(lambda x: (x * w).sum())
    function(leaf() * 2).backward()
    w.register_hook(seen.append)
    for _ in range(2):
        x = leaf() * 2
        x.register_hook(seen.append)
        function(x).backward()
    assert len(seen) == 4 and len(function.programs) == 1


def test_a_compiled_backward_follows_the_hooks_of_its_parameters():
    w, limits = leaf(), [1.0]

    @compiled
    def step():
        w.grad = None
        (w * w).sum().backward()
        return w.grad * 1

    assert step().tolist() == [2, -4, 6]
    handle = w.register_hook(lambda grad: grad.clamp(-limits[0], limits[0]))
    assert step().tolist() == [1, -1, 1]
    limits[0] = 3.0
    assert step().tolist() == [2, -3, 3]
    with w.register_post_accumulate_grad_hook(lambda p: setattr(p, "grad", -p.grad)):
        assert step().tolist() == [-2, 3, -3]
    handle.remove()
    assert step().tolist() == [2, -4, 6]
    seen = []
    w.register_hook(lambda grad: seen.append(1))
    with pytest.raises(CaptureError, match="seen"):
        step()


def test_retain_grad_in_a_compiled_function():
    def function(x):
        y = x * 2
        y.retain_grad()
        y.register_hook(lambda grad: grad + 1)
        (y * y).sum().backward()
        return y, y.grad * 1

    for run in (function, compiled(function)):
        y, grad = run(x := leaf())
        assert grad.tolist() == y.grad.tolist() == [5, -7, 13] and x.grad.tolist() == [10, -14, 26]


def test_a_returned_view_of_an_argument_keeps_its_hook():
    def function(x):
        view = x[1:]
        view.register_hook(lambda grad: grad * 3)
        return view

    compiled(function)(x := leaf()).sum().backward()
    assert x.grad.tolist() == [0, 3, 3]


def observed(y):
    y.register_hook(lambda grad: None)


def removed(y):
    y.register_hook(lambda grad: -grad).remove()


def rebound(y):
    for factor in (2, 3):
        y.register_hook(lambda grad: grad * factor)  # noqa: B023


def written(y):
    factor = proa.ones(3)
    y.register_hook(lambda grad: grad * factor)
    factor.add_(1)


def noisy(y):
    y.register_hook(lambda grad: grad + proa.randn(3))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (observed, "side effect"),
        (removed, "removed"),
        (rebound, "set again|changes `factor`"),
        (written, "modified in place"),
        (noisy, "random"),
        (proa.Tensor.retain_grad, "retain_grad"),
    ],
)
def test_what_a_program_cannot_repeat_is_refused(use, message):
    def function(x):
        use(y := x * 2)
        return y.sum()

    with pytest.raises(CaptureError, match=message):
        compiled(function)(leaf())


def test_a_static_backward_adds_on_each_run():
    w, program = leaf(), static.Program()
    with static.program_guard(program):
        (w * static.data("x", [3])).sum().backward(inputs=[w])

    def run():
        static.Executor(("cpu",)).run(program, {"x": np.float32([1, 2, 3])})
        return w.grad.tolist()

    assert [run(), run()] == [[1, 2, 3], [2, 4, 6]]
    w.grad = None
    assert run() == [1, 2, 3]
    w.register_hook(lambda grad: -grad)
    with pytest.raises(RuntimeError, match="hooks"):
        run()
