"""The program being recorded, and how tensors map to its values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from proa import _C, ir
from proa._C import Tensor
from proa._capture.aliases import Alias, Memory
from proa._capture.histories import Junction
from proa._capture.journal import Journal
from proa._capture.overlap import propagate, span_of
from proa._capture.sizes import unwrapped
from proa._capture.source import CaptureError, user_line
from proa._capture.tensors import Condition, External, Remainder, Slots, Traced
from proa._errors import DTypeError, ShapeError
from proa._placement import HOST, devices, on_device
from proa.autograd._recorder import Recorder, recording
from proa.ir import BaseDescriptor, Block, Program, SourceLine, TensorType, Value, ops
from proa.ir._collector import collector_paused
from proa.rules.dtypes import float64, int64
from proa.transforms import Rehearsal

_ARGUMENT_ERRORS = (ShapeError, DTypeError, ValueError, TypeError, IndexError)


class _FlaggingBuilder(ir.Builder):
    """Marks the values that require grad, as eager mode marks tensors."""

    journal: Journal | None = None  # of the block that is being traced

    def add(
        self,
        inputs: tuple[Value | None, ...],
        descriptor: BaseDescriptor,
        types: Sequence[TensorType],
        blocks: tuple[Block, ...] = (),
    ) -> tuple[Value, ...]:
        outputs = super().add(inputs, descriptor, types, blocks)
        op = self.block.ops[-1]
        if any(value.requires_grad for i in ir.gradient_inputs(op) if (value := inputs[i])):
            for output in outputs:
                output.requires_grad = output.dtype.is_floating_point
        return outputs


class State:
    def __init__(self, recorder: Recorder, program: Program, outer: Recorder | None) -> None:
        self.recorder = recorder
        self.outer = outer
        self.program = program
        self.builder = _FlaggingBuilder(program)
        self.rehearsal = Rehearsal()
        # Whoever watches the Python that is recorded can spare the work that runs none of it.
        self.unwatched: Callable[[], AbstractContextManager[None]] = nullcontext
        self.slots = Slots()
        self.input_slots: dict[Value, int] = {}
        self.externals: dict[int, Traced] = {}  # by the real tensor's id
        self.leaves: dict[Value, Traced] = {}
        self.outside_origins: list[Value] = []  # inputs that require grad, and have no slot
        # (a, b) of slots: an inner gradient by b is whole only while a's history does not reach b.
        self.unrelated: dict[tuple[int, int], SourceLine | None] = {}
        self.remainders: list[Remainder] = []
        self.numbers: set[Value] = set()  # computed values that stand for Python numbers
        # Of each integer tensor that was used as a size, or as a bound in a dim of some size.
        self.sizes: dict[Value | tuple[Value, ir.Size], ir.Size] = {}
        self.junctions: dict[Value, Junction] = {}  # by each result of a `cond` or `while`
        self.sealed: list[Value] = []  # inputs whose histories no gradient in here can follow
        self.hooked: dict[Value, Value] = {}  # a value: the one whose gradient its hook gives
        self.retained: list[Traced] = []
        self.conditions: list[Condition] = []
        # Gives what to call in place of a function of the user's, so that its reads are guarded.
        self.guarded: Callable[[Callable[..., Any]], Callable[..., Any]] = lambda function: function
        # Set where no guard stands before a run: a tensor's `grad` and hooks may be anything then.
        self.is_unguarded = False
        self.keeps_absent_grads = (
            False  # or else a `grad` that is None on some paths is zeros there
        )
        self.starts: dict[Value, Value] = {}  # what each value that a loop carries begins as
        # It runs the whole program, whichever of its tensors are on the host.
        self.device = outer.device if outer else HOST
        self.may_communicate = False
        self.token: Tensor | None = None  # puts the collectives in order, once there are any
        self.is_closed = False
        self.refusal: CaptureError | None = None
        self._read_only: set[int] = set()

    @contextmanager
    def operation(self, name: str) -> Iterator[None]:
        """Ops emitted inside belong to the user's current line, and errors name the operation."""
        if self.is_closed:
            raise RuntimeError(
                f"{name}: the tensor was kept from inside a function while compile or vmap traced"
                " it, and has no values; return it from the function instead"
            )
        self.builder.source = user_line()
        try:
            self.note_device(_C.chosen_device())
            with recording(self.outer), self.builder:
                yield
        except CaptureError as error:
            self.refusal = error
            raise
        except _ARGUMENT_ERRORS as error:
            if type(error) in _ARGUMENT_ERRORS:
                error.args = (f"{name}: {error}",)
            raise

    def note_device(self, device: int | None) -> None:
        if device and self.device not in (HOST, device):
            names = f"{devices[self.device]} and {devices[device]}"
            raise CaptureError.at(f"one program cannot run on both {names}")
        self.device = device or self.device

    def dependencies(self, values: Sequence[Value], origins: Sequence[Value]) -> list[int]:
        """As `Rehearsal.dependencies`, which is most of the work of recording nested gradients."""
        with self.unwatched(), collector_paused():
            return self.rehearsal.dependencies(values, origins)

    def after_hooks(self, value: Value) -> Value:
        """The value whose gradient is that of `value` once its hooks have run."""
        while value in self.hooked:
            value = self.hooked[value]
        return value

    def require_until_backward(
        self,
        values: Sequence[Value],
        cause: str,
        unwritten: Sequence[Memory] = (),
        holds: Callable[[], bool] = lambda: True,
    ) -> None:
        error = CaptureError.at(cause, self.builder.source)
        self.conditions.append(Condition(values, {x: x.version for x in unwritten}, holds, error))

    def check_not_refused(self) -> None:
        """Code that caught a `CaptureError` went on along a path that eager mode would not take."""
        if self.refusal:
            raise self.refusal

    def traced(self, tensor: Tensor) -> Traced:
        traced: Traced | None = tensor._symbol
        if traced is None or (self.outer and traced.recorder is not self.recorder):
            return self._captured(tensor)
        if traced.recorder is not self.recorder:
            raise CaptureError.at(
                "a symbolic tensor of another program is used in this one; if it was kept from an"
                " earlier trace, in a cache say, make it before the function is first called"
            )
        if traced.owner and not traced.owner.is_open:
            raise CaptureError.at(
                "a tensor that was made inside a branch or a loop's body is used outside it; return"
                " it from there instead"
            )
        return traced

    def is_number(self, value: Value) -> bool:
        return value.weak or value in self.numbers

    def size(self, count: Value) -> ir.Size:
        """An integer tensor of one element as a size, which is the same each time."""
        if count not in self.sizes:
            if count.dtype.is_floating_point or not ir.may_equal(ops.product(count.shape), 1):
                raise TypeError(f"a size must be one integer, but is a {count} tensor")
            scalar = ops.reshape(count, ()) if count.shape else count
            self.sizes[count] = ir.size_from(ops.cast_to(scalar, int64))
        return self.sizes[count]

    def new_tensor(self, value: Value) -> Tensor:
        with self.builder:  # which tells the block that the tensor belongs to
            traced = Traced(self.recorder, Alias(value))
        if value.weak:  # a number that is fed to the whole program
            vars(traced)["owner"] = None
        return traced.as_tensor()

    def new_gradient(self, of: Traced, value: Value) -> Tensor:
        with on_device(of.device):
            return self.new_tensor(value)

    def constant(self, tensor: Tensor) -> Value:
        value = Value(tuple(tensor.shape), tensor.dtype)
        self.program.constants[value] = tensor
        return value

    def new_input(self, type_: TensorType, slot: int, name: str, weak: bool = False) -> Value:
        value = Value(*type_, name=name, weak=weak)
        self.program.inputs.append(value)
        self.input_slots[value] = slot
        return value

    def number(self, read: Callable[[], Any]) -> Tensor:
        slot = self.slots.add(None)
        self.slots.numbers[slot] = read
        type_ = TensorType((), float64)
        return self.new_tensor(self.new_input(type_, slot, f"number_{slot}", weak=True))

    def mark_read_only(self, tensor: Tensor) -> None:
        self._captured(tensor)
        self._read_only.add(id(tensor))

    def external(self, tensor: Tensor, slot: int, name: str) -> Traced:
        """Takes in the real tensor that `slot` holds now. One tensor may be in several slots."""
        if known := self.externals.get(id(tensor)):
            return known
        self.note_device(tensor._device)
        value = self.new_input(
            TensorType(tuple(map(unwrapped, tensor.shape)), tensor.dtype), slot, name
        )
        root = Alias(value, tensor._strides)
        span = (0, 0) if self.outer else span_of(tensor)
        external = External(tensor, slot, value, root, tensor.requires_grad, tensor.is_leaf, span)
        traced = Traced(self.recorder, root, tensor._base, external=external)
        # It was there all along, even if a block is the first to use it.
        root.owner = root.memory.owner = vars(traced)["owner"] = None
        if tensor.requires_grad:
            value.requires_grad = True
            external.origin = value
            if tensor.is_leaf:
                vars(traced)["leaf"] = value
                self.leaves[value] = traced
        root.memory.on_write = lambda with_history: self._note_write(external, with_history)
        self.externals[id(tensor)] = traced
        self.catch_up(len(self.externals) - 1)
        return traced

    def catch_up(self, known: int) -> None:
        """Shows the real tensors after the first `known` what has been written to their memory."""
        externals = self.real_tensors()
        for late in externals[known:]:
            for other in externals:
                if other.written and other is not late:
                    propagate(other, late, self.constant)

    def real_tensors(self) -> list[External]:
        return [traced.external for traced in self.externals.values() if traced.external]

    def defaults(self) -> dict[Value, Callable[[], Tensor]]:
        """How to find each input that is no argument, for a program that is run by itself."""
        finders = {value: self.slots.finder(slot) for value, slot in self.input_slots.items()}
        return {value: find for value, find in finders.items() if find}

    def _captured(self, tensor: Tensor) -> Traced:
        # A slot of its own even if it is also an argument: another call may pass a different one.
        slot = self.slots.of_captured(tensor)
        return self.external(tensor, slot, f"captured_{slot}")

    def _note_write(self, external: External, with_history: bool) -> None:
        if id(external.tensor) in self._read_only:
            raise CaptureError.at(
                "a tensor that was made from an array during capture is modified in place, which"
                " would carry over from one call to the next; modify a clone of it"
            )
        external.written = True
        external.written_with_history |= with_history
        for other in self.real_tensors():
            if other is not external:
                propagate(external, other, self.constant)
