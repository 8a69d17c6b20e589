"""An object that lives in a child process, which is stopped except while it answers a call.

Idle thread pools spin, so a system that merely waited for its turn would slow the others down.
"""

from __future__ import annotations

import ctypes
import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

_PR_SET_PDEATHSIG = 1


class WorkerError(Exception):
    """The child raised an exception, or died."""


class Worker:
    """A context manager: leaving it ends the child, and any process that the child started."""

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self._connection, theirs = Pipe()
        path = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]
        inherited = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, path))}
        with theirs:
            # In a group of its own, the child gets neither Ctrl-C nor the shell's `fg`.
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={**inherited, **(environment or {})},
                process_group=0,
            )
        self.pid = self._process.pid

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def host(self, factory: Callable[..., object], *arguments: object) -> None:
        """Makes the object whose methods `call` runs."""
        self._ask(factory, arguments)

    def call(self, method: str, *arguments: object) -> Any:
        return self._ask(method, arguments)

    def close(self) -> None:
        self._signal(signal.SIGKILL)  # which, unlike SIGTERM, also ends a stopped process
        self._process.wait()
        self._connection.close()

    def _ask(self, action: object, arguments: tuple[object, ...]) -> Any:
        self._signal(signal.SIGCONT)
        try:
            self._connection.send((action, arguments))
            answer, failure = self._connection.recv()
        except (EOFError, ConnectionError):
            self.close()
            raise WorkerError(f"its process ended with status {self._process.returncode}") from None
        self._signal(signal.SIGSTOP)
        if failure:
            raise WorkerError(failure)
        return answer

    def _signal(self, number: int) -> None:
        if self._process.returncode is None:  # once reaped, its id may be another's
            with suppress(ProcessLookupError):
                os.killpg(self.pid, number)


def _serve(connection: Connection) -> None:
    if sys.platform == "linux":  # covers a parent that is killed outright
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    hosted = None
    while True:
        action, arguments = connection.recv()
        answer = failure = None
        try:
            if isinstance(action, str):
                answer = getattr(hosted, action)(*arguments)
            else:
                hosted = action(*arguments)
        except Exception:
            failure = traceback.format_exc().rstrip()
        connection.send((answer, failure))


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        _serve(Connection(int(sys.argv[1])))
