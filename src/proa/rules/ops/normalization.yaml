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
    # The peak's term of 1 is kept apart, or it would swallow the digits of a result close to 0.
    peaks = cast(shifted == 0, input.dtype)
    return shifted - log1p(sum(exp(shifted) - peaks, (dim,), True) + (sum(peaks, (dim,), True) - 1))
  backward:
    input: times(grad - exp(out) * sum(grad, (dim,), True), beta)
  backward_fast: log_softmax_grad
  axes: [dim]

- op: log_softmax_at
  doc: "`log_softmax` along the last dimension, at one place in each line, without storing the rest."
  args: (Tensor input, Tensor index)
  infer: |
    check_float("input", input.dtype)
    check(input.ndim > 0, "input must have a dimension")
    check_type("index", index, TensorType(input.shape[:-1] + (1,), int64))
    return TensorType(index.shape, input.dtype)
  kernel: log_softmax_at
  composite: gather(log_softmax(input, -1), -1, index)
  backward:
    input: scatter_add(softmax(input, -1) * -grad, -1, index, grad)
  backward_fast: log_softmax_at_grad
  fast_for: [input]
  axes: []

# The norms' derivatives recompute the statistics: saved as constants, they would break the higher
# orders. The kernels find them in the pass that they make over the gradient anyway.
- define: |
    def trailing_axes(input: Tensor, count: int) -> Dims:
        return tuple(d for d in range(input.ndim - count, input.ndim))

    def centered(input: Tensor, axes: Dims) -> Tensor:
        return input - mean(input, axes, True)

    def inverse_deviation(deviations: Tensor, axes: Dims, eps: float) -> Tensor:
        return rsqrt(mean(deviations * deviations, axes, True) + eps)

    def standardized(input: Tensor, axes: Dims, eps: float) -> Tensor:
        deviations = centered(input, axes)
        return deviations * inverse_deviation(deviations, axes, eps)

    def standardized_grad(upstream: Tensor, input: Tensor, axes: Dims, eps: float) -> Tensor:
        deviations = centered(input, axes)
        scale = inverse_deviation(deviations, axes, eps)
        normal = deviations * scale
        return scale * (centered(upstream, axes) - normal * mean(upstream * normal, axes, True))

    def affine(input: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        scaled = input if weight is None else input * weight
        return scaled if bias is None else scaled + bias

    def check_affine(name: str, tensor: Tensor | None, input: Tensor, shape: Dims) -> None:
        if tensor is not None:
            check_same_dtype(name, tensor, input)
            check(tensor.shape == shape, f"{name} has shape {tensor.shape}, but normalized_shape is {shape}")

    def check_trailing(input: Tensor, normalized_shape: Dims, weight: Tensor | None) -> None:
        check_float("input", input.dtype)
        count = len(normalized_shape)
        check(
            count > 0 and input.shape[-count:] == normalized_shape,
            f"input {input.shape} does not end in normalized_shape {normalized_shape}",
        )
        check_affine("weight", weight, input, normalized_shape)

- op: layer_norm
  doc: Gives the trailing dimensions mean 0 and variance 1, then scales and shifts them.
  args: (Tensor input, int[] normalized_shape, Tensor? weight = None, Tensor? bias = None, float eps = 1e-5)
  infer: |
    check_trailing(input, normalized_shape, weight)
    check_affine("bias", bias, input, normalized_shape)
    return same_as(input)
  kernel: layer_norm
  composite: affine(standardized(input, trailing_axes(input, len(normalized_shape)), eps), weight, bias)
  backward:
    input: standardized_grad(affine(grad, weight, None), input, trailing_axes(input, len(normalized_shape)), eps)
    weight: grad * layer_norm(input, normalized_shape, None, None, eps)
    bias: grad
  backward_fast: layer_norm_grad
  fast_for: [input, weight, bias]
  forms: [functional]

- op: rms_norm
  doc: Gives the trailing dimensions a mean square of 1, then scales them.
  args: (Tensor input, int[] normalized_shape, Tensor? weight, float eps)
  infer: |
    check_trailing(input, normalized_shape, weight)
    return same_as(input)
  kernel: rms_norm
  composite: |
    axes = trailing_axes(input, len(normalized_shape))
    return affine(input * inverse_deviation(input, axes, eps), weight, None)
  backward:
    input: |
      axes = trailing_axes(input, len(normalized_shape))
      scale = inverse_deviation(input, axes, eps)
      normal = input * scale
      upstream = affine(grad, weight, None)
      return scale * (upstream - normal * mean(upstream * normal, axes, True))
    weight: grad * rms_norm(input, normalized_shape, None, eps)
  backward_fast: rms_norm_grad
  fast_for: [input, weight]

# These take (batch, channels, ...), with a weight and a bias for each channel.
- define: |
    def check_per_channel(name: str, tensor: Tensor | None, input: Tensor) -> None:
        if tensor is not None:
            check_same_dtype(name, tensor, input)
            check(
                tensor.shape == input.shape[1:2],
                f"{name} has shape {tensor.shape}, but input {input.shape} has {input.shape[1]} channels",
            )

    def check_channels(input: Tensor, weight: Tensor | None, bias: Tensor | None) -> None:
        check_float("input", input.dtype)
        check(input.ndim >= 2, f"input must have a batch and a channel dimension, but has shape {input.shape}")
        check_per_channel("weight", weight, input)
        check_per_channel("bias", bias, input)

    def all_but_channels(input: Tensor) -> Dims:
        return tuple(d for d in range(input.ndim) if d != 1)

    def channel_affine(input: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        shape = (input.shape[1],) + (1,) * (input.ndim - 2)
        return affine(input, None if weight is None else reshape(weight, shape), None if bias is None else reshape(bias, shape))

    def in_groups(input: Tensor, groups: int) -> Tensor:
        return reshape(input, (input.shape[0], groups, input.shape[1] // groups * product(input.shape[2:])))

- op: batch_norm
  doc: >
    Gives each channel mean 0 and variance 1 over the batch, then scales and shifts it. Each
    channel's mean and unbiased variance come too, without a gradient; they are 0 for an empty batch.
  args: (Tensor input, Tensor? weight = None, Tensor? bias = None, float eps = 1e-5)
  returns: [output, average, variance]
  infer: |
    check_channels(input, weight, bias)
    check(
        reduced_count(input.shape, all_but_channels(input)) != 1,
        f"training needs more than 1 value per channel, but input has shape {input.shape}",
        ValueError,
    )
    statistic = TensorType(input.shape[1:2], compute_dtype(input.dtype))
    return same_as(input), statistic, statistic
  kernel: batch_norm
  composite: |
    axes = all_but_channels(input)
    count = reduced_count(input.shape, axes)
    deviations = centered(input, axes)
    return (
        channel_affine(standardized(input, axes, eps), weight, bias),
        detach(sum(input, axes, False) / max(count, 1)),
        detach(sum(deviations * deviations, axes, False) / max(count - 1, 1)),
    )
  backward:
    input: standardized_grad(channel_affine(grad_output, weight, None), input, all_but_channels(input), eps)
    weight: |
      axes = all_but_channels(input)
      return sum(grad_output * standardized(input, axes, eps), axes, False)
    bias: sum(grad_output, all_but_channels(grad_output), False)
  backward_fast: batch_norm_grad
  fast_for: [input, weight, bias]

- op: group_norm
  doc: Gives each example's groups of channels mean 0 and variance 1, then scales and shifts each channel.
  args: (Tensor input, int num_groups, Tensor? weight = None, Tensor? bias = None, float eps = 1e-5)
  infer: |
    check_channels(input, weight, bias)
    check(num_groups > 0, f"num_groups must be positive, but is {num_groups}", ValueError)
    check(
        input.shape[1] % num_groups == 0,
        f"the {input.shape[1]} channels of input {input.shape} cannot be split into {num_groups} groups",
    )
    return same_as(input)
  kernel: group_norm
  composite: |
    normal = standardized(in_groups(input, num_groups), (2,), eps)
    return channel_affine(reshape(normal, input.shape), weight, bias)
  backward:
    input: |
      upstream = in_groups(channel_affine(grad, weight, None), num_groups)
      return reshape(standardized_grad(upstream, in_groups(input, num_groups), (2,), eps), input.shape)
    weight: sum(grad * group_norm(input, num_groups, None, None, eps), all_but_channels(input), False)
    bias: sum(grad, all_but_channels(grad), False)
  backward_fast: group_norm_grad
  fast_for: [input, weight, bias]
  forms: [functional]

- op: rescale
  doc: "`(input + offset) * scale + shift`: a norm whose statistics are given, in one pass."
  args: (Tensor input, Tensor offset, Tensor scale, Tensor shift)
  kind: elementwise
  dtypes: all
  composite: (input + offset) * scale + shift
  backward:
    input: grad * scale
    offset: grad * scale
    scale: grad * (input + offset)
    shift: grad
  forms: []
