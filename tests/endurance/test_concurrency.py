"""Threads that work side by side, and child processes."""

import itertools
import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import proa
from tests.endurance.harness import MODES, Trainer, drawn, isolated, network, slope_loss

BATCHES = [drawn(1100, 2, seed=seed) for seed in range(12)]  # large enough to release the GIL


@pytest.fixture
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(2e-4)
    yield
    sys.setswitchinterval(before)


def together(jobs):
    barrier = threading.Barrier(len(jobs))

    def run(job):
        barrier.wait()
        return job()

    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(run, jobs))


def trained(mode, seed=0):
    trainer = Trainer(mode, network(seed=seed))
    trainer.train(BATCHES)
    return trainer.weights()


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.usefixtures("frequent_switches")
def test_threads_train_models_of_their_own():
    runs = list(enumerate(MODES * 2))
    found = together([lambda seed=seed, mode=mode: trained(mode, seed) for seed, mode in runs])
    assert_close(found, [trained("eager", seed) for seed, _ in runs])


@pytest.mark.usefixtures("frequent_switches")
def test_threads_infer_and_differentiate_one_model():
    net = network()
    compiled = proa.compile(net)

    def infer(model):
        with proa.no_grad():
            return [model(x[: 1000 + i % 2]).sum().item() for i, x in enumerate(BATCHES)]

    def differentiate(model):
        return [proa.autograd.grad(slope_loss(model, x), net[0].weight)[0].numpy() for x in BATCHES]

    for_each = list(itertools.product([infer, differentiate], [net, compiled, compiled, None]))
    lazy = proa.lazy.enabled()
    found = together(
        [lambda f=f, model=model: f(model) if model else lazy(f)(net) for f, model in for_each]
    )
    for (function, _), results in zip(for_each, found, strict=True):
        assert_close(results, function(net))


@pytest.mark.usefixtures("frequent_switches")
@pytest.mark.parametrize("mode", MODES)
def test_a_model_serves_while_it_is_trained(mode):
    trainer, done = Trainer(mode), threading.Event()
    served = proa.compile(trainer.net)

    def train():
        try:
            trainer.train(BATCHES)
        finally:
            done.set()

    @proa.no_grad()
    def serve(model):
        while not done.wait(0.002):
            assert model(BATCHES[0]).isfinite().all()
        return model(BATCHES[0]).numpy()

    _, *last = together([train, lambda: serve(trainer.net), lambda: serve(served)])
    assert_close(trainer.weights(), trained("eager"))
    assert_close(last, [serve(trainer.net)] * 2)


def trains_rightly(expected):
    for mode in MODES:
        assert_close(trained(mode), expected)


@pytest.mark.parametrize("method", ["fork", "spawn"])
@isolated
def test_a_child_trains_after_its_parent(method):
    expected = trained("compiled")
    child = multiprocessing.get_context(method).Process(target=trains_rightly, args=(expected,))
    child.start()
    trains_rightly(expected)
    child.join()
    assert child.exitcode == 0


def check_in_a_fork(check):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        try:
            check()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("forks", [3, pytest.param(30, marks=pytest.mark.slow)])
@isolated
def test_forks_while_other_threads_train(forks):
    expected, done = trained("eager"), threading.Event()
    trains_rightly(expected)  # Python's own import locks do not survive a fork

    def work(mode):
        while not done.is_set():
            assert_close(trained(mode), expected)

    def fork():
        try:
            for mode in itertools.islice(itertools.cycle(MODES[::-1]), forks):
                time.sleep(0.02)
                check_in_a_fork(lambda mode=mode: assert_close(trained(mode), expected))
        finally:
            done.set()

    together([fork, *(lambda mode=mode: work(mode) for mode in MODES)])


@isolated
def test_a_fork_while_another_thread_captures_or_loads_the_same_function():
    from proa.runtime._backend import get_backend

    x, parent = drawn(5), os.getpid()
    reached, forked = threading.Event(), threading.Event()

    class Stalling(type(get_backend("cpu"))):
        def why_not(self, op):
            if os.getpid() == parent:
                reached.set()
                forked.wait()
            return super().why_not(op)

    double = proa.compile(lambda x: x * 2, backends=[Stalling()])

    def fork():
        reached.wait()
        try:
            check_in_a_fork(lambda: assert_close(double(x[1:]), x[1:] * 2))
        finally:
            forked.set()

    together([fork, lambda: double(x)])


@isolated
def test_a_fork_while_another_thread_loads_blas():
    x = proa.ones(300, 300, dtype=proa.float64)

    def multiply():
        assert (x @ x).min() == 300

    def fork():
        while not any("proa/_libs/" in line for line in mapped()):
            pass
        check_in_a_fork(multiply)

    def mapped():
        with open("/proc/self/maps") as maps:
            return list(maps)

    together([fork, multiply])
