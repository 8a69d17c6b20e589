"""The names in a checkpoint's metadata. Files hold them, so none may change its meaning."""

import argparse
import collections
from typing import Any

from proa._C import Tensor
from proa._size import Size
from proa.nn import Parameter

KIND_KEY = "proa.kind"
VERSION_KEY = "proa.version"
CONTENTS_KEY = "proa.contents"
CHECKPOINT, PROGRAM = "checkpoint", "program"
VERSIONS = {CHECKPOINT: 1, PROGRAM: 1}
LOADERS = {CHECKPOINT: "proa.load", PROGRAM: "proa.jit.load"}

TENSORS: dict[str, type[Tensor]] = {"tensor": Tensor, "parameter": Parameter}
SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "size": Size}
SETS: dict[str, Any] = {"set": set, "frozenset": frozenset}
BYTES: dict[str, Any] = {"bytes": bytes, "bytearray": bytearray}
MAPPINGS: dict[str, Any] = {
    "dict": dict,
    "ordered_dict": collections.OrderedDict,
    "counter": collections.Counter,
    "default_dict": collections.defaultdict,
}
# What a defaultdict may make its missing values with.
FACTORIES: dict[str | None, Any] = {
    None: None,
    **{kind.__name__: kind for kind in (dict, float, int, list, set)},
}
TYPE_NAMES: dict[type, str] = {
    kind: name
    for table in (TENSORS, SEQUENCES, SETS, BYTES, MAPPINGS, {"namespace": argparse.Namespace})
    for name, kind in table.items()
}
