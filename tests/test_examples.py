"""The demo and the examples, run as a user runs them."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import proa
from proa.cli import main
from proa.cli._demo import exact_solution

EXAMPLES = Path(__file__).parent.parent / "examples"
SHORT = ["--adam-steps", "20", "--lbfgs-steps", "30"]


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stderr
    return result.stdout


def reported(label, output):
    return float(re.search(rf"^{label}: ([-+.e\d]+)", output, re.MULTILINE)[1])


def test_the_exact_solution_agrees_with_a_spectral_solver():
    size, steps = 2048, 2500
    x = np.linspace(-1, 1, size, endpoint=False)
    k, dt = np.pi * np.arange(size // 2 + 1), 1 / steps
    decay = np.exp(-0.01 / np.pi * k**2 * dt / 2)

    def advection(modes):
        return -0.5j * k * dt * np.fft.rfft(np.fft.irfft(modes) ** 2)

    modes = np.fft.rfft(-np.sin(np.pi * x))
    for step in range(steps + 1):
        if step % 500 == 0:
            exact = exact_solution(x, np.full(size, step * dt))
            np.testing.assert_allclose(exact, np.fft.irfft(modes), atol=1e-6)
        # Fourth-order Runge-Kutta, with the diffusion as an integrating factor.
        a = advection(modes)
        b = advection(decay * (modes + a / 2))
        c = advection(decay * modes + b / 2)
        d = advection(decay * (decay * modes + c))
        modes = decay**2 * (modes + a / 6) + decay * (b + c) / 3 + d / 6


def test_a_short_demo_learns_and_draws(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["demo", *SHORT]) == 0
    output = capsys.readouterr().out
    assert reported("relative L2 error", output) < 0.45  # an untrained network's is 0.56
    assert reported("time", output) > 0
    assert (tmp_path / "burgers.png").read_bytes().startswith(b"\x89PNG")


def test_the_demo_says_when_it_cannot_draw(tmp_path, capsys, monkeypatch):
    untrained = ["demo", "--adam-steps", "0", "--lbfgs-steps", "0", "--plot"]
    assert main([*untrained, str(tmp_path / "figure.unknown")]) == 1
    assert "cannot write" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert main([*untrained, str(tmp_path / "figure.png")]) == 0
    assert "matplotlib is not installed" in capsys.readouterr().out
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "required: COMMAND"),
        (["demo", "--adam-steps", "-1"], "whole number"),
        (["demo", "--plot", "no/such/folder.png"], "existing folder"),
    ],
)
def test_bad_arguments_are_named(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert message in capsys.readouterr().err


def test_version():
    assert python("-m", "proa", "--version") == f"proa {proa.__version__}\n"


def test_one_epoch_of_digits():
    assert reported("test accuracy", python(EXAMPLES / "digits.py", "--epochs", 1)) > 85


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
def test_the_demo_solves_burgers_equation(seed, tmp_path):
    output = python("-m", "proa", "demo", "--seed", seed, "--plot", tmp_path / "figure.png")
    assert reported("relative L2 error", output) < 1e-2


@pytest.mark.slow
def test_digits_reaches_95_percent():
    assert reported("test accuracy", python(EXAMPLES / "digits.py")) >= 95
