"""The collectives on Python objects, which are pickled. The ranks must trust one another."""

from __future__ import annotations

import pickle
from typing import Any

from proa import _C
from proa import _C_ops as ops
from proa._C import Tensor
from proa._exchange import import_array
from proa.distributed._groups import Group, ProcessGroup
from proa.distributed._tensors import check_list, gathering, joined, position_of, spreading
from proa.rules.dtypes import int64


def all_gather_object(object_list: list[Any], obj: object, group: Group = None) -> None:
    """Replaces the list's items by the ranks' objects, in order."""
    caller = "all_gather_object"
    if members := joined(caller, group):
        check_list(caller, "object_list", object_list, members.size())
        object_list[:] = gathered_objects(caller, members, obj)


def gather_object(
    obj: object, object_gather_list: list[Any] | None = None, dst: int = 0, group: Group = None
) -> None:
    """As `all_gather_object`, but only the rank `dst` passes a list."""
    caller = "gather_object"
    if members := joined(caller, group):
        is_root = position_of(caller, "dst", dst, members) == members.rank()
        check_list(caller, "object_gather_list", object_gather_list, members.size() * is_root)
        objects = gathered_objects(f"{caller} to rank {dst}", members, obj)
        if object_gather_list:
            object_gather_list[:] = objects


def broadcast_object_list(
    object_list: list[Any], src: int = 0, group: Group = None, device: object = None
) -> None:
    """Replaces the list's items by those of the rank `src`."""
    caller = "broadcast_object_list"
    if members := joined(caller, group):
        root = position_of(caller, "src", src, members)
        spread = spreading(f"{caller} of {len(object_list)}", members, root)
        data = _pickled(caller, object_list if root == members.rank() else None)
        length = spread(ops.full((), len(data), int64)).item()
        received = spread(_as_tensor(data.ljust(length)[:length]))
        if root != members.rank():
            object_list[:] = pickle.loads(received.numpy().data)


def gathered_objects(title: str, members: ProcessGroup, own: object) -> list[Any]:
    gather, data = gathering(title, members), _pickled(title, own)
    longest = gather(ops.full((), len(data), int64)).numpy().max()
    # A pickle says where it ends.
    return [pickle.loads(row.data) for row in gather(_as_tensor(data.ljust(longest))).numpy()]


def _pickled(caller: str, value: object) -> bytes:
    if recorder := _C.recorder_for(None):
        recorder.refuse(f"{caller} cannot be captured, since a program holds only tensors")
    return pickle.dumps(value)


def _as_tensor(data: bytes) -> Tensor:
    import numpy as np

    return import_array(np.frombuffer(data, np.uint8), shared=False)
