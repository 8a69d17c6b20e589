"""Small programs, and a backend that stands in for a device."""

import numpy as np

import proa
from proa import ir, runtime

UFUNCS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "exp": np.exp}


def build(function, **inputs):
    """The program of `function`. An input is a shape, or a shape and a dtype."""
    program = ir.Program()
    for name, spec in inputs.items():
        shape, dtype = spec if spec and isinstance(spec[0], tuple) else (spec, proa.float32)
        shape = tuple(ir.symbol(size) if isinstance(size, str) else size for size in shape)
        program.inputs.append(ir.Value(shape, dtype, name=name))
    with ir.Builder(program) as builder:
        builder.source = ir.SourceLine("model.py", 7, "forward")
        outputs = function(program, *program.inputs)
    program.outputs = list(outputs) if isinstance(outputs, tuple | list) else [outputs]
    return program


def on_cpu(function, **inputs):
    return runtime.load(build(function, **inputs), ("cpu",))


def constant(program, array):
    tensor = proa.from_numpy(array)
    value = ir.Value(tuple(tensor.shape), tensor.dtype)
    program.constants[value] = tensor
    return value


def draw(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def layout(net):
    return [(workload.backend, workload.op_types) for workload in net.workloads]


class DeviceHandle(runtime.ITensorHandle):
    def __init__(self, shape, dtype, log):
        super().__init__(shape, dtype)
        self.array, self.log = None, log

    def upload(self, data):
        self.log.append("upload")
        self.array = data.numpy().copy()

    def download(self):
        self.log.append("download")
        return proa.from_numpy(self.array.copy())


class DeviceWorkload(runtime.BaseWorkload):
    backend = "numpy"

    def execute(self):
        (output,) = self.data.outputs
        result = UFUNCS[self.op_types[0]](*[handle.array for handle in self.data.inputs])
        output.array = np.asarray(result, output.dtype.name)


class NumpyBackend(runtime.Backend):
    """Has memory of its own, and uses only what `proa.runtime` exports."""

    name = "numpy"

    def __init__(self):
        self.log = []

    def why_not(self, op):
        return None if op.type in UFUNCS else "it has no ufunc"

    def create_handle(self, shape, dtype):
        return DeviceHandle(shape, dtype, self.log)

    def create_constant(self, tensor):
        self.log.append("constant")
        handle = DeviceHandle(tensor.shape, tensor.dtype, [])
        handle.upload(tensor)
        return handle

    def create_workload(self, data):
        return DeviceWorkload(data)
