"""A Function's `backward`, or a hook, as the program of a `custom_gradient` op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING

from proa import ir
from proa._C import Tensor
from proa._capture.aliases import Alias
from proa._capture.source import CaptureError
from proa._capture.state import State
from proa._capture.tensors import Traced
from proa._placement import on_device
from proa.autograd import enable_grad
from proa.autograd._recorder import recording
from proa.ir import Backward, CustomGradientDescriptor, Program, TensorType, Value, ops
from proa.transforms import expand_gradients

if TYPE_CHECKING:
    from proa._capture.recorder import ProgramRecorder

Rule = Callable[[Sequence[Tensor]], Sequence[Tensor | None]]

_being_traced: ContextVar[tuple[str, ...]] = ContextVar("being_traced", default=())


class RuleTrace:
    """Records a rule with a recorder of its own, in which stand-ins replace the `kept` tensors."""

    def __init__(
        self,
        outer: ProgramRecorder,
        name: str,
        rule: Rule,
        outputs: Sequence[Tensor],
        sources: Sequence[Tensor],
        kept: Sequence[Tensor],
    ) -> None:
        self._outer, self._name, self._rule = outer, name, rule
        self._where = outer.state.builder.source
        self._recorder = type(outer)(Program(), outer)
        self._state = state = self._recorder.state
        state.unwatched, state.guarded = outer.state.unwatched, outer.state.guarded
        self._source_types = [outer.state.traced(x).alias.type for x in sources]
        self._cotangents = []
        for output in outputs:
            cotangent = self._stand_in(outer.state.traced(output).alias.type, True)
            with on_device(output._device):
                self._cotangents.append(cotangent.as_tensor())
        # The outer tensor behind each of the program's further inputs.
        self.reads = list({id(x): x for x in kept}.values())
        for tensor in self.reads:
            value = outer.state.traced(tensor).alias.read()
            is_tracked = value.requires_grad or any(tensor is x for x in outputs)
            state.externals[id(tensor)] = self._stand_in(value.type, is_tracked)
            state.sealed.append(state.program.inputs[-1])
        self.reached = list(range(len(sources)))  # the sources that get a gradient

    def _stand_in(self, type_: TensorType, requires_grad: bool) -> Traced:
        value = Value(*type_, requires_grad=requires_grad)
        self._state.program.inputs.append(value)
        if requires_grad:
            self._state.outside_origins.append(value)
        return Traced(self._recorder, Alias(value))

    def now(self) -> Backward:
        """Finds what else the rule reads, and which sources it gives no gradient."""
        state = self._state
        gradients = self._run()
        self.reached = [i for i, gradient in enumerate(gradients) if gradient is not None]
        outside = [state.slots.finder(slot) for slot in state.input_slots.values()]
        with recording(self._outer):
            self.reads += [find() for find in outside if find]
            for value, tensor in state.program.constants.items():
                state.program.inputs.append(value)
                self.reads.append(self._outer.import_data(tensor, shared=False))
        self._outer.settings += self._recorder.settings
        program = self._program([gradient for gradient in gradients if gradient is not None])
        return Backward(self._name, lambda: program)

    def later(self) -> Backward:
        """For a rule that applies its own Function: the op's inputs are settled before it runs."""

        def make() -> Program:
            gradients = self._run()
            if self._state.input_slots or self._state.program.constants:
                raise CaptureError.at(
                    f"the backward of {self._name} applies it again, so at this order it may use no"
                    " tensor that it did not save or compute",
                    self._where,
                )
            with self._state.builder:
                pairs = zip(gradients, self._source_types, strict=True)
                return self._program([gradient or ops.zeros(*type_) for gradient, type_ in pairs])

        return Backward(self._name, make)

    def failing(self, error: Exception) -> Backward:
        """As in eager mode, a faulty or missing rule is an error only once it is needed."""

        def make() -> Program:
            raise error

        return Backward(self._name, make)

    def _run(self) -> list[Value | None]:
        state = self._state
        token = _being_traced.set((*_being_traced.get(), self._name))
        try:
            with recording(self._recorder), enable_grad():
                gradients = self._rule(self._cotangents)
        finally:
            _being_traced.reset(token)
        state.check_not_refused()
        for traced in state.externals.values():
            if traced.alias.memory.version or (traced.external and traced.external.grad_assigned):
                raise CaptureError.at(
                    f"the backward of {self._name} draws random numbers, or changes a tensor that"
                    " it did not make, and so cannot be captured",
                    self._where,
                )
        with state.operation(self._name):
            values = [None if x is None else state.traced(x).alias.read() for x in gradients]
            return [
                value and _conformed(value, type_)
                for value, type_ in zip(values, self._source_types, strict=True)
            ]

    def _program(self, gradients: list[Value]) -> Program:
        recorded = self._state.program
        with self._state.unwatched():
            return expand_gradients(
                Program(recorded.inputs, recorded.ops, gradients), keep_custom=True
            )


def _conformed(gradient: Value, type_: TensorType) -> Value:
    if gradient.shape != type_.shape:
        gradient = ops.sum_to_shape(gradient, type_.shape)
    return ops.cast_to(gradient, type_.dtype)


def describe(
    state: State,
    trace: RuleTrace,
    backward: Backward,
    outputs: Sequence[Tensor],
    results: Sequence[Value],
    sources: Sequence[Value],
) -> tuple[tuple[Value, ...], CustomGradientDescriptor]:
    """The inputs and descriptor of the op."""
    own = {id(tensor): i for i, tensor in enumerate(outputs)}
    inputs = [*results, *(sources[i] for i in trace.reached)]
    end = len(inputs) + sum(id(tensor) not in own for tensor in trace.reads)
    reads = []
    for tensor in trace.reads:
        reads.append(end + own[id(tensor)] if id(tensor) in own else len(inputs))
        if id(tensor) not in own:
            inputs.append(state.traced(tensor).alias.read())
    descriptor = CustomGradientDescriptor(len(results), len(trace.reached), tuple(reads), backward)
    return tuple(inputs), descriptor


def require_unwritten(
    state: State, name: str, outputs: Sequence[Value], read: list[Tensor]
) -> None:
    """Eager mode would run the rule later, on whatever the tensors hold by then."""
    state.require_until_backward(
        outputs,
        f"a tensor that the backward of {name} reads is modified in place before that runs",
        [state.traced(tensor).alias.memory for tensor in read],
    )


def record_function(
    recorder: ProgramRecorder,
    name: str,
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    kept: Sequence[Tensor],
    rule: Rule,
) -> None:
    state = recorder.state
    with state.operation(name):
        trace = RuleTrace(recorder, name, rule, outputs, inputs, kept)
        try:
            backward = trace.later() if name in _being_traced.get() else trace.now()
        except CaptureError:
            raise
        except Exception as error:
            backward = trace.failing(error)
    with state.operation(name):
        aliases = [state.traced(tensor).alias for tensor in outputs]
        results = [alias.read() for alias in aliases]
        sources = [state.traced(tensor).alias.read() for tensor in inputs]
        operands, descriptor = describe(state, trace, backward, outputs, results, sources)
        values = ir.emit(operands, descriptor, [value.type for value in results])
        for alias, value in zip(aliases, values, strict=True):
            value.requires_grad = True
            alias.set_history(value, value)
        others = [x for x in trace.reads if not any(x is output for output in outputs)]
        require_unwritten(state, name, values, others)
