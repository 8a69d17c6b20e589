- op: matmul
  doc: The matrix product. Leading dimensions broadcast; a vector acts as a row or a column.
  args: (Tensor input, Tensor other)
  infer: |
    check(input.ndim > 0 and other.ndim > 0, f"shapes {input.shape} and {other.shape} must each have a dimension")
    check_same_dtype("other", other, input)
    check(input.dtype != bool_, "booleans are not supported", DTypeError)
    inner = other.shape[-2] if other.ndim > 1 else other.shape[0]
    check(input.shape[-1] == inner, f"shapes {input.shape} and {other.shape} cannot be multiplied")
    columns = other.shape[-1:] if other.ndim > 1 else ()
    batch = broadcast_shapes(input.shape[:-2], other.shape[:-2])
    return TensorType(batch + input.shape[-2:-1] + columns, input.dtype)
  kernel: matmul
  backward:
    input: |
      if other.ndim == 1:
          return unsqueeze(grad, -1) * other
      if input.ndim == 1:
          return matmul(unsqueeze(grad, -2), transpose(other, -1, -2))
      return matmul(grad, transpose(other, -1, -2))
    other: |
      if other.ndim == 1:
          return matmul(grad, input) if input.ndim == 2 else unsqueeze(grad, -1) * input
      if input.ndim == 1:
          return unsqueeze(input, -1) * unsqueeze(grad, -2)
      if other.ndim == 2:
          return matmul(transpose(as_rows(input), 0, 1), as_rows(grad))
      return matmul(transpose(input, -1, -2), grad)
  batch: |
    if not other_batched and other.ndim <= 2:
        return matmul(input, other)
    if not input_batched and input.ndim <= 2 and other.ndim == 2:
        return matmul(other, transpose(input, 0, -1))
    left = batched(input, input_batched, 1)
    right = batched(other, other_batched, 1)
    right = unsqueeze(right, -1) if right.ndim == 2 else right
    rank = max(left.ndim, right.ndim) - 1
    return matmul(with_example_rank(left, rank), with_example_rank(right, rank))
  linear: [input, other]
  operator: matmul
  forms: [function, method]

- define: |
    def as_rows(input: Tensor) -> Tensor:
        return input if input.ndim == 2 else reshape(input, (product(input.shape[:-1]), input.shape[-1]))

    def check_bias(bias: Tensor | None, input: Tensor, size: int) -> None:
        if bias is not None:
            check_same_dtype("bias", bias, input)
            check(bias.shape == (size,), f"bias has shape {bias.shape}, but the weight gives {size} outputs")

- op: linear
  doc: "`input @ weight.T + bias`."
  args: (Tensor input, Tensor weight, Tensor? bias = None)
  infer: |
    check(input.ndim > 0 and weight.ndim == 2, f"input {input.shape} needs a dimension, and weight {weight.shape} two")
    check(
        input.shape[-1] == weight.shape[1],
        f"input {input.shape} has {input.shape[-1]} features, but weight {weight.shape} expects {weight.shape[1]}",
    )
    check_float("input", input.dtype)
    check_same_dtype("weight", weight, input)
    check_bias(bias, input, weight.shape[0])
    return TensorType(input.shape[:-1] + weight.shape[:1], input.dtype)
  kernel: linear
  composite: |
    projected = matmul(input, transpose(weight, 0, 1))
    return projected if bias is None else projected + bias
  backward:
    input: matmul(grad, weight)
    weight: matmul(transpose(as_rows(grad), 0, 1), as_rows(input))
    bias: grad
  forms: [functional]
