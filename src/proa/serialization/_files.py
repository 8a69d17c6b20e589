"""Paths and file objects, opened so that a failed save does no harm."""

from __future__ import annotations

import io
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

File = str | os.PathLike[str] | IO[bytes]


class Sink:
    """Writes forwards only, which suits pipes and compressors too, and finishes short writes."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._written = 0

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        while rest:
            count: int | None = self._stream.write(rest)
            if count is None and isinstance(self._stream, io.RawIOBase):
                raise BlockingIOError("save: the file object must be in blocking mode")
            rest = rest[len(rest) if count is None else count :]
        self._written += len(whole)
        return len(whole)

    def tell(self) -> int:
        return self._written

    def flush(self) -> None:
        if hasattr(self._stream, "flush"):
            self._stream.flush()


@contextmanager
def writing(file: File) -> Iterator[Sink]:
    if not isinstance(file, str | os.PathLike):
        _check_stream("save", file, "write")
        yield (sink := Sink(file))
        sink.flush()
    elif os.path.exists(file) and not os.path.isfile(file):
        with open(file, "wb") as stream:  # a pipe or a device must not be replaced
            yield Sink(stream)
    else:
        with _replacing(os.path.realpath(file)) as replacement:
            yield Sink(replacement)


@contextmanager
def reading(file: File) -> Iterator[tuple[IO[bytes], int]]:
    """A stream that can seek, and the number of bytes left in it."""
    if isinstance(file, str | os.PathLike):
        with open(file, "rb") as stream:
            yield _measured(stream)
    else:
        _check_stream("load", file, "read")
        yield _measured(file)


def _measured(stream: IO[bytes]) -> tuple[IO[bytes], int]:
    if not (hasattr(stream, "seekable") and stream.seekable()):
        stream = io.BytesIO(stream.read())
    start = stream.tell()
    stream.seek(0, os.SEEK_END)
    size = stream.tell() - start
    stream.seek(start)
    return stream, size


def _check_stream(caller: str, stream: object, method: str) -> None:
    if isinstance(stream, io.TextIOBase) or not hasattr(stream, method):
        raise TypeError(
            f"{caller}: f must be a path or a binary file object, not {type(stream).__name__}"
        )


@contextmanager
def _replacing(path: str) -> Iterator[IO[bytes]]:
    folder, name = os.path.split(path)
    temporary = os.path.join(folder, f".{name[:40]}.{secrets.token_hex(6)}.tmp")
    mode = None
    with suppress(FileNotFoundError), open(path, "r+b") as earlier:  # refuses a read-only file
        mode = stat.S_IMODE(os.fstat(earlier.fileno()).st_mode)
    try:
        with open(temporary, "xb") as stream:
            if mode is not None:
                os.chmod(temporary, mode)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(temporary, path)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(temporary)
        if isinstance(error, OSError) and error.errno:
            error.filename = path
        raise
    _sync_folder(folder)


def _sync_folder(folder: str) -> None:
    # Where a file system cannot do this, a power cut may bring back the earlier file, whole.
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
