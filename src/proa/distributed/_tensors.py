"""The collectives on tensors. They write their results in place, unseen by autograd.

With `async_op`, each returns a `Work`, and its tensors must be left alone until that is complete.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import DTypeError, ShapeError
from proa._frames import warn
from proa.distributed._channel import Work
from proa.distributed._collective import Collective, Deliver, squeezed
from proa.distributed._groups import Group, ProcessGroup, resolved
from proa.distributed._transfers import BITWISE, ReduceOp, broadcast_from, gathered, reduced
from proa.functions import stack
from proa.rules.dtypes import DType, uint8


def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False
) -> Work | None:
    """Replaces `tensor` by the combination of all ranks' tensors, bit-equal on each."""
    if not (members := joined("all_reduce", group, tensor)):
        return None
    return _run(reduction("all_reduce", members, op, tensor), tensor, tensor.copy_, async_op)


def reduce(
    tensor: Tensor,
    dst: int,
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """As `all_reduce`, but only the rank `dst` has its tensor replaced."""
    if not (members := joined("reduce", group, tensor)):
        return None
    is_root = position_of("reduce", "dst", dst, members) == members.rank()
    collective = reduction(f"reduce to rank {dst}", members, op, tensor)
    return _run(collective, tensor, tensor.copy_ if is_root else None, async_op)


def reduce_scatter_tensor(
    output: Tensor,
    input: Tensor,
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Combines the ranks' inputs, and gives each its share along the first axis."""
    caller = "reduce_scatter_tensor"
    if not (members := joined(caller, group, output, input)):
        return None
    _check_whole(caller, "input", input, output, members.size())
    shape, rank = (members.size(), *output.shape), members.rank()
    collective = reduction(caller, members, op, input)
    return _run(collective, input, lambda total: output.copy_(total.reshape(shape)[rank]), async_op)


def broadcast(tensor: Tensor, src: int, group: Group = None, async_op: bool = False) -> Work | None:
    """Replaces `tensor` by that of the rank `src`."""
    if not (members := joined("broadcast", group, tensor)):
        return None
    root = position_of("broadcast", "src", src, members)
    deliver = None if root == members.rank() else tensor.copy_
    return _run(spreading("broadcast", members, root), tensor, deliver, async_op)


def scatter(
    tensor: Tensor,
    scatter_list: Sequence[Tensor] | None = None,
    src: int = 0,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Gives each rank its tensor of the list, which only the rank `src` passes."""
    if not (members := joined("scatter", group, tensor)):
        return None
    root, rank = position_of("scatter", "src", src, members), members.rank()
    parts = _listed("scatter", "scatter_list", scatter_list, tensor, members, rank == root)
    stacked = stack([x.detach().reshape(tensor.shape) for x in parts or [tensor] * members.size()])
    collective = spreading("scatter", members, root)
    return _run(collective, stacked, lambda whole: tensor.copy_(whole[rank]), async_op)


def all_gather(
    tensor_list: Sequence[Tensor], tensor: Tensor, group: Group = None, async_op: bool = False
) -> Work | None:
    """Fills the list's tensors with those of the ranks, in order."""
    if not (members := joined("all_gather", group, tensor)):
        return None
    targets = _listed("all_gather", "tensor_list", tensor_list, tensor, members, True)
    deliver = functools.partial(_fill, targets)
    return _run(gathering("all_gather", members), tensor, deliver, async_op)


def gather(
    tensor: Tensor,
    gather_list: Sequence[Tensor] | None = None,
    dst: int = 0,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """As `all_gather`, but only the rank `dst` passes a list."""
    if not (members := joined("gather", group, tensor)):
        return None
    is_root = position_of("gather", "dst", dst, members) == members.rank()
    targets = _listed("gather", "gather_list", gather_list, tensor, members, is_root)
    deliver = functools.partial(_fill, targets)
    return _run(gathering(f"gather to rank {dst}", members), tensor, deliver, async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Group = None, async_op: bool = False
) -> Work | None:
    """Fills the output with the ranks' tensors, joined or stacked along the first axis."""
    caller = "all_gather_into_tensor"
    if not (members := joined(caller, group, output_tensor, input_tensor)):
        return None
    _check_whole(caller, "output_tensor", output_tensor, input_tensor, members.size())
    return _run(
        gathering("all_gather", members),
        input_tensor,
        lambda stacked: output_tensor.copy_(stacked.reshape(output_tensor.shape)),
        async_op,
    )


def barrier(group: Group = None, async_op: bool = False, device_ids: object = None) -> Work | None:
    """Waits until every rank has come here."""
    if not (members := joined("barrier", group)):
        return None
    return _run(Collective("barrier", members, None), ops.full((), 0, uint8), None, async_op)


def reduction(title: str, members: ProcessGroup, op: ReduceOp, tensor: Tensor) -> Collective:
    if not isinstance(op, ReduceOp):
        raise TypeError(f"{title}: op must be a ReduceOp, not {type(op).__name__}")
    if op in (BITWISE if tensor.dtype.is_floating_point else (ReduceOp.AVG,)):
        raise DTypeError(f"{title}: ReduceOp.{op.name} does not take a {tensor.dtype} tensor")
    return Collective(f"{title} ({op.name})", members, functools.partial(reduced, op))


def spreading(title: str, members: ProcessGroup, root: int) -> Collective:
    title = f"{title} from rank {members._channel.ranks[root]}"
    return Collective(title, members, functools.partial(broadcast_from, root))


def gathering(title: str, members: ProcessGroup) -> Collective:
    return Collective(title, members, gathered, stacks=True)


def joined(caller: str, group: Group, *tensors: object) -> ProcessGroup | None:
    """The group, or None for a rank that is not in it, and so has nothing to do."""
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{caller}: expected a Tensor, not {type(tensor).__name__}")
    if not (members := resolved(caller, group)):
        warn(f"{caller} does nothing on a rank that is not in the group", UserWarning)
    return members


def position_of(caller: str, name: str, rank: int, members: ProcessGroup) -> int:
    """The place in a group of a rank of the default group."""
    ranks = members._channel.ranks
    if rank not in ranks:
        raise ValueError(f"{caller}: {name} is {rank!r}, but the group has the ranks {ranks}")
    return ranks.index(rank)


def check_list(caller: str, name: str, items: object, count: int) -> None:
    """`count` is 0 for a rank that must pass no list."""
    if count and not isinstance(items, list | tuple):
        raise TypeError(f"{caller}: {name} must be a list, not {type(items).__name__}")
    if (length := len(items) if isinstance(items, list | tuple) else 0) != count:
        raise ValueError(f"{caller}: on this rank {name} must have {count} items, not {length}")


def _run(
    collective: Collective, tensor: Tensor, deliver: Deliver | None, async_op: bool
) -> Work | None:
    work = collective.start(tensor, deliver)
    if async_op:
        return work
    work.wait()
    return None


def _fill(targets: Sequence[Tensor], stacked: Tensor) -> None:
    for rank, target in enumerate(targets):
        target.copy_(stacked[rank].reshape(target.shape))


def _listed(
    caller: str,
    name: str,
    items: Sequence[Tensor] | None,
    tensor: Tensor,
    members: ProcessGroup,
    is_wanted: bool,
) -> list[Tensor]:
    check_list(caller, name, items, members.size() if is_wanted else 0)
    for item in items or ():
        if not isinstance(item, Tensor):
            raise TypeError(f"{caller}: {name} must hold Tensors, not {type(item).__name__}")
        _check_fit(caller, name, item, tensor.dtype, [tuple(tensor.shape)])
    return list(items or ())


def _check_whole(caller: str, name: str, whole: Tensor, part: Tensor, size: int) -> None:
    shapes = [(size, *part.shape)]
    shapes += [(size * part.shape[0], *part.shape[1:])] if part.ndim else []
    _check_fit(caller, name, whole, part.dtype, shapes)


def _check_fit(
    caller: str, name: str, tensor: Tensor, dtype: DType, shapes: list[tuple[int, ...]]
) -> None:
    if tensor.dtype is not dtype:
        raise DTypeError(f"{caller}: {name} must have the dtype {dtype}, not {tensor.dtype}")
    if squeezed(tensor.shape) not in map(squeezed, shapes):
        wanted = " or ".join(map(str, shapes))
        raise ShapeError(
            f"{caller}: {name} must have the shape {wanted}, not {tuple(tensor.shape)}"
        )
