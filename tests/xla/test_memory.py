"""Buffers on the device, and the process around them."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

import proa
from proa import runtime
from proa.backends.xla import _jaxlib
from proa.ir import ops
from proa.rules import dtypes
from proa.runtime._network import load_as_written
from tests.runtime.programs import build
from tests.xla.harness import backend, draw


def on_device(function, **types):
    return load_as_written(build(function, **types), [backend()], backend())._execute_on_device


def uploaded(*values):
    return [backend().to_device(proa.tensor(value)) for value in values]


def address(handle):
    return handle.memory.unsafe_buffer_pointer()


def step(program, weight, index):
    program.write_backs[weight] = ops.mul(weight, 2)
    return [ops.gather(weight, 0, index), weight, program.write_backs[weight]]


def test_an_update_reuses_its_buffer_unless_there_is_a_fault():
    run = on_device(step, weight=(3,), index=((1,), proa.int64))
    weight, good, bad = uploaded([1.0, 2.0, 3.0], [2], [3])
    before, kept = address(weight), weight.download()
    first = run([weight, good])
    run([weight, good])
    with pytest.raises(IndexError, match="index 3 is out of range"):
        run([weight, bad])
    assert address(weight) == before and before not in map(address, first)
    assert [x.download().tolist() for x in first] == [[3], [1, 2, 3], [2, 4, 6]]
    assert (weight.download().tolist(), kept.tolist()) == ([4, 8, 12], [1, 2, 3])


def test_a_fault_undoes_updates_from_before_and_after_it():
    def function(program, a, b, c, index):
        early = ops.add(ops.gather(a, 0, ops.floor_divide(index, 9)), 1)
        late = ops.gather(early, 0, index)
        program.write_backs.update({a: early, b: late, c: late})
        return []

    run = on_device(function, a=(1,), b=(1,), c=(1,), index=((1,), proa.int64))
    *state, good, bad = uploaded([1.0], [5.0], [7.0], [0], [1])
    with pytest.raises(IndexError):
        run([*state, bad])
    assert [x.download().item() for x in state] == [1, 5, 7]
    run([*state, good])
    assert [x.download().item() for x in state] == [2, 2, 2]


def test_inputs_may_be_swapped_and_a_reshaped_handle_outlives_an_update():
    def swap(program, a, b):
        program.write_backs.update({a: b, b: a})
        return []

    a, b = uploaded([1.0, 2.0], [3.0, 4.0])
    column = a.reshaped((2, 1))
    on_device(swap, a=(2,), b=(2,))([a, b])
    backend().synchronize()
    assert [x.download().tolist() for x in (a, b, column)] == [[3, 4], [1, 2], [[1], [2]]]


@pytest.mark.parametrize("size", [16, 1 << 20])
def test_no_copy_shares_memory_with_the_host(size):
    tensor = proa.ones(size)
    handle = backend().to_device(tensor)
    tensor.zero_()
    handle.download().zero_()
    assert handle.download().min() == 1


@pytest.mark.parametrize("dtype", dtypes.ALL)
def test_tensors_of_any_strides_come_back_as_they_went(dtype):
    whole = (proa.from_numpy(draw(4, 6)) * 9).to(dtype)
    for tensor in (whole, whole.T[::2], whole[1, 2], whole[:0], whole[:1].expand(3, 6)):
        back = backend().to_device(tensor).download()
        assert back.dtype is dtype and proa.equal(back, tensor)


def test_threads_share_a_network():
    run = on_device(step, weight=(3,), index=((1,), proa.int64))

    def work(start):
        weight, index = uploaded([float(start)] * 3, [0])
        return [run([weight, index])[0] for _ in range(10)][-1].download().item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [512 * start for start in range(8)]


def test_running_out_of_memory_leaves_the_inputs_whole():
    def function(program, weight):
        program.write_backs[weight] = ops.neg(weight)
        return ops.expand(weight, (1 << 48, 1))

    (weight,) = uploaded([1.0])
    with pytest.raises(proa.OutOfMemoryError, match="xla: the device has no room"):
        on_device(function, weight=(1,))([weight])
    assert weight.download().tolist() == [1]


def test_a_size_that_the_compiler_may_refuse_is_a_lack_of_memory_too():
    with pytest.raises(proa.OutOfMemoryError):
        on_device(lambda _, x: ops.expand(x, (1 << 58, 1)), x=(1,))(uploaded([1.0]))


def test_a_launch_that_fails_after_taking_an_input_says_so_later(monkeypatch):
    def function(program, weight):
        program.write_backs[weight] = ops.neg(weight)
        return ops.expand(weight, (1 << 48, 1))

    monkeypatch.setattr(backend().device, "has_room", lambda _: True)
    run, (weight,) = on_device(function, weight=(1,)), uploaded([1.0])
    with pytest.raises(proa.OutOfMemoryError, match="too little memory to run a program"):
        run([weight])
    for use in (weight.download, lambda: run([weight])):
        with pytest.raises(RuntimeError, match="was lost when the device failed"):
            use()


def test_a_failed_compile_is_an_error():
    with pytest.raises(RuntimeError, match="xla: failed to compile a program"):
        _jaxlib.Executable(backend().device, "module { no such op }")


def test_jax_keeps_its_settings_and_they_change_nothing():
    matrix = proa.tensor([[4, 1e-12], [1e-12, 9]], dtype=proa.float64)
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"), jax.disable_jit():
        factor = proa.compile(proa.linalg.cholesky, backends=("xla",))(matrix)
    np.testing.assert_allclose(factor.numpy(), np.linalg.cholesky(matrix.numpy()), rtol=1e-15)
    assert jax.numpy.ones(1, float).dtype == np.float32


def printed_by(script, **environment):
    command = [sys.executable, "-W", "ignore", "-c", textwrap.dedent(script)]
    options = {"env": os.environ | environment, "text": True, "timeout": 100}
    return subprocess.check_output(command, **options)


@pytest.mark.parametrize(
    "damage, remedy",
    [
        ("import sys; sys.modules['jax'] = None", "pip install jax"),
        ("import jax, jaxlib; jaxlib.version.__version__ = '0.11.2'", "pip install --upgrade jax"),
    ],
)
def test_without_a_usable_jax_the_error_says_how_to_install_one(damage, remedy):
    script = f"""
        {damage}
        from proa import runtime
        try:
            runtime.get_backend("xla")
        except runtime.UnavailableError as error:
            print(error)
    """
    assert printed_by(script).strip().endswith(f"try: {remedy}")


@pytest.mark.slow
def test_a_forked_child_gets_an_error_and_not_a_hang():
    script = """
        import os, jax, proa
        from proa import runtime

        def in_child(*actions):
            if os.fork():
                return os.wait()
            for action in actions:
                try:
                    action()
                except RuntimeError as error:
                    print(error, flush=True)
            os._exit(0)

        jax.numpy.ones(1)
        in_child(lambda: runtime.get_backend("xla"))
        double = proa.compile(proa.exp, backends=("xla",))
        double(proa.ones(2))
        xla = runtime.get_backend("xla")
        handle = xla.to_device(proa.ones(2))
        in_child(lambda: double(proa.ones(2)), handle.download, xla.synchronize)
        print(handle.download().tolist())
    """
    *errors, last = printed_by(script).splitlines()
    assert len(errors) == 4 and all("was forked" in error for error in errors)
    assert last == "[1.0, 1.0]"


@pytest.mark.slow
def test_another_device_is_chosen_by_its_number():
    script = """
        import proa
        from proa import runtime
        handle = runtime.get_backend("xla:1").to_device(proa.ones(2)).reshaped((1, 2))
        print(handle.backend.name, handle.memory.device.id, handle.download().tolist())
    """
    assert (
        printed_by(script, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="2") == "xla:1 1 [[1.0, 1.0]]\n"
    )


def test_a_device_that_does_not_exist_is_refused():
    with pytest.raises(ValueError, match="there is no backend 'xla:99'"):
        runtime.get_backend("xla:99")
