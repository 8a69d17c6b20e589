"""A process without mpiexec is a world of one. Bad arguments need no more than that."""

import io

import pytest

import proa
import proa.distributed as dist
from proa import nn
from proa.distributed import ReduceOp, _job
from proa.nn.parallel import DistributedDataParallel
from proa.utils.data import DistributedSampler
from tests.distributed.models import fit, mlp, trainer, wrapped_and_alone


@pytest.fixture
def world():
    dist.init_process_group("gloo")
    yield
    dist.destroy_process_group()


def test_nothing_works_before_the_group_is_made():
    assert dist.is_available() and not dist.is_initialized() and dist.group.WORLD is None
    for call in dist.get_rank, dist.barrier, lambda: DistributedSampler([1]):
        with pytest.raises(ValueError, match="call init_process_group first"):
            call()


def test_a_compiled_function_notices_the_group():
    size = proa.compile(lambda x: x * (dist.get_world_size() if dist.is_initialized() else 0))
    before = size(proa.ones(()))
    dist.init_process_group()
    after = size(proa.ones(()))
    dist.destroy_process_group()
    assert (before, after) == (0, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"backend": "pigeon"}, "'pigeon' is none of"),
        ({"world_size": 2, "rank": 0}, "world_size is 2, but .* rank 0 of 1; start .*mpiexec"),
        ({"init_method": "localhost"}, "is no env://"),
        ({"timeout": 5}, "must be a timedelta"),
        ({"store": object()}, "store is not supported"),
    ],
)
def test_what_cannot_be_honoured_is_refused(arguments, message):
    with pytest.raises(Exception, match=message):
        dist.init_process_group(**arguments)
    assert not dist.is_initialized()


def test_torchrun_is_refused(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    _job.world.cache_clear()
    with pytest.raises(RuntimeError, match=r"torchrun .*mpiexec"):
        dist.init_process_group()


def test_a_world_of_one_trains_as_a_plain_process(world):
    assert (dist.get_rank(), dist.get_world_size(), dist.get_backend()) == (0, 1, "mpi")
    model, alone = wrapped_and_alone(mlp(2, 3, 1))
    batch = proa.randn(4, 2)
    loss = trainer(model, fit)(batch).detach()
    dist.all_reduce(loss, ReduceOp.AVG)
    dist.all_gather(found := [proa.empty(1)], loss)
    assert found[0] == trainer(alone, fit)(batch)
    assert all(map(proa.equal, model.parameters(), alone.parameters()))


X = proa.ones(2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (dist.init_process_group, "already initialized"),
        (lambda: dist.all_reduce(1.0), "all_reduce: expected a Tensor, not float"),
        (lambda: dist.all_reduce(X, "sum"), "op must be a ReduceOp"),
        (lambda: dist.all_reduce(X, ReduceOp.BOR), "BOR does not take a .*float32"),
        (lambda: dist.all_reduce(X.long(), ReduceOp.AVG), "AVG does not take a .*int64"),
        (lambda: dist.all_reduce(X, group=[0]), "group must be a ProcessGroup"),
        (lambda: dist.all_reduce(X.expand(2, 2)), "share one place"),
        (lambda: dist.broadcast(X, 1), r"src is 1, but the group has the ranks \[0\]"),
        (lambda: dist.all_gather([X, X], X), "tensor_list must have 1 items, not 2"),
        (lambda: dist.all_gather([X.double()], X), "must have the dtype"),
        (lambda: dist.all_gather_into_tensor(proa.ones(3), X), r"shape \(1, 2\) or \(2,\)"),
        (lambda: dist.gather(X), "gather_list must be a list"),
        (lambda: dist.new_group([0, 0]), "distinct numbers below 1"),
        (lambda: DistributedDataParallel(nn.Tanh()), "no parameter that requires grad"),
        (lambda: DistributedDataParallel(mlp(1, 1), [0, 1]), "one device"),
    ],
)
def test_bad_arguments(world, call, message):
    with pytest.raises(Exception, match=message):
        call()


def test_a_wrapped_model_is_exported_but_a_collective_is_not(world):
    class Summed(nn.Linear):
        def forward(self, x):
            dist.all_reduce(y := super().forward(x))
            return y

    proa.jit.save(model := DistributedDataParallel(mlp(2, 1)), file := io.BytesIO(), [X])
    assert proa.allclose(proa.jit.load(io.BytesIO(file.getvalue()))(X), model(X))
    with pytest.raises(Exception, match="cannot be saved, exported"):
        proa.onnx.export(Summed(2, 1), (X,), io.BytesIO())
