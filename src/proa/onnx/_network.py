"""A model as a network. Where inputs decide which ops run, it has a variant for each value."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from proa import ir
from proa._C import Tensor
from proa.onnx._errors import Undecided, UnsupportedError
from proa.onnx._limits import MOST_SETTING_ELEMENTS, MOST_VARIANTS
from proa.onnx._model import Model, Source, open_model
from proa.onnx._recording import record
from proa.onnx._signature import Input, inputs_of
from proa.onnx._values import Known, array_of
from proa.runtime import Backend, Network
from proa.runtime._feeds import as_tensor, check_type
from proa.runtime._locks import ForkSafeLock
from proa.runtime._network import Declared, load_owned, wrong_names


def load_network(source: Source, backends: Sequence[Backend]) -> Network:
    return ModelNetwork(open_model(source), backends)


class ModelNetwork(Network):
    """What it does not have itself, such as `program`, is that of the latest variant."""

    def __init__(self, model: Model, backends: Sequence[Backend]) -> None:
        self._model, self._backends = model, backends
        self._inputs = {x.name: x for x in inputs_of(model.graph)}
        required = [x for x in self._inputs.values() if not x.has_default]
        self.input_names = tuple(x.name for x in required)
        self.output_names = tuple(value.name or "" for value in model.graph.outputs)
        self._fixed_inputs: set[str] = set()
        self._fixed_symbols: set[str] = set()
        self._follows_data = False
        self._variants: OrderedDict[Hashable, Network] = OrderedDict()
        self._lock = ForkSafeLock()
        self._current: Network | None = None
        self._general: Network | None = None  # serves every feed of just the required inputs
        types = {x.name: ir.TensorType(x.shape, x.dtype) for x in required if x.shape is not None}
        if len(types) == len(required):
            try:
                program = record(model, types, {})
            except Undecided as error:
                self._learn(error, types)
                return
            if len(required) == len(self._inputs):
                model.let_go_of_weights()
            self._general = self._current = load_owned(program, backends)

    def __getattr__(self, name: str) -> Any:
        if current := self.__dict__.get("_current"):
            return getattr(current, name)
        if name == "_planners":
            return []
        raise AttributeError(f"a network has no {name} before the inputs that decide it are fed")

    @property
    def _declared_inputs(self) -> dict[str, Declared]:
        return {n: Declared(x.shape, x.dtype, not x.has_default) for n, x in self._inputs.items()}

    def run(self, feed: Mapping[str, object]) -> dict[str, Tensor]:
        if not isinstance(feed, Mapping):
            raise TypeError(f"run: the feed must map names to data, but is a {type(feed).__name__}")
        fed = [x for x in self._inputs.values() if x.name in feed]
        if len(fed) < len(feed) or any(name not in feed for name in self.input_names):
            names = [x.name for x in self._inputs.values() if x.name in feed or not x.has_default]
            raise ValueError(wrong_names(feed, names))
        tensors = [as_tensor(f"input {x.name!r}", feed[x.name], x.dtype).cpu() for x in fed]
        return dict(zip(self.output_names, self._execute(fed, tensors), strict=True))

    def execute(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        names = self.input_names
        if len(inputs) != len(names) or not all(isinstance(x, Tensor) for x in inputs):
            raise ValueError(f"execute: expected a Tensor for each of the inputs {names}")
        return self._execute([self._inputs[name] for name in names], inputs)

    def _execute(self, fed: Sequence[Input], tensors: Sequence[Tensor]) -> list[Tensor]:
        network = self._general if len(fed) == len(self.input_names) else None
        if network is None:
            with self._lock.held:
                network = self._variant(fed, tensors)
        self._current = network
        # Such as the state of the random generator.
        captured = [read() for read in network._defaults.values()]
        return network.execute([*tensors, *captured])

    def _variant(self, fed: Sequence[Input], tensors: Sequence[Tensor]) -> Network:
        given = {x.name: tensor for x, tensor in zip(fed, tensors, strict=True)}
        declared = {x.name: ir.TensorType(x.shape_for(given[x.name].ndim), x.dtype) for x in fed}
        symbols: dict[str, tuple[int, str]] = {}
        for name, (shape, dtype) in declared.items():
            check_type(f"input {name!r}", given[name], shape, dtype, symbols)
        while True:
            sizes = {name: symbols[name][0] for name in self._fixed_symbols & symbols.keys()}
            types = {
                name: ir.TensorType(tuple(ir.substitute(size, sizes) for size in shape), dtype)
                for name, (shape, dtype) in declared.items()
            }
            fixed = {
                name: _setting(name, x) for name, x in given.items() if name in self._fixed_inputs
            }
            key = (*types.items(), *[(name, x.array.tobytes()) for name, x in fixed.items()])
            if key in self._variants:
                self._variants.move_to_end(key)
                return self._variants[key]
            if len(self._variants) == MOST_VARIANTS and not self._follows_data:
                # The values keep changing, so from now on only those are fixed that have to be.
                self._follows_data = True
                self._fixed_inputs.clear()
                continue
            try:
                program = record(self._model, types, fixed, self._follows_data)
            except Undecided as error:
                self._learn(error, types)
                continue
            self._variants[key] = load_owned(program, self._backends)
            if len(self._variants) > MOST_VARIANTS:
                self._variants.popitem(last=False)

    def _learn(self, error: Undecided, types: Mapping[str, ir.TensorType]) -> None:
        """Notes what to specialise on, or raises if that would not help."""
        open_symbols = ir.symbols_in([type_.shape for type_ in types.values()])
        inputs = error.inputs - self._fixed_inputs
        symbols = error.symbols & open_symbols
        if not (inputs or symbols) or not inputs <= types.keys():
            raise UnsupportedError(f"{error}, but is computed as it runs") from None
        self._fixed_inputs |= inputs
        self._fixed_symbols |= symbols | ir.symbols_in([types[name].shape for name in inputs])


def _setting(name: str, tensor: Tensor) -> Known:
    if tensor.shape.numel() > MOST_SETTING_ELEMENTS:
        raise UnsupportedError(
            f"the values of input {name!r} decide which ops run, which is supported up to"
            f" {MOST_SETTING_ELEMENTS} elements, but it has shape {tuple(tensor.shape)}"
        )
    return Known(array_of(tensor))
