"""`jit.script`, `jit.trace`, and programs for declared inputs."""

from typing import ClassVar

import pytest

import proa
from proa import jit, nn


class Gate(nn.Module):
    limit: jit.Final[float] = 2.0
    notes: ClassVar[list] = []

    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(proa.tensor(3.0))
        self.register_buffer("calls", proa.zeros(()))

    def forward(self, x):
        self.calls += 1
        parts = jit.annotate(list[proa.Tensor], [])
        parts.append(x * self.scale if x.sum() > self.limit else -x)
        return {"y": parts[0], "scripted": jit.is_scripting()}

    @jit.export
    def twice(self, x):
        return self(x)["y"] * 2

    @jit.export
    def noted(self, x):
        return self.note(x)

    @jit.ignore
    def note(self, x):
        self.notes.append(x.item())

    @jit.export
    def broken(self, x):
        return self.leftover(x)

    @jit.unused
    def leftover(self, x):
        return x


def test_a_scripted_module_and_its_markers():
    model = Gate()
    scripted = jit.script(model)
    assert scripted(proa.ones(3))["y"].tolist() == [3, 3, 3]
    assert scripted(-proa.ones(3))["scripted"] and not model(proa.ones(3))["scripted"]
    assert scripted.twice(proa.ones(1)).item() == -2 and model.calls.item() == 4
    assert len(scripted.programs) == len(scripted.twice.programs) == 1
    for number in (1.0, 2.0):
        scripted.noted(proa.tensor(number))
    assert Gate.notes == [1, 2]
    with pytest.raises(jit.CaptureError, match="leftover is marked unused"):
        scripted.broken(proa.ones(1))


def test_a_script_error_quotes_its_line():
    @jit.script
    def step(x):
        if x.ndim:
            return x * x.sum().item()

    with pytest.raises(jit.CaptureError, match=r"(?s)test_script.py:\d+.*x \* x.sum\(\).item\(\)"):
        step(proa.ones(2))


def test_a_trace_keeps_one_path_and_warns():
    log = []

    def step(x):
        log.append(jit.is_tracing())
        return x * 2 if x.sum() > 0 else -x

    with pytest.warns(jit.TracerWarning, match="decides") as given:
        traced = jit.trace(step, proa.ones(2))
    assert given[0].filename == __file__
    assert traced(-proa.ones(2)).tolist() == [-2, -2] and log == [True]
    assert traced(-proa.ones(3)).tolist() == [-2, -2, -2]


def test_a_traced_module_trains():
    model = nn.Linear(2, 1)
    traced = jit.trace(model, (proa.ones(3, 2),))
    traced(proa.ones(3, 2)).sum().backward()
    assert model.bias.grad.item() == 3 and len(traced.programs) == 1
