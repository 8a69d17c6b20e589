// result = left x right + bias. Every variant adds the same terms in the same order.
//
// A work-item keeps ROWS vectors of sums in registers, and a work-group has ACROSS x DOWN items.
// If DEPTH is not 0, the group stages that many terms at a time in local memory.
// With LANEWISE, each column has a left matrix of its own, one element after its neighbour's.

#pragma OPENCL FP_CONTRACT ON

#define EACH_ROW UNROLL for (int i = 0; i < ROWS; ++i)
#define ITEMS (ACROSS * DOWN)
#define TILE_ROWS (DOWN * ROWS)
#define TILE_COLUMNS (ACROSS * WIDTH)

enum { NO_BIAS, BIAS_BY_COLUMN, BIAS_BY_ROW };

// With several `parts`, each has a span of the terms, and leaves its sums in `partial`.
#define PARAMETERS                                                                           \
  __global const X_stored *restrict left, __global const X_stored *restrict right,           \
      __global const X_stored *restrict bias, __global X_stored *restrict result,            \
      __global X *restrict partial, Offsets tables, INDEX batches, INDEX rows, INDEX terms,  \
      INDEX columns, INDEX parts, INDEX span, int bias_kind, int along_rows, int along_columns

// The work-item's first row and column, and those of its group.
typedef struct {
  INDEX part, batch, top, edge, row, column;
} Place;

INLINE Place find_place(INDEX batches, INDEX rows, INDEX columns) {
  const INDEX across = (columns - 1) / TILE_COLUMNS + 1, down = (rows - 1) / TILE_ROWS + 1;
  const INDEX group = get_group_id(0), matrix = group / across / down;
  const INDEX top = group / across % down * TILE_ROWS, edge = group % across * TILE_COLUMNS;
  const int item = get_local_id(0);
  const Place place = {matrix / batches, matrix % batches, top, edge,
                       top + item / ACROSS * ROWS, edge + item % ACROSS * WIDTH};
  return place;
}

// Where the sums of the work-item's row i lie among the partial ones.
INLINE INDEX partial_index(Place at, int i, INDEX batches, INDEX rows, INDEX columns) {
  const INDEX row = (at.part * batches + at.batch) * rows + LEAST(at.row + i, rows - 1);
  return row * ((columns - 1) / WIDTH + 1) + at.column / WIDTH;
}

// Past the end, the last element is repeated.
INLINE X gather(__global const X_stored* data, Offsets offsets, INDEX first, INDEX end) {
  if (is_vector(offsets, first, end)) return X_load(data, offsets[first]);
  Lanes values;
  EACH_LANE values.lanes[j] = ONE_load(data, offsets[LEAST(first + j, end - 1)]);
  return values.vector;
}

INLINE void finish(X sums[ROWS], Place at, __global const X_stored* bias, int bias_kind,
                   __global X_stored* result, Offsets tables, INDEX batches, INDEX rows,
                   INDEX columns) {
  const Layout c = next_layout(&tables, batches, rows, columns);
  if (bias_kind != NO_BIAS) {
    const Layout d = next_layout(&tables, batches, rows, columns);
    bias += d.batches[at.batch];
    if (bias_kind == BIAS_BY_COLUMN) {
      const X shifts = gather(bias, d.columns, at.column, columns);
      EACH_ROW sums[i] += shifts;
    } else {
      EACH_ROW sums[i] += ONE_load(bias, d.rows[LEAST(at.row + i, rows - 1)]);
    }
  }
  result += c.batches[at.batch];
  const int height = LEAST(ROWS, rows - at.row), width = LEAST(WIDTH, columns - at.column);
  if (is_vector(c.columns, at.column, columns)) {
    result += c.columns[at.column];
    EACH_ROW if (i < height) X_store(result, c.rows[at.row + i], sums[i]);
    return;
  }
  Lanes totals[ROWS];  // a copy to index freely, so that `sums` can stay in registers
  EACH_ROW totals[i].vector = sums[i];
  for (int j = 0; j < width; ++j) {
    __global X_stored* column = result + c.columns[at.column + j];
    EACH_ROW if (i < height) ONE_store(column, c.rows[at.row + i], totals[i].lanes[j]);
  }
}

#if DEPTH
// A tile is [DEPTH][size], with a pitch that spreads a column over the banks.
#define PITCH(size) ((size) + WIDTH)

