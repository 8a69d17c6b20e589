"""Checks and draws that the samplers and the loader share."""

from __future__ import annotations

from numbers import Integral

from proa.functions import Generator, randint


def checked_count(owner: str, name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{owner}: {name} must be an integer of at least {least}, not {value!r}")
    return int(value)


def check_flag(owner: str, name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise TypeError(f"{owner}: {name} must be True or False, not {value!r}")


def draw_seed(generator: Generator | None) -> int:
    return int(randint(2**62, (), generator=generator, device="cpu"))
