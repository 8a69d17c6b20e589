"""Process groups: all the ranks, or some of them."""

from __future__ import annotations

import importlib.util
import operator
from collections import Counter
from collections.abc import Iterable
from datetime import timedelta
from typing import Final, TypeAlias

from proa.autograd import _recorder
from proa.distributed import _job
from proa.distributed._channel import Channel, Steps, Work, as_seconds
from proa.distributed._launcher import HOW_TO_START

_BACKENDS = ("mpi", "gloo", "nccl", "ucc", "xccl")
_TIMEOUT = timedelta(minutes=30)


class ProcessGroup:
    """Ranks that call collectives together. `new_group` makes one."""

    __module__ = "proa.distributed"

    def __init__(self, channel: Channel, seconds: float) -> None:
        self._channel, self._seconds = channel, seconds
        self._models: Counter[str] = Counter()

    def rank(self) -> int:
        return self._channel.rank

    def size(self) -> int:
        return self._channel.size

    def _start(self, header: str, steps: Steps | None = None) -> Work:
        if self not in _open:
            raise RuntimeError(f"{header}: the process group has been destroyed")
        return self._channel.start(header, steps, self._seconds)

    def _model_title(self, kind: str) -> str:
        """For a model that all the ranks wrap now. It tells models of one class apart."""
        self._models[kind] += 1
        return kind if self._models[kind] == 1 else f"{kind} #{self._models[kind]}"

    def __repr__(self) -> str:
        return f"<ProcessGroup of the ranks {self._channel.ranks}>"


Group: TypeAlias = ProcessGroup | int | None  # the int is NON_GROUP_MEMBER


class group:
    """`group.WORLD` is the default group, or None while there is none."""

    WORLD: ProcessGroup | None = None


class GroupMember(group):
    NON_GROUP_MEMBER: Final = -100
    """What `new_group` gives a rank that is not in the group."""


_open: set[ProcessGroup] = set()


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    store: None = None,
    group_name: str = "",
    pg_options: None = None,
    device_id: object = None,
) -> None:
    """Joins the ranks that `mpiexec` started. A process that was started by itself is one rank.

    Whichever `backend` is named, the ranks talk over MPI, which also finds them, so `init_method`
    has nothing to do. `world_size` and `rank` are checked. A collective that has waited for
    `timeout`, by default 30 minutes, raises.
    """
    caller = "init_process_group"
    seconds = _checked_options(caller, backend, timeout, pg_options)
    if store is not None:
        raise NotImplementedError(f"{caller}: a store is not supported; {HOW_TO_START}")
    if init_method is not None and not init_method.startswith(("env://", "tcp://", "file://")):
        raise ValueError(f"{caller}: init_method {init_method!r} is no env://, tcp:// or file://")
    if group.WORLD:
        raise ValueError(f"{caller}: the default process group is already initialized")
    channel = _job.world()
    for name, given, actual in (
        ("world_size", world_size, channel.size),
        ("rank", rank, channel.rank),
    ):
        if given not in (-1, actual):
            raise ValueError(
                f"{caller}: {name} is {given!r}, but this process is rank {channel.rank} of"
                f" {channel.size}; {HOW_TO_START}"
            )
    channel.start(caller, None, seconds).wait()
    group.WORLD = ProcessGroup(channel, seconds)
    _open.add(group.WORLD)


def new_group(
    ranks: Iterable[int] | None = None,
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: None = None,
) -> ProcessGroup | int:
    """A group of `ranks`, or of all. Every rank must call this, also one that is left out."""
    world = member_of("new_group", None)
    seconds = _checked_options("new_group", backend, timeout, pg_options)
    everyone = range(world.size())
    members = sorted(map(operator.index, everyone if ranks is None else ranks))
    if not members or members != [rank for rank in everyone if rank in members]:
        raise ValueError(
            f"new_group: ranks must be distinct numbers below {world.size()}, but are {members}"
        )
    world._start(f"new_group({members})").wait()
    if (channel := _job.subchannel(members)) is None:
        return GroupMember.NON_GROUP_MEMBER
    _open.add(made := ProcessGroup(channel, seconds))
    return made


def destroy_process_group(group: Group = None) -> None:
    """Ends the use of one group, or of all. It waits for nobody, so it is safe under `finally`."""
    found = resolved("destroy_process_group", group)
    if found is _default():
        _close_all()
    elif found:
        _open.discard(found)


def is_available() -> bool:
    """Always true: a single process needs no MPI."""
    return True


def is_mpi_available() -> bool:
    """Whether mpi4py is installed."""
    return importlib.util.find_spec("mpi4py") is not None


def is_initialized() -> bool:
    """Whether there is a default group."""
    return _recorder.constant(_default) is not None


def get_rank(group: Group = None) -> int:
    """This process's place in the group, or -1 if it has none."""
    found = resolved("get_rank", group)
    return found.rank() if found else -1


def get_world_size(group: Group = None) -> int:
    """The number of ranks in the group, or -1 if this process is not among them."""
    found = resolved("get_world_size", group)
    return found.size() if found else -1


def get_process_group_ranks(group: Group) -> list[int]:
    """The members, by their ranks in the default group."""
    return list(member_of("get_process_group_ranks", group)._channel.ranks)


def get_backend(group: Group = None) -> str:
    """Always "mpi"."""
    member_of("get_backend", group)
    return "mpi"


def resolved(caller: str, given: Group) -> ProcessGroup | None:
    """None for a rank that is not in the group."""
    if isinstance(given, ProcessGroup):
        return given
    if given is None:
        if found := _recorder.constant(_default):
            return found
        raise ValueError(f"{caller}: there is no process group; call init_process_group first")
    if isinstance(given, int) and given == GroupMember.NON_GROUP_MEMBER:
        return None
    raise TypeError(f"{caller}: group must be a ProcessGroup or None, not {type(given).__name__}")


def member_of(caller: str, given: Group) -> ProcessGroup:
    if found := resolved(caller, given):
        return found
    raise ValueError(f"{caller}: this rank is not in the group")


def _default() -> ProcessGroup | None:
    return group.WORLD


def _close_all() -> None:
    _open.clear()
    group.WORLD = None


def _checked_options(caller: str, backend: object, timeout: object, pg_options: object) -> float:
    if backend is not None:
        names = [part.rpartition(":")[2] for part in str(backend).lower().split(",")]
        if not set(names) <= set(_BACKENDS):
            raise ValueError(f"{caller}: backend {backend!r} is none of {_BACKENDS}")
    if pg_options is not None:
        raise NotImplementedError(f"{caller}: pg_options is not supported")
    return as_seconds(caller, _TIMEOUT if timeout is None else timeout)
