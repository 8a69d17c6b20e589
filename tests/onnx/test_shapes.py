"""Dynamic, computed and data-dependent shapes, and inputs that decide which ops run."""

import numpy as np
import pytest

import proa
from proa.onnx._limits import MOST_VARIANTS
from tests.onnx.models import assert_matches_ort, floats, ints, network_of, parsed

LENGTHS = [{"x": floats(n, m)} for n, m in [(2, 6), (1, 2), (3, 12)]]


def test_shape_arithmetic_leaves_no_op():
    model = parsed(
        """g (float[n, m] x) => (float[n, ?, 2] y) {
            shape = Shape(x)
            rows = Gather(shape, zero)
            columns = Slice(shape, one, two)
            half = Div(columns, two)
            first = Unsqueeze(rows, axes)
            wanted = Concat<axis = 0>(first, half, two)
            open = Equal(wanted, minus)
            chosen = Where(open, one, wanted)
            y = Reshape(x, chosen)
        }""",
        zero=np.int64(0),
        axes=ints(0),
        one=ints(1),
        two=ints(2),
        minus=ints(-1),
    )
    network = assert_matches_ort(model, *LENGTHS)
    assert [op.type for op in network.program.ops] == ["reshape"]
    assert not network._variants


def test_shapes_may_pass_through_other_dtypes():
    model = parsed(
        """g (float[n, m, 2] x) => (y) {
            shape = Shape(x)
            as_floats = Cast<to = 1>(shape)
            front = Slice(as_floats, zero, one)
            back = Slice(as_floats, two, three)
            rows = Cast<to = 6>(front)
            pair = Cast<to = 6>(back)
            narrow = Concat<axis = 0>(pair, rows, minus)
            wanted = Cast<to = 7>(narrow)
            y = Reshape(x, wanted)
        }""",
        zero=ints(0),
        one=ints(1),
        two=ints(2),
        three=ints(3),
        minus=np.int32([-1]),
    )
    network = assert_matches_ort(model, {"x": floats(3, 4, 2)}, {"x": floats(1, 2, 2)})
    assert [op.type for op in network.program.ops] == ["reshape"]


@pytest.mark.parametrize(
    "body",
    [
        "y = Slice(x, k, far)",
        "y = Slice(x, k, zero, zero, minus)",
        "pads = Concat<axis = 0>(k, one) y = Pad(x, pads)",
        'pads = Concat<axis = 0>(one, k) y = Pad<mode = "edge">(x, pads)',
        "shape = Concat<axis = 0>(k, two) y = Reshape(x, shape)",
        "step = Squeeze(k) start = Squeeze(zero) end = Squeeze(minus) y = Range(start, end, step)",
        "count = Abs(k) y, places = TopK(x, count)",
    ],
)
def test_a_setting_may_be_computed_from_data(body):
    model = parsed(
        f"g (float[n] x) => (y) {{ top = ReduceMax(x) k = Cast<to = 7>(top) {body} }}",
        zero=ints(0),
        one=ints(1),
        two=ints(2),
        minus=ints(-1),
        far=ints(2**63 - 1),
    )
    feeds = [{"x": np.linspace(-9, top, 6, dtype=np.float32)} for top in (3, -1)]
    assert not assert_matches_ort(model, *feeds)._variants


@pytest.mark.parametrize(
    "body",
    [
        "end = Sub(m, five) y = Slice(x, zero, end, one)",
        "start = Sub(m, five) y = Slice(x, start, far, one)",
        "start = Neg(n) y = Slice(x, start, far, one)",
        "y = Slice(x, m, zero, one, minus)",
        "more = Sub(five, m) pads = Concat<axis = 0>(n, more) y = Pad(x, pads, , one)",
        "a, y = Split<axis = 1, num_outputs = 2>(x)",
        "counts = Concat<axis = 0>(m, n) y = Tile(x, counts)",
        "y, i = TopK(x, n)",
        "y = Squeeze(x)",
        "k = Squeeze(m) s = Squeeze(five) d = Squeeze(minus)"
        " r = Range(k, s, d) y = Cast<to = 1>(r)",
        "f = Cast<to = 1>(m) r = Sqrt(f) k = Cast<to = 7>(r) s = Concat<axis = 0>(n, k, minus)"
        " c = Mul(k, m) w = Concat<axis = 0>(k, one, one) e = Expand(x, w) y = Reshape(e, s)",
    ],
)
def test_sizes_may_be_computed_from_shapes(body):
    model = parsed(
        f"""g (float[N, M] x) => (y) {{
            n = Shape<end = 1>(x)
            m = Shape<start = 1>(x)
            {body}
        }}""",
        zero=ints(0),
        one=ints(1),
        five=ints(5),
        minus=ints(-1),
        far=ints(2**63 - 1),
    )
    assert_matches_ort(model, *LENGTHS)


