"""Writes PyTorch's zip checkpoints."""

from __future__ import annotations

import collections
import pickle
import struct
import zipfile
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, cast

from proa._C import Tensor
from proa._size import Size
from proa.functions import device
from proa.nn import Parameter
from proa.rules.dtypes import DType
from proa.serialization._files import Sink
from proa.serialization._memory import Block, View, lay_out, values_of
from proa.serialization._torch_names import STORAGE_NAMES

_ALIGNMENT = 64  # of each record, so that PyTorch can map the file
_RECORD_HEADER_BYTES = 30 + 4 + 20  # the fixed part, the head of our padding, the zip64 sizes


class TorchArchive:
    """A file that is ready to be written."""

    def __init__(self, value: object, protocol: int) -> None:
        pickler = _Pickler(protocol)
        try:
            pickler.save(value)
        except (pickle.PicklingError, AttributeError, RecursionError, TypeError) as error:
            raise TypeError(f"save: the value cannot be pickled: {error}") from error
        views = lay_out([part for part in pickler.parts if isinstance(part, Tensor)])
        blocks = dict.fromkeys(view.block for view in views)
        keys = {block: str(number) for number, block in enumerate(blocks)}
        places = (_place(view, keys) for view in views)
        parts = [next(places) if isinstance(part, Tensor) else part for part in pickler.parts]
        self._records: dict[str, Any] = {
            "data.pkl": b"".join([pickle.PROTO, bytes([protocol]), *parts, pickle.STOP]),
            "byteorder": b"little",
            **{f"data/{key}": block.data.data for block, key in keys.items()},
            "version": b"3\n",
        }

    def write(self, sink: Sink) -> None:
        with zipfile.ZipFile(cast(Any, sink), "w") as archive:
            for name, data in self._records.items():
                info = zipfile.ZipInfo(f"archive/{name}")
                padding = -(sink.tell() + _RECORD_HEADER_BYTES + len(info.filename)) % _ALIGNMENT
                info.extra = b"FB" + struct.pack("<H", padding) + bytes(padding)
                with archive.open(info, "w", force_zip64=True) as record:
                    record.write(data)


@dataclass
class _Name:
    """Something in PyTorch, which a pickle can name without importing it."""

    dotted: str

    def code(self) -> bytes:
        module, _, name = self.dotted.rpartition(".")
        return pickle.GLOBAL + f"{module}\n{name}\n".encode()


@dataclass
class _Arguments:
    """Those of `_rebuild_tensor_v2`."""

    tensor: Tensor


# Only the pickler that is written in Python can be given opcodes, and its stubs omit those methods.
_PythonPickler: Any = pickle._Pickler


class _Pickler(_PythonPickler):  # type: ignore[misc]
    """Leaves a tensor among the bytes where its place goes, which depends on the later tensors."""

    def __init__(self, protocol: int) -> None:
        self.parts: list[bytes | Tensor] = []
        output = SimpleNamespace(write=lambda part: self.parts.append(bytes(part)))
        super().__init__(output, protocol)

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        if isinstance(obj, DType):
            obj = _Name(f"torch.{obj.name}")
        if isinstance(obj, _Name):
            self.parts.append(obj.code())
        elif isinstance(obj, _Arguments):
            self.parts += [pickle.MARK, values_of(obj.tensor)]
            self.save(obj.tensor.requires_grad)
            self.save(collections.OrderedDict())  # its hooks
            self.parts.append(pickle.TUPLE)
        elif type(obj) is bytes and not obj:  # PyTorch refuses pickle's own `bytes()`
            self._call("_codecs.encode", ("", "latin1"))
        elif type(obj) is Size:
            self._call("torch.Size", (tuple(obj),))
        elif type(obj) is device:
            self._call("torch.device", (obj.type,))
        elif isinstance(obj, Tensor) and id(obj) not in self.memo:
            self._call(*_reduced(obj))
            if id(obj) not in self.memo:
                self.memoize(obj)
        else:
            super().save(obj, save_persistent_id)

    def _call(self, function: str, arguments: object) -> None:
        self.save(_Name(function))
        self.save(arguments)
        self.parts.append(pickle.REDUCE)


def _reduced(tensor: Tensor) -> tuple[str, object]:
    rebuild, state = "torch._utils._rebuild_tensor_v2", dict(vars(tensor))
    if type(tensor) is Parameter:
        hooks: dict[int, object] = collections.OrderedDict()
        arguments = values_of(tensor), tensor.requires_grad, hooks
        if state:
            return "torch._utils._rebuild_parameter_with_state", (*arguments, state)
        return "torch._utils._rebuild_parameter", arguments
    if type(tensor) is Tensor and not state:
        return rebuild, _Arguments(tensor)
    kind = _Name("torch.Tensor") if type(tensor) is Tensor else type(tensor)
    return "torch._tensor._rebuild_from_type_v2", (_Name(rebuild), kind, _Arguments(tensor), state)


def _place(view: View, keys: dict[Block, str]) -> bytes:
    """Pushes a tensor's storage, offset, shape and strides."""
    block = view.block
    storage = "storage", _Name(f"torch.{STORAGE_NAMES[block.dtype]}"), keys[block], "cpu"
    layout = map(_literal, (view.offset, view.shape, view.strides))
    return _literal((*storage, block.count)) + pickle.BINPERSID + b"".join(layout)


def _literal(value: object) -> bytes:
    """Opcodes that leave the pickle's memo alone."""
    match value:
        case _Name():
            return value.code()
        case tuple():
            return pickle.MARK + b"".join(map(_literal, value)) + pickle.TUPLE
        case str():
            return pickle.BINUNICODE + struct.pack("<I", len(value)) + value.encode("ascii")
    return pickle.LONG1 + struct.pack("<Bq", 8, value)
