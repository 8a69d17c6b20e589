"""Memory, references and threads."""

import contextlib
import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import proa
from proa import _C
from proa.autograd import grad


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def bytes_in_use():
    return _C.memory_stats()[0]


def through_its_gradient(x):
    (x * x).sum().backward(create_graph=True)


def through_an_attribute(x):
    x.result = x.sin()


def through_a_saved_view(x):
    hidden = x * 1
    hidden[:2] = hidden[2:4].sin()


def through_a_python_node(x):
    result = proa.zeros(1000)
    _C.attach_node("probe", lambda *_: [result], [x], [x], [result])


@pytest.mark.parametrize(
    "tie", [through_its_gradient, through_an_attribute, through_a_saved_view, through_a_python_node]
)
def test_cycles_are_collected(tie, no_collector):
    before = bytes_in_use()
    tie(proa.ones(1000, requires_grad=True))
    gc.collect()
    assert bytes_in_use() == before


def test_a_graph_is_freed_without_the_collector(no_collector):
    before = bytes_in_use()
    x = proa.ones(1000, requires_grad=True)
    (slope,) = grad(x.tanh().sin().mul_(x).softmax(0)[0], x, create_graph=True)
    alive = weakref.ref(x)
    del x, slope
    assert (alive(), bytes_in_use()) == (None, before)


def test_backward_frees_what_was_saved_while_the_loss_lives(no_collector):
    x = proa.ones(1000, requires_grad=True)
    x.grad = proa.zeros(1000)
    before = bytes_in_use()
    loss = x.exp().sin().sum()
    assert bytes_in_use() > before
    loss.backward()
    assert bytes_in_use() == before


def test_many_steps_leak_nothing(no_collector):
    x, w = proa.ones(40, 8, requires_grad=True), proa.ones(8, 8, requires_grad=True)
    array = np.ones(8, np.float32)

    def step():
        hidden = proa.cat([x, x * proa.from_numpy(array)]) @ w
        hidden[:, 0] += 1.5
        (slope,) = grad(hidden.tanh().max(1).values.sum(), x, create_graph=True)
        (slope**2).mean().backward()
        w.data -= 0.1 * w.grad
        x.grad = w.grad = None
        np.from_dlpack(w.detach()), w.detach().numpy(), w.detach().__dlpack__(), w.shape
        for fail in (lambda: x @ x, lambda: x.sin(1), lambda: x + "1", lambda: x.permute(0, "1")):
            with contextlib.suppress(TypeError, ValueError):
                fail()

    def census():
        held = (x, w, array, proa.Tensor, proa.float32, _C.DyGradNode, proa.ShapeError)
        return bytes_in_use(), *map(sys.getrefcount, held)

    for _ in range(2100):  # until Python's lists of free objects are full
        step()
    before, blocks = census(), sys.getallocatedblocks()
    for _ in range(500):
        step()
    assert census() == before
    assert sys.getallocatedblocks() - blocks < 200


def test_the_grad_mode_belongs_to_its_thread():
    with proa.no_grad(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(proa.is_grad_enabled).result()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(proa.set_grad_enabled, False).result()
        assert proa.is_grad_enabled()


def test_threads_differentiate_one_graph():
    x = proa.linspace(0, 1, 50_000, dtype=proa.float64).requires_grad_()
    y = (x * x).sin().sum()

    def curvature(_):
        (slope,) = grad(y, x, create_graph=True)
        return grad(slope.sum(), x, retain_graph=True)[0].numpy()

    points = x.detach().numpy()
    expected = 2 * np.cos(points**2) - 4 * points**2 * np.sin(points**2)
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(curvature, range(16)):
            np.testing.assert_allclose(found, expected, atol=1e-12)


def test_threads_accumulate_into_one_gradient():
    # Large enough for kernels to release the GIL.
    x = proa.zeros(2_000_000, requires_grad=True)
    barrier = threading.Barrier(4, action=lambda: setattr(x, "grad", None), timeout=60)

    def work(_):
        barrier.wait()
        for _ in range(5):
            x.sum().backward()

    with ThreadPoolExecutor(4) as pool:
        for _ in range(5):
            list(pool.map(work, range(4)))
            assert (x.grad.min().item(), x.grad.max().item()) == (20, 20)
