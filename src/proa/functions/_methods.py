"""The methods of Tensor that are written in Python.

`TensorMethods` is never instantiated. Its members are copied onto the native class, and the stub
of that class inherits from it, so each signature is written once.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self, TypeVar, cast

from proa import _C, _exchange
from proa._C import Tensor
from proa.autograd import _hooks
from proa.autograd._recorder import paused
from proa.functions import (
    _arithmetic,
    _casts,
    _comparison,
    _creation,
    _devices,
    _einsum,
    _indexing,
    _movement,
    _mutation,
    _printing,
    _products,
    _random,
    _reductions,
    _shapes,
    _values,
)
from proa.functions._calls import alias
from proa.rules import dtypes

_T = TypeVar("_T")


def _attribute(getter: Callable[[Tensor], _T]) -> _T:
    return cast(_T, property(getter))


def _new(kind: type[Tensor], arguments: tuple[Any, ...], device: _devices.Device) -> Tensor:
    given = arguments[0] if len(arguments) == 1 else None
    dtype = given.dtype if isinstance(given, Tensor) else _C.get_default_dtype()
    if kind is Tensor:
        return _casts.construct(arguments, dtype, device)
    with paused():
        return _C.as_subclass(kind, _casts.construct(arguments, dtype, device))


_new_tensor = alias("Tensor", _new)


class TensorMethods:
    def __new__(cls, *arguments: Any, device: _devices.Device = None) -> Self:
        """`Tensor(3, 4)` has that shape, with elements yet to be written; `Tensor([0])` is data."""
        return cast(Self, _new_tensor(cast(Any, cls), arguments, device))

    # With this, an array's operators leave the work to the tensor's.
    __array_priority__ = 1000
    device = _attribute(lambda _: _devices.CPU)
    is_cpu = _attribute(lambda _: True)
    is_cuda = _attribute(lambda _: False)
    T = _attribute(_shapes.reversed_dims)
    mT = _attribute(_shapes.transposed_matrices)

    absolute = _arithmetic.absolute
    acosh = _arithmetic.acosh
    add = _arithmetic.add
    add_ = _arithmetic.add_
    addcdiv = _arithmetic.addcdiv
    addcdiv_ = _arithmetic.addcdiv_
    addcmul = _arithmetic.addcmul
    addcmul_ = _arithmetic.addcmul_
    arccos = _arithmetic.arccos
    arccosh = _arithmetic.arccosh
    arcsin = _arithmetic.arcsin
    arcsinh = _arithmetic.arcsinh
    arctan = _arithmetic.arctan
    arctan2 = _arithmetic.arctan2
    arctanh = _arithmetic.arctanh
    asinh = _arithmetic.asinh
    atanh = _arithmetic.atanh
    clamp = _arithmetic.clamp
    clamp_ = _arithmetic.clamp_
    clip = _arithmetic.clip
    clip_ = _arithmetic.clip_
    div = _arithmetic.div
    div_ = _arithmetic.div_
    divide = _arithmetic.divide
    divide_ = _arithmetic.divide_
    lerp = _arithmetic.lerp
    lerp_ = _arithmetic.lerp_
    masked_fill = _arithmetic.masked_fill
    masked_fill_ = _arithmetic.masked_fill_
    multiply = _arithmetic.multiply
    multiply_ = _arithmetic.multiply_
    nan_to_num = _arithmetic.nan_to_num
    nan_to_num_ = _arithmetic.nan_to_num_
    negative = _arithmetic.negative
    positive = _arithmetic.positive
    __pos__ = _arithmetic.positive
    sub = _arithmetic.sub
    sub_ = _arithmetic.sub_
    subtract = _arithmetic.subtract
    subtract_ = _arithmetic.subtract_
    true_divide = _arithmetic.true_divide
    true_divide_ = _arithmetic.true_divide_
    where = _arithmetic.where

    allclose = _comparison.allclose
    equal = _comparison.equal
    greater = _comparison.greater
    greater_equal = _comparison.greater_equal
    isclose = _comparison.isclose
    less = _comparison.less
    less_equal = _comparison.less_equal
    not_equal = _comparison.not_equal
    __contains__ = _comparison.contains

    bmm = _products.bmm
    dot = _products.dot
    mm = _products.mm
    mv = _products.mv
    outer = _products.outer
    diag = _einsum.diag
    trace = _einsum.trace

    all = _reductions.all
    any = _reductions.any
    argmax = _reductions.argmax
    argmin = _reductions.argmin
    cumprod = _reductions.cumprod
    cumsum = _reductions.cumsum
    log_softmax = _reductions.log_softmax
    logsumexp = _reductions.logsumexp
    max = _reductions.max
    mean = _reductions.mean
    min = _reductions.min
    norm = _reductions.norm
    prod = _reductions.prod
    softmax = _reductions.softmax
    std = _reductions.std
    sum = _reductions.sum
    var = _reductions.var

    new_empty = _creation.new_empty
    new_full = _creation.new_full
    new_ones = _creation.new_ones
    new_tensor = _creation.new_tensor
    new_zeros = _creation.new_zeros

    bernoulli = _random.bernoulli
    bernoulli_ = _random.bernoulli_
    normal_ = _random.normal_
    random_ = _random.random_
    uniform_ = _random.uniform_

    broadcast_to = _shapes.broadcast_to
    chunk = _shapes.chunk
    contiguous = _shapes.contiguous
    dim = _shapes.dim
    ndimension = _shapes.dim
    expand_as = _shapes.expand_as
    flatten = _shapes.flatten
    is_contiguous = _shapes.is_contiguous
    moveaxis = _shapes.moveaxis
    movedim = _shapes.movedim
    narrow = _shapes.narrow
    numel = _shapes.numel
    nelement = _shapes.numel
    reshape_as = _shapes.reshape_as
    size = _shapes.size
    split = _shapes.split
    squeeze = _shapes.squeeze
    stride = _shapes.stride
    t = _shapes.t
    unbind = _shapes.unbind
    unflatten = _shapes.unflatten
    view = _shapes.view
    view_as = _shapes.view_as
    __len__ = _shapes.length
    __iter__ = _shapes.iterate

    clone = _movement.clone
    flip = _movement.flip
    index_add = _movement.index_add
    index_add_ = _movement.index_add_
    index_select = _movement.index_select
    repeat = _movement.repeat
    roll = _movement.roll
    tril = _movement.tril
    triu = _movement.triu

    __getitem__ = _indexing.get_item
    __setitem__ = _indexing.set_item

    backward = _mutation.backward
    copy_ = _mutation.copy_
    detach_ = _mutation.detach_
    fill_ = _mutation.fill_
    requires_grad_ = _mutation.requires_grad_
    zero_ = _mutation.zero_

    register_hook = _hooks.register_hook
    register_post_accumulate_grad_hook = _hooks.register_post_accumulate_grad_hook
    retain_grad = _hooks.retain_grad
    retains_grad = _attribute(_hooks.retains_grad)

    tolist = _values.tolist
    __array__ = _values.to_array
    __bool__ = _values.to_bool
    __float__ = _values.to_float
    __index__ = _values.to_index
    __int__ = _values.to_int
    __copy__ = _values.shallow_copy
    __deepcopy__ = _values.deep_copy
    __reduce__ = _values.reduce

    __format__ = _printing.formatted
    __repr__ = _printing.to_text

    numpy = _exchange.to_numpy
    __dlpack__ = _exchange.to_dlpack
    __dlpack_device__ = _exchange.dlpack_device

    cpu = _casts.cpu
    cuda = _casts.cuda
    element_size = _casts.element_size
    is_floating_point = _casts.is_floating_point
    to = _casts.to
    type = _casts.type
    type_as = _casts.type_as

    bool = _casts.caster(dtypes.bool_)
    byte = _casts.caster(dtypes.uint8)
    char = _casts.caster(dtypes.int8)
    short = _casts.caster(dtypes.int16)
    int = _casts.caster(dtypes.int32)
    long = _casts.caster(dtypes.int64)
    half = _casts.caster(dtypes.float16)
    bfloat16 = _casts.caster(dtypes.bfloat16)
    float = _casts.caster(dtypes.float32)
    double = _casts.caster(dtypes.float64)


def attach_methods() -> None:
    of_any_class = vars(type("Empty", (), {})).keys()
    for name, member in vars(TensorMethods).items():
        if name not in of_any_class:
            setattr(Tensor, name, member)
