"""Opens a model: parses it, reads its tensors, and checks it."""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import onnx
import onnx_ir
from google.protobuf.message import DecodeError
from onnx_ir import serde

from proa.ir._collector import collector_paused
from proa.onnx._checks import check_model
from proa.onnx._errors import ModelError
from proa.onnx._graphs import graphs_in
from proa.onnx._limits import MOST_SPARSE_ELEMENTS
from proa.onnx._rewrites import join_log_sum_exp, part_equal_weights
from proa.onnx._values import Known
from proa.onnx._weights import read_sparse, read_tensor
from proa.onnx._wire import Span, without_weights

Source: TypeAlias = "str | os.PathLike[str] | onnx.ModelProto"

_NOT_ONNX = [  # an offset, the bytes there, and what they mean
    (0, b"version https://git-lfs", "is a Git LFS pointer, not the model: run `git lfs pull`"),
    (
        4,
        b"TFL3",
        "is a TFLite model; convert it with"
        " `python -m tf2onnx.convert --tflite model.tflite --output model.onnx`",
    ),
    (0, b"PK\x03\x04", "is a zip archive, such as a PyTorch checkpoint, and not an ONNX model"),
]


@dataclass(eq=False)
class Model:
    name: str  # of the file
    graph: onnx_ir.Graph
    functions: dict[onnx_ir.OperatorIdentifier, onnx_ir.Function]
    stubbed: bytes  # the serialised model, without its tensors
    tensors: list[Known]

    def __reduce__(self) -> tuple[Callable[..., Model], tuple[object, ...]]:
        """A graph's links are too deep for pickle."""
        return _assembled, (self.name, self.stubbed, self.tensors)

    def __deepcopy__(self, _: object) -> Model:
        return self  # nothing changes it

    def let_go_of_weights(self) -> None:
        """For a model that will not run again. A graph has cycles, so dropping it is not enough."""
        self.tensors.clear()
        for graph in graphs_in(self.graph):
            for value in graph.initializers.values():
                value.const_value = None


def open_model(source: Source) -> Model:
    """Every initializer, and every attribute's tensor, has its `Known` in `meta["known"]`."""
    if isinstance(source, onnx.ModelProto):
        proto, spans, path = onnx.ModelProto(), dict[int, Span](), None
        proto.CopyFrom(source)
    elif isinstance(source, str | os.PathLike):
        path = Path(source)
        proto, spans = _parsed(path)
    else:
        raise TypeError(f"load: expected a path or a ModelProto, not {type(source).__name__}")
    name = path.name if path else "the model"
    try:
        if not proto.HasField("graph") or not proto.graph.output:
            raise ModelError("it has no graph with outputs")
        tensors = _Tensors(path)
        tensors.take_from_graph(proto.graph, spans)
        for function in proto.functions:
            tensors.take_from_function(function)
        return _assembled(name, proto.SerializeToString(), tensors.found)
    except (serde.SerdeError, ValueError, TypeError) as error:
        cause = _first_cause(error)
        raise ModelError(
            f"{name}{': ' if isinstance(error, ModelError) else ' is damaged: '}{cause}"
        ) from None


def _assembled(name: str, stubbed: bytes, tensors: list[Known]) -> Model:
    with collector_paused(), _without_warnings():
        model = serde.deserialize_model(onnx.ModelProto.FromString(stubbed))
    _hand_out(tensors, [model.graph, *model.functions.values()])
    check_model(model)
    join_log_sum_exp(model.graph)
    if model.producer_name == "pytorch":
        part_equal_weights(model.graph)
    return Model(name, model.graph, model.functions, stubbed, tensors)


def function_from(proto: onnx.FunctionProto) -> onnx_ir.Function:
    """One of ONNX's own function bodies, readied as a model is."""
    tensors = _Tensors(None)
    tensors.take_from_function(proto)
    function = serde.deserialize_function(proto)
    _hand_out(tensors.found, [function])
    return function


