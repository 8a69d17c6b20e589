"""`proa.onnx.export`."""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import onnx

from proa import ir
from proa._C import Tensor
from proa.autograd._recorder import paused
from proa.ir import Program, Size
from proa.jit._capture import parameter_names
from proa.jit._export import Exported, InputSpec, as_spec, capture_program, unused_name
from proa.jit._nests import leaves_of, mapped, output_names_of
from proa.nn import Module
from proa.onnx._errors import UnsupportedError
from proa.onnx._export.model import checked, translated, write
from proa.rules.dtypes import int64
from proa.serialization._files import File
from proa.serialization._opening import check_runs_now

Axes = Mapping[int, str | None] | Sequence[Any]

_OPSETS = range(14, min(onnx.defs.onnx_opset_version(), 24) + 1)
_DEFAULT_OPSET = 20
# PyTorch's choices of method, which change no result.
_HINTS = {"do_constant_folding", "optimize", "dynamo", "autograd_inlining"}


class TrainingMode(enum.IntEnum):
    """The mode that a module is exported in."""

    __module__ = "proa.onnx"

    EVAL = 0
    PRESERVE = 1
    TRAINING = 2


def export(
    model: Callable[..., Any],
    args: Any = (),
    f: File | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    opset_version: int | None = None,
    dynamic_axes: Mapping[str, Axes] | None = None,
    dynamic_shapes: Mapping[str, Axes | None] | Sequence[Axes | None] | None = None,
    training: TrainingMode = TrainingMode.EVAL,
    export_params: bool = True,
    keep_initializers_as_inputs: bool | None = False,
    external_data: bool = True,
    verbose: bool | None = None,
    **hints: Any,
) -> onnx.ModelProto | None:
    """Writes a module or function as an ONNX model, or without `f` returns the model.

    `args` holds example tensors, `InputSpec`s and constants, in any nests. Branches, loops and
    gradients inside become part of the model. Ops that ONNX cannot express are all listed at once.
    """
    if not callable(model):
        raise TypeError(f"export: expected a function or a Module, not {type(model).__name__}")
    if unknown := {name for name, value in hints.items() if value} - _HINTS:
        raise NotImplementedError(f"export: {min(unknown)} is not supported")
    opset = _DEFAULT_OPSET if opset_version is None else opset_version
    if opset not in _OPSETS:
        raise ValueError(
            f"export: opset_version must be from {_OPSETS[0]} to {_OPSETS[-1]}, not {opset!r}"
        )
    check_runs_now("export()")
    args = args if type(args) is tuple else (args,)
    given = dict(zip(parameter_names(model, len(args)), args, strict=True)) | dict(kwargs or {})
    inputs = _Inputs(given, input_names, dynamic_axes or {}, dynamic_shapes)
    specs = list(inputs.specs.items())
    with paused():
        with _in_mode(model, TrainingMode(training)):
            positional = [spec for _, spec in specs[: len(args)]]
            exported = capture_program(model, positional, dict(specs[len(args) :]))
        program, weights = _pure(exported)
        names = _output_names(exported, output_names, inputs.axes)
        labels = inputs.labels()
        for name, value in zip(names, program.outputs, strict=True):
            for axis, label in _axes(name, inputs.axes.get(name, {}), value.ndim).items():
                labels.setdefault(value.shape[axis], label)
        graph, constants = translated(program, names, labels, opset)
        proto = checked(graph)
        if verbose:
            print(graph)
        used = {value.name for value in graph.graph.inputs if value.uses()}
        stored = {x: y for x, y in (weights if export_params else {}).items() if x in used}
        hidden = constants.keys() | (weights.keys() - used)
        hidden |= set() if keep_initializers_as_inputs else stored.keys()
        listed = [value for value in proto.graph.input if value.name not in hidden]
        del proto.graph.input[:]
        proto.graph.input.extend(listed)
        write(proto, stored | {x: y for x, y in constants.items() if x in used}, f, external_data)
    return proto if f is None else None


