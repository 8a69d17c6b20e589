"""Builds programs, and runs them either by the eager engine or through the passes."""

import numpy as np

import proa
from proa import _C_ops, ir, runtime
from proa.ir import ops

SOURCE = ir.SourceLine("model.py", 7, "forward")


def build(function, *inputs):
    """The program of `function`. An input is a float64 shape, or a Value."""
    program = ir.Program()
    for position, spec in enumerate(inputs):
        if not isinstance(spec, ir.Value):
            shape = tuple(ir.symbol(size) if isinstance(size, str) else size for size in spec)
            spec = ir.Value(shape, proa.float64, name=f"x{position}")
        program.inputs.append(spec)
    with ir.Builder(program) as builder:
        builder.source = SOURCE
        outputs = function(*program.inputs)
    program.outputs = list(outputs) if isinstance(outputs, tuple | list) else [outputs]
    ir.verify(program)
    return program


def grads(value, targets, cotangent=None):
    cotangent = cotangent or ops.full(value.shape, 1, value.dtype)
    types = [target.type for target in targets]
    return ir.emit((value, cotangent, *targets), ir.GradDescriptor(1), types)


def grad(value, target, cotangent=None):
    return grads(value, [target], cotangent)[0]


def call(function, *arguments):
    block = ir.Block([ir.Value(*argument.type) for argument in arguments])
    with ir.Builder(block):
        block.outputs = list(function(*block.inputs))
    types = [value.type for value in block.outputs]
    return ir.emit(arguments, ir.CallDescriptor("inner"), types, (block,))


def draw(program, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.uniform(-1, 1, value.shape).astype(value.dtype.name) for value in program.inputs]


def run(program, *arrays):
    """Through the passes and the cpu backend."""
    tensors = [proa.from_numpy(np.array(array)) for array in arrays]
    return [result.numpy() for result in runtime.load(program, ("cpu",)).execute(tensors)]


def run_eagerly(program, *arrays):
    """Op by op, with no pass. The eager engine takes the gradients."""
    return [result.numpy() for result in interpret(program, *_arguments(program, arrays))]


def run_compiled(program, *arrays, backends=("cpu",)):
    """The calls of `run_eagerly`, under `proa.compile`."""
    compiled = proa.compile(lambda *inputs: interpret(program, *inputs), backends=backends)
    return [result.numpy() for result in compiled(*_arguments(program, arrays))]


def _arguments(program, arrays):
    return [
        float(array) if value.weak else _leaf(proa.from_numpy(np.array(array)))
        for value, array in zip(program.inputs, arrays, strict=True)
    ]


def interpret(program, *inputs):
    tensors = program.constants | dict(zip(program.inputs, inputs, strict=True))

    def tensor_of(value):
        if value is None or value.number is None:
            return tensors.get(value)
        return value.number if value.weak else _C_ops.full((), value.number, value.dtype)

    for op in program.ops:
        inputs = list(map(tensor_of, op.inputs))
        if op.type == "grad":
            n = op.descriptor.outputs
            results = proa.autograd.grad(
                inputs[:n], inputs[2 * n :], inputs[n : 2 * n], True, True, materialize_grads=True
            )
            results = [_C_ops.clone(result) for result in results]
        else:
            results = getattr(_C_ops, op.type)(*ir.OPS[op.type].bind(inputs, op.descriptor))
        results = results if isinstance(results, tuple | list) else [results]
        tensors.update(zip(op.outputs, map(_leaf, results), strict=True))
    return [tensor_of(value).detach() for value in program.outputs]


def _leaf(tensor):
    """Any float value of a program may be a target."""
    if tensor.dtype.is_floating_point and not tensor.requires_grad:
        tensor = _C_ops.clone(tensor)
        tensor.requires_grad = True
    return tensor


def assert_close(actual, expected, tolerance=1e-10):
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        assert np.isfinite(wanted).all()
        scale = np.abs(wanted).max(initial=1)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * scale)


def assert_agrees_with_eager(program, arrays=None, tolerance=1e-10):
    arrays = draw(program) if arrays is None else arrays
    assert_close(run(program, *arrays), run_eagerly(program, *arrays), tolerance)


def op_types(program):
    return [op.type for op in program.ops]
