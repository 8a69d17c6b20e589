"""`--device`, as a user gives it."""

import re
import subprocess
import sys

import numpy as np
import onnx
import onnx.parser
import pytest

import proa
from proa.cli import main
from tests.devices.conftest import on_devices
from tests.test_examples import EXAMPLES, python, reported

real_devices = pytest.mark.parametrize("device", ["xla", "opencl"])

SCRIPT = """
import torch
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
net = torch.nn.Linear(2, 1).cuda(0)
x = torch.from_numpy(__import__("numpy").ones(2, "float32")).to(device)
y = net(x + torch.ones(2))
torch.cuda.synchronize()
print(device, y.device, y.is_cuda, torch.cuda.device_count(), torch.cuda.get_device_name(0))
draws = [(torch.cuda.manual_seed(1), torch.rand(1, device="cuda").item()) for _ in range(2)]
print(draws[0] == draws[1], torch.nn.DataParallel(net)(x.cpu()).device)
start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
start.record()
state, noise = torch.cuda.get_rng_state(), torch.cuda.FloatTensor(2).normal_()
torch.cuda.set_rng_state(state)
assert noise.equal(torch.empty(2).normal_()) and isinstance(noise, torch.cuda.FloatTensor)
assert x.cpu().type(torch.cuda.LongTensor).equal(torch.ones(2, dtype=torch.int64, device="cuda"))
assert not isinstance(x.cpu(), torch.cuda.FloatTensor)
end.record()
assert start.elapsed_time(end) > 0
x + x.cpu()
"""


def test_exec_makes_the_device_the_default_and_cuda(tmp_path, registered, monkeypatch):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    monkeypatch.setenv("PYTHONPATH", ":".join([str(registered), str(EXAMPLES.parent), *sys.path]))
    command = [sys.executable, "-m", "proa", "exec", "--device", "pretend", script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.stdout == "pretend pretend True 1 a pretended device\nTrue pretend\n", done.stderr
    assert "new tensors start on pretend" in done.stderr
    assert 'on pretend (a pretended device), which "cuda" stands for' in done.stderr


@pytest.mark.parametrize("command", [["demo"], ["exec", "script.py"]])
def test_a_device_that_is_not_there(command, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([command[0], "--device", "tpu", *command[1:]])
    assert "there is no device 'tpu'" in capsys.readouterr().err


def names_the_hardware(output, device):
    return (
        proa.runtime.get_backend(device).device_name in output.split("device: ")[1].split("\n")[0]
    )


@pytest.mark.slow
@real_devices
def test_the_demo_follows_the_cpu(device, tmp_path, capsys):
    errors = []
    for place in ("cpu", device):
        steps = ["--adam-steps", "10", "--lbfgs-steps", "3"]
        assert main(["demo", *steps, "--device", place, "--plot", str(tmp_path / "a.png")]) == 0
        errors.append(reported("relative L2 error", output := capsys.readouterr().out))
    assert names_the_hardware(output, device) and errors[1] == pytest.approx(errors[0], 0.01)


@pytest.mark.slow
@real_devices
@pytest.mark.parametrize("example", ["digits", "gan"])
def test_an_example_follows_the_cpu(example, device, tmp_path):
    options = {"digits": ["--epochs", 1], "gan": ["--steps", 2, "--output", tmp_path / "a.png"]}
    figures = []
    for place in ("cpu", device):
        output = python(EXAMPLES / f"{example}.py", *options[example], "--device", place)
        figures.append(re.findall(r"(?:loss|accuracy:|image:) ([\d.]+)", output))
    assert names_the_hardware(output, device) and figures[0]
    np.testing.assert_allclose(*np.array(figures, float), 0.02)


@on_devices("opencl")
def test_inspect_follows_values_across_the_borders(device, tmp_path, monkeypatch, capsys):
    text = """<ir_version: 9, opset_import: ["" : 18]>
        g (float[2, 3] x) => (float[3, 2] y) {
            sine = Sin(x)
            turned = Transpose(sine)
            error = Erf(turned)
            y = Exp(error)
        }"""
    onnx.save(onnx.parser.parse_model(text), model := tmp_path / "model.onnx")
    backend = proa.runtime.get_backend(device)
    why_not = backend.why_not
    monkeypatch.setattr(backend, "why_not", lambda op: "no" if op.type == "erf" else why_not(op))
    graph = tmp_path / "graph.dot"
    assert main(["inspect", str(model), "--backends", f"{device},cpu", "--graph", str(graph)]) == 0
    assert re.findall(r"^  #\d +(\w+)", capsys.readouterr().out, re.M) == [device, "cpu", device]
    assert re.findall(r"n\d -> n\d", graph.read_text()) == [f"n{i} -> n{i + 1}" for i in range(4)]
