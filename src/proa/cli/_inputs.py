"""A network's feed, from `--input` and `--shape`."""

from __future__ import annotations

import math
import re
import sys
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

import proa
from proa._C import Tensor
from proa._text import printable
from proa.cli._tables import read_table
from proa.runtime._network import Declared

_MOST_ELEMENTS = 1 << 30  # of a random input, or of an array in an archive

Sizes = tuple[int, ...]
Inputs = Mapping[str, Declared]


def described(declared: Declared) -> str:
    sizes = "any shape" if declared.shape is None else ", ".join(map(str, declared.shape))
    return f"{declared.dtype.name}[{sizes}]"


def parse_shapes(options: Sequence[str], inputs: Inputs) -> dict[str, Sizes]:
    shapes = {}
    for option in options:
        name, text = _named(option, inputs, "--shape")
        if not re.fullmatch(r"(\d{1,18}([x,]\d{1,18})*)?", text, re.ASCII):
            raise ValueError(f"--shape {option}: sizes are written as in {name}=1x3x224x224")
        shapes[name] = tuple(map(int, re.findall(r"\d+", text)))
    return shapes


def guessed_shapes(inputs: Inputs, given: Mapping[str, Sizes], size: int = 1) -> dict[str, Sizes]:
    """Adds the other required inputs. Of the sizes that `given` leaves open, a batch's is 1."""
    declared = {name: x.shape or () for name, x in inputs.items() if x.is_required or name in given}
    known = {shape[0]: 1 for shape in declared.values() if len(shape) > 1}
    for name, sizes in given.items():
        known.update(zip(declared[name], sizes, strict=False))
    return {
        name: tuple(n if isinstance(n, int) else known.get(n, size) for n in shape)
        for name, shape in declared.items()
    } | dict(given)


def read_feed(files: Sequence[str], shapes: Mapping[str, Sizes], inputs: Inputs) -> dict[str, Any]:
    """An input that has a shape but no file is random."""
    for name, shape in shapes.items():
        if math.prod(size or 1 for size in shape) > _MOST_ELEMENTS:
            raise ValueError(
                f"input {name!r} has shape {shape}, and the limit is {_MOST_ELEMENTS} elements"
            )
    feed: dict[str, Any] = {}
    for option in files:
        found = _read(option, shapes, inputs)
        if twice := feed.keys() & found.keys():
            raise ValueError(f"input {min(twice)!r} is given twice")
        feed |= {name: _narrowed(array, inputs[name]) for name, array in found.items()}
    if missing := [n for n, x in inputs.items() if x.is_required and n not in {*feed, *shapes}]:
        name, sizes = missing[0], "x".join(map(str, guessed_shapes(inputs, shapes)[missing[0]]))
        raise ValueError(
            f"missing {', '.join(f'input {n!r} of {described(inputs[n])}' for n in missing)}; "
            f"give --input {name}=FILE, or --shape {name}={sizes} for random values"
        )
    generator = proa.Generator().manual_seed(0)
    for name in inputs:
        if name in shapes and name not in feed:
            feed[name] = _random(shapes[name], inputs[name], generator)
    return feed


def _stored_dtype(declared: Declared) -> np.dtype[Any]:
    """NumPy has no bfloat16, so a file holds float32 instead."""
    return np.dtype("float32" if declared.dtype is proa.bfloat16 else declared.dtype.name)


def _narrowed(array: NDArray[Any], declared: Declared) -> Tensor | NDArray[Any]:
    if declared.dtype is proa.bfloat16 and array.dtype.name == "float32":
        return proa.tensor(array, dtype=proa.bfloat16)
    return array


def _random(shape: Sizes, declared: Declared, generator: proa.Generator) -> Tensor:
    if declared.dtype.is_floating_point:
        return proa.randn(shape, generator=generator).to(declared.dtype)
    # Whether it is a token, an index or a mask, 0 and 1 are the likeliest to be valid.
    return proa.randint(0, 2, shape, generator=generator).to(declared.dtype)


