# A convolution and its two adjoints, each the derivative of the others, for images of two and of
# three dimensions. `padding` has the near side of each axis and then the far sides, as in (top,
# left, bottom, right), and a negative side crops. `layout` is that of the images; a weight is always
# (output, input / groups, *kernel) as seen from the convolution.

- define: |
    def channel_axis(layout: str) -> int:
        return 3 if layout == "NHWC" else 4 if layout == "NDHWC" else 1

    def image_size(image: Dims, layout: str) -> Dims:
        return image[2:] if channel_axis(layout) == 1 else image[1:-1]

    def image_shape(batch: int, channels: int, size: Dims, layout: str) -> Dims:
        return (batch, channels) + size if channel_axis(layout) == 1 else (batch,) + size + (channels,)

    def check_window(input: Tensor, rank: int, kernel: Dims, stride: Dims, padding: Dims, dilation: Dims, groups: int, layout: str) -> None:
        if rank == 2:
            check(layout == "NCHW" or layout == "NHWC", f"layout must be NCHW or NHWC, but is {layout}", ValueError)
        else:
            check(layout == "NCDHW" or layout == "NDHWC", f"layout must be NCDHW or NDHWC, but is {layout}", ValueError)
        check_float("input", input.dtype)
        check(input.ndim == rank + 2, f"input must have {rank + 2} dimensions, but has shape {input.shape}")
        check(len(kernel) == rank, f"the kernel's size must be {rank} positive numbers, but is {kernel}")
        check(len(stride) == rank, f"stride must be {rank} positive numbers, but is {stride}", ValueError)
        check(len(dilation) == rank, f"dilation must be {rank} positive numbers, but is {dilation}", ValueError)
        for i in range(rank):
            check(kernel[i] > 0, f"the kernel's size must be {rank} positive numbers, but is {kernel}")
            check(stride[i] > 0, f"stride must be {rank} positive numbers, but is {stride}", ValueError)
            check(dilation[i] > 0, f"dilation must be {rank} positive numbers, but is {dilation}", ValueError)
        check(len(padding) == 2 * rank, f"padding must be {rank} near sides and then {rank} far sides, but is {padding}", ValueError)
        check(groups > 0, f"groups must be positive, but is {groups}", ValueError)
        for amount in stride + padding + dilation:
            check(amount > -2147483648 and amount < 2147483648, f"a stride, padding or dilation of {amount} is too large", ValueError)

    def check_convolution(input: Tensor, weight: Tensor, rank: int, stride: Dims, padding: Dims, dilation: Dims, groups: int, layout: str) -> None:
        check(weight.ndim == rank + 2, f"weight must have {rank + 2} dimensions, but has shape {weight.shape}")
        check_window(input, rank, weight.shape[2:], stride, padding, dilation, groups, layout)
        check_same_dtype("weight", weight, input)
        check(weight.shape[0] % groups == 0, f"weight {weight.shape} cannot be split into {groups} groups")

    def convolved_size(size: Dims, kernel: Dims, stride: Dims, padding: Dims, dilation: Dims) -> Dims:
        rank = len(size)
        slack = tuple(size[i] + padding[i] + padding[i + rank] - dilation[i] * (kernel[i] - 1) - 1 for i in range(rank))
        for spare in slack:
            check(spare >= 0, f"a kernel of {kernel} with dilation {dilation} does not fit an image of {size} with padding {padding}")
        return tuple(slack[i] // stride[i] + 1 for i in range(rank))

    def spread_size(size: Dims, kernel: Dims, stride: Dims, dilation: Dims) -> Dims:
        return tuple((size[i] - 1) * stride[i] + dilation[i] * (kernel[i] - 1) + 1 for i in range(len(size)))

    def conv_shape(input: Tensor, weight: Tensor, bias: Tensor | None, rank: int, stride: Dims, padding: Dims, dilation: Dims, groups: int, layout: str) -> Dims:
        check_convolution(input, weight, rank, stride, padding, dilation, groups, layout)
        channels = input.shape[channel_axis(layout)]
        check(
            channels == weight.shape[1] * groups,
            f"input has {channels} channels, but weight {weight.shape} expects {weight.shape[1] * groups}",
        )
        check_bias(bias, input, weight.shape[0])
        size = convolved_size(image_size(input.shape, layout), weight.shape[2:], stride, padding, dilation)
        return image_shape(input.shape[0], weight.shape[0], size, layout)

    def conv_transpose_shape(input: Tensor, weight: Tensor, bias: Tensor | None, rank: int, stride: Dims, padding: Dims, dilation: Dims, groups: int, layout: str) -> Dims:
        check_convolution(input, weight, rank, stride, padding, dilation, groups, layout)
        channels = input.shape[channel_axis(layout)]
        check(channels == weight.shape[0], f"input has {channels} channels, but weight {weight.shape} expects {weight.shape[0]}")
        check_bias(bias, input, weight.shape[1] * groups)
        source = image_size(input.shape, layout)
        spread = spread_size(source, weight.shape[2:], stride, dilation)
        size = tuple(spread[i] - padding[i] - padding[i + rank] for i in range(rank))
        for axis in range(rank):
            check(source[axis] > 0, f"input {input.shape} has an empty image")
            check(size[axis] >= 0, f"padding {padding} crops more than the whole image of {spread}")
        return image_shape(input.shape[0], weight.shape[1] * groups, size, layout)

    def conv_weight_shape(input: Tensor, grad_output: Tensor, rank: int, kernel: Dims, stride: Dims, padding: Dims, dilation: Dims, groups: int, layout: str) -> Dims:
        check_window(input, rank, kernel, stride, padding, dilation, groups, layout)
        check_same_dtype("grad_output", grad_output, input)
        check(grad_output.ndim == rank + 2, f"grad_output must have {rank + 2} dimensions, but has shape {grad_output.shape}")
        inputs = input.shape[channel_axis(layout)]
        outputs = grad_output.shape[channel_axis(layout)]
        check(inputs % groups == 0 and outputs % groups == 0, f"{inputs} and {outputs} channels cannot be split into {groups} groups")
        size = convolved_size(image_size(input.shape, layout), kernel, stride, padding, dilation)
        expected = image_shape(input.shape[0], outputs, size, layout)
        check(grad_output.shape == expected, f"grad_output has shape {grad_output.shape}, but input {input.shape} gives {expected}")
        return (outputs, inputs // groups) + kernel

    def restoring_padding(response: Dims, kernel: Dims, image: Dims, stride: Dims, padding: Dims, dilation: Dims, layout: str) -> Dims:
        # The far sides are padded so as to give back the rows and columns that the stride skipped.
        spread = spread_size(image_size(response, layout), kernel, stride, dilation)
        size = image_size(image, layout)
        return padding[: len(size)] + tuple(spread[i] - padding[i] - size[i] for i in range(len(size)))

    def batch_into_channels(images: Tensor, layout: str) -> Tensor:
        # Each example has a weight of its own, so it becomes a group.
        axis = channel_axis(layout)
        moved = permute(images, tuple(d + 1 if d < axis else 0 if d == axis else d for d in range(images.ndim)))
        return reshape(moved, replaced(images.shape[1:], axis, images.shape[0] * images.shape[axis + 1]))

    def batch_out_of_channels(images: Tensor, batch_size: int, layout: str) -> Tensor:
        axis = channel_axis(layout)
        split = images.shape[:axis] + (batch_size, images.shape[axis] // batch_size) + images.shape[axis + 1 :]
        return permute(reshape(images, split), (axis,) + tuple(d for d in range(len(split)) if d != axis))

    def sum_per_channel(grad: Tensor, layout: str) -> Tensor:
        return sum(grad, tuple(d for d in range(grad.ndim) if d != channel_axis(layout)), False)

- op: conv2d
  doc: The cross-correlation of a batch of images with a bank of kernels.
  descriptor: Convolution2d
  args: >
    (Tensor input, Tensor weight, Tensor? bias = None, int[] stride = (1, 1),
    int[] padding = (0, 0, 0, 0), int[] dilation = (1, 1), int groups = 1, str layout = "NCHW")
  infer: TensorType(conv_shape(input, weight, bias, 2, stride, padding, dilation, groups, layout), input.dtype)
  kernel: conv
  backward:
    input: |
      sides = restoring_padding(grad.shape, weight.shape[2:], input.shape, stride, padding, dilation, layout)
      return conv_transpose2d(grad, weight, None, stride, sides, dilation, groups, layout)
    weight: conv2d_weight_grad(input, grad, weight.shape[2:], stride, padding, dilation, groups, layout)
    bias: sum_per_channel(grad, layout)
  batch: |
    if not weight_batched and not bias_batched:
        return conv2d(merge_batch(input), weight, bias, stride, padding, dilation, groups, layout)
    images = batch_into_channels(batched(input, input_batched, batch_size), layout)
    kernels = merge_batch(batched(weight, weight_batched, batch_size))
    shifts = None if bias is None else merge_batch(batched(bias, bias_batched, batch_size))
    result = conv2d(images, kernels, shifts, stride, padding, dilation, groups * batch_size, layout)
    return batch_out_of_channels(result, batch_size, layout)

- op: conv_transpose2d
  doc: The adjoint of `conv2d` in its input. Padding crops the result, and a negative side extends it.
  descriptor: TransposeConvolution2d
  args: >
    (Tensor input, Tensor weight, Tensor? bias = None, int[] stride = (1, 1),
    int[] padding = (0, 0, 0, 0), int[] dilation = (1, 1), int groups = 1, str layout = "NCHW")
  infer: TensorType(conv_transpose_shape(input, weight, bias, 2, stride, padding, dilation, groups, layout), input.dtype)
  kernel: conv_transpose
  backward:
    input: conv2d(grad, weight, None, stride, padding, dilation, groups, layout)
    weight: conv2d_weight_grad(grad, input, weight.shape[2:], stride, padding, dilation, groups, layout)
    bias: sum_per_channel(grad, layout)
  batch: |
    if not weight_batched and not bias_batched:
        return conv_transpose2d(merge_batch(input), weight, bias, stride, padding, dilation, groups, layout)
    images = batch_into_channels(batched(input, input_batched, batch_size), layout)
    kernels = merge_batch(batched(weight, weight_batched, batch_size))
    shifts = None if bias is None else merge_batch(batched(bias, bias_batched, batch_size))
    result = conv_transpose2d(images, kernels, shifts, stride, padding, dilation, groups * batch_size, layout)
    return batch_out_of_channels(result, batch_size, layout)

- op: conv2d_weight_grad
  doc: The adjoint of `conv2d` in its weight.
  descriptor: Convolution2dWeightGrad
  args: >
    (Tensor input, Tensor grad_output, int[] kernel_size, int[] stride = (1, 1),
    int[] padding = (0, 0, 0, 0), int[] dilation = (1, 1), int groups = 1, str layout = "NCHW")
  infer: TensorType(conv_weight_shape(input, grad_output, 2, kernel_size, stride, padding, dilation, groups, layout), input.dtype)
  kernel: conv_weight_grad
  backward:
    input: |
      sides = restoring_padding(grad_output.shape, kernel_size, input.shape, stride, padding, dilation, layout)
      return conv_transpose2d(grad_output, grad, None, stride, sides, dilation, groups, layout)
    grad_output: conv2d(input, grad, None, stride, padding, dilation, groups, layout)
  batch: |
    images = batch_into_channels(batched(input, input_batched, batch_size), layout)
    slopes = batch_into_channels(batched(grad_output, grad_output_batched, batch_size), layout)
    return conv2d_weight_grad(images, slopes, kernel_size, stride, padding, dilation, groups * batch_size, layout)
  linear: [input, grad_output]

- op: conv3d
  doc: The cross-correlation of a batch of volumes with a bank of kernels.
  descriptor: Convolution3d
  args: >
    (Tensor input, Tensor weight, Tensor? bias = None, int[] stride = (1, 1, 1),
    int[] padding = (0, 0, 0, 0, 0, 0), int[] dilation = (1, 1, 1), int groups = 1, str layout = "NCDHW")
  infer: TensorType(conv_shape(input, weight, bias, 3, stride, padding, dilation, groups, layout), input.dtype)
  kernel: conv
  backward:
    input: |
      sides = restoring_padding(grad.shape, weight.shape[2:], input.shape, stride, padding, dilation, layout)
      return conv_transpose3d(grad, weight, None, stride, sides, dilation, groups, layout)
    weight: conv3d_weight_grad(input, grad, weight.shape[2:], stride, padding, dilation, groups, layout)
    bias: sum_per_channel(grad, layout)
  batch: |
    if not weight_batched and not bias_batched:
        return conv3d(merge_batch(input), weight, bias, stride, padding, dilation, groups, layout)
    images = batch_into_channels(batched(input, input_batched, batch_size), layout)
    kernels = merge_batch(batched(weight, weight_batched, batch_size))
    shifts = None if bias is None else merge_batch(batched(bias, bias_batched, batch_size))
    result = conv3d(images, kernels, shifts, stride, padding, dilation, groups * batch_size, layout)
    return batch_out_of_channels(result, batch_size, layout)

- op: conv_transpose3d
  doc: The adjoint of `conv3d` in its input. Padding crops the result, and a negative side extends it.
  descriptor: TransposeConvolution3d
  args: >
    (Tensor input, Tensor weight, Tensor? bias = None, int[] stride = (1, 1, 1),
    int[] padding = (0, 0, 0, 0, 0, 0), int[] dilation = (1, 1, 1), int groups = 1, str layout = "NCDHW")
  infer: TensorType(conv_transpose_shape(input, weight, bias, 3, stride, padding, dilation, groups, layout), input.dtype)
  kernel: conv_transpose
  backward:
    input: conv3d(grad, weight, None, stride, padding, dilation, groups, layout)
    weight: conv3d_weight_grad(grad, input, weight.shape[2:], stride, padding, dilation, groups, layout)
    bias: sum_per_channel(grad, layout)
  batch: |
    if not weight_batched and not bias_batched:
        return conv_transpose3d(merge_batch(input), weight, bias, stride, padding, dilation, groups, layout)
    images = batch_into_channels(batched(input, input_batched, batch_size), layout)
    kernels = merge_batch(batched(weight, weight_batched, batch_size))
    shifts = None if bias is None else merge_batch(batched(bias, bias_batched, batch_size))
    result = conv_transpose3d(images, kernels, shifts, stride, padding, dilation, groups * batch_size, layout)
    return batch_out_of_channels(result, batch_size, layout)

- op: conv3d_weight_grad
  doc: The adjoint of `conv3d` in its weight.
  descriptor: Convolution3dWeightGrad
  args: >
    (Tensor input, Tensor grad_output, int[] kernel_size, int[] stride = (1, 1, 1),
    int[] padding = (0, 0, 0, 0, 0, 0), int[] dilation = (1, 1, 1), int groups = 1, str layout = "NCDHW")
  infer: TensorType(conv_weight_shape(input, grad_output, 3, kernel_size, stride, padding, dilation, groups, layout), input.dtype)
  kernel: conv_weight_grad
  backward:
    input: |
      sides = restoring_padding(grad_output.shape, kernel_size, input.shape, stride, padding, dilation, layout)
      return conv_transpose3d(grad_output, grad, None, stride, sides, dilation, groups, layout)
    grad_output: conv3d(input, grad, None, stride, padding, dilation, groups, layout)
  batch: |
    images = batch_into_channels(batched(input, input_batched, batch_size), layout)
    slopes = batch_into_channels(batched(grad_output, grad_output_batched, batch_size), layout)
    return conv3d_weight_grad(images, slopes, kernel_size, stride, padding, dilation, groups * batch_size, layout)
  linear: [input, grad_output]
