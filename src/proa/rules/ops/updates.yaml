# What optimizers are made of. Each is one loop over memory, and bit-equal to its parts.

- op: blend
  doc: "`input * kept + value * added`: the update of a running mean, or a plain step."
  args: (Tensor input, Tensor value, Tensor kept, Tensor added)
  kind: elementwise
  composite: input * kept + value * added
  forms: []

- op: blend_square
  doc: "`input * kept + value * added * value`: the update of a running mean of squares."
  args: (Tensor input, Tensor value, Tensor kept, Tensor added)
  kind: elementwise
  composite: input * kept + value * added * value
  forms: []

- op: descend
  doc: A step of `rate` against `slope`, in units of `sqrt(mean_square) * scale + eps`.
  args: (Tensor input, Tensor slope, Tensor mean_square, Tensor scale, Tensor eps, Tensor rate)
  kind: elementwise
  composite: input - slope / (sqrt(mean_square) * scale + eps) * rate
  forms: []
