"""All that the backend asks of jax and jaxlib. None of it changes the process's JAX settings."""

from __future__ import annotations

import functools
import glob
import itertools
import os
import re
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from proa import _C
from proa._C import Tensor
from proa._errors import OutOfMemoryError
from proa._exchange import raw_elements
from proa._extras import install_command
from proa.autograd._recorder import paused
from proa.backends.xla._text import Sizes, Type
from proa.rules import dtypes
from proa.rules.dtypes import DType
from proa.runtime._backend import UnavailableError

try:
    import jax
    from jax._src import xla_bridge
    from jax.extend import backend as _platforms
    from jaxlib import _jax, version, xla_client
except ImportError as error:
    raise UnavailableError(f"jax cannot be imported ({error})", install_command("xla")) from None

# Their compiler does not finish on a deep expression, such as that of `randn`.
_HANGING = re.compile(r"0\.11\.|0\.12\.0(?!\d)")
if _HANGING.match(version.__version__) or not hasattr(jax.sharding, "make_single_device_sharding"):
    raise UnavailableError(
        f"jaxlib {version.__version__} is not supported", "pip install --upgrade jax"
    )

__all__ = ["Buffer", "Device", "Executable", "devices", "elements_of", "jax", "lowered"]

Buffer: TypeAlias = Any  # a jax.Array on one device

# Each of these would let XLA skip a rounding, or lose a NaN.
_OPTIONS: dict[str, Any] = {
    "xla_allow_excess_precision": False,
    "xla_cpu_enable_fast_math": False,
    "xla_cpu_enable_fast_min_max": False,
    "xla_gpu_enable_fast_min_max": False,
}
_HANDLING = {"committed": True}
if "_skip_checks" in _jax.array_result_handler.__doc__:  # an older jaxlib fails without it
    _HANDLING["_skip_checks"] = True
_NO_ROOM = re.compile(r"RESOURCE_EXHAUSTED|elements in shape \S+ is too large")
_COPIED = xla_client.HostBufferSemantics.IMMUTABLE_ONLY_DURING_CALL


def _has_started() -> bool:
    return bool(xla_bridge._backends)


def _note_fork() -> None:
    global _is_orphaned
    _is_orphaned = _has_started()


# Whether the process was forked after jaxlib had started its threads. Of a fork before this module
# was imported, the only trace is that those threads are missing.
_is_orphaned = _has_started() and len(glob.glob("/proc/self/task/*")) == 1
os.register_at_fork(after_in_child=_note_fork)


def check_process() -> None:
    if _is_orphaned:
        raise RuntimeError(
            "xla: this process was forked from one that had started jaxlib, whose threads do not "
            'survive a fork; start it with multiprocessing\'s "spawn" method'
        )


def devices() -> list[Any]:
    """Those of jax's default platform."""
    check_process()
    try:
        return list(_platforms.get_backend().local_devices())
    except RuntimeError as error:
        raise UnavailableError(f"jaxlib has no device ({error})") from None


def failure(action: str, error: Exception) -> Exception:
    if isinstance(error, MemoryError) or _NO_ROOM.search(str(error)):
        return OutOfMemoryError(f"xla: the device has too little memory to {action}: {error}")
    return RuntimeError(f"xla: failed to {action}: {error}")


