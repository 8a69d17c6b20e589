"""What can be wrong with a model."""

from __future__ import annotations

from collections.abc import Iterable

from proa.ir import fresh_names, symbol
from proa.runtime import UnsupportedError

__all__ = ["ModelError", "Undecided", "UnsupportedError", "quoted"]

_LONGEST_NAME = 120


class ModelError(ValueError):
    """A file is no valid ONNX model, or is past one of the limits."""

    __module__ = "proa.onnx"


class Undecided(UnsupportedError):
    """The ops to record depend on the values of these inputs, and on these symbolic sizes."""

    def __init__(self, cause: str, inputs: Iterable[str] = (), symbols: Iterable[str] = ()) -> None:
        super().__init__(cause)
        self.inputs, self.symbols = frozenset(inputs), frozenset(symbols)

    @property
    def is_up_to_inputs(self) -> bool:
        """Or else it is up to something that the program computes, such as a loop's counter."""
        is_computed = "" in self.inputs or fresh_names(tuple(map(symbol, self.symbols)))
        return bool(self.inputs or self.symbols) and not is_computed


def quoted(name: object) -> str:
    """A name from a model, fit for one line of a message."""
    text = str(name)
    return repr(text if len(text) <= _LONGEST_NAME else text[:_LONGEST_NAME] + "...")
