"""Keeps the channels last between convolutions, which spares each of them two transpositions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from proa import ir
from proa.ir import OPS, OpDesc, Program, Value, ops
from proa.transforms._fitting import padded, reshaped
from proa.transforms._inference._weights import fold_weights
from proa.transforms._patterns import is_elementwise
from proa.transforms._rewriter import Rewriter

_TO_LAST, _TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


def with_channels_last(program: Program) -> Program:
    """For the layers around a depthwise one. Dense convolutions alone gain nothing from it."""
    layers = {op for op in program.ops if _is_planar_layer(op, program)}
    depthwise = [op for op in layers if op.descriptor.groups == op.operands[0].shape[1] != 1]
    if not depthwise:
        return program
    touching: defaultdict[Value, list[OpDesc]] = defaultdict(list)
    for op in program.ops:
        if op in layers or _follows_layout(op):
            for image in _images(op, program):
                touching[image].append(op)
    chosen: set[OpDesc] = set()
    for first in depthwise:
        region = [first]
        for op in region:
            region += [x for image in _images(op, program) for x in touching.pop(image, ())]
        if len(found := layers.intersection(region)) > 1:
            chosen |= found
    return fold_weights(_Relayer(program, chosen).run()) if chosen else program


def _images(op: OpDesc, program: Program) -> list[Value]:
    return [x for x in (*op.operands, *op.outputs) if x.ndim == 4 and x not in program.constants]


def _is_planar_layer(op: OpDesc, program: Program) -> bool:
    is_planar = op.type in ("conv2d", "conv_transpose2d") and op.descriptor.layout == "NCHW"
    return is_planar and op.inputs[1] in program.constants and op.outputs[0].ndim == 4


def _follows_layout(op: OpDesc) -> bool:
    """Whether the op does the same on images of either layout."""
    if op.type not in OPS or op.outputs[0].ndim != 4:
        return False
    if op.type in ("mean", "sum", "amax"):
        return bool(op.descriptor.keepdim)
    return op.type in ("cat", "cast") or is_elementwise(OPS[op.type])


class _Relayer(Rewriter):
    """Each result that has its channels last is handed on as a view in the old layout."""

    def __init__(self, old: Program, layers: set[OpDesc]) -> None:
        super().__init__(old)
        self._layers = layers
        self._outermost = set(old.ops)
        self._behind: dict[Value | None, Value] = {}

    def rewrite(self, op: OpDesc, inputs: tuple[Value | None, ...]) -> Sequence[Value]:
        is_layer = op in self._layers
        follows = op in self._outermost and _follows_layout(op) and self._behind.keys() & inputs
        if not (is_layer or follows):
            return super().rewrite(op, inputs)
        parameters = dict(zip(op.descriptor.fields, op.descriptor.values(), strict=True))
        if is_layer:
            parameters["layout"] = "NHWC"
            inputs = (self._last(inputs[0]), *inputs[1:])
        else:
            if (dim := parameters.get("dim")) is not None:
                parameters["dim"] = (
                    _TO_FIRST[dim] if op.type == "cat" else tuple(sorted(_TO_FIRST[d] for d in dim))
                )
            inputs = tuple(map(self._last, inputs))
        (out,) = op.outputs
        type_ = ir.TensorType(tuple(out.shape[d] for d in _TO_LAST), out.dtype)
        (result,) = self.add(inputs, type(op.descriptor)(*parameters.values()), [type_])
        view = ops.permute(result, _TO_FIRST)
        self._behind[view] = result
        return [view]

    def _last(self, value: Value | None) -> Value | None:
        if value is None or not value.ndim:
            return value
        return self._behind.get(value) or ops.permute(
            reshaped(value, padded(value.shape, 4)), _TO_LAST
        )
