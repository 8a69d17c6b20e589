"""Ctrl-C stops work that would take many seconds, and the process carries on afterwards."""

import gc
import itertools
import os
import random
import signal
import sys
import threading
import time

import numpy as np
import pytest

import proa
from proa import _C, nn
from proa import _C_ops as ops
from proa.nn import functional as F
from tests.endurance.harness import MODES, Trainer, drawn, isolated, network

slow = pytest.mark.slow


def zeros(*shape, dtype="float32"):
    """Takes no memory until it is written."""
    return proa.from_numpy(np.zeros(shape, dtype))


def interrupt(work, after=0.05):
    """Times are the main thread's own, so a busy machine does not count."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    clock = time.pthread_getcpuclockid(threading.get_ident())
    due = time.clock_gettime(clock) + after

    def press():
        nonlocal due
        while time.clock_gettime(clock) < due:
            time.sleep(0.01)
        due = time.clock_gettime(clock)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=press, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        work()
    assert time.clock_gettime(clock) - due < 1.5
    assert_usable()


def assert_usable():
    assert (proa.is_grad_enabled(), gc.isenabled(), sys.getprofile()) == (True, True, None)
    assert not _C.recorder_for(None)
    assert (proa.ones(200, 200) @ proa.ones(200, 200)).min() == 200


def product(dtype="float32"):
    x = zeros(12000, 12000, dtype=dtype)
    return lambda: x @ x


def convolution():
    return lambda: F.conv2d(zeros(1, 64, 512, 512), zeros(64, 64, 41, 41))


def weight_gradient():
    images, window = zeros(1, 64, 512, 512), ((41, 41), (1, 1), (20,) * 4, (1, 1), 1, "NCHW")
    return lambda: ops.conv2d_weight_grad(images, images, *window)


def attention():
    x = zeros(1, 1, 200_000, 64)
    return lambda: F.scaled_dot_product_attention(x, x, x)


def recurrence():
    layer = nn.RNN(1, 2048)
    return lambda: layer(zeros(1000, 256, 1)[:, :8].repeat(20, 1, 1))


def factorisations():
    return lambda: proa.linalg.eigh(drawn(300, 300).expand(2000, 300, 300))


def lazy_product():
    return proa.lazy.enabled()(product())


KERNELS = {
    "quick": [product, convolution, lazy_product],
    "others": [lambda: product("int64"), weight_gradient, attention, recurrence, factorisations],
}


@pytest.mark.parametrize("which", ["quick", pytest.param("others", marks=slow)])
@isolated
def test_one_huge_kernel(which):
    for make in KERNELS[which]:
        interrupt(make(), 0.05 if which == "quick" else 0.7)


@isolated
def test_a_handler_of_the_users_own_runs_after_the_kernel():
    x, seen = proa.ones(2500, 2500), []
    signal.signal(signal.SIGINT, lambda *_: seen.append(1))
    threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT)).start()
    while not seen:
        assert (x @ x).min() == 2500
    assert seen == [1]


@isolated
def test_a_long_backward_pass_and_a_compiled_loop():
    x = proa.ones((), requires_grad=True)
    y = x
    for _ in range(20_000):
        y = y.expand(2**22)[0]  # whose gradient has that many elements
    interrupt(lambda: y.backward(retain_graph=True))
    assert x.grad is None

    @proa.compile(backends=("cpu",), fullgraph=True)
    def count(total, end):
        while total < end:
            total += 1

    count(total := proa.zeros((), dtype=proa.int64), proa.tensor(3))
    interrupt(lambda: count(total, proa.tensor(2**62)))
    assert total == 3
    count(total, proa.tensor(5))
    assert total == 5


@slow
@isolated
def test_a_plan_of_many_steps_changes_nothing():
    def step(x):
        y = x
        for _ in range(300):
            y = y.flip(0).sort().values
        x.copy_(y + 1)

    x = drawn(2**20)
    interrupt(lambda: proa.compile(step)(x), after=1.5)
    assert proa.equal(x, drawn(2**20))


@slow
@isolated
def test_a_step_in_row_tiles_changes_nothing():
    layers = [x for _ in range(4) for x in (nn.Linear(64, 64), nn.Tanh())]
    trainer = Trainer("compiled", nn.Sequential(nn.Linear(2, 64), *layers, nn.Linear(64, 1)))
    trainer.train([drawn(5000, 2)] * 2)
    before = trainer.weights()
    interrupt(lambda: trainer.step(zeros(30_000_000, 2)), after=2)
    np.testing.assert_array_equal(trainer.weights(), before)


def interrupted_at(call, work):
    """Raises as Ctrl-C does, where the `call`th Python function starts. Gives how many started."""
    calls = itertools.count(1)

    def trace(frame, *_):
        # Python itself cannot keep an interrupt from stopping a clean-up, or a finalizer.
        if next(calls) >= call and not is_cleaning_up(frame):
            raise KeyboardInterrupt

    sys.settrace(trace)
    try:
        work()
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(None)
    return next(calls)


def is_cleaning_up(frame):
    name = frame.f_code.co_name if frame else ""
    return bool(frame) and (name in ("__exit__", "__del__") or is_cleaning_up(frame.f_back))


@pytest.mark.parametrize("trials", [4, pytest.param(40, marks=slow)])
@pytest.mark.parametrize("mode", MODES[1:])
@isolated
def test_a_compilation_can_be_stopped_anywhere(mode, trials):
    points, reference, states = drawn(32, 2), Trainer("eager"), []
    for _ in range(8):
        states.append(reference.weights())
        reference.train([points])

    def steps_taken(trainer):
        (count,) = [i for i, x in enumerate(states) if np.allclose(trainer.weights(), x, atol=1e-4)]
        return count

    def start(call):
        proa.lazy._scope._shared_programs.cache_clear()
        trainer = Trainer(mode, network())
        return trainer, interrupted_at(call, lambda: trainer.train([points] * 4))

    proa.lazy._programs.Programs.patience = lambda *_: -1
    start(sys.maxsize)
    _, calls = start(sys.maxsize)
    for call in random.Random(0).sample(range(calls), trials):
        trainer, _ = start(call)
        assert_usable()
        before = steps_taken(trainer)
        trainer.train([points] * 3)
        assert steps_taken(trainer) == before + 3, call
