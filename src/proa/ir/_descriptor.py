"""The frozen parameters of an op."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, ClassVar, NoReturn, Self


def exact_key(value: Hashable) -> Hashable:
    """Tells apart what `==` confuses (1, 1.0 and True; 0.0 and -0.0), and lets NaN equal NaN."""
    return repr(value) if isinstance(value, float | bool) else value


class BaseDescriptor:
    """The frozen parameters of an op. Each rule has a generated subclass."""

    __slots__ = ()
    op_type: ClassVar[str]
    fields: ClassVar[tuple[str, ...]] = ()

    def _freeze(self, *values: object) -> None:
        for name, value in zip(self.fields, values, strict=True):
            object.__setattr__(self, name, value)

    def values(self) -> tuple[Any, ...]:
        """The parameters, in the rule's order."""
        return tuple([getattr(self, name) for name in self.fields])

    def replace(self, **changes: object) -> Self:
        return type(self)(**dict(zip(self.fields, self.values(), strict=True)) | changes)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"a {type(self).__name__} is frozen; use replace({name}=...)")

    def _key(self) -> tuple[Hashable, ...]:
        return (self.op_type, *map(exact_key, self.values()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BaseDescriptor) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), self.values()

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={getattr(self, name)!r}" for name in self.fields)
        return f"{type(self).__name__}({listed})"


class GradDescriptor(BaseDescriptor):
    """Asks for gradients. No rule describes it: it speaks of the ops before it.

    The op's inputs are `outputs` differentiated values, then a cotangent for each of them, then the
    values to differentiate by. It has one result for each of the last, which is differentiable.
    """

    __slots__ = fields = ("outputs",)
    op_type = "grad"
    outputs: int

    def __init__(self, outputs: int) -> None:
        self._freeze(outputs)


class CallDescriptor(BaseDescriptor):
    """Runs the op's one block on its inputs. The block reads nothing else but numbers."""

    __slots__ = fields = ("name",)
    op_type = "call"
    name: str

    def __init__(self, name: str) -> None:
        self._freeze(name)
