# Pooling over the last one to three dimensions, which make a plane. `padding` holds the amounts
# before each axis and then those after it. With `ceil_mode` a last window may overhang the padding,
# as long as it starts before the input ends. An index counts a plane's elements in order.

- define: |
    def plane_of(shape: Dims, rank: int) -> Dims:
        return shape[len(shape) - rank :]

    def with_plane(shape: Dims, plane: Dims) -> Dims:
        return shape[: len(shape) - len(plane)] + plane

    def check_plane(shape: Dims, rank: int) -> None:
        check(rank >= 1 and rank <= 3, f"one to three axes can be pooled, but not {rank}", ValueError)
        check(len(shape) >= rank, f"shape {shape} does not have {rank} axes to pool")
        for size in plane_of(shape, rank):
            check(size > 0, f"shape {shape} is empty along an axis to pool")

    def check_amounts(name: str, amounts: Dims, count: int, least: int) -> None:
        check(len(amounts) == count, f"{name} must be {count} numbers, but is {amounts}", ValueError)
        for amount in amounts:
            check(amount >= least and amount < 2147483648, f"{name} must be from {least} to 2147483647, but is {amounts}", ValueError)

    def pooled_shape(shape: Dims, kernel: Dims, stride: Dims, padding: Dims, dilation: Dims, ceil_mode: bool) -> Dims:
        rank = len(kernel)
        check_plane(shape, rank)
        check_amounts("kernel_size", kernel, rank, 1)
        check_amounts("stride", stride, rank, 1)
        check_amounts("padding", padding, 2 * rank, 0)
        check_amounts("dilation", dilation, rank, 1)
        plane = plane_of(shape, rank)
        counts = ()
        for i in range(rank):
            span = dilation[i] * (kernel[i] - 1) + 1
            slack = plane[i] + padding[i] + padding[rank + i] - span + (stride[i] - 1 if ceil_mode else 0)
            check(slack >= 0, f"a window of {kernel} with dilation {dilation} does not fit {plane} with padding {padding}")
            check(
                padding[i] < span and padding[rank + i] < span and (padding[i] == 0 or dilation[i] <= plane[i]),
                f"a window of {kernel} with dilation {dilation} would hold nothing of {plane} but the padding {padding}",
                ValueError,
            )
            last = slack // stride[i]
            counts += ((min(last, (plane[i] + padding[i] - 1) // stride[i]) if ceil_mode else last) + 1,)
        return with_plane(shape, counts)

    def adapted_shape(shape: Dims, output_size: Dims) -> Dims:
        check_plane(shape, len(output_size))
        check_amounts("output_size", output_size, len(output_size), 0)
        return with_plane(shape, output_size)

    def check_ordered(input: Tensor) -> None:
        check(input.dtype != bool_, "booleans are not supported", DTypeError)

# The composites read a plane through a table with a row for each window. It holds the index of
# each element in the window, and -1 for what lies outside the plane.
- define: |
    def with_axis(table: Tensor, places: Tensor, size: int) -> Tensor:
        outer = reshape(table, (table.shape[0], 1, table.shape[1], 1))
        inner = reshape(places, (places.shape[0], 1, places.shape[1]))
        joined = where((outer < 0) | (inner < 0) | (inner >= size), -1, outer * size + inner)
        return reshape(joined, (table.shape[0] * places.shape[0], table.shape[1] * places.shape[1]))

    def sliding_table(plane: Dims, counts: Dims, kernel: Dims, stride: Dims, padding: Dims, dilation: Dims) -> Tensor:
        table = full((1, 1), 0, int64)
        for i in range(len(plane)):
            starts = unsqueeze(iota(counts[i]) * stride[i] - padding[i], 1)
            table = with_axis(table, starts + iota(kernel[i]) * dilation[i], plane[i])
        return table

    def adaptive_table(plane: Dims, counts: Dims) -> Tensor:
        table = full((1, 1), 0, int64)
        for i in range(len(plane)):
            count = max(counts[i], 1)
            edges = unsqueeze(iota(counts[i]) * plane[i], 1)
            places = edges // count + iota((plane[i] - 1) // count + 2)
            table = with_axis(table, where(places * count < edges + plane[i], places, -1), plane[i])
        return table

    def flat_planes(input: Tensor, rank: int) -> Tensor:
        return reshape(input, (product(input.shape[: input.ndim - rank]), product(plane_of(input.shape, rank))))

    def each_planes_index(table: Tensor, planes: int) -> Tensor:
        size = product(table.shape)
        return expand(reshape(maximum(table, 0), (1, size)), (planes, size))

    def read_windows(input: Tensor, rank: int, table: Tensor) -> Tensor:
        planes = flat_planes(input, rank)
        return reshape(gather(planes, 1, each_planes_index(table, planes.shape[0])), planes.shape[:1] + table.shape)

    def largest_in_windows(input: Tensor, rank: int, table: Tensor) -> Tensor:
        # The first largest element wins, or else the last NaN. What lies outside is replaced by
        # the window's last element, which changes neither.
        last = amax(table, (1,), True)
        places = where(table < 0, last, table)
        items = read_windows(input, rank, places)
        first = amin(where(items == amax(items, (2,), True), places, last), (2,), False)
        last_nan = amax(where(items != items, places, -1), (2,), False)
        return where(last_nan < 0, first, last_nan)

    def window_sizes(table: Tensor) -> Tensor:
        return sum(table >= 0, (1,), False)

    def window_means(input: Tensor, rank: int, table: Tensor, divisors: Tensor) -> Tensor:
        return sum(where(table < 0, 0, read_windows(input, rank, table)), (2,), False) / divisors

    def spread_over_windows(grad: Tensor, plane: Dims, table: Tensor, divisors: Tensor) -> Tensor:
        shares = where(table < 0, 0, unsqueeze(flat_planes(grad, len(plane)) / divisors, 2))
        planes = shares.shape[0]
        empty = zeros((planes, product(plane)), grad.dtype)
        total = scatter_add(empty, 1, each_planes_index(table, planes), flat_planes(shares, 2))
        return reshape(total, with_plane(grad.shape, plane))

    def sliding_divisors(plane: Dims, counts: Dims, kernel: Dims, stride: Dims, padding: Dims, dilation: Dims, count_padding: bool, divisor: int) -> Tensor:
        rank = len(plane)
        if divisor != 0:
            return full((), divisor, int64)
        if not count_padding:
            return window_sizes(sliding_table(plane, counts, kernel, stride, padding, dilation))
        padded = tuple(plane[i] + padding[i] + padding[rank + i] for i in range(rank))
        return window_sizes(sliding_table(padded, counts, kernel, stride, (0,) * rank, dilation))

- op: max_pool
  doc: The largest element of each window, or NaN if there is one. Among ties the first gets the gradient.
  args: &sliding (Tensor input, int[] kernel_size, int[] stride, int[] padding, int[] dilation, bool ceil_mode = False)
  infer: |
    check_ordered(input)
    return TensorType(pooled_shape(input.shape, kernel_size, stride, padding, dilation, ceil_mode), input.dtype)
  kernel: max_pool
  composite: |
    rank = len(kernel_size)
    indices = max_pool_indices(input, kernel_size, stride, padding, dilation, ceil_mode)
    return reshape(gather(flat_planes(input, rank), 1, flat_planes(indices, rank)), indices.shape)
  backward:
    input: |
      rank = len(kernel_size)
      indices = flat_planes(max_pool_indices(input, kernel_size, stride, padding, dilation, ceil_mode), rank)
      empty = zeros((indices.shape[0], product(plane_of(input.shape, rank))), grad.dtype)
      return reshape(scatter_add(empty, 1, indices, flat_planes(grad, rank)), input.shape)
  backward_fast: max_pool_grad
  fast_for: [input]
  axes: []

- op: max_pool_indices
  doc: Where `max_pool` finds its results.
  args: *sliding
  infer: |
    check_ordered(input)
    return TensorType(pooled_shape(input.shape, kernel_size, stride, padding, dilation, ceil_mode), int64)
  kernel: max_pool_indices
  composite: |
    rank = len(kernel_size)
    shape = pooled_shape(input.shape, kernel_size, stride, padding, dilation, ceil_mode)
    table = sliding_table(plane_of(input.shape, rank), plane_of(shape, rank), kernel_size, stride, padding, dilation)
    return reshape(largest_in_windows(input, rank, table), shape)
  axes: []

- op: adaptive_max_pool_indices
  doc: Like `max_pool_indices`, for the windows of `adaptive_avg_pool`.
  args: (Tensor input, int[] output_size)
  infer: |
    check_ordered(input)
    return TensorType(adapted_shape(input.shape, output_size), int64)
  kernel: adaptive_max_pool_indices
  composite: |
    rank = len(output_size)
    table = adaptive_table(plane_of(input.shape, rank), output_size)
    return reshape(largest_in_windows(input, rank, table), with_plane(input.shape, output_size))
  axes: []

- op: avg_pool
  doc: >
    The sum of each window over `divisor`. If that is 0, over the number of elements that the window
    has in the input, and with `count_include_pad` in the padding too.
  args: >
    (Tensor input, int[] kernel_size, int[] stride, int[] padding, int[] dilation,
    bool ceil_mode = False, bool count_include_pad = True, int divisor = 0)
  infer: |
    check_float("input", input.dtype)
    return TensorType(pooled_shape(input.shape, kernel_size, stride, padding, dilation, ceil_mode), input.dtype)
  kernel: avg_pool
  composite: |
    rank = len(kernel_size)
    shape = pooled_shape(input.shape, kernel_size, stride, padding, dilation, ceil_mode)
    plane = plane_of(input.shape, rank)
    table = sliding_table(plane, plane_of(shape, rank), kernel_size, stride, padding, dilation)
    divisors = sliding_divisors(plane, plane_of(shape, rank), kernel_size, stride, padding, dilation, count_include_pad, divisor)
    return reshape(window_means(input, rank, table, divisors), shape)
  backward:
    input: |
      plane = plane_of(input.shape, len(kernel_size))
      return avg_pool_grad(grad, plane, kernel_size, stride, padding, dilation, ceil_mode, count_include_pad, divisor)
  axes: []
  linear: [input]

- op: avg_pool_grad
  doc: The adjoint of `avg_pool` on planes of `input_size`.
  args: >
    (Tensor grad_output, int[] input_size, int[] kernel_size, int[] stride, int[] padding,
    int[] dilation, bool ceil_mode = False, bool count_include_pad = True, int divisor = 0)
  infer: |
    check_float("grad_output", grad_output.dtype)
    check(len(input_size) == len(kernel_size), f"input_size {input_size} and kernel_size {kernel_size} differ in length")
    shape = with_plane(grad_output.shape, input_size)
    pooled = pooled_shape(shape, kernel_size, stride, padding, dilation, ceil_mode)
    check_type("grad_output", grad_output, TensorType(pooled, grad_output.dtype))
    return TensorType(shape, grad_output.dtype)
  kernel: avg_pool_grad
  composite: |
    counts = plane_of(grad_output.shape, len(input_size))
    table = sliding_table(input_size, counts, kernel_size, stride, padding, dilation)
    divisors = sliding_divisors(input_size, counts, kernel_size, stride, padding, dilation, count_include_pad, divisor)
    return spread_over_windows(grad_output, input_size, table, divisors)
  backward:
    grad_output: avg_pool(grad, kernel_size, stride, padding, dilation, ceil_mode, count_include_pad, divisor)
  axes: []
  linear: [grad_output]

- op: adaptive_avg_pool
  doc: >
    The means of `output_size` windows that share out each axis. Of n windows along an axis of size
    s, the i-th runs from `i * s / n` rounded down to `(i + 1) * s / n` rounded up.
  args: (Tensor input, int[] output_size)
  infer: |
    check_float("input", input.dtype)
    return TensorType(adapted_shape(input.shape, output_size), input.dtype)
  kernel: adaptive_avg_pool
  composite: |
    rank = len(output_size)
    table = adaptive_table(plane_of(input.shape, rank), output_size)
    return reshape(window_means(input, rank, table, window_sizes(table)), with_plane(input.shape, output_size))
  backward:
    input: adaptive_avg_pool_grad(grad, plane_of(input.shape, len(output_size)))
  axes: []
  linear: [input]

- op: adaptive_avg_pool_grad
  doc: The adjoint of `adaptive_avg_pool` on planes of `input_size`.
  args: (Tensor grad_output, int[] input_size)
  infer: |
    check_float("grad_output", grad_output.dtype)
    check_plane(input_size, len(input_size))
    check(grad_output.ndim >= len(input_size), f"grad_output {grad_output.shape} has fewer axes than input_size {input_size}")
    return TensorType(with_plane(grad_output.shape, input_size), grad_output.dtype)
  kernel: adaptive_avg_pool_grad
  composite: |
    table = adaptive_table(input_size, plane_of(grad_output.shape, len(input_size)))
    return spread_over_windows(grad_output, input_size, table, window_sizes(table))
  backward:
    grad_output: adaptive_avg_pool(grad, plane_of(grad_output.shape, len(input_size)))
  axes: []
  linear: [grad_output]
