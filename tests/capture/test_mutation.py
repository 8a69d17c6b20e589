"""Random chains of views and in-place writes give the same values and gradients in every mode."""

import random

import pytest

import proa

VIEWS = [
    lambda x: x[0] if x.ndim else x,
    lambda x: x[..., 1::2] if x.ndim and x.shape[-1] > 1 else x,
    lambda x: x.transpose(0, -1),
    lambda x: x[..., proa.tensor(-1)] if x.ndim else x,
    lambda x: x.unsqueeze(0),
    lambda x: x.reshape(-1),
    lambda x: x.contiguous(),
    lambda x: x.detach(),
    lambda x: x.sin() * 1,
]
WRITES = [
    lambda x, y: x.add_(y),
    lambda x, y: x.mul_(y),
    lambda x, y: x.copy_(y),
    lambda x, y: x.tanh_(),
    lambda x, y: x.data.mul_(0.5),
    lambda x, y: proa.no_grad()(x.sub_)(y),
]


def random_function(seed):
    choices = random.Random(seed)
    steps = [
        (choices.choice(VIEWS + WRITES), choices.randrange(99), choices.randrange(99))
        for _ in range(12)
    ]

    def function(x, buffer):
        tensors = [x * 1, buffer]
        for step, first, second in steps:
            chosen = tensors[first % len(tensors)]
            if step in VIEWS:
                tensors.append(step(chosen.clone() if step is VIEWS[-1] else chosen))
            else:
                step(chosen, tensors[second % len(tensors)].sum().cos())
        total = sum(
            (tensor.clone() ** 2).sum() * weight for weight, tensor in enumerate([x, *tensors], 1)
        )
        return total, *proa.autograd.grad(total, x, create_graph=True)

    return function


def outcome(function):
    x = proa.linspace(-1, 1, 12, dtype=proa.float64).view(3, 4).requires_grad_()
    buffer = proa.linspace(0, 2, 6, dtype=proa.float64).view(2, 3)
    total, slope = function(x, buffer)
    (second,) = proa.autograd.grad(slope.square().sum() + buffer.sum() + x.sum(), x)
    return proa.cat([part.detach().reshape(-1) for part in (total, slope, second, buffer)]).tolist()


def test_random_views_and_writes(compiled, backends, full):
    compared = 0
    seeds = range(150 if full else 25 if backends == ("cpu",) else 6)
    for seed in seeds:
        function = random_function(seed)
        try:
            fast = outcome(compiled(function))
        except proa.jit.CaptureError:
            continue
        assert fast == pytest.approx(outcome(function), rel=1e-9, abs=1e-9), seed
        compared += 1
    assert compared > 0.9 * len(seeds)
