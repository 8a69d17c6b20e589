import sys

import pytest

import proa
from tests.runtime.pretend_device import PretendDevice


class Second(PretendDevice):
    """It has no `erf`."""

    def __init__(self):
        super().__init__("second", lambda op: "it has no erf" if op.type == "erf" else None)


@pytest.fixture(scope="session", autouse=True)
def registered(tmp_path_factory):
    """The devices "pretend" and "second", which are quick to compile for and log their copies."""
    folder = tmp_path_factory.mktemp("backends")
    (info := folder / "pretend-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: pretend\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[proa.backends]\npretend = tests.runtime.pretend_device:PretendDevice\n"
        "second = tests.devices.conftest:Second\n"
    )
    sys.path.insert(0, str(folder))
    yield folder
    sys.path.remove(str(folder))


@pytest.fixture(autouse=True)
def nothing_left_waiting():
    yield
    proa.lazy.sync()


@pytest.fixture
def backend():
    found = proa.runtime.get_backend("pretend")
    found.log.clear()
    return found


def on_devices(*quick):
    """The real devices are slow to compile for, so most tests use them only in a full run."""
    names = ["pretend", "xla", "opencl"]
    marks = {name: [pytest.mark.slow] * (name not in ("pretend", *quick)) for name in names}
    return pytest.mark.parametrize("device", [pytest.param(x, marks=marks[x]) for x in names])


def some_quick(items, every):
    return [
        pytest.param(x, marks=[pytest.mark.slow] * bool(i % every)) for i, x in enumerate(items)
    ]
