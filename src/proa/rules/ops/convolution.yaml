# A convolution and its two adjoints, each the derivative of the others. `padding` is (top, left,
# bottom, right), and a negative side crops. `layout` is that of the images; a weight is always
# (output, input / groups, height, width) as seen from conv2d.

- define: |
    def channel_axis(layout: str) -> int:
        return 1 if layout == "NCHW" else 3

    def image_size(image: Dims, layout: str) -> Dims:
        return image[2:] if layout == "NCHW" else image[1:3]

    def image_shape(batch: int, channels: int, size: Dims, layout: str) -> Dims:
        return (batch, channels) + size if layout == "NCHW" else (batch,) + size + (channels,)

    def check_window(input: Tensor, kernel: Dims, stride: Dims, padding: Dims, dilation: Dims, groups: int, layout: str) -> None:
        check(layout == "NCHW" or layout == "NHWC", f"layout must be NCHW or NHWC, but is {layout}", ValueError)
        check_float("input", input.dtype)
        check(input.ndim == 4, f"input must have 4 dimensions, but has shape {input.shape}")
        check(len(kernel) == 2 and kernel[0] > 0 and kernel[1] > 0, f"the kernel's size must be two positive numbers, but is {kernel}")
        check(len(stride) == 2 and stride[0] > 0 and stride[1] > 0, f"stride must be two positive numbers, but is {stride}", ValueError)
        check(len(dilation) == 2 and dilation[0] > 0 and dilation[1] > 0, f"dilation must be two positive numbers, but is {dilation}", ValueError)
        check(len(padding) == 4, f"padding must be (top, left, bottom, right), but is {padding}", ValueError)
        check(groups > 0, f"groups must be positive, but is {groups}", ValueError)
        for amount in stride + padding + dilation:
            check(amount > -2147483648 and amount < 2147483648, f"a stride, padding or dilation of {amount} is too large", ValueError)

    def check_weight(weight: Tensor, input: Tensor, groups: int) -> None:
        check_same_dtype("weight", weight, input)
        check(weight.shape[0] % groups == 0, f"weight {weight.shape} cannot be split into {groups} groups")

    def convolved_size(size: Dims, kernel: Dims, stride: Dims, padding: Dims, dilation: Dims) -> Dims:
        slack = tuple(size[i] + padding[i] + padding[i + 2] - dilation[i] * (kernel[i] - 1) - 1 for i in range(2))
        check(
            slack[0] >= 0 and slack[1] >= 0,
            f"a kernel of {kernel} with dilation {dilation} does not fit an image of {size} with padding {padding}",
        )
        return tuple(slack[i] // stride[i] + 1 for i in range(2))

    def spread_size(size: Dims, kernel: Dims, stride: Dims, dilation: Dims) -> Dims:
        return tuple((size[i] - 1) * stride[i] + dilation[i] * (kernel[i] - 1) + 1 for i in range(2))

    def conv2d_input_grad(grad: Tensor, weight: Tensor, image: Dims, stride: Dims, padding: Dims, dilation: Dims, groups: int, layout: str) -> Tensor:
        # The far sides are padded so as to give back the rows and columns that the stride skipped.
        spread = spread_size(image_size(grad.shape, layout), weight.shape[2:], stride, dilation)
        size = image_size(image, layout)
        sides = padding[:2] + tuple(spread[i] - padding[i] - size[i] for i in range(2))
        return conv_transpose2d(grad, weight, None, stride, sides, dilation, groups, layout)

    def batch_into_channels(images: Tensor, layout: str) -> Tensor:
        # Each example has a weight of its own, so it becomes a group.
        axis = channel_axis(layout)
        moved = permute(images, tuple(d + 1 if d < axis else 0 if d == axis else d for d in range(5)))
        return reshape(moved, replaced(images.shape[1:], axis, images.shape[0] * images.shape[axis + 1]))

    def batch_out_of_channels(images: Tensor, batch_size: int, layout: str) -> Tensor:
        axis = channel_axis(layout)
        split = images.shape[:axis] + (batch_size, images.shape[axis] // batch_size) + images.shape[axis + 1 :]
        return permute(reshape(images, split), (axis,) + tuple(d for d in range(5) if d != axis))

    def sum_per_channel(grad: Tensor, layout: str) -> Tensor:
        return sum(grad, tuple(d for d in range(4) if d != channel_axis(layout)), False)

- op: conv2d
  doc: The cross-correlation of a batch of images with a bank of kernels.
  descriptor: Convolution2d
  args: >
    (Tensor input, Tensor weight, Tensor? bias = None, int[] stride = (1, 1),
    int[] padding = (0, 0, 0, 0), int[] dilation = (1, 1), int groups = 1, str layout = "NCHW")
  infer: |
    check(weight.ndim == 4, f"weight must have 4 dimensions, but has shape {weight.shape}")
    check_window(input, weight.shape[2:], stride, padding, dilation, groups, layout)
    check_weight(weight, input, groups)
    channels = input.shape[channel_axis(layout)]
    check(
        channels == weight.shape[1] * groups,
        f"input has {channels} channels, but weight {weight.shape} expects {weight.shape[1] * groups}",
    )
    check_bias(bias, input, weight.shape[0])
    size = convolved_size(image_size(input.shape, layout), weight.shape[2:], stride, padding, dilation)
    return TensorType(image_shape(input.shape[0], weight.shape[0], size, layout), input.dtype)
  kernel: conv2d
  backward:
    input: conv2d_input_grad(grad, weight, input.shape, stride, padding, dilation, groups, layout)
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
  infer: |
    check(weight.ndim == 4, f"weight must have 4 dimensions, but has shape {weight.shape}")
    check_window(input, weight.shape[2:], stride, padding, dilation, groups, layout)
    check_weight(weight, input, groups)
    channels = input.shape[channel_axis(layout)]
    check(channels == weight.shape[0], f"input has {channels} channels, but weight {weight.shape} expects {weight.shape[0]}")
    check_bias(bias, input, weight.shape[1] * groups)
    source = image_size(input.shape, layout)
    check(source[0] > 0 and source[1] > 0, f"input {input.shape} has an empty image")
    spread = spread_size(source, weight.shape[2:], stride, dilation)
    size = tuple(spread[i] - padding[i] - padding[i + 2] for i in range(2))
    check(size[0] >= 0 and size[1] >= 0, f"padding {padding} crops more than the whole image of {spread}")
    return TensorType(image_shape(input.shape[0], weight.shape[1] * groups, size, layout), input.dtype)
  kernel: conv_transpose2d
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
  infer: |
    check_window(input, kernel_size, stride, padding, dilation, groups, layout)
    check_same_dtype("grad_output", grad_output, input)
    check(grad_output.ndim == 4, f"grad_output must have 4 dimensions, but has shape {grad_output.shape}")
    inputs = input.shape[channel_axis(layout)]
    outputs = grad_output.shape[channel_axis(layout)]
    check(inputs % groups == 0 and outputs % groups == 0, f"{inputs} and {outputs} channels cannot be split into {groups} groups")
    size = convolved_size(image_size(input.shape, layout), kernel_size, stride, padding, dilation)
    expected = image_shape(input.shape[0], outputs, size, layout)
    check(grad_output.shape == expected, f"grad_output has shape {grad_output.shape}, but input {input.shape} gives {expected}")
    return TensorType((outputs, inputs // groups) + kernel_size, input.dtype)
  kernel: conv2d_weight_grad
  backward:
    input: conv2d_input_grad(grad_output, grad, input.shape, stride, padding, dilation, groups, layout)
    grad_output: conv2d(input, grad, None, stride, padding, dilation, groups, layout)
  batch: |
    images = batch_into_channels(batched(input, input_batched, batch_size), layout)
    slopes = batch_into_channels(batched(grad_output, grad_output_batched, batch_size), layout)
    return conv2d_weight_grad(images, slopes, kernel_size, stride, padding, dilation, groups * batch_size, layout)
  linear: [input, grad_output]
