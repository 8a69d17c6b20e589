"""Schedulers set PyTorch's rates."""

import copy
import inspect
import math

import numpy as np
import pytest
import torch

import proa
from proa.optim import lr_scheduler
from tests.pytorch_twins import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:torch", "ignore:Detected call of")


def simple(name, *args, **kwargs):
    return lambda kinds, optimizer, **more: getattr(kinds, name)(optimizer, *args, **kwargs, **more)


def sequence(*parts, milestones):
    return lambda kinds, o: kinds.SequentialLR(o, [part(kinds, o) for part in parts], milestones)


def chain(*parts):
    return lambda kinds, o: kinds.ChainedScheduler([part(kinds, o) for part in parts])


SIMPLE = {
    "lambda": simple("LambdaLR", [lambda epoch: 1 / (1 + epoch), lambda epoch: 0.9**epoch]),
    "multiplicative": simple("MultiplicativeLR", lambda epoch: 0.9 + 0.01 * epoch),
    "step": simple("StepLR", 3, 0.5),
    "multi-step": simple("MultiStepLR", [0, 5, 2, 5, 9], 0.5),
    "constant": simple("ConstantLR"),
    "linear": simple("LinearLR", 0.1, 0.8, 9),
    "linear to zero": simple("LinearLR", 1.0, 0.0, 4),
    "exponential": simple("ExponentialLR", 0.8),
    "polynomial": simple("PolynomialLR", 9, 2.5),
    "cosine": simple("CosineAnnealingLR", 5, 0.01),
    "restarts": simple("CosineAnnealingWarmRestarts", 8),
    "longer restarts": simple("CosineAnnealingWarmRestarts", 7, 2, 0.01),
    "cycle": simple("OneCycleLR", [1.0, 0.5], 20),
    "three phases": simple(
        "OneCycleLR", 1.0, epochs=3, steps_per_epoch=7, anneal_strategy="linear", three_phase=True
    ),
}
SCHEDULES = {
    **SIMPLE,
    "plateau": simple("ReduceLROnPlateau", factor=0.5, patience=1, cooldown=2, min_lr=[0.02, 0]),
    "rising plateau": simple("ReduceLROnPlateau", "max", 0.5, 0, 0.3, "abs", eps=1e-3),
    "sequence": sequence(*map(SIMPLE.get, ["linear", "cosine", "restarts"]), milestones=[3, 10]),
    "two in turn": sequence(SIMPLE["exponential"], SIMPLE["lambda"], milestones=[8]),
    "chain": chain(*map(SIMPLE.get, ["constant", "exponential", "cosine"])),
    "chain in sequence": sequence(
        chain(SIMPLE["linear"], SIMPLE["step"]), SIMPLE["exponential"], milestones=[8]
    ),
}


class Run:
    def __init__(self, library, build, name="SGD"):
        self.weights = [library.ones(2, dtype=library.float64).requires_grad_() for _ in range(2)]
        groups = [{"params": self.weights[0]}, {"params": self.weights[1], "lr": 0.3}]
        self.optimizer = getattr(library.optim, name)(groups, lr=0.1)
        self.scheduler = build(library.optim.lr_scheduler, self.optimizer)

    def train(self):
        self.optimizer.zero_grad()
        (self.weights[0].sin() * self.weights[1]).sum().backward()
        self.optimizer.step()

    def settings(self):
        groups = self.optimizer.param_groups
        momenta = [group.get("betas", [group.get("momentum")])[0] for group in groups]
        return [*self.scheduler.get_last_lr(), *(float(group["lr"]) for group in groups), *momenta]

    def advance(self, epochs):
        history = [self.settings()]
        for epoch in epochs:
            needs_metric = type(self.scheduler).__name__ == "ReduceLROnPlateau"
            self.scheduler.step(*[2 + np.cos(epoch)] * needs_metric)
            history.append(self.settings())
        return history


