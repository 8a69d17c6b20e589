"""What all the hooks of one capture share."""

from __future__ import annotations

import enum
import traceback
from collections.abc import Callable, Hashable
from types import FunctionType, MethodType
from typing import Any, NoReturn

from proa import _C_ops
from proa._C import Tensor
from proa._capture.source import CaptureError, user_line
from proa._frames import is_library_frame
from proa.autograd._recorder import active
from proa.ir import Program, SourceLine
from proa.jit._conversion import is_converted
from proa.jit._guards import Guards
from proa.jit._journal import Journal
from proa.jit._numbers import Numbers
from proa.jit._policy import CONTAINERS
from proa.jit._recorder import CapturingRecorder, TracingRecorder
from proa.rules.dtypes import int64

FAILED_CHECK = " (checked by the program)"


class Mode(enum.Enum):
    """What becomes of code that cannot be captured."""

    PARTIAL = enum.auto()  # it runs lazily
    FULLGRAPH = enum.auto()  # an error, but a function without source is traced
    SCRIPT = enum.auto()  # an error
    TRACE = enum.auto()  # it runs during the capture, and never again


class Lessons:
    """What a function's captures have taught, for those to come."""

    def __init__(self) -> None:
        self.numbers: dict[int, Any] = {}
        self.unrolled: set[Hashable] = set()  # loops whose bodies need a Python counter
        self.piled: set[Hashable] = set()  # where the lists start whose length a tensor decides
        self.need_values: set[Hashable] = set()  # functions that take no tensor for a number
        self.arrays: dict[int, set[int]] = {}  # by path, the hashes of the contents so far
        self.readings: list[Tensor] = []  # the values that a trace's example gave to Python


class NeedsPython(CaptureError):
    """The user asked for a function to stay Python, so running it lazily is no surprise."""


def blame(cause: str, error: Exception) -> CaptureError:
    """An error that names the user's line at which `error` was raised."""
    lines = [
        SourceLine(frame.f_code.co_filename, line, frame.f_code.co_name)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not is_library_frame(frame)
    ]
    return CaptureError.at(cause, lines[-1] if lines else None)


class Session:
    expose: Callable[[Any], Any]  # `Places.exposed`

    def __init__(self, mode: Mode, lessons: Lessons) -> None:
        self.recorder: TracingRecorder | CapturingRecorder
        if mode is Mode.TRACE:
            self.recorder = TracingRecorder(Program())
            self.recorder.readings = lessons.readings
        else:
            self.recorder = CapturingRecorder(Program())
            self.recorder.is_scripting = mode is Mode.SCRIPT
            self.recorder.stored_scalar = self._stored_scalar
        self.state = self.recorder.state
        self.state.keeps_absent_grads = True
        self.state.may_communicate = mode is not Mode.TRACE
        self.mode, self.lessons = mode, lessons
        self.guards = Guards()
        self.journal = Journal(self.guards)
        self.numbers = Numbers(self.guards, self.state, lessons.numbers)
        self.is_open = True
        self.may_catch = False  # whether the user's code could catch a kernel's error
        self.has_learnt = False  # so that another attempt may succeed
        self.checks: Tensor | int = 0  # depends on every check, so that none is dropped
        self.collectors: dict[int, Hashable] = {}  # where each list starts that only collects
        self.copied: dict[int, object] = {}  # containers that a branch or loop passed on as copies
        self._made: dict[int, tuple[object, object | None]] = {}

    @property
    def block(self) -> object | None:
        """The branch or loop body that is being traced, if a tensor decides whether it runs."""
        state = getattr(active(), "state", self.state)  # `vmap` has a recorder of its own
        return state.builder.journal or self.state.builder.journal

    def require(self, condition: Tensor, failure: str) -> None:
        """Makes the program fail, before it has any effect, where `condition` is false."""
        failure += f" at {where}" if (where := user_line()) else ""
        checks = self.checks if isinstance(self.checks, Tensor) else _C_ops.full((), 0, int64)
        self.checks = _C_ops.checked(checks, condition, f"{failure}{FAILED_CHECK}")

    def number_like(self, tensor: Tensor) -> Tensor:
        """The value of a 0-d tensor, where eager mode would have a Python number."""
        number = _C_ops.clone(tensor)
        number._symbol.recorder.state.numbers.add(number._symbol.alias.origin)
        return number

    def _stored_scalar(self, read: Callable[[], Any]) -> Tensor | None:
        if not self.journal.feeds(read):
            return None
        value = self.numbers.as_operand(read())
        if isinstance(value, Tensor):
            return value
        with self.state.operation("scalar"):
            return self.state.number(lambda: value)

    def is_made(self, value: object) -> bool:
        return id(value) in self._made

    def refuse(self, cause: str, kind: type[CaptureError] = CaptureError) -> NoReturn:
        """The first refusal stands, even if the code catches it."""
        self.state.refusal = self.state.refusal or kind.at(cause)
        raise self.state.refusal

    def note_made(self, value: Any, block: object = None) -> Any:
        self._made[id(value)] = value, block or self.block
        return value

    def is_outside(self, value: object) -> bool:
        """Whether an object may be older than the call. Containers only come in by reads."""
        if not self.is_open or id(value) in self._made:
            return False
        if isinstance(value, Tensor):
            return value._symbol is None
        if isinstance(value, FunctionType):
            return not is_converted(value.__code__)
        return self.guards.knows(value) or not isinstance(value, (*CONTAINERS, tuple, MethodType))

    def may_change(self, value: object) -> bool:
        _, block = self._made.get(id(value), (None, None))
        return (block is self.block and id(value) not in self.copied) or not self.is_open

    def check_change(self, value: object) -> None:
        """A program chooses between tensors, and not between changes to Python's objects."""
        if not self.may_change(value):
            self.refuse(
                f"a tensor decides whether this {type(value).__name__} is changed, or which one is;"
                " in such a branch or loop, assign variables or write into tensors instead"
            )
