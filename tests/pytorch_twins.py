"""Helpers for tests that run the same code in Proa and in PyTorch."""

import numpy as np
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
