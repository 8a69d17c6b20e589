"""Python values that a capture read never go stale, and Python effects are never dropped."""

import argparse
import collections
import copy
import dataclasses
import functools
import gc
import itertools
import logging
import math
import operator
import os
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


def compiled(function, fullgraph=True):
    return proa.compile(function, backends=("cpu",), fullgraph=fullgraph)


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
    assert len(train.programs) == 1 and len(evaluate.programs) == 1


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


def test_a_number_that_keeps_changing_becomes_an_input():
    options = argparse.Namespace(rate=0.5)

    def scaled(x, step, table):
        warmth = min(1.0, step / 4) * math.cos(options.rate)
        shifted = x + step // 2 if step % 2 else x.clamp(max=table["top"])
        return shifted * warmth, x.long() * step, proa.tensor(options.rate), step**2 + 1

    fast, x = compiled(scaled), proa.linspace(-3, 3, 5)
    for step in range(-9, 9):
        options.rate = step / 7
        ours, theirs = (f(x, step, {"top": step / 3}) for f in (fast, scaled))
        assert all(
            a.dtype is b.dtype and a.equal(b) for a, b in zip(ours[:3], theirs, strict=False)
        )
        assert ours[3] == theirs[3] and type(ours[3]) is int
    assert len(fast.programs) == 3 and "`step` changed" in fast.recompiles[0]


def test_a_varying_number_keeps_pythons_errors_and_range():
    fast = compiled(lambda x, n: (x * (1 / n), n * n))
    assert [fast(proa.ones(()), n)[1] for n in (1, 2, 2**40)] == [1, 4, 2**80]
    with pytest.raises(ZeroDivisionError):
        fast(proa.ones(()), 0)


def test_endless_recompiling_warns_once_and_stays_bounded():
    ones = compiled(lambda count: proa.ones(count), fullgraph=False)
    with pytest.warns(proa.jit.CaptureWarning, match="64 times, and now `count` changed") as given:
        assert [len(ones(count)) for count in range(70)] == list(range(70))
    assert len(ones.programs) == 64 and len(given) == 1


def test_an_array_that_keeps_changing_ends_the_recompiling():
    double = compiled(lambda array: proa.from_numpy(array) * 2, fullgraph=False)
    with pytest.warns(proa.jit.CaptureWarning, match="`array` keeps changing"):
        assert [double(np.full(1, n)).item() for n in range(20)] == list(range(0, 40, 2))
    assert len(double.programs) == 4


def test_a_second_batch_size_generates_no_machine_code(monkeypatch, capsys):
    model = nn.Sequential(nn.Linear(3, 11), nn.Tanh(), nn.Linear(11, 1))
    fast = proa.compile(model, fullgraph=True)
    monkeypatch.setenv("PROA_DEBUG", "5")
    fast(proa.ones(48, 3))
    capsys.readouterr()
    fast(proa.ones(80, 3))
    assert "define " not in capsys.readouterr().err and len(fast.programs) == 2


def test_a_rate_that_the_function_sets_is_the_one_that_it_uses():
    weight = nn.Parameter(proa.zeros((), dtype=proa.float64))
    optimizer = proa.optim.SGD([weight], lr=100.0)

    @compiled
    def step(rate):
        for group in optimizer.param_groups:
            group["lr"] = rate
        optimizer.zero_grad()
        weight.backward()
        optimizer.step()

    for rate in (1.0, 2.0, 1.0, 4.0, 8.0):
        step(rate)
    assert weight.item() == -16 and optimizer.param_groups[0]["lr"] == 8
    assert len(step.programs) == 2


def test_hooks_methods_and_the_environment_are_seen(monkeypatch):
    class Net(nn.Module):
        def forward(self, x):
            return x * float(os.environ.get("PROA_TEST_FACTOR", "1"))

    model, x = Net(), proa.ones(())
    fast = compiled(model)
    assert fast(x).item() == 1
    monkeypatch.setenv("PROA_TEST_FACTOR", "2")
    assert fast(x).item() == 2
    with model.register_forward_hook(lambda module, args, result: result + 1):
        assert fast(x).item() == 3
    assert fast(x).item() == 2
    Net.forward = lambda self, x: -x
    assert fast(x).item() == -1
    model.forward = lambda x: x * 7
    assert fast(x).item() == 7


