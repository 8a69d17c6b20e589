- op: eq
  doc: Whether `input` equals `other`.
  args: (Tensor input, Tensor other)
  kind: predicate
  scalar: input == other
  operator: eq

- op: ne
  doc: Whether `input` differs from `other`.
  args: (Tensor input, Tensor other)
  kind: predicate
  scalar: input != other
  operator: ne

- op: lt
  doc: Whether `input` is less than `other`.
  args: (Tensor input, Tensor other)
  kind: predicate
  scalar: input < other
  operator: lt

- op: le
  doc: Whether `input` is at most `other`.
  args: (Tensor input, Tensor other)
  kind: predicate
  scalar: input <= other
  operator: le

- op: gt
  doc: Whether `input` is greater than `other`.
  args: (Tensor input, Tensor other)
  kind: predicate
  scalar: input > other
  operator: gt

- op: ge
  doc: Whether `input` is at least `other`.
  args: (Tensor input, Tensor other)
  kind: predicate
  scalar: input >= other
  operator: ge

- op: isnan
  doc: Whether each element is NaN.
  args: (Tensor input)
  kind: predicate
  composite: input != input

- op: isinf
  doc: Whether each element is infinite.
  args: (Tensor input)
  kind: predicate
  scalar: is_infinite(input)

- op: isfinite
  doc: Whether each element is neither infinite nor NaN.
  args: (Tensor input)
  kind: predicate
  composite: (input == input) & ~isinf(input)

- op: logical_and
  doc: Whether both elements are non-zero.
  args: (Tensor input, Tensor other)
  kind: predicate
  composite: (input != 0) & (other != 0)

- op: logical_or
  doc: Whether either element is non-zero.
  args: (Tensor input, Tensor other)
  kind: predicate
  composite: (input != 0) | (other != 0)

- op: logical_xor
  doc: Whether exactly one of the elements is non-zero.
  args: (Tensor input, Tensor other)
  kind: predicate
  composite: (input != 0) ^ (other != 0)

- op: logical_not
  doc: Whether each element is zero.
  args: (Tensor input)
  kind: predicate
  composite: input == 0

- op: bitwise_and
  doc: The bitwise and of integers or booleans.
  args: (Tensor input, Tensor other)
  kind: elementwise
  dtypes: integral
  scalar: input & other
  operator: and

- op: bitwise_or
  doc: The bitwise or of integers or booleans.
  args: (Tensor input, Tensor other)
  kind: elementwise
  dtypes: integral
  scalar: input | other
  operator: or

- op: bitwise_xor
  doc: The bitwise exclusive or of integers or booleans.
  args: (Tensor input, Tensor other)
  kind: elementwise
  dtypes: integral
  scalar: input ^ other
  operator: xor

- op: bitwise_not
  doc: The bitwise complement of integers or booleans.
  args: (Tensor input)
  kind: elementwise
  dtypes: integral
  scalar: ~input
  operator: invert

- op: where
  doc: Takes `input` where `condition` holds, and `other` elsewhere.
  args: (Mask condition, Tensor input, Tensor other)
  kind: elementwise
  dtypes: all
  infer: |
    check_holds(input, other)
    check_holds(other, input)
  scalar: where(condition, input, other)
  backward:
    input: where(condition, grad, 0)
    other: where(condition, 0, grad)
  forms: []
