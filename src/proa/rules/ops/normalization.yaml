- define: |
    def shifted_logits(input: Tensor, dim: int, beta: float) -> Tensor:
        scaled = input if beta == 1 else input * beta
        return scaled - peak(scaled, (dim,), True)

    def times(input: Tensor, factor: float) -> Tensor:
        return input if factor == 1 else input * factor

- op: softmax
  doc: "`exp(beta * input)`, scaled to sum to 1 along `dim`."
  args: (Tensor input, int dim, float beta = 1.0)
  infer: &along_dim |
    check_float("input", input.dtype)
    dim = wrap_dim(dim, input.ndim)
    return same_as(input)
  kernel: softmax
  composite: |
    weights = exp(shifted_logits(input, dim, beta))
    return weights / sum(weights, (dim,), True)
  backward:
    input: times(out * (grad - sum(grad * out, (dim,), True)), beta)
  backward_fast: softmax_grad
  axes: [dim]

- op: log_softmax
  doc: The logarithm of `softmax`, without its underflow.
  args: (Tensor input, int dim, float beta = 1.0)
  infer: *along_dim
  kernel: log_softmax
  composite: |
    shifted = shifted_logits(input, dim, beta)
    return shifted - log(sum(exp(shifted), (dim,), True))
  backward:
    input: times(grad - exp(out) * sum(grad, (dim,), True), beta)
  backward_fast: log_softmax_grad
  axes: [dim]

- define: |
    def trailing_axes(input: Tensor, count: int) -> Dims:
        return tuple(d for d in range(input.ndim - count, input.ndim))

    def centered(input: Tensor, axes: Dims) -> Tensor:
        return input - mean(input, axes, True)

    def inverse_deviation(deviations: Tensor, axes: Dims, eps: float) -> Tensor:
        return rsqrt(mean(deviations * deviations, axes, True) + eps)

    def check_affine(name: str, tensor: Tensor | None, input: Tensor, shape: Dims) -> None:
        if tensor is not None:
            check_same_dtype(name, tensor, input)
            check(tensor.shape == shape, f"{name} has shape {tensor.shape}, but normalized_shape is {shape}")

- op: layer_norm
  doc: Gives the trailing dimensions mean 0 and variance 1, then scales and shifts them.
  args: (Tensor input, int[] normalized_shape, Tensor? weight = None, Tensor? bias = None, float eps = 1e-5)
  infer: |
    check_float("input", input.dtype)
    count = len(normalized_shape)
    check(
        count > 0 and input.shape[-count:] == normalized_shape,
        f"input {input.shape} does not end in normalized_shape {normalized_shape}",
    )
    check_affine("weight", weight, input, normalized_shape)
    check_affine("bias", bias, input, normalized_shape)
    return same_as(input)
  kernel: layer_norm
  composite: |
    axes = trailing_axes(input, len(normalized_shape))
    deviations = centered(input, axes)
    result = deviations * inverse_deviation(deviations, axes, eps)
    if weight is not None:
        result = result * weight
    return result if bias is None else result + bias
  backward:
    # The statistics are recomputed: saved as constants, they would break the higher orders.
    input: |
      axes = trailing_axes(input, len(normalized_shape))
      deviations = centered(input, axes)
      scale = inverse_deviation(deviations, axes, eps)
      normal = deviations * scale
      upstream = grad if weight is None else grad * weight
      return scale * (centered(upstream, axes) - normal * mean(upstream * normal, axes, True))
    weight: grad * layer_norm(input, normalized_shape, None, None, eps)
    bias: grad
  backward_fast: layer_norm_grad
  forms: [functional]
