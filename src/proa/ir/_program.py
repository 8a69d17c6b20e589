"""Programs: typed SSA without mutation. Passes build new programs and leave the old ones whole."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from proa.ir._sizes import Shape, SymbolicSize
from proa.rules import dtypes
from proa.rules.dtypes import DType

if TYPE_CHECKING:
    from proa._C import Tensor

Number: TypeAlias = bool | int | float | SymbolicSize

_NUMBER_DTYPES: dict[type, DType] = {bool: dtypes.bool_, float: dtypes.float64}


class TensorType(NamedTuple):
    shape: Shape
    dtype: DType


class SourceLine(NamedTuple):
    """Where the user's code asked for an op."""

    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}, in {self.function}"


class Value:
    """A tensor in a program: an input, a constant, an op's output or a literal number.

    A `weak` value is a Python number, literal or fed, and promotes as one. A literal has a `number`
    and is defined everywhere. Values compare by identity.
    """

    __slots__ = ("dtype", "name", "number", "producer", "requires_grad", "shape", "weak")

    def __init__(
        self,
        shape: Shape,
        dtype: DType,
        *,
        name: str | None = None,
        weak: bool = False,
        requires_grad: bool = False,
    ) -> None:
        self.shape = shape
        self.dtype = dtype
        self.name = name
        self.weak = weak
        self.requires_grad = requires_grad
        self.number: Number | None = None
        self.producer: OpDesc | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def type(self) -> TensorType:
        return TensorType(self.shape, self.dtype)

    def __repr__(self) -> str:
        return f"{self.dtype.name}[{', '.join(map(str, self.shape))}]"


def literal(number: Number, dtype: DType | None = None) -> Value:
    """A number as an operand: weak, unless it is given a dtype."""
    natural = _NUMBER_DTYPES.get(type(number), dtypes.int64)
    value = Value((), dtype or natural, weak=dtype is None)
    value.number = number
    return value


@dataclass(eq=False, slots=True, repr=False)
class OpDesc:
    """One op. `inputs` are its rule's tensor arguments in order, with None for an absent one."""

    type: str
    inputs: tuple[Value | None, ...]
    outputs: tuple[Value, ...]
    descriptor: Any  # the BaseDescriptor subclass of `type`
    source: SourceLine | None = None
    blocks: tuple[Block, ...] = ()

    @property
    def operands(self) -> list[Value]:
        """The inputs that are present."""
        return [value for value in self.inputs if value is not None]

    def __repr__(self) -> str:
        return f"<{self.type}{self.inputs} -> {self.outputs}>"


@dataclass(eq=False, repr=False)
class Block:
    inputs: list[Value] = field(default_factory=list)
    ops: list[OpDesc] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)

    def walk(self) -> Iterator[OpDesc]:
        """Every op, those of nested blocks too."""
        for op in self.ops:
            yield op
            for block in op.blocks:
                yield from block.walk()


@dataclass(eq=False, repr=False)
class Program(Block):
    """A block with constants and effects.

    `write_backs` maps an input to the value that the caller's tensor holds after a run. Every op
    reads the inputs as they were before the run. `defaults` gives the tensor of an input that the
    caller need not feed, such as a parameter that was captured.
    """

    constants: dict[Value, Tensor] = field(default_factory=dict)
    write_backs: dict[Value, Value] = field(default_factory=dict)
    defaults: dict[Value, Callable[[], Tensor]] = field(default_factory=dict)

    def runnable(self) -> Program:
        """What the runtime loads. A program that is still being built has to choose its outputs."""
        return self

    @property
    def results(self) -> list[Value]:
        """All that a run must compute: the outputs, then the written-back values."""
        return [*self.outputs, *self.write_backs.values()]

    def __repr__(self) -> str:
        from proa.ir._printer import format_program

        return format_program(self)