// Neighbouring items read along the lines or along the terms, whichever lie closer together.
INLINE void stage(__local X_scalar* tile, int size, __global const X_stored* data, bool along_lines,
                  Offsets lines, INDEX first_line, INDEX line_count, Offsets terms,
                  INDEX first_term, INDEX term_count) {
  for (int at = get_local_id(0) * WIDTH; at < size * DEPTH; at += ITEMS * WIDTH) {
    Lanes values;
    if (along_lines) {
      const int k = at / size, line = at % size;
      const INDEX term = terms[LEAST(first_term + k, term_count - 1)];
      values.vector = gather(data + term, lines, first_line + line, line_count);
      EACH_LANE tile[k * PITCH(size) + line + j] = values.lanes[j];
    } else {
      const int k = at % DEPTH, line = at / DEPTH;
      const INDEX start = lines[LEAST(first_line + line, line_count - 1)];
      values.vector = gather(data + start, terms, first_term + k, term_count);
      EACH_LANE tile[(k + j) * PITCH(size) + line] = values.lanes[j];
    }
  }
}
#endif

__kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void multiply(PARAMETERS) {
  const Place at = find_place(batches, rows, columns);
  const bool inside = at.row < rows && at.column < columns;
#if !DEPTH
  if (!inside) return;
#endif
  Offsets next = tables;
  const Layout a = next_layout(&next, batches, rows, terms);
  const Layout b = next_layout(&next, batches, terms, columns);
  const INDEX begin = at.part * span, end = begin + LEAST(span, terms - begin);
  left += a.batches[at.batch];
  right += b.batches[at.batch];
  X sums[ROWS];
  EACH_ROW sums[i] = 0;

#if DEPTH
  __local X_scalar lefts[DEPTH * PITCH(TILE_ROWS)] __attribute__((aligned(16)));
  __local X rights[DEPTH * PITCH(TILE_COLUMNS) / WIDTH];
  const int down = at.row - at.top, across = at.column - at.edge;
  for (INDEX first = begin; first < end; first += DEPTH) {
    stage(lefts, TILE_ROWS, left, along_rows, a.rows, at.top, rows, a.columns, first, end);
    stage((__local X_scalar*)rights, TILE_COLUMNS, right, along_columns, b.columns, at.edge,
          columns, b.rows, first, end);
    barrier(CLK_LOCAL_MEM_FENCE);
    const int depth = LEAST(DEPTH, end - first);
    for (int k = 0; k < depth; ++k) {
      const X factors = rights[(k * PITCH(TILE_COLUMNS) + across) / WIDTH];
      EACH_ROW sums[i] += lefts[k * PITCH(TILE_ROWS) + down + i] * factors;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  if (!inside) return;
#else
  // The host sees to it that `right` has whole vectors. Rows past the last repeat it.
  __global const X_stored* lefts[ROWS];
  EACH_ROW lefts[i] = left + a.rows[LEAST(at.row + i, rows - 1)] + LANEWISE * at.column;
  right += b.columns[at.column];
  for (INDEX k = begin; k < end; ++k) {
    const X factors = X_load(right, b.rows[k]);
    const INDEX term = a.columns[k];
#if LANEWISE
    EACH_ROW sums[i] += X_load(lefts[i], term) * factors;
#else
    EACH_ROW sums[i] += ONE_load(lefts[i], term) * factors;
#endif
  }
#endif

  if (parts == 1) {
    finish(sums, at, bias, bias_kind, result, next, batches, rows, columns);
    return;
  }
  EACH_ROW if (at.row + i < rows) partial[partial_index(at, i, batches, rows, columns)] = sums[i];
}

// Adds the parts in a fixed order, in blocks so that the rounding does not build up.
__kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void add_parts(PARAMETERS) {
  Place at = find_place(batches, rows, columns);
  if (at.row >= rows || at.column >= columns) return;
  X sums[ROWS], block[ROWS];
  EACH_ROW sums[i] = 0;
  while (at.part < parts) {
    EACH_ROW block[i] = 0;
    for (const INDEX end = LEAST(at.part + 64, parts); at.part < end; ++at.part) {
      EACH_ROW block[i] += partial[partial_index(at, i, batches, rows, columns)];
    }
    EACH_ROW sums[i] += block[i];
  }
  next_layout(&tables, batches, rows, terms);
  next_layout(&tables, batches, terms, columns);
  finish(sums, at, bias, bias_kind, result, tables, batches, rows, columns);
}
