"""Builds small models, and compares Proa's results with ONNX Runtime's."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import proa
from proa.onnx._network import load_network
from proa.runtime._network import resolve_backends

IR_VERSION = 10


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def parsed(text, opset=18, **initializers):
    """A model from ONNX's text format, without its header."""
    header = f'<ir_version: {IR_VERSION}, opset_import: ["": {opset}, "local": 1]>'
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(
        numpy_helper.from_array(x, name) for name, x in initializers.items()
    )
    return model


def single(op_type, inputs, opset=18, outputs=1, constants=(), **attributes):
    """A model of one node, and its feed. The inputs at `constants` become initializers."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    given = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    feed = {name: x for name, x in given.items() if names.index(name) not in constants}
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, **attributes)],
        "single",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [numpy_helper.from_array(x, name) for name, x in given.items() if name not in feed],
    )
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION), feed


def network_of(model, backends=("cpu",)):
    return load_network(model, resolve_backends(backends))


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options)


def assert_matches_ort(model, *feeds, tolerance=1e-5, backends=("cpu",)):
    """As a network and as a Module. Gives the network."""
    session, network, module = session_of(model), network_of(model, backends), proa.onnx.load(model)
    for feed in feeds:
        expected, eager = session.run(None, feed), module(**feed)
        for results in (network.run(feed).values(), eager if isinstance(eager, tuple) else [eager]):
            for result, wanted in zip(results, expected, strict=True):
                actual = result.detach().numpy()
                assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
                np.testing.assert_allclose(actual, wanted, rtol=tolerance, atol=tolerance)
    return network
