"""Python values that a capture read never go stale, and Python effects are never dropped."""

import argparse
import itertools
import random
import time

import numpy as np
import pytest

import proa
from proa import nn

SCALE = 1.0
CALLS = 0


def compiled(function):
    return proa.compile(function, backends=("cpu",))


def test_a_changed_global_is_seen(monkeypatch):
    scale = compiled(lambda x: x * SCALE)
    for value in (2.0, 3.0, 2.0):
        monkeypatch.setitem(globals(), "SCALE", value)
        assert scale(proa.ones(())).item() == value
    assert len(scale.programs) == 2


def test_cells_items_and_attributes_are_seen():
    class Slotted:
        __slots__ = ("value",)
        shared = 0.0

    cell, table, array, slotted = proa.zeros(()), {"a": [0.0]}, np.zeros(1), Slotted()
    options, slotted.value = argparse.Namespace(rate=0.0, term_1=0.0), 0.0

    def helper():
        return cell + table["a"][0] + float(array[0]) + slotted.value + slotted.shared

    total = compiled(lambda: helper() + options.rate + getattr(options, f"term_{len(table)}"))
    assert total().item() == 0
    cell = proa.ones(())
    assert total().item() == 1
    changes = [
        lambda: table["a"].insert(0, 1.0),
        lambda: array.fill(1),
        lambda: setattr(slotted, "value", 1.0),
        lambda: setattr(Slotted, "shared", 1.0),
        lambda: setattr(options, "rate", 1.0),
        lambda: setattr(options, "term_1", 1.0),
    ]
    for expected, change in enumerate(changes, 2):
        change()
        assert total().item() == expected


def test_a_modules_mode_layers_and_parameters_are_seen():
    model = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Dropout(1.0))
    fast, x = compiled(model), proa.ones(1)
    assert fast(x).item() == 0
    model.eval()
    model[0].weight = nn.Parameter(proa.full((1, 1), -2.0))
    assert fast(x).item() == -2
    model.append(nn.LeakyReLU(0.5))
    assert fast(x).item() == -1
    model[2].negative_slope = 0.25
    assert fast(x).item() == -0.5
    model.requires_grad_(False)
    assert not fast(x).requires_grad


def test_state_that_the_function_does_not_read_costs_no_capture():
    class Trainer:
        def __init__(self):
            self.weight = nn.Parameter(proa.ones(()))
            self.optimizer = proa.optim.SGD([self.weight], lr=0.25)
            self.step, self.losses = 0, []

        @compiled
        def advance(self):
            self.optimizer.zero_grad()
            self.weight.square().backward()
            self.optimizer.step()

    trainer = Trainer()
    for _ in range(3):
        trainer.advance()
        trainer.step += 1
        trainer.losses.append(0)
    assert trainer.weight.item() == 0.125 and len(trainer.advance.programs) == 1


def test_endless_recompiling_warns_and_stays_bounded():
    scale = compiled(lambda x, by: x * by)
    with pytest.warns(RuntimeWarning, match="passed as a tensor"):
        assert [scale(proa.ones(()), by).item() for by in range(70)] == list(range(70))
    assert len(scale.programs) == 64


def count_globally(x):
    global CALLS
    CALLS += 1  # here


def uncapturable():
    log, counter, holder = [], itertools.count(), argparse.Namespace()
    numbers, generator, array = (n for n in range(9)), np.random.default_rng(), np.zeros(1)

    def item(x):
        return x.item()  # here

    def branch(x):
        return x if x > 0 else -x  # here

    def to_numpy(x):
        return x.numpy()  # here

    def printing(x):
        print("hello")  # here

    def python_random(x):
        return x * random.uniform(0, 1)  # here

    def numpy_random(x):
        return x * np.random.rand()  # here

    def numpy_generator(x):
        return x * generator.random()  # here

    def clock(x):
        return x * time.time()  # here

    def counting(x):
        return x * next(counter)  # here

    def resuming(x):
        for number in numbers:  # here
            return x * number

    def appending(x):
        log.append(x)  # here

    def storing(x):
        holder.kept = x  # here

    def swallowing(x):
        try:
            return x * time.time()  # here
        except RuntimeError:
            return x

    def writing_an_array(x):
        return proa.from_numpy(array).add_(1)  # here

    def leaking_a_leaf(x):
        x = x.clone().requires_grad_()  # here
        return x, x * x

    found = [value for value in locals().values() if type(value) is type(item)]
    return [count_globally, *found]


@pytest.mark.parametrize("function", uncapturable(), ids=lambda function: function.__name__)
def test_what_cannot_be_captured_names_its_line(function):
    with pytest.raises(proa.jit.CaptureError, match=r"test_python_state.py:\d+") as caught:
        compiled(function)(proa.ones(()))
    line = int(str(caught.value).rpartition(".py:")[2].partition(",")[0])
    with open(__file__, encoding="utf-8") as source:
        assert source.readlines()[line - 1].endswith("# here\n")
    assert (proa.ones(()) + 1).item() == 2, "the recorder is gone again"


def test_changed_arguments_and_opaque_results_are_refused():
    with pytest.raises(proa.jit.CaptureError, match="list or dict"):
        compiled(lambda items: items.append(1))([proa.ones(())])
    with pytest.raises(proa.jit.CaptureError, match="returns a Namespace"):
        compiled(lambda x: argparse.Namespace(x=x))(proa.ones(()))


def test_python_is_still_watched_after_an_inner_gradient():
    def step(x):
        (slope,) = proa.autograd.grad((x * x).sum(), x, create_graph=True)
        return slope * time.time()

    with pytest.raises(proa.jit.CaptureError, match=r"time\(\) would run only once"):
        proa.compile(step)(proa.ones(3, requires_grad=True))


def test_equal_functions_of_two_modules_each_have_their_globals_guarded():
    modules = [{"__name__": name, "FACTOR": 2.0} for name in ("first", "second")]
    for module in modules:
        exec("def scaled(x): return x * FACTOR", module)
    first, second = (module["scaled"] for module in modules)
    both = compiled(lambda x: first(x) + second(x))
    assert both(proa.ones(())).item() == 4
    modules[1]["FACTOR"] = 5.0
    assert both(proa.ones(())).item() == 7
