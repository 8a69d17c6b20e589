"""Reverse mode, and the programs for a whole program's derivatives."""

import numpy as np
import pytest

import proa
from proa import ir
from proa.ir import ops
from proa.transforms import decompose, expand_gradients, simplify, vjp_program
from tests.transforms.programs import (
    SOURCE,
    assert_agrees_with_eager,
    assert_close,
    build,
    call,
    draw,
    grad,
    grads,
    op_types,
    run,
)


def test_equal_values_are_not_merged_first():
    def function(z):
        a, b = ops.mul(2, z), ops.mul(2, z)
        return grad(ops.mul(a, b), a)

    assert run(build(function, ()), 3.0) == [6]


def test_powers_to_any_order():
    def function(x):
        found = [ops.pow(x, 5)]
        for _ in range(6):
            found.append(grad(found[-1], x))
        return found

    assert run(build(function, ()), 1.0) == [1, 5, 20, 60, 120, 120, 0]


def test_a_target_upstream_of_another_gets_all_of_its_gradient():
    def function(x):
        h = ops.mean(ops.mul(x, x))
        return grads(ops.mul(ops.mul(h, h), ops.sum(x)), [h, x, h])

    assert_close(run(build(function, (1,)), [2.0]), map(np.array, [16.0, [80.0], 16.0]))


def test_a_gradient_is_a_value_of_its_own():
    def function(x, c):
        g = grad(ops.add(x, 1), x, c)
        return grads(ops.mul(g, ops.mul(c, c)), [g, c])

    assert run(build(function, (), ()), 1.0, 3.0) == [9, 27]


def test_detach_and_reattach_steer_the_gradient():
    def function(x, y):
        mixed = ops.reattach(ops.mul(x, ops.detach(x)), ops.mul(y, 5))
        return [*grads(ops.mul(mixed, mixed), [x, y]), grad(ops.mul(x, ops.detach(x)), x)]

    assert run(build(function, (), ()), 3.0, 1.0) == [0, 90, 3]


def test_calls_are_inlined_with_arguments_of_their_own():
    def function(x):
        inner, same = call(lambda a, b: [grad(ops.mul(ops.mul(a, a), b), a), a], x, x)
        return inner, grad(inner, x), grad(ops.mul(same, x), same)

    assert run(build(function, ()), 3.0) == [18, 12, 3]


def test_broadcasts_and_promotions_are_undone():
    narrow = ir.Value((3,), proa.float32)
    program = build(lambda x, y: grads(ops.mul(ops.add(x, y), x), [x, y]), (2, 1), narrow)
    assert_agrees_with_eager(program)


def test_an_unused_output_of_an_op_counts_as_zeros():
    program = build(lambda x: grad(ops.square(ops.extreme_along(x, 1, False, True)[0]), x), (3, 4))
    assert_agrees_with_eager(program)


def test_only_the_gradients_that_are_used_are_computed():
    program = build(lambda x, w: grads(ops.matmul(ops.exp(x), w), [x, w])[1], (3, 4), (4, 2))
    expanded = expand_gradients(program)
    assert op_types(expanded).count("matmul") == 1
    assert "mul" not in op_types(expanded)
    assert {op.source for op in expanded.ops} == {SOURCE}
    assert "grad" in op_types(program)


def test_an_op_is_differentiated_before_it_is_decomposed():
    program = decompose(build(lambda x: grad(grad(ops.softplus(x), x), x), ()))
    assert set(op_types(program)) <= ir.PRIMITIVES
    assert run(program, 0.0) == [0.25]


def test_decompose_keeps_what_it_is_asked_to():
    program = build(lambda x: ops.softmax(ops.silu(x), 0), (3,))
    kept = decompose(program, lambda op: op.type == "sigmoid")
    assert set(op_types(kept)) - ir.PRIMITIVES == {"sigmoid"}
    assert_close(run(kept, *draw(program)), run(program, *draw(program)))


def two_results(x, w):
    h = ops.tanh(ops.matmul(x, w))
    return ops.amax(h, (1,)), ops.prod(grad(h, x), (0,))


def central_difference(program, arrays, tangents, step=1e-6):
    ahead, behind = (
        run(program, *[a + sign * step * t for a, t in zip(arrays, tangents, strict=True)])
        for sign in (1, -1)
    )
    return [(a - b) / (2 * step) for a, b in zip(ahead, behind, strict=True)]


def test_a_vjp_program_matches_finite_differences():
    program = build(two_results, (4, 3), (3, 2))
    arrays, tangents = draw(program), draw(program, seed=1)
    slopes = central_difference(program, arrays, tangents)
    backward = vjp_program(program, [1, 0], [0, 1])
    cotangents = draw(backward, seed=2)[2:]
    gradients = run(backward, *arrays, *cotangents)
    assert sum(map(np.vdot, gradients, tangents)) == pytest.approx(
        sum(map(np.vdot, cotangents, slopes[::-1]))
    )


def test_a_vjp_program_differentiates_write_backs_and_makes_none():
    program = build(lambda x, y: [ops.mul(x, x)], (), ())
    program.write_backs[program.inputs[0]] = program.outputs.pop()
    backward = vjp_program(program, [0], [0, 1])
    assert not backward.write_backs
    assert run(backward, 3.0, 1.0, 2.0) == [12, 0]


def test_bad_positions_are_refused():
    program = build(lambda x: ops.argmax(x, 0), (3,))
    with pytest.raises(IndexError, match="has 1 results, so none at 1"):
        vjp_program(program, [1], [0])
    with pytest.raises(proa.DTypeError, match=r"result 0 is int64\[\]"):
        vjp_program(program, [0], [0])


def test_a_very_long_chain(full, monkeypatch):
    monkeypatch.setenv("PROA_VERIFY", "0")
    length = 100_000 if full else 5_000

    def function(x):
        y = x
        for _ in range(length):
            y = ops.neg(ops.reshape(y, (1, 1) if y.ndim == 1 else (1,)))
        return grad(y, x)

    simplified = simplify(decompose(build(function, (1,))))
    assert run(simplified, [2.0]) == [1]
