"""Sample values, built with either library, and a strict comparison."""

import argparse
import collections
import io
import math
import pathlib

import numpy as np
import torch

import proa

DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64".split()  # noqa: SIM905


def tensors(lib):
    """What PyTorch loads with weights_only=True."""
    grid = lib.arange(24.0).reshape(2, 3, 4)
    noted = lib.nn.Parameter(lib.ones(2))
    noted.note = "no decay"
    tagged = lib.ones(1)
    tagged.tag = [1]
    return {
        "dtypes": {name: lib.arange(6).reshape(2, 3).to(getattr(lib, name)) for name in DTYPES},
        "layouts": [grid, grid.permute(2, 0, 1), grid[:, ::2, 1::2], grid[1, 0].expand(5, 4)],
        "edges": (lib.tensor(math.nan), lib.zeros(0, 3), lib.tensor([-math.inf, -0.0])),
        "parameters": [lib.nn.Parameter(lib.ones(3)), lib.nn.Parameter(lib.ones(1), False), noted],
        "leaves": [lib.ones(2, requires_grad=True), tagged],
        "keys": {0: "int", "0": "str", (1, ("a", None)): "tuple", 2.5: "float", None: True},
        "numbers": [2**70, -(2**63), 0.1, -0.0, math.inf, math.nan, 1 + 2j, False],
        "text": ["", "naïve\n\0\U0001f600", b"", b"\xff\x00", bytearray(b"ab")],
        "containers": [(), [], {}, {1, "a"}, collections.OrderedDict(b=1, a=2)],
        "milestones": collections.Counter([30, 30, 80]),
        "library": [lib.float16, lib.Size([2, 3]), lib.device("cpu")],
    }


def extras():
    """What PyTorch loads only when it is told to trust the file."""
    return {
        "args": argparse.Namespace(lr=0.1, out=pathlib.Path("runs/a"), sizes=[1, 2]),
        "scalars": [np.float64(0.1), np.float32(2), np.int8(-3), np.bool_(True), np.str_("é")],
        "arrays": [
            np.arange(6.0).reshape(2, 3).T,
            np.arange(5, dtype=np.uint32)[::-1],
            np.array(1.5, np.float16),
            np.zeros((0, 2)),
            np.array(["a", "bcd"]),
            np.array([1j]),
            np.array(["2020-01-02"], "datetime64[D]"),
        ],
        "other": [frozenset({1}), range(1, 9, 2), collections.defaultdict(set, a={1})],
    }


def saved(value, save=proa.save, **options):
    buffer = io.BytesIO()
    save(value, buffer, **options)
    return buffer.getvalue()


def loaded(data, load=proa.load, **options):
    return load(io.BytesIO(data), **options)


def described(value):
    """Equal exactly if two values match in type and content, whichever library they are from."""
    kind = type(value).__name__.lower()
    if isinstance(value, proa.Tensor | torch.Tensor):
        content = repr(value.detach().tolist()), tuple(value.shape), value.requires_grad
        return kind, described(value.dtype), content, described(vars(value))
    if isinstance(value, proa.dtype | torch.dtype):
        return str(value).split(".")[1]
    if isinstance(value, np.ndarray | np.generic):
        return kind, value.dtype.name, value.shape, value.tolist()
    if isinstance(value, dict):
        return kind, [(described(key), described(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return kind, [described(item) for item in value]
    return kind, value if isinstance(value, set) else repr(value)
