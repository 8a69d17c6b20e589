"""What the loaders share: opening a file, and saying what it is if it is not theirs."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from proa import _C
from proa.autograd._recorder import paused
from proa.functions import default_generator
from proa.serialization._errors import CheckpointError, ForeignFileError, truncated
from proa.serialization._files import File, reading
from proa.serialization._torch_reader import ZIP_MAGIC

_LOOK_ALIKES = {
    b"\x80\x02\x8a\x0al\xfc\x9cF": "in the format of PyTorch before 1.6; save it again with a "
    "later PyTorch",
    b"\x80": "a plain pickle",
    b"\x93NUMPY": "a NumPy array; use numpy.load",
    b"\x1f\x8b": "compressed; pass gzip.open(path)",
    b"version https://git-lfs": "a Git LFS pointer; fetch the file with `git lfs pull`",
    b"<": "a web page or other markup, as a failed download leaves",
}


def check_runs_now(purpose: str) -> None:
    """A recorded program would not touch the file when it runs, so its recorder refuses this."""
    _C.with_values(default_generator._state, purpose)


@contextmanager
def opened(f: File) -> Iterator[tuple[IO[bytes], int, bytes]]:
    """The stream, its size and its first bytes. Errors about the contents get the file's name."""
    check_runs_now("load()")
    try:
        with reading(f) as (stream, size), paused():
            position = stream.tell()
            start = stream.read(32)
            stream.seek(position)
            yield stream, size, start
    except CheckpointError as error:
        name = os.fspath(f) if isinstance(f, str | os.PathLike) else getattr(f, "name", None)
        error.args = (f"load: {name}: {error}" if isinstance(name, str) else f"load: {error}",)
        raise


def unrecognised(start: bytes, wanted: str, otherwise: str) -> CheckpointError:
    if not start:
        return truncated("it is empty")
    if len(start) <= 8 and (ZIP_MAGIC.startswith(start) or not any(start[4:])):
        return truncated(f"it has only {len(start)} bytes")
    kinds = (kind for magic, kind in _LOOK_ALIKES.items() if start.startswith(magic))
    kind = next(kinds, otherwise)
    return ForeignFileError(f"the file is not a {wanted} that Proa reads: it is {kind}")
