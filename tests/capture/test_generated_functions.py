"""Seeded random functions do the same in every mode: values, gradients and side effects."""

import argparse
import functools
import io
import linecache
import random
import warnings
from unittest import mock

import numpy as np
import pytest

import proa
from proa.lazy._programs import Programs
from proa.lazy._scope import _shared_programs, programs_for

VECTORS = ("a", "b", "c")


class Writer:
    """Writes `f(x, y, state)` for float64 vectors of four elements. `y` may be written to."""

    def __init__(self, seed, python_effects):
        self.random, self.python_effects = random.Random(seed), python_effects
        self.lines, self.loops = [], 0

    def pick(self, *options):
        option = self.random.choice(options)
        return option() if callable(option) else option

    def name(self):
        return self.pick(*VECTORS)

    def vector(self):
        u, v = self.name(), self.name()
        return self.pick(
            f"({u} + {v} * 0.5)",
            f"({u} * 0.7 - y).sin()",
            f"({u} * 1.0 * ({v} * 1.0)).tanh()",
            f"({u}.view(2, 2).t().reshape(4) + x)",
            f"({u}.flip(0) * state.rate)",
            lambda: f"({u} + 1 if {self.test()} else {v} * x.detach())",
        )

    def comparison(self):
        level = round(self.random.uniform(-0.8, 0.8), 3)
        return self.pick(f"{self.name()}.sum() > {level}", f"{self.name()}[1] < {level}")

    def test(self):
        one, other = self.comparison(), self.comparison()
        chained = f"-0.613 < {self.name()}[0] < 0.587"
        return self.pick(
            one, one, f"{one} and {other}", f"not {one} or {other}", chained, "state.on"
        )

    def block(self, depth, in_loop):
        for _ in range(self.random.randint(1, 3)):
            self.statement(depth, in_loop)

    def statement(self, depth, in_loop):
        def write(*lines):
            self.lines += ["    " * depth + line for line in lines]

        kinds = ["assign", "assign", "write"] + ["if", "if", "jump", "loop"] * (depth < 3)
        match self.pick(*kinds, *["effect"] * self.python_effects):
            case "assign":
                write(f"{self.name()} = {self.vector()}")
            case "write":
                write(
                    self.pick("w[1:3] += {}[:2]", "w.view(2, 2)[:, 0] = {}[2:]").format(
                        self.vector()
                    )
                )
                write(self.pick("y[::2].mul_(0.5)", "y.add_(w.detach().cos())", "pass"))
            case "effect":
                write(
                    self.pick(
                        "state.count += 1", "state.last = a * 1", "state.log.append(b[0].item())"
                    )
                )
            case "jump":
                jumps = [f"return {self.vector()}, w * 1"] + ["break", "continue"] * 2 * in_loop
                write(f"if {self.test()}:", "    " + self.pick(*jumps))
            case "if":
                write(f"if {self.test()}:")
                self.block(depth + 1, in_loop)
                if self.pick(True, False):
                    write("else:")
                    self.block(depth + 1, in_loop)
            case "loop":
                self.loops += 1
                i = f"i{self.loops}"
                write(
                    *self.pick(
                        [f"for {i} in range(3):"],
                        [f"for {i} in (1, 2):"],
                        [f"for {i} in range(({self.name()} > 0).sum()):"],
                        [f"{i} = 0", f"while {i} < 3 and ({self.test()}):", f"    {i} += 1"],
                    ),
                    f"    a = a * 0.9 + 0.1 * {i}",
                )
                self.block(depth + 1, True)

    def function(self):
        self.lines = [
            "def f(x, y, state):",
            "    a, b, c, w = x * 1, x.cos(), x * y.clone(), x * 2",
        ]
        for _ in range(3):
            self.statement(1, False)
        text = "\n".join([*self.lines, "    return a + b * 0.3 - c, w * 1\n"])
        file = f"<generated {hash(text)}>"
        linecache.cache[file] = len(text), None, text.splitlines(True), file
        names = {"__name__": "generated"}
        exec(compile(text, file, "exec"), names)
        return names["f"], text


def lazily(function):
    """Work this small would never be compiled, unless it were made to."""

    def run(*args):
        with mock.patch.object(Programs, "patience", return_value=-1), proa.lazy.enabled(("cpu",)):
            result = function(*args)
        assert programs_for(("cpu",)).compilations
        return result

    _shared_programs.cache_clear()
    return run


def saved_and_loaded(function):
    @functools.cache
    def loaded(rate, on):
        file, state = io.BytesIO(), argparse.Namespace(rate=rate, on=on)
        spec = proa.jit.InputSpec([4], proa.float64)
        proa.jit.save(lambda x, y: function(x, y, state), file, [spec, spec])
        return proa.jit.load(io.BytesIO(file.getvalue()), backends=("cpu",))

    return lambda x, y, state: loaded(state.rate, state.on)(x, y)


# For each mode: how to make its version of a function, and whether that may have Python effects.
MODES = {
    "whole": (lambda f: proa.compile(f, backends=("cpu",), fullgraph=True), False),
    "with effects": (lambda f: proa.compile(f, backends=("cpu",)), True),
    "lazy": (lazily, True),
    "saved and loaded": (saved_and_loaded, False),
}


def observed(function, seed):
    generator, found = np.random.default_rng(seed), []
    state = argparse.Namespace(on=seed % 2 == 0, rate=0.8, count=0, last=proa.zeros(4), log=[])
    for _ in range(4):
        x, y = map(proa.from_numpy, generator.uniform(-1, 1, (2, 4)))
        first, second = function(x.requires_grad_(), y, state)
        (slope,) = proa.autograd.grad((first + second * second).sum(), x)
        found += [first, second, slope, y, state.last]
    return [value for tensor in found for value in tensor.tolist()] + [state.count, *state.log]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 25))]
)
def test_a_generated_function_does_what_it_does_eagerly(mode, seed):
    make, python_effects = MODES[mode]
    function, text = Writer(seed, python_effects).function()
    with warnings.catch_warnings(action="ignore", category=proa.jit.CaptureWarning):
        assert observed(make(function), seed) == pytest.approx(observed(function, seed)), text
