"""What the tests of saved programs share. Run it to list the ops of a release again."""

import inspect
import io
import json
from pathlib import Path

import numpy as np

import proa
from proa import nn
from proa.ir import OPS
from proa.jit import InputSpec

HERE = Path(__file__).parent
RELEASED_OPS = HERE / "released_ops.txt"


def signatures():
    """For each op, all that a file relies on: names, types, defaults and results."""

    def line(info):
        parameters = inspect.signature(info.make).parameters
        arguments = [
            f"{kind.value} {name}" + (f" = {own.default!r}" if own.default is not own.empty else "")
            for (name, kind), own in zip(info.arguments, parameters.values(), strict=True)
        ]
        return f"{info.name}({', '.join(arguments)}) -> {', '.join(info.outputs)}"

    return {name: line(info) for name, info in sorted(OPS.items())}


def saved(function, input_spec=None):
    file = io.BytesIO()
    proa.jit.save(function, file, input_spec)
    return file.getvalue()


def loaded(data):
    return proa.jit.load(io.BytesIO(data), backends=("cpu",))


def reloaded(function, input_spec=None):
    return loaded(saved(function, input_spec))


def assert_close(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(actual.detach().numpy(), expected.detach().numpy(), 1e-5, 1e-6)


def edited(data, edit):
    """The file after `edit(program, metadata)`, which may give the program's new text."""
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    metadata = header["__metadata__"]
    program = json.loads(metadata["proa.program"])
    text = edit(program, metadata)
    metadata["proa.program"] = text if isinstance(text, str) else json.dumps(program)
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data[end:]


class Clipped(proa.autograd.Function):
    """The identity, with a gradient that no formula would give."""

    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return grad.clamp(-0.25, 0.25)


class Everything(nn.Module):
    """Has a little of each part of the format. `version_1.proa` was saved from it."""

    SPEC = (InputSpec([None, 3]), {"floor": InputSpec([]), "scale": 0.5})

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(3, 3), nn.Linear(3, 3, bias=False)
        self.second.weight = self.first.weight
        self.norm = nn.BatchNorm1d(3)
        with proa.no_grad():
            self.first.weight.copy_(proa.arange(9.0).view(3, 3).sin())
            self.first.bias.copy_(proa.tensor([0.1, -0.2, 0.3]))

    def forward(self, x, options):
        x = x.requires_grad_()
        h = self.second(Clipped.apply(self.norm(self.first(x)).tanh()))
        (slope,) = proa.autograd.grad(h.square().sum(), x, create_graph=True)
        turns = 0
        while h.abs().max() > 0.5 and turns < 10:
            h, turns = h * options["scale"], turns + 1
        if h.sum() > 0:
            h = h + proa.tensor([1.0, 2.0, 3.0])
        noise = proa.rand(x.shape[0] // 2) * 0
        return {"kept": h[h > options["floor"]], "slope": slope[1:], "turns": turns}, noise


if __name__ == "__main__":
    RELEASED_OPS.write_text("".join(f"{line}\n" for line in signatures().values()))
