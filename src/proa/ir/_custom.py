"""The op that carries a gradient which the user wrote: a Function's `backward`, or a hook."""

from __future__ import annotations

from collections.abc import Callable

from proa._cached import cached_property
from proa.ir._descriptor import BaseDescriptor
from proa.ir._program import Program


class Backward:
    """A program that is made when first needed, since it may hold its own op again without end."""

    def __init__(self, name: str, make: Callable[[], Program]) -> None:
        self.name = name
        self._make = make

    @cached_property
    def program(self) -> Program:
        return self._make()

    def __repr__(self) -> str:
        return self.name


class CustomGradientDescriptor(BaseDescriptor):
    """The identity on its first `results` inputs, whose gradient goes to the next `sources`.

    The `backward` program takes a cotangent for each output and then what it `reads`, given as
    positions among the op's inputs followed by its outputs. It gives each source's gradient. It has
    no constants, and no `grad` ops.
    """

    __slots__ = fields = ("results", "sources", "reads", "backward")
    op_type = "custom_gradient"
    results: int
    sources: int
    reads: tuple[int, ...]
    backward: Backward

    def __init__(
        self, results: int, sources: int, reads: tuple[int, ...], backward: Backward
    ) -> None:
        self._freeze(results, sources, reads, backward)

    @property
    def source_positions(self) -> range:
        return range(self.results, self.results + self.sources)
