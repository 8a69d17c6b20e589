"""Reading models from files, sound and faulty."""

import random
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import proa
from proa.onnx import ModelError, UnsupportedError
from tests.onnx.models import assert_matches_ort, floats, ints, network_of, parsed, session_of

WEIGHT, FEED = floats(40, 30), {"x": floats(2, 40)}


def dense():
    text = "g (float[n, 40] x) => (float[n, 30] y) { [product] h = MatMul(x, w) y = Add(h, b) }"
    return parsed(text, b=floats(30), w=WEIGHT)


def saved(model, path):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    return path


def check_dense(path):
    expected = FEED["x"] @ WEIGHT + floats(30)
    for result in (proa.runtime.load(path, ("cpu",)).run(FEED)["y"], proa.onnx.load(path)(**FEED)):
        np.testing.assert_allclose(result.detach().numpy(), expected, atol=1e-5)


def refusal(path, error=ModelError):
    """The one line that both loaders give."""
    messages = set()
    for load in (proa.onnx.load, proa.runtime.load):
        with pytest.raises(error) as caught:
            load(path)
        messages.add(str(caught.value))
    (message,) = messages
    assert "\n" not in message
    return message


def test_weights_are_constants_and_ops_name_their_nodes(tmp_path):
    path = saved(dense(), tmp_path / "dense.onnx")
    check_dense(str(path))
    program = proa.runtime.load(path, ("cpu",)).program
    assert len(program.inputs) == 1 and len(program.constants) == 2
    assert str(program.ops[0].source) == "dense.onnx:0, in MatMul node 'product'"


def external(location, **entries):
    model = dense()
    weight = model.graph.initializer[1]
    weight.ClearField("raw_data")
    weight.data_location = weight.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        weight.external_data.add(key=key, value=str(value))
    return model


def test_external_data(tmp_path):
    saved(b"abc" + WEIGHT.tobytes(), tmp_path / "data" / "w.bin")
    check_dense(saved(external("data/w.bin", offset=3), tmp_path / "m.onnx"))
    assert "are not within" in refusal(saved(external("data/w.bin", offset=4), tmp_path / "m.onnx"))
    assert "is not in the model's folder" in refusal(saved(external("w.bin"), tmp_path / "m.onnx"))


def test_external_data_stays_in_the_models_folder(tmp_path):
    outside, path = saved(WEIGHT.tobytes(), tmp_path / "w.bin"), tmp_path / "model" / "m.onnx"
    path.parent.mkdir()
    (path.parent / "link.bin").symlink_to(outside)
    (path.parent / "up").symlink_to(tmp_path)
    for location in ("../w.bin", outside, "link.bin", "up/w.bin"):
        assert "outside the model's folder" in refusal(saved(external(location), path))


def test_a_model_and_its_data_may_be_links_into_one_folder(tmp_path):
    (tmp_path / "snapshot").mkdir()
    for name, content in {"m.onnx": external("w.bin"), "w.bin": WEIGHT.tobytes()}.items():
        (tmp_path / "snapshot" / name).symlink_to(saved(content, tmp_path / "blobs" / name[0]))
    check_dense(tmp_path / "snapshot" / "m.onnx")


@pytest.mark.parametrize("indices", [ints(1, 5), ints(0, 1, 1, 2).reshape(2, 2)])
def test_sparse_initializers(indices):
    model = parsed("g (float[2, 3] x) => (y) { y = Add(x, w) }")
    parts = numpy_helper.from_array(floats(2), "w"), numpy_helper.from_array(indices)
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    assert_matches_ort(model, {"x": floats(2, 3)})


def test_all_unsupported_ops_are_listed_at_once(tmp_path):
    model = parsed(
        """g (float[2] x, bool c) => (y) {
            [first] a = local.Mystery(x)
            [second] b = local.Mystery(a)
            y = If(c) <
                then_branch = t () => (p) { [inner] p = Unheard(b) },
                else_branch = e () => (q) { q = Relu(b) }>
        }"""
    )
    message = refusal(saved(model, tmp_path / "m.onnx"), UnsupportedError)
    assert "local.Mystery (nodes 'first', 'second'); Unheard (node 'inner')" in message


def nested(depth):
    branch = "y0 = Relu(x)"
    for i in range(depth):
        branch = f"""y{i + 1} = If(c) <
            then_branch = t () => (y{i}) {{ {branch} }},
            else_branch = e () => (z) {{ z = Neg(x) }}>"""
    return parsed(f"g (float[2] x, bool c) => (y{depth}) {{ {branch} }}")


def doubling(depth, last="b = Relu(a)"):
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    bodies = [f"h = local.f{i + 1}(a) b = local.f{i + 1}(h)" for i in range(depth)] + [last]
    functions = [f"{header} f{i} (a) => (b) {{ {body} }}" for i, body in enumerate(bodies)]
    return parsed("g (float[2] x) => (y) { y = local.f0(x) }" + "".join(functions))


def with_dims(*dims):
    model = dense()
    model.graph.initializer[1].dims[:] = dims
    return model


