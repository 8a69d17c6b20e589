"""`save` and `load`."""

from __future__ import annotations

import pickle
from typing import Any, Literal

from proa.autograd._recorder import paused
from proa.serialization._container import is_container
from proa.serialization._decode import decode
from proa.serialization._encode import encode
from proa.serialization._files import File, writing
from proa.serialization._opening import check_runs_now, opened, unrecognised
from proa.serialization._placing import MapLocation, Placer
from proa.serialization._torch_reader import ZIP_MAGIC, read_torch
from proa.serialization._torch_writer import TorchArchive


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
    check_runs_now("save()")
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

    None of the file's code runs, unless `weights_only` is False. Without `map_location`, tensors go
    back to the device that `save` found them on; those in other formats come to the CPU.
    """
    _check_pickle_module("load", pickle_module)
    if mmap:
        raise NotImplementedError("load: mmap=True is not supported")
    if unknown := pickle_load_args.keys() - {"encoding", "errors", "fix_imports"}:
        raise TypeError(f"load: there is no argument {min(unknown)!r}")
    place = Placer(map_location)
    with opened(f) as (stream, size, start):
        if is_container(start):
            return decode(stream, size, place)
        if start.startswith(ZIP_MAGIC):
            return read_torch(stream, size, place, weights_only is not False, pickle_load_args)
        raise unrecognised(start, "checkpoint", "neither a safetensors file nor a zip from PyTorch")


def _check_pickle_module(caller: str, module: Any) -> None:
    if module not in (None, pickle):
        raise NotImplementedError(f"{caller}: pickle_module can only be Python's own pickle")
