"""Memory shared with NumPy and PyTorch."""

import gc
import weakref

import numpy as np
import pytest
import torch

import proa
from proa.rules import dtypes

VIEWS = {
    "whole": lambda x: x,
    "strided": lambda x: x[1:, ::2],
    "transposed": lambda x: x.T,
    "0-d": lambda x: x[1, 2, ...],
}
NAMES = [dtype.name for dtype in dtypes.ALL]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("view", VIEWS)
def test_pytorch_both_ways_without_a_copy(name, view):
    source = VIEWS[view](torch.arange(12).reshape(3, 4).to(getattr(torch, name)))
    tensor = proa.from_dlpack(source)
    assert (tensor.dtype.name, tensor.tolist()) == (name, source.tolist())
    back = torch.from_dlpack(tensor)
    assert (back.dtype, back.stride()) == (source.dtype, source.stride())
    assert back.data_ptr() == tensor.data_ptr() == source.data_ptr()


@pytest.mark.parametrize("name", sorted(set(NAMES) - {"bfloat16"}))
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(
    "take, give",
    [(proa.from_numpy, proa.Tensor.numpy), (proa.from_dlpack, np.from_dlpack)],
    ids=["numpy", "dlpack"],
)
def test_numpy_both_ways_without_a_copy(name, view, take, give):
    source = VIEWS[view](np.arange(12).reshape(3, 4).astype(name))
    tensor = take(source)
    assert (tensor.dtype.name, tensor.tolist()) == (name, source.tolist())
    back = give(tensor)
    assert (back.dtype, back.strides) == (source.dtype, source.strides)
    assert back.ctypes.data == tensor.data_ptr() == source.ctypes.data


def test_empty_arrays_keep_their_shape():
    tensor = proa.from_dlpack(torch.empty(0, 3))
    assert torch.from_dlpack(tensor).shape == tensor.numpy().shape == (0, 3)


@pytest.mark.parametrize("give", [proa.Tensor.numpy, np.from_dlpack, torch.from_dlpack])
def test_memory_lives_as_long_as_its_last_user(give):
    source = np.arange(1000.0)
    alive = weakref.ref(source)
    tensor = proa.from_numpy(source)[1:]
    user = give(tensor)
    tensor.data = proa.zeros(1)
    del source, tensor
    gc.collect()
    assert alive() is not None
    assert user[-1] == 999
    del user
    assert alive() is None


def test_a_read_only_array_is_never_written():
    source = np.zeros(3)
    source.flags.writeable = False
    for take in (proa.from_numpy, proa.from_dlpack):
        assert take(source).add_(1).tolist() == [1, 1, 1]
    assert not source.any()


def test_a_borrowed_seed_does_not_become_a_gradient():
    x, source = proa.zeros(3, requires_grad=True), np.ones(3, np.float32)
    for _ in range(2):
        x.reshape(1, 3).backward(proa.from_numpy(source[None]))
    assert (x.grad.tolist(), source.tolist()) == ([2, 2, 2], [1, 1, 1])


def test_a_capsule_is_used_once():
    capsule = proa.ones(2).__dlpack__()
    assert proa.from_dlpack(capsule).tolist() == [1, 1]
    with pytest.raises(TypeError, match="unused DLPack capsule"):
        proa.from_dlpack(capsule)


@pytest.mark.parametrize(
    "call, error, cause",
    [
        (lambda: proa.ones(2, requires_grad=True).numpy(), RuntimeError, "requires grad"),
        (lambda: proa.ones(2, requires_grad=True).__dlpack__(), BufferError, "requires grad"),
        (lambda: proa.ones(2, dtype=proa.bfloat16).numpy(), proa.DTypeError, "no bfloat16"),
        (lambda: proa.from_numpy(np.ones(2, complex)), proa.DTypeError, "complex128"),
        (lambda: proa.from_dlpack(np.ones(2, np.uint32)), proa.DTypeError, "not supported"),
        (lambda: proa.from_numpy([1.0]), TypeError, "expected a NumPy array"),
        (lambda: proa.from_dlpack([1.0]), TypeError, "DLPack capsule"),
    ],
)
def test_what_cannot_be_shared_is_refused(call, error, cause):
    with pytest.raises(error, match=cause):
        call()
