"""Types of the command line's arguments."""

from __future__ import annotations

import argparse
from pathlib import Path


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


def sentence(summary: str) -> str:
    return f"{summary[0].upper()}{summary[1:]}."
