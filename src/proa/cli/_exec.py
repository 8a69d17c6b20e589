"""`proa exec`: runs a script as `python` would, with `torch` standing for Proa."""

from __future__ import annotations

import builtins
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from importlib.machinery import SourceFileLoader
from types import ModuleType

import proa
from proa.cli._arguments import hardware
from proa.compat import _messages, install
from proa.compat._shims._stand_in import stand_in_for_cuda


def run(script: str, arguments: Sequence[str], lazy: bool, device: proa.device) -> int:
    path = os.path.abspath(script)
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        print(f"proa exec: cannot read {script}: {error.strerror}", file=sys.stderr)
        return 2
    sys.argv = [script, *arguments]
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    try:
        install()
    except RuntimeError as error:
        print(error, file=sys.stderr)
        return 2
    threads = proa.get_num_threads()
    place = f"cpu, with {threads} thread{'s' * (threads != 1)}"
    if os.environ.get("WORLD_SIZE", "1") != "1":
        place += " that this machine's ranks will share"
    if device.type != "cpu":
        proa.set_default_device(device)
        stand_in_for_cuda(device)
        place = f'{hardware(device)}, which "cuda" stands for'
    print(
        f"proa {proa.__version__}: running {script}{' lazily' * lazy} on {place}", file=sys.stderr
    )

    # Unlike runpy's, this module outlives the script's last line, for its threads and exit hooks.
    main = sys.modules["__main__"] = ModuleType("__main__")
    loader = SourceFileLoader("__main__", path)
    vars(main).update(__file__=path, __loader__=loader, __builtins__=builtins)
    try:
        with proa.lazy.enabled() if lazy else nullcontext():
            exec(compile(source, path, "exec", dont_inherit=True), vars(main))
    except Exception as error:
        _messages.explain(error)
        is_mixing = type(error) is RuntimeError and "on the same device" in str(error)
        if is_mixing and device.type != "cpu":
            error.add_note(
                f"under --device, new tensors start on {device} unless device='cpu' is given, while"
                " those from from_numpy() and .cpu() are on the CPU"
            )
        from_script = error.__traceback__.tb_next if error.__traceback__ else None
        sys.excepthook(type(error), error.with_traceback(from_script), from_script)
        return 1
    return 0