class _Inputs:
    """The arguments as specs, with the names and dynamic sizes that the options give them."""

    def __init__(
        self,
        given: dict[str, Any],
        names: Sequence[str] | None,
        axes: Mapping[str, Axes],
        shapes: Any,
    ) -> None:
        leaves = [(x, name) for x, name in leaves_of(given) if isinstance(x, Tensor | InputSpec)]
        own = [(x.name if isinstance(x, InputSpec) else None) or name for x, name in leaves]
        chosen = _renamed("input_names", names, own)
        self.axes = dict(axes)
        if shapes is not None:
            by_name: Mapping[str, Any] = (
                shapes if isinstance(shapes, Mapping) else dict(zip(given, shapes, strict=False))
            )
            renamed = {place: name for (_, place), name in zip(leaves, chosen, strict=True)}
            for place, sizes in by_name.items():
                if not isinstance(sizes, Mapping | None):
                    sizes = dict(enumerate(sizes))
                self.axes[renamed.get(place, place)] = sizes or {}
        self._symbols: dict[str, str] = {}  # a label may be any text
        remaining = iter(chosen)
        self.specs: dict[str, Any] = mapped(lambda x, _: self._spec(as_spec(x), remaining), given)

    def _spec(self, item: Any, names: Iterator[str]) -> Any:
        if not isinstance(item, InputSpec):
            return item
        name, shape = next(names), list(item.shape)
        labels = {i: size for i, size in enumerate(shape) if isinstance(size, str)}
        labels |= {i: f"{name}_{i}" for i, size in enumerate(shape) if size in (None, -1)}
        for axis, label in (labels | _axes(name, self.axes.get(name, {}), len(shape))).items():
            shape[axis] = self._symbols.setdefault(label, f"size_{len(self._symbols)}")
        return replace(item, shape=shape, name=name)

    def labels(self) -> dict[Size, str]:
        return {ir.symbol(symbol): label for label, symbol in self._symbols.items()}


def _axes(name: str, axes: Axes, ndim: int) -> dict[int, str]:
    labels = axes if isinstance(axes, Mapping) else {axis: f"{name}_{axis}" for axis in axes}
    for axis, label in labels.items():
        if not (isinstance(axis, int) and -ndim <= axis < ndim and isinstance(label, str | None)):
            raise ValueError(
                f"export: {name!r} has {ndim} dimensions, and each that is dynamic needs a name,"
                f" but it is given {axis!r}: {label!r}"
            )
    return {axis % ndim: label for axis, label in labels.items() if label is not None}


def _renamed(option: str, names: Sequence[str] | None, own: list[str]) -> list[str]:
    if isinstance(names, str) or not all(isinstance(x, str) and x for x in names or ()):
        raise TypeError(f"export: {option} must be a list of names, but is {names!r}")
    if len(names or ()) > len(own):
        raise ValueError(f"export: {option} is {names}, but there are only {len(own)} tensors")
    return [*(names or ()), *own[len(names or ()) :]]


def _output_names(
    exported: Exported, names: Sequence[str] | None, axes: Mapping[str, Axes]
) -> list[str]:
    taken = [value.name for value in exported.program.inputs]
    own = [unused_name(name, taken) for name in output_names_of(exported.result)]
    if not own:
        raise ValueError("export: the function returns no tensor")
    chosen = _renamed("output_names", names, own)
    counts = Counter([*chosen, *filter(None, taken)])
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise ValueError(f"export: two inputs, outputs or weights are called {repeated[0]!r}")
    if unknown := axes.keys() - {*chosen, *(value.name for value in exported.inputs)}:
        raise ValueError(f"export: {min(unknown)!r} has dynamic sizes, but is no input or output")
    return chosen


def _pure(exported: Exported) -> tuple[Program, dict[str, Tensor]]:
    """The program without its effects, of which a generator's and an argument's can be spared."""
    old = exported.program
    draws = any(op.type in ir.OPS and ir.OPS[op.type].kind == "random" for op in old.walk())
    generators = [
        value
        for value in exported.state
        if draws and value.type == ((2,), int64) and value in old.write_backs
    ]
    changed = [x.name for x in old.write_backs if x in exported.state and x not in generators]
    if changed:
        raise UnsupportedError(f"export: an ONNX model keeps no state, but this changes {changed}")
    for value in generators:
        value.name = None
    weights = {value.name: tensor for value, tensor in exported.state.items() if value.name}
    inputs = [*exported.inputs, *exported.state]
    return Program(inputs, old.ops, old.outputs, old.constants), weights


@contextmanager
def _in_mode(model: object, mode: TrainingMode) -> Iterator[None]:
    owner = getattr(model, "__self__", model)
    if not isinstance(owner, Module) or mode is TrainingMode.PRESERVE:
        yield
        return
    flags = [(module, module.training) for module in owner.modules()]
    owner.train(mode is TrainingMode.TRAINING)
    try:
        yield
    finally:
        owner.train(flags[0][1])
        for module, flag in flags:
            module.training = flag
