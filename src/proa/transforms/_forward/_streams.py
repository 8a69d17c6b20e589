"""Computes the `partial` ops of a lifted program, forwards.

Going backwards, each value learns which operators its users ask of it and settles on a few streams
that give them all. Going forwards, each op's streams are emitted after it. A stream has any shape
that broadcasts to its value's, and one that is the same for every point has a single row.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from proa import ir
from proa.ir import OPS, BaseDescriptor, Block, OpDesc, Program, TensorType, Value, ops
from proa.transforms._fitting import broadcast_to, padded, reshaped
from proa.transforms._forward._operators import (
    Index,
    Operator,
    Term,
    basis_for,
    composed,
    restricted,
    single,
    split_terms,
)
from proa.transforms._forward._places import Place, changes_rows
from proa.transforms._forward._polynomials import (
    Monomial,
    Polynomial,
    Ring,
    common_factor,
    quotient,
    total,
)
from proa.transforms._forward._rows import Rows, is_affine
from proa.transforms._forward._slopes import Slopes
from proa.transforms._rewriter import Rewriter, computation_key

# The derivatives of a longer chain, multiplied out, would cost more than applying it in stages.
_MAX_MEMBERS = 12
_MAX_CURVES = 2
_POLYNOMIAL_OPS = ("add", "sub", "mul", "neg", "square")


class _Step(NamedTuple):
    """An op, or elementwise ops that are all functions of one root, differentiated as a whole."""

    roots: tuple[Value, ...]
    members: tuple[Value, ...]  # the last is the result
    is_affine: bool


class StreamPlan:
    """The streams that each value has, and the step that makes them."""

    def __init__(self, program: Program, rows: Rows) -> None:
        self.rows = rows
        self.steps: dict[Value, _Step] = {}
        self.streams: dict[Value, dict[Index, Operator]] = {}
        self._asked: dict[Value, set[Operator]] = defaultdict(set)
        varying = {op: rows.varying(op) for op in program.ops if op.outputs[0] in rows.of}
        self._users = Counter(value for inputs in varying.values() for value in {*inputs.values()})
        for op, inputs in varying.items():
            if inputs:
                self.steps[op.outputs[0]] = self._step(op, inputs)
        for op in reversed(program.ops):
            self._pass_on(op)

    def _step(self, op: OpDesc, inputs: dict[int, Value]) -> _Step:
        affine = is_affine(op, inputs)
        if not _is_elementwise(op):
            return _Step(tuple(inputs.values()), op.outputs, affine)
        operands = tuple(dict.fromkeys(inputs.values()))
        earlier = [self._chain(value) for value in operands]
        members = (*(member for step in earlier for member in step.members), *op.outputs)
        roots = {root for step in earlier for root in step.roots}
        curves = [
            member
            for member in members
            if (part := member.producer) is not None
            and part.type not in _POLYNOMIAL_OPS
            and not is_affine(part, self.rows.varying(part))
        ]
        if len(roots) > 1 or len(members) > _MAX_MEMBERS or len(curves) > _MAX_CURVES:
            return _Step(operands, op.outputs, affine)
        return _Step(tuple(roots), members, affine and all(step.is_affine for step in earlier))

    def _chain(self, value: Value) -> _Step:
        """The step that `value`'s one user may continue."""
        step, op = self.steps.get(value), value.producer
        if step and op and _is_elementwise(op) and len(step.roots) == self._users[value] == 1:
            return step
        return _Step((value,), (), True)

    def _ask(self, value: Value, operators: Iterable[Operator]) -> None:
        coordinates = self.rows.of.get(value, ())
        self._asked[value].update(filter(None, (restricted(o, coordinates) for o in operators)))

    def _pass_on(self, op: OpDesc) -> None:
        out = op.outputs[0]
        if op.type == "partial":
            own = op.descriptor.operator
            self._ask(op.operands[0], [own, *(composed(own, o) for o in self._asked[out])])
        elif self._asked.get(out) and out not in self.rows.coordinates:
            step = self.steps[out]
            streams = self.streams[out] = basis_for(frozenset(self._asked[out]), False)
            needed = streams if step.is_affine else self.factors(out)
            for root in step.roots:
                self._ask(root, needed.values())

    def factors(self, value: Value) -> dict[Index, Operator]:
        """The streams of its operands that a nonlinear step multiplies."""
        return basis_for(frozenset(self.streams[value].values()), True)


def _is_elementwise(op: OpDesc) -> bool:
    return op.type in OPS and OPS[op.type].kind == "elementwise"


