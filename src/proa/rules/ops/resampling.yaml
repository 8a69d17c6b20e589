# Resizing along one dimension. `index` and `weight` are (outputs, taps): a sparse matrix by rows.

- define: |
    def check_taps(input: Tensor, index: Tensor, weight: Tensor) -> None:
        check_float("input", input.dtype)
        check_same_dtype("weight", weight, input)
        check(index.dtype == int64, f"index must be int64, but is {index.dtype}", DTypeError)
        check(input.ndim > 0, "a 0-d tensor cannot be resampled")
        check(index.ndim == 2 and index.shape == weight.shape, f"index {index.shape} and weight {weight.shape} must be matrices of one shape")

    def as_lines(input: Tensor, dim: int) -> Tensor:
        return reshape(input, (product(input.shape[:dim]), input.shape[dim], product(input.shape[dim + 1 :])))

    def tap_places(lines: Tensor, index: Tensor) -> Tensor:
        count = product(index.shape)
        return expand(reshape(index, (count, 1)), replaced(lines.shape, 1, count))

    def tap_values(input: Tensor, dim: int, index: Tensor) -> Tensor:
        lines = as_lines(input, dim)
        return reshape(gather(lines, 1, tap_places(lines, index)), lines.shape[:1] + index.shape + lines.shape[2:])

    def tap_weight_grad(source: Tensor, target: Tensor, dim: int, index: Tensor) -> Tensor:
        return sum(tap_values(source, dim, index) * unsqueeze(as_lines(target, dim), 2), (0, 3), False)

- op: resample
  doc: Weighted sums of places along `dim`; `out[i]` is the sum of `weight[i, k] * input[index[i, k]]`.
  args: (Tensor input, int dim, Tensor index, Tensor weight)
  infer: |
    check_taps(input, index, weight)
    dim = wrap_dim(dim, input.ndim)
    return TensorType(replaced(input.shape, dim, index.shape[0]), input.dtype)
  kernel: resample
  composite: |
    total = sum(tap_values(input, dim, index) * unsqueeze(weight, 2), (2,), False)
    return reshape(total, replaced(input.shape, dim, index.shape[0]))
  backward:
    input: resample_adjoint(grad, dim, index, weight, input.shape[dim])
    weight: tap_weight_grad(input, grad, dim, index)
  linear: [input, weight]

- op: resample_adjoint
  doc: The adjoint of `resample` from `size` places.
  args: (Tensor input, int dim, Tensor index, Tensor weight, int size)
  infer: |
    check_taps(input, index, weight)
    check_sizes((size,))
    dim = wrap_dim(dim, input.ndim)
    check(input.shape[dim] == index.shape[0], f"index {index.shape} does not match dim {dim} of input {input.shape}")
    return TensorType(replaced(input.shape, dim, size), input.dtype)
  kernel: resample_adjoint
  composite: |
    lines = as_lines(input, dim)
    places = tap_places(lines, index)
    shares = reshape(unsqueeze(lines, 2) * unsqueeze(weight, 2), places.shape)
    total = scatter_add(zeros(replaced(lines.shape, 1, size), input.dtype), 1, places, shares)
    return reshape(total, replaced(input.shape, dim, size))
  backward:
    input: resample(grad, dim, index, weight)
    weight: tap_weight_grad(grad, input, dim, index)
  linear: [input, weight]
