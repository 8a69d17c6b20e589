- op: add
  doc: The sum of two tensors; for booleans, their logical or.
  args: (Tensor input, Tensor other)
  kind: elementwise
  dtypes: all
  scalar: input + other
  backward: {input: grad, other: grad}
  operator: add
  forms: []

- op: sub
  doc: The difference of two tensors.
  args: (Tensor input, Tensor other)
  kind: elementwise
  dtypes: numeric
  scalar: input - other
  backward: {input: grad, other: -grad}
  operator: sub
  forms: []

- op: mul
  doc: The product of two tensors; for booleans, their logical and.
  args: (Tensor input, Tensor other)
  kind: elementwise
  dtypes: all
  scalar: input * other
  backward: {input: grad * other, other: grad * input}
  operator: mul

- op: div
  doc: True division.
  args: (Tensor input, Tensor other)
  kind: elementwise
  scalar: input / other
  backward: {input: grad / other, other: -grad * (input / other / other)}
  operator: truediv
  forms: []

- op: floor_divide
  doc: Division rounded towards minus infinity.
  args: (Tensor input, Tensor other)
  kind: elementwise
  dtypes: numeric
  scalar: floor_divide(input, other)
  backward: {input: zeros_like(grad), other: zeros_like(grad)}
  operator: floordiv

- op: trunc_divide
  doc: Division rounded towards zero.
  args: (Tensor input, Tensor other)
  kind: elementwise
  dtypes: numeric
  scalar: trunc_divide(input, other)
  backward: {input: zeros_like(grad), other: zeros_like(grad)}
  forms: []

- op: remainder
  doc: The remainder of `floor_divide`, which has the divisor's sign.
  args: (Tensor input, Tensor other)
  kind: elementwise
  dtypes: numeric
  scalar: remainder(input, other)
  backward:
    input: grad
    other: -grad * floor_divide(input, other)
  operator: mod

- op: fmod
  doc: The remainder of division towards zero, which has the dividend's sign.
  args: (Tensor input, Tensor other)
  kind: elementwise
  dtypes: numeric
  scalar: fmod(input, other)
  backward:
    input: grad
    other: -grad * trunc_divide(input, other)

- op: neg
  doc: The negative of each element.
  args: (Tensor input)
  kind: elementwise
  dtypes: numeric
  scalar: -input
  backward: {input: -grad}
  operator: neg

- op: abs
  doc: The absolute value. Its slope at 0 is 0.
  args: (Tensor input)
  kind: elementwise
  dtypes: numeric
  scalar: abs(input)
  backward: {input: grad * sign(input)}
  operator: abs

- op: sign
  doc: -1, 0 or 1; 0 for NaN.
  args: (Tensor input)
  kind: elementwise
  dtypes: all
  scalar: sign(input)
  backward: {input: zeros_like(grad)}

- op: reciprocal
  doc: One over each element.
  args: (Tensor input)
  kind: elementwise
  composite: 1 / input
  backward: {input: -grad * (out * out)}

- op: square
  doc: Each element times itself.
  args: (Tensor input)
  kind: elementwise
  dtypes: numeric
  composite: input * input
  backward: {input: grad * (2 * input)}

- op: pow
  doc: Raises `input` to the power `exponent`; either may be a number.
  args: (Tensor input, Tensor exponent)
  infer: |
    shape = broadcast_shapes(input.shape, exponent.shape)
    dtype = result_type(input, exponent)
    check(dtype != bool_, f"{dtype} is not supported", DTypeError)
    if is_number(exponent) and not is_float(dtype):
        check(number(exponent) >= 0, "integers have no negative powers; convert to float first", ValueError)
    return TensorType(shape, dtype)
  composite: |
    dtype = result_type(input, exponent)
    if is_number(exponent) and is_float(dtype):
        return pow_constant(cast_to(input, dtype), number(exponent))
    return pow_tensor(cast_to(input, dtype), cast_to(exponent, dtype))
  operator: pow
  forms: [function, method, inplace]

- op: pow_constant
  doc: A power whose exponent is known, so that the common ones cost a few multiplications.
  args: (Tensor input, float exponent)
  infer: |
    check_float("input", input.dtype)
    return same_as(input)
  composite: |
    if exponent == 0:
        return full(input.shape, 1, input.dtype)
    if exponent == 1:
        return clone(input)
    if exponent == 2:
        return input * input
    if exponent == 3:
        return input * input * input
    if exponent == 4:
        return square(input * input)
    if exponent == 0.5:
        return sqrt(input)
    if exponent == -0.5:
        return rsqrt(input)
    if exponent == -1:
        return reciprocal(input)
    if exponent == -2:
        return square(reciprocal(input))
    return pow_tensor(input, exponent)
  backward:
    input: |
      if exponent == 0:
          return zeros_like(grad)
      if exponent == 2:
          return grad * (2 * input)
      return grad * (exponent * pow_constant(input, exponent - 1))
  axes: []

- op: pow_tensor
  doc: The general power.
  args: (Tensor input, Tensor exponent)
  kind: elementwise
  dtypes: numeric
  scalar: pow(input, exponent)
  backward:
    # Lowering the exponent of 0 ** 0 would turn a zero slope into 0 * inf.
    input: |
      lowered = where((exponent == 0) & ~isfinite(1 / input), 0, exponent - 1)
      return grad * (exponent * pow_tensor(input, lowered))
    exponent: grad * (out * log(where((input == 0) & (exponent >= 0), 1, input)))
  forms: []

- op: maximum
  doc: The larger of each pair, or NaN if either is. A tie shares the gradient evenly.
  args: (Tensor input, Tensor other)
  kind: elementwise
  dtypes: all
  infer: &holds_both |
    check_holds(input, other)
    check_holds(other, input)
  scalar: maximum(input, other)
  backward:
    input: where(input < other, 0, where(input == other, grad / 2, grad))
    other: where(input > other, 0, where(input == other, grad / 2, grad))
  forms: [function, method]

- op: minimum
  doc: The smaller of each pair, or NaN if either is. A tie shares the gradient evenly.
  args: (Tensor input, Tensor other)
  kind: elementwise
  dtypes: all
  infer: *holds_both
  scalar: minimum(input, other)
  backward:
    input: where(input > other, 0, where(input == other, grad / 2, grad))
    other: where(input < other, 0, where(input == other, grad / 2, grad))
  forms: [function, method]

- op: clamp_min
  doc: Raises elements below `min` to it. At the bound the gradient goes to `input`.
  args: (Tensor input, Tensor min)
  kind: elementwise
  dtypes: numeric
  infer: check_holds(input, min)
  composite: maximum(input, min)
  backward:
    input: where(input >= min, grad, 0)
    min: where(input < min, grad, 0)

- op: clamp_max
  doc: Lowers elements above `max` to it. At the bound the gradient goes to `input`.
  args: (Tensor input, Tensor max)
  kind: elementwise
  dtypes: numeric
  infer: check_holds(input, max)
  composite: minimum(input, max)
  backward:
    input: where(input <= max, grad, 0)
    max: where(input > max, grad, 0)