class Device:
    def __init__(self, index: int) -> None:
        self.native = devices()[index]
        self.platform: str = self.native.platform
        self.sharding = jax.sharding.make_single_device_sharding(self.native)
        self.compile = functools.lru_cache(64)(functools.partial(Executable, self))
        self.result_handler = functools.lru_cache(4096)(self._result_handler)
        self._pending: list[Buffer] = []  # a result of each launch that may not have ended
        self._lock = threading.Lock()

    def upload(self, elements: Any, dtype: DType) -> Buffer:
        """A copy. Left to itself, jaxlib's CPU device would go on reading the NumPy array."""
        check_process()
        type_ = _abstract(elements.shape, dtype)
        try:
            return xla_client.batched_device_put(
                type_, self.sharding, [elements], [self.native], True, True, _COPIED, True
            )
        except (jax.errors.JaxRuntimeError, MemoryError) as error:
            raise failure(f"hold a tensor of shape {elements.shape}", error) from None

    def download(self, buffer: Buffer, dtype: DType) -> Tensor:
        check_process()
        with paused():
            tensor = _C.empty(buffer.shape, dtype)
        elements_of(tensor)[...] = self.read(buffer)
        return tensor

    def read(self, buffer: Buffer) -> Any:
        """Waits for the elements. The array may share them, so it must be dropped at once."""
        try:
            return np.asarray(buffer.block_until_ready())
        except jax.errors.JaxRuntimeError as error:
            raise failure("run a program", error) from None

    def note_launch(self, result: Buffer) -> None:
        self._unfinished().append(result)

    def synchronize(self) -> None:
        check_process()
        for result in list(self._unfinished()):
            _unless_deleted(result.block_until_ready, result)

    def _unfinished(self) -> list[Buffer]:
        # A result that was given away is awaited through the launch that took it.
        with self._lock:
            count = len(self._pending)
            kept = [x for x in self._pending[:count] if _unless_deleted(x.is_ready, x) is False]
            self._pending[:count] = kept
        return self._pending

    def has_room(self, nbytes: int) -> bool:
        if (stats := self.native.memory_stats()) and "bytes_limit" in stats:
            self.synchronize()  # what running programs hold will come free
            return bool(nbytes <= stats["bytes_limit"] - self.native.memory_stats()["bytes_in_use"])
        try:
            np.empty(nbytes if self.platform == "cpu" else 0, np.uint8)
        except MemoryError:
            return False
        return True

    def _result_handler(self, type_: Type) -> Any:
        return _jax.array_result_handler(_abstract(*type_), self.sharding, **_HANDLING)


class Executable:
    def __init__(self, device: Device, text: str) -> None:
        check_process()
        client = device.native.client
        options = _platforms.get_compile_options(
            1, 1, [device.native.id], env_options_overrides=_OPTIONS, backend=client
        )
        try:
            self.loaded = client.compile_and_load(
                text, xla_client.DeviceList((device.native,)), options
            )
        except (jax.errors.JaxRuntimeError, MemoryError) as error:
            raise failure("compile a program", error) from None

    @property
    def nbytes(self) -> int:
        """The memory that a run takes beside its inputs."""
        stats = self.loaded.get_compiled_memory_stats()
        return int(
            stats.temp_size_in_bytes + stats.output_size_in_bytes - stats.alias_size_in_bytes
        )

    def launch(
        self, buffers: Sequence[Buffer], handlers: Sequence[Any], results: list[Buffer]
    ) -> None:
        """Appends to `results` within one call, so that Ctrl-C cannot lose them."""
        check_process()
        launched = map(self.loaded.execute_sharded, [buffers])
        wrapped = map(_jax.ExecuteResults.consume_with_handlers, launched, [handlers])
        try:
            results.extend(itertools.chain.from_iterable(wrapped))
        except (jax.errors.JaxRuntimeError, MemoryError) as error:
            raise failure("run a program", error) from None


def lowered(
    function: Callable[..., Any], types: Sequence[Type], platform: str
) -> tuple[str, list[Type]]:
    """The StableHLO of a JAX function, and the types of its results."""
    with (
        jax.enable_x64(True),
        jax.default_matmul_precision("highest"),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.disable_jit(False),
    ):
        arguments = [jax.ShapeDtypeStruct(shape, dtype.name) for shape, dtype in types]
        traced = jax.jit(function, keep_unused=True).trace(*arguments)
        text = traced.lower(lowering_platforms=(platform,)).as_text()
    results = jax.tree.leaves(traced.out_info)
    return text, [(tuple(x.shape), dtypes.by_name(x.dtype.name)) for x in results]


def _unless_deleted(action: Callable[[], Any], buffer: Buffer) -> Any:
    """Another thread may give the buffer away at any moment."""
    try:
        return None if buffer.is_deleted() else action()
    except RuntimeError as error:
        if buffer.is_deleted():
            return None
        raise failure("run a program", error) from None


@functools.lru_cache(4096)
def _abstract(shape: Sizes, dtype: DType) -> Any:
    return jax.core.ShapedArray(shape, np.dtype(dtype.name))


def elements_of(tensor: Tensor) -> Any:
    return raw_elements(tensor).view(_abstract((), tensor.dtype).dtype)
