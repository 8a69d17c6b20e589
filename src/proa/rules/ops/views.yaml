# A view shares its input's memory. `strides` and `offset` place it there; `inverse` is the input
# after `value` has been written through the view, which is how programs stay free of mutation.

- op: reshape
  doc: The same elements in another shape; one size may be -1. Copies only where strides cannot do it.
  args: (Tensor input, int[] shape)
  kind: view
  infer: |
    shape = resolved_shape(shape, input.shape)
    return TensorType(shape, input.dtype)
  strides: reshaped_strides(input.shape, strides, shape)
  inverse: reshape(value, input.shape)
  backward:
    input: reshape(grad, input.shape)
  batch: reshape(input, (batch_size,) + shape)
  forms: [function, method]

- define: |
    def resolved_shape(shape: Dims, source: Dims) -> Dims:
        count = product(source)
        known = product(tuple(size for size in shape if size != -1))
        if -1 not in shape:
            check_sizes(shape)
            check(known == count, f"shape {source} cannot be reshaped to {shape}")
            return shape
        check(len(tuple(size for size in shape if size < 0)) == 1, f"{shape} may have one size of -1")
        check(known > 0 and count % known == 0, f"shape {source} cannot be reshaped to {shape}")
        return tuple(count // known if size == -1 else size for size in shape)

    def reshaped_strides(source: Dims, strides: Dims, shape: Dims) -> Dims:
        # Deals each evenly spaced run of the source out to the new dims, last first.
        # Returns () where a new dim would straddle two runs.
        if product(source) <= 1:
            return contiguous_strides(shape)
        result = ()
        d = len(source)
        step = 1
        left = 1
        for i in range(len(shape)):
            size = shape[-1 - i]
            while left % size != 0:
                d -= 1
                if left == 1:
                    step = strides[d]
                elif source[d] != 1 and strides[d] != step * left:
                    return ()
                left *= source[d]
            result = (step,) + result
            step *= size
            left //= size
        return result

- op: permute
  doc: Reorders the dimensions.
  args: (Tensor input, int[] dims)
  kind: view
  infer: |
    check(len(dims) == input.ndim, f"dims {dims} do not order the dimensions of shape {input.shape}")
    dims = wrap_dims(dims, input.ndim)
    return TensorType(tuple(input.shape[d] for d in dims), input.dtype)
  strides: tuple(strides[d] for d in dims)
  inverse: permute(value, inverse_permutation(dims))
  backward:
    input: permute(grad, inverse_permutation(dims))
  batch: permute(input, (0,) + tuple(d + 1 for d in dims))
  forms: [function, method]

- define: |
    def inverse_permutation(dims: Dims) -> Dims:
        inverse = dims
        for i in range(len(dims)):
            inverse = replaced(inverse, dims[i], i)
        return inverse

- op: expand
  doc: Repeats dimensions of size 1 without copying; -1 keeps a size.
  args: (Tensor input, int[] size)
  kind: view
  infer: |
    added = len(size) - input.ndim
    check(added >= 0, f"shape {input.shape} does not broadcast to {size}")
    size = tuple(input.shape[d - added] if d >= added and size[d] == -1 else size[d] for d in range(len(size)))
    check_sizes(size)
    check_expands(input.shape, size)
    return TensorType(size, input.dtype)
  strides: |
    added = len(size) - input.ndim
    return tuple(strides[d - added] if d >= added and input.shape[d - added] == size[d] else 0 for d in range(len(size)))
  inverse: reshape(value, input.shape)
  backward: {input: grad}
  batch: expand(with_example_rank(input, len(size)), (batch_size,) + size)
  forms: [method]

- op: slice
  doc: Every `step`-th element from `start` up to `end` along `dim`, with Python's rules for bounds.
  args: (Tensor input, int dim, int start, int end, int step = 1)
  kind: view
  infer: |
    check(input.ndim > 0, "a 0-d tensor cannot be sliced", IndexError)
    check(step > 0, f"step must be positive, but is {step}", ValueError)
    dim = wrap_dim(dim, input.ndim)
    start = slice_bound(start, input.shape[dim])
    end = max(slice_bound(end, input.shape[dim]), start)
    step = max(input.shape[dim], 1) if input.shape[dim] < step else step
    return TensorType(replaced(input.shape, dim, (end - start + step - 1) // step), input.dtype)
  strides: replaced(strides, dim, strides[dim] * step)
  offset: start * strides[dim]
  inverse: slice_scatter(input, value, dim, start, step)
  backward:
    input: slice_scatter(zeros(input.shape, grad.dtype), grad, dim, start, step)
  axes: [dim]

- define: |
    def slice_bound(bound: int, size: int) -> int:
        # A plain 0 must stay one: `min(0, size)` of some symbolic sizes would later count from the end.
        if bound == 0:
            return 0
        # Not `bound < 0`: of a negated symbolic size, only `<= 0` is provable.
        return max(bound + size, 0) if bound <= 0 else min(bound, size)

- op: detach
  doc: The same memory, cut off from the graph.
  args: (Tensor input)
  kind: view
  infer: same_as(input)
  strides: strides
  inverse: value
  axes: []
  forms: [function, method]

- op: transpose
  doc: Swaps two dimensions.
  args: (Tensor input, int dim0, int dim1)
  kind: view
  infer: |
    dim0 = wrap_dim(dim0, input.ndim)
    dim1 = wrap_dim(dim1, input.ndim)
    return TensorType(tuple(input.shape[d] for d in swapped(input.ndim, dim0, dim1)), input.dtype)
  composite: permute(input, swapped(input.ndim, dim0, dim1))
  forms: [function, method]

- define: |
    def swapped(ndim: int, a: int, b: int) -> Dims:
        return tuple(b if d == a else a if d == b else d for d in range(ndim))

- op: unsqueeze
  doc: Inserts a dimension of size 1.
  args: (Tensor input, int dim)
  kind: view
  infer: |
    dim = wrap_dim(dim, input.ndim + 1)
    return TensorType(input.shape[:dim] + (1,) + input.shape[dim:], input.dtype)
  composite: reshape(input, input.shape[:dim] + (1,) + input.shape[dim:])
  forms: [function, method]

- op: select
  doc: The slice at `index` along `dim`, without that dimension.
  args: (Tensor input, int dim, int index)
  kind: view
  infer: |
    check(input.ndim > 0, "a 0-d tensor cannot be indexed", IndexError)
    dim = wrap_dim(dim, input.ndim)
    size = input.shape[dim]
    check(index >= -size and index < size, f"index {index} is out of range for dim {dim} of size {size}", IndexError)
    return TensorType(input.shape[:dim] + input.shape[dim + 1 :], input.dtype)
  composite: |
    end = input.shape[dim] if index == -1 else index + 1
    return reshape(slice(input, dim, index, end, 1), input.shape[:dim] + input.shape[dim + 1 :])
  forms: [function, method]

- op: lattice
  doc: >
    The view of shape `size` that begins at the index `start` of `input`. `steps` has a row of
    `input.ndim` numbers for each new dimension: how far one step along it moves that index.
  args: (Tensor input, int[] size, int[] steps, int[] start)
  kind: view
  infer: |
    check(
        len(start) == input.ndim and len(steps) == len(size) * input.ndim,
        f"steps {steps} and start {start} do not lead from shape {input.shape} to {size}",
    )
    check_sizes(size)
    for step in steps + start:
        check(step >= 0, f"steps {steps} and start {start} must not be negative", ValueError)
    for d in range(input.ndim):
        last = start[d]
        for j in range(len(size)):
            last += (size[j] - 1) * steps[j * input.ndim + d]
        check(product(size) == 0 or last < input.shape[d], f"the view reaches index {last} in dim {d} of shape {input.shape}")
    return TensorType(size, input.dtype)
  strides: tuple(distance_of(steps[j * input.ndim :], strides) for j in range(len(size)))
  offset: distance_of(start, strides) if product(size) != 0 else 0
  inverse: |
    places = lattice_places(input.shape, size, steps, start)
    return reshape(scatter(flattened(input), 0, places, flattened(value)), input.shape)
  backward:
    input: |
      places = lattice_places(input.shape, size, steps, start)
      return reshape(scatter_add(zeros((product(input.shape),), grad.dtype), 0, places, flattened(grad)), input.shape)
  batch: |
    rank = len(start)
    rows = (1,) + (0,) * rank
    for j in range(len(size)):
        rows += (0,) + steps[j * rank : (j + 1) * rank]
    return lattice(input, (batch_size,) + size, rows, (0,) + start)

- define: |
    def distance_of(index: Dims, strides: Dims) -> int:
        total = 0
        for d in range(len(strides)):
            total += index[d] * strides[d]
        return total

    def flattened(input: Tensor) -> Tensor:
        return reshape(input, (product(input.shape),))

    def lattice_places(shape: Dims, size: Dims, steps: Dims, start: Dims) -> Tensor:
        strides = contiguous_strides(shape)
        places = cast(distance_of(start, strides), int64)
        for j in range(len(size)):
            places = unsqueeze(places, -1) + iota(size[j]) * distance_of(steps[j * len(shape) :], strides)
        return flattened(places)

    def step_along(dim: int, distance: int, ndim: int) -> Dims:
        return tuple(distance if d == dim else 0 for d in range(ndim))

    def diagonal_shape(shape: Dims, offset: int, dim1: int, dim2: int) -> Dims:
        length = max(min(shape[dim1] + min(offset, 0), shape[dim2] - max(offset, 0)), 0)
        return tuple(shape[d] for d in range(len(shape)) if d != dim1 and d != dim2) + (length,)

    def unfolded_shape(shape: Dims, dim: int, size: int, step: int) -> Dims:
        return tuple((shape[d] - size) // step + 1 if d == dim else shape[d] for d in range(len(shape))) + (size,)

- op: diagonal
  doc: A view of the diagonal of two dimensions, `offset` above the main one, as the last dimension.
  args: (Tensor input, int offset = 0, int dim1 = 0, int dim2 = 1)
  kind: view
  infer: |
    dim1 = wrap_dim(dim1, input.ndim)
    dim2 = wrap_dim(dim2, input.ndim)
    check(dim1 != dim2, f"dim1 and dim2 are both {dim1}")
    return TensorType(diagonal_shape(input.shape, offset, dim1, dim2), input.dtype)
  composite: |
    steps = ()
    for d in range(input.ndim):
        if d != dim1 and d != dim2:
            steps += step_along(d, 1, input.ndim)
    steps += replaced(step_along(dim1, 1, input.ndim), dim2, 1)
    start = replaced(step_along(dim1, max(-offset, 0), input.ndim), dim2, max(offset, 0))
    return lattice(input, diagonal_shape(input.shape, offset, dim1, dim2), steps, start)
  forms: [function, method]

- op: sliding_windows
  doc: A view of the windows of `size` elements, `step` apart along `dimension`, in a new last dimension.
  args: (Tensor input, int dimension, int size, int step)
  kind: view
  infer: |
    dimension = wrap_dim(dimension, input.ndim)
    length = input.shape[dimension] if input.ndim > 0 else 1
    check(size >= 0 and size <= length, f"a window of {size} does not fit in dim {dimension} of size {length}")
    check(step > 0, f"step must be positive, but is {step}", ValueError)
    return TensorType(unfolded_shape(input.shape, dimension, size, step), input.dtype)
  composite: |
    steps = ()
    for d in range(input.ndim):
        steps += step_along(d, step if d == dimension else 1, input.ndim)
    steps += step_along(dimension, 1, input.ndim)
    shape = unfolded_shape(input.shape, dimension, size, step)
    if input.ndim > 0:
        # If a symbolic length turns out too short, there are not 0 windows but fewer: an error.
        shape = replaced(shape, dimension, shape[dimension] + min(input.shape[dimension] - size, 0))
    return lattice(input, shape, steps, (0,) * input.ndim)