def test_sizes_may_follow_from_data():
    model = parsed(
        """g (float[n, m] x) => (picked, head, filled, rows) {
            positive = Greater(x, nothing)
            places = NonZero(positive)
            pairs = Transpose(places)
            picked = GatherND(x, pairs)
            ones = Cast<to = 7>(positive)
            counts = ReduceSum<keepdims = 0>(ones, one)
            most = ReduceMax(counts)
            head = Slice(x, zero, most, one)
            filled = ConstantOfShape(most)
            minus = Sub(most, most)
            shape = Concat<axis = 0>(minus, open)
            rows = Reshape(x, shape)
        }""",
        nothing=np.float32(0),
        zero=ints(0),
        one=ints(1),
        open=ints(-1),
    )
    network = assert_matches_ort(model, *LENGTHS, {"x": -abs(floats(2, 2))})
    assert not network._variants


def test_a_network_specialises_on_an_input_that_decides_the_rank():
    model = parsed(
        "g (float[2, 3, 4] x, int64[k] axes) => (y) { y = ReduceSum<keepdims = 0>(x, axes) }"
    )
    feeds = [{"x": floats(2, 3, 4), "axes": axes} for axes in (ints(0), ints(1, 2), ints(0))]
    assert network_of(model).workloads == ()
    network = assert_matches_ort(model, *feeds)
    assert len(network._variants) == 2 and network.workloads


def test_a_size_that_keeps_changing_is_read_by_the_program():
    model = parsed("g (float[64] x, int64[1] end) => (y) { y = Slice(x, zero, end) }", zero=ints(0))
    network = assert_matches_ort(model, *[{"x": floats(64), "end": ints(n)} for n in range(-9, 30)])
    assert len(network._variants) <= MOST_VARIANTS
    assert "size_from" in [op.type for op in network.program.ops]


def test_named_dimensions_are_shared_and_unnamed_ones_are_not():
    network = network_of(
        parsed("g (float[n, ?] a, float[n, ?] b) => (y) { y = Concat<axis = 1>(a, b) }")
    )
    assert network.run({"a": floats(2, 1), "b": floats(2, 3)})["y"].shape == (2, 4)
    with pytest.raises(
        proa.ShapeError, match="input 'b' gives n the size 3 in dim 0, but input 'a'"
    ):
        network.run({"a": floats(2, 1), "b": floats(3, 1)})


def test_an_input_may_have_any_rank():
    assert_matches_ort(parsed("g (float[] x) => (y) { y = Relu(x) }"), {"x": floats(3)}, LENGTHS[0])


def test_an_initializer_that_is_an_input_is_its_default():
    model = parsed("g (float[2] x, float[2] w) => (y) { y = Mul(x, w) }", w=floats(2, seed=1))
    plain, both = {"x": floats(2)}, {"x": floats(2), "w": floats(2, seed=2)}
    assert assert_matches_ort(model, plain, both, plain).input_names == ("x",)


def test_outputs_have_the_models_names_and_memory_of_their_own():
    model = parsed(
        "g (float[2] x) => (z, float[2] x, float[2] w, y) { y = Identity(x) z = Identity(x) }",
        w=floats(2),
    )
    network, x = network_of(model), floats(2, seed=1)
    for _ in range(2):
        results = network.run({"x": x})
        assert list(results) == ["z", "x", "w", "y"]
        np.testing.assert_array_equal([y.numpy() for y in results.values()], [x, x, floats(2), x])
        for result in results.values():
            result.zero_()
    assert x.all()


@pytest.mark.parametrize(
    ("start", "end"), [(-4, -(2**63) + 1), (-(2**63) + 1, -9), (-1, 2**63 - 1), (2, 2**31 - 1)]
)
def test_a_backward_slice_clamps_its_bounds_at_every_size(start, end):
    model = parsed(
        """g (float[n] x) => (y, z) {
            y = Slice(x, start, end, axis, step)
            z = Slice(table, start, end, axis, step)
        }""",
        start=ints(start),
        end=ints(end),
        axis=ints(0),
        step=ints(-1),
        table=ints(5, 6, 7),
    )
    assert_matches_ort(model, *[{"x": floats(n)} for n in (1, 3, 6)])


def test_the_largest_of_nothing_found_is_minus_infinity():
    model = parsed(
        """g (float[n] x) => (y) {
            is_found = Greater(x, zero)
            found = Compress(x, is_found)
            y = ReduceMax(found)
        }""",
        zero=np.float32(0),
    )
    assert_matches_ort(model, {"x": np.float32([1, -2, 3])}, {"x": np.float32([-1, -2])})
