"""What a recorder knows of each tensor, and of the real ones that the recorded code touches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from proa import _C, _C_ops
from proa._C import Tensor
from proa._capture import journal
from proa._capture.aliases import Alias, Memory
from proa._capture.sizes import wrapped
from proa._capture.source import CaptureError
from proa._size import Size
from proa.autograd._recorder import Recorder
from proa.ir import SourceLine, Value
from proa.rules.dtypes import float64


@dataclass(eq=False)
class Traced:
    """The `_symbol` of a symbolic tensor, or the recorder's record of a real one."""

    recorder: Recorder
    alias: Alias
    base: Tensor | None = None
    leaf: Value | None = None  # the origin that it was given when it was made to require grad
    grad: Tensor | None = None
    external: External | None = None
    may_be_leaf: bool = False  # a result of control flow that is a leaf on some path
    may_be_number: bool = False  # one that is a Python number on some path
    exists: Tensor | None = None  # of a gradient that is None on some path: whether it is not
    owner: journal.Journal | None = field(default_factory=journal.current)

    def __setattr__(self, name: str, value: Any) -> None:
        if "owner" in vars(self):
            journal.changing(self)
        vars(self)[name] = value

    @property
    def shape(self) -> Size:
        return Size(map(wrapped, self.alias.type.shape))  # type: ignore[arg-type]

    def as_tensor(self) -> Tensor:
        shape, dtype = self.alias.type
        device = self.external.tensor._device if self.external else self.recorder.device
        tensor = _C.symbolic_tensor(self, len(shape), dtype, device)
        vars(self)["_device"] = tensor._device
        return tensor

    @property
    def device(self) -> int | None:
        """Where the code sees the tensor, whichever device runs the program."""
        return self.external.tensor._device if self.external else vars(self).get("_device")


@dataclass(eq=False)
class External:
    """A real tensor that the code uses. It is an input of the program, and found anew each run."""

    tensor: Tensor
    slot: int
    value: Value
    root: Alias
    required_grad: bool  # before the code ran, as is `was_leaf`
    was_leaf: bool
    span: tuple[int, int]  # the addresses of its memory
    origin: Value | None = None  # the input through which gradients leave the program
    written: bool = False
    written_with_history: bool = False
    grad_known: bool = False
    grad_assigned: bool = False
    hooks_matter: bool = False  # the program runs them, and so holds only while they stay the same


@dataclass
class Remainder:
    """The part of a `backward()` that lies before the program, and so runs eagerly after it."""

    gradients: list[tuple[External, Value]]  # of the inputs that have a history
    retain_graph: bool
    where: SourceLine | None


@dataclass
class Condition:
    """What must still be so when a gradient reaches `values`."""

    values: Sequence[Value]
    versions: dict[Memory, int]
    holds: Callable[[], bool]
    error: CaptureError

    def is_met(self) -> bool:
        return all(x.version == version for x, version in self.versions.items()) and self.holds()


@dataclass
class Slots:
    """Where each run finds its real tensors. The first slots are the arguments."""

    tensors: list[Tensor | None] = field(default_factory=list)
    captured: dict[int, int] = field(default_factory=dict)  # a tensor's id: its slot
    grads: dict[int, int] = field(default_factory=dict)  # slot: the slot whose `grad` it is
    numbers: dict[int, Callable[[], Any]] = field(default_factory=dict)
    totals: dict[int, Callable[[], Tensor]] = field(default_factory=dict)  # a `grad`, or zeros

    def add(self, tensor: Tensor | None) -> int:
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def of_captured(self, tensor: Tensor) -> int:
        if id(tensor) not in self.captured:
            self.captured[id(tensor)] = self.add(tensor)
        return self.captured[id(tensor)]

    def finder(self, slot: int) -> Callable[[], Any] | None:
        """None for a slot that depends on the arguments."""
        if read := self.numbers.get(slot):
            return lambda: _C_ops.full((), read(), float64)
        if slot in self.totals:
            return self.totals[slot]
        if slot in self.grads:
            owner = self.finder(self.grads[slot])
            return owner and (lambda: owner().grad)
        tensor = self.tensors[slot]
        return None if tensor is None else lambda: tensor
