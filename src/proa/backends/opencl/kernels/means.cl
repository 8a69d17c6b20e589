// Average pooling with one window for each plane.

kernel void average_lines(LINES, global const item* x, work divisor, global item* out) {
  const Lines lines = OWN_LINES;
  Total sum = NO_TERMS;
  FOR_EACH(i, lines) add_term(&sum, read_at(x, lines, i));
  const work total = line_total(sum, lines).s0;
  if (MEMBER == 0 && lines.width) store(out, lines.number, total / divisor);
}
