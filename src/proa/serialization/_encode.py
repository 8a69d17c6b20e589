"""Turns a nested value into a checkpoint: a table of nodes, and the entries that they name."""

from __future__ import annotations

import collections
import json
import math
import pathlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from proa._C import Tensor
from proa.functions import Generator, device
from proa.rules import dtypes
from proa.serialization import _schema
from proa.serialization._container import METADATA, Container, Entry
from proa.serialization._limits import (
    checked_key,
    checked_range,
    checked_shape,
    is_plain_numpy_dtype,
)
from proa.serialization._memory import Block, lay_out, values_of

MAX_DEPTH = 100

Node = dict[str, Any]
Path = tuple[object, ...]

_DTYPES = {np.dtype(dtype.name): dtype for dtype in dtypes.ALL if dtype is not dtypes.bfloat16}
_FACTORY_NAMES = {factory: name for name, factory in _schema.FACTORIES.items()}


def encode(value: object, kind: str = _schema.CHECKPOINT, **metadata: str) -> Container:
    encoder = _Encoder()
    root = encoder.reference(value, ())
    encoder.place_tensors()
    contents = json.dumps({"nodes": encoder.nodes, "root": root}, separators=(",", ":"))
    metadata |= {
        _schema.KIND_KEY: kind,
        _schema.VERSION_KEY: str(_schema.VERSIONS[kind]),
        _schema.CONTENTS_KEY: contents,
    }
    return Container(encoder.entries, metadata)


class _Encoder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.entries: dict[str, Entry] = {}
        self._tensors: list[tuple[Tensor, Node, Path]] = []
        # By id. The value is kept so that its id is not reused; the index is None until it is done.
        self._seen: dict[int, tuple[object, int | None]] = {}

    def reference(self, value: Any, path: Path) -> object:
        """The value itself if JSON holds it exactly, or else `[index of its node]`."""
        kind = type(value)
        if (
            value is None
            or kind in (bool, str)
            or (kind is int and abs(value) <= 2**53)
            or (kind is float and math.isfinite(value))
        ):
            return value
        if id(value) not in self._seen:
            if len(path) > MAX_DEPTH:
                raise ValueError(f"save: {_place(path[:3])} is nested over {MAX_DEPTH} deep")
            self._seen[id(value)] = value, None
            self.nodes.append(self._node(value, path))
            self._seen[id(value)] = value, len(self.nodes) - 1
        if (index := self._seen[id(value)][1]) is None:
            raise ValueError(f"save: {_place(path)} contains itself")
        return [index]

    def place_tensors(self) -> None:
        views = lay_out([tensor for tensor, _, _ in self._tensors])
        placed = list(zip(views, self._tensors, strict=True))
        names: dict[Block, str] = {}
        # A tensor that is its whole block gives the entry its name and shape, for other readers.
        for view, (_, node, path) in sorted(placed, key=lambda pair: not pair[0].is_whole_block):
            if view.block not in names:
                if view.is_whole_block:
                    names[view.block] = self._add(path, view.block, view.shape)
                else:
                    names[view.block] = self._add((*path, "block"), view.block, (view.block.count,))
            node["entry"] = name = names[view.block]
            if not view.is_whole_block or view.shape != self.entries[name].shape:
                node["view"] = {"offset": view.offset, "shape": view.shape, "strides": view.strides}

    def _node(self, value: Any, path: Path) -> Node:
        kind = type(value)
        if kind in _schema.TYPE_NAMES:
            return self._compound(_schema.TYPE_NAMES[kind], value, path)
        if kind in (np.ndarray, np.memmap) or isinstance(value, np.generic):
            return self._array(value, path)
        if kind is int:
            return {"type": "int", "value": hex(value)}
        if kind is float:
            return {"type": "float", "value": repr(value)}
        if kind is complex:
            return {"type": "complex", "items": self._items((value.real, value.imag), path)}
        if kind is range:
            bounds = value.start, value.stop, value.step
            checked_range(*bounds)
            return {"type": "range", "items": self._items(bounds, path)}
        if kind is dtypes.DType:
            return {"type": "dtype", "value": value.name}
        if kind is device:
            return {"type": "device", "value": str(value)}
        if kind is type(pathlib.Path()):
            return {"type": "path", "value": value.as_posix()}
        if kind is Generator:
            return {"type": "generator", "state": self.reference(value.get_state(), path)}
        hint = "its state_dict()" if hasattr(value, "state_dict") else "plain values"
        raise _refusal(path, f"a {kind.__module__}.{kind.__qualname__}", hint)

    def _compound(self, name: str, value: Any, path: Path) -> Node:
        node: Node = {"type": name}
        if name in _schema.TENSORS:
            self._tensors.append((values_of(value), node, path))
            if value.requires_grad:
                node["requires_grad"] = True
            if value._device:
                node["device"] = str(value.device)
        elif name in _schema.SEQUENCES:
            node["items"] = self._items(value, path)
        elif name in _schema.SETS:
            node["items"] = self._keys(value, path)
        elif name in _schema.BYTES:
            block = Block(dtypes.uint8, np.frombuffer(value, np.uint8))
            node["entry"] = self._add(path, block, (len(value),))
        elif name in _schema.MAPPINGS:
            node["keys"] = self._keys(value, path)
            node["values"] = [self.reference(item, (*path, key)) for key, item in value.items()]
        if isinstance(value, collections.defaultdict):
            if value.default_factory not in _FACTORY_NAMES:
                raise _refusal(path, "a defaultdict with a factory of its own", "a dict")
            node["factory"] = _FACTORY_NAMES[value.default_factory]
        if attributes := getattr(value, "__dict__", None):
            node["attributes"] = {
                key: self.reference(item, (*path, key)) for key, item in attributes.items()
            }
        return node

    def _items(self, items: Iterable[object], path: Path) -> list[object]:
        return [self.reference(item, (*path, index)) for index, item in enumerate(items)]

    def _keys(self, keys: Iterable[object], path: Path) -> list[object]:
        try:
            checked = [checked_key(key) for key in keys]
        except ValueError as error:
            raise ValueError(f"save: in {_place(path)}, {error}") from None
        return self._items(checked, path)

    def _array(self, value: Any, path: Path) -> Node:
        array = np.asarray(value, order="C")
        if not is_plain_numpy_dtype(array.dtype.str):
            raise _refusal(path, f"a NumPy value of dtype {array.dtype}", "a list")
        block = Block(_DTYPES.get(array.dtype, dtypes.uint8), array.reshape(-1).view(np.uint8))
        shape = checked_shape(array.shape)
        return {
            "type": "numpy_scalar" if isinstance(value, np.generic) else "numpy_array",
            "entry": self._add(path, block, shape if array.dtype in _DTYPES else (block.count,)),
            "dtype": array.dtype.str,
            "shape": shape,
        }

    def _add(self, path: Path, block: Block, shape: tuple[int, ...]) -> str:
        name = ".".join(map(str, path)).encode(errors="replace").decode() or "value"
        while name in self.entries or name == METADATA:
            name = f"{name}#{len(self.entries)}"
        self.entries[name] = Entry(block, shape)
        return name


def _place(path: Path) -> str:
    return "obj" + "".join(f"[{key!r}]" for key in path)


def _refusal(path: Path, what: str, instead: str) -> TypeError:
    return TypeError(
        f"save: {_place(path)} is {what}, which a checkpoint cannot hold; "
        f'save {instead} instead, or pickle it with format="torch"'
    )
