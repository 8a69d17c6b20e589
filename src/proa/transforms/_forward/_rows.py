"""Which values treat the rows of a batch of points independently."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple, TypeAlias

from proa.ir import OPS, OpDesc, Shape, Value, gradient_inputs
from proa.rules import dtypes
from proa.transforms._forward._places import AXIS_RULES, Place, long_axes, moved
from proa.transforms._forward._poles import has_pole, is_gate


class Dependence(NamedTuple):
    """How a value depends on one coordinate, which is one column of a batch of points."""

    # With None, the value is affine in values that have a place, as a sum over the batch is.
    place: Place | None = None
    obstacle: str | None = None  # why it is neither
    # Whether the derivative has zeros that reverse mode would never multiply by an infinity:
    has_gaps: bool = False  # in columns that the coordinate does not reach
    is_gated: bool = False  # where an op blocks the gradient, as relu does, in whole rows too


Dependences: TypeAlias = dict[int, Dependence]


def is_affine(op: OpDesc, positions: Collection[int]) -> bool:
    """Whether the derivatives by these inputs read neither them nor the outputs."""
    info = OPS.get(op.type)
    if info is None or info.gradient is None:
        return False
    varying = {*map(info.input_name, positions), *info.outputs}
    return all(varying.isdisjoint(info.gradient.saves[info.input_name(p)]) for p in positions)


def column_shape(points: Value, columns: int) -> Shape:
    """The shape of one coordinate. Several lie along the last axis."""
    return points.shape if columns == 1 else (*points.shape[:-1], 1)


class Rows:
    """The dependences of a program's values, worked out as its ops are added."""

    def __init__(self) -> None:
        self.of: dict[Value, Dependences] = {}
        self.coordinates: dict[Value, range] = {}  # of each batch of points
        self._count = 0

    def add_points(self, points: Value, columns: int) -> None:
        self.coordinates[points] = range(self._count, self._count + columns)
        self._count += columns
        dependence = Dependence(Place(long_axes(column_shape(points, columns))), None, columns > 1)
        self.of[points] = dict.fromkeys(self.coordinates[points], dependence)

    def varying(self, op: OpDesc) -> dict[int, Value]:
        """The inputs through which `op` depends on points, by position."""
        if self.of.keys().isdisjoint(op.operands):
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
        if op.type != "slice":
            return None
        (points,), cut = op.operands, op.descriptor
        if len(self.coordinates.get(points, ())) < 2 or cut.dim != points.ndim - 1:
            return None
        if not all(isinstance(bound, int) for bound in (cut.start, cut.end, cut.step)):
            return None
        chosen = self.coordinates[points][cut.start : cut.end : cut.step]
        return {c: self.of[points][c]._replace(has_gaps=len(chosen) > 1) for c in chosen}


def _through(op: OpDesc, inputs: dict[int, Dependence]) -> Dependence:
    def refused(why: str) -> Dependence:
        return Dependence(obstacle=f"{op.type} {why}" + (f" ({op.source})" if op.source else ""))

    if blocked := [dependence for dependence in inputs.values() if dependence.obstacle]:
        return blocked[0]
    if op.type not in AXIS_RULES:
        return refused("has no forward rule")
    if op.outputs[0].dtype not in (dtypes.float32, dtypes.float64):
        return refused(f"gives {op.outputs[0].dtype.name}")
    places = {
        found.place and moved(op, position, found.place) for position, found in inputs.items()
    }
    if None in places or len(places) > 1:
        return Dependence() if is_affine(op, inputs) else refused("mixes the rows")

    has_gaps = any(dependence.has_gaps for dependence in inputs.values())
    is_gated = any(dependence.is_gated for dependence in inputs.values())
    if op.type in OPS and OPS[op.type].kind == "elementwise":
        if (has_gaps or is_gated) and has_pole(op, inputs):
            return refused("may have an infinite slope where its operand's is zero")
        is_gated = is_gated or is_gate(op, inputs)
    elif op.type in ("matmul", "sum"):
        has_gaps = has_gaps and not all(_reads_whole_rows(op, *case) for case in inputs.items())
    elif op.type in ("slice", "gather") or (op.type == "slice_scatter" and 0 in inputs):
        # What is kept may be nothing but gaps, which no sum would fill.
        is_gated = is_gated or has_gaps or len(inputs) < len(gradient_inputs(op))
    elif op.type in ("cat", "slice_scatter", "scatter_add"):
        has_gaps = has_gaps or len(inputs) < len(op.inputs)
    return Dependence(places.pop(), None, has_gaps, is_gated)


def _reads_whole_rows(op: OpDesc, position: int, dependence: Dependence) -> bool:
    """Whether each element of a sum or matrix product takes in all features of that input."""
    assert dependence.place is not None
    features = dependence.place.features(op.operands[position].shape)
    return all(AXIS_RULES[op.type](op, position, axis) is None for axis in features)
