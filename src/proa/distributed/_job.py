"""A process's part in the job: joining it, sharing the machine, and leaving nobody waiting."""

from __future__ import annotations

import atexit
import contextlib
import functools
import inspect
import io
import math
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Collection, Sequence
from types import TracebackType
from typing import Any

from proa import _C
from proa._extras import install_command
from proa._frames import is_library, is_library_frame
from proa.distributed import _launcher
from proa.distributed._channel import Channel

# The launcher drops output that it has not passed on by the time of an abort.
_SECONDS_FOR_OUTPUT = 0.2

_channels: list[Channel] = []


@functools.cache
def world() -> Channel:
    """Starts MPI, which can be done only once."""
    if not _launcher.may_have_peers():
        _launcher.check_size(1)
        return Channel(None, [0])
    owns_mpi = _start_mpi()
    from mpi4py import MPI

    _launcher.check_size(size := MPI.COMM_WORLD.Get_size())
    channel = Channel(MPI.COMM_WORLD.Dup() if size > 1 else None, range(size))
    atexit.register(_leave, channel, owns_mpi)
    if channel.comm:
        _channels.append(channel)
        sys.excepthook = functools.partial(_on_exception, channel, sys.excepthook)
        machine = channel.comm.Split_type(MPI.COMM_TYPE_SHARED)
        own = _allowed_cpus()
        _C.suggest_num_threads(thread_share(own, machine.allgather(own), _C.get_num_threads()))
        _launcher.set_variables(size, channel.rank, machine.Get_size(), machine.Get_rank())
        machine.Free()
    return channel


def subchannel(ranks: Sequence[int]) -> Channel | None:
    """Every rank calls this. One that is not among `ranks` gets None."""
    whole, comm = world(), None
    is_member = whole.rank in ranks
    if whole.comm and len(ranks) > 1:
        from mpi4py import MPI

        comm = MPI.Intracomm(whole.comm.Split(0 if is_member else MPI.UNDEFINED, whole.rank))
    if not is_member:
        return None
    _channels.append(Channel(comm, ranks))
    return _channels[-1]


def thread_share(own: Collection[int], masks: Sequence[Collection[int]], usable: int) -> int:
    """Each CPU is split between the ranks that may run on it, and a quota between all of them."""
    share = sum(1 / sum(cpu in mask for mask in masks) for cpu in own)
    quota = usable / len(masks) if usable < len(own) else math.inf
    return max(1, int(min(share, quota) + 1e-6))


def _allowed_cpus() -> set[int]:
    has_affinity = hasattr(os, "sched_getaffinity")
    return os.sched_getaffinity(0) if has_affinity else set(range(os.cpu_count() or 1))


def _start_mpi() -> bool:
    """Whether it is left to Proa to end MPI: mpi4py would do so in forked children too."""
    import multiprocessing

    process = multiprocessing.current_process()
    if multiprocessing.parent_process() or getattr(process, "_inheriting", False):
        raise RuntimeError(
            "init_process_group: a process that a rank has started is no rank itself; call this"
            ' under `if __name__ == "__main__":`'
        )
    if "mpi4py.MPI" in sys.modules:
        return False
    try:
        import mpi4py

        mpi4py.rc.finalize = False
        import mpi4py.MPI
    except (ImportError, RuntimeError) as error:
        raise ImportError(
            f"init_process_group: MPI cannot be loaded ({str(error).splitlines()[0]}); run"
            f" `{install_command('mpi')}`, and `pip install mpich` if the system has no MPI"
        ) from error
    return True


def _on_exception(channel: Channel, show: Callable[..., object], *exception: Any) -> None:
    if os.getpid() != channel.pid:
        show(*exception)
        return
    report = io.StringIO()
    try:
        with contextlib.redirect_stderr(report):
            show(*exception)
    finally:
        _abort(channel, report.getvalue())


def _on_early_exception(pid: int, show: Callable[..., object], *exception: Any) -> None:
    """MPICH leaves the others waiting to join a rank that has exited, unless a signal ended it."""
    show(*exception)
    if os.getpid() == pid and not _channels and _means_to_join(exception[2]):
        _pass_on_output("")
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)


def _means_to_join(trace: TracebackType | None) -> bool:
    """Scripts that share nothing but their launcher must not end one another."""
    frames = [frame for frame, _ in traceback.walk_tb(trace) if not is_library_frame(frame)]
    if any("distributed" in x.split(".") for frame in frames for x in frame.f_code.co_names):
        return True
    for name, module in list(sys.modules.items()):  # the call is often in a helper's file
        file = str(inspect.getattr_static(module, "__file__", ""))
        if file.endswith(".py") and not is_library(name, file):
            with contextlib.suppress(OSError), open(file, "rb") as source:
                if b"init_process_group" in source.read():
                    return True
    return False


def _leave(channel: Channel, owns_mpi: bool) -> None:
    """Ending is a last collective, so a rank that waits in any other one learns of it."""
    from mpi4py import MPI

    if os.getpid() != channel.pid or MPI.Is_finalized():
        return
    try:
        unfinished = [work for each in _channels for work in each.queue]
        last = [each.start("the end of the script", None, math.inf) for each in _channels]
        for work in unfinished + last:
            work.wait()
    except BaseException as error:
        _abort(channel, f"{type(error).__name__}: {error}")
    if owns_mpi:
        MPI.Finalize()


def _abort(channel: Channel, report: str) -> None:
    from mpi4py import MPI

    _pass_on_output("".join(f"[rank{channel.rank}]: {line}\n" for line in report.splitlines()))
    if not MPI.Is_finalized():
        MPI.COMM_WORLD.Abort(1)
        os._exit(1)  # MPICH only asks the launcher, and returns


def _pass_on_output(last_words: str) -> None:
    with contextlib.suppress(OSError, ValueError):
        sys.stderr.write(last_words)
        sys.stderr.flush()
        sys.stdout.flush()
    time.sleep(_SECONDS_FOR_OUTPUT)


if os.environ.get("PMI_SIZE", "1") != "1":
    sys.excepthook = functools.partial(_on_early_exception, os.getpid(), sys.excepthook)
