"""Prints a loop nest as an OpenCL kernel."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from proa.compiler._body import held_as, program_of
from proa.compiler._loops import Access, Argument, Fold, Size
from proa.compiler.opencl._grid import Grid, Spread
from proa.compiler.opencl._instructions import Code, Printer, Register, c_type
from proa.rules import dtypes
from proa.rules.dtypes import DType


class PrintedKernel(NamedTuple):
    """`source` defines nothing but the kernel, whose name no other has."""

    name: str
    source: str
    argument_sizes: tuple[int, ...]  # in bytes


class _Total(NamedTuple):
    """A running total. That of a sum of floats has the sum of its rounding errors beside it."""

    value: Register
    error: Register | None


@functools.lru_cache(4096)
def print_kernel(grid: Grid, arguments: int) -> PrintedKernel:
    printer = _KernelPrinter(grid)
    types = [dtypes.int64 if grid.wide else dtypes.int32] * arguments
    for line in grid.nest.body:
        if line.op == "argument":
            types[line.immediate] = max(line.dtype, dtypes.int32)
    text = f"({', '.join(printer.parameters(types))}) {printer.statements()}"
    name = f"loops_{hashlib.sha256(text.encode()).hexdigest()[:16]}"
    return PrintedKernel(name, f"kernel void {name}{text}", tuple([t.itemsize for t in types]))


def _size(size: Size) -> str:
    return f"a{size.position}" if isinstance(size, Argument) else str(size)


def _is_float_sum(fold: Fold) -> bool:
    dtype = fold.identity.dtype
    return dtype.is_floating_point and fold.combine == program_of("add", dtype)


class _KernelPrinter:
    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._nest = nest = grid.nest
        self._code = Code()
        self._vectors, self._scalars = Printer(self._code, nest.width), Printer(self._code, 1)
        self._index = "long" if grid.wide else "int"
        order = sorted(range(len(nest.axes)), key=lambda d: d == nest.vector_axis)
        self._kept = [d for d in order if not nest.axes[d].reduced]
        self._reduced = [d for d in order if nest.axes[d].reduced]
        self._indices: dict[int, str] = {}  # by axis
        self._seen = "0"  # how many lanes of the vector the one before it had too

    def parameters(self, types: Sequence[DType]) -> Iterator[str]:
        nest = self._nest
        written = {line.immediate for line in nest.body if line.op == "store"}
        written.update(fold.access for fold in nest.folds)
        for position, (pointer, dtype, _) in enumerate(nest.accesses):
            if pointer is not None:
                const = "const " * (position not in written)
                yield f"global {const}{c_type(held_as(dtype))} *restrict p{pointer}"
        yield from (f"{c_type(dtype)} a{position}" for position, dtype in enumerate(types))
        yield from (f"local {c_type(dtype)} *s{i}" for i, dtype in enumerate(self._grid.scratch))
        if any(line.op == "fault" for line in nest.body):
            yield "STATUS"

    def statements(self) -> Code:
        for pointer, offset in enumerate(self._grid.offsets):
            if offset != 0:
                self._code.line(f"p{pointer} += {_size(offset)};")
        if self._grid.spread is Spread.SERIAL:
            self._serial()
        elif self._grid.spread is Spread.POINTS:
            point = self._let("get_global_id(0)")
            with self._code.block(f"if ({point} < {self._count(self._kept)})"):
                self._locate(self._kept, point)
                self._body([])
        else:
            self._in_groups()
        return self._code

    def _serial(self) -> None:
        nest = self._nest
        with self._walk(self._kept, *self._range(self._kept, 0, self._grid.share)):
            if nest.chunks is None:
                self._body([])
                return
            totals = [self._start(fold) for fold in nest.folds]
            with self._walk(self._reduced, *self._range(self._reduced, 1, nest.chunks.length)):
                self._body(totals)
            for fold, total in zip(nest.folds, totals, strict=True):
                if nest.vector_axis in self._reduced:
                    self._finish(fold, self._across_lanes(fold, self._end(total)), self._scalars)
                else:
                    self._finish(fold, self._end(total), self._vectors)

    def _in_groups(self) -> None:
        """Each work-item folds its turns, and a tree in local memory joins those of one point."""
        code, nest, let = self._code, self._nest, self._let
        assert nest.chunks is not None and nest.width == 1
        item, size = let("get_local_id(0)"), let("get_local_size(0)")
        lanes = let(f"min({_size(self._grid.share)}, {size})")
        slots = let(f"{size} / {lanes}")
        if self._grid.spread is Spread.ROWS:
            lane, slot, pitch = let(f"{item} % {lanes}"), let(f"{item} / {lanes}"), "1"
        else:
            lane, slot, pitch = let(f"{item} / {slots}"), let(f"{item} % {slots}"), slots
        point = let(f"get_group_id(0) * {slots} + {slot}")
        inside = code.let("int", f"{point} < {self._count(self._kept)}")
        self._locate(self._kept, point)
        totals = [self._start(fold) for fold in nest.folds]
        begin, end = self._range(self._reduced, 1, nest.chunks.length)
        turn = let(f"{begin} + {lane}")
        with code.block(f"if ({inside}) for (; {turn} < {end}; {turn} += {lanes})"):
            self._locate(self._reduced, turn)
            self._body(totals)
        for i, total in enumerate(totals):
            code.line(f"s{i}[{item}] = {self._end(total).name};")
        with code.block(f"for (int half_ = {lanes} / 2; half_ > 0; half_ /= 2)"):
            code.line("barrier(CLK_LOCAL_MEM_FENCE);")
            with code.block(f"if ({lane} < half_)"):
                for i, fold in enumerate(nest.folds):
                    places = (item, f"{item} + half_ * {pitch}")
                    pair = [self._scalars.let(fold.identity.dtype, f"s{i}[{p}]") for p in places]
                    code.line(f"s{i}[{item}] = {self._scalars.program(fold.combine, *pair).name};")
        with code.block(f"if ({inside} && {lane} == 0)"):
            for i, fold in enumerate(nest.folds):
                self._finish(fold, Register(f"s{i}[{item}]", fold.identity.dtype), self._scalars)

    def _let(self, expression: str) -> str:
        return self._code.let(self._index, expression, "i")

    def _points(self, axis: int) -> str:
        """A vector that steps back is no point of its own, but goes with the one before it."""
        extent, width = _size(self._nest.axes[axis].extent), self._nest.width
        return f"({extent} / {width})" if axis == self._nest.vector_axis and width > 1 else extent

    def _count(self, axes: Sequence[int]) -> str:
        return f"({self._index})({' * '.join(map(self._points, axes)) or 1})"

    def _range(self, axes: Sequence[int], dimension: int, length: Size) -> tuple[str, str]:
        begin = self._let(f"get_global_id({dimension}) * {_size(length)}")
        return begin, self._let(f"min({begin} + {_size(length)}, {self._count(axes)})")

    def _locate(self, axes: Sequence[int], point: str) -> None:
        for axis in reversed(axes):
            index = point
            if axis != axes[0]:
                point = self._let(f"{index} / {self._points(axis)}")
                index = self._let(f"{index} - {point} * {self._points(axis)}")
            if axis == self._nest.vector_axis and self._nest.width > 1:
                index = self._let(f"{index} * {self._nest.width}")
            self._indices[axis] = index

    @contextmanager
    def _walk(self, axes: Sequence[int], point: str, end: str) -> Iterator[None]:
        """Loops over a range of points, and divides only once for each line of the last axis."""
        if not axes:
            yield
            return
        *outer, axis = axes
        code, width, length = self._code, self._nest.width, self._points(axis)
        with code.block(f"while ({point} < {end})" if outer else ""):
            step, stop = point, end
            if outer:
                line = self._let(f"{point} / {length}")
                self._locate(outer, line)
                step = self._let(f"{point} - {line} * {length}")
                stop = self._let(f"min({step} + {end} - {point}, {self._count([axis])})")
                code.line(f"{point} += {stop} - {step};")
            extent = _size(self._nest.axes[axis].extent)
            in_vectors = axis == self._nest.vector_axis and width > 1
            if in_vectors:
                stop = self._let(f"{stop} + ({stop} == {length} && {stop} * {width} < {extent})")
            with code.block(f"for (; {step} < {stop}; ++{step})"):
                self._indices[axis] = step
                if in_vectors:
                    last = f"({self._index}){extent} - {width}"
                    self._indices[axis] = self._let(f"min({step} * {width}, {last})")
                    self._seen = f"(int)({step} * {width} - {self._indices[axis]})"
                yield

    def _body(self, totals: Sequence[_Total]) -> None:
        nest, printer = self._nest, self._vectors
        values: list[Register] = []
        for line in nest.body:
            args = [values[arg] for arg in line.args]
            if line.op == "load":
                result = self._load(nest.accesses[line.immediate])
            elif line.op == "argument":
                number = f"({c_type(line.dtype)})a{line.immediate}"
                result = printer.from_memory(self._splat(number, line.dtype), line.dtype)
            elif line.op == "store":
                self._store(nest.accesses[line.immediate], result := args[0], printer)
            elif line.op == "fold":
                self._fold(nest.folds[line.immediate], totals[line.immediate], result := args[0])
            else:
                result = printer.instruction(line, args)
            values.append(result)

    def _splat(self, scalar: str, dtype: DType) -> str:
        return f"({c_type(dtype, self._nest.width)})({scalar})"

    def _position(self, access: Access) -> str:
        terms = [(self._indices[d], s) for d, s in enumerate(access.strides) if s != 0]
        return " + ".join(i if s == 1 else f"{i} * {_size(s)}" for i, s in terms) or "0"

    def _lanes(self, access: Access, position: str) -> list[str]:
        stride = _size(access.strides[self._nest.vector_axis])
        return [f"{position} + {lane} * {stride}" for lane in range(self._nest.width)]

    def _load(self, access: Access) -> Register:
        dtype, width = held_as(access.dtype), self._nest.width
        stride, position = access.strides[self._nest.vector_axis], self._position(access)
        element = "{}" if access.pointer is None else f"p{access.pointer}[{{}}]"
        if width == 1 or stride == 0:
            loaded = self._splat(element.format(position), dtype)
        elif stride == 1 and access.pointer is not None:
            loaded = f"vload{width}(0, p{access.pointer} + ({position}))"
        else:
            lanes = self._lanes(access, self._let(position))
            loaded = self._splat(", ".join(map(element.format, lanes)), dtype)
        return self._vectors.from_memory(loaded, dtype)

    def _store(self, access: Access, value: Register, printer: Printer, shift: str = "") -> None:
        pointer, position = f"p{access.pointer}", self._position(access) + shift
        stored = printer.to_memory(value)
        if printer.width == 1:
            self._code.line(f"{pointer}[{position}] = {stored};")
        elif access.strides[self._nest.vector_axis] == 1:
            self._code.line(f"vstore{printer.width}({stored}, 0, {pointer} + ({position}));")
        else:
            vector = self._code.let(c_type(value.dtype, printer.width), stored)
            for lane, place in enumerate(self._lanes(access, self._let(position))):
                self._code.line(f"{pointer}[{place}] = {vector}.s{lane:x};")

    def _start(self, fold: Fold) -> _Total:
        printer = self._vectors
        name, dtype = printer.instruction(fold.identity, ())
        error = printer.let(dtype, name) if _is_float_sum(fold) else None
        return _Total(printer.let(dtype, name), error)

    def _fold(self, fold: Fold, total: _Total, term: Register) -> None:
        printer, width = self._vectors, self._nest.width
        if self._nest.vector_axis in self._reduced and width > 1:
            lanes = self._splat(", ".join(map(str, range(width))), dtypes.int32)
            fresh = printer.let(dtypes.bool_, f"{lanes} >= {self._seen}")
            neutral = printer.instruction(fold.identity, ())
            term = printer.let(term.dtype, printer.select(fresh, term, neutral))
        old, new = total.value.name, printer.program(fold.combine, total.value, term).name
        if total.error:  # Knuth's exact error of a sum
            added = printer.let(term.dtype, f"{new} - {old}").name
            lost = f"({old} - ({new} - {added})) + ({term.name} - {added})"
            self._code.line(f"{total.error.name} += {lost};")
        self._code.line(f"{old} = {new};")

    def _end(self, total: _Total) -> Register:
        value, error = total
        if error is None:
            return value
        # The error of a sum that is infinite is NaN.
        corrected = f"{value.name} + {error.name}"
        return self._vectors.let(
            value.dtype, f"{error.name} == {error.name} ? {corrected} : {value.name}"
        )

    def _across_lanes(self, fold: Fold, total: Register) -> Register:
        width = self._nest.width
        while width > 1:
            width //= 2
            printer = Printer(self._code, width)
            sign = "-" * (width == 1 and total.dtype is dtypes.bool_)
            halves = [printer.let(total.dtype, f"{sign}{total.name}.{h}") for h in ("lo", "hi")]
            total = printer.program(fold.combine, *halves)
        return total

    def _finish(self, fold: Fold, total: Register, printer: Printer) -> None:
        assert self._nest.chunks is not None
        shift = f" + ({self._index})get_global_id(1) * {_size(self._nest.chunks.stride)}"
        result = printer.program(fold.finish, total)
        self._store(self._nest.accesses[fold.access], result, printer, shift)
