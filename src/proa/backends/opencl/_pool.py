"""Device memory, which is kept for reuse when a tensor is dropped."""

from __future__ import annotations

import gc
import weakref
from collections import defaultdict
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from proa._errors import OutOfMemoryError
from proa.backends.opencl._platforms import cl

if TYPE_CHECKING:
    from proa.backends.opencl._device import ClDevice

_SMALLEST = 256
_MOST_UNUSED = 64 << 20  # beyond as much as has been in use at once


class Block:
    """A buffer on loan from the pool. The queue runs in order, so it may go back while in use."""

    __slots__ = ("__weakref__", "_home", "buffer")

    def __init__(self, buffer: cl.Buffer, home: list[cl.Buffer]) -> None:
        self.buffer = buffer
        self._home = home

    def __del__(self) -> None:
        self._home.append(self.buffer)


class Memory:
    """What lies behind a handle and its views. Without a `block`, a run finds it a place."""

    __slots__ = ("block", "derived", "nbytes")

    def __init__(self, nbytes: int, block: Block | None = None) -> None:
        self.nbytes = nbytes
        self.block = block
        self.derived: dict[Hashable, Any] | None = None  # of a constant: what was made from it


class Pool:
    """Use it only inside `with device:`."""

    def __init__(self, device: ClDevice) -> None:
        self._device = device
        self.largest_buffer: int = device.raw.max_mem_alloc_size
        self.capacity: int = device.raw.global_mem_size
        self.reserved = 0  # in use or not
        self._peak = 0
        self._unused: defaultdict[int, list[cl.Buffer]] = defaultdict(list)
        self._shared: weakref.WeakValueDictionary[tuple[int, int], Block]
        self._shared = weakref.WeakValueDictionary()

    def rounded(self, nbytes: int) -> int:
        """Up by a quarter at most, so that buffers of about one size can stand for each other."""
        if self._device.is_simulator:  # which finds stray accesses only outside a buffer
            return max(nbytes, 1)
        step = max(1 << max(nbytes.bit_length() - 3, 0), _SMALLEST)
        return max(min(-(-nbytes // step) * step, self.largest_buffer), nbytes, _SMALLEST)

    def take(self, nbytes: int) -> Block:
        size = self.rounded(nbytes)
        unused = self._unused[size]
        return Block(unused.pop() if unused else self._new(size), unused)

    def scratch(self, nbytes: int, number: int) -> Block:
        """A block for intermediate values, which all stages share: they never run at once."""
        key = (self.rounded(nbytes), number)
        block = self._shared.get(key)
        if block is None:
            block = self._shared[key] = self.take(nbytes)
        return block

    @property
    def in_use(self) -> int:
        return self.reserved - sum([size * len(each) for size, each in self._unused.items()])

    def release_unused(self) -> None:
        for size, unused in list(self._unused.items()):
            while unused:
                unused.pop()
                self.reserved -= size

    def _new(self, size: int) -> cl.Buffer:
        device = self._device
        if size > self.largest_buffer:
            raise OutOfMemoryError(
                f"{device.name} cannot hold a tensor of {size:,} bytes: "
                f"its limit for one is {self.largest_buffer:,}"
            )
        self._peak = max(self._peak, self.in_use + size)
        if self.reserved + size > self.capacity:
            gc.collect()
        if self.reserved + size > min(self.capacity, 2 * self._peak + _MOST_UNUSED):
            self.release_unused()
        if self.reserved + size > self.capacity:
            raise OutOfMemoryError(
                f"{device.name} is out of memory: {size:,} bytes are needed, "
                f"and {self.reserved:,} of its {self.capacity:,} are in use"
            )
        buffer = device.with_room(lambda: cl.Buffer(device.context, cl.mem_flags.READ_WRITE, size))
        self.reserved += size
        return buffer
