"""The backend as a whole: choosing a device, stages, memory, errors and training."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest

import proa
from proa import nn, runtime
from proa.backends.opencl import ClBackend, ClFusedWorkload, _device, _platforms
from proa.ir import ops
from proa.rules import dtypes
from proa.runtime._network import load_as_written
from tests.compiler.harness import run, tensor
from tests.compiler.test_fusion import normal
from tests.opencl.devices import backend_like, check, driver_error, new_backend
from tests.runtime.programs import build, constant


@pytest.fixture
def backend():
    return backend_like("cpu")


def fake_device(type_, *, unified=True, version="OpenCL 1.2"):
    traits = {"available": True, "compiler_available": True, "endian_little": True}
    return SimpleNamespace(type=type_, host_unified_memory=unified, version=version, **traits)


def test_a_gpu_is_preferred_and_above_all_one_with_its_own_memory(monkeypatch):
    monkeypatch.delenv("PROA_OPENCL_DEVICE", raising=False)
    cpu, gpu = cl.device_type.CPU, cl.device_type.GPU
    devices = [fake_device(cpu), fake_device(gpu, unified=False, version="OpenCL 1.1")]
    monkeypatch.setattr(_platforms, "all_devices", lambda: devices)
    assert _platforms.preferred_index() == 0
    devices.append(fake_device(gpu))
    assert _platforms.preferred_index() == 2
    devices += [fake_device(gpu, unified=False)] * 2
    assert _platforms.preferred_index() == 3


def test_a_device_is_chosen_by_its_index_and_reported(monkeypatch):
    names = ClBackend.device_names()
    last = f"opencl:{len(names) - 1}"
    (negated,), net = run(ops.neg, np.float32([1, 2]), backends=(last,))
    assert negated.tolist() == [-1, -2]
    assert net.devices == {last: names[-1]}
    assert [workload.backend for workload in net.workloads] == [last]
    with pytest.raises(ValueError, match=r"no backend 'opencl:99'; choose from .*opencl:0"):
        runtime.get_backend("opencl:99")
    monkeypatch.setenv("PROA_OPENCL_DEVICE", "gpu")
    with pytest.raises(runtime.UnavailableError, match="PROA_OPENCL_DEVICE is 'gpu'; choose from"):
        ClBackend()


def test_no_platform_is_an_error_that_says_what_to_install(monkeypatch):
    monkeypatch.setattr(cl, "get_platforms", list)
    with pytest.raises(runtime.UnavailableError, match=r"no OpenCL device.*pip install .*pocl"):
        ClBackend()


def test_a_missing_extra_is_an_error_that_says_what_to_install():
    script = "import sys, proa; sys.modules['pyopencl'] = None; proa.runtime.get_backend('opencl')"
    error = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "UnavailableError: opencl needs pyopencl" in error
    assert error.endswith("try: pip install pyopencl\n")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_use_after_a_fork_is_an_error_and_no_hang(backend):
    net = check(backend, ops.neg, normal(5))
    if (child := os.fork()) == 0:
        try:
            with pytest.raises(runtime.UnavailableError, match="forked"):
                net.execute([tensor(normal(5))])
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert net.execute([proa.ones(5)])[0].tolist() == [-1] * 5


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=lambda dtype: dtype.name)
def test_a_handle_holds_any_dtype_from_any_strides(dtype):
    x = proa.arange(24).reshape(2, 3, 4).to(dtype).permute(2, 0, 1)[1:]
    handle = backend_like("embedded").create_handle(x.shape, dtype)
    assert not handle.download().any()
    expected = x.clone()
    handle.upload(x)
    x.zero_()  # the upload may not have happened yet
    assert proa.equal(handle.reshaped((18,)).download(), expected.reshape(18))
    with pytest.raises(proa.ShapeError, match="must have shape"):
        handle.upload(x[1:])


def test_memory_that_runs_out_is_an_error_and_is_freed_again():
    backend = new_backend()
    backend.device.pool.capacity = 1 << 20
    with pytest.raises(proa.OutOfMemoryError, match="its limit for one is"):
        backend.create_handle((1 << 50,), proa.float32)
    held = backend.create_handle((3 << 18,), proa.uint8)
    with pytest.raises(proa.OutOfMemoryError, match="524,288 bytes are needed, and 786,432 of"):
        backend.create_handle((1 << 19,), proa.uint8)
    del held
    assert backend.create_handle((1 << 19,), proa.uint8).download().sum() == 0


@pytest.mark.parametrize("call", ["Buffer", "enqueue_copy", "enqueue_nd_range_kernel"])
def test_a_driver_that_runs_out_of_memory_gets_the_unused_buffers_back(call, monkeypatch):
    backend = new_backend()
    net, pool = check(backend, ops.neg, normal(5)), backend.device.pool
    original, limit = getattr(cl, call), 1 << 20

    def within_limit(*args, **kwargs):
        if pool.reserved > limit:
            raise driver_error(cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE)
        return original(*args, **kwargs)

    pool.release_unused()
    backend.create_handle((2 * limit,), proa.uint8)
    monkeypatch.setattr(cl, call, within_limit)
    assert net.execute([proa.ones(5)])[0].tolist() == [-1] * 5
    pool.release_unused()
    limit = -1
    with pytest.raises(proa.OutOfMemoryError, match="is out of memory"):
        net.execute([proa.ones(5)])


def test_a_kernel_that_the_driver_gives_up_is_an_error(backend, monkeypatch):
    net = check(backend, centered, normal(300))
    failed = cl.UserEvent(backend.device.context)
    failed.set_status(-9999)
    events, enqueue = [failed], cl.enqueue_nd_range_kernel
    monkeypatch.setattr(
        cl, "enqueue_nd_range_kernel", lambda *x: events.pop() if events else enqueue(*x)
    )
    with pytest.raises(RuntimeError, match=r"gave up a kernel .* status -9999"):
        net.execute([proa.ones(300)])
    assert not net.execute([proa.ones(300)])[0].any()


def test_a_large_buffer_is_cleared_in_pieces(backend, monkeypatch):
    monkeypatch.setattr(_device, "_LONGEST_FILL", 16)
    assert not backend.to_device(proa.ones(11)).clear().download().any()


def test_values_that_are_not_alive_together_share_memory_and_so_do_networks():
    def chain(x):
        for _ in range(20):
            x = ops.neg(ops.permute(x, (1, 0)))
            x = ops.add(x, ops.permute(x, (1, 0)))
        return x

    backend, x = new_backend(), normal(64, 64)
    nets = [check(backend, chain, x) for _ in range(3)]
    assert backend.device.pool.in_use <= 3 * x.nbytes
    reserved = backend.device.pool.reserved
    for net in nets * 2:
        net.execute([tensor(x)])
    assert backend.device.pool.reserved == reserved


def test_results_have_memory_of_their_own_and_updates_see_the_old_values(backend):
    def swap(program, a, b):
        program.write_backs.update({a: b, b: (negated := ops.neg(a))})
        return [a, negated, negated, constant(program, np.float32([7, 8]))]

    net = load_as_written(build(swap, a=(2,), b=(2,)), [backend], home=backend)
    a, b = backend.to_device(proa.tensor([1.0, 2.0])), backend.to_device(proa.tensor([3.0, 4.0]))
    first = net._execute_on_device([a, b])
    for handle in net._execute_on_device([a, b]):
        handle.upload([0, 0])
    assert [x.download().tolist() for x in first] == [[1, 2], [-1, -2], [-1, -2], [7, 8]]
    assert [x.download().tolist() for x in (a, b)] == [[-1, -2], [-3, -4]]
    assert net._execute_on_device([a, b])[3].download().tolist() == [7, 8]


def test_after_a_fault_no_input_has_changed(backend):
    def divide(program, x, divisor):
        program.write_backs[x] = ops.floor_divide(x, divisor)
        return []

    types = dict.fromkeys(("x", "divisor"), ((2,), dtypes.int32))
    net = load_as_written(build(divide, **types), [backend], home=backend)
    x = backend.to_device(proa.tensor([8, 6], dtype=proa.int32))
    with pytest.raises(ZeroDivisionError, match=r"floor_divide: .*\n  at model.py:7"):
        net._execute_on_device([x, proa.tensor([2, 0], dtype=proa.int32)])
    assert x.download().tolist() == [8, 6]
    net._execute_on_device([x, proa.tensor([2, 3], dtype=proa.int32)])
    assert x.download().tolist() == [4, 2]


def centered(x):
    return ops.sub(x, ops.amax(x))


def test_threads_share_networks(backend):
    nets = [check(backend, centered, normal(300)) for _ in range(2)]

    def is_right(seed):
        x = normal(300, seed=seed)
        return (nets[seed % 2].execute([tensor(x)])[0].numpy() == x - x.max()).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(200)))


def test_a_profile_has_the_devices_own_times(backend, monkeypatch):
    net = check(backend, centered, normal(300))
    events, enqueue = [], cl.enqueue_nd_range_kernel
    monkeypatch.setattr(
        cl, "enqueue_nd_range_kernel", lambda *x: events.append(enqueue(*x)) or events[-1]
    )
    with proa.profiler.profile() as profile:
        net.execute([proa.ones(300)])
    (event,) = [event for event in profile.events() if event.backend == "opencl"]
    assert "amax" in event.name and event.start > 0
    assert event.duration == (events[-1].profile.end - events[0].profile.start) / 1000


def test_a_workload_by_hand_reads_constants_and_follows_its_handles(backend):
    x, y = (backend.create_handle((2,), proa.float32) for _ in range(2))
    inputs = [x, runtime.ConstTensorHandle([10.0, 20.0])]
    data = runtime.QueueDescriptorWithParameters(inputs, [y], runtime.AddDescriptor())
    workload = backend.create_workload(data)
    assert isinstance(workload, ClFusedWorkload)
    for values in ([1, 2], [3, 4]):
        x.allocate().upload(values)  # in other memory, as after a network's update
        workload.execute()
        assert y.download().tolist() == [values[0] + 10, values[1] + 20]


def test_bad_handles_and_ops_by_hand_are_refused(backend):
    def make(backend, input, output, parameters=None):
        parameters = parameters or runtime.NegDescriptor()
        backend.create_workload(
            runtime.QueueDescriptorWithParameters([input], [output], parameters)
        )

    x, other = backend.create_handle((2,), proa.float32), backend_like("mobile")
    for stranger in (runtime.get_backend("cpu"), other):
        with pytest.raises(TypeError, match="neg: opencl cannot reach the memory"):
            make(backend, stranger.create_handle((2,), proa.float32), x)
    with pytest.raises(ValueError, match="neg: output 0 needs contiguous memory of its own"):
        make(backend, x, x.reshaped((2,)))
    with pytest.raises(NotImplementedError, match=r"neg is not on opencl: .* has no float64"):
        make(other, *[other.create_handle((2,), proa.float64) for _ in range(2)])


def losses_of(backends):
    proa.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Dropout(0.1), nn.Linear(16, 1))
    optimizer = proa.optim.Adam(model.parameters(), 0.02)
    x = proa.randn(40, 3)

    def step(x):
        optimizer.zero_grad()
        loss = (model(x) - x.sum(1, keepdim=True)).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    step = proa.compile(step, backends=backends, fullgraph=True) if backends else step
    return [step(x).item() for _ in range(30)]


@pytest.mark.parametrize("kind", ["mobile", pytest.param("cpu", marks=pytest.mark.slow)])
def test_training_follows_eager_mode(kind):
    # Adam counts its steps in float64, so without that a few single numbers need the host.
    backends = [backend_like(kind), *["cpu"] * (kind == "mobile")]
    expected = losses_of(None)
    assert expected[-1] < expected[0] / 4
    with proa.profiler.profile() as profile:
        np.testing.assert_allclose(losses_of(backends), expected, 1e-4)
    on_host = " ".join(event.name for event in profile.events() if event.backend == "cpu")
    assert not any(op in on_host for op in ("linear", "matmul", "tanh", "descend", "random"))
