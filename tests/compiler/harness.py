"""Builds programs from functions of `proa.ir.ops`, and looks at what `jit` made of them."""

from contextlib import contextmanager

import numpy as np

import proa
from proa import ir, runtime
from proa.backends.jit._backend import JitWorkload
from proa.compiler import TiledCall
from proa.compiler.llvm import _link
from proa.rules import dtypes


def tensor(array):
    return array if isinstance(array, proa.Tensor) else proa.from_numpy(np.asarray(array))


def build(function, inputs):
    program = ir.Program(inputs=[ir.Value(tuple(x.shape), x.dtype) for x in map(tensor, inputs)])
    with ir.Builder(program):
        results = function(*program.inputs)
    program.outputs = list(results) if isinstance(results, list | tuple) else [results]
    return program


def grad(output, inputs):
    """The gradients of the sum of `output`."""
    seed = ir.ops.full(output.shape, 1, output.dtype)
    types = [value.type for value in inputs]
    return ir.emit((output, seed, *inputs), ir.GradDescriptor(1), types)


def to_array(result):
    if result.dtype is dtypes.bfloat16:
        result = proa._C_ops.cast(result, dtypes.float32)
    return result.numpy()


def run(function, *inputs, backends=("jit", "cpu")):
    """The results as NumPy arrays, and the network."""
    net = runtime.load(build(function, inputs), backends)
    return [to_array(result) for result in net.execute(list(map(tensor, inputs)))], net


def check(function, *inputs, tolerance=None):
    """Compares with the eager kernels: bit for bit, or relative to each result's largest."""
    found, net = run(function, *inputs)
    expected, _ = run(function, *inputs, backends=("cpu",))
    assert_match(found, expected, tolerance)
    return net


def assert_match(found, expected, tolerance=None):
    for position, (a, b) in enumerate(zip(found, expected, strict=True)):
        message = f"result {position}"
        assert a.shape == b.shape, message
        if tolerance is None or b.dtype.kind != "f":
            np.testing.assert_array_equal(a, b, message, strict=True)
            if b.dtype.kind == "f":
                np.testing.assert_array_equal(np.signbit(a) & (a == a), np.signbit(b) & (b == b))
        else:
            scale = np.abs(b[np.isfinite(b)]).max(initial=0)
            np.testing.assert_allclose(a, b, 0, tolerance * scale, err_msg=message)


def calls(net):
    return [call for w in net.workloads if isinstance(w, JitWorkload) for call in w._calls]


def regions(net):
    return [call for call in calls(net) if isinstance(call, TiledCall)]


def library_ops(net):
    return [type_ for w in net.workloads if w.backend == "cpu" for type_ in w.op_types]


def compiled_kernels():
    return len(_link._addresses)


@contextmanager
def threads(count):
    before = proa.get_num_threads()
    proa.set_num_threads(count)
    try:
        yield
    finally:
        proa.set_num_threads(before)
