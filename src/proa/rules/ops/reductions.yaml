# After `infer`, the `dim` of a reduction is the ascending tuple of the axes that it removes.

- define: |
    def reduced_axes(dims: Dims, ndim: int) -> Dims:
        # As in PyTorch, no dims means all of them.
        wrapped = wrap_dims(dims, ndim)
        return tuple(d for d in range(ndim) if len(wrapped) == 0 or d in wrapped)

    def reduced_shape(shape: Dims, axes: Dims, keepdim: bool) -> Dims:
        return tuple(1 if d in axes else shape[d] for d in range(len(shape)) if keepdim or d not in axes)

    def reduced_count(shape: Dims, axes: Dims) -> int:
        return product(tuple(shape[d] for d in axes))

    def check_has_elements(shape: Dims, axes: Dims) -> None:
        for d in axes:
            check(shape[d] > 0, f"dim {d} of shape {shape} is empty, so it has no extreme", IndexError)

    def accumulator_dtype(dtype: DType) -> DType:
        return dtype if is_float(dtype) else int64

    def with_axes(reduced: Tensor, shape: Dims, axes: Dims) -> Tensor:
        return reshape(reduced, reduced_shape(shape, axes, True))

    def share_among_extremes(grad: Tensor, input: Tensor, out: Tensor, axes: Dims) -> Tensor:
        hits = input == with_axes(out, input.shape, axes)
        count = cast(sum(hits, axes, True), compute_dtype(grad.dtype))
        return with_axes(grad, input.shape, axes) / count * hits

- op: sum
  doc: Adds up the elements along `dim`. Integers and booleans give int64.
  args: (Tensor input, int[] dim = (), bool keepdim = False)
  kind: reduction
  combine: add
  infer: |
    dim = reduced_axes(dim, input.ndim)
    return TensorType(reduced_shape(input.shape, dim, keepdim), accumulator_dtype(input.dtype))
  kernel: sum
  backward:
    input: expand(with_axes(grad, input.shape, dim), input.shape)
  linear: [input]

- op: prod
  doc: Multiplies the elements along `dim`. Its derivatives are exact at zeros.
  args: (Tensor input, int[] dim = (), bool keepdim = False)
  kind: reduction
  combine: mul
  infer: |
    dim = reduced_axes(dim, input.ndim)
    return TensorType(reduced_shape(input.shape, dim, keepdim), accumulator_dtype(input.dtype))
  kernel: prod
  backward:
    input: |
      slope = with_axes(grad, input.shape, dim)
      for i in range(len(dim)):
          partial = prod(input, dim[:i], True) if i > 0 else input
          slope = slope * product_of_others(partial, dim[i])
      return slope

- define: |
    def product_of_others(input: Tensor, dim: int) -> Tensor:
        # Prefix times suffix products: dividing the total by each element would fail at zeros.
        size = input.shape[dim]
        position = reshape(iota(size), (size,) + (1,) * (input.ndim - dim - 1))
        first = expand(cast(position == 0, input.dtype), input.shape)
        last = expand(cast(position == size - 1, input.dtype), input.shape)
        before = linear_scan(all_but_last(input, dim), first, dim, False)
        after = linear_scan(all_but_first(input, dim), last, dim, True)
        return before * after

    def all_but_first(input: Tensor, dim: int) -> Tensor:
        return slice(input, dim, 1, input.shape[dim], 1)

    def all_but_last(input: Tensor, dim: int) -> Tensor:
        return slice(input, dim, 0, -1, 1)

- op: linear_scan
  doc: >
    The recurrence `out[0] = term[0]`, `out[i + 1] = factor[i] * out[i] + term[i + 1]` along `dim`;
    with `reverse`, `out[i] = factor[i] * out[i + 1] + term[i]` from the end.
  args: (Tensor factor, Tensor term, int dim, bool reverse = False)
  infer: |
    check(term.ndim > 0, "term must have at least one dimension")
    dim = wrap_dim(dim, term.ndim)
    links = replaced(term.shape, dim, max(term.shape[dim] - 1, 0))
    check(factor.shape == links, f"factor has shape {factor.shape}, but term {term.shape} needs {links}")
    check(factor.dtype == term.dtype, f"factor is {factor.dtype}, but term is {term.dtype}", DTypeError)
    check(term.dtype == accumulator_dtype(term.dtype), f"{term.dtype} is not supported", DTypeError)
    return same_as(term)
  kernel: linear_scan
  backward:
    factor: |
      carried = linear_scan(factor, grad, dim, not reverse)
      if reverse:
          return all_but_last(carried, dim) * all_but_first(out, dim)
      return all_but_first(carried, dim) * all_but_last(out, dim)
    term: linear_scan(factor, grad, dim, not reverse)
  axes: [dim]
  linear: [term]

