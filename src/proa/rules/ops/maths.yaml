- op: exp
  doc: e to the power of each element.
  args: (Tensor input)
  kind: elementwise
  scalar: exp(input)
  backward: {input: grad * out}

- op: expm1
  doc: "`exp(input) - 1`, accurate near 0."
  args: (Tensor input)
  kind: elementwise
  scalar: expm1(input)
  backward: {input: grad * exp(input)}

- op: log
  doc: The natural logarithm.
  args: (Tensor input)
  kind: elementwise
  scalar: log(input)
  backward: {input: grad / input}

- op: log1p
  doc: "`log(1 + input)`, accurate near 0."
  args: (Tensor input)
  kind: elementwise
  scalar: log1p(input)
  backward: {input: grad / (1 + input)}

- op: log2
  doc: The logarithm to base 2.
  args: (Tensor input)
  kind: elementwise
  scalar: log2(input)
  backward: {input: grad / (input * 0.6931471805599453)}

- op: log10
  doc: The logarithm to base 10.
  args: (Tensor input)
  kind: elementwise
  scalar: log10(input)
  backward: {input: grad / (input * 2.302585092994046)}

- op: sqrt
  doc: The square root.
  args: (Tensor input)
  kind: elementwise
  scalar: sqrt(input)
  backward: {input: grad / (2 * out)}

- op: rsqrt
  doc: One over the square root.
  args: (Tensor input)
  kind: elementwise
  composite: 1 / sqrt(input)
  backward: {input: grad * (-0.5 * out * out * out)}

- op: sin
  doc: The sine.
  args: (Tensor input)
  kind: elementwise
  scalar: sin(input)
  backward: {input: grad * cos(input)}

- op: cos
  doc: The cosine.
  args: (Tensor input)
  kind: elementwise
  scalar: cos(input)
  backward: {input: -grad * sin(input)}

- op: tan
  doc: The tangent.
  args: (Tensor input)
  kind: elementwise
  scalar: tan(input)
  backward: {input: grad * (1 + out * out)}

- op: asin
  doc: The inverse sine.
  args: (Tensor input)
  kind: elementwise
  scalar: asin(input)
  backward: {input: grad * rsqrt((1 - input) * (1 + input))}

- op: acos
  doc: The inverse cosine.
  args: (Tensor input)
  kind: elementwise
  scalar: acos(input)
  backward: {input: -grad * rsqrt((1 - input) * (1 + input))}

- op: atan
  doc: The inverse tangent.
  args: (Tensor input)
  kind: elementwise
  scalar: atan(input)
  backward: {input: grad / (1 + input * input)}

- op: atan2
  doc: The angle of the point (`other`, `input`), between -pi and pi.
  args: (Tensor input, Tensor other)
  kind: elementwise
  scalar: atan2(input, other)
  backward:
    input: grad * over_squared_radius(other, input)
    other: -grad * over_squared_radius(input, other)

- define: |
    def over_squared_radius(x: Tensor, y: Tensor) -> Tensor:
        # At the origin, the angle's derivatives of every order are taken as 0.
        squared = x * x + y * y
        return where(squared == 0, 0, x / where(squared == 0, 1, squared))

- op: sinh
  doc: The hyperbolic sine.
  args: (Tensor input)
  kind: elementwise
  scalar: sinh(input)
  backward: {input: grad * cosh(input)}

- op: cosh
  doc: The hyperbolic cosine.
  args: (Tensor input)
  kind: elementwise
  scalar: cosh(input)
  backward: {input: grad * sinh(input)}

- op: tanh
  doc: The hyperbolic tangent.
  args: (Tensor input)
  kind: elementwise
  scalar: tanh(input)
  backward: {input: grad * (1 - out * out)}
  backward_fast: tanh_grad
  forms: [function, method, inplace, functional]

- op: erf
  doc: The error function.
  args: (Tensor input)
  kind: elementwise
  scalar: erf(input)
  backward: {input: grad * (1.1283791670955126 * exp(-(input * input)))}

- op: erfc
  doc: "`1 - erf(input)`, accurate for large inputs."
  args: (Tensor input)
  kind: elementwise
  scalar: erfc(input)
  backward: {input: grad * (-1.1283791670955126 * exp(-(input * input)))}

- op: erfinv
  doc: The inverse of the error function.
  args: (Tensor input)
  kind: elementwise
  scalar: erfinv(input)
  backward: {input: grad * (0.886226925452758 * exp(out * out))}

- op: log_gamma
  doc: The `order`-th derivative of the logarithm of the gamma function's absolute value.
  args: (Tensor input, int order = 0)
  infer: |
    check_float("input", input.dtype)
    check(order >= 0, f"order must not be negative, but is {order}", ValueError)
    return same_as(input)
  kernel: log_gamma
  backward:
    input: grad * log_gamma(input, order + 1)
  axes: []

- op: floor
  doc: Rounds down.
  args: (Tensor input)
  kind: elementwise
  dtypes: numeric
  scalar: floor(input)
  backward: {input: zeros_like(grad)}

- op: ceil
  doc: Rounds up.
  args: (Tensor input)
  kind: elementwise
  dtypes: numeric
  scalar: ceil(input)
  backward: {input: zeros_like(grad)}

- op: trunc
  doc: Rounds towards zero.
  args: (Tensor input)
  kind: elementwise
  dtypes: numeric
  scalar: trunc(input)
  backward: {input: zeros_like(grad)}

- op: round
  doc: Rounds to the nearest integer, and halves to the even one.
  args: (Tensor input)
  kind: elementwise
  dtypes: numeric
  scalar: round(input)
  backward: {input: zeros_like(grad)}
