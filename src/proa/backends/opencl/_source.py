"""Pieces of OpenCL C for the kernels that are written by hand.

Every source may use `STATUS` and `FAULT`, which `Status` describes. `a * b + c` is never
contracted, so write `fma` or `mad`.
"""

from __future__ import annotations

import functools
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from proa.backends.opencl._handles import ClTensorHandle
from proa.compiler import opencl
from proa.rules import dtypes
from proa.rules.dtypes import DType, compute_dtype


@functools.cache
def kernel_file(name: str) -> str:
    """The text of kernels/`name`.cl."""
    return (resources.files("proa.backends.opencl") / "kernels" / f"{name}.cl").read_text()


def defines(**values: object) -> str:
    """A `#define` for each keyword. A bool is 0 or 1."""
    shown = {name: int(x) if isinstance(x, bool) else x for name, x in values.items()}
    return "".join(f"#define {name} {value}\n" for name, value in shown.items())


def bits_of(dtype: DType) -> DType:
    """The dtype whose kernels serve all of one size, where elements are only moved."""
    return {1: dtypes.uint8, 2: dtypes.int16, 4: dtypes.int32, 8: dtypes.int64}[dtype.itemsize]


def stored_type(dtype: DType) -> str:
    """What a pointer to such elements points at."""
    return {dtypes.float16: "half", dtypes.bfloat16: "ushort"}.get(dtype) or opencl.c_type(dtype)


def computed_type(dtype: DType, width: int = 1) -> str:
    """What a loaded element is. A bool is a uchar that is 0 or 1."""
    return opencl.c_type(compute_dtype(dtype), width)


def number(value: float, dtype: DType) -> np.generic:
    """A kernel's argument of `computed_type(dtype)`."""
    name = "uint8" if dtype is dtypes.bool_ else compute_dtype(dtype).name
    with np.errstate(over="ignore"):
        scalar: np.generic = np.dtype(name).type(value)
    return scalar


@functools.cache
def element(name: str, dtype: DType, width: int = 1) -> str:
    """Defines, for a `name` such as X, types and accessors of `width` adjacent elements:

    X_stored                 what pointers point at
    X_scalar, X              `computed_type`, of one element and of `width`
    X_load(p, i)             the elements from p[i] on, which need no alignment
    X_store(p, i, value)     rounds to the nearest, if the dtype has 16 bits
    """
    computed, n = computed_type(dtype, width), width if width > 1 else ""
    read = f"vload{n}(0, (p) + (i))" if n else "(p)[i]"
    write = f"vstore{n}({{}}, 0, (p) + (i))" if n else "((p)[i] = {})"
    helper, load, store = "", read, write.format("(value)")
    if dtype is dtypes.float16:
        load = f"vload_half{n}(0, (p) + (i))"
        store = f"vstore_half{n}_rte(({computed})(value), 0, (p) + (i))"
    elif dtype is dtypes.bfloat16:
        helper = opencl.function(f"{name}_rounded", opencl.narrowing(dtypes.float32, dtype), width)
        load = f"as_float{n}(convert_uint{n}({read}) << 16)"
        store = write.format(f"as_ushort{n}({name}_rounded(value))")
    return (
        f"#define {name}_stored {stored_type(dtype)}\n"
        f"#define {name}_scalar {computed_type(dtype)}\n"
        f"#define {name} {computed}\n"
        f"#define {name}_load(p, i) ({load})\n"
        f"#define {name}_store(p, i, value) {store}\n{helper}"
    )


@functools.cache
def maths(op_type: str, dtype: DType, width: int = 1, name: str | None = None) -> str:
    """Defines an elementwise op as a function `proa_<op_type>`, or `name`, of `computed_type`.

    It gives the same bits as eager mode does. Operands and parameters are in the rule's order.
    """
    program = opencl.program_of(op_type, compute_dtype(dtype))
    return opencl.function(name or f"proa_{op_type}", program, width)


class IndexType(NamedTuple):
    """The C type of positions, and the NumPy type that makes an argument of it."""

    name: str
    argument: Any


def index_type(*extents: ClTensorHandle | int | None) -> IndexType:
    """`int`, with room to step past the end, unless a number or a handle's memory is too large."""
    counts = [
        max(x.memory.nbytes // x.dtype.itemsize, x.numel) if isinstance(x, ClTensorHandle) else x
        for x in extents
    ]
    wide = any(count and count > opencl.NARROW_LIMIT for count in counts)
    return IndexType("long", np.int64) if wide else IndexType("int", np.int32)
