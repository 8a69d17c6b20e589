"""Makes a whole model from a captured program, checks it, and writes it."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping, Sequence

import onnx
import onnx_ir
from onnx_ir.passes.common import IdentityEliminationPass, RemoveUnusedNodesPass

import proa
from proa import ir
from proa._C import Tensor
from proa.ir import Program, Size
from proa.onnx._errors import UnsupportedError
from proa.onnx._export.graph import REFUSED, Graph, typed
from proa.onnx._values import array_of, code_of
from proa.serialization._files import File, writing
from proa.serialization._memory import bytes_of
from proa.transforms import expand_gradients, simplify

MOST_BYTES = 2**31 - 2**20  # of one protobuf message, with room for the tensors' own fields
_LARGE_CONSTANT = 2**18  # elements; it becomes an initializer, so that it can be kept outside
_ALIGNMENT = 4096


def translated(
    program: Program, names: Sequence[str], labels: dict[Size, str], opset: int
) -> tuple[onnx_ir.Model, dict[str, Tensor]]:
    """A model with an input for each of the program's, and for the large constants that it gives.

    `names` are those of the outputs. An input without a name is a generator's state.
    """
    g = Graph(opset)
    g.repeats_blocks = any(op.type == "grad" for op in program.walk())
    program = simplify(expand_gradients(program))
    g.known = program.constants
    large = {x: tensor for x, tensor in g.known.items() if tensor.numel() > _LARGE_CONSTANT}
    fed = {value: value.name for value in program.inputs if value.name}
    fed |= {value: f"constant/{i}" for i, value in enumerate(large)}
    for value in (*program.inputs, *g.known):
        if value in fed:
            g.wires[value] = typed(onnx_ir.Value(name=fed[value]), value, labels)
        else:
            elements = array_of(g.known[value]) if value in g.known else [0, 0]
            g.wires[value] = g.wire(g.constant(elements, value.dtype))
    g.bind(program.inputs)
    with g:
        results = list(map(g.passed_on, ir.replay(g, program, {})))
    outputs = [typed(g.wire(value), value, labels) for value in results]
    graph = onnx_ir.Graph(
        [g.wires[value] for value in fed],
        outputs,
        nodes=[*g.constants.values(), *g.nodes],
        opset_imports={"": opset},
        name="main",
    )
    _name(graph, names)
    version = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
    model = onnx_ir.Model(
        graph, ir_version=version, producer_name="proa", producer_version=proa.__version__
    )
    RemoveUnusedNodesPass()(model)
    refused = [x.attributes["why"].value for x in graph.all_nodes() if x.op_type == REFUSED]
    if refused:
        listed = "".join(f"\n  {why}" for why in dict.fromkeys(refused))
        raise UnsupportedError(f"export: ONNX cannot express these ops:{listed}")
    IdentityEliminationPass()(model)
    return model, {fed[value]: tensor for value, tensor in large.items()}


def _name(graph: onnx_ir.Graph, outputs: Sequence[str]) -> None:
    """Names must differ across all subgraphs."""
    taken = {*outputs, *(value.name for value in graph.inputs)}
    numbers = (number for number in itertools.count() if f"v{number}" not in taken)
    for position, node in enumerate(graph.all_nodes()):
        is_unnamed = not node.name or node.name.startswith("node_")
        node.name = f"{node.op_type if is_unnamed else node.name}/{position}"
    made = [value for node in graph.all_nodes() for value in node.outputs]
    for value in (*made, *(value for block in graph.subgraphs() for value in block.inputs)):
        value.name = f"v{next(numbers)}"
    for value, name in zip(graph.outputs, outputs, strict=True):
        value.name = name


def checked(model: onnx_ir.Model) -> onnx.ModelProto:
    """While the weights are still inputs, the check costs no copy of them."""
    proto: onnx.ModelProto = onnx_ir.to_proto(model)
    onnx.checker.check_model(proto, full_check=True)
    return proto


def write(
    proto: onnx.ModelProto, weights: Mapping[str, Tensor], f: File | None, may_split: bool
) -> None:
    """Adds the initializers. If they are too large for the model, they go in a file beside it."""
    data = {name: bytes_of(tensor.detach().contiguous()) for name, tensor in weights.items()}
    entries = {
        name: proto.graph.initializer.add(name=name, dims=x.shape, data_type=int(code_of(x.dtype)))
        for name, x in weights.items()
    }
    if proto.ByteSize() + sum(block.size for block in data.values()) <= MOST_BYTES:
        for name, entry in entries.items():
            entry.raw_data = data[name].tobytes()
        if f is not None:
            with writing(f) as sink:
                sink.write(proto.SerializeToString())
        return
    if not may_split or not isinstance(f, str | os.PathLike):
        raise ValueError("export: a model of over 2 GB needs a path, and external_data=True")
    beside = f"{os.fspath(f)}.data"
    # Both are written in full before either replaces an earlier file.
    with writing(f) as sink, writing(beside) as outside:
        for name, entry in entries.items():
            outside.write(bytes(-outside.tell() % _ALIGNMENT))
            place = {"location": os.path.basename(beside), "offset": outside.tell()}
            entry.data_location = onnx.TensorProto.EXTERNAL
            for key, item in (place | {"length": outside.write(data[name])}).items():
                entry.external_data.add(key=key, value=str(item))
        sink.write(proto.SerializeToString())
        sink.flush()
