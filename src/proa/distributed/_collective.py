"""A collective as a function from one tensor to another, which runs now or joins a program."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from proa import _C
from proa._C import Tensor
from proa._placement import HOST, moved
from proa.autograd import no_grad
from proa.distributed._channel import Channel, Steps, Work
from proa.distributed._groups import ProcessGroup

Deliver = Callable[[Tensor], object]


class _Activity(threading.local):
    """For finding out whether some code communicated, whether or not it was compiled."""

    count = 0
    latest: ProcessGroup | None = None


activity = _Activity()


@dataclass(frozen=True, eq=False, repr=False)
class Collective:
    title: str  # the ranks compare it, together with the tensor's type
    group: ProcessGroup
    transfer: Callable[[Channel, Tensor], Steps] | None  # None where the ranks only meet
    stacks: bool = False  # whether the result has a new first axis, of the ranks

    def result_shape(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return (self.group.size(), *shape) if self.stacks else shape

    def start(self, tensor: Tensor, deliver: Deliver | None = None) -> Work:
        """`deliver` gets the result as soon as there is one. In a program, that is at once."""
        if recorder := _C.recorder_for(tensor):
            work = Work(self.title, None)
            work._is_recorded = True
            work._result = recorder.record_collective(self, tensor)
            if deliver:
                with no_grad():
                    deliver(work._result)
            return work
        values, header = moved(_C.ops.detach(tensor), HOST).contiguous(), self.title
        if self.transfer:
            values.data_ptr()  # lazy work runs now, so that its errors come before any message
            header += f" of {values.dtype.name}{squeezed(values.shape)}"
        activity.count += 1
        activity.latest = self.group
        return self.group._start(header, self._steps(values, deliver))

    def __call__(self, tensor: Tensor) -> Tensor:
        return result_of(self.start(tensor))

    def _steps(self, values: Tensor, deliver: Deliver | None) -> Steps:
        if self.transfer:
            values = yield from self.transfer(self.group._channel, values)
        if deliver is None:
            return values
        deliver(values)
        return None

    def __repr__(self) -> str:
        return self.title


def result_of(work: Work) -> Tensor:
    """Of a collective that was started with nothing to deliver to."""
    work.wait()
    result: Tensor = work._result
    return result


def squeezed(shape: Sequence[int]) -> list[int]:
    """What must be equal of two shapes: a number on one rank may be a vector of one on another."""
    return [size for size in shape if size != 1] or [1]
