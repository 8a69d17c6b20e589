"""The collectives against NumPy, on three ranks: with two, every order of a sum is the same."""

import functools
import os
from datetime import timedelta
from unittest import mock

import numpy as np
import pytest

import proa
import proa.distributed as dist
from proa.distributed import ReduceOp, _transfers
from proa.utils.data import DataLoader, Dataset, DistributedSampler

pytestmark = pytest.mark.ranks(3)

FLOATS = [proa.float16, proa.bfloat16, proa.float32, proa.float64]
DTYPES = [proa.bool, proa.uint8, proa.int8, proa.int16, proa.int32, proa.int64, *FLOATS]
COMBINE = {
    ReduceOp.SUM: np.add,
    ReduceOp.PRODUCT: np.multiply,
    ReduceOp.MIN: np.minimum,
    ReduceOp.MAX: np.maximum,
}
BITWISE = {
    ReduceOp.BAND: np.bitwise_and,
    ReduceOp.BOR: np.bitwise_or,
    ReduceOp.BXOR: np.bitwise_xor,
}


def drawn(shape, dtype=proa.float32):
    """Every rank's tensor."""
    numbers = np.random.default_rng(0).normal(0, 3, (3, *shape))
    whole = proa.from_numpy(numbers if dtype in FLOATS else numbers.astype(np.int64)).to(dtype)
    return [part.clone() for part in whole]


def array(tensor):
    return (tensor.float() if tensor.dtype in FLOATS[:2] else tensor).numpy()


def check_transfers(shape, dtype):
    rank, parts = dist.get_rank(), drawn(shape, dtype)
    for op, combine in (COMBINE | ({} if dtype in FLOATS else BITWISE)).items():
        dist.all_reduce(own := parts[rank].clone(), op)
        expected = proa.tensor(functools.reduce(combine, map(array, parts))).to(dtype)
        assert proa.equal(own, expected), (shape, dtype, op)
    dist.broadcast(own := parts[rank].clone(), src=1)
    assert proa.equal(own, parts[1])
    dist.all_gather(found := [proa.empty_like(own) for _ in parts], parts[rank])
    assert all(map(proa.equal, found, parts))


def test_every_dtype_is_combined_in_the_order_of_the_ranks():
    for dtype in DTYPES:
        check_transfers((5, 7), dtype)


def test_tensors_of_any_size():
    for shape in (), (0, 2), (40_001,):
        check_transfers(shape, proa.float32)
    with mock.patch.multiple(_transfers, _SMALL_BYTES=0, _REDUCED_AT_ONCE=64, _SENT_AT_ONCE=64):
        for dtype in proa.int8, proa.bfloat16, proa.float64:
            check_transfers((101,), dtype)


def test_means_and_nan():
    rank = dist.get_rank()
    dist.all_reduce(large := proa.tensor(60000.0).half(), ReduceOp.AVG)
    dist.all_reduce(mean := proa.tensor(float(rank)), ReduceOp.AVG)
    dist.all_reduce(most := proa.eye(3)[rank].sub(0.5).neg().log(), ReduceOp.MAX)
    assert (large.item(), mean.item()) == (60000, 1) and most.isnan().all()


def test_views_are_written_in_place_and_their_versions_bumped():
    rank, parts = dist.get_rank(), drawn((4, 6))
    own = parts[rank].clone()
    dist.all_reduce(own.T[::2])
    assert proa.equal(own[:, ::2], sum(parts)[:, ::2])
    assert proa.equal(own[:, 1::2], parts[rank][:, 1::2])
    saved = proa.ones(2, requires_grad=True).exp()
    dist.all_reduce(saved)
    with pytest.raises(RuntimeError, match="modified in place"):
        saved.sum().backward()


def test_the_collectives_with_a_root_or_one_big_tensor():
    rank, parts = dist.get_rank(), drawn((6, 2))
    dist.reduce(own := parts[rank].clone(), dst=2)
    assert proa.equal(own, sum(parts) if rank == 2 else parts[rank])
    found = [proa.empty(6, 2) for _ in parts] if rank == 1 else None
    dist.gather(parts[rank], found, dst=1)
    assert rank != 1 or all(map(proa.equal, found, parts))
    dist.scatter(own, parts if rank == 0 else None)
    assert proa.equal(own, parts[rank])
    for expected in proa.cat(parts), proa.stack(parts):
        dist.all_gather_into_tensor(whole := proa.empty_like(expected), parts[rank])
        assert proa.equal(whole, expected)
    dist.reduce_scatter_tensor(share := proa.empty(2, 2), parts[rank])
    assert proa.equal(share, sum(parts).chunk(3)[rank])


