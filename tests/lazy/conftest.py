from contextlib import contextmanager

import numpy as np
import pytest

import proa
from proa.lazy import _scope
from proa.lazy._programs import Programs


@pytest.fixture(autouse=True)
def fresh_programs():
    _scope._shared_programs.cache_clear()


@pytest.fixture
def impatient(monkeypatch):
    """Work is compiled when it is first seen. Gives the cache of the `cpu` backend."""
    monkeypatch.setattr(Programs, "patience", lambda *_: -1)
    return _scope.programs_for(("cpu",))


@pytest.fixture(params=["kernels", "compiled"])
def lazily(request, monkeypatch):
    """Each of the two ways in which waiting work runs."""
    patience = {"kernels": float("inf"), "compiled": -1}[request.param]
    monkeypatch.setattr(Programs, "patience", lambda *_: patience)

    @contextmanager
    def scope():
        with proa.lazy.enabled(("cpu",)):
            yield

    return scope


def values(result):
    if isinstance(result, proa.Tensor):
        return result.detach().numpy().copy()
    return [values(item) for item in result] if isinstance(result, list | tuple) else result


def assert_same(actual, expected):
    if isinstance(expected, list):
        for one, other in zip(actual, expected, strict=True):
            assert_same(one, other)
    elif isinstance(expected, np.ndarray | float):
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9, strict=True)
    else:
        assert actual == expected


@pytest.fixture
def same_as_eager(lazily):
    """Runs a function both ways, in float64 and from one seed, and compares what it returns."""

    def compare(function):
        proa.manual_seed(0)
        expected = values(function())
        proa.manual_seed(0)
        with lazily():
            actual = function()
        assert_same(values(actual), expected)

    proa.set_default_dtype(proa.float64)
    yield compare
    proa.set_default_dtype(proa.float32)