- op: amax
  doc: The largest element along `dim`, or NaN if there is one. Ties share the gradient evenly.
  args: (Tensor input, int[] dim = (), bool keepdim = False)
  kind: reduction
  combine: maximum
  infer: &extreme |
    dim = reduced_axes(dim, input.ndim)
    check_has_elements(input.shape, dim)
    return TensorType(reduced_shape(input.shape, dim, keepdim), input.dtype)
  kernel: amax
  backward:
    input: share_among_extremes(grad, input, out, dim)
  forms: [function, method]

- op: amin
  doc: The smallest element along `dim`, or NaN if there is one. Ties share the gradient evenly.
  args: (Tensor input, int[] dim = (), bool keepdim = False)
  kind: reduction
  combine: minimum
  infer: *extreme
  kernel: amin
  backward:
    input: share_among_extremes(grad, input, out, dim)
  forms: [function, method]

- op: argmax
  doc: The index of the first largest element along `dim`. NaN counts as largest.
  args: (Tensor input, int dim, bool keepdim = False)
  infer: &position |
    dim = wrap_dim(dim, input.ndim)
    axes = reduced_axes((dim,), input.ndim)
    check_has_elements(input.shape, axes)
    return TensorType(reduced_shape(input.shape, axes, keepdim), int64)
  kernel: argmax
  axes: [dim]

- op: argmin
  doc: The index of the first smallest element along `dim`. NaN counts as smallest.
  args: (Tensor input, int dim, bool keepdim = False)
  infer: *position
  kernel: argmin
  axes: [dim]

- op: extreme_along
  doc: The largest or smallest element along `dim`, and its index, which alone gets the gradient.
  args: (Tensor input, int dim, bool keepdim, bool largest)
  returns: [values, indices]
  infer: |
    dim = wrap_dim(dim, input.ndim)
    axes = reduced_axes((dim,), input.ndim)
    check_has_elements(input.shape, axes)
    shape = reduced_shape(input.shape, axes, keepdim)
    return TensorType(shape, input.dtype), TensorType(shape, int64)
  composite: |
    if largest:
        return amax(input, (dim,), keepdim), argmax(input, dim, keepdim)
    return amin(input, (dim,), keepdim), argmin(input, dim, keepdim)
  backward:
    input: |
      axes = reduced_axes((dim,), input.ndim)
      index = with_axes(indices, input.shape, axes)
      source = with_axes(grad_values, input.shape, axes)
      return scatter_add(zeros(input.shape, source.dtype), dim, index, source)
  axes: [dim]

- op: mean
  doc: The average along `dim`; NaN where there are no elements.
  args: (Tensor input, int[] dim = (), bool keepdim = False)
  infer: &float_reduction |
    check_float("input", input.dtype)
    dim = reduced_axes(dim, input.ndim)
    return TensorType(reduced_shape(input.shape, dim, keepdim), input.dtype)
  composite: |
    total = sum(widened(input), dim, keepdim)
    return cast_to(total / reduced_count(input.shape, dim), input.dtype)
  axes: [dim]
  backward:
    input: |
      share = with_axes(grad, input.shape, dim) / max(reduced_count(input.shape, dim), 1)
      return expand(share, input.shape)
  linear: [input]

- op: peak
  doc: "The shift that keeps `exp` in range: `amax` without a gradient, and -inf over no elements."
  args: (Tensor input, int[] dim = (), bool keepdim = False)
  kind: reduction
  combine: maximum
  infer: *float_reduction
  kernel: amax

- op: logsumexp
  doc: "`log(sum(exp(input)))` along `dim`, without overflow."
  args: (Tensor input, int[] dim, bool keepdim = False)
  infer: *float_reduction
  composite: |
    shift = finite_peak(widened(input), dim)
    total = log(sum(exp(widened(input) - shift), dim, True)) + shift
    return cast_to(reshape(total, reduced_shape(input.shape, dim, keepdim)), input.dtype)
  backward:
    # Not exp(input - out): rounding a large `out` would spoil it.
    input: |
      weights = exp(input - finite_peak(input, dim))
      return with_axes(grad, input.shape, dim) * (weights / sum(weights, dim, True))
  axes: [dim]

- define: |
    def finite_peak(input: Tensor, axes: Dims) -> Tensor:
        highest = peak(input, axes, True)
        return where(isinf(highest), 0, highest)

- op: sum_to_shape
  doc: Undoes a broadcast by summing; this is a broadcast's gradient.
  args: (Tensor input, int[] shape)
  infer: |
    check_float("input", input.dtype)
    check_expands(shape, input.shape)
    return TensorType(shape, input.dtype)
  kernel: sum_to_shape
  backward:
    input: expand(grad, input.shape)
  batch: sum_to_shape(input, (batch_size,) + (1,) * (input.ndim - 1 - len(shape)) + shape)
  linear: [input]
