// Lines along the middle axis of a contiguous (outer, size, inner) tensor, LANES elements at a
// time.
//
// Where `inner` is 1, a vector holds neighbours in one line. Elsewhere it holds one element each of
// neighbouring lines. With TEAM, a work-group whose size is a power of two shares those lines, and
// adds up in local memory in a fixed order. Without, each work-item has its own.

typedef TERM lanes;

typedef union {
  lanes all;
  work each[LANES];
} Unpacked;

#if TEAM
#define LINES local lanes *shared, long outer, long size, long inner
#define OWN_LINES own_lines(shared, get_group_id(0), outer, size, ACROSS ? inner : 1)
#define MEMBER (long)get_local_id(0)
#define MEMBERS (long)get_local_size(0)
#else
#define LINES long outer, long size, long inner
#define OWN_LINES own_lines(0, get_global_id(0), outer, size, ACROSS ? inner : 1)
#define MEMBER 0L
#define MEMBERS 1L
#endif

typedef struct {
  local lanes* shared;
  long number;  // of the first line
  long start, size, inner;
  int width;  // how many lines lie side by side in a vector
} Lines;

// Beyond the last line, `width` and `size` are 0.
Lines own_lines(local lanes* shared, long share, long outer, long size, long inner) {
  const long bundles = (inner + LANES - 1) / LANES;
  const long block = share / bundles, column = share % bundles * LANES;
  const Lines lines = {shared,
                       block * inner + column,
                       block * size * inner + column,
                       block < outer ? size : 0,
                       inner,
                       block < outer ? lesser(LANES, inner - column) : 0};
  return lines;
}

// Runs what follows for each place `i` along the lines at which this work-item has a vector.
#define STEP (ACROSS ? 1 : LANES)
#define FOR_EACH(i, lines) for (long i = MEMBER * STEP; i < lines.size; i += MEMBERS * STEP)

int lanes_at(Lines lines, long i) { return ACROSS ? lines.width : lesser(LANES, lines.size - i); }

// The other lanes are 0.
lanes load_some(global const item* from, int count) {
  if (count == LANES) return TERM_load(from, 0);
  Unpacked values;
#pragma unroll
  for (int k = 0; k < LANES; ++k) values.each[k] = k < count ? load(from, k) : 0;
  return values.all;
}

void store_some(global item* to, int count, lanes all) {
  if (count == LANES) {
    TERM_store(to, 0, all);
    return;
  }
  const Unpacked values = {all};
#pragma unroll
  for (int k = 0; k < LANES; ++k) {
    if (k < count) store(to, k, values.each[k]);
  }
}

lanes read_at(global const item* from, Lines lines, long i) {
  return load_some(from + lines.start + i * lines.inner, lanes_at(lines, i));
}

void write_at(global item* to, Lines lines, long i, lanes values) {
  store_some(to + lines.start + i * lines.inner, lanes_at(lines, i), values);
}

lanes lane_numbers(void) {
  Unpacked numbers;
#pragma unroll
  for (int k = 0; k < LANES; ++k) numbers.each[k] = k;
  return numbers.all;
}

// `values`, with `neutral` in the lanes beyond the end of a line.
lanes padded(lanes values, Lines lines, long i, work neutral) {
  if (ACROSS || i + LANES <= lines.size) return values;
  return lane_numbers() < (work)(lines.size - i) ? values : (lanes)neutral;
}

// A NaN in `b` is passed over.
#define LARGER(a, b) ((b) > (a) ? (b) : (a))

// Gives every lane of every member the sum, or else the largest, of what its line has.
lanes over_line(lanes own, bool adding, Lines lines) {
#if TEAM
  lines.shared[MEMBER] = own;
  for (int distance = MEMBERS / 2; distance > 0; distance /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (MEMBER < distance) {
      const lanes a = lines.shared[MEMBER], b = lines.shared[MEMBER + distance];
      lines.shared[MEMBER] = adding ? a + b : LARGER(a, b);
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  own = lines.shared[0];
  barrier(CLK_LOCAL_MEM_FENCE);
#endif
  if (ACROSS) return own;
  Unpacked values = {own};
#pragma unroll
  for (int distance = LANES / 2; distance > 0; distance /= 2) {
#pragma unroll
    for (int k = 0; k < distance; ++k) {
      const work a = values.each[k], b = values.each[k + distance];
      values.each[k] = adding ? a + b : LARGER(a, b);
    }
  }
  return values.each[0];
}

lanes line_total(Total total, Lines lines) { return over_line(value_of(total), true, lines); }
work line_mean(Total total, Lines lines) { return line_total(total, lines).s0 / lines.size; }