def unary(body, **options):
    return parsed(f"g (float[2] x) => (y) {{ {body} }}", **options)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (dense().SerializeToString()[:2000], "is damaged"),
        (b"<!DOCTYPE html><html>", "is damaged, or is no ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0", "git lfs pull"),
        (b"\x1c\0\0\0TFL3\0\0", "tf2onnx"),
        (onnx.ModelProto(ir_version=9), "no graph"),
        (unary("a = Add(x, y) y = Relu(a)"), "cycle"),
        (unary("y = Add(x, y)"), "cycle"),
        (unary("y = Add(x, z)"), "reads 'z', which nothing defines"),
        (unary("z = Relu(x)"), "an output is 'y', which nothing defines"),
        (unary("y = Add(x)"), "has 1 inputs, but takes at least 2"),
        (unary("y = Concat(x)"), "lacks its attribute axis"),
        (unary("y = Relu<alpha = 1.0>(x)"), "has the attribute 'alpha'"),
        (unary("[sum] y = Add(x, w)", w=floats(3)), "Add node 'sum': add: shapes"),
        (unary("y = Add(x, w)", w=ints(1, 2)), "0 and 1 must have one type, but are float32 and"),
        (unary("y = Concat<axis = 0>(x, x, w)", w=np.ones(2)), "0 and 2 must have one type"),
        (unary("c = Less(x, x) y = Where(c, x, w)", w=ints(1)), "1 and 2 must have one type"),
        (unary("s = Shape(x) y = Mul(s, w)", w=np.int32([1])), "are int64 and int32"),
        (unary("y = DepthToSpace<blocksize = 2>(x)"), "4-dimensional (its inputs are float32[2])"),
        (unary("y = Range(n, n, n)", n=ints(1, 2)), "must have one element, but has 2"),
        (unary("y, i = TopK(x, k)", k=ints()), "must have one element, but has 0"),
        (unary("y = ConstantOfShape(s)", s=ints(2**20, 2**20)), "the limit is"),
        (unary("y = Expand(x, s)", s=ints(2**40, 1)), "the limit is"),
        (
            unary("i = Cast<to = 7>(x) s = Tile(i, n) y = Expand(x, s)", n=ints(2**24)),
            "the limit is 1024",
        ),
        (with_dims(2**20, 2**20), "the limit is"),
        (with_dims(2**15, 2**15), "bytes, but it has 4800"),
        (nested(26), "nested more than"),
        (doubling(22), "more than 1048576 nodes"),
        (doubling(0, "b = local.f0(a)"), "nested more than"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_faulty_model_gets_one_clear_line(tmp_path, content, message):
    assert message in refusal(saved(content, tmp_path / "m.onnx"))


@pytest.mark.parametrize("opset", [5, 1000])
def test_an_unknown_opset_is_unsupported(tmp_path, opset):
    path = saved(unary("y = Relu(x)", opset=opset), tmp_path / "m.onnx")
    assert f"uses opset {opset}" in refusal(path, UnsupportedError)


def test_damage_anywhere_gives_a_model_or_a_clear_error(tmp_path):
    model = unary("s = Shape(x) h = Expand(w, s) y = Softmax<axis = 0>(h)", w=floats(2))
    generator = random.Random(0)
    refused = 0
    for _ in range(300):
        data = bytearray(model.SerializeToString())
        data[generator.randrange(len(data))] = generator.randrange(256)
        try:
            proa.runtime.load(saved(bytes(data), tmp_path / "m.onnx"), ("cpu",))
        except (ModelError, UnsupportedError):
            refused += 1
    assert refused > 100


def test_a_large_constant_is_not_made_by_loading():
    model = unary("big = ConstantOfShape(s) y = Add(big, x)", s=ints(2**15, 2**15, 2))
    assert len(list(proa.onnx.load(model).parameters())) == 0
    assert all(x.numel() < 100 for x in network_of(model).program.constants.values())


@pytest.mark.parametrize(
    ("feed", "error", "message"),
    [
        ({}, ValueError, "input 'x' is not fed"),
        ({**FEED, "z": 1}, ValueError, "there is no input 'z'"),
        ({"x": floats(2, 4)}, proa.ShapeError, r"input 'x' must have shape \(n, 40\)"),
        ({"x": np.zeros((2, 40))}, proa.DTypeError, "input 'x' must be float32, but is float64"),
    ],
)
def test_a_faulty_feed_is_explained(feed, error, message):
    with pytest.raises(error, match=message):
        network_of(dense()).run(feed)


def test_an_error_during_a_run_names_the_node():
    network = network_of(parsed("g (int64[2] i) => (y) { [lookup] y = Gather(w, i) }", w=WEIGHT))
    with pytest.raises(IndexError, match="Gather node 'lookup'"):
        network.run({"i": ints(0, 40)})


WITHOUT_ONNX = """
import inspect, sys
sys.modules["onnx"] = None
import proa
inspect.getmembers(proa)
proa.compat.install()
import torch.onnx
from torch import *
for use in (lambda: proa.runtime.load("m.onnx", ["cpu"]), lambda: torch.onnx.export):
    try:
        use()
    except ModuleNotFoundError as error:
        print(error)
"""


def test_a_missing_extra_is_explained_when_it_is_needed():
    result = subprocess.run([sys.executable, "-c", WITHOUT_ONNX], capture_output=True, text=True)
    assert result.stdout.count("pip install onnx onnx-ir") == 2, result.stderr


@pytest.mark.slow
def test_minilm_matches_onnx_runtime():
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    session, network, module = session_of(path), proa.runtime.load(path), proa.onnx.load(path)
    for shape in [(1, 9), (3, 20)]:
        tokens = np.random.default_rng(0).integers(1000, 20000, shape)
        feed = {
            "input_ids": tokens,
            "attention_mask": (tokens % 5 > 0) * 1,
            "token_type_ids": tokens % 2,
        }
        (expected,) = session.run(None, feed)
        for result in (*network.run(feed).values(), module(**feed)):
            np.testing.assert_allclose(result.detach().numpy(), expected, atol=1e-4)
