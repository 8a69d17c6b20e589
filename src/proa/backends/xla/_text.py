"""StableHLO text, in MLIR's generic form. Only numbers and the printer's own words reach it."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from proa.rules.dtypes import DType, bool_

Sizes: TypeAlias = tuple[int, ...]
Type: TypeAlias = tuple[Sizes, DType]
Steps: TypeAlias = tuple[tuple[Callable[..., Any], Sizes], ...]  # NumPy functions, with an argument

_PREFIXES = {"float": "f", "bfloat": "bf", "int": "i", "uint": "ui"}


class Ssa(NamedTuple):
    """A value of the text."""

    name: str
    shape: Sizes
    dtype: DType

    @property
    def type(self) -> Type:
        return self.shape, self.dtype


class Frozen(NamedTuple):
    """A constant that is a parameter. The host lays it out once, in place of every run."""

    key: Hashable
    steps: Steps = ()


Body: TypeAlias = Callable[["Function", list[Ssa]], Sequence[Ssa]]


@functools.lru_cache(4096)
def type_text(shape: Sizes, dtype: DType) -> str:
    family = dtype.name.rstrip("0123456789")
    element = "i1" if dtype is bool_ else f"{_PREFIXES[family]}{8 * dtype.itemsize}"
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


def integers(numbers: Iterable[int]) -> str:
    listed = ", ".join(map(str, numbers))
    return f"array<i64: {listed}>" if listed else "array<i64>"


def pairs(near: Sequence[int], far: Sequence[int]) -> str:
    rows = [list(pair) for pair in zip(near, far, strict=True)]
    return f"dense<{rows}> : tensor<{len(rows)}x2xi64>"


def record(kind: str, **fields: int | Sequence[int]) -> str:
    """Such as the dimension numbers of a gather. Empty lists are left out."""
    listed = [
        f"{name} = {value if isinstance(value, int) else list(value)}"
        for name, value in fields.items()
        if isinstance(value, int) or value
    ]
    return f"#stablehlo.{kind}<{', '.join(listed)}>"


class Function:
    """A function under construction. An op that is asked for twice is printed once."""

    def __init__(self, prefix: str = "v") -> None:
        self._prefix = prefix
        self._count = 0
        self._parameters: list[Ssa] = []
        self._frozen: dict[Ssa, Frozen] = {}
        self._frozen_values: dict[Frozen, Ssa] = {}
        self._read: set[Ssa] = set()
        self._lines: list[str] = []
        self._printed: ChainMap[str, list[Ssa]] = ChainMap()
        self.callees: dict[str, str] = {}  # the text of other functions, by name

    def parameter(self, type_: Type) -> Ssa:
        self._parameters.append(self._fresh(type_))
        return self._parameters[-1]

    def frozen(self, constant: Frozen, type_: Type) -> Ssa:
        if constant not in self._frozen_values:
            self._frozen_values[constant] = value = self._fresh(type_)
            self._frozen[value] = constant
        return self._frozen_values[constant]

    @property
    def constants(self) -> dict[Ssa, Frozen]:
        """The parameters that follow the others."""
        return {value: constant for value, constant in self._frozen.items() if value in self._read}

    def op(
        self,
        name: str,
        operands: Sequence[Ssa],
        types: Sequence[Type],
        regions: Sequence[str] = (),
        **attributes: object,
    ) -> list[Ssa]:
        """`name` is of the StableHLO dialect, unless it says otherwise."""
        text = f'"{name if "." in name else f"stablehlo.{name}"}"({_names(operands)})'
        self._read.update(operands)
        if regions:
            text += f" ({', '.join(regions)})"
        if attributes:
            text += f" {{{', '.join([f'{key} = {value}' for key, value in attributes.items()])}}}"
        text += f" : ({_types([x.type for x in operands])}) -> ({_types(types)})"
        results = self._printed.get(text)
        if results is None:
            results = self._printed[text] = [self._fresh(type_) for type_ in types]
            self._lines.append(f"{_names(results)} = {text}" if results else text)
        return results

    def one(self, name: str, operands: Sequence[Ssa], type_: Type, **attributes: object) -> Ssa:
        return self.op(name, operands, [type_], (), **attributes)[0]

    def reshape(self, value: Ssa, sizes: Sizes) -> Ssa:
        if value.shape == sizes:
            return value
        return self._rearranged("reshape", value, sizes, np.reshape, sizes)

    def transpose(self, value: Ssa, order: Sizes) -> Ssa:
        sizes = tuple([value.shape[axis] for axis in order])
        return self._rearranged(
            "transpose", value, sizes, np.transpose, order, permutation=integers(order)
        )

    def reverse(self, value: Ssa, dims: Sizes) -> Ssa:
        return self._rearranged(
            "reverse", value, value.shape, np.flip, dims, dimensions=integers(dims)
        )

    def constant(self, number: float, dtype: DType) -> Ssa:
        if dtype is bool_:
            text = "true" if number else "false"
        elif dtype.is_floating_point:
            text = "0x" + np.array(number, f">f{dtype.itemsize}").tobytes().hex().upper()
        else:
            text = str(int(number))
        value = f"dense<{text}> : {type_text((), dtype)}"
        return self.one("constant", (), ((), dtype), value=value)

    def region(self, types: Sequence[Type], body: Body) -> str:
        """A block that may read the values around it."""
        outer = self._lines, self._printed
        arguments = [self._fresh(type_) for type_ in types]
        self._lines = [f"^entry({', '.join(map(_declared, arguments))}):"]
        self._printed = self._printed.new_child()
        self.op("return", body(self, arguments), ())
        text = "\n".join(["{", *self._lines, "}"])
        self._lines, self._printed = outer
        return text

    def module(self, results: Sequence[Ssa], reused: Mapping[int, int]) -> str:
        """`reused` has, for a parameter's position, the result that takes over its memory."""
        self.op("func.return", results, ())
        parameters = [
            _declared(x) + (f" {{tf.aliasing_output = {reused[i]} : i32}}" if i in reused else "")
            for i, x in enumerate([*self._parameters, *self.constants])
        ]
        head = f"func.func @main({', '.join(parameters)}) -> ({_types([x.type for x in results])})"
        lines = ["module @proa {", head + " {", *self._lines, "}", *self.callees.values(), "}"]
        return "\n".join(lines)

    def _rearranged(
        self,
        name: str,
        value: Ssa,
        sizes: Sizes,
        on_host: Callable[..., Any],
        argument: Sizes,
        **attributes: str,
    ) -> Ssa:
        if value not in self._frozen:
            return self.one(name, [value], (sizes, value.dtype), **attributes)
        key, steps = self._frozen[value]
        return self.frozen(Frozen(key, (*steps, (on_host, argument))), (sizes, value.dtype))

    def _fresh(self, type_: Type) -> Ssa:
        self._count += 1
        return Ssa(f"%{self._prefix}{self._count}", *type_)


def _names(values: Sequence[Ssa]) -> str:
    return ", ".join([value.name for value in values])


def _types(types: Sequence[Type]) -> str:
    return ", ".join([type_text(*type_) for type_ in types])


def _declared(value: Ssa) -> str:
    return f"{value.name}: {type_text(*value.type)}"
