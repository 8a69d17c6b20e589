import numpy as np
import pytest

import proa
from proa import ir
from proa.ir import ops
from proa.transforms import simplify, specialize
from tests.transforms.programs import assert_close, build, grads, op_types, run


def test_sizes_are_bound_in_types_parameters_and_literals():
    program = build(
        lambda x: ops.mean(ops.reshape(ops.slice(x, 0, 1, x.shape[0]), (-1,))), ("n", 2)
    )
    bound = specialize(program, [(4, 2)])
    assert [op.outputs[0].shape for op in bound.ops] == [(3, 2), (6,), ()]
    assert run(program, np.arange(8.0).reshape(4, 2)) == [4.5]


@pytest.mark.parametrize(("n", "m"), [(1, 3), (3, 1), (3, 3)])
def test_a_broadcast_is_settled_by_the_sizes(n, m):
    program = build(lambda x, y: grads(ops.mul(x, y), [x, y]), ("n",), ("m",))
    assert "sum_to_shape" not in op_types(specialize(program, [(n,), (m,)]))
    found = run(program, np.full(n, 2.0), np.full(m, 5.0))
    assert_close(found, [np.full(n, 15 / n), np.full(m, 6 / m)])


def test_an_op_is_checked_again_and_named():
    program = build(lambda x, y: ops.add(x, ops.zeros_like(y)), ("n",), ("m",))
    message = r"add: shapes \(2,\) and \(3,\) do not broadcast\n  at model.py:7"
    with pytest.raises(proa.ShapeError, match=message):
        specialize(simplify(program), [(2,), (3,)])


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (
            [(2, 3), (4,)],
            r"input 'x1' has shape \(4,\), but must have \(n,\), which is \(2,\) here",
        ),
        ([(2, 4), (2,)], r"input 'x0' has shape \(2, 4\), but must have \(n, 3\)"),
        ([(2,), (2,)], r"input 'x0' has shape \(2,\), but must have \(n, 3\)$"),
        ([(2, 3)], "has 2 inputs, but got 1 shapes"),
    ],
)
def test_a_wrong_input_is_named(shapes, message):
    with pytest.raises(ValueError, match=message):
        specialize(build(lambda x, y: [x, y], ("n", 3), ("n",)), shapes)


def test_a_size_that_no_input_gives_is_named():
    with pytest.raises(proa.ShapeError, match="iota: no input's shape gives the size 'k'"):
        specialize(build(lambda: ops.iota(ir.symbol("k"))), [])
