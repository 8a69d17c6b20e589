"""Prints the matrix products of a tile, blocked so that the running sums stay in registers."""

from __future__ import annotations

from collections.abc import Iterator

from proa.compiler._loops import Accumulate, Project
from proa.compiler._target import Target
from proa.compiler.llvm._function import Function, Index, element_type, mangled, vector_type
from proa.rules.dtypes import DType, float64

_TOTALS_AT_ONCE = 4


class _ProductPrinter:
    def __init__(self, dtype: DType, target: Target) -> None:
        self.function = Function()
        self.dtype = dtype
        self.lanes = target.vector_bytes // dtype.itemsize
        self.element = element_type(dtype)
        self.vector = vector_type(dtype, self.lanes)
        self.registers = target.registers

    def at(self, pointer: str, *terms: Index) -> str:
        for term in terms:
            pointer = self.function.advance(pointer, self.element, term)
        return pointer

    def load(self, address: str) -> str:
        return self.function.let(f"load {self.vector}, ptr {address}")

    def multiply_add(self, a: str, b: str, total: str) -> str:
        name = f"llvm.fmuladd.{mangled(self.dtype, self.lanes)}"
        return self.function.call(self.vector, name, *[(self.vector, x) for x in (a, b, total)])

    def zeros(self, count: int) -> list[tuple[str, str]]:
        return [(self.vector, "zeroinitializer")] * count

    def blocks(self, count: int, size: int) -> Iterator[tuple[Index, int]]:
        """The start and length of each block of `count` items. The full ones share a loop."""
        full = count - count % size
        if full:
            with self.function.loop(0, full, size) as loop:
                yield loop.index, size
        if count > full:
            yield full, count - full


