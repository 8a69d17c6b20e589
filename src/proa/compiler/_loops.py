"""The loop IR: what kernels do, apart from any way of printing them.

A kernel is a hashable description without addresses. It is called with pointers, with integer
arguments and with a range of rows. A `Call` binds all three.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from proa.compiler._views import Buffer, View
from proa.ir import OpDesc
from proa.rules.dtypes import DType
from proa.rules.scalar import Instruction, ScalarProgram


class Argument(NamedTuple):
    """An integer that is given at run time."""

    position: int

    def __repr__(self) -> str:
        return f"${self.position}"


Size: TypeAlias = int | Argument


class Axis(NamedTuple):
    extent: Size
    reduced: bool = False


class Access(NamedTuple):
    """The element at `sum(index * stride)` past a pointer. Without one, that number itself."""

    pointer: int | None
    dtype: DType
    strides: tuple[Size, ...]


class Fold(NamedTuple):
    """A reduction. It starts from `identity`, and stores `finish` of the total at `access`."""

    access: int
    identity: Instruction
    combine: ScalarProgram
    finish: ScalarProgram


class Chunks(NamedTuple):
    """Row i is the i-th `length` indices of a reduced axis; its totals lie `i * stride` further."""

    length: Size
    stride: Size


@dataclass(frozen=True)
class Nest:
    """Loops around a body. The reduced axes come last.

    The body has the instructions of a `ScalarProgram`, `convert` from a float to an integer that
    holds it, and these; a 16-bit float is held as the int16 of its bits:

        argument    the int64 `Argument(immediate)`
        load        the element of access number `immediate`
        store(x)    writes that element
        fold(x)     gives x to fold number `immediate`

    The range of rows applies to `row_axis`, if there is one. `width` indices of `vector_axis`,
    which has at least so many, go at once. The last vector steps back to end with the axis, so no
    lane is ever outside it; lanes seen twice are stored twice and folded once.
    """

    axes: tuple[Axis, ...]
    accesses: tuple[Access, ...]
    body: tuple[Instruction, ...]
    folds: tuple[Fold, ...]
    vector_axis: int
    width: int
    row_axis: int | None
    chunks: Chunks | None = None

    def __hash__(self) -> int:
        return hash((self.axes, self.accesses, len(self.body), *self.body[-8:]))

    def __str__(self) -> str:
        lines = []
        for d, axis in enumerate(self.axes):
            notes = [f"by {self.width}"] * (d == self.vector_axis) + ["reduced"] * axis.reduced
            if d == self.row_axis:
                notes.append(f"rows in chunks of {self.chunks.length}" if self.chunks else "rows")
            lines.append(f"{'  ' * d}for i{d} < {axis.extent}: {', '.join(notes)}".rstrip())
        indent = "  " * len(self.axes)
        lines += [indent + self._describe(i, line) for i, line in enumerate(self.body)]
        return "\n".join(lines)

    def _describe(self, position: int, line: Instruction) -> str:
        args = [f"v{arg}" for arg in line.args]
        if line.op == "store":
            return f"{self._element(line.immediate)} = {args[0]}"
        if line.op == "fold":
            return f"fold {args[0]} into {self._element(self.folds[line.immediate].access)}"
        if line.op == "load":
            source = self._element(line.immediate)
        elif line.op == "argument":
            source = repr(Argument(line.immediate))
        elif line.op == "constant":
            source = repr(line.value)
        else:
            extra = [str(item) for item in (line.immediate, line.function) if item]
            source = f"{line.op}({', '.join(args + extra)})"
        return f"v{position}: {line.dtype.name} = {source}"

    def _element(self, index: int) -> str:
        pointer, _, strides = self.accesses[index]
        terms = " + ".join(f"{s} * i{d}" for d, s in enumerate(strides) if s != 0) or "0"
        return terms if pointer is None else f"p{pointer}[{terms}]"


@dataclass(frozen=True)
class Project:
    """`out[m, row] = sum(weight[k, m] * x[k, row] for k)` on a tile that has room for `rows` rows.

    The pointers are the weight, then x and out for each of `Argument(0)` streams. Rows are
    contiguous in both, and so is out as a whole.
    """

    dtype: DType
    rows: int
    inputs: int
    outputs: int
    input_stride: int
    weight_strides: tuple[int, int]


@dataclass(frozen=True)
class Accumulate:
    """`total[m, n] += sum(a[m, row] * b[n, row] for row)` over a tile's rows that are in range.

    The pointers are the contiguous float64 total, then a and b for each of `Argument(0)` streams.
    If `right` is None there is no b, and it counts as one feature that is always 1. The rows that
    are out of range are zeroed in a and b.
    """

    class Side(NamedTuple):
        features: int
        stride: int

    dtype: DType
    rows: int
    left: Side
    right: Side | None


@dataclass(frozen=True)
class Transpose:
    """Copies the rows that are in range from a matrix to a tile with room for `rows`, or back.

    The pointers are the matrix and the tile. The arguments are the number of features, which are
    adjacent in the matrix and at least `width`, and its row stride. `width` divides `rows`.
    """

    dtype: DType
    rows: int
    width: int
    inward: bool


Kernel: TypeAlias = Nest | Project | Accumulate | Transpose


@dataclass
class Call:
    """`tasks` tasks share the rows, each starting at a multiple of `row_multiple`."""

    kernel: Kernel
    pointers: list[View]
    arguments: list[int]
    rows: int = 1
    row_multiple: int = 1
    tasks: int = 1
    fallible: list[OpDesc] = field(default_factory=list)  # the ops that may report a fault
    # Pointers (stored, loaded) that may be the same: each element is loaded before it is stored,
    # and never after.
    may_coincide: frozenset[tuple[int, int]] = frozenset()

    def __str__(self) -> str:
        return f"{self.rows} rows, {self.tasks} tasks, arguments {self.arguments}\n{self.kernel}"


@dataclass
class TiledCall:
    """Makes `steps` on each tile of `tile_rows` rows in turn, with that tile's count of rows.

    A step's pointer may be into the task's scratch, or into its row of `totals`, which starts as
    zeros. Where it is in `moving`, its first axis is the rows, and it moves on with each tile.
    """

    steps: list[Call]
    rows: int
    tile_rows: int
    row_multiple: int
    tasks: int
    scratch: dict[Buffer, int]  # byte offsets
    scratch_bytes: int
    moving: set[View]
    totals: View

    def __str__(self) -> str:
        head = f"{self.rows} rows in tiles of {self.tile_rows}, {self.tasks} tasks"
        steps = "\n".join(str(step.kernel) for step in self.steps).replace("\n", "\n  ")
        return f"{head}, {self.scratch_bytes} bytes of scratch\n  {steps}"
