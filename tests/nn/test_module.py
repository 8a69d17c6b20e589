"""Modules and containers keep track of their members as PyTorch's do."""

import copy
import pickle
from collections import OrderedDict

import pytest
import torch

import proa
from proa import nn


def make_model(library):
    nn = library.nn
    model = nn.Module()
    model.body = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 3, bias=False))
    model.register_buffer("count", library.tensor(7))
    model.scale = nn.Parameter(library.ones(1))
    model.register_buffer("mean", library.zeros(3))
    model.register_buffer("cache", library.zeros(3), persistent=False)
    model.heads = nn.ModuleDict({"b": nn.Linear(3, 3), "a": nn.ModuleList([nn.LayerNorm(3)])})
    model.heads["b"].weight = model.body[2].weight
    model.again = model.body
    model.extra = nn.ParameterList([library.zeros(2), model.scale])
    model.register_parameter("absent", None)
    model.plain = library.zeros(1)
    return model


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("named_parameters", {}),
        ("named_parameters", {"prefix": "net", "remove_duplicate": False}),
        ("named_parameters", {"recurse": False}),
        ("named_buffers", {}),
        ("named_children", {}),
        ("named_modules", {}),
        ("named_modules", {"remove_duplicate": False}),
        ("state_dict", {"prefix": "net."}),
    ],
)
def test_names_and_order_are_pytorchs(method, options):
    ours, theirs = (getattr(make_model(library), method)(**options) for library in (proa, torch))
    assert list(dict(ours)) == list(dict(theirs))


def test_apply_visits_children_first():
    def visits(library):
        names = []
        make_model(library).apply(lambda module: names.append(type(module).__name__))
        return names

    assert visits(proa) == visits(torch)


def test_repr_is_pytorchs():
    def describe(nn):
        convolutions = nn.Sequential(nn.Conv2d(1, 2, 3, padding="same", bias=False), nn.ReLU(True))
        others = nn.ConvTranspose2d(2, 2, 3, 2, 1, 1), nn.LeakyReLU(0.2), nn.Flatten(), nn.Dropout()
        return repr(nn.Sequential(convolutions, *others, nn.Linear(2, 3), nn.Softmax(1)))

    assert describe(nn) == describe(torch.nn)


def test_assignment_keeps_the_members_current():
    model = make_model(proa)
    model.mean = proa.ones(3)
    assert model.state_dict()["mean"].tolist() == [1, 1, 1]
    model.scale = None
    del model.heads
    model.plain = nn.Parameter(model.plain)
    assert list(model._modules) == ["body", "again", "extra"]
    assert list(dict(model.named_parameters(recurse=False))) == ["plain"]
    assert model.get_submodule("body.1") is model.body[1]


def test_modes_and_gradients_reach_every_member():
    model = make_model(proa)
    assert not any(module.training for module in model.eval().modules())
    assert all(module.training for module in model.train().modules())
    model.body(proa.ones(2)).sum().backward()
    model.zero_grad(set_to_none=False)
    assert model.body[0].bias.grad.tolist() == [0, 0, 0]
    model.zero_grad()
    assert all(parameter.grad is None for parameter in model.parameters())
    assert not model.requires_grad_(False).body(proa.ones(2)).requires_grad


@pytest.mark.parametrize(
    "widen",
    [
        nn.Module.double,
        lambda model: model.to(proa.float64).cpu(),
        lambda model: model.to("cpu", dtype=proa.float64),
        lambda model: model.to(proa.zeros(1, dtype=proa.float64)),
    ],
)
def test_conversion_keeps_parameters_ties_and_integers(widen):
    model = make_model(proa)
    scale = model.scale
    scale.sum().backward()
    assert widen(model) is model
    assert model.scale is scale and model.heads["b"].weight is model.body[2].weight
    assert {scale.dtype, scale.grad.dtype, model.cache.dtype} == {proa.float64}
    assert model.count.dtype is proa.int64
    model.body(proa.ones(2, dtype=proa.float64)).sum().backward()
    assert model.float().body[0].weight.grad.dtype is proa.float32


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_independent_and_keeps_ties(clone):
    model = make_model(proa)
    model.scale.requires_grad = False
    twin = clone(model)
    assert twin.heads["b"].weight is twin.body[2].weight
    assert type(twin.scale) is nn.Parameter and not twin.scale.requires_grad
    assert twin.body(proa.ones(2)).tolist() == model.body(proa.ones(2)).tolist()
    twin.scale.zero_()
    twin.mean.fill_(1)
    assert (model.scale.item(), model.mean.sum().item()) == (1, 0)


def test_a_shallow_copy_has_its_own_members():
    model = nn.Linear(1, 1)
    del copy.copy(model).bias
    assert list(model.state_dict()) == ["weight", "bias"]


def test_loading_lists_every_fault_and_changes_nothing():
    model = nn.Sequential(nn.Linear(2, 1), nn.Linear(1, 1))
    before = model[0].bias.item()
    state = {"0.weight": proa.zeros(2, 1), "0.bias": proa.ones(1), "1.bias": 3, "other": None}
    with pytest.raises(RuntimeError) as error:
        model.load_state_dict(state)
    for fault in ("missing keys: ['1.weight']", "['other']", "(2, 1)", "must be a Tensor, not int"):
        assert fault in str(error.value)
    assert model[0].bias.item() == before
    keys = model.load_state_dict({"0.bias": proa.ones(1), "other": None}, strict=False)
    assert keys == (["0.weight", "1.weight", "1.bias"], ["other"])
    assert model[0].bias.item() == 1


