"""The node tests that the onnx package generates, as far as they are on Proa's dtypes."""

import functools
import importlib
import pkgutil
import random
import warnings
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto
from onnx.backend.test.case import node as generators
from onnx.backend.test.loader import load_model_tests

import proa.onnx
from proa.onnx._network import load_network
from proa.runtime._network import resolve_backends

TYPES = {
    getattr(TensorProto, name)
    for name in ("BOOL", "INT8", "INT16", "INT32", "INT64", "UINT8", "FLOAT16", "FLOAT", "DOUBLE")
}
RANDOM = {"Bernoulli", "RandomUniformLike", "RandomNormalLike"}


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    data_sets: list
    rtol: float
    atol: float


@functools.cache
def all_cases():
    with warnings.catch_warnings(action="ignore"):
        return usable(load_model_tests(kind="node"))


def sampled_cases(seed, families, count):
    """Generating all the cases takes ten seconds, so this imports only some of the generators."""
    choose = random.Random(seed).sample
    names = sorted(module.name for module in pkgutil.iter_modules(generators.__path__))
    with warnings.catch_warnings(action="ignore"):
        for name in choose(names, families):
            importlib.import_module(f"{generators.__name__}.{name}")
    return choose(usable(generators._NodeTestCases), count)


def usable(generated):
    return [
        Case(case.name, case.model, data_sets_of(case), case.rtol, case.atol)
        for case in generated
        if all(
            x.type.tensor_type.elem_type in TYPES
            for x in [*case.model.graph.input, *case.model.graph.output]
        )
        and all(node.domain in ("", "ai.onnx") for node in case.model.graph.node)
    ]


def data_sets_of(case):
    """ONNX works out two inverse DFTs in float32, whose noise is past their own tolerance."""
    if case.name not in ("test_dft_inverse", "test_dft_inverse_opset19"):
        return case.data_sets
    ((inputs, _),) = case.data_sets
    exact = np.fft.ifft(inputs[0].astype(np.float64) @ [1, 1j], axis=1)
    return [(inputs, [np.stack([exact.real, exact.imag], -1).astype(np.float32)])]


def as_array(data):
    return onnx.numpy_helper.to_array(data) if isinstance(data, TensorProto) else np.asarray(data)


def is_random(case):
    draws = any(node.op_type in RANDOM for node in case.model.graph.node)
    return draws or ("training_dropout" in case.name and "zero_ratio" not in case.name)


def check(case, run):
    """`run` gives the list of outputs for a feed."""
    names = [value.name for value in case.model.graph.input]
    for inputs, outputs in case.data_sets:
        results = run(dict(zip(names, map(as_array, inputs), strict=True)))
        for result, expected in zip(results, map(as_array, outputs), strict=True):
            actual = result.detach().numpy()
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            if is_random(case):
                continue
            if expected.dtype.kind != "f":
                np.testing.assert_array_equal(actual, expected)
            elif expected.dtype == np.float16:
                np.testing.assert_allclose(actual, expected, rtol=1e-2, atol=1e-2)
            else:
                np.testing.assert_allclose(actual, expected, rtol=case.rtol, atol=case.atol)


def check_network(case, backends):
    network = load_network(case.model, resolve_backends(backends))
    check(case, lambda feed: list(network.run(feed).values()))


def check_module(case):
    module = proa.onnx.load(case.model)

    def run(feed):
        results = module(**feed)
        return results if isinstance(results, tuple) else [results]

    check(case, run)
