"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence

from proa.backends.opencl._launches import Launch
from proa.backends.opencl._matrices import Axis, Product
from proa.backends.opencl._product import ClProductWorkload
from proa.backends.opencl._workload import OneOp, runs


@runs("matmul", "linear")
class ClMatmulWorkload(ClProductWorkload[OneOp]):
    """`matmul`, and `linear` with its bias."""

    def configure(self) -> Sequence[Launch]:
        (left, right), bias = self.inputs[:2], None
        if self.parameters.op_type == "linear":
            right, bias = right.view(right.shape[::-1], right.strides[::-1]), self.inputs[2]
        (result,) = self.outputs
        batch = result.shape[: max(len(left.shape), len(right.shape), 2) - 2]
        if len(left.shape) == 1:
            left = left.view((1, *left.shape), (0, *left.strides))
        if len(right.shape) == 1:
            right = right.view((*right.shape, 1), (*right.strides, 0))
        (rows, terms), columns = left.shape[-2:], right.shape[-1]
        result = result.reshaped((*batch, rows, columns))

        a, b, c = (x.broadcast((*batch, *x.shape[-2:])).strides for x in (left, right, result))
        leading = [Axis(size, a[i], b[i], c[i]) for i, size in enumerate(batch)]
        product = Product.over(
            (left, right, result, bias),
            batches=[axis for axis in leading if axis.right],
            # Matrices that share their right operand are one tall matrix.
            rows=[*(axis for axis in leading if not axis.right), Axis(rows, a[-2], 0, c[-2])],
            terms=[Axis(terms, a[-1], b[-2])],
            columns=[Axis(columns, 0, b[-1], c[-1], bias.strides[0] if bias else 0)],
        )
        return self.multiply(product)
