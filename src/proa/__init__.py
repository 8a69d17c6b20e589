"""Proa: a deep-learning framework in which each operator is written once."""

# ruff: noqa: F403

import importlib as _importlib
import inspect as _inspect
import typing as _typing
from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

from proa import autograd as autograd
from proa._C import Tensor as Tensor
from proa._C import get_default_dtype as get_default_dtype
from proa._C import get_num_threads as get_num_threads
from proa._C import set_default_dtype as set_default_dtype
from proa._C import set_num_threads as set_num_threads
from proa._errors import DTypeError as DTypeError
from proa._errors import OutOfMemoryError as OutOfMemoryError
from proa._errors import ShapeError as ShapeError
from proa._exchange import from_dlpack as from_dlpack
from proa._exchange import from_numpy as from_numpy
from proa._generated.functions import *
from proa._size import Size as Size
from proa.autograd import enable_grad as enable_grad
from proa.autograd import inference_mode as inference_mode
from proa.autograd import is_anomaly_enabled as is_anomaly_enabled
from proa.autograd import is_grad_enabled as is_grad_enabled
from proa.autograd import no_grad as no_grad
from proa.autograd import set_grad_enabled as set_grad_enabled
from proa.functions import *
from proa.rules import dtypes as _dtypes

__version__ = "0.1.0"

dtype = _dtypes.DType
bool = _dtypes.bool_
uint8 = _dtypes.uint8
int8 = _dtypes.int8
int16 = short = _dtypes.int16
int32 = int = _dtypes.int32
int64 = long = _dtypes.int64
float16 = half = _dtypes.float16
bfloat16 = _dtypes.bfloat16
float32 = float = _dtypes.float32
float64 = double = _dtypes.float64

if _typing.TYPE_CHECKING:
    from proa import compat as compat
    from proa import distributed as distributed
    from proa import func as func
    from proa import fx as fx
    from proa import jit as jit
    from proa import lazy as lazy
    from proa import linalg as linalg
    from proa import nn as nn
    from proa import onnx as onnx
    from proa import optim as optim
    from proa import profiler as profiler
    from proa import quasirandom as quasirandom
    from proa import runtime as runtime
    from proa import serialization as serialization
    from proa import special as special
    from proa import static as static
    from proa import utils as utils
    from proa.func import vmap as vmap
    from proa.nn.functional import conv1d as conv1d
    from proa.nn.functional import conv2d as conv2d
    from proa.nn.functional import conv3d as conv3d
    from proa.nn.functional import conv_transpose1d as conv_transpose1d
    from proa.nn.functional import conv_transpose2d as conv_transpose2d
    from proa.nn.functional import conv_transpose3d as conv_transpose3d
    from proa.serialization import load as load
    from proa.serialization import save as save

    compile = jit.to_static
else:
    # Hidden from type checkers: they cannot read a computed `__all__`, and a `__getattr__` would
    # make every misspelt name pass.
    __all__ = [
        name
        for name, value in globals().items()
        if not name.startswith("_") and (value is autograd or not _inspect.ismodule(value))
    ]

    # Loaded on first use, which keeps `import proa` quick.
    _LAZY_PACKAGES = (
        "compat",
        "distributed",
        "func",
        "fx",
        "jit",
        "lazy",
        "linalg",
        "nn",
        "onnx",
        "optim",
        "quasirandom",
        "profiler",
        "runtime",
        "serialization",
        "special",
        "static",
        "utils",
    )
    _LAZY_NAMES = {
        "compile": ("jit", "to_static"),
        "load": ("serialization", "load"),
        "save": ("serialization", "save"),
        **{
            name: ("nn.functional", name)
            for rank in "123"
            for name in (f"conv{rank}d", f"conv_transpose{rank}d")
        },
        "vmap": ("func", "vmap"),
    }

    def __getattr__(name: str) -> object:
        if name in _LAZY_PACKAGES:
            return _importlib.import_module(f"{__name__}.{name}")
        if name in _LAZY_NAMES:
            package, attribute = _LAZY_NAMES[name]
            return getattr(_importlib.import_module(f"{__name__}.{package}"), attribute)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, *_LAZY_PACKAGES, *_LAZY_NAMES, "__version__"]
