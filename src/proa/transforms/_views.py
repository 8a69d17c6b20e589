"""Simplifications of ops that only move elements. None of them changes a number."""

from __future__ import annotations

from proa import ir
from proa.ir import OpDesc, Shape, Value, ops
from proa.transforms._fitting import broadcast_to, padded, plainly_expands, reshaped, summed_to
from proa.transforms._folding import fill_of
from proa.transforms._patterns import Pattern, Selector, made_by, pieces_of_cat, places_of


def _copy(op: OpDesc) -> Value | None:
    """Without gradients and without mutation, a copy is its original."""
    return broadcast_to(op.operands[0], op.outputs[0].type)


def _unchanged(op: OpDesc) -> Value | None:
    source = op.operands[0]
    is_same = source.type == op.outputs[0].type and not source.weak and source.number is None
    return source if is_same and len(op.inputs) == 1 else None


def _primitive_view(op: OpDesc) -> Value | None:
    return ir.emit_composite(op.inputs, op.descriptor)[0]


def _view_of_fill(op: OpDesc) -> Value | None:
    (out,), fill = op.outputs, fill_of(op.operands[0])
    return None if fill is None else ops.full(out.shape, fill, out.dtype)


def _plain_sum(op: OpDesc) -> Value | None:
    (source,), shape = op.operands, op.outputs[0].shape
    return summed_to(source, shape) if plainly_expands(shape, source.shape) else None


def _before_expansion(value: Value) -> tuple[Value, Shape] | None:
    """What `value` is expanded from, and that shape at `value`'s rank."""
    op = made_by(value, "expand")
    if op is None or not plainly_expands(op.operands[0].shape, value.shape):
        return None
    return op.operands[0], padded(op.operands[0].shape, value.ndim)


def _merge_reshape(op: OpDesc) -> Value | None:
    (source,), (out,) = op.operands, op.outputs
    if earlier := made_by(source, "reshape"):
        return ops.reshape(earlier.operands[0], out.shape)
    if expansion := _before_expansion(source):
        small, shape = expansion
        kept = [d for d, size in enumerate(source.shape) if size != 1]
        if [source.shape[d] for d in kept] == [size for size in out.shape if size != 1]:
            sizes = (shape[d] for d in kept)
            small = reshaped(small, tuple([1 if n == 1 else next(sizes) for n in out.shape]))
            return broadcast_to(small, out.type)
    return None


def _merge_permute(op: OpDesc) -> Value | None:
    (source,), dims = op.operands, op.descriptor.dims
    if dims == tuple(range(len(dims))):
        return _copy(op)
    if earlier := made_by(source, "permute"):
        return ops.permute(earlier.operands[0], tuple(earlier.descriptor.dims[d] for d in dims))
    if expansion := _before_expansion(source):
        return broadcast_to(ops.permute(reshaped(*expansion), dims), op.outputs[0].type)
    return None


def _merge_expand(op: OpDesc) -> Value | None:
    expansion = _before_expansion(op.operands[0])
    if expansion is None or not plainly_expands(op.operands[0].shape, op.outputs[0].shape):
        return None
    return broadcast_to(expansion[0], op.outputs[0].type)


def _slice_of_expand(op: OpDesc) -> Value | None:
    if (expansion := _before_expansion(op.operands[0])) is None:
        return None
    small, shape = expansion
    if shape[op.descriptor.dim] != 1:
        (small,) = ir.make([reshaped(small, shape)], op.descriptor)
    return broadcast_to(small, op.outputs[0].type)


def _take(value: Value, dim: int, places: range) -> Value:
    return ops.slice(value, dim, places.start, places.stop, places.step)


def _forward_slice(op: OpDesc) -> Value | None:
    """Reads from where the elements came from."""
    source, dim, wanted = op.operands[0].producer, op.descriptor.dim, places_of(op)
    if source is None or not wanted or source.type not in ("slice", "slice_scatter", "cat"):
        return None
    if source.descriptor.dim != dim:
        return None
    if source.type == "cat":
        for places, piece in pieces_of_cat(source) or ():
            if wanted[0] in places and wanted[-1] in places:
                first = wanted.start - places.start
                return _take(piece, dim, range(first, wanted.stop - places.start, wanted.step))
    elif (covered := places_of(source)) is None:
        return None
    elif source.type == "slice":
        return _take(source.operands[0], dim, covered[wanted.start : wanted.stop : wanted.step])
    elif covered == wanted:
        return source.operands[1]
    elif not covered or covered[-1] < wanted[0] or wanted[-1] < covered[0]:
        return _take(source.operands[0], dim, wanted)
    return None


def _needless_scatter(op: OpDesc) -> Value | None:
    base, written = op.operands
    if written.shape == base.shape:
        return written
    fill = fill_of(base)
    is_same = fill is not None and ir.exact_key(fill) == ir.exact_key(fill_of(written))
    return base if is_same else None


PATTERNS: list[tuple[Selector, Pattern]] = [
    ("detach", _copy),
    ("reattach", _copy),
    ("clone", _copy),
    ("cast", _unchanged),
    ("cat", _unchanged),
    (lambda info: info.kind == "view" and not info.is_primitive, _primitive_view),
    (lambda info: info.kind == "view", _view_of_fill),
    ("sum_to_shape", _plain_sum),
    ("reshape", _unchanged),
    ("reshape", _merge_reshape),
    ("permute", _merge_permute),
    ("expand", _unchanged),
    ("expand", _merge_expand),
    ("slice", _unchanged),
    ("slice", _slice_of_expand),
    ("slice", _forward_slice),
    ("slice_scatter", _needless_scatter),
]
