"""The one kernel that runs every tiled region: it reads the steps from its integer arguments.

The arguments are a header, then for each step the address of its kernel, the numbers of its
pointers and of its arguments, a `Pointer` for each of the former, and the latter.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from proa.compiler._loops import TiledCall
from proa.compiler._views import Buffer, View
from proa.compiler.llvm._function import Function, Index

TASK_ARGUMENT = 0  # the position of the argument that is the task's index


class _Header(NamedTuple):
    task: Index
    tile_rows: Index
    end: Index  # of the arguments
    buffers: Index
    bases: Index  # where in the scratch the table of bases lies
    totals_bytes: Index  # for each task


class _Pointer(NamedTuple):
    """In bytes. The bases are the task's scratch, its totals, and then the other buffers."""

    base: Index
    offset: Index
    row_stride: Index


class TileTable(NamedTuple):
    pointers: list[View]
    arguments: list[int]
    scratch_bytes: int


def tile_table(call: TiledCall, addresses: Sequence[int]) -> TileTable:
    """The pointers, arguments and scratch with which the tile loop makes `call`."""
    pointers = [call.totals]
    bases: dict[Buffer, int] = {call.totals.buffer: 1}

    def describe(view: View) -> _Pointer:
        buffer, itemsize = view.buffer, view.dtype.itemsize
        if buffer in call.scratch:
            return _Pointer(0, call.scratch[buffer] + view.offset * itemsize, 0)
        if buffer not in bases:
            pointers.append(View(buffer, (buffer.size,), (1,)))
            bases[buffer] = len(pointers)
        row_stride = view.strides[0] if view in call.moving else 0
        return _Pointer(bases[buffer], view.offset * itemsize, row_stride * itemsize)

    table: list[Index] = []
    for step, address in zip(call.steps, addresses, strict=True):
        table += [address, len(step.pointers), len(step.arguments)]
        table += [field for view in step.pointers for field in describe(view)]
        table += step.arguments
    header = _Header(
        task=0,
        tile_rows=call.tile_rows,
        end=len(_Header._fields) + len(table),
        buffers=len(pointers),
        bases=call.scratch_bytes,
        totals_bytes=call.totals.strides[0] * call.totals.dtype.itemsize,
    )
    slots = 1 + len(pointers) + max(len(step.pointers) for step in call.steps)
    return TileTable(pointers, [int(x) for x in (*header, *table)], call.scratch_bytes + 8 * slots)


def print_tile_loop() -> Function:
    function = Function()
    header = _Header(*map(function.argument, range(len(_Header._fields))))
    bases = function.advance("%scratch", "i8", header.bases)
    own_totals = function.multiply(header.task, header.totals_bytes)
    totals = function.advance(function.pointer(0), "i8", own_totals)
    function.zero(totals, header.totals_bytes)
    with function.loop(0, header.buffers) as loop:
        slot = function.advance(bases, "ptr", function.add(loop.index, 1))
        function.run(f"store ptr {function.pointer(loop.index)}, ptr {slot}")
    function.run(f"store ptr %scratch, ptr {bases}")
    function.run(f"store ptr {totals}, ptr {function.advance(bases, 'ptr', 1)}")
    pointers = function.advance(bases, "ptr", function.add(header.buffers, 1))

    with (
        function.when(function.let("icmp slt i64 %begin, %end")),
        function.loop("%begin", "%end", header.tile_rows) as tile,
    ):
        rows = function.minimum(function.let(f"sub i64 %end, {tile.index}"), header.tile_rows)
        # The missing rows of the last tile are computed too, and stale bits could make that slow.
        with function.when(function.let(f"icmp slt i64 {rows}, {header.tile_rows}"), rare=True):
            function.zero("%scratch", header.bases)
        _print_steps(function, header, bases, pointers, tile.index, rows)
        following = function.add(tile.index, header.tile_rows)
        tile.following = function.let(f"select i1 {_poll(function)}, i64 %end, i64 {following}")
    return function


def _poll(function: Function) -> str:
    """Whether to stop. The runtime's function that looks for Ctrl-C lies after the status."""
    poll = function.let(f"load ptr, ptr {function.advance('%status', 'ptr', 1)}")
    function.run(f"call void {poll}(ptr %status)")
    return function.let(f"icmp ne i32 {function.let('load i32, ptr %status')}, 0")


def _print_steps(
    function: Function, header: _Header, bases: str, pointers: str, first_row: Index, rows: Index
) -> None:
    fields = len(_Pointer._fields)
    with function.loop(len(_Header._fields), header.end) as step:
        address, count, arguments = [
            function.argument(function.add(step.index, i)) for i in range(3)
        ]
        described = function.add(step.index, 3)
        with function.loop(0, count) as each:
            start = function.add(described, function.multiply(each.index, fields))
            pointer = _Pointer(*[function.argument(function.add(start, i)) for i in range(fields)])
            base = function.let(f"load ptr, ptr {function.advance(bases, 'ptr', pointer.base)}")
            offset = function.add(pointer.offset, function.multiply(first_row, pointer.row_stride))
            slot = function.advance(pointers, "ptr", each.index)
            function.run(f"store ptr {function.advance(base, 'i8', offset)}, ptr {slot}")
        own = function.add(described, function.multiply(count, fields))
        kernel = function.let(f"inttoptr i64 {address} to ptr")
        sizes = function.advance("%sizes", "i64", own)
        given = f"ptr {pointers}, ptr {sizes}, i64 0, i64 {rows}, ptr null, ptr %status"
        function.run(f"call void {kernel}({given})")
        step.following = function.add(own, arguments)
