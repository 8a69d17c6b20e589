"""The safetensors container, streamed straight from and into tensors' memory."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import IO, Any

from proa._C import Tensor
from proa.rules import dtypes
from proa.rules.dtypes import DType
from proa.serialization._errors import CheckpointError, damaged, parsing, truncated
from proa.serialization._files import Sink
from proa.serialization._limits import checked_counts, checked_shape
from proa.serialization._memory import Block, read_block

METADATA = "__metadata__"
MAX_HEADER_BYTES = 100_000_000  # the container's own limit

_CODES = {
    dtypes.bool_: "BOOL",
    dtypes.uint8: "U8",
    dtypes.int8: "I8",
    dtypes.int16: "I16",
    dtypes.int32: "I32",
    dtypes.int64: "I64",
    dtypes.float16: "F16",
    dtypes.bfloat16: "BF16",
    dtypes.float32: "F32",
    dtypes.float64: "F64",
}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}


@dataclass
class Entry:
    block: Block
    shape: tuple[int, ...]


class Container:
    """A file that is ready to be written."""

    def __init__(self, entries: Mapping[str, Entry], metadata: Mapping[str, str]) -> None:
        # With the widest elements first, every entry is aligned for readers that map the file.
        ordered = sorted(entries.items(), key=lambda item: -item[1].block.dtype.itemsize)
        header: dict[str, object] = {METADATA: dict(metadata)}
        start = 0
        for name, entry in ordered:
            end = start + entry.block.data.size
            code = _CODES[entry.block.dtype]
            header[name] = {"dtype": code, "shape": entry.shape, "data_offsets": (start, end)}
            start = end
        text = json.dumps(header, separators=(",", ":")).encode()
        self._header = text + b" " * (-len(text) % 8)
        self._blocks = [entry.block for _, entry in ordered]
        if len(self._header) > MAX_HEADER_BYTES:
            raise ValueError(
                f"save: the values other than tensors take {len(text)} bytes, and the limit is "
                f"{MAX_HEADER_BYTES}; turn long lists into tensors or arrays"
            )

    def write(self, sink: Sink) -> None:
        sink.write(len(self._header).to_bytes(8, "little") + self._header)
        for block in self._blocks:
            sink.write(block.data)


def is_container(start: bytes) -> bool:
    return start[8:9] == b"{" and int.from_bytes(start[:8], "little") < 2**32


class Reader:
    """Reads the header at once, and the tensors on request."""

    def __init__(self, stream: IO[bytes], size: int) -> None:
        length = int.from_bytes(stream.read(8), "little")
        if length > MAX_HEADER_BYTES:
            raise damaged(f"its header claims {length} bytes, over the limit of {MAX_HEADER_BYTES}")
        if 8 + length > size:
            raise truncated(f"it has {size} bytes, but its header alone takes {8 + length}")
        self._stream = stream
        self._available = size - 8 - length
        with parsing("its header"):
            self._header = json.loads(stream.read(length), object_pairs_hook=_without_repeats)
            self.metadata: dict[str, Any] = {**(self._header.pop(METADATA, None) or {})}

    def tensors(self) -> dict[str, Tensor]:
        with parsing("its header"):
            entries = [_described(name, fields) for name, fields in self._header.items()]
        entries.sort(key=lambda entry: entry[0])
        # The entries tile the data, so together they cannot claim more memory than the file has.
        reach = 0
        for (start, end), name, dtype, shape in entries:
            if start != reach or end - start != math.prod(shape) * dtype.itemsize:
                raise damaged(f"{name!r:.200} of shape {shape} does not fit bytes {start} to {end}")
            reach = end
        if reach > self._available:
            raise truncated(f"it has {self._available} of its tensors' {reach} bytes")
        read = {name: read_block(self._stream, dtype, shape) for _, name, dtype, shape in entries}
        return {name: read[name] for name in self._header}


def _described(name: str, fields: Any) -> tuple[tuple[int, int], str, DType, tuple[int, ...]]:
    if (code := fields["dtype"]) not in _DTYPES:
        raise CheckpointError(f"{name!r:.200} has the dtype {code!r:.20}, which Proa lacks")
    start, end = checked_counts(fields["data_offsets"])
    return (start, end), name, _DTYPES[code], checked_shape(fields["shape"])


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) != len(pairs):
        raise ValueError("a name is given twice")
    return fields
