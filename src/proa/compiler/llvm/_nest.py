"""Prints a loop nest."""

from __future__ import annotations

from proa.compiler._body import held_as
from proa.compiler._loops import Access, Fold, Nest
from proa.compiler.llvm._function import Function, Index, element_type
from proa.compiler.llvm._instructions import Vector, VectorPrinter, constant_vector
from proa.rules import dtypes
from proa.rules.dtypes import DType
from proa.rules.scalar import Instruction


def print_nest(nest: Nest) -> Function:
    return _NestPrinter(nest).print()


def _stored_type(dtype: DType) -> str:
    return "i8" if dtype is dtypes.bool_ else element_type(held_as(dtype))


class _NestPrinter:
    def __init__(self, nest: Nest) -> None:
        self._nest = nest
        self._function = Function()
        self._vectors = VectorPrinter(self._function, nest.width)
        self._values: dict[int, Vector] = {}
        self._indices: list[Index] = []  # of the loops that are open
        self._chunk: Index = 0
        self._fresh_lanes: Vector | None = None
        self._totals: list[str] = []
        self._kept_axes = sum([not axis.reduced for axis in nest.axes])
        self._by_depth = self._place_instructions()

    def print(self) -> Function:
        nest, function = self._nest, self._function
        for access in nest.accesses:
            if access.pointer is not None:
                function.pointer(access.pointer)
            for stride in access.strides:
                function.size(stride)
        for axis in nest.axes:
            function.size(axis.extent)
        self._emit(0)
        if nest.row_axis is None:
            self._descend()
            return function
        with function.when(function.let("icmp slt i64 %begin, %end")):
            if nest.chunks is None:
                self._descend()
            else:
                with function.loop("%begin", "%end") as chunk:
                    self._chunk = chunk.index
                    self._descend()
        return function

    def _place_instructions(self) -> list[list[int]]:
        """For each number of open loops, the instructions that can run with no more of them."""
        nest, innermost = self._nest, len(self._nest.axes)
        by_depth: list[list[int]] = [[] for _ in range(innermost + 1)]
        depths: list[int] = []
        for position, line in enumerate(nest.body):
            if line.op == "load":
                strides = nest.accesses[line.immediate].strides
                depth = max([d + 1 for d, stride in enumerate(strides) if stride != 0], default=0)
            elif line.op in ("store", "fold"):
                depth = innermost
            else:
                depth = max([depths[arg] for arg in line.args], default=0)
            depths.append(depth)
            by_depth[depth].append(position)
        return by_depth

    def _descend(self) -> None:
        """Prints the remaining loops."""
        depth, folds = len(self._indices), self._nest.folds
        if depth == self._kept_axes:
            self._totals = [constant_vector(fold.identity).name for fold in folds]
        if depth < len(self._nest.axes):
            self._loop(depth)
        if depth == self._kept_axes:
            for fold, total in zip(folds, self._totals, strict=True):
                self._store_total(fold, Vector(total, fold.identity.dtype))

    def _loop(self, depth: int) -> None:
        nest, function = self._nest, self._function
        axis, is_vector = nest.axes[depth], depth == nest.vector_axis
        types = [self._vectors.types[fold.identity.dtype] for fold in nest.folds]
        carried = list(zip(types, self._totals, strict=True)) if axis.reduced else []
        with function.loop(*self._range(depth), nest.width if is_vector else 1, carried) as loop:
            self._totals = loop.carried
            self._indices.append(self._step_back(loop.index) if is_vector else loop.index)
            self._emit(depth + 1)
            self._descend()
            self._indices.pop()
            if axis.reduced:
                loop.carried = self._totals

    def _range(self, depth: int) -> tuple[Index, Index]:
        nest, function = self._nest, self._function
        extent = function.size(nest.axes[depth].extent)
        if depth != nest.row_axis:
            return 0, extent
        if nest.chunks is None:
            return "%begin", "%end"
        length = function.size(nest.chunks.length)
        start = function.multiply(self._chunk, length)
        return start, function.minimum(function.add(start, length), extent)

    def _step_back(self, index: Index) -> Index:
        """The first index of a vector, moved so that the last one is inside the axis."""
        function, width = self._function, self._nest.width
        axis = self._nest.axes[self._nest.vector_axis]
        if width == 1 or (isinstance(axis.extent, int) and axis.extent % width == 0):
            return index
        moved = function.minimum(index, function.add(function.size(axis.extent), -width))
        if axis.reduced:
            seen = function.let(f"trunc i64 {function.let(f'sub i64 {index}, {moved}')} to i32")
            seen = function.splat("i32", seen, width)
            fresh = function.let(f"icmp sle <{width} x i32> {seen}, {_lanes('i32', width)}")
            self._fresh_lanes = Vector(fresh, dtypes.bool_)
        return moved

    def _emit(self, depth: int) -> None:
        for position in self._by_depth[depth]:
            line = self._nest.body[position]
            args = [self._values[arg] for arg in line.args]
            if line.op == "store":
                access = self._nest.accesses[line.immediate]
                self._store(access, args[0], self._offset(access), self._nest.width)
            elif line.op == "fold":
                self._fold(line.immediate, args[0])
            else:
                self._values[position] = self._value(line, args)

    def _value(self, line: Instruction, args: list[Vector]) -> Vector:
        if line.op == "load":
            return Vector(self._load(self._nest.accesses[line.immediate]), line.dtype)
        if line.op == "argument":
            number = self._function.argument(line.immediate)
            return Vector(self._function.splat("i64", number, self._nest.width), line.dtype)
        return self._vectors.instruction(line, args)

    def _fold(self, index: int, term: Vector) -> None:
        fold = self._nest.folds[index]
        if self._fresh_lanes is not None:
            term = self._vectors.select(self._fresh_lanes, term, constant_vector(fold.identity))
        total = Vector(self._totals[index], term.dtype)
        self._totals[index] = self._vectors.program(fold.combine, total, term).name

    def _store_total(self, fold: Fold, total: Vector) -> None:
        nest, function, width = self._nest, self._function, self._nest.width
        while width > 1 and nest.axes[nest.vector_axis].reduced:
            type_ = f"<{width} x {element_type(total.dtype)}>"
            width //= 2
            halves = [
                Vector(function.shuffle(type_, total.name, "poison", lanes), total.dtype)
                for lanes in (range(width), range(width, 2 * width))
            ]
            total = VectorPrinter(function, width).program(fold.combine, *halves)
        access = nest.accesses[fold.access]
        offset = self._offset(access)
        if nest.chunks is not None:
            further = function.multiply(self._chunk, function.size(nest.chunks.stride))
            offset = function.add(offset, further)
        self._store(
            access, VectorPrinter(function, width).program(fold.finish, total), offset, width
        )

    def _offset(self, access: Access) -> Index:
        function = self._function
        offset: Index = 0
        for index, stride in zip(self._indices, access.strides, strict=False):
            offset = function.add(offset, function.multiply(index, function.size(stride)))
        return offset

    def _addresses(self, access: Access, offset: Index, width: int) -> list[str]:
        """One address where the lanes are adjacent or all the same, and otherwise one for each."""
        function, element = self._function, _stored_type(access.dtype)
        assert access.pointer is not None
        addresses = [function.advance(function.pointer(access.pointer), element, offset)]
        stride = function.size(access.strides[self._nest.vector_axis])
        if stride not in (0, 1):
            while len(addresses) < width:
                addresses.append(function.advance(addresses[-1], element, stride))
        return addresses

    def _load(self, access: Access) -> str:
        function, width, offset = self._function, self._nest.width, self._offset(access)
        stride = function.size(access.strides[self._nest.vector_axis])
        element = _stored_type(access.dtype)
        type_, align = f"<{width} x {element}>", f"align {access.dtype.itemsize}"
        if access.pointer is None:
            step = function.splat(element, str(stride), width)
            steps = function.let(f"mul {type_} {step}, {_lanes(element, width)}")
            return function.let(
                f"add {type_} {function.splat(element, str(offset), width)}, {steps}"
            )
        addresses = self._addresses(access, offset, width)
        if stride == 1:
            value = function.let(f"load {type_}, ptr {addresses[0]}, {align}")
        elif stride == 0:
            one = function.let(f"load {element}, ptr {addresses[0]}, {align}")
            value = function.splat(element, one, width)
        else:
            value = "poison"
            for lane, address in enumerate(addresses):
                one = function.let(f"load {element}, ptr {address}, {align}")
                value = function.let(f"insertelement {type_} {value}, {element} {one}, i32 {lane}")
        if access.dtype is dtypes.bool_:
            return function.let(f"icmp ne {type_} {value}, zeroinitializer")
        return value

    def _store(self, access: Access, value: Vector, offset: Index, width: int) -> None:
        function, element = self._function, _stored_type(access.dtype)
        type_, align = f"<{width} x {element}>", f"align {access.dtype.itemsize}"
        name = value.name
        if access.dtype is dtypes.bool_:
            name = function.let(f"zext <{width} x i1> {name} to {type_}")
        addresses = self._addresses(access, offset, width)
        if len(addresses) == 1:
            function.run(f"store {type_} {name}, ptr {addresses[0]}, {align}")
            return
        for lane, address in enumerate(addresses):
            one = function.let(f"extractelement {type_} {name}, i32 {lane}")
            function.run(f"store {element} {one}, ptr {address}, {align}")


def _lanes(element: str, width: int) -> str:
    return f"<{', '.join([f'{element} {lane}' for lane in range(width)])}>"
