"""Each target loads a file, runs what loads, and gives True if neither was refused.

Any exception that gets out of one is a finding.
"""

import math
import re
import signal
import zlib
from collections.abc import Callable
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np

import proa
from tests.fuzz import mutations, seeds

SECONDS = 3  # of processor time, for files of a few kilobytes
MOST_FED = 10_000

# A sound program may be given inputs that do not suit it, or ask for much memory.
RUN_ERRORS = (
    *(ValueError, TypeError, IndexError, ZeroDivisionError, NotImplementedError),
    *(proa.OutOfMemoryError, proa.linalg.LinAlgError),
)
# Python's own words, which tell a user nothing.
SLIP = re.compile(
    r"(list|tuple) (assignment )?index out|NoneType|values to unpack|zip\(\)|unsupported operand"
    r"|object (is not|cannot be)|positional argument"
)


class TookTooLong(BaseException):
    pass


@contextmanager
def time_limit():
    def stop(*_):
        raise TookTooLong

    before = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


@contextmanager
def running(may_loop):
    try:
        with time_limit():
            yield
    except TookTooLong:
        if not may_loop:
            raise
    except RUN_ERRORS as error:
        if SLIP.search(str(error)):
            raise
    except RuntimeError as error:
        if "was saved without a gradient" not in str(error):
            raise


def backends_for(data):
    """Compiling is slow, so it is tried on some files only."""
    return ("cpu",) if zlib.crc32(data) % 4 else ("jit", "cpu")


def feed_for(network):
    """None where the inputs would be large."""
    feed = {}
    for name, declared in network._declared_inputs.items():
        shape = [size if isinstance(size, int) else 3 for size in declared.shape or ()]
        if math.prod(size or 1 for size in shape) > MOST_FED:
            return None
        if declared.is_required:
            values = proa.arange(math.prod(shape)) % 2
            feed[name] = values.reshape(shape).to(declared.dtype)
    return feed


def checkpoint(path):
    with time_limit(), suppress(proa.serialization.CheckpointError):
        parts, seen = [proa.load(path)], set()
        for part in parts:
            if isinstance(part, proa.Tensor) and part.numel() <= MOST_FED:
                part.detach().clone()
            elif isinstance(part, dict | list | tuple) and id(part) not in seen:
                seen.add(id(part))
                parts += part.values() if isinstance(part, dict) else part
        return True


def program(path):
    data = path.read_bytes()
    with time_limit():
        try:
            module = proa.jit.load(path, backends=("cpu",))
        except proa.serialization.CheckpointError:
            return
    with running(may_loop=b"while" in data):
        network = proa.runtime.load(path, backends_for(data))
        if (feed := feed_for(network)) is None:
            return
        network.run(feed)
        if len(feed) == 1 and isinstance(y := module(*feed.values()), proa.Tensor):
            y.requires_grad and y.sum().backward()
        return True


def table(path):
    from proa.cli._tables import read_table

    found = None
    for dtype in map(np.dtype, ("float32", "float16", "int64", "uint8", "bool")):
        try:
            with time_limit():
                found = read_table(path, dtype)
        except ValueError as error:
            if not re.match(r"line \d+|there are no numbers", str(error)):
                raise
        else:
            assert found.ndim == 2 and found.size and found.dtype == dtype
    return found is not None


def onnx_model(path):
    import proa.onnx

    data = path.read_bytes()
    with time_limit():
        try:
            network = proa.runtime.load(path, backends_for(data))
        except (proa.onnx.ModelError, proa.onnx.UnsupportedError) as error:
            if SLIP.search(str(error)):
                raise
            return
    with running(may_loop=b"Loop" in data):
        if (feed := feed_for(network)) is not None:
            network.run(feed)
            proa.onnx.load(path)(**feed)
            return True


class Target(NamedTuple):
    check: Callable
    seeds: Callable
    mutate: Callable
    suffix: str
    covered: tuple[str, ...]  # the modules whose branches guide the search


_READER = ("proa.serialization",)
TARGETS = {
    "checkpoint": Target(checkpoint, seeds.checkpoints, mutations.mutate_container, ".pt", _READER),
    "torch": Target(checkpoint, seeds.torch_checkpoints, mutations.mutate_torch, ".pt", _READER),
    "program": Target(
        program, seeds.programs, mutations.mutate_container, ".proa", ("proa.ir", "proa.jit._saved")
    ),
    "csv": Target(table, seeds.tables, mutations.mutate_csv, ".csv", ("proa.cli._tables",)),
    "onnx": Target(onnx_model, seeds.onnx_models, mutations.mutate_onnx, ".onnx", ("proa.onnx",)),
}