def print_project(kernel: Project, target: Target) -> Function:
    printer = _ProductPrinter(kernel.dtype, target)
    function, lanes = printer.function, printer.lanes
    vectors = target.panel_vectors
    # The other registers hold the vectors of x and one weight.
    block = min((printer.registers - vectors - 1) // vectors, 8)
    by_input, by_output = kernel.weight_strides

    def register_block(weights: str, x: str, out: str, count: int) -> None:
        zeros = printer.zeros(count * vectors)
        with function.loop(0, kernel.inputs, carried=zeros) as loop:
            row = printer.at(x, function.multiply(loop.index, kernel.input_stride))
            column = printer.at(weights, function.multiply(loop.index, by_input))
            xs = [printer.load(printer.at(row, v * lanes)) for v in range(vectors)]
            for m in range(count):
                one = function.let(
                    f"load {printer.element}, ptr {printer.at(column, m * by_output)}"
                )
                weight = function.splat(printer.element, one, lanes)
                for v, value in enumerate(xs):
                    i = m * vectors + v
                    loop.carried[i] = printer.multiply_add(weight, value, loop.carried[i])
        for i, total in enumerate(loop.carried):
            address = printer.at(out, i // vectors * kernel.rows + i % vectors * lanes)
            function.run(f"store {printer.vector} {total}, ptr {address}")

    weights = function.pointer(0)
    with function.loop(0, function.argument(0)) as stream:
        x, out = _stream_pointers(function, stream.index, 2)
        with function.loop(0, "%end", vectors * lanes) as row:
            panel, results = printer.at(x, row.index), printer.at(out, row.index)
            for first, count in printer.blocks(kernel.outputs, block):
                register_block(
                    printer.at(weights, function.multiply(first, by_output)),
                    panel,
                    printer.at(results, function.multiply(first, kernel.rows)),
                    count,
                )
    return function


def print_accumulate(kernel: Accumulate, target: Target) -> Function:
    return _AccumulatePrinter(kernel, target).print()


def _stream_pointers(function: Function, stream: Index, count: int) -> list[str]:
    first = function.multiply(stream, count)
    return [function.pointer(function.add(first, 1 + i)) for i in range(count)]


class _AccumulatePrinter(_ProductPrinter):
    """Each total is a dot product over the rows of all streams. Its lanes are added at the end."""

    def __init__(self, kernel: Accumulate, target: Target) -> None:
        super().__init__(kernel.dtype, target)
        self._kernel = kernel
        self._sides = [side for side in (kernel.left, kernel.right) if side is not None]

    def print(self) -> Function:
        kernel, function = self._kernel, self.function
        function.pointer(0)
        function.argument(0)
        self._clear_padding()
        if kernel.right is None:
            for first, count in self.blocks(kernel.left.features, 2 * _TOTALS_AT_ONCE):
                self._add_to_totals(first, self._sums([(first, count)]))
            return function
        # The left side's vectors stay in registers while those of the right side pass through one.
        height = min((self.registers - 1) // (_TOTALS_AT_ONCE + 1), 5)
        width = kernel.right.features
        for first, columns in self.blocks(width, _TOTALS_AT_ONCE):
            for top, rows in self.blocks(kernel.left.features, height):
                sums = self._sums([(top, rows), (first, columns)])
                corner = function.add(function.multiply(top, width), first)
                for m in range(rows):
                    where = function.add(corner, m * width)
                    self._add_to_totals(where, sums[m * columns : (m + 1) * columns])
        return function

    def _clear_padding(self) -> None:
        function, rows = self.function, self._kernel.rows
        with function.when(function.let(f"icmp slt i64 %end, {rows}"), rare=True):
            nbytes = function.multiply(function.let(f"sub i64 {rows}, %end"), self.dtype.itemsize)
            with function.loop(0, function.argument(0)) as stream:
                pointers = _stream_pointers(function, stream.index, len(self._sides))
                for pointer, side in zip(pointers, self._sides, strict=True):
                    with function.loop(0, side.features) as feature:
                        start = function.multiply(feature.index, side.stride)
                        function.zero(self.at(pointer, start, "%end"), nbytes)

    def _sums(self, ranges: list[tuple[Index, int]]) -> list[str]:
        """For a first feature and a count on each side, the vectors whose lanes make each total."""
        function = self.function
        count = ranges[0][1] * (ranges[1][1] if len(ranges) > 1 else 1)
        starts = [
            function.multiply(r[0], s.stride) for r, s in zip(ranges, self._sides, strict=True)
        ]
        with function.loop(0, function.argument(0), carried=self.zeros(count)) as stream:
            pointers = _stream_pointers(function, stream.index, len(ranges))
            pointers = list(map(self.at, pointers, starts))
            carried = [(self.vector, total) for total in stream.carried]
            with function.loop(0, "%end", self.lanes, carried) as row:
                here = [self.at(pointer, row.index) for pointer in pointers]
                self._add_terms(row.carried, here, [count for _, count in ranges])
            stream.carried = row.carried
        return stream.carried

    def _add_terms(self, sums: list[str], pointers: list[str], counts: list[int]) -> None:
        def vector(side: int, feature: int) -> str:
            return self.load(self.at(pointers[side], feature * self._sides[side].stride))

        lefts = [vector(0, m) for m in range(counts[0])]
        if len(counts) == 1:
            sums[:] = map(self._add, sums, lefts)
            return
        for n in range(counts[1]):
            right = vector(1, n)
            for m, left in enumerate(lefts):
                sums[m * counts[1] + n] = self.multiply_add(left, right, sums[m * counts[1] + n])

    def _add(self, a: str, b: str) -> str:
        return self.function.let(f"fadd {self.vector} {a}, {b}")

    def _add_to_totals(self, first: Index, sums: list[str]) -> None:
        """Adds up the lanes of each vector, and adds the results to consecutive totals."""
        function = self.function
        at_once = min(_TOTALS_AT_ONCE, self.lanes)
        for start in range(0, len(sums), at_once):
            some = sums[start : start + at_once]
            packed = self._lane_sums(some + [some[-1]] * (at_once - len(some)))
            type_ = vector_type(float64, len(some))
            packed = function.shuffle(self.vector, packed, "poison", range(len(some)))
            if self.dtype is not float64:
                packed = function.let(
                    f"fpext {vector_type(self.dtype, len(some))} {packed} to {type_}"
                )
            address = function.advance(function.pointer(0), "double", function.add(first, start))
            total = function.let(f"load {type_}, ptr {address}, align 8")
            total = function.let(f"fadd {type_} {total}, {packed}")
            function.run(f"store {type_} {total}, ptr {address}, align 8")

    def _lane_sums(self, vectors: list[str]) -> str:
        """A vector whose lane i is the sum of the lanes of `vectors[i]`."""
        lanes, shuffle = self.lanes, self.function.shuffle
        span = 1  # lane i holds a part of the sum of vector i % span
        while len(vectors) > 1:
            own = [i + lanes * bool(i & span) for i in range(lanes)]
            across = [(i ^ span) + lanes * bool(i & span) for i in range(lanes)]
            vectors = [
                self._add(shuffle(self.vector, a, b, own), shuffle(self.vector, a, b, across))
                for a, b in zip(vectors[::2], vectors[1::2], strict=True)
            ]
            span *= 2
        (total,) = vectors
        while span < lanes:
            across = [i ^ span for i in range(lanes)]
            total = self._add(total, shuffle(self.vector, total, "poison", across))
            span *= 2
        return total
