"""`proa demo`: trains the network of `_burgers`, and compares it with the exact solution."""

from __future__ import annotations

import sys
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import proa
from proa._extras import install_command
from proa.cli import _burgers
from proa.cli._arguments import hardware

Array = NDArray[np.float64]


def run(seed: int, adam_steps: int, lbfgs_steps: int, plot: Path) -> int:
    print("Burgers' equation: u_t + u u_x = (0.01 / pi) u_xx, from u(x, 0) = -sin(pi x)")
    print(f"device: {hardware(proa.get_default_device())}")
    start = time.perf_counter()
    proa.manual_seed(seed)
    model = _burgers.Solution()
    _burgers.train(model, adam_steps, lbfgs_steps)
    seconds = time.perf_counter() - start

    x, t = np.meshgrid(np.linspace(-1, 1, 256), np.linspace(0, 1, 101), indexing="ij")
    with proa.no_grad():
        columns = (proa.tensor(axis, dtype=proa.float32).reshape(-1, 1) for axis in (x, t))
        prediction = model(*columns).cpu().double().numpy().reshape(x.shape)
    truth = exact_solution(x, t)
    print(f"relative L2 error: {np.linalg.norm(prediction - truth) / np.linalg.norm(truth):.2e}")
    print(f"time: {seconds:.1f} s, including compiling")

    try:
        _draw(x, t, prediction, truth, plot)
    except ImportError:
        print(f"no figure, since matplotlib is not installed ({install_command('plot')})")
    except (OSError, ValueError) as error:
        print(f"proa demo: cannot write {plot}: {error}", file=sys.stderr)
        return 1
    else:
        print(f"figure: {plot}")
    return 0


def exact_solution(x: Array, t: Array) -> Array:
    """By the Cole-Hopf transform, u is a weighted mean of the initial values around x.

    The weights include a Gaussian, so both of the mean's integrals suit Gauss-Hermite quadrature.
    """
    nodes, weights = np.polynomial.hermite.hermgauss(100)
    phase = np.pi * (x[..., None] - np.sqrt(4 * _burgers.VISCOSITY * t)[..., None] * nodes)
    weights = weights * np.exp(-np.cos(phase) / (2 * np.pi * _burgers.VISCOSITY))
    return np.asarray(np.average(-np.sin(phase), axis=-1, weights=weights))


def _draw(x: Array, t: Array, prediction: Array, truth: Array, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 3.8), layout="constrained")
    *maps, profiles = figure.subplots(1, 3)
    for axes, u, title in zip(maps, (prediction, truth), ("Prediction", "Exact"), strict=True):
        mesh = axes.pcolormesh(t, x, u, cmap="RdBu_r", vmin=-1, vmax=1, rasterized=True)
        axes.set(title=title, xlabel="t", ylabel="x")
    figure.colorbar(mesh, ax=maps, label="u")
    for column in (0, 30, 100):
        profiles.plot(x[:, 0], prediction[:, column], linewidth=3, label=f"t = {t[0, column]:g}")
        profiles.plot(x[:, 0], truth[:, column], "k--", linewidth=1)
    profiles.set(title="Prediction and exact (dashed)", xlabel="x", ylabel="u")
    profiles.legend()
    figure.savefig(path, dpi=120, format=path.suffix[1:] or "png")
