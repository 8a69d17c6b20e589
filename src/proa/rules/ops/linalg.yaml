# Each op here works on the last two dimensions, and its operands have the same batch before them.
# LAPACK does the factorisations.

- define: |
    def check_matrices(input: Tensor) -> None:
        check(input.ndim > 1, f"a tensor of shape {input.shape} holds no matrices")
        check(
            input.dtype == float32 or input.dtype == float64,
            f"the matrices must be float32 or float64, but are {input.dtype}",
            DTypeError,
        )

    def check_square(input: Tensor) -> None:
        check_matrices(input)
        check(input.shape[-2] == input.shape[-1], f"the matrices must be square, but have shape {input.shape}")

    def solution_type(input: Tensor, other: Tensor) -> TensorType:
        check_square(input)
        check_same_dtype("the right-hand side", other, input)
        check(
            other.shape[:-1] == input.shape[:-1],
            f"the right-hand side {other.shape} does not fit the matrices {input.shape}",
        )
        return same_as(other)

    def matrices_type(input: Tensor, rows: int, columns: int) -> TensorType:
        return TensorType(input.shape[:-2] + (rows, columns), input.dtype)

    def adjoint(input: Tensor) -> Tensor:
        return transpose(input, -2, -1)

    def heights(input: Tensor) -> Tensor:
        # How far each element lies above the main diagonal.
        return iota(input.shape[-1]) - unsqueeze(iota(input.shape[-2]), 1)

    def identities(input: Tensor) -> Tensor:
        return expand(cast(heights(input) == 0, input.dtype), input.shape)

    def per_matrix(numbers: Tensor) -> Tensor:
        return reshape(numbers, numbers.shape + (1, 1))

    def as_diagonal(values: Tensor, square: Tensor) -> Tensor:
        return where(heights(square) == 0, unsqueeze(values, -1), 0)

    def over_gaps(square: Tensor, values: Tensor) -> Tensor:
        # square[i, j] / (values[j] - values[i]), and 0 on the diagonal.
        apart = heights(square) != 0
        return where(apart, square, 0) / where(apart, unsqueeze(values, -2) - unsqueeze(values, -1), 1)

- op: triangular_solve
  doc: >
    The X of `input @ X = other`, for the upper or lower triangle of `input`. With `unit` its
    diagonal counts as ones; with `strict` a zero there is an error.
  args: (Tensor input, Tensor other, bool upper, bool unit = False, bool strict = False)
  infer: solution_type(input, other)
  kernel: triangular_solve
  raises: LinAlgError
  backward:
    input: |
      slope = matmul(triangular_solve(adjoint(input), grad, not upper, unit, strict), adjoint(out))
      return where((heights(input) if upper else -heights(input)) >= (1 if unit else 0), -slope, 0)
    other: triangular_solve(adjoint(input), grad, not upper, unit, strict)
  axes: []

- op: cholesky_factor
  doc: The lower triangular L of `input = L @ L.mT`. It reads the lower triangle; the gradient is symmetric.
  args: (Tensor input)
  infer: |
    check_square(input)
    return same_as(input)
  kernel: cholesky_factor
  raises: LinAlgError
  backward:
    input: |
      inner = matmul(adjoint(out), grad)
      inner = where(heights(out) <= 0, inner, adjoint(inner)) / 2
      return triangular_solve(adjoint(out), adjoint(triangular_solve(adjoint(out), inner, True)), True)
  axes: []

# The ops after `lu_factors` take their values from its results, and send their gradients to
# `input`. So every order of derivative uses the one factorisation.

- op: lu_factors
  doc: >
    L below and U on and above the diagonal of `factors`, where `L @ U` is `input` with its rows in
    the order `rows`, a permutation of the sign `parity`. No gradient passes.
  args: (Tensor input)
  returns: [factors, rows, parity]
  infer: |
    check_square(input)
    return same_as(input), TensorType(input.shape[:-1], int64), TensorType(input.shape[:-2], int64)
  kernel: lu_factors
  axes: []

- define: |
    def check_factored(input: Tensor, factors: Tensor, rows: Tensor) -> None:
        check_square(input)
        check(
            factors.shape == input.shape and factors.dtype == input.dtype and rows.shape == input.shape[:-1],
            f"factors {factors.shape} and rows {rows.shape} do not come from the matrices {input.shape}",
        )

    def pivots_of(factors: Tensor) -> Tensor:
        return diagonal(factors, 0, -2, -1)

    def plain_cofactors(input: Tensor, factors: Tensor, rows: Tensor, parity: Tensor) -> Tensor:
        return per_matrix(lu_det(input, factors, rows, parity)) * adjoint(lu_inverse(input, factors, rows))

