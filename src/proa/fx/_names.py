"""Identifiers for generated code, made from any text."""

from __future__ import annotations

import builtins
import keyword
import re
from collections.abc import Iterable

RESERVED = frozenset({"self", "proa", "math", "operator", *keyword.kwlist, *dir(builtins)})


def is_identifier(text: str) -> bool:
    """ASCII only, since Python normalises other letters in source but not in `getattr`."""
    return text.isascii() and text.isidentifier() and not keyword.iskeyword(text)


class Names:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = {*RESERVED, *taken}
        self._counts: dict[str, int] = {}

    def fresh(self, wish: str) -> str:
        stem = re.sub(r"[^0-9A-Za-z_]+", "_", wish) or "_"
        name = stem = f"_{stem}" if stem[0].isdigit() else stem
        while name in self._taken:
            self._counts[stem] = self._counts.get(stem, 0) + 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name
