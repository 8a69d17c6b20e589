"""Building kernels, tuning them, and keeping both on disk."""

from unittest import mock

import numpy as np
import pyopencl as cl
import pytest

import proa
from proa import runtime
from proa.backends.opencl import BuildError, ClBaseWorkload, _programs, _tuner
from proa.backends.opencl._launches import Launch, Local, Status
from proa.backends.opencl._sequence import LimitError
from proa.backends.opencl._source import element, maths
from proa.rules import dtypes
from tests.compiler.test_scalars import sample
from tests.opencl.devices import backend_like, driver_error, new_backend

# Each work-item takes `turns` steps that no compiler can skip, and stores how many.
SPIN = """
kernel void spin(global int *out, int turns, local int *unused, STATUS) {
  volatile int count = 0;
  while (count < turns) ++count;
  out[get_global_id(0)] = count;
  if (turns < 0) FAULT(turns, 2, 3);
}
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PROA_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("PROA_OPENCL_TUNING_SECONDS", "1000")
    monkeypatch.setattr(_tuner, "_SECONDS_FOR_EACH", 1000)
    return tmp_path


def by_hand(configure, inputs, output):
    methods = {"configure": configure}
    workload = type("Test", (ClBaseWorkload,), methods)(runtime.QueueDescriptor(inputs, [output]))
    workload.execute()
    return output.download()


def spin(backend, candidates, work=1 << 30, source=SPIN):
    """Of candidates (turns, group size, local bytes), the turns of the one that is chosen."""

    def configure(self):
        def launches(candidate):
            turns, group, nbytes = candidate
            status = Status(lambda *details: IndexError(f"there were {details}"))
            arguments = [self.outputs[0], turns, Local(nbytes), status]
            return [Launch(source, "spin", arguments, (1,), (group,))]

        return self.tune("spin", candidates, launches, work)

    return by_hand(configure, [], backend.create_handle((1,), proa.int32)).item()


SLOW, FAST = (20_000_000, 1, 4), (1, 1, 4)


def test_the_fastest_candidate_is_found_once_and_kept(cache):
    assert spin(new_backend(), [SLOW, FAST]) == 1
    with mock.patch.object(_tuner.Tuner, "_time", side_effect=[1, 2]) as timed:
        assert spin(new_backend(), [SLOW, FAST]) == 1
        assert not timed.called
        assert spin(new_backend(identity="PoCL, a newer one"), [SLOW, FAST]) == SLOW[0]


def test_tuning_is_left_out_for_little_work_and_when_its_time_is_spent(monkeypatch):
    backend = new_backend()
    assert spin(backend, [SLOW, FAST], work=1000) == SLOW[0]
    backend.device.seconds_tuned = 1000
    assert spin(backend, [SLOW, FAST]) == SLOW[0]
    assert spin(new_backend(), [SLOW, FAST]) == 1, "a guess is not kept on disk"
    monkeypatch.setattr(_tuner, "_SECONDS_FOR_EACH", 0)
    assert spin(new_backend(), [SLOW, (2, 1, 4), FAST]) == 2
    monkeypatch.setenv("PROA_OPENCL_TUNING_SECONDS", "soon")
    with pytest.raises(ValueError, match="PROA_OPENCL_TUNING_SECONDS must be 0 or more"):
        spin(backend, [SLOW, FAST])


def test_tuning_is_left_out_where_its_scratch_data_does_not_fit():
    backend = new_backend()
    full = driver_error(cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE)
    # The fills are those of the output, of the scratch data and of the status.
    with mock.patch.object(cl, "enqueue_fill_buffer", wraps=cl.enqueue_fill_buffer) as fill:
        fill.side_effect = [mock.DEFAULT, full, mock.DEFAULT]
        assert spin(backend, [(2, 1, 4), FAST]) == 2


def test_candidates_beyond_a_limit_are_skipped(monkeypatch):
    backend = backend_like("gpu")
    too_much = [(1, 512, 4), (2, 1, 1 << 20)]
    assert spin(backend, [*too_much, (3, 1, 4)], work=0) == 3
    with pytest.raises(LimitError, match=r"none of .* fits"):
        spin(backend, too_much)
    monkeypatch.setattr(backend.device.programs, "limits", lambda *_: (8, 32_000))
    assert spin(backend, [(1, 16, 4), (2, 1, 1000), (3, 1, 4)], work=0) == 3


def test_a_fault_has_its_details():
    with pytest.raises(IndexError, match=r"there were \(-5, 2, 3\)"):
        spin(backend_like("gpu"), [(-5, 1, 4)])


def test_a_failed_build_gives_the_log():
    with pytest.raises(BuildError, match=r"(?s)could not build a kernel.*no_such_name"):
        spin(backend_like("gpu"), [FAST], source=SPIN.replace("= count", "= no_such_name"))


def test_binaries_are_kept_by_driver_and_a_damaged_one_is_rebuilt(cache):
    def builds(**traits):
        _programs._is_new.cache_clear()  # as in a new process
        backend = new_backend(**traits)
        assert spin(backend, [FAST]) == 1
        return backend.device.programs.builds

    builds(), builds()  # PoCL's binary is taken only the second time
    assert builds() == 0
    assert builds(identity="PoCL, a newer one") == 1
    for entry in cache.iterdir():
        entry.write_bytes(entry.read_bytes()[:-1])
    assert builds() == 1
    builds()
    assert builds() == 0


@pytest.mark.slow
@pytest.mark.oclgrind
@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize("dtype", [dtypes.float16, dtypes.bfloat16, dtypes.float64], ids=str)
def test_written_kernels_load_compute_and_store_as_eager_mode_does(dtype, width):
    source = f"""{element("X", dtype, width)}{maths("exp", dtype, width)}
    kernel void apply(global const X_stored *x, global X_stored *y) {{
      X_store(y, get_global_id(0) * {width}, proa_exp(X_load(x, get_global_id(0) * {width})));
    }}"""
    backend, x = backend_like("cpu"), sample(dtype, 0, 80)

    def configure(self):
        return [Launch(source, "apply", [*self.inputs, *self.outputs], (80 // width,), (1,))]

    found = by_hand(configure, [runtime.ConstTensorHandle(x)], backend.create_handle((80,), dtype))
    np.testing.assert_array_equal(found.double().numpy(), x.exp().double().numpy())