- op: lu_solve
  doc: The X of `input @ X = other`, or with `transposed` of `input.mT @ X = other`.
  args: (Tensor input, Tensor factors, Tensor rows, Tensor other, bool transposed = False)
  infer: |
    check_factored(input, factors, rows)
    return solution_type(input, other)
  composite: |
    order = unsqueeze(rows, -1)
    if transposed:
        halfway = triangular_solve(adjoint(factors), other, False, False, True)
        return scatter(other, -2, order, triangular_solve(adjoint(factors), halfway, True, True))
    halfway = triangular_solve(factors, gather(other, -2, expand(order, other.shape)), False, True)
    return triangular_solve(factors, halfway, True, False, True)
  backward:
    input: |
      back = lu_solve(input, factors, rows, grad, not transposed)
      return matmul(-out, adjoint(back)) if transposed else matmul(-back, adjoint(out))
    other: lu_solve(input, factors, rows, grad, not transposed)
  axes: []

- op: lu_inverse
  doc: The inverse of `input`.
  args: (Tensor input, Tensor factors, Tensor rows)
  infer: |
    check_factored(input, factors, rows)
    return same_as(input)
  composite: lu_solve(input, factors, rows, identities(input))
  backward:
    input: matmul(adjoint(out), matmul(-grad, adjoint(out)))
  axes: []

- op: lu_det
  doc: The determinant of `input`. Its derivatives are exact where one pivot is 0, and an error where more are.
  args: (Tensor input, Tensor factors, Tensor rows, Tensor parity)
  infer: |
    check_factored(input, factors, rows)
    check(parity.shape == input.shape[:-2], f"parity {parity.shape} does not come from the matrices {input.shape}")
    return TensorType(parity.shape, input.dtype)
  composite: prod(pivots_of(factors), (-1,)) * parity
  backward:
    # A determinant is affine in each pivot, so it is the mean of two in which the smallest pivot is
    # moved either way, past the next smallest. Unlike `input`, those have trustworthy inverses.
    input: |
      size = input.shape[-1]
      if size == 0:
          return expand(per_matrix(grad), input.shape)
      sizes = abs(pivots_of(factors))
      is_smallest = iota(size) == argmin(sizes, -1, True)
      next_smallest = amin(where(is_smallest, amax(sizes, (-1,), True) + 1, sizes), (-1,), True)
      shift = as_diagonal(where(is_smallest, 2 * next_smallest, 0), factors)
      both = plain_cofactors(input, factors + shift, rows, parity) + plain_cofactors(input, factors - shift, rows, parity)
      return per_matrix(grad / 2) * both
  batch: |
    return lu_det(
        batched(input, input_batched, batch_size),
        batched(factors, factors_batched, batch_size),
        batched(rows, rows_batched, batch_size),
        batched(parity, parity_batched, batch_size),
    )

- op: lu_log_det
  doc: The logarithm of the absolute value of the determinant of `input`.
  args: (Tensor input, Tensor factors, Tensor rows)
  infer: |
    check_factored(input, factors, rows)
    return TensorType(input.shape[:-2], input.dtype)
  composite: sum(log(abs(pivots_of(factors))), (-1,))
  backward:
    input: per_matrix(grad) * adjoint(lu_inverse(input, factors, rows))
  axes: []

- op: qr_factors
  doc: An orthonormal `q`, square if `complete`, and an upper triangular `r` with `input = q @ r`.
  args: (Tensor input, bool complete = False)
  returns: [q, r]
  infer: |
    check_matrices(input)
    inner = input.shape[-2] if complete else min(input.shape[-2], input.shape[-1])
    return matrices_type(input, input.shape[-2], inner), matrices_type(input, inner, input.shape[-1])
  kernel: qr_factors
  backward:
    # The first columns settle q; the rest of r is q.mT times the rest of the input.
    input: |
      inner = q.shape[-1]
      end = r.shape[-1]
      check(not complete or inner <= end, f"the complete factors of the tall shape {input.shape} have no derivative")
      square = slice(r, -1, 0, inner)
      grad_rest = slice(grad_r, -1, inner, end)
      slope = grad_q + matmul(matmul(q, slice(r, -1, inner, end)), adjoint(grad_rest))
      mixed = matmul(square, adjoint(slice(grad_r, -1, 0, inner))) - matmul(adjoint(slope), q)
      slope = slope + matmul(q, where(heights(mixed) <= 0, mixed, adjoint(mixed)))
      first = adjoint(triangular_solve(square, adjoint(slope), True))
      return slice_scatter(slice_scatter(zeros(input.shape, first.dtype), first, -1, 0), matmul(q, grad_rest), -1, inner)
  axes: []

