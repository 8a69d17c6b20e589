"""`PROA_OPENCL_DEVICE` chooses the device. `make oclgrind` runs the tests marked `oclgrind`."""

import os

import pytest

from proa.backends.opencl._tuner import Tuner
from tests.opencl.devices import backend_like


@pytest.fixture(autouse=True)
def no_reports(request, monkeypatch):
    """Oclgrind goes on after a race or a stray access, and only writes about it."""
    if not backend_like("cpu").device.is_simulator:
        assert "OCLGRIND_DATA_RACES" not in os.environ, "Oclgrind's device is not the one in use"
        yield
        return
    # pyopencl asks every device a question that only NVIDIA's know, which is a report too.
    monkeypatch.setattr("pyopencl.characterize.nv_compute_capability", lambda device: None)
    capture = request.getfixturevalue("capfd")
    yield
    reports = capture.readouterr().err
    assert not reports, reports[:4000]


@pytest.fixture
def every_candidate(monkeypatch):
    """`for _ in every_candidate():` repeats until each that fits, of every `tune`, was chosen.

    The loop's body has to make its workloads anew.
    """

    def turns():
        turn, count = 0, 1

        def choose(tuner, key, work):
            nonlocal count
            count = max(count, len(tuner.candidates))
            order = list(range(len(tuner.candidates)))
            return next(tuner.fitting(order[turn:] + order[:turn]))[1]

        with monkeypatch.context() as patch:
            patch.setattr(Tuner, "choose", choose)
            while turn < count:
                yield turn
                turn += 1

    return turns
