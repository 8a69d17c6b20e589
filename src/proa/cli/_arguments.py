"""Types of the command line's arguments."""

from __future__ import annotations

import argparse
from pathlib import Path

import proa


def count(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**63:
        raise argparse.ArgumentTypeError(
            f"expected a whole number from 0 to 2^63 - 1, not {text!r}"
        )
    return int(text)


def new_file(text: str) -> Path:
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} does not name a file in an existing folder")
    return path


def device(text: str) -> proa.device:
    try:
        return proa.device(text)
    except RuntimeError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def hardware(device: proa.device) -> str:
    """The device's name, and what is behind it."""
    return f"{device} ({proa.runtime.get_backend(str(device)).device_name})"


def sentence(summary: str) -> str:
    return f"{summary[0].upper()}{summary[1:]}."