def test_stores_are_made_on_each_call():
    class Cell(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", proa.zeros(()))
            self.hidden, self.seen = None, {}

        def forward(self, x):
            self.hidden = x if self.hidden is None else self.hidden * 2 + x
            self.total = self.total + x
            self.seen["last"] = [x + 1, "label"]

    cell = Cell()
    fast = compiled(cell)
    for n in (1.0, 2.0, 3.0, 4.0):
        fast(proa.tensor(n))
    assert (cell.hidden.item(), cell.state_dict()["total"].item()) == (26, 10)
    assert cell.seen["last"][0].item() == 5 and len(fast.programs) == 2


def test_new_arguments_of_an_old_kind_cost_no_capture():
    @dataclasses.dataclass
    class Batch:
        x: proa.Tensor
        tags: tuple = ()

        def __post_init__(self):
            self.twice = self.x * 2

    def apply(batch, extra, function):
        extra["out"] = function(batch.twice)
        return Batch(extra["out"], batch.tags)

    fast = compiled(apply)
    for n in map(proa.tensor, (1.0, 2.0, 3.0)):
        extra = {}
        result = fast(Batch(n, ("a",)), extra, lambda x, n=n: x + n)
        assert (result.twice.item(), result.tags) == (6 * n.item(), ("a",))
        assert extra["out"] is result.x
    assert len(fast.programs) == 1


def test_what_is_not_captured_has_each_effect_once_and_warns_once(capsys):
    state, log, array = argparse.Namespace(count=0, last=None), [], np.zeros(1)

    def step(x):
        x.add_(1)
        state.last, state.count = x * 2, state.count + 1
        array[0] += 1
        print("step")  # here
        log.append(x.item())
        return proa.rand(())

    fast, x = compiled(step, fullgraph=False), proa.zeros(())
    proa.manual_seed(0)
    with pytest.warns(proa.jit.CaptureWarning, match=r"test_python_state.py:\d+") as given:
        draws = [fast(x).item() for _ in range(12)]
    proa.manual_seed(0)
    assert draws == [proa.rand(()).item() for _ in range(12)] and len(given) == 1
    assert log == list(range(1, 13)) and capsys.readouterr().out == "step\n" * 12
    assert (state.count, state.last.item(), array[0], fast.programs) == (12, 24, 12, [])


def test_only_the_calls_that_need_python_run_it(capsys):
    def step(x, verbose):
        if verbose:
            print(x.item())
        return x + 1

    fast = compiled(step, fullgraph=False)
    with pytest.warns(proa.jit.CaptureWarning):
        assert [fast(proa.ones(()), n % 2 == 0).item() for n in range(4)] == [2] * 4
    assert capsys.readouterr().out == "1.0\n" * 2 and len(fast.programs) == 1


def test_the_functions_own_error_comes_after_its_effects():
    def step(x):
        x.add_(1)
        return x @ x

    x = proa.zeros(2, 3)
    with pytest.raises(proa.ShapeError):
        compiled(step, fullgraph=False)(x)
    assert x.sum().item() == 6


def test_code_that_is_entered_unconverted_is_never_trusted():
    class Key:
        def __lt__(self, other):
            return SCALE > 0

    with pytest.raises(proa.jit.CaptureError, match="__lt__ is called by code that cannot"):
        compiled(lambda: len(sorted([Key(), Key()])))()


def count_globally(x):
    global CALLS
    CALLS += 1  # here


def uncapturable():
    log, counter, holder = [], itertools.count(), argparse.Namespace(count=0)
    listed = enumerate([1, 2])
    numbers, generator, array = (n for n in range(9)), np.random.default_rng(), np.zeros(1)

    def item(x):
        return x.item()  # here

    def branch(x):
        return x if x > 0 else "negative"  # here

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

    def counting_in_an_attribute(x):
        holder.count += 1  # here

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
    with pytest.raises(proa.jit.CaptureError, match="changes `items`"):
        compiled(lambda items: items.append(1))([proa.ones(())])
    with pytest.raises(proa.jit.CaptureError, match="a function that the function makes"):
        compiled(lambda x: lambda: x)(proa.ones(()))


def test_python_is_still_watched_after_an_inner_gradient():
    def step(x):
        (slope,) = proa.autograd.grad((x * x).sum(), x, create_graph=True)
        return slope * time.time()

    with pytest.raises(proa.jit.CaptureError, match=r"time\(\) would run only once"):
        compiled(step)(proa.ones(3, requires_grad=True))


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
