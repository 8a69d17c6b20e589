// Scans along the middle axis of (outer, size, inner), in chunks of `span` places.
//
// A recurrence has a State, which `begin` makes of one element and `advance` takes past the next.
// If `can_join` allows it, `join` puts the state before a chunk together with one that began at
// the chunk. A chunk that does not allow it is gone through in turn.

typedef struct {
  global const item *terms, *factors;
  global void* out;
  long start, size, inner, links;  // `links` is where the line starts among the factors
  bool flag;
} Line;

#if defined(LINEAR)  // `flag` reverses it

typedef struct {
  work value;
  // Joined, a chunk's product of factors could leave the range in which the recurrence itself
  // stays. It is no bool, since a buffer holds it.
  int only_adds;
} State;

long offset(Line line, long i) { return (line.flag ? line.size - 1 - i : i) * line.inner; }
work factor_before(Line line, long i) {
  return load(line.factors, line.links + offset(line, line.flag ? i : i - 1));
}

State begin(Line line, long i) {
  const State state = {load(line.terms, line.start + offset(line, i)),
                       i == 0 || factor_before(line, i) == 1};
  return state;
}

State advance(State state, Line line, long i) {
  const work factor = factor_before(line, i);
  state.value =
      proa_add(proa_mul(factor, state.value), load(line.terms, line.start + offset(line, i)));
  state.only_adds &= factor == 1;
  return state;
}

bool can_join(State chunk) { return chunk.only_adds && chunk.value - chunk.value == 0; }

State join(State before, State chunk, Line line) {
  chunk.value = proa_add(before.value, chunk.value);
  return chunk;
}

void emit(State state, Line line, long i) {
  store((global item*)line.out, line.start + offset(line, i), state.value);
}

#elif defined(EXTREME)  // `flag` asks for the largest

typedef struct {
  work value;
  long place;
} State;

State begin(Line line, long i) {
  const State state = {load(line.terms, line.start + i * line.inner), i};
  return state;
}

bool can_join(State chunk) { return true; }

State join(State before, State chunk, Line line) {
  const bool wins = line.flag ? chunk.value >= before.value : chunk.value <= before.value;
  return wins || is_nan(chunk.value) ? chunk : before;
}

State advance(State state, Line line, long i) { return join(state, begin(line, i), line); }
void emit(State state, Line line, long i) {
  ((global long*)line.out)[line.start + i * line.inner] = state.place;
}

#elif defined(COUNTS)

// Running totals of counts. From a negative count on, or an overflow, they are -1.
typedef long State;

State begin(Line line, long i) { return greater(load(line.terms, i), -1); }
bool can_join(State chunk) { return true; }

State join(State before, State chunk, Line line) {
  return before < 0 || chunk < 0 || chunk > LONG_MAX - before ? -1 : before + chunk;
}

State advance(State state, Line line, long i) { return join(state, begin(line, i), line); }
void emit(State state, Line line, long i) { ((global long*)line.out)[i] = state; }

#endif

long line_start(long line, long size, long inner) {
  return line / inner * size * inner + line % inner;
}

#define SCAN                                                                            \
  long count, long size, long inner, long span, global const item *terms,               \
      global const item *factors, long flag, global void *out, global State *summaries, \
      global State *carries

#define OWN_LINE(number)                \
  {terms,                               \
   factors,                             \
   out,                                 \
   line_start(number, size, inner),     \
   size,                                \
   inner,                               \
   line_start(number, size - 1, inner), \
   flag}

// These two lists have the states of all lines for one chunk, and then for the next.
kernel void summarize_chunks(SCAN) {
  const long own = get_global_id(0), first = own / count * span;
  if (first >= size) return;
  const Line line = OWN_LINE(own % count);
  State state = begin(line, first);
  for (long i = first + 1; i < lesser(first + span, size); ++i) state = advance(state, line, i);
  summaries[own] = state;
}

kernel void carry_over_chunks(SCAN) {
  const long own = get_global_id(0);
  if (own >= count) return;
  const Line line = OWN_LINE(own);
  State state = summaries[own];
  for (long first = span, at = own + count; first < size; first += span, at += count) {
    carries[at] = state;
    if (can_join(summaries[at])) {
      state = join(state, summaries[at], line);
    } else {
      for (long i = first; i < lesser(first + span, size); ++i) state = advance(state, line, i);
    }
  }
}

// A joined chunk ends on exactly the next one's carry, so sums of terms of one sign stay in order.
kernel void scan_chunks(SCAN) {
  const long own = get_global_id(0), first = own / count * span;
  if (first >= size) return;
  const Line line = OWN_LINE(own % count);
  const bool joins = first > 0 && can_join(summaries[own]);
  State state = first == 0 || joins ? begin(line, first) : advance(carries[own], line, first);
  for (long i = first; i < lesser(first + span, size); ++i) {
    if (i > first) state = advance(state, line, i);
    emit(joins ? join(carries[own], state, line) : state, line, i);
  }
}

#ifdef COUNTS

// Work-item `wanted` checks the counts; each one before it finds a position among their `totals`.
kernel void repeat_positions(long size, long wanted, global const item* counts,
                             global const long* totals, global long* out, STATUS) {
  const long own = get_global_id(0);
  if (own > wanted) return;
  long low = 0;
  for (long high = size; low < high;) {
    const long middle = (low + high) / 2, total = totals[middle];
    if (total < 0 || (own < wanted && total > own)) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  if (own < wanted) {
    out[own] = lesser(low, greater(size - 1, 0));
  } else if (low < size) {
    FAULT(low, load(counts, low), 0);
  } else if ((size ? totals[size - 1] : 0) != wanted) {
    FAULT(-1, size ? totals[size - 1] : 0, 0);
  }
}

#endif
