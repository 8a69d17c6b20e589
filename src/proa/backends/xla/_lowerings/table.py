"""The table of lowerings, and what each is told about its op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar, cast

from proa.backends.xla._arrays import Array
from proa.backends.xla._faults import Check, Status
from proa.backends.xla._text import Function, Sizes
from proa.ir import OpDesc
from proa.rules.dtypes import DType

# None leaves the op to its composite. The printer casts and broadcasts results to the op's types.
Results: TypeAlias = Array | Sequence[Array] | None
F = TypeVar("F", bound=Callable[..., Results])


@dataclass(frozen=True)
class Site:
    """An op that is being printed."""

    op: OpDesc
    blamed: OpDesc  # the program's own op, of which this may be a part
    function: Function
    status: Status
    platform: str  # as jaxlib names it
    # Prints a helper of the rules. It takes the helper and its arguments, with arrays for tensors.
    formula: Callable[..., list[Array]]

    @property
    def shapes(self) -> list[Sizes]:
        return [cast(Sizes, value.shape) for value in self.op.outputs]

    @property
    def shape(self) -> Sizes:
        return self.shapes[0]

    @property
    def dtype(self) -> DType:
        return self.op.outputs[0].dtype

    def fail(
        self, failed: Array, error: type[Exception], cause: Callable[..., str], *details: Array
    ) -> None:
        """Makes a run raise `error` if `failed` holds anywhere. `cause` takes the details there."""
        self.status.note(Check(self.blamed, error, cause, len(details)), failed, details)


class Lowering(NamedTuple):
    print: Callable[..., Results]  # takes a Site, and then the rule's arguments
    checks_inputs: bool  # so it is printed even if its results have no elements


LOWERINGS: dict[str, Lowering] = {}


def lowers(*op_types: str, checks_inputs: bool = False) -> Callable[[F], F]:
    def register(function: F) -> F:
        LOWERINGS.update(dict.fromkeys(op_types, Lowering(function, checks_inputs)))
        return function

    return register
