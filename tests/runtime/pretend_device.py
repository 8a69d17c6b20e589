"""A device whose memory is the host's and whose stages run on `cpu`. It logs every copy."""

import proa
from proa import ir
from proa.runtime import get_backend
from proa.runtime._devices import DeviceBackend, DeviceTensorHandle, IStage
from proa.runtime._handles import ConstTensorHandle, overwrite
from proa.runtime._network import load_as_written
from proa.runtime._workloads import IWorkload


def copy_of(tensor):
    return ConstTensorHandle(tensor).buffer.memory


class PretendHandle(DeviceTensorHandle):
    def __init__(self, backend, tensor):
        super().__init__(tensor.shape, tensor.dtype)
        self.backend, self.tensor = backend, tensor

    def upload(self, data):
        self.backend.log.append("upload")
        overwrite(self.tensor, data)

    def download(self):
        self.backend.log.append("download")
        return copy_of(self.tensor)

    def reshaped(self, shape):
        return PretendHandle(self.backend, proa._C_ops.reshape(self.tensor, shape))


class PretendStage(IStage, IWorkload):
    op_types = ()  # makes the abstract property an attribute

    def __init__(self, device, ops, inputs, outputs, updates, constant):
        self.device, self.backend, self.updates = device, device.name, updates
        self.op_types = tuple(op.type for op in ops)
        self.workloads = [self] if ops else []
        read = [*(x for op in ops for x in op.operands), *outputs, *updates.values()]
        constants = {x: constant(x).tensor for x in read if x in constant and x.number is None}
        own = {x: ir.Value(*x.type, weak=x.weak) for x in (*inputs, *constants)}
        program = ir.Program([own[x] for x in inputs])
        program.constants = {own[x]: tensor for x, tensor in constants.items()}
        with ir.Builder(program) as builder:
            found = ir.replay(builder, ir.Block([], ops, [*outputs, *updates.values()]), dict(own))
        program.outputs, written = found[: len(outputs)], found[len(outputs) :]
        program.write_backs = {own[inputs[i]]: x for i, x in zip(updates, written, strict=True)}
        self.network = load_as_written(program, ["cpu"])

    def run(self, inputs):
        assert all(x.backend is self.device for x in inputs)
        assert all(inputs.count(inputs[position]) == 1 for position in self.updates)
        results = self.network.execute([x.tensor for x in inputs])
        return [PretendHandle(self.device, tensor) for tensor in results]

    def execute(self):
        raise NotImplementedError("its stage runs it")


class PretendDevice(DeviceBackend):
    device_name = "a pretended device"

    def __init__(self, name="pretend", refuses=lambda op: None):
        self.name, self.refuses, self.log, self.stages_made = name, refuses, [], 0

    def why_not(self, op):
        return self.refuses(op) or get_backend("cpu").why_not(op)

    def wants_whole(self, op):
        return get_backend("cpu").wants_whole(op)

    def create_handle(self, shape, dtype):
        return PretendHandle(self, proa._C.empty(shape, dtype))

    def create_stage(self, *arguments):
        self.stages_made += 1
        return PretendStage(self, *arguments)

    def create_workload(self, data):
        raise NotImplementedError("it runs whole stages")

    def synchronize(self):
        pass
