"""What the native loop can run. A workload on the host is a list of these steps."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Final, NamedTuple, TypeAlias

from proa import _C
from proa.ir import BaseDescriptor, OpDesc
from proa.rules.dtypes import DType

if TYPE_CHECKING:
    from proa.runtime._handles import HostTensorHandle


@dataclass(slots=True)
class KernelStep:
    """One op's kernel from the eager library."""

    parameters: BaseDescriptor  # canonical, as `infer` gives them
    promoted: DType
    inputs: Sequence[HostTensorHandle | None]
    outputs: Sequence[HostTensorHandle]

    @property
    def handles(self) -> Sequence[HostTensorHandle | None]:
        return (*self.inputs, *self.outputs)


CURVES = ("gelu", "gelu_tanh", "silu")


class Activation(NamedTuple):
    """A clamp, and then a curve."""

    low: float = -math.inf
    high: float = math.inf
    curve: int = 0  # counts from 1 along CURVES


@dataclass(slots=True)
class LayerStep:
    """activation(layer(input, weight) + bias + residual), on a weight that never changes."""

    handles: Sequence[HostTensorHandle | None]  # input, weight, bias, residual and output
    window: tuple[object, ...] | None  # a convolution's parameters, or None for a matrix product
    transposed: bool  # the convolution, or the product's weight
    weight_address: int
    packings: dict[object, _C.Tensor]  # the weight's packed forms, to which lowering may add one
    activation: Activation


@dataclass(slots=True)
class CopyStep:
    """Broadcasts and converts `source` into `target`."""

    source: HostTensorHandle
    target: HostTensorHandle

    @property
    def handles(self) -> Sequence[HostTensorHandle]:
        return (self.source, self.target)


class _Placeholder(Enum):
    TASK_INDEX = 0


TASK_INDEX: Final = _Placeholder.TASK_INDEX


@dataclass(slots=True)
class Launch:
    """Generated code, called once by each of `tasks` tasks on its share of `rows`:

        void kernel(void* const* buffers, const int64_t* sizes, int64_t begin, int64_t end,
                    void* scratch, int32_t* status)

    `buffers` point at the first elements of `handles`, and are aligned only to their dtypes. A
    handle that is neither an input nor an output of the workload is a temporary, which keeps its
    contents from the first step that names it to the last. Where `sizes` holds TASK_INDEX, each
    task sees its own index. Every task is called, even with an empty range, with 64-byte aligned,
    uninitialised scratch. Setting `*status` raises ZeroDivisionError (1) or IndexError (2).
    """

    address: int
    handles: Sequence[HostTensorHandle]
    sizes: Sequence[int | _Placeholder]
    rows: int
    tasks: int = 1  # from `task_count`
    row_multiple: int = 1  # every `begin` is a multiple of this
    scratch_bytes: int = 0  # for each task
    fallible: Sequence[OpDesc] = ()  # the ops that may set the status, for its message
    may_coincide: Collection[tuple[int, int]] = ()  # (written, read) handles, by position
    owner: object = None  # whatever keeps the code alive


Step: TypeAlias = KernelStep | LayerStep | CopyStep | Launch


def task_count(rows: int, grain: int) -> int:
    """How many tasks `rows` are worth when each should have at least `grain` of them.

    A plan is made anew when the number of threads changes, so buffers may be sized by the answer.
    """
    return max(1, min(_C.get_num_threads(), rows // max(grain, 1)))
