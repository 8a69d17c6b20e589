"""The `Recorder` behind `static` and `compile`: it sends each op to its OpMaker."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar, cast

from proa import _C
from proa._C import Tensor
from proa._capture import collectives, custom, gradients, hooks
from proa._capture.aliases import Alias, Pick, primitive_views
from proa._capture.arguments import as_operand, converted
from proa._capture.histories import check_targets
from proa._capture.journal import GradRequest
from proa._capture.numbers import promoted_call
from proa._capture.sizes import SymInt, wrapped
from proa._capture.source import CaptureError, user_line
from proa._capture.state import State
from proa._capture.tensors import Traced
from proa._placement import on_device
from proa.autograd._hooks import Hook, RemovableHandle
from proa.autograd._recorder import Recorder
from proa.distributed._collective import Collective
from proa.ir import OPS, OpInfo, Program, Size, SourceLine, Value, literal, ops, replay
from proa.ir import descriptors as described
from proa.rules.dtypes import float64, int64
from proa.transforms import resized
from proa.transforms._reverse import inner_gradients
from proa.transforms._tape import ancestors

T = TypeVar("T")


class SymbolicNode:
    """The `grad_fn` of a symbolic tensor."""

    def __init__(self, op_type: str) -> None:
        self._op_type = op_type

    def name(self) -> str:
        return self._op_type


class ProgramRecorder:
    def __init__(self, program: Program, outer: Recorder | None = None) -> None:
        """With `outer`, the tensors that the program takes in are those of that recorder."""
        self.state = State(self, program, outer)
        self.settings: list[tuple[Callable[[], Any], Any, SourceLine | None]] = []

    @property
    def device(self) -> int:
        return self.state.device

    def record_op(self, name: str, arguments: tuple[Any, ...]) -> Any:
        with self.state.operation(name):
            numbers = self.state.numbers
            if name == "copy_":
                return self._copy(*arguments)
            info = OPS.get(name) or OPS[name.removesuffix("_")]
            if info.kind == "view" and isinstance(arguments[0], Tensor):
                return self._view(info, arguments)
            results = self._make(info, converted(info, arguments, self._operand, self._size))
            # As in Python, `i += 1` on a number makes another one.
            if name != info.name and self._target(arguments[0]).alias.origin not in numbers:
                return self._write_result(arguments[0], results)
            if isinstance(results, tuple):
                return tuple(map(self.state.new_tensor, results))
            return self.state.new_tensor(results)

    def record_program(self, program: Program, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Appends a program without write-backs, fitted to the inputs' sizes."""
        state = self.state
        with state.operation("program"), state.unwatched():
            # A `grad` op in there must not follow a history that eager mode would not have.
            operands = [x if x.requires_grad else _cut(x) for x in map(self._operand, inputs)]
            program = resized(program, [value.shape for value in operands])
            values = dict(zip(program.inputs, operands, strict=True))
            values.update((x, state.constant(tensor)) for x, tensor in program.constants.items())
            start = len(state.builder.block.ops)
            outputs = replay(state.builder, program, values)
            for differentiated, targets in inner_gradients(state.builder.block.ops[start:]):
                gradients.check_outside_histories(state, differentiated, targets)
            return list(map(state.new_tensor, outputs))

    def _make(self, info: OpInfo, arguments: list[Any]) -> Any:
        state = self.state
        operands = [x for x in arguments if isinstance(x, Value)] if state.numbers else ()
        if info.promote is None or state.numbers.isdisjoint(operands):
            return info.make(*_full_precision(arguments))
        result, is_number = promoted_call(info, arguments, state.is_number)
        if is_number:
            state.numbers.add(result)
        return result

    def _size(self, tensor: Tensor) -> int | SymInt:
        return wrapped(self.state.size(self.state.traced(tensor).alias.read()))

    def _slice_bound(self, bound: Any, size: Size) -> Any:
        """A size cannot be negative, so a tensor's value is first counted from the start."""
        if not isinstance(bound, Tensor) or bound.dtype.is_floating_point:
            return bound
        value = ops.cast_to(self.state.traced(bound).alias.read(), int64)
        if (value, size) not in self.state.sizes:
            from_end = ops.maximum(ops.add(value, literal(size)), 0)
            counted = ops.where(ops.lt(value, 0), from_end, ops.minimum(value, literal(size)))
            self.state.sizes[value, size] = self.state.size(counted)
        return wrapped(self.state.sizes[value, size])

    def _operand(self, tensor: Tensor) -> Value:
        value = self.state.traced(tensor).alias.read()
        return ops.detach(value) if value.requires_grad and not _C.is_grad_enabled() else value

    def _view(self, info: OpInfo, arguments: tuple[Any, ...]) -> Tensor:
        source = self.state.traced(arguments[0])
        has_tensors = any(isinstance(x, Tensor) for x in arguments[2:])
        if info.name == "slice" and has_tensors and source.alias.type.shape:
            tensor, dim, *bounds, step = arguments
            size = source.alias.type.shape[cast(int, ops.wrap_dim(dim, tensor.ndim))]
            arguments = (tensor, dim, *[self._slice_bound(x, size) for x in bounds], step)
        view, _ = info.infer(*converted(info, arguments, lambda _: source.alias.read(), self._size))
        alias = source.alias
        for part in primitive_views(view, alias.read()):
            alias = alias.viewed(part, _C.is_grad_enabled())
        return self._view_tensor(arguments[0], alias, has_base=info.name != "detach")

    def record_select(self, tensor: Tensor, dim: int, position: Tensor) -> Tensor:
        with self.state.operation("select"):
            pick = Pick(dim, self._operand(position))
            alias = self.state.traced(tensor).alias.viewed(pick, _C.is_grad_enabled())
            return self._view_tensor(tensor, alias, has_base=True)

    def _view_tensor(self, tensor: Tensor, alias: Alias, has_base: bool) -> Tensor:
        source, base = self.state.traced(tensor), None
        if has_base and alias.memory is source.alias.memory:
            base = tensor if source.base is None else source.base
        return Traced(self, alias, base).as_tensor()

    def _copy(self, target: Tensor, source: object) -> Tensor:
        old = self._target(target).alias.read()
        value = as_operand(source, "src", self._operand)
        ops.check_expands(value.shape, old.shape)
        value = ops.expand(ops.cast(value, old.dtype), old.shape)
        if old.requires_grad and _C.is_grad_enabled():
            # The old elements stay in the graph with a gradient of zero, as in eager mode.
            value = ops.where(True, value, old)
        return self._write(target, value)

    def _write_result(self, target: Tensor, value: Value) -> Tensor:
        old = self._target(target).alias.read()
        ops.check_in_place(old, value.shape, value.dtype)
        value = ops.cast_to(value, old.dtype)
        return self._write(
            target, value if value.shape == old.shape else ops.reshape(value, old.shape)
        )

    def _target(self, target: object) -> Traced:
        if not isinstance(target, Tensor):
            raise TypeError(f"input must be a Tensor, not {type(target).__name__}")
        return self.state.traced(target)

    def _write(self, target: Tensor, value: Value) -> Tensor:
        traced = self.state.traced(target)
        alias, tracked = traced.alias, _C.is_grad_enabled()
        if alias.overlaps_itself():
            raise RuntimeError(
                f"several elements of the tensor of shape {alias.type.shape} share one place in"
                " memory, as after expand; clone it before writing to it"
            )
        if tracked:
            self._check_tracked_write(traced, value)
        alias.write(value, tracked)
        return target

    def _check_tracked_write(self, traced: Traced, value: Value) -> None:
        base = traced.alias.base()
        if base.read().requires_grad and base.origin in self.state.leaves:
            raise RuntimeError(
                f"{'a leaf' if base is traced.alias else 'a view of a leaf'} tensor that requires"
                " grad cannot be modified in place, except under no_grad()"
            )
        if traced.base is None or base.parent is None or _is_detached(base):
            return
        if value.requires_grad or self._operand(traced.base).requires_grad:
            raise RuntimeError(
                "a view that was taken under no_grad() cannot be modified in place outside it"
            )

    def record_grad(
        self,
        outputs: Sequence[Tensor],
        seeds: Sequence[Tensor],
        inputs: Sequence[Tensor],
        retain_graph: bool,
        create_graph: bool,
        accumulate: bool,
    ) -> Sequence[Tensor | None]:
        state = self.state
        with state.operation("backward" if accumulate else "grad"):
            values, weights = (
                [state.traced(x).alias.read() for x in xs] for xs in (outputs, seeds)
            )
            targets = [state.traced(tensor) for tensor in inputs]
            origins = [x.alias.origin for x in targets if x.alias.read()]
            request = GradRequest(values, origins or None, state.builder.source)
            check_targets(state.junctions, state.starts, request)
            if state.token is not None:
                path = ancestors(values, differentiably=True)
                collectives.check_not_repeated(op for op in path if op.blocks)
            if state.builder.journal:
                state.builder.journal.requests.append(request)
            found = gradients.differentiate(
                state, values, weights, targets or None, retain_graph, create_graph
            )
            gates = gradients.gates(state, values, found) if accumulate else {}
        results = hooks.deliver(self, found, gates, accumulate, create_graph)
        return () if accumulate else [results.get(target) for target in targets]

    def record_custom_gradient(
        self,
        name: str,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        kept: Sequence[Tensor],
        backward: custom.Rule,
    ) -> None:
        custom.record_function(self, name, inputs, outputs, kept, backward)

    def record_hook(self, tensor: Tensor, hook: Hook) -> RemovableHandle:
        return hooks.record_hook(self, tensor, hook)

    def record_collective(self, collective: Collective, tensor: Tensor) -> Tensor:
        return collectives.record_collective(self.state, collective, tensor)

    def has_history_beyond(self, tensors: Sequence[Tensor], leaves: Sequence[Tensor]) -> bool:
        state = self.state
        with state.operation("grad"):
            values = [state.traced(tensor).alias.read() for tensor in tensors]
            own = {state.traced(leaf).leaf for leaf in leaves}
            others = [origin for origin in gradients.origins(state) if origin not in own]
            return any(state.dependencies(values, others))

    def get_attribute(self, tensor: Tensor, name: str) -> Any:
        with self.state.operation(name):
            traced = self.state.traced(tensor)
            match name:
                case "grad":
                    if traced.may_be_leaf and traced.grad is None:
                        raise CaptureError.at(
                            "`grad` of a leaf that came out of a branch or loop is not kept; read"
                            " the original's, or use autograd.grad"
                        )
                    return gradients.get_grad(self.state, traced)
                case "requires_grad":
                    return traced.alias.read().requires_grad
                case "retains_grad":
                    return hooks.retains_grad(self.state, traced)
                case "is_leaf":
                    return gradients.is_leaf(traced)
                case "grad_fn":
                    producer = traced.alias.origin.producer
                    node = SymbolicNode(producer.type if producer else "input")
                    return None if gradients.is_leaf(traced) else node
                case "data":
                    with on_device(tensor._device):
                        return Traced(self, _detached(traced.alias)).as_tensor()
                case "_base":
                    return traced.base
            return traced.alias.strides

    def set_attribute(self, tensor: Tensor, name: str, value: Any) -> None:
        with self.state.operation(name):
            traced = self.state.traced(tensor)
            if name == "grad":
                gradients.set_grad(self.state, traced, value)
            elif name == "retains_grad":
                hooks.retain_grad(self.state, traced)
            elif name == "requires_grad":
                gradients.set_requires_grad(self.state, traced, bool(value))
            elif isinstance(value, Tensor) and value._device != tensor._device:
                raise CaptureError.at("assigning `data` on another device cannot be captured")
            else:
                self._rebind(traced, self._target(value))

    def _rebind(self, traced: Traced, data: Traced) -> None:
        if data.alias.type != traced.alias.type:
            raise CaptureError.at("assigning `data` of another shape or dtype cannot be captured")
        old = traced.alias.read()
        alias = _detached(data.alias)
        if old.requires_grad:
            alias.set_history(ops.reattach(alias.read(), old), traced.alias.origin)
        traced.alias, traced.base = alias, None

    def read(self, tensor: Tensor, purpose: str) -> Tensor:
        with self.state.operation(purpose):
            raise CaptureError.at(
                f"{purpose} needs a tensor's values, which are not known while a program is being"
                " recorded; keep computing with tensors (`where` replaces an `if`), and read the"
                " results outside"
            )

    def refuse(self, cause: str) -> NoReturn:
        self.state.refusal = CaptureError.at(cause)
        raise self.state.refusal

    def import_data(self, tensor: Tensor, shared: bool) -> Tensor:
        with self.state.operation("tensor"):
            if not shared:
                return self.state.new_tensor(self.state.constant(tensor))
            self.state.mark_read_only(tensor)
            return tensor

    def scalar(self, read: Callable[[], Any]) -> Tensor:
        if isinstance(read(), Tensor):
            tensor: Tensor = self.constant(read)
            return tensor
        with self.state.operation("scalar"):
            return self.state.number(read)

    def constant(self, read: Callable[[], T]) -> T:
        value = read()
        self.settings.append((read, value, user_line()))
        return value

    def end_step(self) -> None:
        """A whole capture has no steps to cut between."""


def _full_precision(arguments: list[Any]) -> list[Any]:
    """Arithmetic among fed numbers alone is Python's, in float64, and not in the default dtype."""
    operands = [argument for argument in arguments if isinstance(argument, Value)]
    if not all(x.weak for x in operands) or all(x.number is not None for x in operands):
        return arguments
    return [
        ops.cast(x, float64) if isinstance(x, Value) and x.number is None else x for x in arguments
    ]


def _cut(value: Value) -> Value:
    return ops.detach(value) if value.dtype.is_floating_point and not value.weak else value


def _detached(alias: Alias) -> Alias:
    return alias.viewed(described.DetachDescriptor(), tracked=False)


def _is_detached(alias: Alias) -> bool:
    return isinstance(alias.view, described.DetachDescriptor) or alias.origin.requires_grad
