import collections
import dataclasses
import gzip
import io
import os
import pathlib
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch

import proa
from proa import nn
from proa.serialization import PickledObjectError, safe_globals
from tests.serialization.values import described, extras, loaded, saved, tensors

FORMATS = pytest.mark.parametrize("format", ["proa", "torch"])


@dataclasses.dataclass
class Settings:
    width: int


@FORMATS
def test_values_come_back(format, tmp_path):
    value = tensors(proa) | extras()
    proa.save(value, tmp_path / "a.pt", format=format)
    assert described(proa.load(str(tmp_path / "a.pt"))) == described(value)
    assert os.listdir(tmp_path) == ["a.pt"]


@FORMATS
@pytest.mark.parametrize("value", [None, 3, "text", proa.ones(2), np.arange(3, dtype=">i4")])
def test_any_value_can_be_the_root(format, value):
    assert described(loaded(saved(value, format=format))) == described(value)


def test_format_version_1_stays_readable():
    value = proa.load(pathlib.Path(__file__).with_name("version_1.proa-checkpoint"))
    assert value.pop("generator").get_state().tolist() == [7, 0]
    assert described(value) == described(tensors(proa) | extras())


@pytest.mark.parametrize("weights_only", [True, False])
@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_reads_what_pytorch_writes(protocol, weights_only):
    data = saved(tensors(torch) | extras(), torch.save, pickle_protocol=protocol)
    value = loaded(data, weights_only=weights_only)
    assert described(value) == described(tensors(proa) | extras())
    assert type(value["layouts"][0]) is proa.Tensor


def test_pytorch_reads_what_we_write(tmp_path):
    proa.save(tensors(proa), tmp_path / "a.pt", format="torch")
    for mmap in (False, True):
        value = torch.load(tmp_path / "a.pt", weights_only=True, mmap=mmap)
        assert described(value) == described(tensors(torch))
        grid, *views = value["layouts"]
        assert {view.untyped_storage().data_ptr() for view in views} == {grid.data_ptr()}
    assert grid.data_ptr() % 64 == 0
    data = saved(extras(), format="torch", pickle_protocol=5)
    assert described(loaded(data, torch.load, weights_only=False)) == described(extras())


def test_pytorch_is_not_needed(tmp_path):
    layer = torch.nn.Linear(2, 1)
    torch.save(layer.state_dict(), tmp_path / "a.pt")
    script = """import io, sys, proa
assert "proa.serialization" not in sys.modules
layer = proa.nn.Linear(2, 1)
layer.load_state_dict(proa.load(sys.argv[1]))
proa.save(layer.state_dict(), io.BytesIO(), format="torch")
print(layer.weight.tolist(), "torch" in sys.modules)"""
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.pt"], text=True)
    assert output == f"{layer.weight.tolist()} False\n"


def test_safetensors_files_go_both_ways():
    def weights(lib):
        return tensors(lib)["dtypes"] | {"a.empty": lib.zeros(0, 2), "b": lib.tensor(1.0)}

    ours = loaded(safetensors.torch.save(weights(torch), metadata={"format": "pt"}))
    theirs = safetensors.torch.load(saved(weights(proa)))
    for name, tensor in weights(proa).items():
        assert described(ours[name]) == described(theirs[name]) == described(tensor)
    assert "layouts.0" in safetensors.torch.load(saved(tensors(proa)))


def test_names_that_collide_stay_apart():
    value = {"a.b": proa.ones(1), "a": {"b": proa.ones(2)}, "__metadata__": proa.ones(3)}
    value |= {"\ud800": proa.ones(4), "?": proa.ones(5)}
    assert described(loaded(saved(value))) == described(value)
    assert len(safetensors.torch.load(saved(value))) == 5


@FORMATS
@pytest.mark.parametrize("dtype", [proa.float32, proa.bfloat16])
def test_views_stay_views(format, dtype):
    def views():
        grid = proa.arange(20).reshape(4, 5).to(dtype)
        return [grid[1:], grid.T[::2], grid[2], grid[1, :2].expand(3, 2), grid[1:].detach()]

    before, after = views(), loaded(saved(views(), format=format))
    for each in before, after:
        each[0].mul_(2)
        each[1].add_(1)
    assert described(after) == described(before)


@FORMATS
def test_shared_objects_are_stored_once(format):
    weight, options = nn.Parameter(proa.ones(10_000)), [1]
    data = saved([weight, weight, weight.detach(), options, options], format=format)
    first, second, detached, *lists = loaded(data)
    assert first is second and lists[0] is lists[1]
    assert detached.data_ptr() == first.data_ptr()
    assert len(data) < 42_000


@FORMATS
def test_a_write_through_a_loaded_view_is_noticed_by_autograd(format):
    grid = proa.ones(2, 2)
    column, transposed = loaded(saved([grid[:, 1], grid.T], format=format))
    loss = (proa.ones(2, requires_grad=True) * column).sum()
    transposed.zero_()
    with pytest.raises(RuntimeError, match=r"in.place"):
        loss.backward()


@FORMATS
def test_a_lone_view_leaves_the_rest_of_its_memory_behind(format):
    grid = proa.arange(100_000.0).reshape(10, -1)
    for view in grid[:, 3], grid[2, :5], grid[0, 0].expand(1000, 100):
        data = saved(view, format=format)
        assert len(data) < 2000 and loaded(data).equal(view)


@FORMATS
def test_history_is_left_behind(format):
    result = loaded(saved(proa.ones(2, requires_grad=True) * 3, format=format))
    assert result.is_leaf and result.requires_grad and result.tolist() == [3, 3]