def _named(option: str, inputs: Inputs, flag: str) -> tuple[str, str]:
    """A name may itself hold `=`, and may be left out where there is one input."""
    for name in sorted(inputs, key=len, reverse=True):
        if option.startswith(f"{name}="):
            return name, option[len(name) + 1 :]
    required = [name for name, declared in inputs.items() if declared.is_required]
    if len(required) == 1 and ("=" not in option or Path(option).exists()):
        return required[0], option
    raise ValueError(
        f"{flag} {option} does not start with an input's name and =; they are {required}"
    )


def _read(option: str, shapes: Mapping[str, Sizes], inputs: Inputs) -> dict[str, NDArray[Any]]:
    is_whole_archive = option.lower().endswith(".npz") and Path(option).exists()
    name, file = (None, option) if is_whole_archive else _named(option, inputs, "--input")
    path = Path(file)
    try:
        if name is None or path.suffix.lower() == ".npz":
            arrays = _from_archive(path, name, inputs)
        elif path.suffix.lower() == ".npy":
            with path.open("rb") as stream:
                arrays = {name: _array(stream, path.stat().st_size)}
        elif path.suffix.lower() in (".csv", ".tsv", ".txt"):
            table = read_table(path, _stored_dtype(inputs[name]))
            arrays = {name: table if name in shapes else _fitted(table, inputs[name])}
        else:
            raise ValueError("an input must be a .npy, .npz or .csv file")
        return {key: x.reshape(shapes.get(key, x.shape)) for key, x in arrays.items()}
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error, TokenError) as error:
        raise ValueError(f"{path}: {error}") from None


def _from_archive(path: Path, name: str | None, inputs: Inputs) -> dict[str, NDArray[Any]]:
    with zipfile.ZipFile(path) as archive:
        members = {item.filename.removesuffix(".npy"): item for item in archive.infolist()}
        wanted = [name] if name else [n for n, x in inputs.items() if x.is_required or n in members]
        if len(members) == len(wanted) == 1:
            members = dict(zip(wanted, members.values(), strict=True))
        if not (found := [key for key in wanted if key in members]):
            raise ValueError(f"it has the arrays {list(members)}, but none of {wanted}")
        if not name and (unused := [key for key in members if key not in inputs]):
            note = printable(f"{path}: the arrays {unused} are no inputs, and are left out")
            print(note, file=sys.stderr)
        return {key: _array(archive.open(members[key]), members[key].file_size) for key in found}


def _array(stream: Any, file_size: int) -> NDArray[Any]:
    """Looks at the header first, so that a damaged one takes no memory."""
    formats = np.lib.format
    is_old = formats.read_magic(stream) == (1, 0)
    shape, _, dtype = (formats.read_array_header_1_0 if is_old else formats.read_array_header_2_0)(
        stream
    )
    if dtype.kind not in "biuf":
        raise ValueError(f"it holds {dtype}, not numbers")
    if math.prod(shape) > _MOST_ELEMENTS:
        raise ValueError(f"it has shape {shape}, and the limit is {_MOST_ELEMENTS} elements")
    if math.prod(shape) * dtype.itemsize > file_size:
        raise ValueError(f"it is too short for its shape {shape}")
    stream.seek(0)
    return formats.read_array(stream)


def _fitted(table: NDArray[Any], declared: Declared) -> NDArray[Any]:
    """A row is one example, whatever its shape. A vector may be a row or a column."""
    shape = declared.shape
    if shape is None or len(shape) == 2:
        return table
    if len(shape) < 2:
        return (
            table.reshape((-1,) if shape or table.size > 1 else ()) if 1 in table.shape else table
        )
    example = [size for size in shape[1:] if isinstance(size, int)]
    if len(example) == len(shape) - 1 and math.prod(example) == table.shape[1]:
        return table.reshape(len(table), *example)
    raise ValueError(
        f"it has {table.shape[0]} rows of {table.shape[1]} values; say with --shape how they "
        f"make {described(declared)}"
    )
