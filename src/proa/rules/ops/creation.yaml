- op: full
  doc: A tensor filled with one number.
  args: (int[] size, Scalar fill_value, DType dtype)
  infer: |
    check_sizes(size)
    return TensorType(size, dtype)
  kernel: full

- op: iota
  doc: The int64 numbers from 0 up to `size`.
  args: (int size)
  infer: |
    check_sizes((size,))
    return TensorType((size,), int64)
  kernel: iota

# Random ops are pure functions of `state`, a (seed, offset) pair: Philox4x32-10 takes the seed as
# its key, and the offset and the element's block as its counter.

- define: |
    def random_type(state: Tensor, size: Dims, dtype: DType) -> TensorType:
        check(state.shape == (2,) and state.dtype == int64, "state must be an int64 (seed, offset) pair")
        check_sizes(size)
        return TensorType(size, dtype)

- op: random_uniform
  doc: Draws from [0, 1).
  args: (Tensor state, int[] size, DType dtype)
  kind: random
  infer: &float_draws |
    check_float("dtype", dtype)
    return random_type(state, size, dtype)
  kernel: random_uniform

- op: random_normal
  doc: Draws from the standard normal distribution.
  args: (Tensor state, int[] size, DType dtype)
  kind: random
  infer: *float_draws
  kernel: random_normal

- op: random_integers
  doc: Draws int64 numbers evenly from `low` up to `high`.
  args: (Tensor state, int[] size, int low, int high)
  kind: random
  infer: |
    check(low < high, f"low {low} must be less than high {high}", ValueError)
    return random_type(state, size, int64)
  kernel: random_integers

- op: random_permutation
  doc: The int64 numbers from 0 up to `size`, shuffled.
  args: (Tensor state, int size)
  kind: random
  infer: random_type(state, (size,), int64)
  kernel: random_permutation
