"""Views and in-place writes under autograd."""

import random

import pytest
import torch

import proa
from proa.autograd import grad


def leaf():
    return proa.tensor([1.0, 2.0, 3.0], requires_grad=True)


WRITES = [lambda t: t.mul_(2), lambda t: t.copy_(t * 2), lambda t: t.__setitem__(..., t * 2)]


@pytest.mark.parametrize("write", WRITES)
def test_a_leaf_and_its_views_are_written_only_under_no_grad(write):
    x = leaf()
    with pytest.raises(RuntimeError, match="leaf tensor that requires grad"):
        write(x)
    with pytest.raises(RuntimeError, match="a view of a leaf tensor"):
        write(x[1:])
    assert x.tolist() == [1, 2, 3]
    with proa.no_grad():
        write(x[1:])
    assert (x.tolist(), x.is_leaf) == ([1, 4, 6], True)


def test_a_view_of_a_leaf_outlives_an_update():
    x = leaf()
    tail = x[1:]
    with proa.no_grad():
        x += 1
    assert grad((tail * tail).sum(), x)[0].tolist() == [0, 6, 8]


def test_a_view_taken_under_no_grad_is_not_written_outside_it():
    hidden = leaf() * 1
    with proa.no_grad():
        view = hidden[1:]
    with pytest.raises(RuntimeError, match="taken under no_grad"):
        view.mul_(2)


def test_an_expanded_tensor_is_not_written():
    with pytest.raises(RuntimeError, match=r"add_: .*share one place in memory"):
        proa.zeros(1).expand(3).add_(1)


def test_an_in_place_result_must_fit_its_target():
    with pytest.raises(proa.ShapeError, match=r"add_: a result of shape \(2, 3\)"):
        proa.zeros(3).add_(proa.zeros(2, 3))
    with pytest.raises(proa.DTypeError, match=r"mul_: .*cannot be stored in place"):
        proa.arange(3).mul_(0.5)


def test_a_write_reads_its_operands_as_they_were():
    x = proa.arange(6.0)
    x[1:].add_(x[:-1])
    assert x.tolist() == [0, 1, 3, 5, 7, 9]
    square = proa.arange(4.0).reshape(2, 2)
    assert square.sub_(square.t()).tolist() == [[0, -1], [1, 0]]


def test_a_write_gives_history_to_a_plain_tensor_and_its_earlier_views():
    x, buffer = leaf(), proa.zeros(2, 3)
    column = buffer[:, 1]
    buffer[0] = x * x
    assert (buffer.requires_grad, column.requires_grad, column.is_leaf) == (True, True, False)
    assert grad(column.sum(), x)[0].tolist() == [0, 4, 0]


def test_data_is_the_same_memory_outside_autograd():
    x = leaf()
    loss = (x * x).sum()
    x.data.mul_(2)
    assert not x.data.requires_grad
    assert grad(loss, x)[0].tolist() == [4, 8, 12]


def test_assigning_data_keeps_the_leaf_and_leaves_its_views_behind():
    x, values = leaf(), proa.ones(2, dtype=proa.float64)
    view = x[1:]
    x.data = values
    values.mul_(3)
    (x * x).sum().backward()
    assert (x.grad.tolist(), x.grad.dtype, view.tolist()) == ([6, 6], proa.float64, [2, 3])


def random_view(rng, shape):
    dim = rng.randrange(len(shape)) if shape else None
    choices = [lambda t: t.unsqueeze(0), lambda t: t.unsqueeze(-1).expand(*shape, 2)]
    if shape and shape[dim]:
        start, step = rng.randrange(shape[dim]), rng.choice([1, 1, 2])
        choices += 2 * [
            lambda t: t[(slice(None),) * dim + (slice(start, None, step),)],
            lambda t: t.select(dim, start),
            lambda t: t.transpose(0, dim),
            lambda t: t.reshape(-1),
        ]
    return rng.choice(choices)


def fitted(source, target):
    """A function of `source` that broadcasts to `target`, and saves no view of it."""
    fits = source.ndim <= target.ndim and all(
        a in (1, b) for a, b in zip(source.shape[::-1], target.shape[::-1], strict=False)
    )
    return (source if fits else source.sum()).clone().sin()


# PyTorch's own in-place forms save what they overwrite, so it is given each as a copy.
UPDATES = [
    (lambda t, s: t.add_(s), lambda t, s: t + s),
    (lambda t, s: t.mul_(s), lambda t, s: t * s),
    (lambda t, s: t.mul_(t).sin_(), lambda t, s: (t * t).sin()),
    (lambda t, s: t.tanh_(), lambda t, s: t.tanh()),
    (lambda t, s: t.copy_(s), lambda t, s: s),
    (lambda t, s: t.fill_(0.5), lambda t, s: torch.full_like(t, 0.5)),
]


def random_chain(seed):
    """Runs the same steps in both libraries. Gives each one's leaves and all that it made."""
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    theirs = [torch.rand(s, dtype=torch.float64, generator=generator) for s in [(3, 4), (4,)]]
    ours = [proa.from_numpy(x.numpy().copy()).requires_grad_() for x in theirs]
    theirs = [x.requires_grad_() for x in theirs]
    pool = [(a * 1, b * 1) for a, b in zip(ours, theirs, strict=True)]
    pool.append((proa.ones(2, 3, 4, dtype=proa.float64), torch.ones(2, 3, 4, dtype=torch.float64)))
    for _ in range(rng.randrange(4, 16)):
        a, b = rng.choice(pool)
        if rng.random() < 0.5:
            view = random_view(rng, tuple(b.shape))
            pool.append((view(a), view(b)))
        elif 0 not in b.stride():
            in_place, pure = rng.choice(UPDATES)
            source, twin = rng.choice(pool)
            in_place(a, fitted(source, a))
            b.copy_(pure(b.clone(), fitted(twin, b)))
    return (ours, [a for a, _ in pool]), (theirs, [b for _, b in pool])


def two_orders(library, leaves, tensors):
    results = list(tensors)
    # Not the sine again: that of a gradient in the thousands would magnify its rounding.
    for function in (library.sin, library.square):
        loss = sum(function((i + 1) * t).sum() for i, t in enumerate([*tensors, *leaves]))
        tensors = library.autograd.grad(loss, leaves, create_graph=True)
        results += tensors
    return [torch.from_dlpack(t.detach()) for t in results]


@pytest.mark.parametrize("batch", range(4))
def test_random_chains_of_views_and_writes_match_pytorch(batch, full):
    for seed in range(batch, 8000 if full else 400, 4):
        ours, theirs = random_chain(seed)
        torch.testing.assert_close(
            two_orders(proa, *ours),
            two_orders(torch, *theirs),
            rtol=1e-8,
            atol=1e-8,
            msg=lambda text, seed=seed: f"seed {seed}: {text}",
        )
