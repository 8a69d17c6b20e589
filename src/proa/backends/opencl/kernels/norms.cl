// Layer norm and its gradients. An RMS norm is one that takes the mean to be 0.

// The mean is `center + residue`. Rounded to one number, it would spoil the deviations of elements
// that lie close together far from 0.
typedef struct {
  work center, residue, scale;
} Moments;

INLINE Moments measure(global const item* x, work eps, bool centered, Lines lines) {
  Total sum = NO_TERMS, distances = NO_TERMS, squares = NO_TERMS;
  if (centered) {
    FOR_EACH(i, lines) add_term(&sum, read_at(x, lines, i));
  }
  const work center = line_mean(sum, lines);
  FOR_EACH(i, lines) {
    const lanes distance = padded(read_at(x, lines, i) - center, lines, i, 0);
    if (centered) add_term(&distances, distance);
    add_term(&squares, distance * distance);
  }
  const work residue = line_mean(distances, lines);
  const work variance = line_mean(squares, lines) - residue * residue;
  const Moments moments = {center, residue, 1 / sqrt((variance < 0 ? 0 : variance) + eps)};
  return moments;
}

lanes standardized(lanes x, Moments moments) {
  return (x - moments.center - moments.residue) * moments.scale;
}

lanes weighted(lanes values, global const item* weight, Lines lines, long i) {
  return weight ? values * load_some(weight + i, lanes_at(lines, i)) : values;
}

kernel void normalize_lines(LINES, global const item* x, global const item* weight,
                            global const item* bias, global item* out, work eps, long centered) {
  const Lines lines = OWN_LINES;
  const Moments moments = measure(x, eps, centered, lines);
  FOR_EACH(i, lines) {
    const lanes scaled = weighted(standardized(read_at(x, lines, i), moments), weight, lines, i);
    write_at(out, lines, i, bias ? scaled + load_some(bias + i, lanes_at(lines, i)) : scaled);
  }
}

// Either result may be absent. `found` gets each line's moments, for the weight's gradient.
kernel void normalize_lines_grad(LINES, global const item* grad, global const item* x,
                                 global const item* weight, global item* slopes,
                                 global Moments* found, work eps, long centered) {
  const Lines lines = OWN_LINES;
  const Moments moments = measure(x, eps, centered, lines);
  Total sum = NO_TERMS, projection = NO_TERMS;
  FOR_EACH(i, lines) {
    const lanes upstream = weighted(read_at(grad, lines, i), weight, lines, i);
    const lanes normal = standardized(read_at(x, lines, i), moments);
    if (centered) add_term(&sum, upstream);
    add_term(&projection, padded(upstream * normal, lines, i, 0));
  }
  const work level = line_mean(sum, lines);
  const work alignment = line_mean(projection, lines);
  if (found && MEMBER == 0 && lines.width) found[lines.number] = moments;
  if (!slopes) return;
  FOR_EACH(i, lines) {
    const lanes upstream = weighted(read_at(grad, lines, i), weight, lines, i);
    const lanes normal = standardized(read_at(x, lines, i), moments);
    write_at(slopes, lines, i, (upstream - level - normal * alignment) * moments.scale);
  }
}

// The gradients of weight and bias from each `span` lines, for a vector of columns.
kernel void affine_grad_parts(long outer, long size, long span, global const item* grad,
                              global const item* x, global const Moments* found,
                              global lanes* parts) {
  const long bundles = (size + LANES - 1) / LANES, own = get_global_id(0);
  const long first = own / bundles * span, column = own % bundles * LANES;
  if (first >= outer) return;
  const int count = lesser(LANES, size - column);
  Total scaled = NO_TERMS, plain = NO_TERMS;
  for (long line = first; line < lesser(first + span, outer); ++line) {
    const lanes g = load_some(grad + line * size + column, count);
    add_term(&scaled, g * standardized(load_some(x + line * size + column, count), found[line]));
    add_term(&plain, g);
  }
  parts[2 * own] = value_of(scaled);
  parts[2 * own + 1] = value_of(plain);
}

kernel void affine_grad(long count, long size, global const lanes* parts, global item* weight,
                        global item* bias) {
  const long bundles = (size + LANES - 1) / LANES, own = get_global_id(0), column = own * LANES;
  if (own >= bundles) return;
  Total scaled = NO_TERMS, plain = NO_TERMS;
  for (long part = own; part < count * bundles; part += bundles) {
    add_term(&scaled, parts[2 * part]);
    add_term(&plain, parts[2 * part + 1]);
  }
  if (weight) store_some(weight + column, lesser(LANES, size - column), value_of(scaled));
  if (bias) store_some(bias + column, lesser(LANES, size - column), value_of(plain));
}
