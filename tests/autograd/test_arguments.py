"""Whatever Python passes to an op, the answer is a result or an error that names the op."""

import numpy as np
import pytest

import proa
from proa import _C_ops as ops
from tests.ops.cases import Case, substituted
from tests.ops.modes import to_proa
from tests.ops.rows import ROWS

HUGE = [2**62, 2**62 + 1, 2**63 - 1, -(2**63), 2**64]
ODD = [
    None,
    "1",
    b"1",
    object(),
    {},
    ...,
    1j,
    float("nan"),
    0.5,
    True,
    0,
    -1,
    proa.int8,
    np.ones(2),
]


def replacements(argument):
    yield from [*ODD, *HUGE, (), [], [None], ((1,),), (1,) * 70]
    yield from (proa.ones(shape) for shape in [(), (0,), (1,) * 70])
    if isinstance(argument, tuple):
        for i in range(len(argument)):
            yield from ((*argument[:i], x, *argument[i + 1 :]) for x in [*HUGE, 0, -1, 0.5])


@pytest.mark.parametrize("op", ROWS)
def test_odd_arguments(op):
    case = Case(ROWS[op], ROWS[op].samples[0])
    tensors = [to_proa(x).requires_grad_(x.is_floating_point()) for x in case.tensors]
    sound = substituted(case.arguments, iter(tensors))
    for position, argument in enumerate(sound):
        for odd in replacements(argument):
            try:
                result = getattr(ops, op)(*sound[:position], odd, *sound[position + 1 :])
            except (TypeError, ValueError, IndexError, ZeroDivisionError, MemoryError) as error:
                assert str(error).startswith(f"{op}: "), (position, odd)
                continue
            result = result[0] if isinstance(result, tuple) else result
            if result.requires_grad and result.numel() < 10_000:
                try:
                    result.sum().backward()
                except (ValueError, MemoryError) as error:  # some settings have no derivative
                    assert str(error).startswith("backward: "), (position, odd)


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda x: ops.add(x), TypeError, "add: argument other is missing"),
        (lambda x: ops.sin(x, x), TypeError, "sin: takes at most 1 arguments, but got 2"),
        (lambda x: ops.sin(x, input=x), TypeError, "sin: argument input is given twice"),
        (lambda x: ops.sum(x, dim=0, axis=0), TypeError, "sum: argument axis is given twice"),
        (lambda x: ops.sin(x, out=x), TypeError, "sin: there is no argument out"),
        (lambda x: ops.sin("x"), TypeError, "sin: input must be a Tensor or a number, not str"),
        (lambda x: ops.add_(1, x), TypeError, "add_: input must be a Tensor, not int"),
        (lambda x: ops.select(x, 0.0, 0), TypeError, "select: dim must be an int, not float"),
        (lambda x: ops.cat([x, 1]), TypeError, "cat: each of tensors must be a Tensor, not int"),
        (lambda x: ops.cast(x, np.float32), TypeError, "cast: dtype must be a proa.dtype"),
        (lambda x: x + 2**64, ValueError, "add: other does not fit in 64 bits"),
        (lambda x: x + "1", TypeError, "unsupported operand"),
        (lambda x: pow(x, 2, 3), TypeError, "unsupported operand"),
        (lambda x: x.reshape(2**62 + 1, 4), proa.ShapeError, "reshape: .* too many elements"),
        (lambda x: x.reshape(2**32, 2**32, -1), proa.ShapeError, "reshape: .* too many elements"),
        (lambda x: x.expand(2**61, 4), proa.ShapeError, "expand: .* too many elements"),
        (lambda x: proa.cat([x.bool().expand(2**60, 4)] * 16), proa.ShapeError, "cat: "),
        (lambda x: x.expand(2**55, 4) + 1, MemoryError, "add: "),
        (lambda x: x.item(), proa.ShapeError, r"item: a tensor of shape \(4,\)"),
    ],
)
def test_the_error_says_what_is_wrong(call, error, message):
    with pytest.raises(error, match=message):
        call(proa.ones(4))
