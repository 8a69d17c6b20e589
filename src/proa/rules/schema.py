"""What a rule is, once it has been read and checked."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from proa.rules.types import Type


class Location(NamedTuple):
    file: str
    line: int


class RuleError(Exception):
    """A faulty rule. The message starts with its file and line."""

    def __init__(self, where: Location, cause: str) -> None:
        super().__init__(f"{where.file}:{where.line}: {cause}")


@dataclass(frozen=True)
class Argument:
    name: str
    type: Type
    default: ast.expr | None = None


def names_of(arguments: Iterable[Argument]) -> str:
    return ", ".join(argument.name for argument in arguments)


@dataclass
class Formula:
    """A function in the Python subset. Lines in `body` count from `where`."""

    name: str
    arguments: list[Argument]
    returns: tuple[Type, ...]
    body: list[ast.stmt]
    where: Location


@dataclass
class Rule:
    name: str
    where: Location
    doc: str
    arguments: list[Argument]
    outputs: tuple[str, ...]
    infer: Formula
    descriptor: str
    kind: str | None = None
    kernel: str | None = None
    overwrites: bool = False  # whether the kernel's result may be its first argument
    raises: str | None = None  # an error of the kernel's that callers catch
    composite: Formula | None = None
    # Arguments that share a formula get their gradients from one call, in this order.
    backward: dict[str, Formula] = field(default_factory=dict)
    linear: tuple[str, ...] = ()
    forms: tuple[str, ...] = ()
    operator: str | None = None
    # Under vmap: the parameters that name an axis, if shifting them is all, or else a formula.
    axes: tuple[str, ...] | None = None
    batch: Formula | None = None
    # Elementwise ops and predicates.
    dtypes: str = "float"
    promote: Formula | None = None
    scalar: Formula | None = None
    # Reductions.
    combine: str | None = None
    # Views.
    strides: Formula | None = None
    offset: Formula | None = None
    inverse: Formula | None = None
    # The formulas as they were written, by field, for the reference page.
    text: dict[str, str] = field(default_factory=dict)

    @property
    def inputs(self) -> list[Argument]:
        return [argument for argument in self.arguments if argument.type.is_input]

    @property
    def parameters(self) -> list[Argument]:
        return [argument for argument in self.arguments if not argument.type.is_input]

    @property
    def is_elementwise(self) -> bool:
        return self.kind in ("elementwise", "predicate")

    @property
    def has_kernel(self) -> bool:
        return self.is_elementwise or self.kernel is not None

    @property
    def grads(self) -> tuple[str, ...]:
        """The names under which `backward` sees the outputs' gradients."""
        if len(self.outputs) == 1:
            return ("grad",)
        return tuple(f"grad_{output}" for output in self.outputs)

    @property
    def differentiable(self) -> tuple[str, ...]:
        """The arguments that a gradient reaches."""
        if self.backward:
            return tuple(self.backward)
        if self.composite is None or self.kind == "predicate":
            return ()
        return tuple(a.name for a in self.inputs if a.type is not Type.MASK)

    @property
    def has_in_place(self) -> bool:
        writes_first = self.kind == "elementwise" and self.arguments[0].type is Type.TENSOR
        return writes_first or self.overwrites or "inplace" in self.forms

    def formulas(self) -> Iterator[Formula]:
        own = (
            self.promote,
            self.infer,
            self.composite,
            self.strides,
            self.offset,
            self.inverse,
            self.batch,
        )
        yield from (formula for formula in own if formula)
        yield from {formula.name: formula for formula in self.backward.values()}.values()

    def served_by(self, formula: Formula) -> list[str]:
        """The arguments whose gradients are the results of a `backward` formula."""
        return [key for key, own in self.backward.items() if own is formula]


@dataclass
class RuleBook:
    rules: dict[str, Rule] = field(default_factory=dict)
    helpers: dict[str, Formula] = field(default_factory=dict)

    def formulas(self) -> Iterator[Formula]:
        yield from self.helpers.values()
        for rule in self.rules.values():
            yield from rule.formulas()
