"""The command line's arguments. A command imports what it needs only when it runs."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

import proa
from proa.cli._arguments import count, device, new_file, sentence
from proa.cli._model_commands import add_model_commands


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and gives its exit status."""
    arguments = _parser().parse_args(argv)
    try:
        status: int = arguments.run(arguments)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="proa", description=proa.__doc__)
    parser.add_argument("--version", action="version", version=f"proa {proa.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    summary = "train a physics-informed network on Burgers' equation"
    demo = commands.add_parser(
        "demo",
        help=summary,
        description=sentence(f"{summary}, and compare it with the exact solution"),
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    demo.add_argument("--seed", type=count, default=0, help="of the weights and the points")
    demo.add_argument("--adam-steps", type=count, default=200, metavar="N", help="steps of Adam")
    demo.add_argument(
        "--lbfgs-steps", type=count, default=1000, metavar="N", help="iterations of LBFGS"
    )
    demo.add_argument(
        "--plot", type=new_file, default="burgers.png", metavar="PATH", help="the figure's file"
    )
    demo.add_argument("--device", type=device, default="cpu", help="such as xla or opencl")
    demo.set_defaults(run=_demo)

    summary = "run a PyTorch script on Proa"
    execute = commands.add_parser(
        "exec",
        help=summary,
        description=sentence(f"{summary}: `import torch` gives Proa"),
        usage="%(prog)s [-h] [--lazy] [--device DEVICE] SCRIPT [ARGUMENT ...]",
    )
    execute.add_argument(
        "--lazy", action="store_true", help="use lazy tensors, which compile the work that recurs"
    )
    execute.add_argument(
        "--device",
        type=device,
        default="cpu",
        help="where new tensors go, and what `cuda` stands for: xla, opencl or opencl:N",
    )
    # As one argument, since argparse would drop a `--` that follows the script.
    execute.add_argument(
        "command", nargs=argparse.PARSER, metavar="SCRIPT", help="the file, and its own arguments"
    )
    execute.set_defaults(run=_exec)
    add_model_commands(commands)

    summary = "list the usable devices, and how to install the others"
    devices = commands.add_parser("devices", help=summary, description=sentence(summary))
    devices.set_defaults(run=_devices)
    return parser


def _demo(arguments: argparse.Namespace) -> int:
    from proa.cli._demo import run

    with arguments.device:
        return run(arguments.seed, arguments.adam_steps, arguments.lbfgs_steps, arguments.plot)


def _devices(_: argparse.Namespace) -> int:
    from proa.cli._devices import run

    return run()


def _exec(arguments: argparse.Namespace) -> int:
    from proa.cli._exec import run

    script, *rest = arguments.command[arguments.command[0] == "--" :]
    return run(script, rest, arguments.lazy, arguments.device)
