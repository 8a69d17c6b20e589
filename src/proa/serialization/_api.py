"""`save` and `load`."""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable, Mapping
from typing import IO, Any, Literal

from proa import _C
from proa._C import Tensor
from proa.autograd._recorder import paused
from proa.functions import default_generator
from proa.functions._devices import Device, check_device
from proa.serialization._container import is_container
from proa.serialization._decode import decode
from proa.serialization._encode import encode
from proa.serialization._errors import CheckpointError, ForeignFileError, truncated
from proa.serialization._files import File, reading, writing
from proa.serialization._memory import Placer
from proa.serialization._torch_reader import ZIP_MAGIC, read_torch
from proa.serialization._torch_writer import TorchArchive

MapLocation = Device | Mapping[str, Device] | Callable[[Tensor, str], Tensor | None]

_LOOK_ALIKES = {
    b"\x80\x02\x8a\x0al\xfc\x9cF": "in the format of PyTorch before 1.6; save it again with a "
    "later PyTorch",
    b"\x80": "a plain pickle",
    b"\x93NUMPY": "a NumPy array; use numpy.load",
    b"\x1f\x8b": "compressed; pass gzip.open(path)",
    b"version https://git-lfs": "a Git LFS pointer; fetch the file with `git lfs pull`",
    b"<": "a web page or other markup, as a failed download leaves",
}


def save(
    obj: object,
    f: File,
    pickle_module: Any = pickle,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
    *,
    format: Literal["proa", "torch"] = "proa",
) -> None:
    """Writes tensors and plain values, nested in any way, to a path or a binary file object.

    `format="torch"` writes a file for PyTorch, and can pickle any object. What the format cannot
    hold is refused before a byte is written, and a path's earlier file is replaced in one step.
    """
    if format not in ("proa", "torch"):
        raise ValueError(f"save: format must be 'proa' or 'torch', not {format!r}")
    _check_pickle_module("save", pickle_module)
    protocol = pickle.HIGHEST_PROTOCOL if pickle_protocol == -1 else pickle_protocol
    if protocol not in range(2, pickle.HIGHEST_PROTOCOL + 1):
        raise ValueError(
            f"save: pickle_protocol must be from 2 to {pickle.HIGHEST_PROTOCOL}, not {protocol!r}"
        )
    if not _use_new_zipfile_serialization:
        raise NotImplementedError("save: the format of PyTorch before 1.6 is not supported")
    _check_runs_now("save()")
    with paused():
        ready = encode(obj) if format == "proa" else TorchArchive(obj, protocol)
    with writing(f) as sink:
        ready.write(sink)


def load(
    f: File,
    map_location: MapLocation = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    """Reads what `save` or `torch.save` wrote, or the tensors of a safetensors file.

    None of the file's code runs, unless `weights_only` is False. Tensors come to the CPU.
    """
    _check_pickle_module("load", pickle_module)
    if mmap:
        raise NotImplementedError("load: mmap=True is not supported")
    if unknown := pickle_load_args.keys() - {"encoding", "errors", "fix_imports"}:
        raise TypeError(f"load: there is no argument {min(unknown)!r}")
    place = _placer(map_location)
    _check_runs_now("load()")
    try:
        with reading(f) as (stream, size), paused():
            start = _peek(stream)
            if is_container(start):
                return decode(stream, size, place)
            if start.startswith(ZIP_MAGIC):
                return read_torch(stream, size, place, weights_only is not False, pickle_load_args)
            raise _unrecognised(start)
    except CheckpointError as error:
        name = os.fspath(f) if isinstance(f, str | os.PathLike) else getattr(f, "name", None)
        error.args = (f"load: {name}: {error}" if isinstance(name, str) else f"load: {error}",)
        raise


def _check_pickle_module(caller: str, module: Any) -> None:
    if module not in (None, pickle):
        raise NotImplementedError(f"{caller}: pickle_module can only be Python's own pickle")


def _check_runs_now(purpose: str) -> None:
    """A recorded program would not touch the file when it runs, so its recorder refuses this."""
    _C.with_values(default_generator._state, purpose)


def _placer(map_location: MapLocation) -> Placer:
    if not callable(map_location):
        targets = map_location.values() if isinstance(map_location, Mapping) else [map_location]
        for target in targets:
            check_device(target)
        return lambda block, location: None

    def place(block: Tensor, location: str) -> None:
        placed = map_location(block, location)
        if placed is not None and placed is not block:
            raise ValueError("load: map_location must return the storage it is given, or None")

    return place


def _peek(stream: IO[bytes]) -> bytes:
    position = stream.tell()
    start = stream.read(32)
    stream.seek(position)
    return start


def _unrecognised(start: bytes) -> CheckpointError:
    if not start:
        return truncated("it is empty")
    if len(start) <= 8 and (ZIP_MAGIC.startswith(start) or not any(start[4:])):
        return truncated(f"it has only {len(start)} bytes")
    kinds = (kind for magic, kind in _LOOK_ALIKES.items() if start.startswith(magic))
    kind = next(kinds, "neither a safetensors file nor a zip from PyTorch")
    return ForeignFileError(f"the file is not a checkpoint that Proa reads: it is {kind}")
