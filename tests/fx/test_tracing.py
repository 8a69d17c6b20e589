import copy
import math
import operator
import pickle
from collections import namedtuple
from dataclasses import dataclass

import pytest
import torch
import torch.fx

import proa
from proa import fx, nn
from proa.fx.passes.shape_prop import ShapeProp
from proa.nn import functional as F
from tests.pytorch_twins import assert_close

fx.wrap("len")
Pair = namedtuple("Pair", "first second")


@dataclass
class Named:
    value: object


@fx.wrap
def halve_if_large(x):
    return x / 2 if x.abs().max() > 1 else x


def model_in(library):
    nn = library.nn

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(nn.Linear(4, 6), nn.Tanh())
            self.scale = nn.Parameter(library.ones(3))
            self.act = nn.functional.gelu

        def forward(self, x, shift=1.0):
            a, b = self.body(x).chunk(2, dim=1)
            y = library.cat([self.act(a) * self.scale.exp(), -b[:, ::2]], dim=1)
            return {"y": library.tanh(y).view(x.shape[0], -1) / math.sqrt(x.size(1)) + shift}

    return Model()


def outline(graph):
    return [(n.op, n.name, [s.name for s in n.all_input_nodes]) for n in graph.nodes]


def test_the_graph_is_that_of_pytorch():
    ours, theirs = fx.symbolic_trace(model_in(proa)), torch.fx.symbolic_trace(model_in(torch))
    assert outline(ours.graph) == outline(theirs.graph)
    assert list(ours.state_dict()) == list(theirs.state_dict())


@pytest.mark.parametrize(
    "run",
    [
        lambda gm: gm,
        copy.deepcopy,
        lambda gm: pickle.loads(pickle.dumps(gm)),
        lambda gm: fx.Interpreter(gm).run,
        lambda gm: fx.Transformer(gm).transform(),
        fx.symbolic_trace,
        lambda gm: proa.compile(gm, fullgraph=True),
    ],
)
def test_a_traced_module_computes_the_same(run):
    model = model_in(proa).double()
    traced = run(fx.symbolic_trace(model))
    for rows in (2, 5):
        x = proa.randn(rows, 4, dtype=proa.float64, requires_grad=True)
        ours, theirs = traced(x)["y"], model(x)["y"]
        assert_close(ours, theirs)
        assert_close(*(proa.autograd.grad(y.sum(), x) for y in (ours, theirs)))


def test_the_code_reads_as_written():
    def f(x, *, by=2):
        return F.gelu(x[..., 1:], approximate="tanh").to(proa.float64) * by, (-2) ** x

    assert fx.symbolic_trace(f).code == (
        "def forward(self, x, *, by=2):\n"
        "    getitem = x[..., 1:]\n"
        "    gelu = proa.nn.functional.gelu(getitem, approximate='tanh'); del getitem\n"
        "    to = gelu.to(proa.float64); del gelu\n"
        "    mul = to * by; del to, by\n"
        "    pow_1 = (-2) ** x; del x\n"
        "    return (mul, pow_1)\n"
    )


@pytest.mark.parametrize("home", [proa, F, proa.linalg, proa.special])
def test_every_function_becomes_one_node(home):
    untraceable = []
    for name in home.__all__:
        function = getattr(home, name)
        if "input" in getattr(getattr(function, "__wrapped__", function), "__annotations__", ()):
            proxy = fx.Proxy(fx.Graph().placeholder("x"))
            try:
                assert function(proxy).node.target is function
            except (TypeError, AssertionError, AttributeError, fx.TraceError):
                untraceable.append(name)
    assert untraceable == []


def test_writes_constants_wrapped_functions_and_nests():
    def f(input, other):
        alias, ones = input.view(-1), proa.ones(3)
        input += ones.add(other)
        input[0] = -math.inf
        return Pair(alias.clamp(min=-5), Named(halve_if_large(other) * len(other)))

    traced = fx.symbolic_trace(f)
    assert not traced.graph.eliminate_dead_code()
    result = traced(input=proa.zeros(3), other=proa.tensor([1.0, 2.0, 4.0]))
    assert (result.first.tolist(), result.second.value.tolist()) == ([-5, 3, 5], [1.5, 3, 6])
    assert math.sqrt.__class__ is len.__class__ and "len" not in globals()


