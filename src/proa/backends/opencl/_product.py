"""The base of the workloads that come down to one tiled product."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from proa.backends.opencl import _tiles
from proa.backends.opencl._handles import ClTensorHandle
from proa.backends.opencl._launches import Launch
from proa.backends.opencl._matrices import Matrices, Offsets, Product, steps
from proa.backends.opencl._programs import BuildError
from proa.backends.opencl._sequence import LimitError
from proa.backends.opencl._source import IndexType, defines, element, index_type, kernel_file
from proa.backends.opencl._tiles import Method
from proa.backends.opencl._workload import ClBaseWorkload, Q
from proa.rules.dtypes import DType, compute_dtype

PANEL = 16  # columns; every tile's vectors divide it
_NO_BIAS, _BIAS_BY_COLUMN, _BIAS_BY_ROW = range(3)


class ClProductWorkload(ClBaseWorkload[Q]):
    """Reads every input through its strides."""

    def takes_view(self, position: int) -> bool:
        return True

    def multiply(self, product: Product) -> Sequence[Launch]:
        make = functools.partial(self._launches, product)
        # Problems of about the same size share their tuning.
        key = [extent.bit_length() for extent in product.extents]
        methods = _tiles.promising_methods(product, self.device)
        try:
            return self.tune(key, methods, make, work=math.prod(product.extents))
        except (LimitError, BuildError):
            return self.tune(key, _tiles.other_methods(product, self.device), make, work=0)

    def pack(self, source: Matrices, in_panels: bool = False) -> tuple[Matrices, Launch]:
        """A copy with whole panels of columns, and with zeros where an offset is negative.

        Either one row follows another or, `in_panels`, one panel does.
        """
        batches, rows, columns = map(len, source.tables)
        padded = -(-columns // PANEL) * PANEL
        row_pitch, panel_pitch = (PANEL, rows * PANEL) if in_panels else (padded, PANEL)
        target = self.temporary((batches * rows * padded,), source.handle.dtype)
        index, width = index_type(source.handle, target), 4 if self.device.is_gpu else PANEL
        tables = self._tables([np.maximum(offsets, -1) for offsets in source.tables], index)
        numbers = map(
            index.argument, (batches, rows, columns, rows * padded, row_pitch, panel_pitch)
        )
        launch = Launch(
            _source("pack", target.dtype, index.name, width, PANEL=PANEL),
            "pack",
            [source.handle, target, tables, *numbers, int(source.is_column_major)],
            [target.numel // width],
            [64],
            may_shrink=True,
        )
        panel, lane = np.divmod(steps(columns, 1), PANEL)
        places = steps(batches, rows * padded), steps(rows, row_pitch), panel * panel_pitch + lane
        return Matrices(target, *places), launch

    def _launches(self, product: Product, method: Method) -> list[Launch]:
        launches: list[Launch] = []
        tile, parts = method.tile, _tiles.split(product, self.device)
        product = product.transposed if method.transposed else product
        left, right, result, bias = product.left, product.right, product.result, product.bias
        if method.packs_left:
            left = self._packed(left, False, launches)
        if method.packs_right:
            right = self._packed(right, not self.device.is_gpu, launches)

        batches, rows, terms, columns = product.extents
        dtype, partial = result.handle.dtype, None
        if parts > 1:
            shape = (parts, batches, rows, -(-columns // tile.width) * tile.width)
            partial = self.temporary(shape, compute_dtype(dtype))
        handles = [left.handle, right.handle, bias.handle if bias else None, result.handle, partial]
        items = batches * tile.groups(rows, columns) * tile.items
        offsets = [table for x in (left, right, result, bias) if x for table in x.tables]
        index = index_type(*handles, parts * items, sum(map(len, offsets)))
        arguments = [
            *handles,
            self._tables(offsets, index),
            *map(index.argument, (*product.extents, parts, -(-terms // parts))),
            (_BIAS_BY_ROW if method.transposed else _BIAS_BY_COLUMN) if bias else _NO_BIAS,
            int(left.is_column_major),
            int(not right.is_column_major),
        ]
        constants = {name.upper(): x for name, x in tile._asdict().items() if name != "width"}
        source = _source(
            "product", dtype, index.name, tile.width, LANEWISE=product.lanewise, **constants
        )
        launches.append(Launch(source, "multiply", arguments, [parts * items], [tile.items]))
        if parts > 1:
            launches.append(Launch(source, "add_parts", arguments, [items], [tile.items]))
        return launches

    def _packed(self, source: Matrices, in_panels: bool, launches: list[Launch]) -> Matrices:
        """A matrix that several batches share is copied once, and a constant once for all runs."""
        distinct, which = np.unique(source.batches, return_inverse=True)
        source = replace(source, batches=distinct)
        packed, launch = self.pack(source, in_panels)
        handle = packed.handle
        if source.handle.is_constant:
            key = (in_panels, *[offsets.tobytes() for offsets in source.tables])
            handle = self.derived(source.handle, key, lambda: (packed.handle, [launch]))
        else:
            launches.append(launch)
        return Matrices(handle, packed.batches[which], packed.rows, packed.columns)

    def _tables(self, offsets: Sequence[Offsets], index: IndexType) -> ClTensorHandle:
        return self.table(np.concatenate(offsets, dtype=index.argument))


@functools.cache
def _source(name: str, dtype: DType, index: str, width: int, **constants: int) -> str:
    types = element("X", dtype, width) + element("ONE", dtype)
    header = defines(INDEX=index, WIDTH=width, **constants) + types
    return header + kernel_file("offsets") + kernel_file(name)
