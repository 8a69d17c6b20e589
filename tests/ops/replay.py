"""Holds one machine's results to another's, for machines where the oracles are too slow to run.

python -m tests.ops.replay record FILE     # where PyTorch is installed
python -m tests.ops.replay compare FILE    # on the other machine
"""

import pickle
import sys
from pathlib import Path

import numpy as np

import proa
from proa import _C_ops as ops
from proa import nn
from proa.cli import _burgers

# Of a result's largest element: sums run in another order when vectors have another width.
TOLERANCE = {proa.float64: 1e-12, proa.float32: 2e-5, proa.float16: 2e-3, proa.bfloat16: 1.6e-2}


def call_op(name, *arguments):
    results = getattr(ops, name)(*arguments)
    return list(results) if isinstance(results, tuple) else [results]


def layer_step(layer, x):
    y = layer(x.requires_grad_())
    y = y[0] if isinstance(y, tuple) else y
    return [y, *proa.autograd.grad(y.sin().sum(), [x, *layer.parameters()])]


def burgers_step(model, x, t):
    loss = _burgers.residual(model, x, t).square().mean()
    return [loss, *proa.autograd.grad(loss, list(model.parameters()))]


def op_cases():
    """Every sample in the table of ops, in each dtype that the op takes."""
    from tests.ops.cases import Case, substituted
    from tests.ops.modes import to_proa
    from tests.ops.rows import ROWS
    from tests.ops.table import DTYPES

    for name, row in ROWS.items():
        samples = [(sample, dtype) for sample in row.samples for dtype in DTYPES[-2:]]
        samples += [(row.samples[0], dtype) for dtype in DTYPES[:-2]]
        samples += [(sample, dtype) for sample in row.singular for dtype in DTYPES[-2:]]
        for sample, dtype in samples:
            case = Case(row, sample, dtype)
            arguments = substituted(sample, map(to_proa, case.tensors))
            try:
                call_op(name, *arguments)
            except proa.DTypeError:
                continue
            yield case.label, "call_op", False, (name, *arguments)


def model_cases():
    """Large enough to reach the packed products, Winograd's method and the row tiles."""
    proa.manual_seed(0)
    for dtype in (proa.float32, proa.float64):
        for layer, shape in (
            (nn.Linear(130, 70), (90, 130)),
            (nn.Linear(20, 3), (300, 20)),
            (nn.Conv2d(64, 64, 3, padding=1), (2, 64, 18, 18)),
            (nn.Conv2d(3, 19, 5, stride=2), (2, 3, 21, 23)),
            (nn.Conv2d(21, 21, 3, groups=21), (2, 21, 13, 13)),
            (nn.Conv2d(33, 17, 1), (2, 33, 9, 9)),
            (nn.ConvTranspose2d(17, 9, 4, stride=2), (2, 17, 7, 7)),
            (nn.BatchNorm2d(5), (7, 5, 9, 9)),
            (nn.GroupNorm(3, 9), (4, 9, 37)),
            (nn.LSTM(19, 23), (5, 6, 19)),
            (nn.TransformerEncoderLayer(32, 2, 48, dropout=0, activation="gelu"), (70, 2, 32)),
        ):
            arguments = layer.to(dtype), proa.randn(shape, dtype=dtype)
            yield f"{layer} in {dtype}", "layer_step", False, arguments
        arguments = _burgers.Solution().to(dtype), *proa.rand(2, 301, 1, dtype=dtype).unbind()
        for compiled in (False, True):
            yield f"Burgers in {dtype}, {compiled=}", "burgers_step", compiled, arguments


def run(function_name, compiled, arguments):
    function = globals()[function_name]
    return (proa.compile(function, fullgraph=True) if compiled else function)(*arguments)


def record(file):
    cases = [*op_cases(), *model_cases()]
    recorded = [(label, case, [y.detach() for y in run(*case)]) for label, *case in cases]
    file.write_bytes(pickle.dumps(recorded))


def assert_close(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    tolerance = TOLERANCE.get(found.dtype, 0)
    found, expected = (x.detach().double().numpy() for x in (found, expected))
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale)


def compare(file):
    recorded, failures = pickle.loads(file.read_bytes()), 0
    for label, case, expected in recorded:
        try:
            for pair in zip(run(*case), expected, strict=True):
                assert_close(*pair)
        except AssertionError as error:
            failures += 1
            print(f"{label}: {error}")
    print(f"{len(recorded) - failures} of {len(recorded)} cases agree with the recording")
    sys.exit(failures > 0)


if __name__ == "__main__":
    {"record": record, "compare": compare}[sys.argv[1]](Path(sys.argv[2]))