class StreamEmitter(Rewriter):
    def __init__(self, old: Program, plan: StreamPlan, scalars: Sequence[Value]) -> None:
        # Streams use an operator's scalars before the place where the equation names them.
        early = set(ir.live_ops(old.ops, scalars)[0])
        ordered = sorted(old.ops, key=lambda op: op not in early)
        super().__init__(Program(old.inputs, ordered, old.outputs, old.constants, old.write_backs))
        self._plan = plan
        self._rows = plan.rows
        self._scalars = scalars
        self._streams: dict[tuple[Value, Operator], Value | None] = {}
        self._known: dict[object, tuple[Value, ...]] = {}

    def rewrite(self, op: OpDesc, inputs: tuple[Value | None, ...]) -> Sequence[Value]:
        out, types = op.outputs[0], [value.type for value in op.outputs]
        if op.type == "partial":
            stream = self._stream(op.operands[0], op.descriptor.operator)
            result = ops.zeros_like(out) if stream is None else broadcast_to(stream, out.type)
            # A value of its own, since `Slopes` tells a root from a constant by identity.
            return super().add((result,), ir.descriptors.CloneDescriptor(), types)
        results = super().add(inputs, op.descriptor, types, op.blocks)
        if out in self._plan.steps and not (op.type in OPS and OPS[op.type].gradient is None):
            self._known.setdefault(computation_key(inputs, op.descriptor, types), results)
        if out in self._plan.streams:
            self.replacements[out] = results[0]
            operators = list(self._plan.streams[out].values())
            emit = self._elementwise if _is_elementwise(op) else self._linear
            self._streams.update(
                zip([(out, o) for o in operators], emit(op, operators), strict=True)
            )
        return results

    def add(
        self,
        inputs: tuple[Value | None, ...],
        descriptor: BaseDescriptor,
        types: Sequence[TensorType],
        blocks: tuple[Block, ...] = (),
    ) -> tuple[Value, ...]:
        """New ops are shared, and the fused first-order kernels are taken apart."""
        key = computation_key(inputs, descriptor, types)
        if key not in self._known:
            info = OPS[descriptor.op_type]
            if info.gradient is None and not info.is_primitive:
                self._known[key] = ir.emit_composite(inputs, descriptor)
            else:
                self._known[key] = super().add(inputs, descriptor, types)
        return self._known[key]

    def _ring(self, value: Value) -> Ring:
        place = next((found.place for found in self._rows.of[value].values() if found.place), None)
        return Ring(value.dtype, lambda v: place is not None and _is_one_row(v, value.ndim, place))

    def _coefficient(self, ring: Ring, term: Term) -> list[int]:
        return [ring.variable(self.replacement(self._scalars[number])) for number in term.scalars]

    def _stream(self, value: Value, operator: Operator) -> Value | None:
        """`operator` applied to a value of the old program, or None if that is zero."""
        operator = restricted(operator, self._rows.of.get(value, ()))
        key = (value, operator)
        if operator and key not in self._streams:
            op = value.producer
            if value in self._rows.coordinates:
                self._streams[key] = self._seed(value, operator)
            elif op is not None and op.type == "partial":
                own = op.descriptor.operator
                self._streams[key] = self._stream(op.operands[0], composed(own, operator))
            else:
                self._streams[key] = self._added_up(value, operator)
        return self._streams.get(key)

    def _added_up(self, value: Value, operator: Operator) -> Value | None:
        ring, basis = self._ring(value), self._plan.streams[value]
        terms = [
            ([*self._coefficient(ring, term), ring.variable(stream)], float(term.factor))
            for term in operator
            if term.partial in basis and (stream := self._streams[value, basis[term.partial]])
        ]
        return ring.emit(total(terms))

    def _seed(self, points: Value, operator: Operator) -> Value | None:
        ring = self._ring(points)
        columns = [
            total(
                (self._coefficient(ring, term), float(term.factor))
                for term in operator
                if term.partial == (coordinate,)
            )
            for coordinate in self._rows.coordinates[points]
        ]
        if not any(columns):
            return None
        ones, cells = (1,) * points.ndim, []
        for is_used, run in itertools.groupby(columns, bool):
            if is_used:
                values = filter(None, map(ring.emit, run))
                cells += [broadcast_to(value, TensorType(ones, points.dtype)) for value in values]
            else:
                cells.append(ops.full((*ones[1:], len(list(run))), 0, points.dtype))
        return ops.cat(cells, -1) if len(cells) > 1 else cells[0]

    def _products(
        self, out: Value, operator: Operator
    ) -> list[tuple[Term, tuple[int, ...], list[Value]]]:
        """The chain rule's terms that are not zero: coefficient, roots, and a stream of each."""
        step = self._plan.steps[out]
        terms: Iterable[tuple[Term, list[tuple[int, Operator]]]]
        if step.is_affine:
            terms = [(single()[0], [(root, operator)]) for root in range(len(step.roots))]
        else:
            terms = split_terms(operator, len(step.roots), self._plan.factors(out))
        found = []
        for term, factors in terms:
            streams = [self._stream(step.roots[root], part) for root, part in factors]
            if all(streams):
                found.append((term, tuple([root for root, _ in factors]), [*filter(None, streams)]))
        return found

    def _elementwise(self, op: OpDesc, operators: list[Operator]) -> list[Value | None]:
        (out,) = op.outputs
        step, ring = self._plan.steps[out], self._ring(out)
        roots, members = ([*map(self.replacement, part)] for part in (step.roots, step.members))
        slopes = Slopes(ring, roots, members)
        products = [self._products(out, operator) for operator in operators]
        orders = sorted({by for terms in products for _, by, _ in terms})
        shared = _shared_slopes(ring, {by: slopes.derivative(by) for by in orders})
        return [
            ring.emit(
                total(
                    (
                        [*slope, *self._coefficient(ring, term), *map(ring.variable, streams)],
                        scale * float(term.factor),
                    )
                    for term, by, streams in terms
                    for slope, scale in shared[by].items()
                )
            )
            for terms in products
        ]

    def _linear(self, op: OpDesc, operators: list[Operator]) -> list[Value | None]:
        """An op that is linear in its varying inputs together, or in each of two."""
        (out,) = op.outputs
        step, ring = self._plan.steps[out], self._ring(out)
        positions = list(self._rows.varying(op))
        results = []
        for operator in operators:
            products = self._products(out, operator)
            if step.is_affine:
                streams = {positions[root]: stream for _, (root,), (stream,) in products}
                results.append(self._applied(op, streams) if streams else None)
                continue
            terms = []
            for term, by, factors in products:
                if len(set(by)) == len(by):
                    applied = self._applied(op, dict(zip(by, factors, strict=True)))
                    variables = [*self._coefficient(ring, term), ring.variable(applied)]
                    terms.append((variables, float(term.factor)))
            results.append(ring.emit(total(terms)))
        return results

    def _applied(self, op: OpDesc, streams: dict[int, Value]) -> Value:
        """`op` on `streams` in place of those inputs, and on zeros for what it adds to them."""
        info, (out,), operands = OPS[op.type], op.outputs, op.operands
        assert info.gradient is not None
        read = {name for p in streams for name in info.gradient.saves[info.input_name(p)]}
        kept = [p for p in range(len(operands)) if p not in streams and info.input_name(p) in read]
        shapes = self._one_row_shapes(op, streams, kept) or [v.shape for v in [*operands, out]]
        inputs = []
        for position, (operand, shape) in enumerate(zip(operands, shapes, strict=False)):
            if position in kept:
                inputs.append(self.replacement(operand))
            elif position in streams:
                inputs.append(broadcast_to(streams[position], TensorType(shape, operand.dtype)))
            else:
                inputs.append(ops.full(shape, 0, operand.dtype))
        if op.type == "matmul" and inputs[1].ndim == 2 and set(inputs[0].shape[:-1]) == {1}:
            # One row's product is next to no work, and in this form it fuses with its neighbours.
            (*ones, inner), outer = inputs[0].shape, inputs[1].shape[1]
            terms = ops.mul(reshaped(inputs[0], (inner, 1)), inputs[1])
            return reshaped(ops.sum(terms, (0,), True), (*ones, outer))
        if op.type == "reattach":
            return inputs[1]
        if op.type in ("reshape", "expand"):
            view: Value = info.make(inputs[0], shapes[-1])
            return view
        return ir.make(inputs, op.descriptor)[0]

    def _one_row_shapes(
        self, op: OpDesc, streams: dict[int, Value], kept: list[int]
    ) -> list[ir.Shape] | None:
        """The shapes of `op`'s inputs and output for a single point, if that will do for all."""
        values = [*op.operands, op.outputs[0]]
        if not all(values[position].dtype.is_floating_point for position in kept):
            return None  # An index has a row for each point.
        coordinate, place = next(
            (c, found.place) for c, found in self._rows.of[values[-1]].items() if found.place
        )
        if changes_rows(op, place):
            return None
        shapes = []
        for position, value in enumerate(values):
            dependence = self._rows.of.get(value, {}).get(coordinate)
            if dependence is None and op.type == "matmul":
                if position in streams:
                    return None
                shapes.append(value.shape)
                continue
            own = place if dependence is None else dependence.place
            assert own is not None
            if position in streams and not _is_one_row(streams[position], value.ndim, own):
                return None
            shapes.append(own.one_row(value.shape))
        return shapes


def _is_one_row(value: Value, ndim: int, place: Place) -> bool:
    shape = padded(value.shape, ndim)
    return all(shape[axis] == 1 for axis in place.axes)


def _shared_slopes(
    ring: Ring, slopes: dict[tuple[int, ...], Polynomial]
) -> dict[tuple[int, ...], Polynomial]:
    """Computes each derivative once, apart from a factor that all have, like tanh's 1 - h * h."""
    monomials = [monomial for slope in slopes.values() for monomial in slope]
    common: Monomial = common_factor(monomials) if monomials else ()
    factor = ring.emit({common: 1}) if common else None
    prefix = () if factor is None else (ring.variable(factor),)
    shared = {}
    for by, slope in slopes.items():
        rest = {quotient(monomial, common): scale for monomial, scale in slope.items()}
        if any(rest) and (value := ring.emit(rest)):
            rest = {(ring.variable(value),): 1}
        shared[by] = {prefix + monomial: scale for monomial, scale in rest.items()}
    return shared
