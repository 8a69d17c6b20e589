// Softmax, log-softmax and their gradients.

// The terms of a line are exp((x - peak) * beta), of which the largest is 1.
typedef struct {
  lanes peak, total, level;  // `level` is the logarithm of `total`
} Terms;

INLINE Terms add_up_terms(global const item* x, work beta, Lines lines) {
  const work sign = beta < 0 ? -1 : 1;
  lanes highest = -INFINITY;
  FOR_EACH(i, lines) {
    const lanes next = padded(read_at(x, lines, i) * sign, lines, i, -INFINITY);
    highest = LARGER(highest, next);
  }
  const lanes peak = over_line(highest, false, lines) * sign;

  // The terms of 1 are counted apart, or they would swallow the digits of a level close to 0.
  Total peaks = NO_TERMS, rest = NO_TERMS;
  FOR_EACH(i, lines) {
    const lanes term = padded(proa_exp((read_at(x, lines, i) - peak) * beta), lines, i, 0);
    const lanes whole = term >= 1 ? term : (lanes)0;
    add_term(&peaks, whole);
    add_term(&rest, term - whole);
  }
  const lanes excess = (line_total(peaks, lines) - 1) + line_total(rest, lines);
  const Terms terms = {peak, 1 + excess, proa_log1p(excess)};
  return terms;
}

kernel void softmax(LINES, global const item* x, global item* out, work beta, long logarithm) {
  const Lines lines = OWN_LINES;
  const Terms terms = add_up_terms(x, beta, lines);
  FOR_EACH(i, lines) {
    const lanes shifted = (read_at(x, lines, i) - terms.peak) * beta;
    write_at(out, lines, i, logarithm ? shifted - terms.level : proa_exp(shifted) / terms.total);
  }
}

kernel void softmax_grad(LINES, global const item* grad, global const item* out,
                         global item* slopes, work beta, long logarithm) {
  const Lines lines = OWN_LINES;
  Total sum = NO_TERMS;
  FOR_EACH(i, lines) {
    const lanes g = read_at(grad, lines, i);
    add_term(&sum, logarithm ? g : g * read_at(out, lines, i));
  }
  const lanes total = line_total(sum, lines);
  FOR_EACH(i, lines) {
    const lanes g = read_at(grad, lines, i), y = read_at(out, lines, i);
    write_at(slopes, lines, i, (logarithm ? g - proa_exp(y) * total : y * (g - total)) * beta);
  }
}

kernel void log_softmax_at(LINES, global const item* x, global const long* index, global item* out,
                           STATUS) {
  const Lines lines = OWN_LINES;
  const Terms terms = add_up_terms(x, 1, lines);
  if (MEMBER != 0 || lines.width == 0) return;
  const long place = index[lines.number];
  if (place < 0 || place >= size) {
    FAULT(place, 0, 0);
  } else {
    store(out, lines.number, load(x, lines.start + place) - terms.peak.s0 - terms.level.s0);
  }
}

kernel void log_softmax_at_grad(LINES, global const item* grad, global const item* x,
                                global const long* index, global item* slopes, STATUS) {
  const Lines lines = OWN_LINES;
  const Terms terms = add_up_terms(x, 1, lines);
  if (lines.width == 0) return;
  const long place = index[lines.number];
  if (MEMBER == 0 && (place < 0 || place >= size)) FAULT(place, 0, 0);
  const work g = load(grad, lines.number);
  const lanes scale = -g / terms.total;
  FOR_EACH(i, lines) {
    const lanes slope = proa_exp(read_at(x, lines, i) - terms.peak) * scale;
    const work lane = place >= i && place < i + LANES ? place - i : -1;
    write_at(slopes, lines, i, lane_numbers() == lane ? slope + g : slope);
  }
}