def test_names_stay_text():
    model = nn.Sequential()
    model.add_module('a"); raise SystemExit #\n', nn.Tanh())
    model.add_module("class", nn.Tanh())
    x = proa.randn(2)
    assert fx.symbolic_trace(model)(x).equal(model(x))


def test_buffers_stay_live():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", proa.zeros(()))

        def forward(self, x):
            self.count += 1
            return x * (self.count * 2)

    traced = fx.symbolic_trace(Counter())
    assert [traced(proa.ones(())).item() for _ in range(2)] == [2, 4]


def test_leaf_modules_are_the_tracers_choice():
    class Through(fx.Tracer):
        def is_leaf_module(self, m, module_qualified_name):
            return False

    graph = Through().trace(nn.Sequential(nn.Linear(2, 3)))
    assert [n.target for n in graph.nodes] == ["input", "0.weight", "0.bias", F.linear, "output"]


def test_concrete_arguments_are_checked_on_each_call():
    def f(x, flag, *rest):
        return x + rest[0] if flag else x

    traced = fx.symbolic_trace(f, {"flag": True, "rest": (fx.PH,)})
    assert traced(1, True, 2) == 3
    with pytest.raises(ValueError, match="flag was traced as True"):
        traced(1, False, 2)


class Stores(nn.Module):
    def forward(self, x):
        self.last = x


class Sums(nn.Linear):
    def forward(self, x):
        return x + sum(p.sum() for p in self.parameters())


@pytest.mark.parametrize(
    ("root", "cause"),
    [
        (lambda x: x if x.sum() > 0 else -x, "control flow"),
        (lambda x: list(x), "no known length|not known"),
        (lambda x: nn.Tanh()(x), "no submodule"),
        (Stores(), "Stores.last is assigned"),
        (Sums(1, 1), "stale constant"),
    ],
)
def test_what_a_graph_cannot_hold_is_refused(root, cause):
    with pytest.raises(fx.TraceError, match=cause):
        fx.symbolic_trace(root)
    assert "__getattribute__" not in vars(nn.Module)


def test_a_frozen_random_draw_warns():
    with pytest.warns(UserWarning, match="random numbers"):
        fx.symbolic_trace(lambda x: x + proa.randn(2))


def test_shapes_are_propagated():
    traced = fx.symbolic_trace(model_in(proa))
    ShapeProp(traced).propagate(proa.zeros(5, 4))
    (cat,) = traced.graph.find_nodes(op="call_function", target=proa.cat)
    assert cat.meta["tensor_meta"][:3] == ((5, 5), proa.float32, True)
    with pytest.raises(proa.ShapeError, match="while running %body_0"):
        ShapeProp(traced).propagate(proa.zeros(5, 3))


def test_editing_while_walking():
    traced = fx.symbolic_trace(lambda x, y: (x + y) + x.exp().sum() * 0)
    graph = traced.graph
    for node in graph.nodes:
        if node.target is operator.add:
            with graph.inserting_before(node):
                new = (fx.Proxy(node.args[0]) * 2).node
            with pytest.raises(RuntimeError, match="still used"):
                graph.erase_node(node)
            node.replace_all_uses_with(new)
            graph.erase_node(node)
    assert graph.eliminate_dead_code()
    graph.lint()
    traced.recompile()
    assert len(graph.nodes) == 5 and traced(3, 100) == 12
    first, second = graph.find_nodes(op="call_function")
    first.prepend(second)
    with pytest.raises(RuntimeError, match="before it is defined"):
        traced.recompile()


def test_a_long_graph_can_be_copied():
    def chain(x):
        for _ in range(1500):
            x = x + 1
        return x

    assert copy.deepcopy(fx.symbolic_trace(chain))(0) == 1500
