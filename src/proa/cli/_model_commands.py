"""The arguments of `proa run` and `proa inspect`, and how their errors are shown."""

from __future__ import annotations

import argparse
import importlib
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from proa._text import printable
from proa.cli._arguments import count, new_file, sentence

_BAD_INPUT = (
    OSError,
    ValueError,
    TypeError,
    LookupError,
    RuntimeError,
    ArithmeticError,
    ImportError,
)


def add_model_commands(commands: Any) -> None:
    run = _add_command(commands, "run", "run an ONNX or .proa model")
    add = run.add_argument
    add("--output", type=_new(".npz", ".npy", ".csv"), metavar="FILE", help=".npz, .npy or .csv")
    add("--repeat", type=count, default=0, metavar="N", help="time N more runs")
    add("--compare", type=_names, metavar="BACKEND", help="run there too, and compare the outputs")
    add(
        "--tolerance",
        type=float,
        default=1e-3,
        help="of --compare, as a share of an output's largest value (default: %(default)s)",
    )
    add(
        "--profile",
        type=_new(".json"),
        nargs="?",
        const=Path("trace.json"),
        metavar="FILE",
        help="print each workload's time, and write a Chrome trace (default: %(const)s)",
    )

    inspect = _add_command(commands, "inspect", "show a model's inputs, outputs and workloads")
    inspect.add_argument(
        "--graph", type=_new(".svg", ".dot"), metavar="FILE", help="draw it, as .svg or .dot"
    )


def _add_command(commands: Any, name: str, summary: str) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=summary, description=sentence(summary)
    )
    add, repeated = parser.add_argument, partial(parser.add_argument, action="append", default=[])
    add("model", type=Path, metavar="MODEL")
    repeated("--input", metavar="NAME=FILE", help="an input's values, from .npy, .npz or CSV")
    repeated("--shape", metavar="NAME=2x3", help="an input's shape; without a file it is random")
    add("--backends", type=_names, default="jit,cpu", metavar="LIST", help="default: %(default)s")
    parser.set_defaults(run=partial(_run, name))
    return parser


def _run(command: str, options: argparse.Namespace) -> int:
    try:
        status: int = importlib.import_module(f"proa.cli._{command}").run(options)
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        return 1
    except (*_BAD_INPUT, MemoryError) as error:
        is_about_file = isinstance(error, OSError) and error.filename and error.strerror
        cause = f"{error.filename}: {error.strerror}" if is_about_file else str(error)  # type: ignore[union-attr]
        lines = [*(cause or type(error).__name__).splitlines(), *getattr(error, "__notes__", ())]
        print(f"proa {command}: {printable(' '.join(map(str.strip, lines)))}", file=sys.stderr)
        return 1
    return status


def _names(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(","))


def _new(*suffixes: str) -> Callable[[str], Path]:
    def file(text: str) -> Path:
        if Path(text).suffix not in suffixes:
            raise argparse.ArgumentTypeError(f"{text!r} must end in {' or '.join(suffixes)}")
        return new_file(text)

    return file
