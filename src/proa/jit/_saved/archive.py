"""All that a `.proa` file says, apart from the values of the weights."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from proa._C import Tensor
from proa._capture.boundary import Backends
from proa.functions import default_generator
from proa.ir._collector import collector_paused
from proa.ir._file.plain import MOST_DEPTH, LimitError, check_depth, earlier, exactly
from proa.jit._saved.routine import Routine
from proa.serialization._errors import parsing

PROGRAM_KEY = "proa.program"
CONSTANT = ".constant."  # starts the names of constants, as it can that of no member
ROLES = ("parameter", "buffer", "transient buffer")
MODES = {True: "train", False: "eval"}


class Archive:
    """Never changes, so copies of a module share it."""

    def __init__(self, text: str, constants: Mapping[str, Tensor], backends: Backends) -> None:
        self.text, self.constants, self._backends = text, constants, backends
        with parsing("its program"), collector_paused():
            data = _parsed(text)
            self.members: dict[str, str] = dict(exactly(list, data["members"]))
            for name, role in self.members.items():
                check_depth(exactly(str, name).count("."), "modules")
                if role not in ROLES:
                    raise ValueError(f"{name!r:.200} has the role {role!r:.40}")
            self._routines = routines = [
                Routine(x, constants, backends) for x in exactly(list, data["routines"])
            ]
            # A mode that could not be saved has the reason in place of its routine.
            self._modes: dict[bool, Routine | str] = {
                mode: found if isinstance(found, str) else earlier(routines, found, "routine")
                for mode, found in ((mode, data["modes"][key]) for mode, key in MODES.items())
            }
            self.training = exactly(bool, data["training"])
            self.routine(self.training)

    def check_fit(self, members: Mapping[str, Tensor]) -> None:
        for routine in self._routines:
            for value, name in routine.state.items():
                tensor = default_generator._state if name is None else members[name]
                if value.type != (tensor.shape, tensor.dtype):
                    raise ValueError(f"{name!r:.200} does not fit its input, {value}")

    def routine(self, training: bool) -> Routine:
        if isinstance(found := self._modes[training], str):
            raise RuntimeError(f"the program was not saved for {MODES[training]}(): {found}")
        return found

    def text_for(self, training: bool) -> str:
        """The text of a file that loads in this mode."""
        self.routine(training)
        return to_text(json.loads(self.text) | {"training": training})

    def __deepcopy__(self, memo: object) -> Archive:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        names = [getattr(backend, "name", backend) for backend in self._backends]
        return Archive, (self.text, self.constants, names)


def to_text(data: object) -> str:
    return json.dumps(data, separators=(",", ":"), allow_nan=False)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise LimitError(f"the program is too deep: it nests over {MOST_DEPTH} levels") from None
