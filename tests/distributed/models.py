"""What the tests of data-parallel training share."""

import copy
from itertools import pairwise

import proa
import proa.distributed as dist
from proa import nn
from proa.nn.parallel import DistributedDataParallel


def mlp(*widths):
    layers = [x for a, b in pairwise(widths) for x in (nn.Linear(a, b), nn.Tanh())]
    return nn.Sequential(*layers[:-1])


def wrapped_and_alone(model, **options):
    alone = copy.deepcopy(model)
    return DistributedDataParallel(model, **options), alone


def half(batch):
    return batch.chunk(2)[dist.get_rank()]


def in_mode(mode, step):
    """In the mixed mode, only one rank compiles."""
    if mode == "compiled" or (mode == "mixed" and dist.get_rank()):
        return proa.compile(step, fullgraph=True)
    return proa.lazy.enabled()(step) if mode == "lazy" else step


def fit(model, x):
    return (model(x) - x.sum(1, keepdim=True).sin()).square().mean()


def residual(model, x):
    """It is made of derivatives alone, so the last bias gets no gradient."""
    x = x.detach().requires_grad_()
    (slope,) = proa.autograd.grad(model(x).sum(), x, create_graph=True)
    (curvature,) = proa.autograd.grad(slope[:, 0].sum(), x, create_graph=True)
    return (slope[:, 1] - curvature[:, 0] - 1).square().mean()


def trainer(model, loss_of, make_optimizer=proa.optim.AdamW):
    optimizer = make_optimizer(model.parameters(), lr=0.01, weight_decay=0.1)

    def step(x):
        optimizer.zero_grad()
        loss = loss_of(model, x)
        loss.backward()
        optimizer.step()
        return loss

    return step


def assert_same_on_all_ranks(tensors):
    flat = proa.cat([tensor.detach().reshape(-1).double() for tensor in tensors])
    dist.all_gather(found := [proa.empty_like(flat) for _ in range(2)], flat)
    assert proa.equal(*found)


def assert_follows(model, alone, tolerance=1e-5):
    for (name, own), other in zip(model.named_parameters(), alone.parameters(), strict=True):
        assert (own - other).abs().max() <= tolerance, name
        assert (own.grad is None) == (other.grad is None), name
        assert own.grad is None or (own.grad - other.grad).abs().max() <= tolerance, name
    assert_same_on_all_ranks(model.parameters())
