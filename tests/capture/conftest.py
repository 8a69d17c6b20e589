import functools

import pytest

import proa


@pytest.fixture(params=[("cpu",), ("jit", "cpu")], ids=["cpu", "jit"])
def backends(request):
    return request.param


@pytest.fixture
def compiled(backends):
    return functools.partial(proa.compile, backends=backends, fullgraph=True)
