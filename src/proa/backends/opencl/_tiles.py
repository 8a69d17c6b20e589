"""The ways to run a product on a device, and a guess at which are worth timing."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from proa.backends.opencl._device import ClDevice
from proa.backends.opencl._matrices import Product, first_step, has_vectors
from proa.rules.dtypes import compute_dtype


class Tile(NamedTuple):
    """The constants of kernels/product.cl, which says what they mean."""

    rows: int
    width: int
    across: int
    down: int
    depth: int = 0

    @property
    def items(self) -> int:
        return self.across * self.down

    def groups(self, rows: int, columns: int) -> int:
        """How many work-groups cover one matrix."""
        return -(-rows // (self.down * self.rows)) * -(-columns // (self.across * self.width))

    def local_elements(self) -> int:
        return self.depth * (self.down * self.rows + (self.across + 2) * self.width)


class Method(NamedTuple):
    tile: Tile
    transposed: bool = False  # whether the operands change places
    packs_left: bool = False
    packs_right: bool = False


STAGED_TILES = (
    Tile(8, 8, 16, 16, 16),
    Tile(8, 4, 16, 16, 16),
    Tile(4, 4, 16, 16, 16),
    Tile(4, 4, 8, 8, 16),
    Tile(4, 4, 4, 32, 16),  # for few columns
    Tile(1, 1, 1, 64, 32),  # for one
)
DIRECT_TILES = (Tile(8, 4, 16, 4), Tile(4, 4, 8, 8), Tile(1, 4, 64, 1), Tile(2, 1, 8, 8))
SMALLEST = Tile(4, 1, 1, 1)  # fits any device


def cpu_tiles(lanes: int) -> tuple[Tile, ...]:
    """Twelve registers of sums, and for few columns, eight scalars."""
    width = min(2 * lanes, 16)
    return Tile(12 * min(lanes, width) // width, width, 4, 16), Tile(8, 1, 4, 16)


class _Costs(NamedTuple):
    """Roughly, in multiply-adds of one work-item."""

    load: float
    copy: float  # of an element that is part of a vector
    gather: float  # of one that is not, and the same for a store
    launch: float
    tried: float  # how many times the best guess's cost a method may have and still be timed


_CPU = _Costs(load=0.2, copy=1.5, gather=4, launch=5e4, tried=1.3)
_GPU = _Costs(load=3, copy=20, gather=60, launch=1e7, tried=3)
_LOCAL_LOAD = 0.75
_BUSY_ITEMS = 256  # what keeps one compute unit of a GPU busy
_MOST_TRIED = 6


def split(product: Product, device: ClDevice) -> int:
    """Into how many parts the terms are cut: to fill the device, and to keep the rounding down.

    It is no choice of the tuner's, since it changes the result's last bits.
    """
    terms, outputs = product.extents[2], product.result.size
    for_speed = min(terms // (256 if device.is_gpu else 1024), (1 << 20) // outputs)
    for_accuracy = min(terms // 4096, (1 << 24) // outputs)
    return min(max(for_speed, for_accuracy, 1), 4096)


def tiles(product: Product, device: ClDevice) -> list[Tile]:
    """Those within the device's limits."""
    found: tuple[Tile, ...] = DIRECT_TILES if device.is_gpu else cpu_tiles(_lanes(product, device))
    if device.has_local_memory and not product.lanewise:
        found += STAGED_TILES
    most_items = min(device.max_group_size, device.max_group_shape[0])
    most_elements = device.local_bytes // compute_dtype(product.result.handle.dtype).itemsize
    return [x for x in found if x.items <= most_items and x.local_elements() <= most_elements]


def promising_methods(product: Product, device: ClDevice) -> list[Method]:
    """The best guess comes first."""
    costs = _costs(product, device)
    bound = min(costs.values()) * (_GPU if device.is_gpu else _CPU).tried
    return [method for method, cost in costs.items() if cost <= bound][:_MOST_TRIED]


def other_methods(product: Product, device: ClDevice) -> list[Method]:
    """For a driver that turns down all of those."""
    refused = promising_methods(product, device)
    return [*(x for x in _costs(product, device) if x not in refused), Method(SMALLEST)]


def methods(product: Product, tile: Tile, device: ClDevice) -> Iterator[Method]:
    """The one or two that use this tile."""
    for transposed in (False,) if product.lanewise else (False, True):
        turned = product.transposed if transposed else product
        left, right = turned.left, turned.right
        must_pack = not tile.depth and not has_vectors(right.columns, tile.width)
        if must_pack and right.are_patches:
            continue
        if tile.width == 1:
            yield Method(tile, transposed)
            continue
        # A CPU's caches hold little of what is read again and again with a long stride.
        _, rows, terms, columns = turned.extents
        cached = not device.is_gpu and terms >= 32
        slow_left = cached and columns >= 64 and first_step(left.columns) >= 256
        slow_right = cached and rows >= 48 and first_step(right.rows) * terms > 1 << 14
        packs_right = must_pack or slow_right or right.handle.is_constant
        packs_left = slow_left and not left.are_patches
        yield Method(tile, transposed, packs_left, packs_right and not right.are_patches)


def _lanes(product: Product, device: ClDevice) -> int:
    """How many sums one instruction adds to."""
    if device.is_gpu:
        return 1
    floats = next((lanes for lanes in (16, 8) if lanes <= device.vector_width), 4)
    return floats // 2 if product.result.handle.dtype.itemsize == 8 else floats


def _costs(product: Product, device: ClDevice) -> dict[Method, float]:
    """From the lowest up."""
    costs = [
        (_cost(product.transposed if method.transposed else product, method, device), method)
        for tile in tiles(product, device) or [SMALLEST]
        for method in methods(product, tile, device)
    ]
    return {method: cost for cost, method in sorted(costs)}


def _cost(product: Product, method: Method, device: ClDevice) -> float:
    costs, tile, parts = _GPU if device.is_gpu else _CPU, method.tile, split(product, device)
    batches, rows, terms, columns = product.extents
    vectors = -(-tile.width // _lanes(product, device))
    step = tile.rows * vectors + (tile.rows + vectors) * (_LOCAL_LOAD if tile.depth else costs.load)
    if tile.depth:
        step += 2 * costs.load * tile.local_elements() / tile.depth / tile.items
    if device.is_gpu:
        started = parts * batches * tile.groups(rows, columns) * tile.items
        items = max(started, device.compute_units * _BUSY_ITEMS) / parts
    else:
        items = batches * -(-rows // tile.rows) * -(-columns // tile.width)
    cost = items * terms * step
    adjacent = first_step(product.result.columns) == 1 and tile.across * tile.width > 1
    cost += product.result.size * (costs.copy if adjacent else costs.gather)
    for packs, operand in ((method.packs_left, product.left), (method.packs_right, product.right)):
        if packs and not operand.handle.is_constant:
            each = costs.copy if first_step(operand.columns) == 1 else costs.gather
            cost += costs.launch + operand.size * each
    return cost
