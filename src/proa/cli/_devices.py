"""`proa devices`: the backends that can be used here, and how to get the others."""

from __future__ import annotations

from collections.abc import Iterator

from proa import _text
from proa.runtime import UnavailableError, backend_names, get_backend
from proa.runtime._backend import backend_class


def run() -> int:
    usable: list[list[str]] = []
    missing: list[str] = []
    for name in backend_names():
        try:
            usable += _devices_of(name)
        except UnavailableError as error:
            missing.append(f"{name}: {error.reason}")
            missing += [f"  to install it: {error.remedy}"] if error.remedy else []
        except Exception as error:  # one broken driver or plug-in must not hide the others
            missing.append(f"{name}: {type(error).__name__}: {error}")
    print("usable", *(f"  {line}" for line in _text.table(usable).splitlines()), sep="\n")
    if missing:
        print("\nnot usable", *(f"  {_text.printable(line)}" for line in missing), sep="\n")
    return 0


def _devices_of(name: str) -> Iterator[list[str]]:
    yield [name, get_backend(name).device_name]
    choices = backend_class(name).device_names()
    if len(choices) > 1:
        yield from ([f"{name}:{index}", device] for index, device in enumerate(choices))
