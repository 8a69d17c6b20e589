"""Restates `grad` ops by row-wise values' partial derivatives, which are not yet computed.

Where row i of y depends on point i alone, column j of grad(y, points, c) is the sum over each row
of c * dy/dx_j. Sums of partials of one value are merged into one operator on the way.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from proa import ir
from proa.ir import OPS, BaseDescriptor, Block, OpDesc, Program, TensorType, Value, ops
from proa.rules.dtypes import DType
from proa.transforms._fitting import as_tensor, broadcast_to, reshaped
from proa.transforms._folding import finite_number
from proa.transforms._forward._operators import (
    Operator,
    PartialDescriptor,
    collected,
    composed,
    single,
    stays_in_range,
)
from proa.transforms._forward._reductions import RESTATEMENTS
from proa.transforms._forward._rows import Rows, column_shape
from proa.transforms._reverse import GradInputs, pull_back
from proa.transforms._rewriter import Rewriter, computation_key, emit_parts
from proa.transforms._tape import ancestors

_MAX_BASES = 8


class _Sum(NamedTuple):
    """Operators applied to values, up to a reshape, plus whatever else was added to them."""

    terms: dict[Value, Operator]
    rest: Value | None = None


class Lifter(Rewriter):
    """Lifts the `chosen` grad ops, or says in `obstacles` why one has to stay.

    No `grad` may have a target that depends on the chosen ones' targets. That is what allows
    merging and bypassing the values that do.
    """

    def __init__(
        self, old: Program, chosen: Collection[OpDesc], columns: Mapping[Value, int]
    ) -> None:
        super().__init__(old)
        self.rows = Rows()
        self.scalars: list[Value] = []
        self.obstacles: dict[OpDesc, str] = {}
        self.parts: dict[OpDesc, list[OpDesc]] = {}  # what each differentiated op has become
        self._chosen = chosen
        self._points = {t: columns[t] for op in chosen for t in GradInputs.of(op).targets}
        differentiated = [value for op in chosen for value in GradInputs.of(op).values]
        self._differentiated = ancestors(differentiated, differentiably=True)
        self._all_targets = {
            target for op in old.ops if op.type == "grad" for target in GradInputs.of(op).targets
        }
        self._is_tracking = False
        self._opaque: set[Value] = set()  # targets, which must not be looked through
        self._after_points: set[Value | None] = set()
        self._known: dict[object, tuple[Value, ...]] = {}
        self._scalar_numbers: dict[tuple[Value, DType, bool], int] = {}
        self._sums: dict[Value, _Sum] = {}
        self._columns: dict[Value, list[Value]] = {}
        self._note_targets([*old.inputs, *old.constants])

    def _note_targets(self, values: Sequence[Value]) -> None:
        for old in values:
            if old in self._all_targets:
                self._opaque.add(self.replacement(old))
            if old in self._points:
                self.rows.add_points(self.replacement(old), self._points[old])
                self._after_points.add(self.replacement(old))

    def rewrite(self, op: OpDesc, inputs: tuple[Value | None, ...]) -> Sequence[Value]:
        self._is_tracking = op in self._differentiated or op in self._chosen
        start = len(self.new.ops)
        lifted = self._lift(op) if op in self._chosen else None
        types = [value.type for value in op.outputs]
        results = lifted or self.add(inputs, op.descriptor, types, op.blocks)
        if self._is_tracking:
            self.parts[op] = self.new.ops[start:]
        self.replacements.update(zip(op.outputs, results, strict=True))
        self._note_targets(op.outputs)
        return results

    def add(
        self,
        inputs: tuple[Value | None, ...],
        descriptor: BaseDescriptor,
        types: Sequence[TensorType],
        blocks: tuple[Block, ...] = (),
    ) -> tuple[Value, ...]:
        outputs = super().add(inputs, descriptor, types, blocks)
        if self._after_points.isdisjoint(inputs):
            return outputs
        self._after_points.update(outputs)
        op = self.new.ops[-1]
        if op.type in ir.RUNTIME_OPS or op.type == "custom_gradient":
            return outputs
        is_varying = self._is_tracking and bool(self.rows.varying(op))
        is_derivative = op.type == "partial" or any(
            value in self._sums or value in self._columns for value in inputs
        )
        if op.type == "grad" or not (is_varying or is_derivative) or not ir.gradient_inputs(op):
            if is_varying:
                self.rows.add(op)
            return outputs
        key = computation_key(inputs, descriptor, types), self._is_tracking
        if key not in self._known:
            self._known[key] = self._restated(op, is_varying)
        return self._known[key]

    def _restated(self, op: OpDesc, is_varying: bool) -> tuple[Value, ...]:
        if is_varying and op.type in RESTATEMENTS and (results := RESTATEMENTS[op.type](op)):
            return results
        if op.type != "partial" and _needs_opening(op) and (is_varying or _is_view(op)):
            return emit_parts(op.inputs, op.descriptor, [output.type for output in op.outputs])
        if is_varying:
            self.rows.add(op)
        better = self._column_of(op) or self._merged(op)
        return op.outputs if better is None else (better,)

    def _lift(self, op: OpDesc) -> list[Value] | None:
        values, cotangents, targets = GradInputs.of(op, self.replacement)
        for value in values:
            for coordinate, dependence in self.rows.of.get(value, {}).items():
                is_asked = any(coordinate in self.rows.coordinates[t] for t in targets)
                if is_asked and dependence.obstacle:
                    self.obstacles[op] = dependence.obstacle
                    return None
        seeds = list(zip(values, cotangents, strict=True))
        return [self._gradient(seeds, target) for target in targets]

    def _gradient(self, seeds: list[tuple[Value, Value]], points: Value) -> Value:
        coordinates = self.rows.coordinates[points]
        type_ = TensorType(column_shape(points, len(coordinates)), points.dtype)
        columns = []
        for coordinate in coordinates:
            shares = [
                as_tensor(
                    reshaped(self._share(value, cotangent, coordinate), type_.shape), type_[1]
                )
                for value, cotangent in self._row_wise_seeds(seeds, coordinate).items()
            ]
            column = shares[0] if shares else ops.full(type_.shape, 0, type_.dtype)
            for share in shares[1:]:
                column = ops.add(column, share)
            columns.append(column)
        return self._joined(columns)

    def _joined(self, columns: list[Value]) -> Value:
        if len(columns) == 1:
            return columns[0]
        joined = ops.cat(columns, -1)
        self._columns[joined] = columns
        self._after_points.add(joined)
        return joined

    def _row_wise_seeds(
        self, seeds: list[tuple[Value, Value]], coordinate: int
    ) -> dict[Value, Value]:
        """Moves the cotangents back through sums over the batch, to the row-wise values."""

        def depends(value: Value) -> bool:
            return coordinate in self.rows.of.get(value, ())

        def is_row_wise(value: Value) -> bool:
            return self.rows.of[value][coordinate].place is not None

        tail: list[OpDesc] = []
        active: set[Value] = set()
        pending = [(value, False) for value, _ in seeds if depends(value)]
        while pending:
            value, is_finished = pending.pop()
            op = value.producer
            if is_finished and op is not None:
                tail.append(op)
            elif value not in active:
                active.add(value)
                if op is not None and not is_row_wise(value):
                    pending.append((value, True))
                    pending += [(v, False) for v in self.rows.varying(op).values() if depends(v)]
        reached = pull_back(self, tail, active, seeds)
        return {value: cotangent for value, cotangent in reached.items() if is_row_wise(value)}

    def _share(self, value: Value, cotangent: Value, coordinate: int) -> Value:
        """For each point, the sum of `cotangent` times the derivative of `value`."""
        place = self.rows.of[value][coordinate].place
        assert place is not None
        features = place.features(value.shape)

        def summed(terms: Value) -> Value:
            return ops.sum(terms, features, True) if features else terms

        scale = self._uniform(cotangent)
        if scale is None:
            share = summed(ops.mul(cotangent, self._derivative(value, coordinate)))
        else:
            share = self._derivative(summed(value), coordinate)
            share = share if self._number(scale) == 1 else ops.mul(share, reshaped(scale, ()))
        if place.before or place.after:
            rows = ops.product(share.shape)
            return ops.slice(reshaped(share, (rows,)), 0, place.before, rows - place.after)
        return share

    def _number(self, value: Value) -> float | None:
        return None if value in self._opaque else finite_number(value)

    def _uniform(self, value: Value) -> Value | None:
        """The one element that fills `value`, if there is one."""
        while value not in self._opaque and (op := value.producer) is not None:
            if op.type == "full":
                return ir.literal(op.descriptor.fill_value, value.dtype)
            if op.type not in ("expand", "reshape", "clone"):
                break
            value = op.operands[0]
        return value if all(size == 1 for size in value.shape) else None

    def _derivative(self, value: Value, coordinate: int) -> Value:
        known = self._sums.get(value)
        terms = known.terms if known and known.rest is None else {value: single()}
        step = single((coordinate,))
        return self._emit(_Sum({v: composed(o, step) for v, o in terms.items()}), value.type)

    def _emit(self, sum_: _Sum, type_: TensorType) -> Value:
        result = sum_.rest
        for base, operator in sum_.terms.items():
            scalars = sorted({number for term in operator for number in term.scalars})
            inputs = (base, *(self.scalars[number] for number in scalars))
            (partial,) = self.add(inputs, PartialDescriptor(operator), [base.type])
            partial = reshaped(partial, type_.shape)
            result = partial if result is None else ops.add(result, partial)
        assert result is not None
        return result

    def _column_of(self, op: OpDesc) -> Value | None:
        columns = self._columns.get(op.operands[0])
        if columns is None or op.type != "slice" or op.descriptor.dim != columns[0].ndim - 1:
            return None
        bounds = (op.descriptor.start, op.descriptor.end, op.descriptor.step)
        chosen = columns[slice(*bounds)] if ir.is_concrete(bounds) else []
        return self._joined(chosen) if chosen else None

    def _merged(self, op: OpDesc) -> Value | None:
        """Notes the op's result as a sum. Emits that instead, if operators on a value have met."""
        if op.type == "partial":
            self._sums[op.outputs[0]] = _Sum({op.operands[0]: op.descriptor.operator})
        elif op.type in ("add", "sub"):
            return self._added(op)
        for position, operand in enumerate(op.operands):
            if (known := self._sums.get(operand)) and (factor := self._factor(op, position)):
                terms = {base: composed(operator, factor) for base, operator in known.terms.items()}
                if not all(map(stays_in_range, terms.values())):
                    continue
                rest = known.rest
                if rest is not None:
                    inputs = list(op.inputs)
                    inputs[position] = broadcast_to(rest, operand.type)
                    (rest,) = self.add(tuple(inputs), op.descriptor, [op.outputs[0].type])
                self._sums[op.outputs[0]] = _Sum(terms, rest)
        return None

    def _factor(self, op: OpDesc, position: int) -> Operator | None:
        """What `op` multiplies that operand by, if that is all it does besides reshaping."""
        if op.type in ("reshape", "clone", "neg"):
            return single(factor=-1 if op.type == "neg" else 1)
        out, invert = op.outputs[0], op.type == "div" and position == 0
        if not (op.type == "mul" or invert) or op.operands[position].type != out.type:
            return None
        if (scale := self._uniform(op.operands[1 - position])) is None:
            return None
        if number := self._number(scale):
            return single(factor=Fraction(number) ** (-1 if invert else 1))
        if scale in self._after_points or scale.number is not None:
            return None
        return single(scalars=(self._scalar(scale, out.dtype, invert),))

    def _as_sum(self, value: Value, out: Value) -> _Sum:
        if value in self._sums and value.type == out.type:
            return self._sums[value]
        # As at the start of Python's `sum`.
        is_nothing = (fill := self._uniform(value)) is not None and self._number(fill) == 0
        return _Sum({}, None if is_nothing else value)

    def _scalar(self, value: Value, dtype: DType, invert: bool) -> int:
        key = (value, dtype, invert)
        if key not in self._scalar_numbers:
            scalar = reshaped(as_tensor(value, dtype), ())
            self._scalar_numbers[key] = len(self.scalars)
            self.scalars.append(ops.reciprocal(scalar) if invert else scalar)
        return self._scalar_numbers[key]

    def _added(self, op: OpDesc) -> Value | None:
        (out,), sign = op.outputs, -1 if op.type == "sub" else 1
        left, right = (self._as_sum(v, out) for v in op.operands)
        terms = dict(left.terms)
        for base, operator in right.terms.items():
            terms[base] = collected(terms.get(base, ()) + composed(operator, single(factor=sign)))
        if not 0 < len(terms) <= _MAX_BASES:
            return None
        rest = None if left.rest is None else as_tensor(left.rest, out.dtype)
        if right.rest is not None:
            other = as_tensor(right.rest, out.dtype)
            if rest is None:
                rest = other if sign == 1 else ops.neg(other)
            else:
                rest = OPS[op.type].make(rest, other)
        if left.terms.keys().isdisjoint(right.terms):
            self._sums[out] = _Sum(terms, rest)
            return None
        return self._emit(_Sum(terms, rest), out.type)


def _is_view(op: OpDesc) -> bool:
    return OPS[op.type].kind == "view"


def _needs_opening(op: OpDesc) -> bool:
    """Whether forward mode goes through the op's composite rather than the op."""
    info = OPS[op.type]
    if info.is_primitive or (info.kind == "elementwise" and info.gradient is not None):
        return False
    # An op that withholds the gradient from an input has a composite that does not.
    floats = [i for i, value in enumerate(op.inputs) if value and value.dtype.is_floating_point]
    return all(map(info.is_differentiable, floats))
