"""Python values that a capture read never go stale, and Python effects are never dropped."""

import argparse
import collections
import copy
import dataclasses
import functools
import gc
import itertools
import logging
import operator
import pickle
import random
import sys
import time
import types
import weakref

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


@dataclasses.dataclass
class Config:
    k: float = 1.0


def indirect_reads():
    """Each gives a function that reads the number 1, and a function that sets that number."""

    def setter(owner):
        return functools.partial(setattr, owner, "k")

    def another_compiled_function():
        config = Config()
        inner = compiled(lambda: config.k)
        return lambda: inner(), setter(config)

    def a_compiled_modules_class():
        cls = type("Net", (nn.Module,), {"k": 1.0, "forward": lambda self: self.k})
        inner = compiled(cls())
        return lambda: inner(), setter(cls)

    def an_attribute_of(owner):
        owner.k = 1.0
        return lambda: owner.k, setter(owner)

    def through(wrap, read, owner):
        wrapped = wrap(owner)
        change = functools.partial(operator.setitem, owner, "k")
        return lambda: read(wrapped), setter(owner) if isinstance(owner, Config) else change

    def a_local_import():
        def read():
            from settings_of_a_test import k

            return k

        module = sys.modules["settings_of_a_test"] = types.ModuleType("settings_of_a_test")
        return read, an_attribute_of(module)[1]

    def a_key():
        layer = nn.LeakyReLU(1.0)
        table = {layer: None}
        change = functools.partial(setattr, layer, "negative_slope")
        return lambda: sum(-key(-proa.ones(())) for key in table), change

    def only_a_shape():
        tensor = proa.ones(1)
        return lambda: len(tensor), lambda k: setattr(tensor, "data", proa.ones(int(k)))

    def an_equal_list_that_then_changes():
        holder = argparse.Namespace(items=[1.0])

        def change(k):
            holder.items = [1.0]
            function()
            holder.items[0] = k

        function = compiled(lambda: holder.items[0])
        return function, change

    def same(owner):
        return owner

    yield from (another_compiled_function, a_compiled_modules_class, a_local_import, a_key)
    yield from (only_a_shape, an_equal_list_that_then_changes)
    yield lambda: an_attribute_of(lambda: None)
    yield lambda: an_attribute_of(nn.Parameter(proa.ones(1)))
    yield lambda: an_attribute_of(proa.optim.SGD([nn.Parameter(proa.ones(1))]))
    yield lambda: through(same, lambda table: table["k"], collections.UserDict(k=1.0))
    yield lambda: through(types.MappingProxyType, lambda table: table["k"], {"k": 1.0})
    yield lambda: through(dict.values, sum, {"k": 1.0})
    yield lambda: through(same, lambda config: sum(dataclasses.astuple(config)), Config())
    yield lambda: through(same, operator.attrgetter("k"), Config())
    yield lambda: through(same, lambda config: getattr(config, "k", 0), Config())
    yield lambda: through(same, lambda config: getattr(config, "K".lower()), Config())
    yield lambda: through(lambda x: [x], lambda items: getattr(items[0], "K".lower()), Config())
    yield lambda: through(weakref.ref, lambda reference: reference().k, Config())


@pytest.mark.parametrize("make", list(indirect_reads()))
def test_a_value_that_is_read_indirectly_is_seen(make):
    read, change = make()
    function = read if hasattr(read, "programs") else compiled(lambda: read())
    assert float(function()) == 1
    change(2.0)
    assert float(function()) == 2


def test_new_tensors_in_old_places_cost_no_capture():
    data = argparse.Namespace()
    total = compiled(lambda: data.x + data.pair[0] + sum(data.table.values()))
    for n in map(float, range(4)):
        data.x, data.pair = proa.tensor(n), (proa.tensor(10 * n), "label")
        data.table = {"a": proa.tensor(100 * n)}
        assert total().item() == 111 * n
    assert len(total.programs) == 1
    data.table = {"a": proa.tensor(100.0), "b": proa.tensor(100.0)}
    assert total().item() == 233
    data.x = proa.zeros(2)
    assert total().tolist() == [230, 230]


def test_a_tensor_that_is_replaced_in_only_one_of_its_places():
    old = proa.ones(())
    cached = functools.cache([old].pop)
    cached()
    for other in (lambda: old, lambda kept=old: kept, cached):
        data = argparse.Namespace(x=old)
        total = compiled(functools.partial(lambda data, other: data.x + other(), data, other))
        assert total().item() == 2
        data.x = proa.tensor(5.0)
        assert total().item() == 6


@pytest.mark.parametrize("replaced", ["a", "b"])
def test_two_places_of_one_list_that_part_ways(replaced):
    shared = [proa.ones(())]
    data = argparse.Namespace(a=shared, b=shared)
    difference = compiled(lambda: data.a[0] - data.b[0])
    assert difference().item() == 0
    setattr(data, replaced, [proa.zeros(())])
    assert difference().item() == (-1 if replaced == "a" else 1)


def test_train_and_eval_inside_take_effect():
    model = nn.Sequential(nn.Dropout(1.0))
    train, evaluate = compiled(lambda x: model.train()(x)), compiled(lambda x: model.eval()(x))
    for _ in range(3):
        assert train(proa.ones(())).item() == 0 and model[0].training
        assert evaluate(proa.ones(())).item() == 1 and not model[0].training
    assert len(train.programs) == 2 and len(evaluate.programs) == 1


def test_lookups_keys_and_logging_cost_no_capture():
    class Net(nn.Module):
        def forward(self, x):
            return getattr(self, f"layer{len(x)}")(x.to(next(self.parameters()).dtype))

    def run(trainer, x):
        logging.getLogger("quiet").debug("running")
        return {"loss": trainer.net(x) * getattr(trainer, "scale", 1)}

    trainer, run = argparse.Namespace(net=Net(), loss=None), compiled(run)
    trainer.net.layer1 = nn.Linear(1, 1)
    for _ in range(3):
        trainer.loss = run(trainer, proa.ones(1))["loss"].item() + random.random()
    assert len(run.programs) == 1


class Doubler(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(1, 1, bias=False))
        self.factor, self.twice = 1, compiled(self._twice)

    def train(self, mode=True):
        self.factor = 1 if mode else 3
        return super().train(mode)

    def _twice(self, x):
        return 2 * self(x) * self.factor


def test_copies_capture_afresh_and_a_compiled_module_keeps_its_methods():
    model, x = compiled(Doubler()), proa.ones(1)
    model[0].weight.data.fill_(1)
    assert model.twice(x).item() == 2 and len(model) == 1 and isinstance(model, Doubler)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        twin[0].weight.data.fill_(5)
        assert twin.eval().twice(x).item() == 30
        assert twin(x).item() == 5 and len(twin.programs) == 1
    assert model.twice(x).item() == 2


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
    listed = enumerate([1, 2])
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

    def looping(x):
        for _, number in listed:  # here
            return x * number

    def swallowing_a_read(x):
        try:
            return x * float(x)  # here
        except RuntimeError:
            return x

    def copying(x):
        return copy.deepcopy(x)  # here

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


def test_a_grad_mode_that_is_left_changed_is_refused():
    with proa.enable_grad(), pytest.raises(proa.jit.CaptureError, match="grad mode"):
        compiled(lambda: proa.set_grad_enabled(False) and None)()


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


def test_the_collectors_callbacks_are_not_the_functions_doing():
    def clock(*_):
        time.time()

    gc.callbacks.append(clock)
    try:
        assert compiled(lambda x: sum([x] * 2000))(proa.ones(())).item() == 2000
    finally:
        gc.callbacks.remove(clock)
