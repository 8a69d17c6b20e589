"""Random ops, with the draws that the CPU makes from the same state."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from proa.backends.opencl._launches import Argument, Launch
from proa.backends.opencl._source import defines, element, index_type, kernel_file, maths
from proa.backends.opencl._workload import ClBaseWorkload, OneOp, runs
from proa.rules import dtypes

_GROUP_SIZE = 64
# A draw of no more bits than this is stored exactly, and so never rounds up to 1.
_SIGNIFICAND_BITS = {dtypes.bfloat16: 8, dtypes.float16: 11, dtypes.float32: 24, dtypes.float64: 53}


@runs("random_uniform", "random_normal", "random_integers", "random_permutation")
class ClRandomWorkload(ClBaseWorkload[OneOp]):
    """Any random op."""

    reads_as_words = (0,)

    def configure(self) -> Sequence[Launch]:
        (state,), (out,), op = self.inputs, self.outputs, self.parameters
        index, wide = index_type(out), out.dtype.itemsize == 8
        count = index.argument(out.numel)
        arguments: list[Argument] = [state, out, count]
        name, source = "draw", defines(INDEX=index.name, WIDE=wide)
        # A CPU's compiler vectorises a wide product, but not always its `mul_hi`.
        by_product = self.device.has_int64 and not self.device.is_gpu
        high_word = "(uint)((ulong)(a) * (b) >> 32)" if by_product else "mul_hi(a, b)"
        source += f"#define HIGH_WORD(a, b) {high_word}\n"
        if out.dtype.is_floating_point:
            normal, bits = op.op_type == "random_normal", _SIGNIFICAND_BITS[out.dtype]
            source += defines(
                DRAWS_FLOATS=1, NORMAL=normal, BITS=bits, PI="M_PI" + "_F" * (not wide)
            )
            source += element("X", out.dtype)
            source += "".join(maths(f, out.dtype) for f in ("log", "sin", "cos") if normal)
        else:
            low, high = (op.low, op.high) if op.op_type == "random_integers" else (0, 0)
            name = "draw_integers"
            arguments += [np.int64(low), np.uint64(high - low)]
        source += kernel_file("random")
        blocks = -(-out.numel // (2 if wide else 4))
        launches = [Launch(source, name, arguments, (blocks,), (_GROUP_SIZE,), may_shrink=True)]
        if op.op_type == "random_permutation":
            launches.append(Launch(source, "shuffle_places", [out, count], (1,), (1,)))
        return launches