- op: eigh_factors
  doc: >
    The eigenvectors, in columns, and the ascending eigenvalues of a symmetric matrix, given its
    lower triangle. Without `with_vectors` there are no columns, and no derivative.
  args: (Tensor input, bool with_vectors = True)
  returns: [vectors, values]
  infer: |
    check_square(input)
    size = input.shape[-1]
    return matrices_type(input, size, size if with_vectors else 0), TensorType(input.shape[:-1], input.dtype)
  kernel: eigh_factors
  backward:
    input: |
      check(with_vectors, "the derivative needs the vectors", ValueError)
      turn = matmul(adjoint(vectors), grad_vectors)
      inner = over_gaps((turn - adjoint(turn)) / 2, values) + as_diagonal(grad_values, turn)
      return matmul(vectors, matmul(inner, adjoint(vectors)))
  axes: []

- op: svd_factors
  doc: >
    Orthonormal `left` and `right`, and descending `values`, with `input = left * values @ right`.
    They are "reduced", or "full" and square; with "values" they are empty, and there is no derivative.
  args: (Tensor input, str mode = "reduced")
  returns: [left, values, right]
  infer: |
    check_matrices(input)
    check(mode == "reduced" or mode == "full" or mode == "values", f"mode must be reduced, full or values, but is {mode}", ValueError)
    rows = input.shape[-2]
    columns = input.shape[-1]
    count = min(rows, columns)
    kept = 0 if mode == "values" else count
    return (
        matrices_type(input, rows, rows if mode == "full" else kept),
        TensorType(input.shape[:-2] + (count,), input.dtype),
        matrices_type(input, columns if mode == "full" else kept, columns),
    )
  kernel: svd_factors
  backward:
    # As in PyTorch, the vectors beyond the values, which are arbitrary, pass no gradient.
    input: |
      check(mode != "values", "the derivative needs the vectors", ValueError)
      count = values.shape[-1]
      u = slice(left, -1, 0, count)
      v = adjoint(slice(right, -2, 0, count))
      grad_u = slice(grad_left, -1, 0, count)
      grad_v = adjoint(slice(grad_right, -2, 0, count))
      turn_u = matmul(adjoint(u), grad_u)
      turn_v = matmul(adjoint(v), grad_v)
      by_column = unsqueeze(values, -2)
      turns = (turn_u - adjoint(turn_u)) * by_column + unsqueeze(values, -1) * (turn_v - adjoint(turn_v))
      turns = over_gaps(turns, values) / where(heights(turns) == 0, 1, by_column + unsqueeze(values, -1))
      slope = matmul(u, turns + as_diagonal(grad_values, turns))
      if u.shape[-2] != count:
          slope = slope + (grad_u - matmul(u, turn_u)) / by_column
      slope = matmul(slope, adjoint(v))
      if v.shape[-2] != count:
          slope = slope + matmul(u / by_column, adjoint(grad_v - matmul(v, turn_v)))
      return slope
  axes: []

- op: spectrum
  doc: >
    The eigenvalues or singular values of `input = left * values @ right`, with a gradient that stays
    finite where some are equal. That of the vectors does not.
  args: (Tensor input, Tensor left, Tensor values, Tensor right)
  infer: |
    check(
        values.ndim > 0 and input.ndim == values.ndim + 1 and left.ndim == input.ndim and right.ndim == input.ndim,
        f"{left.shape}, {values.shape} and {right.shape} are no factors of {input.shape}",
    )
    return same_as(values)
  composite: clone(values)
  backward:
    input: matmul(left * unsqueeze(grad, -2), right)
  axes: []

- op: pseudo_inverse
  doc: The pseudo-inverse `value` of `input`, with the gradient that holds while the rank stays the same.
  args: (Tensor input, Tensor value)
  infer: |
    check_matrices(input)
    check(value.shape == input.shape[:-2] + (input.shape[-1], input.shape[-2]), f"{value.shape} is no inverse of {input.shape}")
    return same_as(value)
  composite: clone(value)
  backward:
    input: |
      flipped = adjoint(out)
      left = matmul(matmul(adjoint(grad), out), flipped)
      right = matmul(flipped, matmul(out, adjoint(grad)))
      outside = left - matmul(input, matmul(out, left)) + right - matmul(matmul(right, out), input)
      return outside - matmul(flipped, matmul(grad, flipped))
  axes: []