@pytest.mark.parametrize("make", [nn.ModuleList, lambda modules: nn.Sequential(*modules)])
def test_sequences_behave_as_lists(make):
    a, b, c, d = (nn.Tanh() for _ in range(4))
    modules, model = make([a, b, a]), [a, b, a]
    for container in modules, model:
        container.append(c)
        container.insert(-1, d)
        container[0] = c
        del container[1:3]
        container += container[::-1][:2]
        assert container.pop(1) is d
    assert (list(modules), len(modules), modules[-1]) == (model, len(model), model[-1])
    assert list(modules + modules[1:]) == model + model[1:]
    assert list(modules._modules) == [str(number) for number in range(len(model))]
    with pytest.raises(IndexError, match=r"index 4 .* length 4"):
        modules[4]


def test_sequential_keeps_given_names():
    model = nn.Sequential(OrderedDict(first=nn.Linear(1, 2), act=nn.ReLU(), last=nn.Linear(2, 1)))
    assert model.first is model[0]
    assert list(model[1:].state_dict()) == ["last.weight", "last.bias"]


def test_module_dict_behaves_as_a_dict():
    a, b = nn.Tanh(), nn.ReLU()
    modules = nn.ModuleDict([("z", a)])
    modules.update(nn.ModuleDict({"y": b, "x": a}))
    assert modules.pop("z") is a
    assert (dict(modules), len(modules), "z" in modules) == ({"y": b, "x": a}, 2, False)
    modules.clear()
    assert not list(modules.children())


class Forgetful(nn.Module):
    def __init__(self):
        self.layer = nn.Tanh()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (Forgetful, AttributeError, r"super\(\).__init__\(\).*Forgetful.layer"),
        (lambda: nn.ModuleList()(1), NotImplementedError, "ModuleList.*forward"),
        (lambda: setattr(nn.Linear(1, 1), "bias", proa.ones(1)), TypeError, "Linear.bias.*Tensor"),
        (lambda: nn.Linear(1, 1).register_buffer("bias", None), KeyError, "already has"),
        (lambda: nn.Module().add_module("a.b", nn.Tanh()), KeyError, "dot"),
        (lambda: nn.ModuleDict({"items": nn.Tanh()}), KeyError, "already has"),
        (lambda: nn.Sequential([nn.Tanh()]), TypeError, "must be a Module or None, not list"),
        (lambda: nn.Linear(1, 1).to(proa.int64), TypeError, "int64"),
        (lambda: nn.Tanh().train("no"), ValueError, "'no'"),
        (lambda: nn.Parameter([1.0]), TypeError, "list"),
        (lambda: nn.Parameter(proa.tensor([1])), TypeError, "int64"),
    ],
)
def test_misuse_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_compiled_call_sees_members_and_settings_change():
    inner = nn.ModuleDict({"act": nn.LeakyReLU(0.5)})
    model = nn.Sequential(nn.Linear(2, 2), nn.Tanh())
    x = proa.tensor([-9.0, 2.0])

    def forward(x):
        return model(inner["act"](x))

    compiled = proa.compile(forward)
    for change in (
        lambda: None,
        lambda: model.__setitem__(1, nn.Sigmoid()),
        lambda: model.append(nn.Softplus()),
        lambda: setattr(model[0], "bias", nn.Parameter(proa.ones(2))),
        lambda: setattr(inner["act"], "negative_slope", 0.1),
        lambda: inner.update({"act": nn.ELU()}),
        lambda: model.load_state_dict(nn.Sequential(nn.Linear(2, 2)).state_dict()),
    ):
        change()
        assert compiled(x).tolist() == pytest.approx(forward(x).tolist())


def test_a_parameter_dict_is_in_pytorchs_order():
    values = nn.ParameterDict({"b": proa.ones(1), "a": proa.zeros(2)})
    values.setdefault("c", proa.ones(3))
    assert [name for name, _ in values.named_parameters()] == list(values.copy()) == ["a", "b", "c"]
    assert isinstance(values.pop("a"), nn.Parameter)
    assert values.get("a") is None


def test_the_tables_of_members_write_through():
    class Chain(nn.Module):
        def forward(self, x):
            for layer in self._modules.values():
                x = layer(x)
            return x

    model, x = Chain(), proa.tensor([-1.0])
    model._modules.update(first=nn.Linear(1, 1, bias=False), second=nn.ReLU())
    model.first._parameters["weight"] = proa.tensor([[2.0]])
    compiled = proa.compile(model, fullgraph=True)
    assert model(x).item() == compiled(x).item() == 0
    model._modules["second"] = nn.Identity()
    assert model(x).item() == compiled(x).item() == -2
    model._modules.pop("first")
    assert model(x).item() == compiled(x).item() == -1 and not hasattr(model, "first")


def test_an_ensemble_runs_from_its_stacked_state():
    models, x = [nn.Linear(2, 3) for _ in range(4)], proa.randn(5, 2)
    state = proa.func.stack_module_state(models)
    found = proa.func.vmap(lambda *named: proa.func.functional_call(models[0], named, x))(*state)
    assert proa.allclose(found, proa.stack([model(x) for model in models]), atol=1e-6)
    assert state[0]["weight"].is_leaf and state[0]["weight"].requires_grad
