"""A model as a trainable Module."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from typing import Any

import numpy as np
import onnx_ir

from proa import _C, ir, nn
from proa import _C_ops as ops
from proa._C import Tensor
from proa._capture.recorder import ProgramRecorder
from proa._capture.sizes import SymInt
from proa._placement import HOST, beside_the_rest, on_device
from proa.autograd._recorder import active, constant, paused
from proa.onnx._errors import Undecided, UnsupportedError
from proa.onnx._graphs import graphs_in, initial, key_of
from proa.onnx._interpreter import Frame, Session
from proa.onnx._model import Model, Source, open_model
from proa.onnx._node import CONVERTERS
from proa.onnx._recording import record
from proa.onnx._signature import Input, inputs_of
from proa.onnx._values import Known, as_tensor
from proa.runtime._feeds import as_tensor as fed_tensor
from proa.runtime._feeds import check_type
from proa.runtime._network import wrong_names

_MOST_PARTS = 16  # of a key in the state dict


def load(source: Source) -> OnnxModule:
    """The model in a file, or in a ModelProto, with its float initializers as parameters."""
    with paused():
        return OnnxModule(open_model(source))


class OnnxModule(nn.Module):
    """Takes the model's inputs in order or by name. Gives its output, or a tuple of several."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self._model = model
        self._inputs = inputs_of(model.graph)
        self.input_names = tuple(x.name for x in self._inputs if not x.has_default)
        self.output_names = tuple(value.name or "" for value in model.graph.outputs)
        self._paths: list[list[str]] = []
        self._try_out()
        holders = Counter(map(initial, model.graph.initializers.values()))
        for value in _weights(model):
            known = initial(value)
            tensor = ops.clone(known.real()) if holders[known] > 1 else known.real()
            self._paths.append(self._adopt(value, tensor))
        self._dtypes = [x.dtype for x in self._tensors()]

    def _try_out(self) -> None:
        """Finds now whatever is wrong with the nodes, as far as that needs no input."""
        required = [x for x in self._inputs if not x.has_default]
        types = {x.name: ir.TensorType(x.shape, x.dtype) for x in required if x.shape is not None}
        if len(types) == len(required):
            with contextlib.suppress(Undecided):
                record(self._model, types, {})

    def _adopt(self, value: onnx_ir.Value, tensor: Tensor) -> list[str]:
        """Registers an initializer under its own name, as nearly as that makes a key."""
        words = [
            re.sub(r"\W+", "_", x, flags=re.ASCII).strip("_")
            for x in re.split(r"[./]", str(value.name))
        ]
        *parents, leaf = [word for word in words if word][-_MOST_PARTS:] or ["weight"]
        owner: nn.Module = self
        path = []
        for word in parents:
            while word not in owner._modules and hasattr(owner, word):
                word += "_"
            if word not in owner._modules:
                owner.add_module(word, nn.Module())
            owner = owner.get_submodule(word)
            path.append(word)
        while hasattr(owner, leaf):
            leaf += "_"
        # An infinity marks a mask, which weight decay would turn into NaN.
        if "buffers" in _roles(value) or np.isinf(initial(value).array).any():
            owner.register_buffer(leaf, tensor)
        else:
            owner.register_parameter(leaf, nn.Parameter(tensor))
        return [*path, leaf]

    def _tensors(self) -> list[Tensor]:
        found = []
        for path in self._paths:
            item: Any = self
            for word in path:
                item = getattr(item, word)
            found.append(item)
        return found

    def forward(self, /, *inputs: object, **named: object) -> Any:
        weights, may_train = constant(self._tensors), constant(lambda: self.training)
        with _unwatched(), on_device(_C.device_among((weights, *inputs, *named.values()))):
            return self._run(weights, may_train, inputs, named)

    def _run(
        self,
        weights: list[Tensor],
        may_train: bool,
        inputs: tuple[object, ...],
        named: dict[str, object],
    ) -> Any:
        names, model = self.input_names, self._model
        if len(inputs) > len(names) or named.keys() & names[: len(inputs)]:
            raise TypeError(f"the model takes each of the inputs {list(names)} once")
        feed = dict(zip(names, inputs, strict=False)) | named
        expected = [x.name for x in self._inputs if x.name in feed or not x.has_default]
        if feed.keys() != set(expected):
            raise TypeError(wrong_names(feed, expected))
        symbols: dict[str, tuple[int, str]] = {}
        items = [
            _checked(x, feed[x.name], weights, symbols) if x.name in feed else None
            for x in self._inputs
        ]
        replaced = dict(zip(_weights(model), weights, strict=True))
        is_converted = [x.dtype for x in weights] != self._dtypes
        session = Session(model, replaced, may_train, is_converted)
        try:
            results = Frame(session, model.graph.opset_imports).run(model.graph, items)
        except UnsupportedError as error:
            if recorder := active():  # run eagerly, the model may do what no program can
                recorder.refuse(str(error))
            raise
        outputs = [ops.clone(x.tensor()) if isinstance(x, Known) else as_tensor(x) for x in results]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def extra_repr(self) -> str:
        return f"inputs={list(self.input_names)}, outputs={list(self.output_names)}"


def _unwatched() -> contextlib.AbstractContextManager[None]:
    """A capture looks out for code that it has not converted, but walking a graph is harmless."""
    recorder = active()
    while isinstance(recorder, ProgramRecorder) and recorder.state.outer:
        recorder = recorder.state.outer
    if isinstance(recorder, ProgramRecorder):
        return recorder.state.unwatched()
    return contextlib.nullcontext()


def _checked(
    declared: Input, data: object, weights: list[Tensor], symbols: dict[str, tuple[int, str]]
) -> Tensor:
    what, dtype = f"input {declared.name!r}", declared.dtype
    tensor = fed_tensor(what, data, dtype)
    tensor = sample = tensor if tensor is data else beside_the_rest(tensor)
    if dtype.is_floating_point and any(x.dtype is tensor.dtype for x in weights):
        dtype = tensor.dtype  # as after `module.double()`
    shape = declared.shape_for(tensor.ndim)
    if tensor._symbol or tensor._device:
        sizes = tuple(tensor.shape)
        if any(isinstance(size, SymInt) for size in sizes):
            shape = sizes = ()  # which leaves the dtype to check
        with paused(), on_device(HOST):
            sample = ops.expand(ops.full((), 0, tensor.dtype), sizes)
    check_type(what, sample, shape, dtype, symbols)
    return tensor


def _weights(model: Model) -> list[onnx_ir.Value]:
    if "weights" not in model.graph.meta:
        model.graph.meta["weights"] = [
            value
            for graph in graphs_in(model.graph)
            for value in graph.initializers.values()
            if initial(value).array.dtype.name in ("float16", "bfloat16", "float32", "float64")
            and "fixed" not in _roles(value)
        ]
    weights: list[onnx_ir.Value] = model.graph.meta["weights"]
    return weights


def _roles(value: onnx_ir.Value) -> set[str]:
    readers, uses = list(value.uses()), []
    for node, position in readers:
        uses.append((CONVERTERS.get(key_of(node)), position))
        if key_of(node) == "Identity":  # how exporters share one initializer
            readers += node.outputs[0].uses()
    roles = ("fixed", "buffers")
    return {
        role for found, position in uses for role in roles if position in getattr(found, role, ())
    }
