import numpy as np
import pytest

import proa
from proa.ir import ops
from tests.runtime.programs import build, on_cpu


def increment(program, x):
    program.write_backs[x] = ops.add(x, 1)
    return x


def test_outputs_see_the_old_value_and_the_version_moves():
    x = proa.from_numpy(np.float32([1.0, 2.0]))
    version = x._version
    (old,) = on_cpu(increment, x=(2,)).execute([x])
    assert (old.numpy().tolist(), x.numpy().tolist()) == ([1, 2], [2, 3]) and x._version > version


def test_a_strided_target():
    matrix = np.zeros((2, 3), np.float32)
    on_cpu(increment, x=(2,)).run({"x": matrix[:, 1]})
    assert matrix.tolist() == [[0, 1, 0], [0, 1, 0]]


def test_a_swap():
    def swap(program, a, b):
        program.write_backs.update({a: b, b: a})
        return ()

    a, b = proa.from_numpy(np.float32([1.0])), proa.from_numpy(np.float32([2.0]))
    assert on_cpu(swap, a=(1,), b=(1,)).execute([a, b]) == []
    assert (a.item(), b.item()) == (2, 1)


def test_overlapping_inputs_are_read_before_any_write():
    def shift(program, low, high):
        program.write_backs[high] = low
        return ops.neg(low)

    net, memory = on_cpu(shift, low=(4,), high=(4,)), np.arange(5, dtype=np.float32)
    (result,) = net.run({"low": memory[:4], "high": memory[1:]}).values()
    assert result.numpy().tolist() == [0, -1, -2, -3] and memory.tolist() == [0, 0, 1, 2, 3]


def test_nothing_is_written_after_an_error():
    def function(program, x, index):
        return ops.gather(increment(program, x), 0, index)

    net, x = (
        on_cpu(function, x=(2,), index=((1,), proa.int64)),
        proa.from_numpy(np.float32([1.0, 2.0])),
    )
    version = x._version
    with pytest.raises(IndexError, match="gather: "):
        net.execute([x, proa.from_numpy(np.int64([2]))])
    assert x.numpy().tolist() == [1, 2] and x._version == version


@pytest.mark.parametrize("data", [[1.0, 2.0], np.float32([1, 2])[::-1], np.zeros(2, ">f4")])
def test_a_write_to_a_copy_of_the_feed_is_refused(data):
    with pytest.raises(ValueError, match="input 'x' is written to"):
        on_cpu(increment, x=(2,)).run({"x": data})


def test_a_target_whose_elements_share_memory_is_refused():
    x = proa.from_numpy(np.float32([1.0]))
    with pytest.raises(ValueError, match=r"input 'x' is written to.*share"):
        on_cpu(increment, x=(2,)).execute([x.expand(2)])
    assert x.item() == 1


def updating(program, x, y):
    program.write_backs[x] = ops.add(ops.mul(x, 2), y)
    return ()


def on_jit(function, size):
    return proa.runtime.load(build(function, x=(size,), y=(size,)))


@pytest.mark.parametrize(("size", "is_in_place"), [(4096, True), (4099, False)])
def test_a_generated_loop_updates_its_input_in_place(size, is_in_place):
    net, x = on_jit(updating, size), np.arange(size, dtype=np.float32)
    net.run({"x": x, "y": np.ones_like(x)})
    assert np.array_equal(x, 2 * np.arange(size) + 1)
    assert (net.arena_bytes == 0) == is_in_place


@pytest.mark.parametrize("x", [slice(1, 4097), slice(0, 4096), slice(0, 8192, 2)])
def test_an_update_in_place_of_an_entangled_or_strided_input(x):
    memory = np.arange(8192, dtype=np.float32)
    expected = memory.copy()
    expected[x] = memory[x] * 2 + memory[:4096]
    on_jit(updating, 4096).run({"x": memory[x], "y": memory[:4096]})
    assert np.array_equal(memory, expected)


def transposed(x):
    return ops.reshape(ops.permute(ops.reshape(x, (64, 64)), (1, 0)), (4096,))


@pytest.mark.parametrize("read", [ops.neg, transposed, lambda x: x])
def test_other_readers_of_an_updated_input_see_the_old_value(read):
    def function(program, x, y):
        updating(program, x, y)
        program.write_backs[y] = ops.add(read(x), program.write_backs[x])
        return ()

    old = np.arange(4096, dtype=np.float32)
    x, y, reference = old.copy(), np.ones_like(old), on_cpu(function, x=(4096,), y=(4096,))
    expected = {"x": x.copy(), "y": y.copy()}
    reference.run(expected)
    on_jit(function, 4096).run({"x": x, "y": y})
    assert np.array_equal(x, expected["x"]) and np.array_equal(y, expected["y"])