def test_objects():
    rank = dist.get_rank()
    dist.all_gather_object(found := [None] * 3, "x" * 300 * rank)
    assert found == ["", "x" * 300, "x" * 600]
    dist.broadcast_object_list(items := [{"rank": rank}, proa.full((2,), rank)], src=2)
    assert items[0] == {"rank": 2} and items[1].tolist() == [2, 2]
    dist.gather_object(rank, found := [None] * 3 if rank == 0 else None)
    assert found == ([0, 1, 2] if rank == 0 else None)


def test_work_may_be_awaited_in_any_order():
    rank = dist.get_rank()
    tensors = [proa.full((size,), rank + 1.0) for size in (50_000, 2, 3)]
    works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
    assert all(work.wait() and work.is_completed() for work in works[rank:] + works[:rank])
    assert all((tensor == 6).all() for tensor in tensors)


def test_a_barrier_waits_for_the_last_rank_and_can_time_out():
    side = dist.new_group()
    if dist.get_rank():
        dist.barrier(side)
        dist.barrier()
        return
    work = dist.barrier(async_op=True)
    with pytest.raises(RuntimeError, match=r"barrier: timed out after waiting 0\.03 s"):
        work.wait(timedelta(seconds=0.03))
    dist.barrier(side)
    work.wait()


def test_groups_of_some_ranks():
    rank, pair, single = dist.get_rank(), dist.new_group([2, 0]), dist.new_group([1])
    assert (dist.get_rank(pair), dist.get_world_size(pair)) == [(0, 2), (-1, -1), (1, 2)][rank]
    own = proa.tensor(rank + 1)
    dist.all_reduce(own, group=single if rank == 1 else pair)
    assert own.item() == [4, 2, 4][rank]
    if rank == 1:
        with pytest.warns(UserWarning, match="not in the group"):
            dist.broadcast(own, 2, pair)
        return
    dist.broadcast(own := proa.tensor(rank), src=2, group=pair)
    assert own.item() == 2 and dist.get_process_group_ranks(pair) == [0, 2]
    dist.destroy_process_group(pair)
    with pytest.raises(RuntimeError, match="destroyed"):
        dist.barrier(pair)


def test_a_mismatch_is_an_error_on_every_rank():
    x = proa.ones(2, 3)
    for odd_call, message in [
        (lambda: dist.all_reduce(x.T), r"all_reduce \(SUM\) of float32\[3, 2\]"),
        (lambda: dist.all_reduce(x.int()), r"all_reduce \(SUM\) of int32"),
        (lambda: dist.all_reduce(x, ReduceOp.MAX), r"all_reduce \(MAX\)"),
        (lambda: dist.broadcast(x, 0), "broadcast from rank 0"),
        (dist.barrier, "barrier"),
    ]:
        with pytest.raises(RuntimeError, match=rf"ranks 0, 2: all_reduce .*\n  rank 1: {message}"):
            odd_call() if dist.get_rank() == 1 else dist.all_reduce(x)
    assert (x == 1).all()


def test_lazy_tensors():
    with proa.lazy.enabled():
        own = proa.arange(3.0) * dist.get_rank()
        earlier = own + 1
        dist.all_reduce(own)
        later = own + 1
    assert later.tolist() == [1, 4, 7]
    assert earlier.tolist() == [1 + i * dist.get_rank() for i in range(3)]


class Forked(Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        with pytest.raises(RuntimeError, match="forked"):
            dist.barrier()
        return index, dist.get_rank()


def test_a_sampler_and_workers_give_each_rank_its_share():
    rank, sampler = dist.get_rank(), DistributedSampler(Forked(), shuffle=False)
    loader = DataLoader(Forked(), 2, sampler=sampler, num_workers=1, multiprocessing_context="fork")
    ((indices, ranks),) = loader
    assert indices.tolist() == [rank, rank + 3] and ranks.tolist() == [rank, rank]
    assert [os.environ[name] for name in ("LOCAL_RANK", "WORLD_SIZE")] == [str(rank), "3"]


def test_the_group_can_be_made_again():
    dist.destroy_process_group()
    assert not dist.is_initialized()
    dist.init_process_group("nccl", "env://", timedelta(seconds=120), 3, int(os.environ["RANK"]))
    dist.all_reduce(count := proa.tensor(1))
    assert count.item() == 3