def _parsed(path: Path) -> tuple[onnx.ModelProto, dict[int, Span]]:
    if path.exists() and not path.is_file():
        raise ModelError(f"{path} is not a file")
    with open(path, "rb") as file:
        head = file.read(64)
        if not head:
            raise ModelError(f"{path} is empty")
        for offset, mark, meaning in _NOT_ONNX:
            if head.startswith(mark, offset):
                raise ModelError(f"{path} {meaning}")
        try:
            data, spans = without_weights(file)
            return onnx.ModelProto.FromString(data), spans
        except (ValueError, DecodeError) as error:
            raise ModelError(f"{path} is damaged, or is no ONNX model: {error}") from None


@contextmanager
def _without_warnings() -> Iterator[None]:
    """onnx-ir logs what it finds odd. What of that matters is an error here."""

    def reject(_: logging.LogRecord) -> bool:
        return False

    logger = logging.getLogger(serde.__name__)
    logger.addFilter(reject)
    try:
        yield
    finally:
        logger.removeFilter(reject)


def _first_cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return " ".join(str(error).split())[:500]


class _Tensors:
    """Reads each tensor of a proto, and leaves a stub that has its number as its doc string."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self.found: list[Known] = []
        self._sparse_elements = 0

    def take_from_graph(self, graph: onnx.GraphProto, spans: dict[int, Span]) -> None:
        for position, tensor in enumerate(graph.initializer):
            self._stub(tensor, tensor.name, read_tensor(tensor, self._path, spans.get(position)))
        for sparse in graph.sparse_initializer:
            self._stub(graph.initializer.add(), sparse.values.name, self._dense(sparse))
        graph.ClearField("sparse_initializer")
        graph.ClearField("value_info")  # shapes are inferred anew
        self._take_from(x for node in graph.node for x in node.attribute)

    def take_from_function(self, function: onnx.FunctionProto) -> None:
        self._take_from(function.attribute_proto)
        self._take_from(x for node in function.node for x in node.attribute)

    def _take_from(self, attributes: Iterable[onnx.AttributeProto]) -> None:
        for attribute in attributes:
            if attribute.ref_attr_name:
                continue
            if attribute.type == attribute.GRAPH:
                self.take_from_graph(attribute.g, {})
            elif attribute.type == attribute.TENSOR:
                self._stub(attribute.t, "", read_tensor(attribute.t, self._path))
            elif attribute.type == attribute.SPARSE_TENSOR:
                self._stub(attribute.t, "", self._dense(attribute.sparse_tensor))
                attribute.type = attribute.TENSOR

    def _dense(self, sparse: onnx.SparseTensorProto) -> Known:
        self._sparse_elements += abs(math.prod(sparse.dims))
        if self._sparse_elements > MOST_SPARSE_ELEMENTS:
            raise ModelError(
                f"its sparse tensors pass the limit of {MOST_SPARSE_ELEMENTS} elements"
            )
        return read_sparse(sparse, self._path)

    def _stub(self, tensor: onnx.TensorProto, name: str, known: Known) -> None:
        code = onnx_ir.DataType.from_numpy(known.array.dtype)
        stub = onnx.TensorProto(name=name, dims=known.shape, data_type=code)
        stub.doc_string = str(len(self.found))
        tensor.CopyFrom(stub)
        self.found.append(known)


def _hand_out(tensors: list[Known], owners: Iterable[onnx_ir.Graph | onnx_ir.Function]) -> None:
    for owner in owners:
        attributes = [x for node in owner for x in node.attributes.values()]
        if isinstance(owner, onnx_ir.Function):
            attributes += owner.attributes.values()
            stubs = []
        else:
            stubs = [value.const_value for value in owner.initializers.values()]
        given = [x for x in attributes if x.value is not None]
        stubs += [x.value for x in given if x.type is onnx_ir.AttributeType.TENSOR]
        for stub in stubs:
            assert stub is not None and stub.doc_string
            stub.meta["known"] = tensors[int(stub.doc_string)]
        _hand_out(tensors, (x.value for x in given if x.type is onnx_ir.AttributeType.GRAPH))
