"""Reads PyTorch's zip checkpoints: a pickle, and one record for each block of memory."""

from __future__ import annotations

import io
import pickle
import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from proa._C import Tensor
from proa.rules.dtypes import DType
from proa.serialization import _torch_names
from proa.serialization._errors import (
    CheckpointError,
    ForeignFileError,
    damaged,
    parsing,
    truncated,
)
from proa.serialization._memory import read_block
from proa.serialization._placing import Placer
from proa.serialization._safe_pickle import interpret

ZIP_MAGIC = b"PK\x03\x04"

_KNOWN = _torch_names.FUNCTIONS | _torch_names.VALUES


def read_torch(
    stream: IO[bytes], size: int, place: Placer, weights_only: bool, options: dict[str, Any]
) -> Any:
    archive = _Archive(stream, size, place)
    data = archive.read("data.pkl")
    if weights_only:
        with parsing("its pickle"):
            value = interpret(data, archive.load_storage)
    else:
        value = _TrustingUnpickler(data, archive, options).load()
    place.finish()
    return value


class _Archive:
    def __init__(self, stream: IO[bytes], size: int, place: Placer) -> None:
        try:
            self._zip = zipfile.ZipFile(stream)
        except (zipfile.BadZipFile, NotImplementedError, ValueError, struct.error) as error:
            raise truncated(f"the directory that ends a zip file is unreadable ({error})") from None
        self._unclaimed = size
        self._place = place
        self._blocks: dict[str, Tensor] = {}
        # Every record lies in one folder, which is named after the file as it was first saved.
        self._records = {info.filename.partition("/")[2]: info for info in self._zip.infolist()}
        if "data.pkl" not in self._records:
            raise ForeignFileError("the file is not a checkpoint: it is a zip of something else")
        if "constants.pkl" in self._records:
            raise ForeignFileError("the file is not a checkpoint: it is a TorchScript program")
        if "byteorder" in self._records and self.read("byteorder") != b"little":
            raise CheckpointError("the file was saved on a big-endian machine")

    def read(self, name: str) -> bytes:
        with self._opened(name) as record:
            return record.read()

    def load_storage(self, identity: object) -> Tensor:
        match identity:
            case ("storage", DType() as dtype, str(key), str(location), int(count)):
                if key not in self._blocks:
                    read = self._block(f"data/{key}", dtype, count)
                    self._blocks[key] = self._place(read, location)
                block = self._blocks[key]
                if block.dtype is dtype or count == 0:
                    return block if count else block.to(dtype)
        raise damaged("a tensor's storage is described wrongly")

    def _block(self, name: str, dtype: DType, count: int) -> Tensor:
        with self._opened(name) as record:
            if (size := self._records[name].file_size) != count * dtype.itemsize:
                raise damaged(f"{name!r:.200} has {size} bytes, which its tensor does not")
            return read_block(record, dtype, (count,))

    @contextmanager
    def _opened(self, name: str) -> Iterator[IO[bytes]]:
        if (info := self._records.get(name)) is None:
            raise damaged(f"the record {name!r:.200} is missing")
        if info.compress_type != zipfile.ZIP_STORED or info.flag_bits & 1:
            raise ForeignFileError(
                "the file is not a checkpoint as PyTorch writes them: it is compressed or "
                "encrypted; unzip it, and pack it again with `zip -0 -r`"
            )
        self._unclaimed -= max(info.file_size, info.compress_size)
        if self._unclaimed < 0 or not 0 <= info.header_offset < 2**60:
            raise damaged("its records claim bytes that it does not have")
        try:
            with parsing("a zip record"), self._zip.open(info) as record:
                yield record
        except (zipfile.BadZipFile, EOFError) as error:
            raise damaged(f"the record {name!r:.200} cannot be read ({error})") from None


class _TrustingUnpickler(pickle.Unpickler):
    def __init__(self, data: bytes, archive: _Archive, options: dict[str, Any]) -> None:
        super().__init__(io.BytesIO(data), **options)
        self._archive = archive

    def find_class(self, module: str, name: str, /) -> Any:
        dotted = f"{module}.{name}"
        _torch_names.check_supported(dotted)
        return _KNOWN[dotted] if dotted in _KNOWN else super().find_class(module, name)

    def persistent_load(self, identity: Any, /) -> Any:
        return self._archive.load_storage(identity)
