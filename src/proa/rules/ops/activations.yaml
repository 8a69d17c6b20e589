# An elementwise composite is also the op's kernel: the generator fuses it into one loop.

- op: relu
  doc: The rectifier. Its slope at 0 is 0.
  args: (Tensor input)
  kind: elementwise
  dtypes: numeric
  composite: maximum(input, 0)
  backward:
    input: where(out <= 0, 0, grad)
  backward_fast: relu_grad

- op: leaky_relu
  doc: The rectifier with a small slope below 0.
  args: (Tensor input, float negative_slope = 0.01)
  kind: elementwise
  composite: where(input > 0, input, input * negative_slope)
  backward:
    input: where(input > 0, grad, grad * negative_slope)
  backward_fast: leaky_relu_grad
  forms: []

- op: elu
  doc: The exponential linear unit.
  args: (Tensor input, float alpha = 1.0)
  kind: elementwise
  composite: where(input > 0, input, alpha * expm1(input))
  backward:
    input: where(input > 0, grad, grad * (alpha * exp(where(input >= 0, 0, input))))
  backward_fast: elu_grad
  forms: []

- op: sigmoid
  doc: The logistic function.
  args: (Tensor input)
  kind: elementwise
  composite: |
    small = exp(-abs(input))
    return where(input >= 0, 1, small) / (1 + small)
  backward: {input: grad * (out * (1 - out))}
  backward_fast: sigmoid_grad
  forms: [function, method, inplace, functional]

- op: log_sigmoid
  doc: The logarithm of the logistic function.
  args: (Tensor input)
  kind: elementwise
  composite: minimum(input, 0) - log1p(exp(-abs(input)))
  backward: {input: grad * sigmoid(-input)}
  backward_fast: log_sigmoid_grad
  forms: []

- op: softplus
  doc: "`log(1 + exp(beta * input)) / beta`, and `input` where `beta * input` passes `threshold`."
  args: (Tensor input, float beta = 1.0, float threshold = 20.0)
  kind: elementwise
  composite: |
    scaled = input * beta
    return where(scaled > threshold, input, (maximum(scaled, 0) + log1p(exp(-abs(scaled)))) / beta)
  backward:
    input: where(input * beta > threshold, grad, grad * sigmoid(input * beta))
  backward_fast: softplus_grad
  forms: [functional]

- op: silu
  doc: "`input * sigmoid(input)`."
  args: (Tensor input)
  kind: elementwise
  composite: input * sigmoid(input)
  backward:
    input: |
      gate = sigmoid(input)
      return grad * (gate * (1 + input * (1 - gate)))
  backward_fast: silu_grad
  forms: []

- op: gelu
  doc: The input times the normal distribution function at it.
  args: (Tensor input)
  kind: elementwise
  composite: input * (0.5 * erfc(input * -0.7071067811865476))
  backward:
    input: |
      density = 0.3989422804014327 * exp(-0.5 * (input * input))
      return grad * (0.5 * erfc(input * -0.7071067811865476) + input * density)
  backward_fast: gelu_grad
  forms: []

- op: gelu_tanh
  doc: The tanh approximation of `gelu`.
  args: (Tensor input)
  kind: elementwise
  composite: input * sigmoid(input * (1.5957691216057308 + 0.07135481627260025 * (input * input)))
  backward:
    input: |
      squared = input * input
      gate = sigmoid(input * (1.5957691216057308 + 0.07135481627260025 * squared))
      slope = 1.5957691216057308 + 0.21406444881780073 * squared
      return grad * (gate + gate * (1 - gate) * input * slope)
  backward_fast: gelu_tanh_grad
  forms: []

- op: log_loss
  doc: The cross entropy of two probabilities. Its logarithms stop at -100, and its slope at 1e12.
  args: (Tensor input, Tensor target)
  kind: elementwise
  infer: |
    check(not input.weak and not target.weak, "input and target must be tensors", DTypeError)
    check_float("input", input.dtype)
    check_same_dtype("target", target, input)
  composite: (target - 1) * maximum(log1p(-input), -100) - target * maximum(log(input), -100)
  backward:
    input: grad * (input - target) / clamp_min((1 - input) * input, 1e-12)
    target: grad * (clamp_min(log1p(-input), -100) - clamp_min(log(input), -100))
  forms: []
