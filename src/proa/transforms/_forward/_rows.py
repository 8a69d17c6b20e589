"""Which values treat the rows of a batch of points independently."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import NamedTuple, TypeAlias

from proa.ir import OPS, OpDesc, Value, gradient_inputs, ops
from proa.rules import dtypes
from proa.transforms._forward._poles import has_pole, is_gate


class Dependence(NamedTuple):
    """How a value depends on one coordinate, which is one column of a batch of points."""

    # Place i along this axis depends on point i alone. With None, the value is an affine function
    # of such values, as a sum over the batch is.
    axis: int | None = None
    obstacle: str | None = None  # why it is neither
    # Whether the derivative has zeros that reverse mode would never multiply by an infinity:
    has_gaps: bool = False  # in columns that the coordinate does not reach
    is_gated: bool = False  # where an op such as relu blocks the gradient


Dependences: TypeAlias = dict[int, Dependence]


def is_affine(op: OpDesc, positions: Collection[int]) -> bool:
    """Whether the derivatives by these inputs read neither them nor the outputs."""
    info = OPS.get(op.type)
    if info is None or info.gradient is None:
        return False
    varying = {*map(info.input_name, positions), *info.outputs}
    return all(varying.isdisjoint(info.gradient.saves[info.input_name(p)]) for p in positions)


def _broadcast_axis(op: OpDesc, position: int, axis: int) -> int | None:
    return axis + op.outputs[0].ndim - op.operands[position].ndim


def _axis_beside_dim(op: OpDesc, position: int, axis: int) -> int | None:
    return None if axis == op.descriptor.dim else axis


def _reduced_axis(op: OpDesc, position: int, axis: int) -> int | None:
    dims = op.descriptor.dim
    if axis in dims:
        return None
    return axis if op.descriptor.keepdim else axis - sum(d < axis for d in dims)


def _reshaped_axis(op: OpDesc, position: int, axis: int) -> int | None:
    def around(value: Value, d: int) -> tuple[object, ...]:
        return ops.product(value.shape[:d]), value.shape[d], ops.product(value.shape[d + 1 :])

    (out,), wanted = op.outputs, around(op.operands[0], axis)
    return next((d for d in range(out.ndim) if around(out, d) == wanted), None)


def _multiplied_axis(op: OpDesc, position: int, axis: int) -> int | None:
    own, other = op.operands[position].ndim, op.operands[1 - position].ndim
    contracted = max(own - 1 - position, 0)
    if axis == contracted:
        return None
    return axis + op.outputs[0].ndim - own + (other == 1 and axis < contracted)


# Where an input's axis ends up in the output, or None if the op mixes places along it.
_AXIS_RULES: dict[str, Callable[[OpDesc, int, int], int | None]] = {
    **{name: _broadcast_axis for name, info in OPS.items() if info.kind == "elementwise"},
    **dict.fromkeys(("partial", "clone", "reattach", "cast", "expand"), _broadcast_axis),
    **dict.fromkeys(("slice", "cat", "slice_scatter", "gather", "scatter_add"), _axis_beside_dim),
    "sum": _reduced_axis,
    "reshape": _reshaped_axis,
    "permute": lambda op, position, axis: op.descriptor.dims.index(axis),
    "matmul": _multiplied_axis,
}


class Rows:
    """The dependences of a program's values, worked out as its ops are added."""

    def __init__(self) -> None:
        self.of: dict[Value, Dependences] = {}
        self.coordinates: dict[Value, range] = {}  # of each batch of points
        self._count = 0

    def add_points(self, points: Value) -> None:
        columns = points.shape[1] if points.ndim == 2 else 1
        assert isinstance(columns, int)
        self.coordinates[points] = range(self._count, self._count + columns)
        self._count += columns
        dependence = Dependence(axis=0, has_gaps=columns > 1)
        self.of[points] = dict.fromkeys(self.coordinates[points], dependence)

    def varying(self, op: OpDesc) -> dict[int, Value]:
        """The inputs through which `op` depends on points, by position."""
        if self.of.keys().isdisjoint(op.inputs):
            return {}
        inputs = {position: op.inputs[position] for position in gradient_inputs(op)}
        return {p: value for p, value in inputs.items() if value is not None and value in self.of}

    def add(self, op: OpDesc) -> None:
        found = self._columns(op)
        if found is None:
            cases: dict[int, list[tuple[int, Dependence]]] = {}
            for position, value in self.varying(op).items():
                for coordinate, dependence in self.of[value].items():
                    cases.setdefault(coordinate, []).append((position, dependence))
            results = {case: _through(op, dict(case)) for case in set(map(tuple, cases.values()))}
            found = {coordinate: results[tuple(case)] for coordinate, case in cases.items()}
        if found:
            self.of.update((out, found) for out in op.outputs if out.dtype.is_floating_point)

    def _columns(self, op: OpDesc) -> Dependences | None:
        """A slice of the points' own columns does not depend on the others."""
        if op.type != "slice" or op.operands[0] not in self.coordinates or op.descriptor.dim != 1:
            return None
        cut = op.descriptor
        if not all(isinstance(bound, int) for bound in (cut.start, cut.end, cut.step)):
            return None
        chosen = self.coordinates[op.operands[0]][cut.start : cut.end : cut.step]
        return dict.fromkeys(chosen, Dependence(axis=0, has_gaps=len(chosen) > 1))


def _through(op: OpDesc, inputs: dict[int, Dependence]) -> Dependence:
    def refused(why: str) -> Dependence:
        return Dependence(obstacle=f"{op.type} {why}" + (f" ({op.source})" if op.source else ""))

    if blocked := [dependence for dependence in inputs.values() if dependence.obstacle]:
        return blocked[0]
    if op.type not in _AXIS_RULES:
        return refused("has no forward rule")
    if op.outputs[0].dtype not in (dtypes.float32, dtypes.float64):
        return refused(f"gives {op.outputs[0].dtype.name}")
    axes = {_output_axis(op, position, dependence.axis) for position, dependence in inputs.items()}
    if None in axes or len(axes) > 1:
        return Dependence() if is_affine(op, inputs) else refused("mixes the rows")

    has_gaps = any(dependence.has_gaps for dependence in inputs.values())
    is_gated = any(dependence.is_gated for dependence in inputs.values())
    if op.type in OPS and OPS[op.type].kind == "elementwise":
        if (has_gaps or is_gated) and has_pole(op, inputs):
            return refused("may have an infinite slope where its operand's is zero")
        is_gated = is_gated or is_gate(op, inputs)
    elif op.type in ("matmul", "sum"):
        spreads = op.type == "matmul" or bool(op.descriptor.dim)
        has_gaps = has_gaps and not (spreads and op.operands[min(inputs)].ndim <= 2)
    elif op.type in ("cat", "slice_scatter", "scatter_add"):
        has_gaps = has_gaps or len(inputs) < len(op.inputs)
    return Dependence(axes.pop(), None, has_gaps, is_gated)


def _output_axis(op: OpDesc, position: int, axis: int | None) -> int | None:
    moved = None if axis is None else _AXIS_RULES[op.type](op, position, axis)
    if axis is None or moved is None:
        return None
    return moved if op.outputs[0].shape[moved] == op.operands[position].shape[axis] else None
