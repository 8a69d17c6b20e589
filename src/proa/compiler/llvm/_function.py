"""Writes the text of one LLVM function, which has the signature that the runtime launches."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from proa.compiler._loops import Argument, Size
from proa.rules import dtypes
from proa.rules.dtypes import DType

PARAMETERS = "ptr %buffers, ptr %sizes, i64 %begin, i64 %end, ptr %scratch, ptr %status"

Index: TypeAlias = int | str  # an i64: known, or in a register


def element_type(dtype: DType) -> str:
    if dtype.is_floating_point:
        return "float" if dtype is dtypes.float32 else "double"
    return "i1" if dtype is dtypes.bool_ else f"i{8 * dtype.itemsize}"


def vector_type(dtype: DType, width: int) -> str:
    return f"<{width} x {element_type(dtype)}>"


def mangled(dtype: DType, width: int) -> str:
    """A vector type as it is spelled in the name of an intrinsic."""
    return f"v{width}{f'f{8 * dtype.itemsize}' if dtype.is_floating_point else element_type(dtype)}"


@dataclass
class Loop:
    """The body replaces the items of `carried`, which hold the last values after the loop."""

    index: Index
    carried: list[str]
    following: Index | None = None  # the next index, where it is not one step further


class Function:
    """No optimiser runs over this text, so the arithmetic on indices folds constants itself."""

    def __init__(self) -> None:
        self._lines = ["entry:"]
        self._block = "entry"
        self._count = 0
        self.declarations: dict[str, None] = {}
        # What has been computed in each of the enclosing loops, and may be used again.
        self._scopes: list[dict[str, str]] = [{}]

    def definition(self, name: str) -> str:
        head = f'define void @{name}({PARAMETERS}) nounwind "no-builtins" {{'
        return "\n".join([head, *self._lines, "  ret void", "}", ""])

    def run(self, statement: str) -> None:
        self._lines.append(f"  {statement}")

    def let(self, expression: str) -> str:
        self._count += 1
        self._lines.append(f"  %t{self._count} = {expression}")
        return f"%t{self._count}"

    def once(self, expression: str) -> str:
        """`let`, for an expression that always has the same value."""
        for scope in self._scopes:
            if expression in scope:
                return scope[expression]
        name = self._scopes[-1][expression] = self.let(expression)
        return name

    def call(self, result: str, name: str, *arguments: tuple[str, Index]) -> str:
        """Calls a function from outside with (type, value) pairs."""
        types = ", ".join([type_ for type_, _ in arguments])
        self.declarations[f"declare {result} @{name}({types})"] = None
        call = f"call {result} @{name}({', '.join([f'{t} {v}' for t, v in arguments])})"
        if result == "void":
            self.run(call)
            return ""
        return self.let(call)

    def add(self, a: Index, b: Index) -> Index:
        if isinstance(a, int) and isinstance(b, int):
            return a + b
        return b if a == 0 else a if b == 0 else self.once(f"add nsw i64 {a}, {b}")

    def multiply(self, a: Index, b: Index) -> Index:
        if isinstance(a, int) and isinstance(b, int):
            return a * b
        if a == 0 or b == 0:
            return 0
        return b if a == 1 else a if b == 1 else self.once(f"mul nsw i64 {a}, {b}")

    def minimum(self, a: Index, b: Index) -> Index:
        return self.call("i64", "llvm.smin.i64", ("i64", a), ("i64", b))

    def advance(self, pointer: str, element: str, count: Index) -> str:
        if count == 0:
            return pointer
        return self.once(f"getelementptr {element}, ptr {pointer}, i64 {count}")

    def pointer(self, position: Index) -> str:
        return self.once(f"load ptr, ptr {self.advance('%buffers', 'ptr', position)}")

    def argument(self, position: Index) -> str:
        return self.once(f"load i64, ptr {self.advance('%sizes', 'i64', position)}")

    def size(self, size: Size) -> Index:
        return self.argument(size.position) if isinstance(size, Argument) else size

    def shuffle(self, type_: str, first: str, second: str, lanes: Sequence[int]) -> str:
        mask = f"<{len(lanes)} x i32> <{', '.join([f'i32 {lane}' for lane in lanes])}>"
        return self.let(f"shufflevector {type_} {first}, {type_} {second}, {mask}")

    def splat(self, element: str, value: str, width: int) -> str:
        type_ = f"<{width} x {element}>"
        one = self.let(f"insertelement {type_} poison, {element} {value}, i32 0")
        mask = f"<{width} x i32> zeroinitializer"
        return self.let(f"shufflevector {type_} {one}, {type_} poison, {mask}")

    def zero(self, pointer: str, nbytes: Index) -> None:
        arguments = ("ptr", pointer), ("i8", 0), ("i64", nbytes), ("i1", "false")
        self.call("void", "llvm.memset.p0.i64", *arguments)

    @contextmanager
    def loop(
        self, start: Index, stop: Index, step: Index = 1, carried: Sequence[tuple[str, str]] = ()
    ) -> Iterator[Loop]:
        """A loop that runs at least once. `carried` has each variable's type and first value."""
        if (
            isinstance(start, int)
            and isinstance(stop, int)
            and isinstance(step, int)
            and stop - start <= step
        ):
            yield Loop(start, [value for _, value in carried])
            return
        before, head = self._block, self._label()
        self.run(f"br label %{head}")
        self._enter(head)
        first_phi = len(self._lines)
        index, *values = [self.let("") for _ in range(len(carried) + 1)]
        loop = Loop(index, values)
        self._scopes.append({})
        yield loop
        self._scopes.pop()
        following = loop.following or self.let(f"add nsw i64 {index}, {step}")
        firsts = [("i64", start), *carried]
        for i, ((type_, first), last) in enumerate(
            zip(firsts, [following, *loop.carried], strict=True)
        ):
            self._lines[first_phi + i] += (
                f"phi {type_} [{first}, %{before}], [{last}, %{self._block}]"
            )
        more, after = self.let(f"icmp slt i64 {following}, {stop}"), self._label()
        self.run(f"br i1 {more}, label %{head}, label %{after}")
        self._enter(after)

    @contextmanager
    def when(
        self, condition: str, carried: Sequence[tuple[str, str]] = (), *, rare: bool = False
    ) -> Iterator[list[str]]:
        """Runs the body only if `condition` holds. It may replace the values that are carried."""
        before, taken, after = self._block, self._label(), self._label()
        weights = ', !prof !{!"branch_weights", i32 1, i32 100000}' if rare else ""
        self.run(f"br i1 {condition}, label %{taken}, label %{after}{weights}")
        self._enter(taken)
        values = [value for _, value in carried]
        self._scopes.append({})
        yield values
        self._scopes.pop()
        last = self._block
        self.run(f"br label %{after}")
        self._enter(after)
        for i, (type_, first) in enumerate(carried):
            values[i] = self.let(f"phi {type_} [{first}, %{before}], [{values[i]}, %{last}]")

    def _label(self) -> str:
        self._count += 1
        return f"b{self._count}"

    def _enter(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self._block = label


def module_text(functions: Mapping[str, Function]) -> str:
    declarations = {line: None for each in functions.values() for line in each.declarations}
    return "\n".join([*declarations, *[each.definition(name) for name, each in functions.items()]])
