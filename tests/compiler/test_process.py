"""Compiling beside other threads, forks and interruptions."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from proa.compiler.llvm import _native
from tests.compiler.harness import check
from tests.compiler.test_tiles import layers, points, regression

FORK_WHILE_COMPILING = """
import os, signal, threading, time
import numpy as np
import numpy.testing  # Python's own import locks do not survive a fork
from proa.compiler.llvm import _native
from proa.ir import ops
from tests.compiler.harness import check

load, started = _native.load_object, threading.Event()

def slow_load(*arguments):
    started.set()
    time.sleep(0.2)
    return load(*arguments)

_native.load_object = slow_load
x = np.arange(100.0)
threading.Thread(target=check, args=(ops.sin, x)).start()
started.wait()
if os.fork() == 0:
    signal.alarm(20)
    check(ops.cos, x)
    os._exit(0)
assert os.wait()[1] == 0
"""


def test_a_child_that_was_forked_during_a_compilation_can_compile():
    command = [sys.executable, "-W", "ignore", "-c", FORK_WHILE_COMPILING]
    subprocess.run(command, check=True, timeout=60, cwd=Path(__file__).parents[2])


def test_threads_compile_at_once():
    def train(width):
        check(regression, points(200, 3), *layers(3, width, 2), tolerance=2e-5)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(train, [37, 37, 38, 39]))


def test_an_interrupted_compilation_can_be_repeated(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    inputs = points(200, 3), *layers(3, 43, 2)
    with monkeypatch.context() as patch:
        patch.setattr(_native, "load_object", interrupt)
        with pytest.raises(KeyboardInterrupt):
            check(regression, *inputs)
    check(regression, *inputs, tolerance=2e-5)
