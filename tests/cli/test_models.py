"""`proa run` and `proa inspect`, on a small model whose results NumPy can give."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import onnx.parser
import pytest

from proa.cli import main

MODEL = """
<ir_version: 9, opset_import: ["" : 18]>
model (float[batch, 3] x, int64[batch] picks) => (float[batch, 2] y)
<float[3, 2] w = {1, 2, 3, 4, 5, 6}, float[2, 2] table = {0, 0, 10, 20}>
{
    product = MatMul(x, w)
    rows = Gather(table, picks)
    total = Add(product, rows)
    y = Sin(total)
}
"""
X = np.float32([[0.5, -1.25, 3], [1e-3, 2, 100.75]])
Y = np.sin(X @ np.arange(1, 7, dtype=np.float32).reshape(3, 2) + [[10, 20], [0, 0]])
PICKS = ["--input", "picks=picks.npy"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.parser.parse_model(MODEL), "model.onnx")
    np.save("x.npy", X)
    np.save("picks.npy", np.int64([1, 0]))
    np.savez("both.npz", x=X, picks=np.int64([1, 0]))


def run(*options):
    return main(["run", "model.onnx", *options])


@pytest.mark.parametrize(
    ("inputs", "output", "read"),
    [
        (["--input", "x=x.npy", *PICKS], "y.npy", np.load),
        (["--input", "both.npz"], "y.npz", lambda file: np.load(file)["y"]),
        (["--input", "x=both.npz", *PICKS], "y.csv", lambda file: np.loadtxt(file, delimiter=",")),
    ],
)
def test_files_in_and_out(inputs, output, read):
    assert run(*inputs, "--output", output) == 0
    np.testing.assert_allclose(read(output), Y, atol=1e-4)


@pytest.mark.parametrize(
    "data",
    [
        b"0.5,-1.25,3\n0.001,2,100.75",
        b"\xef\xbb\xbfa,b,c\r\n0.5, -1.25 ,3\r\n\r\n,,\r\n1E-03,2,100.75\r\n",
        b'sep=;\nGr\xf6\xdfe, roh;"b;c";d\n0,5;-1,25;3;\n0,001;2;100,75;\n;;;\n',
        b'Measurements\n\na,b,c\n"0,5","-1,25",3\r"0,001",2,"100,75"',
        "a\tb\tc\n.5\t-1.25\t+3\n1e-3\t2\t100.75\n".encode("utf-16"),
    ],
)
def test_a_table_as_a_spreadsheet_saves_it(data):
    Path("x.csv").write_bytes(data)
    assert run("--input", "x=x.csv", *PICKS, "--output", "y.npy") == 0
    np.testing.assert_allclose(np.load("y.npy"), Y, atol=1e-4)


def refusal(capsys, *options):
    assert main(["run", *options]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    return line


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("x", "1,2,3\n4,5", "line 2 has 2 values, but line 1 has 3"),
        ("x", "1,,3\n4,5,6", "line 1: an empty cell"),
        ("x", "one,2,3\n4,5,6", "line 1: 'one' is not a number"),
        ("x", "1;1,234;3\n4;5;6", "decimals or thousands"),
        ("x", "1,2,1e99\n4,5,6", "not a value of float32"),
        ("x", "a,b,c\n", "no numbers"),
        pytest.param("x", "9" * 130_000 + "x,2,3", "is not a number", id="no backtracking"),
        ("x", "1,2\n3,4", r"but has shape (2, 2)"),
        ("picks", "0\n0.5", "line 2: 0.5 is not a value of int64"),
        ("picks", "#N/A\n0\n1", "line 1: '#N/A' is not a number"),
        ("picks", "0\n7", "out of"),
    ],
)
def test_a_bad_table_gets_one_line(name, text, cause, capsys):
    Path("table.csv").write_text(text)
    other = "picks=picks.npy" if name == "x" else "x=x.npy"
    assert cause in refusal(capsys, "model.onnx", "--input", f"{name}=table.csv", "--input", other)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("model.onnx --input x=x.npy", "missing input 'picks' of int64[batch]"),
        ("model.onnx --input x=x.npy --input picks=x.npy", "must be int64, but is float32"),
        ("model.onnx --input x=x.npy --shape picks=3", "gives batch the size 3"),
        ("model.onnx --input z=x.npy", "they are ['x', 'picks']"),
        ("model.onnx --input x=short.npy --shape picks=2", "short.npy: it is too short"),
        ("model.onnx --input x=absent.npy", "absent.npy: No such file"),
        ("model.onnx --shape x=99999999999x3", "the limit is"),
        ("model.onnx --input both.npz --backends fast", "fast"),
        ("model.onnx --input both.npz --compare fast", "fast"),
        ("absent.onnx", "No such file"),
        ("x.npy", "ONNX"),
    ],
)
def test_bad_input_gets_one_line(options, cause, capsys):
    np.save("short.npy", np.zeros((100, 3), np.float32))
    Path("short.npy").write_bytes(Path("short.npy").read_bytes()[:200])
    assert cause in refusal(capsys, *options.split())


def test_random_inputs_timed_profiled_and_compared(capsys):
    shapes = ["--shape", "x=5x3", "--shape", "picks=5"]
    assert run(*shapes, "--repeat", "3", "--compare", "cpu", "--profile") == 0
    output = capsys.readouterr().out
    assert "float32[5, 2]" in output and "3 more runs" in output and "difference from cpu" in output
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert [event["cat"] for event in events if "sin" in event["name"]] == ["jit"] * 3
    assert run(*shapes, "--compare", "cpu", "--tolerance", "-1") == 1


def save_relu(declaration):
    text = f'<ir_version: 9, opset_import: ["" : 18]> g ({declaration} x) => (y) {{ y = Relu(x) }}'
    onnx.save(onnx.parser.parse_model(text), "model.onnx")


def test_a_bfloat16_input_is_read_from_float32():
    save_relu("bfloat16[n]")
    Path("x.csv").write_text("1.5\n-2\n257\n")
    assert run("--input", "x.csv", "--output", "y.npy", "--backends", "cpu") == 0
    assert np.load("y.npy").tolist() == [1.5, 0, 256]


def test_an_array_that_is_no_input_is_mentioned(capsys):
    np.savez("more.npz", x=X, picks=np.int64([1, 0]), Table=X)
    assert run("--input", "more.npz", "--backends", "cpu") == 0
    assert "['Table'] are no inputs" in capsys.readouterr().err


def test_inspect_does_not_make_an_input_past_the_limit(capsys):
    save_relu("float[100000, 40000]")
    assert main(["inspect", "model.onnx"]) == 1
    assert "the limit is" in capsys.readouterr().err


def test_inspect_finds_sizes_that_the_model_takes(capsys):
    text = """<ir_version: 9, opset_import: ["" : 18]>
        g (float[n, 1, length] x, float[n, 1, 1] shift) => (y) {
            pooled = MaxPool<kernel_shape = [5]>(x)
            y = Add(pooled, shift)
        }"""
    onnx.save(onnx.parser.parse_model(text), "model.onnx")
    assert main(["inspect", "model.onnx", "--shape", "shift=3x1x1", "--backends", "cpu"]) == 0
    assert "here (3, 1, 28)" in capsys.readouterr().out


def test_inspect_lists_and_draws(capsys):
    model = onnx.load("model.onnx")
    model.graph.output[0].name = model.graph.node[-1].output[0] = "<script>\x1b[2J"
    onnx.save(model, "model.onnx")
    assert main(["inspect", "model.onnx", "--graph", "graph.svg"]) == 0
    output = capsys.readouterr().out
    assert "float32[batch, 3]" in output and "not on jit" in output and "\x1b" not in output
    drawing = ElementTree.parse("graph.svg")
    labels = [text.text for text in drawing.iterfind(".//{*}text[@font-weight]")]
    assert labels[:2] == ["x", "picks"] and labels[-1].startswith("<script>")
    assert len(drawing.findall("{*}path")) >= len(labels) - 1  # all of it is connected
