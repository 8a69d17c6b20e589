# Helpers that the `infer` formulas share. On a symbolic size, a comparison is true only where it
# is provable, except inside `check`, which lets pass what it cannot decide: it runs again when
# the sizes are known.

- define: |
    def wrap_dim(dim: int, ndim: int) -> int:
        # A 0-d tensor answers to dims 0 and -1.
        rank = max(ndim, 1)
        check(
            dim >= -rank and dim < rank,
            f"dim {dim} is out of range for a tensor of {ndim} dimensions",
            IndexError,
        )
        return dim + rank if dim < 0 else dim

    def wrap_dims(dims: Dims, ndim: int) -> Dims:
        wrapped = tuple(wrap_dim(dim, ndim) for dim in dims)
        for i in range(len(wrapped)):
            check(wrapped[i] not in wrapped[:i], f"dim {wrapped[i]} appears twice in {dims}")
        return wrapped

    def replaced(sizes: Dims, dim: int, size: int) -> Dims:
        return sizes[:dim] + (size,) + sizes[dim + 1 :]

    def check_sizes(shape: Dims) -> None:
        for size in shape:
            check(size >= 0, f"shape {shape} has a negative size")

    def broadcast_shapes(a: Dims, b: Dims) -> Dims:
        if a == b or len(b) == 0:
            return a
        if len(a) == 0:
            return b
        rank = max(len(a), len(b))
        shape = ()
        for d in range(-rank, 0):
            x = a[d] if -d <= len(a) else 1
            y = b[d] if -d <= len(b) else 1
            check(x == y or x == 1 or y == 1, f"shapes {a} and {b} do not broadcast")
            shape += (broadcast_size(x, y),)
        return shape

    def check_expands(shape: Dims, target: Dims) -> None:
        check(len(shape) <= len(target), f"shape {shape} does not broadcast to {target}")
        for d in range(-len(shape), 0):
            check(
                shape[d] == target[d] or shape[d] == 1,
                f"shape {shape} does not broadcast to {target}",
            )

- define: |
    def category(dtype: DType) -> int:
        return 2 if is_float(dtype) else 0 if dtype == bool_ else 1

    def promote_types(a: DType, b: DType) -> DType:
        low = min(a, b)
        high = max(a, b)
        if low == uint8 and high == int8:
            return int16
        if low == float16 and high == bfloat16:
            return float32
        return high

    def promotion_rank(operand: Tensor) -> int:
        # Within a category, tensors outrank 0-d tensors, which outrank Python numbers.
        return 3 * category(operand.dtype) + (0 if operand.weak else 1 if operand.ndim == 0 else 2)

    def own_dtype(operand: Tensor) -> DType:
        return default_dtype() if operand.weak and is_float(operand.dtype) else operand.dtype

    def result_type(a: Tensor, b: Tensor) -> DType:
        if a.dtype == b.dtype and not (a.weak and b.weak):
            return a.dtype
        if promotion_rank(a) == promotion_rank(b):
            return promote_types(own_dtype(a), own_dtype(b))
        return own_dtype(a) if promotion_rank(a) > promotion_rank(b) else own_dtype(b)

    def outranking(a: Tensor, b: Tensor) -> Tensor:
        return a if promotion_rank(a) >= promotion_rank(b) else b

    def float_dtype(dtype: DType) -> DType:
        return dtype if is_float(dtype) else default_dtype()

    def check_float(name: str, dtype: DType) -> None:
        check(is_float(dtype), f"{name} must be floating point, but is {dtype}", DTypeError)

    def check_same_dtype(name: str, tensor: Tensor, input: Tensor) -> None:
        check(
            tensor.dtype == input.dtype,
            f"{name} is {tensor.dtype}, but input is {input.dtype}",
            DTypeError,
        )

    def check_type(name: str, tensor: Tensor, type: TensorType) -> None:
        check(tensor.shape == sizes_of(type), f"{name} has shape {tensor.shape}, not {sizes_of(type)}")
        check(tensor.dtype == dtype_of(type), f"{name} is {tensor.dtype}, not {dtype_of(type)}", DTypeError)

    def check_holds(partner: Tensor, operand: Tensor) -> None:
        # For ops that may return `operand` itself: wrapped around, it would be another number.
        if is_number(operand) and category(result_type(partner, operand)) == 1:
            dtype = result_type(partner, operand)
            end = 256 if dtype == uint8 else 128 if dtype == int8 else 32768 if dtype == int16 else 2147483648
            check(
                dtype == int64 or (number(operand) < end and number(operand) >= (0 if dtype == uint8 else -end)),
                f"the number is out of the range of {dtype}",
                ValueError,
            )

    def check_in_place(target: Tensor, shape: Dims, dtype: DType) -> None:
        check(shape == target.shape, f"a result of shape {shape} cannot be stored in place in {target.shape}")
        check(
            category(dtype) <= category(target.dtype),
            f"a {dtype} result cannot be stored in place in a {target.dtype} tensor",
            DTypeError,
        )

    def same_as(input: Tensor) -> TensorType:
        return TensorType(input.shape, input.dtype)

    def cast_to(input: Tensor, dtype: DType) -> Tensor:
        return input if input.dtype == dtype and not input.weak else cast(input, dtype)

    def widened(input: Tensor) -> Tensor:
        return cast_to(input, compute_dtype(input.dtype))

    def narrowed_like(result: Tensor, input: Tensor) -> Tensor:
        return cast_to(result, input.dtype) if is_float(result.dtype) else result

    def as_operand(input: Tensor, dtype: DType) -> Tensor:
        # Elementwise derivatives see their operands promoted, as the forward kernel did.
        if input.dtype == dtype and not input.weak:
            return input
        return cast_to(input, compute_dtype(dtype))

    def as_comparand(input: Tensor, dtype: DType) -> Tensor:
        # Rounded first, so that a float16 0.1 equals the number 0.1.
        return input if dtype == compute_dtype(dtype) else cast_to(input, dtype)

    def fitted_to(gradient: Tensor, input: Tensor) -> Tensor:
        # As the engine would: a gradient may be left broadcast and promoted.
        summed = gradient if gradient.shape == input.shape else sum_to_shape(gradient, input.shape)
        return cast_to(summed, input.dtype)

    def zeros(shape: Dims, dtype: DType) -> Tensor:
        return expand(full((), 0, dtype), shape)

    def zeros_like(input: Tensor) -> Tensor:
        return full(input.shape, 0, input.dtype)

# For `batch` formulas. An input whose `_batched` flag is set has the batch as its first axis, and
# the result is reshaped to the batch followed by one example's shape.
- define: |
    def batched(input: Tensor, has_batch: bool, batch_size: int) -> Tensor:
        return input if has_batch else expand(input, (batch_size,) + input.shape)

    def with_example_rank(input: Tensor, rank: int) -> Tensor:
        ones = (1,) * (rank + 1 - input.ndim)
        return input if len(ones) == 0 else reshape(input, input.shape[:1] + ones + input.shape[1:])

    def merge_batch(input: Tensor) -> Tensor:
        return reshape(input, (input.shape[0] * input.shape[1],) + input.shape[2:])
