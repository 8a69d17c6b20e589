"""The op table, exported and run by ONNX Runtime, against PyTorch."""

import random
import re
import zlib

import onnxruntime
import pytest
import torch

import proa
from proa.ir import OPS
from proa.jit import InputSpec
from proa.jit._session import Mode
from proa.jit._to_static import compiled
from tests.ops import modes
from tests.ops.cases import Case
from tests.ops.rows import ROWS
from tests.ops.table import DTYPES

# The primitives that ONNX cannot express.
REFUSED = "erfinv|log_gamma|triangular_solve|cholesky_factor|(lu|qr|eigh|svd)_factors"


class Exported:
    def __init__(self, dynamic):
        self.dynamic = dynamic

    def prepare(self, function, examples):
        present = []

        def without_gaps(*inputs):
            results = function(*inputs)
            present[:] = [y is not None for y in results]
            return [y for y in results if y is not None]

        specs = tuple(
            InputSpec(
                [None if self.dynamic else size for size in x.shape],
                modes.TO_PROA[x.dtype],
                f"x{i}",
                x.requires_grad,
            )
            for i, x in enumerate(examples)
        )
        traced = compiled("trace", without_gaps, ("cpu",), Mode.TRACE)
        model = proa.onnx.export(traced, specs)
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        # This one rounds a float64 factor to float32.
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, disabled_optimizers=["MatMulScaleFusion"]
        )

        def run(inputs):
            feed = {f"x{i}": x.detach().numpy().copy() for i, x in enumerate(inputs)}
            results = map(torch.from_numpy, session.run(None, feed))
            return [next(results) if is_there else None for is_there in present]

        return run


@pytest.fixture(autouse=True)
def export_modes(monkeypatch):
    monkeypatch.setitem(modes.MODES, "onnx", Exported(False))
    monkeypatch.setitem(modes.MODES, "symbolic", Exported(True))
    monkeypatch.setattr(proa.static, "gradients", gradients)


def gradients(terms, variables):
    if terms := [term for term in terms if term.requires_grad]:
        return proa.autograd.grad(terms, variables, create_graph=True, allow_unused=True)
    return [None] * len(variables)


def cases_of(row):
    for dtype in (torch.float32, torch.float64):
        for sample in row.samples:
            yield from ((Case(row, sample, dtype, orders=1), x) for x in ("onnx", "symbolic"))
        # ONNX does not say what a max pool makes of NaN.
        for sample in row.singular if row.op != "max_pool" else ():
            yield Case(row, sample, dtype, orders=0, singular=True), "onnx"
    for dtype in DTYPES:
        if dtype not in (torch.bfloat16, torch.float32, torch.float64, *row.refuses):
            yield Case(row, row.samples[0], dtype, orders=0), "onnx"


def check(case, mode):
    try:
        modes.run("eager", case.call, *case.tensors)
    except proa.DTypeError:
        return
    if case.values is None or torch.bfloat16 in [x.dtype for x in case.tensors + case.values]:
        return
    try:
        case.check(mode)
    except proa.onnx.UnsupportedError as error:
        is_unrolled = case.row.unrolled_orders is not None and mode == "symbolic"
        refused = f"{REFUSED}|recurrence_grad with dynamic sizes" if is_unrolled else REFUSED
        assert re.search(rf"\n  ({refused})\b", str(error)), case.label
    except Exception as error:
        error.add_note(f"in {case.label}, {mode}")
        raise


@pytest.mark.parametrize(
    "op",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (zlib.crc32(name.encode()) % 4 > 0))
        for name in ROWS
        if OPS[name].kind != "random"
    ],
)
def test_values_and_derivatives(op, full):
    for case, mode in random.Random(op).sample(list(cases_of(ROWS[op])), 3 if full else 1):
        check(case, mode)
