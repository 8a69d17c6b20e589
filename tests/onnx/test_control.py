"""If, Loop, Scan, sequences and functions, against ONNX Runtime."""

import numpy as np
import pytest

import proa
from tests.onnx.models import assert_matches_ort, floats, ints, parsed


def op_types(network):
    return {op.type for op in network.program.walk()}


def test_if_is_decided_by_each_run():
    model = parsed(
        """g (float[n] x) => (y) {
            total = ReduceSum<keepdims = 0>(x)
            positive = Greater(total, zero)
            y = If(positive) <
                then_branch = a () => (p) { p = Concat<axis = 0>(x, x) },
                else_branch = b () => (q) { q = Neg(x) }>
        }""",
        zero=np.float32(0),
    )
    assert "cond" in op_types(
        assert_matches_ort(model, {"x": abs(floats(3))}, {"x": -abs(floats(2))})
    )


def test_branches_may_differ_in_rank_where_shapes_decide():
    model = parsed(
        """g (float[n, m] x) => (y) {
            m = Shape<start = 1>(x)
            single = Equal(m, one)
            y = If(single) <
                then_branch = a () => (p) { p = Squeeze(x, one) },
                else_branch = b () => (q) { q = Identity(x) }>
        }""",
        one=ints(1),
    )
    assert_matches_ort(model, {"x": floats(3, 1)}, {"x": floats(3, 2)}, {"x": floats(2, 1)})


GROWTH = """g (float[2] x, int64 most) => (last, history) {
    last, history = Loop(most, yes, x) <
    body = b (int64 i, bool c, float[2] v) => (bool more, float[2] next, float[2] kept) {
        next = Mul(v, w)
        top = ReduceMax<keepdims = 0>(next)
        more = Less(top, limit)
        count = Cast<to = 1>(i)
        kept = Add(next, count)
    }>
}"""


def growth():
    return parsed(GROWTH, yes=np.True_, w=np.float32([1.1, 1.05]), limit=np.float32(50))


def test_a_loop_ends_by_its_count_or_its_condition():
    feeds = [{"x": np.float32([1, 2]), "most": np.array(most)} for most in (3, 0, 1000)]
    network = assert_matches_ort(growth(), *feeds)
    assert "while" in op_types(network) and not network._variants


@pytest.mark.parametrize("compiled", [False, True])
def test_a_loop_is_differentiable(compiled):
    module = proa.onnx.load(growth())
    call = proa.compile(module, backends=("cpu",), fullgraph=True) if compiled else module
    _, history = call(proa.tensor([1.0, 2.0]), proa.tensor(3))
    history.sum().backward()
    w = module.w.detach().numpy()
    np.testing.assert_allclose(module.w.grad.numpy(), [1, 2] * (1 + 2 * w + 3 * w**2), rtol=1e-5)


def test_a_loop_may_grow_a_tensor_and_a_sequence():
    model = parsed(
        """g (float[n, 2] x) => (grown, stacked) {
            shape = Shape(x)
            n = Gather(shape, zero)
            grown = Loop(n, yes, x) <
            body = a (int64 i, bool c, float[?, 2] v) => (bool more, float[?, 2] next) {
                more = Identity(c)
                next = Concat<axis = 0>(v, x)
            }>
            empty = SequenceEmpty()
            rows = Loop(n, yes, empty) <
            body = b (int64 i, bool c, seq(float[2]) s) => (bool more, seq(float[2]) next) {
                more = Identity(c)
                row = Gather(x, i)
                next = SequenceInsert(s, row, zero)
            }>
            stacked = ConcatFromSequence<axis = 1, new_axis = 1>(rows)
        }""",
        zero=np.int64(0),
        yes=np.True_,
    )
    assert_matches_ort(model, {"x": floats(3, 2)}, {"x": floats(1, 2)})


@pytest.mark.parametrize("length", ["n", "3"])
def test_scan_follows_its_axes_and_directions(length):
    model = parsed(
        f"""g (float[2] start, float[2, {length}] x) => (last, history) {{
            last, history = Scan<
                num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                scan_output_axes = [-1], scan_output_directions = [1],
                body = b (float[2] total, float[2] item) => (float[2] next, float[2] kept) {{
                    next = Add(total, item)
                    kept = Tanh(next)
                }}>(start, x)
        }}"""
    )
    lengths = (3, 20) if length == "n" else (3,)
    network = assert_matches_ort(model, *[{"start": floats(2), "x": floats(2, n)} for n in lengths])
    assert ("while" in op_types(network)) == (length == "n")


def test_sequences_inside_a_graph():
    model = parsed(
        """g (float[3, n] x) => (y, count, piece) {
            rows = SplitToSequence<keepdims = 0>(x)
            fewer = SequenceErase(rows, minus)
            mapped = SequenceMap(fewer) <body = b (float[n] row) => (float[n] e) { e = Exp(row) }>
            y = ConcatFromSequence<axis = 0>(mapped)
            count = SequenceLength(mapped)
            parts = SplitToSequence(x, sizes)
            piece = SequenceAt(parts, minus)
        }""",
        minus=np.int64(-1),
        sizes=ints(1, 2),
    )
    assert_matches_ort(model, {"x": floats(3, 2)}, {"x": floats(3, 4)})


def test_local_functions_pass_on_their_attributes():
    model = parsed(
        """g (float[n] x) => (float[n] y) { h = local.twice<slope = 0.5>(x) y = local.leak(h) }
        <domain: "local", opset_import: ["": 18]>
        leak <alpha: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @alpha>(a) }
        <domain: "local", opset_import: ["": 18, "local": 1]>
        twice <slope> (a) => (c) {
            b = local.leak<alpha: float = @slope>(a)
            c = local.leak<alpha: float = @slope>(b)
        }"""
    )
    assert_matches_ort(model, {"x": floats(8)})
