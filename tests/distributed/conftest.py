"""A test marked `ranks(n)` runs on each of n ranks. Those with the same n share one launch."""

import json

import pytest

from tests.distributed import launching

_FAILURES = pytest.StashKey[dict]()


def pytest_configure(config):
    config.addinivalue_line("markers", "ranks(n): runs on each of n ranks, under mpiexec")


def _count(item):
    marker = item.get_closest_marker("ranks")
    return marker and marker.args[0]


def _launch(items):
    """The error of each test that ran, or None. The first to fail ends the job."""
    tests = [
        (x.path.stem, x.originalname, x.callspec.params if hasattr(x, "callspec") else {})
        for x in items
    ]
    strict = "-Werror::RuntimeWarning"  # a function that means to compile must not run lazily
    job = launching.mpiexec(_count(items[0]), strict, launching.__file__, json.dumps(tests))
    passed = sum(line.startswith("passed ") for line in job.stdout.splitlines())
    failures = dict.fromkeys(items[:passed])
    if job.returncode or passed < len(items):
        failures[items[min(passed, len(items) - 1)]] = job.stdout + job.stderr
    return failures


def pytest_pyfunc_call(pyfuncitem):
    if not _count(pyfuncitem):
        return None
    failures, items = pyfuncitem.config.stash.setdefault(_FAILURES, {}), pyfuncitem.session.items
    if pyfuncitem not in failures:
        later = items[items.index(pyfuncitem) :]
        failures |= _launch([item for item in later if _count(item) == _count(pyfuncitem)])
    if failures[pyfuncitem] is not None:
        pytest.fail(failures[pyfuncitem], pytrace=False)
    return True
