- define: |
    def check_attention(query: Tensor, key: Tensor, value: Tensor) -> None:
        check_float("query", query.dtype)
        check(
            key.dtype == query.dtype and value.dtype == query.dtype,
            f"query, key and value must have one dtype, but are {query.dtype}, {key.dtype} and {value.dtype}",
            DTypeError,
        )
        check(
            query.ndim >= 2 and key.ndim == query.ndim and key.shape[:-2] == query.shape[:-2],
            f"query {query.shape} and key {key.shape} must be matrices with the same leading dimensions",
        )
        check(query.shape[-1] == key.shape[-1], f"query {query.shape} and key {key.shape} must have the same last dimension")
        check(value.shape[:-1] == key.shape[:-1], f"key {key.shape} and value {value.shape} may differ only in the last dimension")

    def check_covers_scores(name: str, mask: Tensor, scores: Dims) -> None:
        check(mask.ndim == len(scores), f"{name} {mask.shape} must have as many dimensions as the scores {scores}")
        for d in range(mask.ndim):
            check(mask.shape[d] == scores[d] or mask.shape[d] == 1, f"{name} {mask.shape} does not broadcast to the scores {scores}")

    def attention_scores(query: Tensor, key: Tensor, mask: Tensor | None, causal: bool, scale: float) -> Tensor:
        scores = matmul(query * scale, transpose(key, -1, -2))
        never = full((), -1e999, scores.dtype)
        if mask is not None:
            scores = scores + (where(mask, 0, never) if mask.dtype == bool_ else mask)
        if causal:
            scores = where(iota(key.shape[-2]) > unsqueeze(iota(query.shape[-2]), 1), never, scores)
        return scores

    def attention_weights(query: Tensor, key: Tensor, mask: Tensor | None, causal: bool, scale: float, shift: Tensor, total: Tensor) -> Tensor:
        scores = attention_scores(query, key, mask, causal, scale)
        return exp(scores - unsqueeze(detach(shift), -1)) / unsqueeze(total, -1)

    def dropped(weights: Tensor, keep: Tensor | None, keep_scale: float) -> Tensor:
        return weights if keep is None else weights * (cast(keep, weights.dtype) * keep_scale)

    def scores_grad(grad: Tensor, grad_total: Tensor, weights: Tensor, value: Tensor, keep: Tensor | None, keep_scale: float, output: Tensor, total: Tensor) -> Tensor:
        level = sum(grad * output, (-1,), False) - grad_total * total
        return weights * (dropped(matmul(grad, transpose(value, -1, -2)), keep, keep_scale) - unsqueeze(level, -1))

- op: attention
  doc: >
    `softmax(scale * query @ key.mT + mask) @ value`, where a query that sees no key gives zeros. A
    bool mask is true where a key is seen, and with `causal` query i sees keys 0 to i. For dropout,
    the weights are multiplied by `keep * keep_scale`. Each query's softmax is
    `exp(scores - shift) / total`, where `shift` has no gradient.
  args: >
    (Tensor query, Tensor key, Tensor value, Tensor? mask = None, Tensor? keep = None,
    bool causal = False, float scale = 1.0, float keep_scale = 1.0)
  returns: [output, shift, total]
  infer: |
    check_attention(query, key, value)
    rows = query.shape[:-1]
    if mask is not None:
        check(
            mask.dtype == bool_ or compute_dtype(mask.dtype) == compute_dtype(query.dtype),
            f"mask must be bool or {query.dtype}, but is {mask.dtype}",
            DTypeError,
        )
        check_covers_scores("mask", mask, rows + key.shape[-2:-1])
    if keep is not None:
        check(keep.dtype == bool_, f"keep must be bool, but is {keep.dtype}", DTypeError)
        check_covers_scores("keep", keep, rows + key.shape[-2:-1])
    statistic = TensorType(rows, compute_dtype(query.dtype))
    return TensorType(rows + value.shape[-1:], query.dtype), statistic, statistic
  kernel: attention
  composite: |
    scores = attention_scores(query, key, mask, causal, scale)
    highest = peak(scores, (-1,), False)
    shift = where(highest == -1e999, 0, highest)
    weights = exp(scores - unsqueeze(shift, -1))
    total = sum(weights, (-1,), False)
    total = where(total == 0, 1, total)
    return matmul(dropped(weights, keep, keep_scale), value) / unsqueeze(total, -1), shift, total
  backward:
    query: |
      weights = attention_weights(query, key, mask, causal, scale, shift, total)
      return matmul(scores_grad(grad_output, grad_total, weights, value, keep, keep_scale, output, total), key) * scale
    key: |
      weights = attention_weights(query, key, mask, causal, scale, shift, total)
      slopes = scores_grad(grad_output, grad_total, weights, value, keep, keep_scale, output, total)
      return matmul(transpose(slopes, -1, -2), query * scale)
    value: |
      weights = attention_weights(query, key, mask, causal, scale, shift, total)
      return matmul(transpose(dropped(weights, keep, keep_scale), -1, -2), grad_output)
    mask: |
      weights = attention_weights(query, key, mask, causal, scale, shift, total)
      return scores_grad(grad_output, grad_total, weights, value, keep, keep_scale, output, total)
  backward_fast: attention_grad
  fast_for: [query, key, value, mask]
  axes: []
