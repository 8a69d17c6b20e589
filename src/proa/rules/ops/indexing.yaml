- define: |
    def scattered_type(input: Tensor, dim: int, index: Tensor, src: Tensor) -> TensorType:
        check_index_dtype(index)
        check(
            index.ndim == input.ndim and src.ndim == input.ndim,
            f"index {index.shape}, src {src.shape} and input {input.shape} must have equally many dimensions",
        )
        check_expands(index.shape, src.shape)
        for d in range(src.ndim):
            check(d == dim or src.shape[d] <= input.shape[d], f"src {src.shape} is larger than input {input.shape} in dim {d}")
        check_same_dtype("src", src, input)
        return same_as(input)

    def written_part(grad: Tensor, dim: int, index: Tensor, sources: Dims) -> Tensor:
        read = gather(grad, dim, expand(index, sources))
        if grad.ndim == 0:
            return read
        # The last writers are found before `index` is broadcast, so a whole row costs one entry.
        places = expand(index, replaced(index.shape, dim, sources[dim]))
        entries = expand(laid_along(iota(sources[dim]), dim, index.ndim), places.shape)
        writers = scatter(zeros(replaced(index.shape, dim, grad.shape[dim]), int64), dim, places, entries)
        return where(gather(writers, dim, places) == entries, read, 0)

    def laid_along(line: Tensor, dim: int, ndim: int) -> Tensor:
        return reshape(line, replaced((1,) * ndim, dim, product(line.shape)))

    def tie_count(input: Tensor, dim: int, places: Tensor, src: Tensor, out: Tensor) -> Tensor:
        hits = cast(src == gather(out, dim, places), int64)
        return clamp_min(scatter_add(cast(input == out, int64), dim, places, hits), 1)

- op: scatter
  doc: >
    A copy of `input` with `src` written along `dim` at `index`, which broadcasts to `src`. Of
    several writes to one place the last wins, and it alone gets a gradient.
  args: (Tensor input, int dim, Tensor index, Tensor src)
  infer: |
    dim = wrap_dim(dim, input.ndim)
    return scattered_type(input, dim, index, src)
  kernel: scatter
  composite: scatter_fold(input, dim, index, src, "last")
  overwrites: input
  backward:
    input: scatter(grad, dim, index, zeros(src.shape, grad.dtype))
    src: written_part(grad, dim, index, src.shape)
  axes: [dim]

- op: scatter_fold
  doc: >
    `scatter`, where what meets in one place, `input` included, is combined by "last", "maximum",
    "minimum" or "mul". Ties share the gradient evenly. That of "mul" needs factors other than 0.
  args: (Tensor input, int dim, Tensor index, Tensor src, str combine)
  infer: |
    check(
        combine == "last" or combine == "maximum" or combine == "minimum" or combine == "mul",
        f"combine must be last, maximum, minimum or mul, but is {combine}",
        ValueError,
    )
    dim = wrap_dim(dim, input.ndim)
    return scattered_type(input, dim, index, src)
  kernel: scatter_fold
  backward:
    input: |
      if combine == "last":
          return scatter(grad, dim, index, zeros(src.shape, grad.dtype))
      if combine == "mul":
          return grad * (out / input)
      return where(input == out, grad / tie_count(input, dim, expand(index, src.shape), src, out), 0)
    src: |
      places = expand(index, src.shape)
      if combine == "last":
          return written_part(grad, dim, index, src.shape)
      if combine == "mul":
          return gather(grad * out, dim, places) / src
      share = gather(grad / tie_count(input, dim, places, src, out), dim, places)
      return where(src == gather(out, dim, places), share, 0)
  axes: [dim]

- op: wrap_index
  doc: Indices into `size` places as int64, with the negative ones counted from the end.
  args: (Tensor index, int size, int axis)
  infer: |
    check_index_dtype(index)
    check(size >= 0 and axis >= 0, f"size {size} and axis {axis} must not be negative", ValueError)
    return TensorType(index.shape, int64)
  composite: |
    given = cast_to(index, int64)
    wrapped = where((given < 0) & (given + size >= 0), given + size, given)
    found = gather(laid_along(iota(size), axis, axis + 1), axis, laid_along(wrapped, axis, axis + 1))
    return reshape(found, index.shape)
  kernel: wrap_index
  axes: []

- op: repeated_positions
  doc: >
    Each position of the vector `counts`, as often as its element says: for a mask, the positions
    that hold. `size` must be the total, which is how a shape comes to depend on data.
  args: (Tensor counts, int size)
  infer: |
    check(counts.ndim == 1, f"counts must be a vector, but has shape {counts.shape}")
    check(not is_float(counts.dtype), f"counts must be integers, but is {counts.dtype}", DTypeError)
    check(size >= 0, f"counts must not be negative, but add up to {size}", ValueError)
    return TensorType((size,), int64)
  kernel: repeated_positions
  batch: |
    merged = repeated_positions(reshape(counts, (product(counts.shape),)), batch_size * size)
    own = reshape(merged, (batch_size, size)) - unsqueeze(iota(batch_size) * counts.shape[1], 1)
    return checked(own, (own >= 0) & (own < counts.shape[1]), "the examples' counts have different totals")

- op: checked
  doc: A copy of `input`, or a ValueError with `message` if `condition` is false anywhere.
  args: (Tensor input, Tensor condition, str message)
  infer: |
    check(condition.dtype == bool_, f"condition must be bool, but is {condition.dtype}", DTypeError)
    return same_as(input)
  kernel: checked
  backward: {input: grad}
  axes: []

# Orders put NaN above everything, and take -0.0 for 0.0.

- op: ranked
  doc: The indices that would stand from `start` up to `end` if `input` were sorted stably along `dim`.
  args: (Tensor input, int dim, bool descending, int start, int end)
  infer: |
    check(input.ndim > 0, "input must have at least one dimension")
    dim = wrap_dim(dim, input.ndim)
    check(
        start >= 0 and start <= end and end <= input.shape[dim],
        f"dim {dim} of shape {input.shape} has no ranks from {start} up to {end}",
    )
    return TensorType(replaced(input.shape, dim, end - start), int64)
  kernel: ranked
  axes: [dim]

- op: sorted_places
  doc: >
    For each of `values`, how many elements in its row of the ascending `sequence` are less, or with
    `right` not greater.
  args: (Tensor sequence, Tensor values, bool right)
  infer: |
    check(
        sequence.ndim > 0 and sequence.ndim == values.ndim and sequence.shape[:-1] == values.shape[:-1],
        f"sequence {sequence.shape} and values {values.shape} must agree in all but their last dimension",
    )
    check(values.dtype == sequence.dtype, f"values is {values.dtype}, but sequence is {sequence.dtype}", DTypeError)
    return TensorType(values.shape, int64)
  kernel: sorted_places
  axes: []

- op: running_extreme
  doc: The index of the last largest, or smallest, element so far along `dim`. NaN counts as either.
  args: (Tensor input, int dim, bool largest)
  infer: |
    dim = wrap_dim(dim, input.ndim)
    return TensorType(input.shape, int64)
  kernel: running_extreme
  axes: [dim]