@FORMATS
def test_file_objects_of_every_kind(format, tmp_path):
    value = {"w": proa.arange(5.0)}
    with gzip.open(tmp_path / "a.gz", "wb") as file:
        proa.save(value, file, format=format)
    with gzip.open(tmp_path / "a.gz") as file:
        assert described(proa.load(file)) == described(value)

    class Trickle(io.RawIOBase):
        data = b""

        def write(self, data):
            self.data += bytes(data[:7])
            return len(data[:7])

    proa.save(value, trickle := Trickle(), format=format)
    out, into = os.pipe()
    os.write(into, trickle.data)
    os.close(into)
    with open(out, "rb") as pipe:
        assert described(proa.load(pipe)) == described(value)


def test_checkpoints_can_follow_each_other_in_a_stream():
    stream = io.BytesIO(saved(proa.ones(3)) + saved([proa.zeros(1)]))
    assert proa.load(stream).tolist() == [1, 1, 1]
    assert proa.load(stream)[0].tolist() == [0]


def test_a_checkpoint_from_a_gpu_comes_to_the_cpu():
    source, result = zipfile.ZipFile(io.BytesIO(saved(torch.ones(2), torch.save))), io.BytesIO()
    with zipfile.ZipFile(result, "w") as archive:
        for name in source.namelist():
            archive.writestr(name, source.read(name).replace(b"\3\0\0\0cpu", b"\6\0\0\0cuda:0"))
    seen = []
    for target in None, "cpu", proa.device("cpu"), {"cuda:0": "cpu"}, lambda _, at: seen.append(at):
        assert loaded(result.getvalue(), map_location=target).tolist() == [1, 1]
    assert seen == ["cuda:0"]
    with pytest.raises(RuntimeError, match="no device 'cuda'"):
        loaded(result.getvalue(), map_location="cuda")


def test_objects_need_trust():
    model = nn.Sequential(nn.Linear(2, 2), nn.Tanh())
    data = saved(model, format="torch")
    with pytest.raises(PickledObjectError, match=r"Sequential.*weights_only=False"):
        loaded(data)
    assert loaded(data, weights_only=False)(proa.ones(2)).equal(model(proa.ones(2)))

    data = saved([Settings(3)], torch.save)
    with safe_globals([Settings]):
        assert loaded(data) == [Settings(3)]
    with pytest.raises(PickledObjectError, match="Settings"):
        loaded(data)


def cycle():
    items = []
    items.append(items)
    return items


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("value", "format", "message"),
    [
        ({"a": [1, Settings(1)]}, "proa", r"obj\['a'\]\[1\] is a .*Settings"),
        (nn.Linear(1, 1), "proa", "state_dict"),
        (np.array([None]), "proa", "dtype object"),
        (collections.defaultdict(lambda: 1), "proa", "factory"),
        (cycle(), "proa", "contains itself"),
        (nested(5000), "proa", "nested over 100 deep"),
        ({tuple(range(300)): 1}, "proa", "over 256 parts"),
        ([proa.ones(1), lambda: 1], "torch", "cannot be pickled"),
        (nested(5000), "torch", "cannot be pickled"),
        (1, "onnx", "format must be"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_refusals_come_before_any_byte(value, format, message):
    with pytest.raises((TypeError, ValueError), match=message):
        proa.save(value, buffer := io.BytesIO(), format=format)
    assert buffer.getvalue() == b""


def test_a_compiled_function_cannot_hide_a_load_or_a_save(tmp_path):
    path = str(tmp_path / "one.proa")
    proa.save(proa.ones(1), path)
    for function in (lambda x: x + proa.load(path)), (lambda x: proa.save(1, path) or x):
        with pytest.raises(RuntimeError, match=r"load\(\)|save\(\)"):
            proa.compile(function, fullgraph=True)(proa.ones(1))


@FORMATS
@pytest.mark.parametrize("optimizer", ["AdamW", "SGD", "LBFGS"])
def test_training_resumes_bit_for_bit(optimizer, format):
    options = {"SGD": {"momentum": 0.9}, "LBFGS": {"max_iter": 2}}.get(optimizer, {})
    points = proa.linspace(-1, 1, 24).reshape(12, 2)
    dataset = proa.utils.data.TensorDataset(points, points.sum(1, keepdim=True).sin())

    def begin(seed):
        proa.manual_seed(seed)
        model = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Dropout(0.2), nn.Linear(8, 1))
        stepper = getattr(proa.optim, optimizer)(model.parameters(), lr=0.05, **options)
        return model, stepper, proa.optim.lr_scheduler.MultiStepLR(stepper, [2, 4])

    def epoch(model, stepper, scheduler):
        for x, y in proa.utils.data.DataLoader(dataset, batch_size=4, shuffle=True):

            def closure(x=x, y=y):
                stepper.zero_grad()
                loss = (model(x) - y).square().mean()
                loss.backward()
                return loss

            stepper.step(closure)
            scheduler.step()
        return described(model.state_dict())

    parts = begin(0)
    halfway = epoch(*parts)
    data = saved([proa.get_rng_state(), *(part.state_dict() for part in parts)], format=format)
    expected = epoch(*parts)

    parts = begin(1)
    stream, *states = loaded(data)
    for part, state in zip(parts, states, strict=True):
        part.load_state_dict(state)
    proa.set_rng_state(stream)
    assert epoch(*parts) == expected != halfway


@FORMATS
def test_nested_scheduler_state(format):
    schedules = proa.optim.lr_scheduler
    stepper = proa.optim.SGD([nn.Parameter(proa.ones(1))], lr=0.1)
    stages = [schedules.LambdaLR(stepper, lambda _: 1), schedules.CosineAnnealingLR(stepper, 5)]
    both = schedules.SequentialLR(stepper, stages, [2]), schedules.ReduceLROnPlateau(stepper)
    states = [scheduler.state_dict() for scheduler in both]
    assert described(loaded(saved(states, format=format))) == described(states)
