"""Rebuilds the value in a checkpoint. Nodes refer only to earlier ones, so nothing recurses."""

from __future__ import annotations

import argparse
import json
import pathlib
from typing import IO, Any

import numpy as np

from proa import _C
from proa._C import Tensor
from proa.functions import Generator
from proa.rules import dtypes
from proa.serialization import _schema
from proa.serialization._container import Reader
from proa.serialization._errors import ForeignFileError, NewerFormatError, damaged, parsing
from proa.serialization._limits import (
    checked_key,
    checked_range,
    checked_shape,
    numpy_elements,
)
from proa.serialization._memory import bytes_of, view_of
from proa.serialization._placing import Placer, device_or_cpu


def decode(stream: IO[bytes], size: int, place: Placer) -> Any:
    """The saved value; or, from a plain safetensors file, a dict of its tensors."""
    reader = Reader(stream, size)
    is_plain = _schema.KIND_KEY not in reader.metadata
    if not is_plain:
        check_format(reader.metadata, _schema.CHECKPOINT)
    entries = reader.tensors()
    if is_plain:
        value = {name: place(block, "cpu") for name, block in entries.items()}
    else:
        value = contents_of(reader.metadata, entries, place)
    place.finish()
    return value


def contents_of(
    metadata: dict[str, Any], entries: dict[str, Tensor], place: Placer | None = None
) -> Any:
    """Without `place`, tensors stay on the CPU."""
    with parsing("its table of contents"):
        contents = json.loads(metadata[_schema.CONTENTS_KEY])
        decoder = _Decoder(entries, place)
        for node in contents["nodes"]:
            decoder.add(node)
        return decoder.value(contents["root"])


def check_format(metadata: dict[str, Any], wanted: str) -> None:
    if (kind := metadata[_schema.KIND_KEY]) != wanted:
        loader = _schema.LOADERS.get(str(kind))
        hint = f"; use {loader}" if loader else ""
        raise ForeignFileError(f"the file is not a {wanted}: it is a Proa {kind!r:.40}{hint}")
    with parsing("its format version"):
        version = int(metadata[_schema.VERSION_KEY])
    if version < 1:
        raise damaged(f"there is no format version {version}")
    if version > _schema.VERSIONS[wanted]:
        raise NewerFormatError(
            f"the file has format version {version}, and this release reads up to "
            f"{_schema.VERSIONS[wanted]}; upgrade Proa"
        )


class _Decoder:
    def __init__(self, entries: dict[str, Tensor], place: Placer | None) -> None:
        self._entries, self._place = entries, place
        self._placed: dict[str, Tensor] = {}
        self._values: list[Any] = []

    def value(self, reference: object) -> Any:
        match reference:
            case [int(index)] if 0 <= index < len(self._values):
                return self._values[index]
            case list() | dict():
                raise ValueError("a reference is not to an earlier node")
        return reference

    def add(self, node: dict[str, Any]) -> None:
        value = self._built(node)
        for name, reference in node.get("attributes", {}).items():
            vars(value)[name] = self.value(reference)
        self._values.append(value)

    def _built(self, node: dict[str, Any]) -> Any:
        match name := node["type"]:
            case _ if name in _schema.TENSORS:
                block = self._block(node["entry"], str(node.get("device", "cpu")))
                values = view_of(block, **node["view"]) if "view" in node else block
                tensor = _C.as_subclass(_schema.TENSORS[name], values)
                tensor.requires_grad = node.get("requires_grad", False)
                return tensor
            case _ if name in _schema.SEQUENCES:
                return _schema.SEQUENCES[name](self._all(node["items"]))
            case _ if name in _schema.SETS:
                return _schema.SETS[name](map(checked_key, self._all(node["items"])))
            case _ if name in _schema.MAPPINGS:
                keys = map(checked_key, self._all(node["keys"]))
                items = dict(zip(keys, self._all(node["values"]), strict=True))
                factory = [_schema.FACTORIES[node["factory"]]] if name == "default_dict" else []
                return _schema.MAPPINGS[name](*factory, items)
            case _ if name in _schema.BYTES:
                return _schema.BYTES[name](self._taken(node).data)
            case "numpy_array" | "numpy_scalar":
                flat = numpy_elements(self._taken(node), node["dtype"])
                array = flat.reshape(checked_shape(node["shape"]))
                return array if name == "numpy_array" else array[()]
            case "namespace":
                return argparse.Namespace()
            case "int":
                return int(node["value"], 16)
            case "float":
                return float(node["value"])
            case "complex":
                return complex(*self._all(node["items"]))
            case "range":
                return checked_range(*self._all(node["items"]))
            case "dtype":
                return dtypes.by_name(node["value"])
            case "device":
                return device_or_cpu(node["value"])
            case "path":
                return pathlib.Path(node["value"])
            case "generator":
                return Generator().set_state(self.value(node["state"]))
        raise ValueError(f"there is no node type {name!r}")

    def _block(self, entry: str, location: str) -> Tensor:
        if entry not in self._placed:
            block = self._entries[entry]
            self._placed[entry] = self._place(block, location, True) if self._place else block
        return self._placed[entry]

    def _all(self, references: list[object]) -> list[Any]:
        return [self.value(reference) for reference in references]

    def _taken(self, node: dict[str, Any]) -> np.typing.NDArray[np.uint8]:
        """An entry's bytes, once only: a file cannot have them copied over and over."""
        return bytes_of(self._entries.pop(node["entry"]))
