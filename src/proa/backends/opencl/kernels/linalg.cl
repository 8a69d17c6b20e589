// Factorisations and triangular solves. A work-group has one matrix, and works in its result.

#define MEMBER (long)get_local_id(0)
#define MEMBERS (long)get_local_size(0)
#define MATRIX (long)get_group_id(0)

// Shares out the numbers from `first` up to `end` among the group.
#define FOR_EACH(i, first, end) for (long i = (first) + MEMBER; i < (end); i += MEMBERS)

// The same for a block, with neighbouring members in one row.
#define FOR_EACH_CELL(r, top, bottom, c, left, right)                                        \
  for (long across = greater(lesser(MEMBERS, (right) - (left)), 1), down = MEMBERS / across, \
            r = MEMBER < across * down ? (top) + MEMBER / across : (bottom);                 \
       r < (bottom); r += down)                                                              \
    for (long c = (left) + MEMBER % across; c < (right); c += across)

void meet(void) { barrier(CLK_GLOBAL_MEM_FENCE); }

// Here a group has up to `span` columns of one right-hand side.
kernel void triangular_solve(long n, long width, long span, global const item* a,
                             global const item* b, global item* x, long upper, long unit,
                             long strict, STATUS) {
  const long pieces = (width + span - 1) / span, matrix = get_group_id(0) / pieces;
  const long left = get_group_id(0) % pieces * span, columns = lesser(span, width - left);
  a += matrix * n * n;
  b += matrix * n * width + left;
  x += matrix * n * width + left;
  for (long d = 0; strict && !unit && left == 0 && MEMBER == 0 && d < n; ++d) {
    if (a[d * (n + 1)] == 0) {
      FAULT(matrix, d, 0);
      break;
    }
  }
  FOR_EACH_CELL(r, 0, n, c, 0, columns) x[r * width + c] = b[r * width + c];
  for (long done = 0; done < n; ++done) {
    const long d = upper ? n - 1 - done : done;
    meet();
    FOR_EACH(c, 0, unit ? 0 : columns) x[d * width + c] /= a[d * (n + 1)];
    meet();
    FOR_EACH_CELL(r, upper ? 0 : d + 1, upper ? d : n, c, 0, columns) {
      x[r * width + c] -= a[r * n + d] * x[d * width + c];
    }
  }
}

kernel void cholesky_factor(long n, global const item* a, global item* l, STATUS) {
  a += MATRIX * n * n;
  l += MATRIX * n * n;
  bool failed = false;
  for (long d = 0; d < n; ++d) {
    FOR_EACH(r, 0, n) {
      work rest = r < d ? 0 : a[r * n + d];
      for (long k = 0; r >= d && k < d; ++k) rest -= l[r * n + k] * l[d * n + k];
      l[r * n + d] = rest;
    }
    meet();
    const work square = l[d * (n + 1)], pivot = sqrt(square);
    if (!(square > 0) && !failed && MEMBER == 0) FAULT(MATRIX, d + 1, 0);
    failed |= !(square > 0);
    meet();
    FOR_EACH(r, d, n) l[r * n + d] = r == d ? pivot : l[r * n + d] / pivot;
    meet();
  }
}

// The pivot is the first element of the largest size. One of 0 is a result like any other.
kernel void lu_factors(long n, global const item* a, global item* lu, global long* rows,
                       global long* parity) {
  a += MATRIX * n * n;
  lu += MATRIX * n * n;
  rows += MATRIX * n;
  FOR_EACH(e, 0, n * n) lu[e] = a[e];
  FOR_EACH(r, 0, n) rows[r] = r;
  long sign = 1;
  for (long d = 0; d < n; ++d) {
    meet();
    long partner = d;
    for (long r = d + 1; r < n; ++r) {
      if (fabs(lu[r * n + d]) > fabs(lu[partner * n + d])) partner = r;
    }
    const work pivot = lu[partner * n + d];
    if (partner != d) sign = -sign;
    meet();
    FOR_EACH(c, 0, n) {
      const work upper = lu[d * n + c];
      lu[d * n + c] = lu[partner * n + c];
      lu[partner * n + c] = upper;
      if (c > 0) continue;
      const long row = rows[d];
      rows[d] = rows[partner];
      rows[partner] = row;
    }
    meet();
    FOR_EACH(r, d + 1, pivot == 0 ? 0 : n) lu[r * n + d] /= pivot;
    meet();
    FOR_EACH_CELL(r, d + 1, n, c, d + 1, n) lu[r * n + c] -= lu[r * n + d] * lu[d * n + c];
  }
  if (MEMBER == 0) parity[MATRIX] = sign;
}

// Applies reflection d, whose vector is 1 and then column d of `packed` below the diagonal, to one
// column of a matrix `width` wide.
void reflect(global const item* packed, long m, long n, long d, work scale, global item* column,
             long width) {
  if (scale == 0) return;
  work along = column[d * width];
  for (long r = d + 1; r < m; ++r) along += packed[r * n + d] * column[r * width];
  along *= scale;
  column[d * width] -= along;
  for (long r = d + 1; r < m; ++r) column[r * width] -= along * packed[r * n + d];
}

// By Householder's reflections, with LAPACK's signs.
kernel void qr_factors(long m, long n, long inner, global const item* a, global item* packed,
                       global item* scales, global item* q, global item* r) {
  const long count = lesser(m, n);
  a += MATRIX * m * n;
  packed += MATRIX * m * n;
  scales += MATRIX * count;
  q += MATRIX * m * inner;
  r += MATRIX * inner * n;
  FOR_EACH(e, 0, m * n) packed[e] = a[e];
  for (long d = 0; d < count; ++d) {
    meet();
    const work top = packed[d * (n + 1)];
    work largest = 0, squares = 0;
    for (long i = d + 1; i < m; ++i) largest = fmax(largest, fabs(packed[i * n + d]));
    for (long i = d + 1; i < m; ++i) {
      const work part = packed[i * n + d] / (largest == 0 ? 1 : largest);
      squares += part * part;
    }
    const work below = largest * sqrt(squares);
    const work diagonal = below == 0 ? top : -copysign(hypot(top, below), top);
    const work scale = below == 0 ? 0 : (diagonal - top) / diagonal;
    meet();
    FOR_EACH(i, d + 1, below == 0 ? 0 : m) packed[i * n + d] /= top - diagonal;
    if (MEMBER == 0) {
      packed[d * (n + 1)] = diagonal;
      scales[d] = scale;
    }
    meet();
    FOR_EACH(c, d + 1, n) reflect(packed, m, n, d, scale, packed + c, n);
  }
  meet();
  FOR_EACH_CELL(i, 0, inner, c, 0, n) r[i * n + c] = c < i ? 0 : packed[i * n + c];
  FOR_EACH(c, 0, inner) {
    for (long i = 0; i < m; ++i) q[i * inner + c] = i == c;
    for (long d = lesser(c, count - 1); d >= 0; --d)
      reflect(packed, m, n, d, scales[d], q + c, inner);
  }
}
