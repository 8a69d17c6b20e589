"""The methods of Tensor that are written in Python.

`TensorMethods` is never instantiated. Its members are copied onto the native class, and the stub
of that class inherits from it, so each signature is written once.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self, TypeVar, cast

from proa import _C, _exchange
from proa import _C_ops as ops
from proa._C import Tensor
from proa.autograd import _hooks
from proa.autograd._recorder import paused
from proa.functions import (
    _arithmetic,
    _arranging,
    _casts,
    _comparison,
    _creation,
    _decompositions,
    _devices,
    _einsum,
    _indexing,
    _movement,
    _mutation,
    _printing,
    _products,
    _random,
    _reductions,
    _running,
    _samplers,
    _scattering,
    _selection,
    _shapes,
    _solving,
    _sorting,
    _special,
    _statistics,
    _values,
    _views,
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
    device = _attribute(_devices.device_of)
    is_cpu = _attribute(lambda input: not input._device)
    is_cuda = _attribute(lambda input: _devices.stand_ins.get("cuda") == str(input.device))
    itemsize = _attribute(_casts.element_size)
    nbytes = _attribute(lambda input: _shapes.numel(input) * input.dtype.itemsize)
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
    eq_ = _arithmetic.in_place(ops.eq)
    ge_ = _arithmetic.in_place(ops.ge)
    gt_ = _arithmetic.in_place(ops.gt)
    le_ = _arithmetic.in_place(ops.le)
    lt_ = _arithmetic.in_place(ops.lt)
    ne_ = _arithmetic.in_place(ops.ne)
    logical_and_ = _arithmetic.in_place(ops.logical_and)
    logical_not_ = _arithmetic.in_place(ops.logical_not)
    logical_or_ = _arithmetic.in_place(ops.logical_or)
    logical_xor_ = _arithmetic.in_place(ops.logical_xor)

    bmm = _products.bmm
    dot = _products.dot
    mm = _products.mm
    mv = _products.mv
    outer = _products.outer
    addbmm = _products.addbmm
    addmm = _products.addmm
    addmm_ = _products.addmm_
    addmv = _products.addmv
    addmv_ = _products.addmv_
    addr = _products.addr
    addr_ = _products.addr_
    baddbmm = _products.baddbmm
    baddbmm_ = _products.baddbmm_
    cross = _products.cross
    ger = _products.ger
    kron = _products.kron
    vdot = _products.vdot
    diag_embed = _einsum.diag_embed
    diagflat = _einsum.diagflat
    inner = _einsum.inner
    diag = _einsum.diag
    trace = _einsum.trace

    all = _reductions.all
    any = _reductions.any
    argmax = _reductions.argmax
    argmin = _reductions.argmin
    cumprod = _reductions.cumprod
    cumsum = _reductions.cumsum
    cumprod_ = _arithmetic.in_place(_reductions.cumprod)
    cumsum_ = _arithmetic.in_place(_reductions.cumsum)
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

    new = _casts.new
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
    split = _shapes.split_method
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
    tril_ = _arithmetic.in_place(_movement.tril)
    triu_ = _arithmetic.in_place(_movement.triu)

    cholesky = _decompositions.cholesky
    pinverse = _decompositions.pinverse

    cholesky_inverse = _solving.cholesky_inverse
    cholesky_solve = _solving.cholesky_solve
    det = _solving.det
    inverse = _solving.inverse
    logdet = _solving.logdet
    matrix_power = _solving.matrix_power
    slogdet = _solving.slogdet

    angle = _special.angle
    conj = _special.conj
    copysign = _special.copysign
    copysign_ = _special.copysign_
    deg2rad = _special.deg2rad
    digamma = _special.digamma
    digamma_ = _special.digamma_
    exp2 = _special.exp2
    exp2_ = _special.exp2_
    fmax = _special.fmax
    fmin = _special.fmin
    frac = _special.frac
    frac_ = _special.frac_
    heaviside = _special.heaviside
    hypot = _special.hypot
    is_complex = _special.is_complex
    isneginf = _special.isneginf
    isposinf = _special.isposinf
    lgamma = _special.lgamma
    lgamma_ = _special.lgamma_
    logaddexp = _special.logaddexp
    logaddexp2 = _special.logaddexp2
    logit = _special.logit
    logit_ = _special.logit_
    mvlgamma = _special.mvlgamma
    rad2deg = _special.rad2deg
    sgn = _special.sgn
    signbit = _special.signbit
    sinc = _special.sinc
    xlogy = _special.xlogy
    xlogy_ = _special.xlogy_
    polygamma = _special.polygamma_method
    real = _attribute(_special.real)

    aminmax = _statistics.aminmax
    corrcoef = _statistics.corrcoef
    count_nonzero = _statistics.count_nonzero
    cov = _statistics.cov
    dist = _statistics.dist
    histc = _statistics.histc
    nanmean = _statistics.nanmean
    nansum = _statistics.nansum

    cummax = _running.cummax
    cummin = _running.cummin
    diff = _running.diff
    logcumsumexp = _running.logcumsumexp

    argsort = _sorting.argsort
    kthvalue = _sorting.kthvalue
    median = _sorting.median
    mode = _sorting.mode
    msort = _sorting.msort
    nanmedian = _sorting.nanmedian
    nanquantile = _sorting.nanquantile
    quantile = _sorting.quantile
    sort = _sorting.sort
    topk = _sorting.topk

    argwhere = _selection.argwhere
    bincount = _selection.bincount
    masked_select = _selection.masked_select
    nonzero = _selection.nonzero
    repeat_interleave = _selection.repeat_interleave
    unique = _selection.unique
    unique_consecutive = _selection.unique_consecutive

    diagonal_scatter = _scattering.diagonal_scatter
    fill_diagonal_ = _scattering.fill_diagonal_
    index_copy = _scattering.index_copy
    index_copy_ = _scattering.index_copy_
    index_fill = _scattering.index_fill
    index_fill_ = _scattering.index_fill_
    index_put = _scattering.index_put
    index_put_ = _scattering.index_put_
    index_reduce = _scattering.index_reduce
    index_reduce_ = _scattering.index_reduce_
    masked_scatter = _scattering.masked_scatter
    masked_scatter_ = _scattering.masked_scatter_
    scatter = _scattering.scatter
    scatter_ = _scattering.scatter_
    scatter_reduce = _scattering.scatter_reduce
    scatter_reduce_ = _scattering.scatter_reduce_
    select_scatter = _scattering.select_scatter
    slice_scatter = _scattering.slice_scatter
    take = _scattering.take
    take_along_dim = _scattering.take_along_dim

    cauchy_ = _samplers.cauchy_
    exponential_ = _samplers.exponential_
    geometric_ = _samplers.geometric_
    log_normal_ = _samplers.log_normal_
    multinomial = _samplers.multinomial

    fliplr = _arranging.fliplr
    flipud = _arranging.flipud
    rot90 = _arranging.rot90
    tile = _arranging.tile

    as_strided = _views.as_strided
    dsplit = _views.dsplit
    hsplit = _views.hsplit
    ravel = _views.ravel
    squeeze_ = _views.squeeze_
    storage_offset = _views.storage_offset
    swapaxes = _views.swapaxes
    swapdims = _views.swapdims
    t_ = _views.t_
    tensor_split = _views.tensor_split
    transpose_ = _views.transpose_
    unfold = _views.unfold
    unsqueeze_ = _views.unsqueeze_
    vsplit = _views.vsplit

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
    class Empty: ...

    for name, member in vars(TensorMethods).items():
        if name not in vars(Empty):
            setattr(Tensor, name, member)
