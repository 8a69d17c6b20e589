"""Names that programs import at the top, but use only on hardware that is not there."""

from __future__ import annotations

from typing import NoReturn

from proa.compat._messages import lacks


class Unavailable:
    """A subclass can be imported and tested for with `isinstance`, but raises when called."""

    def __new__(cls, *args: object, **kwargs: object) -> NoReturn:
        module = cls.__module__.replace("proa.compat._shims", "torch")
        raise NotImplementedError(lacks(f"{module}.{cls.__name__}"))
