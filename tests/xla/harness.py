"""Runs functions of `proa.ir.ops` on the `xla` backend."""

import numpy as np

from proa import runtime
from proa.runtime._network import load_as_written
from tests.compiler.harness import assert_match, build, tensor, to_array


def load(function, *inputs, backend="xla"):
    return load_as_written(build(function, inputs), [backend])


def run(function, *inputs, backend="xla"):
    net = load(function, *inputs, backend=backend)
    return [to_array(result) for result in net.execute(list(map(tensor, inputs)))]


def check(function, *inputs, tolerance=None):
    """Compares with the eager kernels: bit for bit, or relative to each result's largest."""
    assert_match(run(function, *inputs), run(function, *inputs, backend="cpu"), tolerance)


def draw(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def module_of(net):
    """What was printed for the latest plan."""
    (workload,) = net.workloads
    return workload.module


def backend():
    return runtime.get_backend("xla")
