"""The native ABI of generated code, with ctypes callbacks standing in for that code."""

import ctypes
from ctypes import POINTER, c_float, c_int32, c_int64, c_void_p

import numpy as np
import pytest

import proa
from proa import ir, runtime
from proa.ir import ops
from proa.runtime._backend import HostBackend
from proa.runtime._handles import HostTensorHandle
from proa.runtime._steps import TASK_INDEX, Launch, task_count
from proa.runtime._workloads import HostWorkload
from tests.runtime.programs import build, layout

Kernel = ctypes.CFUNCTYPE(
    None, POINTER(c_void_p), POINTER(c_int64), c_int64, c_int64, c_void_p, POINTER(c_int32)
)


def floats(address):
    return ctypes.cast(address, POINTER(c_float))


class SumOfSquares(HostWorkload):
    """Per-task partial sums, then one task that adds them. Negative inputs set the status."""

    backend = "fused"

    def configure(self):
        (x,), (total,) = self.inputs, self.outputs
        self.calls = []
        tasks = task_count(x.shape[0], grain=4)
        partials = HostTensorHandle((tasks,), proa.float32)

        @Kernel
        def accumulate(buffers, sizes, begin, end, scratch, status):
            task, stride = sizes[0], sizes[1]
            self.calls.append((task, begin, end, scratch))
            row = [floats(buffers[0])[i * stride] for i in range(begin, end)]
            floats(buffers[1])[task] = sum(value * value for value in row)
            status[0] = int(-min([0, *row]))

        @Kernel
        def combine(buffers, sizes, begin, end, scratch, status):
            floats(buffers[1])[0] = sum(floats(buffers[0])[begin:end])

        def launch(kernel, *arguments, **options):
            return Launch(ctypes.cast(kernel, c_void_p).value, *arguments, owner=kernel, **options)

        sizes, fallible = [TASK_INDEX, x.strides[0]], self.data.block.ops[:1]
        options = {"row_multiple": 4, "scratch_bytes": 100, "fallible": fallible}
        return [
            launch(accumulate, [x, partials], sizes, x.shape[0], tasks, **options),
            launch(combine, [partials, total], [], tasks),
        ]


class Fused(HostBackend):
    """Is assigned the `mul`, and takes the `sum` after it away from the next backend."""

    name = "fused"

    def why_not(self, op):
        return None if op.type == "mul" else "only products"

    def group(self, program, assignment):
        *before, square, total = program.ops
        assert (assignment[square], assignment[total]) == ("fused", "cpu")
        block = ir.Block([square.inputs[0]], [square, total], list(total.outputs))
        descriptor = ir.CallDescriptor("sum_of_squares")
        call = ir.OpDesc("call", square.inputs[:1], total.outputs, descriptor, blocks=(block,))
        return [*before, call]

    def create_workload(self, data):
        return SumOfSquares(data)


@pytest.fixture
def net():
    def function(_, x):
        odd = ops.slice(x, 0, 1, 28, 2)
        return ops.sum(ops.mul(odd, odd))

    threads = proa.get_num_threads()
    yield runtime.load(build(function, x=(28,)), (Fused(), "cpu"))
    proa.set_num_threads(threads)


@pytest.mark.parametrize(
    ("threads", "ranges"),
    [(1, [(0, 14)]), (2, [(0, 8), (8, 14)]), (5, [(0, 4), (4, 8), (8, 14)])],
)
def test_rows_are_split_by_the_number_of_threads(net, threads, ranges):
    proa.set_num_threads(threads)
    x = np.arange(28, dtype=np.float32)
    assert net.run({"x": x})["output_0"].item() == (x[1::2] ** 2).sum()
    assert layout(net) == [("fused", ("mul", "sum"))]
    calls = sorted(net.workloads[0].calls)
    assert [call[:3] for call in calls] == [(i, *rows) for i, rows in enumerate(ranges)]
    scratches = [call[3] for call in calls]
    assert scratches[0] % 64 == 0 and (np.diff(scratches) == 128).all()
    assert net.scratch_bytes == 128 * len(ranges)


@pytest.mark.parametrize(("status", "error"), [(1, ZeroDivisionError), (2, IndexError)])
@pytest.mark.parametrize("threads", [1, 2])
def test_the_status_word_becomes_an_exception(net, threads, status, error):
    proa.set_num_threads(threads)
    x = np.zeros(28, np.float32)
    x[-1] = -status
    with pytest.raises(error, match=r"^mul: .*\n  at model.py:7, in forward$"):
        net.run({"x": x})
