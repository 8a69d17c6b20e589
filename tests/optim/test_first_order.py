"""The first-order optimizers take PyTorch's steps."""

import copy

import pytest
import torch

import proa
from proa import nn, optim
from tests.pytorch_twins import MODES, assert_close, convert, normal, twins

SETTINGS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "weight_decay": 0.1, "maximize": True}),
    ("SGD", {"momentum": 0.8, "dampening": 0.3}),
    ("SGD", {"momentum": 0.9, "nesterov": True}),
    ("Adam", {}),
    ("Adam", {"betas": (0.0, 0.5), "eps": 1e-3, "weight_decay": 0.1, "amsgrad": True}),
    ("AdamW", {"maximize": True}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ("Adadelta", {"rho": 0.7, "weight_decay": 0.1, "maximize": True}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5, "weight_decay": 0.1}),
    ("Adamax", {"betas": (0.8, 0.6), "eps": 1e-3, "weight_decay": 0.1}),
    ("NAdam", {}),
    ("NAdam", {"momentum_decay": 0.3, "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("RAdam", {"weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("RAdam", {"betas": (0.9, 0.6), "weight_decay": 0.1}),
]


@pytest.fixture(autouse=True)
def exact_counters():
    """PyTorch keeps NAdam's product of momenta in its default dtype."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


class Training:
    def __init__(self, library, model, name, settings, mode="eager"):
        self.model = model
        groups = [{"params": model[0].parameters()}, {"params": model[2].weight, "lr": 0.02}]
        self.optimizer = getattr(library.optim, name)(groups, lr=0.05, **settings)
        self.inputs = convert(library, normal(6, 2))
        self.step = MODES[mode](self._step)

    def _step(self, inputs):
        self.optimizer.zero_grad()
        loss = (self.model(inputs) - inputs[:, :1]).square().mean()
        loss.backward()
        self.optimizer.step()
        return loss.detach()


def both(name, settings, mode):
    ours, theirs = twins(lambda nn: nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1)))
    return Training(proa, ours, name, settings, mode), Training(torch, theirs, name, settings)


def assert_steps_agree(ours, theirs, count=2):
    for _ in range(count):
        assert_close(ours.step(ours.inputs), theirs.step(theirs.inputs))
    assert_close(ours.model.state_dict(), theirs.model.state_dict())


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("name", "settings"), SETTINGS, ids=str)
def test_steps_follow_pytorch_through_a_schedule_and_a_reload(name, settings, mode):
    ours, theirs = both(name, settings, mode)
    assert_steps_agree(ours, theirs)
    saved = [copy.deepcopy(run.optimizer.state_dict()) for run in (ours, theirs)]
    for _ in range(3):
        for group in ours.optimizer.param_groups + theirs.optimizer.param_groups:
            group["lr"] *= 0.7
            group["weight_decay"] *= 2
        assert_steps_agree(ours, theirs, 1)
    if mode == "compiled":
        # Gradients are absent only on the first call; no new number needs a new program.
        assert len(ours.step.programs) <= 2
    for run, state in zip((ours, theirs), saved, strict=True):
        run.optimizer.load_state_dict(state)
    assert_steps_agree(ours, theirs)
    for run in ours, theirs:
        run.optimizer.param_groups[0]["lr"] = 0.3
    assert_steps_agree(ours, theirs, 4)  # RAdam adapts from its sixth step on


@pytest.mark.parametrize(("name", "settings"), SETTINGS, ids=str)
def test_state_moves_to_and_from_pytorch(name, settings):
    ours, theirs = both(name, settings, "eager")
    assert_steps_agree(ours, theirs)
    from_ours, from_theirs = ours.optimizer.state_dict(), theirs.optimizer.state_dict()
    assert from_ours["param_groups"] == from_theirs["param_groups"]
    ours.optimizer.load_state_dict(convert(proa, from_theirs))
    theirs.optimizer.load_state_dict(convert(torch, from_ours))
    assert_steps_agree(ours, theirs)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("SGD", [{"momentum": 0.5}, {"momentum": 0.7}, {"dampening": 0.2}, {"weight_decay": 0.1}]),
        ("Adam", [{"betas": (0.5, 0.6), "eps": 0.1}, {"weight_decay": 0.1}, {"maximize": True}]),
        ("RMSprop", [{"alpha": 0.5}, {"weight_decay": 0.1}]),
    ],
)
def test_settings_and_groups_may_change_between_steps(name, changes, mode):
    ours, theirs = both(name, {}, mode)
    assert_steps_agree(ours, theirs, 1)
    for change in changes:
        for run in ours, theirs:
            run.optimizer.param_groups[0].update(change)
        assert_steps_agree(ours, theirs)
    for run in ours, theirs:
        run.model.zero_grad()
        run.optimizer.add_param_group({"params": [run.model[2].bias]})
    assert_steps_agree(ours, theirs)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["AdamW", "NAdam", "RAdam"])
def test_float32_steps_with_a_closure_skip_unused_parameters(name, mode):
    def run(library, wrap):
        used, scalar, unused = (
            library.nn.Parameter(library.ones(shape).float()) for shape in ((3,), (), (2,))
        )
        optimizer = getattr(library.optim, name)([used, scalar, unused], lr=0.03)

        def closure():
            optimizer.zero_grad()
            loss = (used.sin() * scalar).sum()
            loss.backward()
            return loss

        step = wrap(lambda: optimizer.step(closure).detach())
        losses = [step() for _ in range(7)]
        assert unused not in optimizer.state
        return losses, used, scalar, unused, optimizer.state[scalar]["exp_avg"]

    assert_close(run(proa, MODES[mode]), run(torch, MODES["eager"]), rtol=2e-6)


class SignDescent(optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})

    @proa.no_grad()
    def step(self):
        for group in self.param_groups:
            for param in group["params"]:
                count = self.state[param]["count"] = self.state[param].get("count", 0) + 1
                param -= param.grad.sign() * group["lr"] / count


def test_a_subclass_gets_groups_and_state():
    weight = nn.Parameter(proa.zeros(1))
    weight.grad = proa.ones(1)
    first, second = SignDescent([("w", weight)], lr=1), SignDescent([weight], lr=9)
    first.step()
    second.load_state_dict(first.state_dict())
    second.step()
    assert weight.item() == -1.5
    assert first.state_dict() == {
        "state": {0: {"count": 1}},
        "param_groups": [{"params": [0], "param_names": ["w"], "lr": 1}],
    }


def test_a_state_that_does_not_fit_is_refused():
    ours, _ = both("Adam", {}, "eager")
    ours.step(ours.inputs)
    saved = ours.optimizer.state_dict()
    with pytest.raises(ValueError, match=r"groups of \[2, 1\] parameters.*\[4\]"):
        optim.Adam(ours.model.parameters()).load_state_dict(saved)
    saved["state"][2]["exp_avg"] = proa.zeros(3)
    with pytest.raises(ValueError, match=r"exp_avg.*\(1, 3\), not \(3,\)"):
        ours.optimizer.load_state_dict(saved)
    del saved["state"][2]["exp_avg"]
    with pytest.raises(ValueError, match=r"lacks \['exp_avg'\]"):
        ours.optimizer.load_state_dict(saved)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda p: optim.SGD(p), TypeError, "iterable of tensors"),
        (lambda p: optim.SGD(nn.Linear(1, 1)), TypeError, r"model.parameters\(\)"),
        (lambda p: optim.SGD({p}), TypeError, "no fixed order"),
        (lambda p: optim.SGD([]), ValueError, "no parameter"),
        (lambda p: optim.SGD([p * 2]), ValueError, "not a leaf"),
        (lambda p: optim.SGD([{"params": p}, {"params": p}]), ValueError, "more than once"),
        (lambda p: optim.SGD([p], nesterov=True), ValueError, "nesterov"),
        (lambda p: optim.SGD([{"params": p, "lr": -1}]), ValueError, "lr must not be negative"),
        (lambda p: optim.Adam([p], betas=(0.9, 1)), ValueError, r"betas.*\(0.9, 1\)"),
        (lambda p: optim.Adadelta([p], rho=2), ValueError, "rho must be between 0 and 1"),
        (lambda p: optim.RMSprop([p], alpha=-1), ValueError, "alpha must not be negative"),
        (lambda p: optim.Adam([p], differentiable=True), NotImplementedError, "differentiable"),
    ],
)
def test_bad_arguments_are_named(make, error, message):
    with pytest.raises(error, match=message):
        make(nn.Parameter(proa.ones(2)))
