"""Takes the weights out of a serialised model, so that they are read once and not parsed."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

_VARINT, _DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}
# The way to the bytes: ModelProto.graph, GraphProto.initializer, TensorProto.raw_data.
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9
_LONGEST_HEADER = 20
_SMALLEST_WEIGHT = 4096


class Span(NamedTuple):
    start: int
    end: int


def without_weights(file: BinaryIO) -> tuple[bytes, dict[int, Span]]:
    """The model without its large initializers' bytes, and where each of them lies, by position.

    Raises ValueError if the file is no sequence of protobuf fields.
    """
    spans: dict[int, Span] = {}
    count = 0

    def read(span: Span) -> bytes:
        file.seek(span.start)
        return file.read(span.end - span.start)

    def rewritten(message: Span, wanted: int, rewrite: Callable[[Span], bytes | None]) -> bytes:
        parts, kept_from = [], message.start
        for number, start, content in _delimited_fields(file, message):
            if number == wanted:
                parts.append(read(Span(kept_from, start)))
                if (new := rewrite(content)) is not None:
                    parts += [_encoded(number << 3 | _DELIMITED), _encoded(len(new)), new]
                kept_from = content.end
        return b"".join([*parts, read(Span(kept_from, message.end))])

    def noted(content: Span) -> None:
        spans[count - 1] = content

    def initializer(content: Span) -> bytes:
        nonlocal count
        count += 1
        is_small = content.end - content.start < _SMALLEST_WEIGHT
        return read(content) if is_small else rewritten(content, _RAW_DATA, noted)

    whole = Span(0, file.seek(0, os.SEEK_END))
    return rewritten(whole, _GRAPH, lambda x: rewritten(x, _INITIALIZER, initializer)), spans


def _delimited_fields(file: BinaryIO, message: Span) -> Iterator[tuple[int, int, Span]]:
    """The number, the start and the content of each field that has a length."""
    start = message.start
    while start < message.end:
        file.seek(start)
        header = file.read(_LONGEST_HEADER)
        tag, used = _decoded(header, 0)
        kind, length = tag & 7, _FIXED_WIDTHS.get(tag & 7, 0)
        if kind == _DELIMITED:
            length, used = _decoded(header, used)
        elif kind == _VARINT:
            used = _decoded(header, used)[1]
        end = start + used + length
        if tag < 8 or (kind not in (_VARINT, _DELIMITED) and not length):
            raise ValueError(f"byte {start} starts no field")
        if end > message.end:
            raise ValueError(f"the field at byte {start} runs past the end")
        if kind == _DELIMITED:
            yield tag >> 3, start, Span(start + used, end)
        start = end


def _decoded(data: bytes, start: int) -> tuple[int, int]:
    number = 0
    for count, byte in enumerate(data[start:]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, start + count + 1
    raise ValueError("a number runs past the end")


def _encoded(number: int) -> bytes:
    shifts = range(0, max(number.bit_length(), 1), 7)
    return bytes(number >> shift & 0x7F | 0x80 * (number >> shift > 0x7F) for shift in shifts)
