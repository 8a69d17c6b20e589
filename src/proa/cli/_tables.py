"""Reads a CSV file of numbers, as a program or a spreadsheet saves it."""

from __future__ import annotations

import codecs
import csv
import io
import re
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

_NUMBER = re.compile(
    r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d{1,4})?|inf|infinity|nan)", re.I | re.ASCII
)
_TRUTHS = {"true": "1", "false": "0"}

_Rows = list[tuple[int, list[str]]]  # each with its line number


def read_table(path: Path, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Rows by columns. Blank rows, and rows of text above the numbers, are left out."""
    data = path.read_bytes()
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Only the header can hold other characters than ASCII, so its encoding does not matter.
    text = data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
    rows = _body(text)
    mark = _decimal_mark(rows)
    for line, cells in rows:
        if len(cells) != len(rows[0][1]):
            raise ValueError(
                f"line {line} has {len(cells)} values, but line {rows[0][0]} has {len(rows[0][1])}"
            )
    values = [[_value(cell, mark, dtype, line) for cell in cells] for line, cells in rows]
    return np.array(values, dtype)


def _body(text: str) -> _Rows:
    """The rows from the first that has a number, under the separator that those rows use."""
    for separator in ";\t,":
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True
        )
        try:
            rows = [(reader.line_num, _trimmed(cells)) for cells in reader]
        except csv.Error as error:
            raise ValueError(f"line {reader.line_num}: {error}") from None
        rows = [(line, cells) for line, cells in rows if cells]
        first = next((i for i, (_, cells) in enumerate(rows) if any(map(_is_numeric, cells))), None)
        if first is None:
            continue
        lines = re.split(r"\r\n?|\n", text)
        if separator == "," or separator in lines[rows[first][0] - 1]:
            _check_header(rows[:first], rows[first])
            return rows[first:]
    raise ValueError("there are no numbers in it")


def _check_header(above: _Rows, first: tuple[int, list[str]]) -> None:
    """What is taken for a header must not be data, and must not show that a value was split."""
    for line, cells in above:
        if all(re.fullmatch(r"[-+(\u2212$]?[\d.]\S*|#?N/?A|#[A-Z/0]+[!?]", cell) for cell in cells):
            raise ValueError(f"line {line}: {cells[0]!r} is not a number")
    line, cells = first
    if above and len(above[-1][1]) == 1 and len(cells) == 2 and all(map(str.isdigit, cells[1:])):
        raise ValueError(
            f"line {line} may be two values or one with a decimal comma, since the header names "
            "one column; use a decimal point, or name both columns"
        )


def _trimmed(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_numeric(cell: str) -> bool:
    return cell.lower() in _TRUTHS or bool(_NUMBER.fullmatch(cell.replace(",", ".")))


def _decimal_mark(rows: _Rows) -> str:
    with_comma = [(line, cell) for line, cells in rows for cell in cells if "," in cell]
    if not with_comma:
        return "."
    line, cell = with_comma[0]
    has_points = any("." in cell for _, cells in rows for cell in cells)
    if has_points or all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) for _, cell in with_comma):
        raise ValueError(
            f"line {line}: the comma in {cell!r} may mark decimals or thousands; save the file "
            "with decimal points and without thousands separators"
        )
    return ","


def _value(cell: str, mark: str, dtype: np.dtype[Any], line: int) -> float | int:
    text = _TRUTHS.get(cell.lower(), cell.replace(mark, ".").replace("\u2212", "-"))
    if not _NUMBER.fullmatch(text):
        raise ValueError(
            f"line {line}: {repr(cell[:40]) if cell else 'an empty cell'} is not a number"
        )
    number = Decimal(text)
    if dtype.kind == "f":
        if not number.is_finite() or abs(float(text)) <= float(np.finfo(dtype).max):
            return float(text)
    elif number.is_finite() and number == int(number):
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if low <= number <= high:
            return int(number)
    raise ValueError(f"line {line}: {cell[:40]} is not a value of {dtype.name}")