def assert_same(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("name", SCHEDULES)
def test_rates_follow_pytorch_through_a_change_by_hand(name):
    def history(library):
        run = Run(library, SCHEDULES[name])
        before = run.advance(range(7))
        run.optimizer.param_groups[0]["lr"] *= 0.5
        return before + run.advance(range(7, 20))

    assert_same(history(proa), history(torch))


@pytest.mark.parametrize("source", [proa, torch], ids=["proa", "torch"])
@pytest.mark.parametrize("name", SCHEDULES)
def test_a_saved_state_resumes(name, source):
    first, second = Run(source, SCHEDULES[name]), Run(proa, SCHEDULES[name])
    first.advance(range(6))
    second.optimizer.load_state_dict(first.optimizer.state_dict())
    second.scheduler.load_state_dict(copy.deepcopy(first.scheduler.state_dict()))
    assert_same(second.advance(range(6, 18)), first.advance(range(6, 18)))


@pytest.mark.filterwarnings("ignore:The epoch parameter")
@pytest.mark.parametrize("name", SIMPLE)
def test_last_epoch_and_given_epochs_follow_pytorch(name):
    def history(library):
        run = Run(library, SIMPLE[name], "Adam")
        run.advance(range(5))
        run.scheduler = SIMPLE[name](library.optim.lr_scheduler, run.optimizer, last_epoch=5)
        rates = run.advance(range(3))
        for epoch in (2, 16.5 if "restarts" in name else 16, 7):
            run.scheduler.step(epoch)
            rates += run.advance(range(2))
        return rates

    assert_same(history(proa), history(torch))


def test_nested_schedules_start_at_their_milestones():
    half, tenth = simple("ExponentialLR", 0.5), simple("ConstantLR", 0.1, 9)
    inner = sequence(tenth, chain(half, tenth), milestones=[1])
    run = Run(proa, sequence(tenth, half, inner, milestones=[0, 2]))
    assert_same([row[0] for row in run.advance(range(5))], [0.1, 0.05, 0.01, 0.01, 0.005, 0.0025])


@pytest.mark.parametrize("name", ["SGD", "Adam"])
def test_a_compiled_step_follows_a_schedule_without_compiling_again(name):
    ours, theirs = (Run(library, SIMPLE["cycle"], name) for library in (proa, torch))
    step = proa.compile(ours.train)
    for _ in range(8):
        step(), ours.scheduler.step(), theirs.train(), theirs.scheduler.step()
    assert_close(ours.weights, theirs.weights)
    assert len(step.programs) <= 2  # gradients are absent only on the first call


def test_a_rate_that_is_a_tensor_is_written_in_place():
    rate = proa.tensor(0.5)
    scheduler = lr_scheduler.StepLR(proa.optim.SGD([proa.ones(1)], rate), 1, 0.5)
    scheduler.step()
    assert (rate.item(), scheduler.base_lrs) == (0.25, [0.5])


def test_a_compiled_function_that_reads_a_scheduler_stays_current():
    scheduler = Run(proa, simple("ExponentialLR", 0.5)).scheduler
    by_rate = proa.compile(lambda x: x * scheduler.get_last_lr()[0])
    by_epoch = proa.compile(lambda x: x * scheduler.last_epoch)
    for epoch in range(2):
        assert by_rate(proa.ones(())).item() == pytest.approx(0.1 * 0.5**epoch)
        assert by_epoch(proa.ones(())).item() == epoch
        scheduler.step()


@pytest.mark.parametrize("name", ["step", "restarts", "plateau", "chain"])
def test_stepping_inside_a_compiled_function_names_the_line(name):
    run = Run(proa, SCHEDULES[name])
    metric, before = [1.0] * (name == "plateau"), run.scheduler.state_dict()
    line = inspect.currentframe().f_lineno + 2
    with pytest.raises(proa.jit.CaptureError, match=rf"(?s)step\(\).*outside.*scheduler.py:{line}"):
        proa.compile(lambda: run.scheduler.step(*metric), fullgraph=True)()
    assert run.scheduler.state_dict() == before


def test_a_subclass_needs_only_get_lr():
    class Harmonic(lr_scheduler._LRScheduler):
        def get_lr(self):
            return [rate / self._step_count for rate in self.base_lrs]

    run = Run(proa, lambda _, optimizer: Harmonic(optimizer))
    assert_same([row[1] for row in run.advance(range(2))], [0.3, 0.15, 0.1])


def test_a_state_that_does_not_fit_changes_nothing():
    run, other = Run(proa, SCHEDULES["chain"]), Run(proa, SCHEDULES["chain"])
    other.advance(range(2))
    before, saved = run.scheduler.state_dict(), other.scheduler.state_dict()
    saved["_schedulers"][2]["_last_lr"] = [0.1]
    with pytest.raises(ValueError, match="the state has 1 groups, but the optimizer 2"):
        run.scheduler.load_state_dict(saved)
    with pytest.raises(ValueError, match="the state dict of a scheduler"):
        run.scheduler.load_state_dict(run.optimizer.state_dict())
    assert run.scheduler.state_dict() == before


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda kinds, _: kinds.StepLR([], 1), TypeError, "expected an Optimizer, not list"),
        (simple("StepLR", 0), ValueError, "step_size must be positive, but is 0"),
        (simple("StepLR", 1, last_epoch=3), KeyError, "no initial_lr"),
        (simple("LambdaLR", [abs]), ValueError, "2 groups, but there are 1 values of lr_lambda"),
        (simple("OneCycleLR", 1.0), ValueError, "give total_steps"),
        (simple("OneCycleLR", 1.0, 2), ValueError, "step 3 is past the last, 2"),
        (simple("ReduceLROnPlateau", "least"), ValueError, "mode must be 'min' or 'max'"),
        (chain(SCHEDULES["plateau"]), ValueError, "needs a metric"),
        (sequence(SIMPLE["step"], milestones=[1]), ValueError, "milestones must be 0 epochs"),
    ],
)
def test_bad_arguments_are_named(build, error, message):
    with pytest.raises(error, match=message):
        Run(proa, build).advance(range(3))


@pytest.mark.parametrize(
    "options",
    [{}, {"mode": "triangular2"}, {"mode": "exp_range", "gamma": 0.9}, {"scale_fn": math.sqrt}],
)
def test_cyclic_rates_and_momenta(options):
    def settings(library):
        optimizer = library.optim.Adam([library.ones(1, requires_grad=True)])
        scheduler = library.optim.lr_scheduler.CyclicLR(optimizer, 0.1, 0.5, 3, 2, **options)
        for _ in range(12):
            (group,) = optimizer.param_groups
            yield from (group["lr"], group["betas"][0])
            optimizer.step()
            scheduler.step()

    assert list(settings(proa)) == pytest.approx(list(settings(torch)), abs=1e-12)
