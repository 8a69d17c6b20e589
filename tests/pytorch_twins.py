"""Helpers for tests that run the same code in Proa and in PyTorch."""

import random

import numpy as np
import pytest
import torch

import proa


def convert(library, value):
    """Copies of the arrays and tensors in a nested value, as the library's tensors."""
    if isinstance(value, torch.Tensor | proa.Tensor):
        value = value.detach().numpy()
    if isinstance(value, np.ndarray):
        return library.from_numpy(value.copy())
    if isinstance(value, dict):
        return {key: convert(library, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(convert(library, item) for item in value)
    return value


def twins(build):
    """`build(nn)` in each library, in float64 and with equal weights."""
    torch.manual_seed(0)
    ours, theirs = build(proa.nn).double(), build(torch.nn).double()
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    ours.load_state_dict(convert(proa, theirs.state_dict()))
    return ours, theirs


def assert_close(ours, theirs, rtol=1e-11, atol=1e-12):
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        ours, theirs = list(ours.values()), list(theirs.values())
    if isinstance(theirs, list | tuple):
        for mine, other in zip(ours, theirs, strict=True):
            assert_close(mine, other, rtol, atol)
        return
    ours, theirs = ours.detach().numpy(), theirs.detach().numpy()
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    np.testing.assert_allclose(ours, theirs, rtol=rtol, atol=atol)


def normal(*shape, seed=0):
    return np.asarray(np.random.default_rng(seed).normal(size=shape))


MODES = {"eager": lambda function: function, "compiled": proa.compile}


def flattened(nest):
    """The tensors in a result."""
    if isinstance(nest, list | tuple):
        return [tensor for item in nest for tensor in flattened(item)]
    return [] if nest is None else [nest]


def with_derivatives(library, results, variables, orders):
    """The results, and then gradients: each of an uneven function of all in the order below."""
    found = below = flattened(results)
    for _ in range(orders):
        terms = [(k + 1) * (y + 0.3).sin().sum() for k, y in enumerate(below) if y.requires_grad]
        grads = library.autograd.grad(terms, variables, create_graph=True, allow_unused=True)
        below = [0 * x if grad is None else grad for x, grad in zip(variables, grads, strict=True)]
        found = found + below
    return found


def assert_follows(build, arguments, mode="eager", orders=2, constants=(), **tolerances):
    """A module and its twin agree in value and derivatives, by all floats but `constants`."""
    ours, theirs = twins(build)
    assert [name for name, _ in ours.named_parameters()] == list(dict(theirs.named_parameters()))
    results = []
    for library, module in (proa, ours), (torch, theirs):
        inputs = convert(library, arguments)
        variables = [
            x.requires_grad_()
            for x in flattened([x for i, x in enumerate(inputs) if i not in constants])
            if isinstance(x, library.Tensor) and x.dtype.is_floating_point
        ]

        def run(*inputs, library=library, module=module, variables=variables):
            everything = [*variables, *module.parameters()]
            return with_derivatives(library, module(*inputs), everything, orders)

        compiled = mode == "compiled" and library is proa
        results.append((proa.compile(run, fullgraph=True) if compiled else run)(*inputs))
    assert_close(*results, **{"rtol": 1e-9, "atol": 1e-10, **tolerances})


def assert_takes_any_batch(function, *arrays):
    """Traced with an open first size, it gives what it gives eagerly for two batch sizes."""
    program = proa.static.Program()
    with proa.static.program_guard(program):
        inputs = [
            proa.static.data(f"x{i}", [None, *x.shape[1:]], x.dtype)
            for i, x in enumerate(convert(proa, arrays))
        ]
        results = flattened(function(*inputs))
        fetched = [*results, *proa.static.gradients([results[0].sin().sum()], inputs[:1])]
    for batch in arrays, [array[:1] for array in arrays]:
        feed = {f"x{i}": array for i, array in enumerate(batch)}
        first, *rest = convert(proa, batch)
        results = flattened(function(first.requires_grad_(), *rest))
        expected = [*results, *proa.autograd.grad(results[0].sin().sum(), first)]
        found = proa.static.Executor(backends=("cpu",)).run(program, feed, fetched)
        assert_close(convert(proa, found), expected)


def module(name, *args, **kwargs):
    """A `build` of one of `nn`'s classes."""

    def build(nn):
        library = proa if nn is proa.nn else torch
        return getattr(nn, name)(*convert(library, args), **convert(library, kwargs))

    shown = [*args, *(f"{key}={value}" for key, value in kwargs.items() if np.ndim(value) == 0)]
    build.__name__ = f"{name}({','.join(map(str, shown))})"
    return build


def function(name, *args, **kwargs):
    """A `build` of a module that calls a function of `nn.functional`, with these last arguments."""

    def build(nn):
        wrapper = nn.Module()
        wrapper.forward = lambda *inputs: getattr(nn.functional, name)(*inputs, *args, **kwargs)
        return wrapper

    build.__name__ = module(name, *args, **kwargs).__name__
    return build


def in_modes(cases, quick=8, full=1):
    """Each (build, ...) case eager. One in `quick` is also compiled, or one in `full` by --full."""
    ranks = random.Random(0).sample(range(len(cases)), len(cases))
    return [
        pytest.param(
            case,
            mode,
            id=f"{case[0].__name__}-{mode}",
            marks=[pytest.mark.slow] * (mode == "compiled" and rank * quick >= len(cases)),
        )
        for rank, case in zip(ranks, cases, strict=True)
        for mode in MODES
        if mode == "eager" or rank * full < len(cases)
    ]
