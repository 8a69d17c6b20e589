- op: clone
  doc: A contiguous copy.
  args: (Tensor input)
  infer: TensorType(input.shape, own_dtype(input))
  kernel: copy
  backward: {input: grad}
  axes: []
  linear: [input]

- op: cast
  doc: A contiguous copy in another dtype. Floats become integers by rounding towards zero.
  args: (Tensor input, DType dtype)
  infer: TensorType(input.shape, dtype)
  kernel: cast
  backward: {input: grad}
  axes: []
  linear: [input]

- op: reattach
  doc: The elements of `value` with the history of `history`, as after a write outside autograd.
  args: (Tensor value, Tensor history)
  infer: |
    check(value.shape == history.shape, f"shapes {value.shape} and {history.shape} differ")
    return same_as(value)
  composite: clone(value)
  backward: {history: grad}
  axes: []

- op: cat
  doc: Joins tensors along an existing dimension.
  args: (Tensor[] tensors, int dim = 0)
  infer: |
    check(len(tensors) > 0, "there is no tensor to join")
    first = tensors[0].shape
    check(len(first) > 0, "0-d tensors cannot be joined; use stack")
    dim = wrap_dim(dim, len(first))
    dtype = tensors[0].dtype
    total = 0
    for tensor in tensors:
        check(
            tensor.ndim == len(first) and replaced(tensor.shape, dim, 0) == replaced(first, dim, 0),
            f"shapes {first} and {tensor.shape} must agree outside dim {dim}",
        )
        dtype = promote_types(dtype, tensor.dtype)
        total += tensor.shape[dim]
    return TensorType(replaced(first, dim, total), dtype)
  kernel: cat
  backward:
    tensors: |
      start = 0
      for i in range(position):
          start += tensors[i].shape[dim]
      return slice(grad, dim, start, start + tensors[position].shape[dim], 1)
  axes: [dim]
  linear: [tensors]

- op: slice_scatter
  doc: A copy of `input` with `src` written along `dim`, from `start` on, at every `step`-th place.
  args: (Tensor input, Tensor src, int dim, int start, int step = 1)
  infer: |
    check(input.ndim > 0 and src.ndim == input.ndim, f"src {src.shape} does not fit into input {input.shape}")
    check(start >= 0 and step > 0, f"start {start} must not be negative, and step {step} must be positive")
    check_same_dtype("src", src, input)
    dim = wrap_dim(dim, input.ndim)
    check(
        replaced(src.shape, dim, 0) == replaced(input.shape, dim, 0)
        and (src.shape[dim] == 0 or src.shape[dim] - 1 <= (input.shape[dim] - 1 - start) // step),
        f"src {src.shape} does not fit into input {input.shape} from {start} with step {step}",
    )
    return same_as(input)
  kernel: slice_scatter
  backward:
    input: slice_scatter(grad, zeros(src.shape, grad.dtype), dim, start, step)
    src: slice(grad, dim, start, start + src.shape[dim] * step, step)
  axes: [dim]

- define: |
    def check_index_dtype(index: Tensor) -> None:
        check(index.dtype == int64 or index.dtype == int32, f"index must be int64 or int32, but is {index.dtype}", DTypeError)

    def check_index(index: Tensor, name: str, shape: Dims, dim: int) -> None:
        check_index_dtype(index)
        check(index.ndim == len(shape), f"index {index.shape} and {name} {shape} must have equally many dimensions")
        for d in range(len(shape)):
            check(d == dim or index.shape[d] <= shape[d], f"index {index.shape} is larger than {name} {shape} in dim {d}")

- op: gather
  doc: Reads `input` along `dim` at `index`; for dim 0, `out[i][j] = input[index[i][j]][j]`.
  args: (Tensor input, int dim, Tensor index)
  infer: |
    dim = wrap_dim(dim, input.ndim)
    check_index(index, "input", input.shape, dim)
    return TensorType(index.shape, input.dtype)
  kernel: gather
  backward:
    input: scatter_add(zeros(input.shape, grad.dtype), dim, index, grad)
  axes: [dim]
  linear: [input]
  forms: [function, method]

- op: scatter_add
  doc: A copy of `input` with `src` added along `dim` at `index`; the adjoint of `gather`.
  args: (Tensor input, int dim, Tensor index, Tensor src)
  infer: |
    dim = wrap_dim(dim, input.ndim)
    check_index(index, "input", input.shape, dim)
    check_index(index, "src", src.shape, -1)
    check_same_dtype("src", src, input)
    return same_as(input)
  kernel: scatter_add
  overwrites: input
  backward:
    input: grad
    src: |
      # src may be larger than index; the rest of it is unused.
      used = gather(grad, dim, index)
      for d in range(src.ndim):
          if used.shape[d] != src.shape[d]:
              used = slice_scatter(zeros(replaced(used.shape, d, src.shape[d]), grad.dtype), used, d, 0, 1)
      return used
  axes: [dim]
  forms: [function, method, inplace]
