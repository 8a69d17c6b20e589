"""Memory shared with NumPy and, through DLPack, with any other array library."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from proa import _C
from proa._C import Tensor
from proa._errors import DTypeError
from proa._placement import HOST, moved
from proa._size import OpenSize
from proa.rules import dtypes

if TYPE_CHECKING:
    from numpy.typing import NDArray

_CPU = (1, 0)  # as DLPack names it
_OTHER_DEVICE = 12
_NUMPY_NAMES = frozenset(dtype.name for dtype in dtypes.ALL) - {"bfloat16"}


def from_numpy(ndarray: NDArray[Any]) -> Tensor:
    """A tensor on the array's own memory.

    A reversed, read-only, unaligned or big-endian array is copied, since kernels cannot use it as
    it is; a tensor made from such an array does not see later writes to it.
    """
    return import_array(ndarray, shared=True)


def import_array(ndarray: NDArray[Any], *, shared: bool) -> Tensor:
    """`from_numpy`. Without `shared`, the caller promises that nobody else holds the array."""
    import numpy as np

    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy: expected a NumPy array, not {type(ndarray).__name__}")
    if isinstance(ndarray, np.ma.MaskedArray):
        raise TypeError("from_numpy: a tensor has no mask; pass the array's filled() form")
    if ndarray.dtype.name not in _NUMPY_NAMES:
        raise DTypeError(f"from_numpy: NumPy's {ndarray.dtype} is not supported")
    usable = (
        ndarray.flags.writeable
        and ndarray.flags.aligned
        and ndarray.dtype.isnative
        and all(stride >= 0 and stride % ndarray.itemsize == 0 for stride in ndarray.strides)
    )
    if not usable:
        ndarray = np.array(ndarray, dtype=ndarray.dtype.newbyteorder("="), order="C")
    tensor = _C.from_dlpack(ndarray.__dlpack__())
    if not shared or not usable:
        _C.adopt(tensor)
    return _announce(tensor, shared)


def from_dlpack(source: Any, /) -> Tensor:
    """A tensor on the memory of any CPU array that has `__dlpack__`, or of a DLPack capsule."""
    if hasattr(source, "__dlpack__"):
        try:
            source = source.__dlpack__(max_version=(1, 0))
        except TypeError:  # a producer from before DLPack had versions
            source = source.__dlpack__()
    return _announce(_C.from_dlpack(source), shared=True)


def _announce(tensor: Tensor, shared: bool) -> Tensor:
    recorder = _C.recorder_for(None)
    return recorder.import_data(tensor, shared) if recorder else tensor


def as_operand(other: object) -> Tensor | OpenSize | None:
    """What the core's operators make of an operand that is neither a tensor nor a number."""
    if isinstance(other, OpenSize):
        return other
    np = sys.modules.get("numpy")
    return from_numpy(other) if np and isinstance(other, np.ndarray) else None


def to_dlpack(
    tensor: Tensor,
    *,
    stream: object = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """`Tensor.__dlpack__`."""
    if stream not in (None, -1) or dl_device not in (None, _CPU):
        raise BufferError("__dlpack__: the tensor is on the CPU, which has no streams")
    values = _C.with_values(tensor, "__dlpack__()")
    if values.requires_grad:
        raise BufferError("__dlpack__: the tensor requires grad; export tensor.detach()")
    if values._device:
        if copy is False or dl_device is None:
            raise BufferError(f"__dlpack__: the tensor is on {values.device}; export tensor.cpu()")
        values, copy = moved(values, HOST), False
    versioned = max_version is not None and max_version[0] >= 1
    return _C.to_dlpack(_C.ops.clone(values) if copy else values, versioned)


def dlpack_device(tensor: Tensor) -> tuple[int, int]:
    """`Tensor.__dlpack_device__`."""
    return (_OTHER_DEVICE, tensor._device) if tensor._device else _CPU


class _Exported:
    """Shows NumPy a tensor's memory, and keeps it alive for as long as the array is."""

    def __init__(self, tensor: Tensor, kind: str | None = None) -> None:
        self.tensor = tensor
        size = tensor.dtype.itemsize
        kind = kind or tensor.dtype.name[0]  # NumPy's letters are the names' first: b, u, i, f
        self.__array_interface__ = {
            "version": 3,
            "typestr": f"={kind}{size}",
            "shape": tuple(tensor.shape),
            "strides": tuple(stride * size for stride in tensor._strides),
            "data": (tensor.data_ptr(), False),
        }


def raw_elements(tensor: Tensor) -> NDArray[Any]:
    """The tensor's own memory as unsigned integers, for a copy to or from a device."""
    import numpy as np

    return np.asarray(_Exported(tensor, "u"))


def to_numpy(tensor: Tensor, *, force: bool = False) -> NDArray[Any]:
    """An array on the tensor's own memory, or with a copy of a device's tensor.

    `force` allows a tensor that requires grad.
    """
    import numpy as np

    values = _C.with_values(tensor, "numpy()")
    if values.dtype is dtypes.bfloat16:
        raise DTypeError("numpy: NumPy has no bfloat16; call .float() first")
    # The alias is made with recording paused: a recorder that lets values be read may be active.
    recorder = _C.exchange_recorder(None)
    try:
        if values.requires_grad and _C.is_grad_enabled() and not force:
            raise RuntimeError("numpy: the tensor requires grad; use tensor.detach().numpy()")
        if values._device:
            values = moved(_C.ops.detach(values), HOST)
        return np.asarray(_Exported(_C.exported(values)))
    finally:
        _C.exchange_recorder(recorder)
