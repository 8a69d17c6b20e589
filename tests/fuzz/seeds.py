"""Sound files for the fuzzers to start from."""

import io

import numpy as np
import onnx
from onnx import numpy_helper

import proa
from proa import nn
from proa.jit import InputSpec
from proa.nn import functional as F
from tests.saving.programs import HERE, saved


def checkpoints(format="proa"):
    from tests.serialization.values import extras, tensors

    net = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))
    for value in [*tensors(proa).values(), *extras().values(), net.state_dict()]:
        proa.save(value, file := io.BytesIO(), format=format)
        yield file.getvalue()


def torch_checkpoints():
    return checkpoints("torch")


def programs():
    """Those that are made here take one float32 tensor."""
    yield (HERE / "version_1.proa").read_bytes()
    for function, shape in [
        (nn.Sequential(nn.Conv2d(2, 4, 3, padding=1, groups=2), nn.MaxPool2d(2)), [None, 2, 4, 4]),
        (nn.Sequential(nn.ConvTranspose1d(2, 2, 3, 2), nn.AvgPool1d(2, 1, 1)), [None, 2, 4]),
        (nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Dropout()), [None, 4]),
        (nn.Sequential(nn.Upsample(scale_factor=2), nn.GroupNorm(1, 2)), [1, 2, 2, 2]),
        (nn.GRU(2, 2), [3, 1, 2]),
        (lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True), [1, 3, 2]),
        (lambda x: F.pad(proa.cat([x[::2], x.flip(0)]), (1, 2)).cumsum(0).topk(2), [None, 3]),
        (lambda x: x.unfold(1, 2, 1).permute(2, 0, 1).gather(0, x.long()[None, :, :2]), [2, 4]),
        (lambda x: proa.linalg.solve(x + proa.eye(3), x.diagonal()) * proa.arange(3), [3, 3]),
    ]:
        yield saved(function, [InputSpec(shape)])


def tables():
    yield b"1,2.5\n-3,4e2\n"
    yield b'Title\r\n\r\n"a";"b"\r\n1,5;2\r\n3;4,25\r\n'
    yield b"x\ty\ntrue\t0\nfalse\t1\n"
    yield "\u00b5,y\n1,nan\n".encode("utf-16")


def onnx_models():
    """The most detailed of ONNX's own tests of each op, with all its inputs but one built in."""
    from tests.onnx.node_cases import all_cases, as_array

    def detail(case):
        return len(case.model.graph.node[0].attribute) + len(case.model.graph.input)

    cases = [case for case in all_cases() if "_expanded" not in case.name]
    small = [x for x in cases if sum(np.size(array) for array in x.data_sets[0][0]) < 1000]
    for case in {x.model.graph.node[0].op_type: x for x in sorted(small, key=detail)}.values():
        model = onnx.ModelProto.FromString(case.model.SerializeToString())
        for value, array in list(zip(model.graph.input, case.data_sets[0][0], strict=True))[1:]:
            model.graph.initializer.append(numpy_helper.from_array(as_array(array), value.name))
        del model.graph.input[1:]
        yield model.SerializeToString()
