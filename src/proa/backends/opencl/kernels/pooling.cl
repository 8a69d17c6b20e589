// Pooling over planes of three axes. A work-item has up to `span` neighbours in one row.
//
// `reaches` holds a Reach for each place of the output, along each axis in turn. `covers` does the
// same for the input.

typedef struct {
  int first, taps;  // what lies outside the input is no tap
  int counted;      // what an average divides by
} Reach;

typedef struct {
  int from, to;  // the windows that may hold a place
} Cover;

typedef struct {
  int depth, height, width;
} Sides;

typedef struct {
  Sides input, output, dilation;
} Geometry;

typedef struct {
  long plane, start;  // `start` is where the row begins in the whole tensor
  int layer, row, from, to;
} Stretch;

#define POOLING long planes, long span, global const Geometry *geometry, global const Reach *reaches

long volume(Sides sides) { return sides.depth * sides.height * sides.width; }

Stretch own_stretch(long planes, long span, Sides sides) {
  const long pieces = (sides.width + span - 1) / span;
  const long rows = get_global_id(0) / pieces, layers = rows / sides.height;
  const long plane = layers / sides.depth, from = (get_global_id(0) - rows * pieces) * span;
  const Stretch stretch = {plane,
                           rows * sides.width,
                           layers - plane * sides.depth,
                           rows - layers * sides.height,
                           from,
                           plane < planes ? lesser(from + span, sides.width) : 0};
  return stretch;
}

typedef struct {
  Reach layers, rows, columns;
} Window;

Window window_at(global const Reach* reaches, Sides output, int layer, int row, int column) {
  const Window window = {reaches[layer], reaches[output.depth + row],
                         reaches[output.depth + output.height + column]};
  return window;
}

int tap(Window window, Geometry g, int d, int h, int w) {
  const int layer = window.layers.first + d * g.dilation.depth;
  const int row = window.rows.first + h * g.dilation.height;
  return (layer * g.input.height + row) * g.input.width + window.columns.first +
         w * g.dilation.width;
}

bool is_square(Window window, int side) {
  return window.layers.taps == 1 && window.rows.taps == side && window.columns.taps == side;
}

#define FOR_SQUARE(window, g, side, statement)               \
  _Pragma("unroll") for (int k = 0; k < side * side; ++k) {  \
    const int place = tap(window, g, 0, k / side, k % side); \
    statement;                                               \
  }

// Runs `statement` for each `place` of a window, in order. The common squares are unrolled.
#define FOR_EACH_TAP(window, g, statement)              \
  if (is_square(window, 2)) {                           \
    FOR_SQUARE(window, g, 2, statement)                 \
  } else if (is_square(window, 3)) {                    \
    FOR_SQUARE(window, g, 3, statement)                 \
  } else {                                              \
    for (int d = 0; d < window.layers.taps; ++d)        \
      for (int h = 0; h < window.rows.taps; ++h)        \
        for (int w = 0; w < window.columns.taps; ++w) { \
          const int place = tap(window, g, d, h, w);    \
          statement;                                    \
        }                                               \
  }

// The first largest element wins, or else the last NaN.
typedef struct {
  work best;
  int place, last_nan;
} Contest;

// Places ascend, so this needs no branch, which random data would defeat.
void enter(Contest* contest, work next, int place) {
  contest->place = max(contest->place, place * (next > contest->best));
  contest->best = next > contest->best ? next : contest->best;
  if (is_nan(next)) contest->last_nan = place;
}

// Either result may be absent.
kernel void find_largest(POOLING, global const item* x, global item* values, global long* places) {
  const Geometry g = *geometry;
  const Stretch own = own_stretch(planes, span, g.output);
  x += own.plane * volume(g.input);
  for (int column = own.from; column < own.to; ++column) {
    const Window window = window_at(reaches, g.output, own.layer, own.row, column);
    const int first = tap(window, g, 0, 0, 0);
    Contest contest = {load(x, first), first, -1};
    FOR_EACH_TAP(window, g, enter(&contest, load(x, place), place))
    const int found = contest.last_nan < 0 ? contest.place : contest.last_nan;
    if (values) store(values, own.start + column, load(x, found));
    if (places) places[own.start + column] = found;
  }
}

#ifdef TERM  // The rest is for floats.

work divisor_of(Window window, work given) {
  return given != 0 ? given
                    : (work)window.layers.counted * window.rows.counted * window.columns.counted;
}

kernel void average(POOLING, global const item* x, work divisor, global item* out) {
  const Geometry g = *geometry;
  const Stretch own = own_stretch(planes, span, g.output);
  x += own.plane * volume(g.input);
  for (int column = own.from; column < own.to; ++column) {
    const Window window = window_at(reaches, g.output, own.layer, own.row, column);
    Total sum = NO_TERMS;
    FOR_EACH_TAP(window, g, add_term(&sum, load(x, place)))
    store(out, own.start + column, value_of(sum) / divisor_of(window, divisor));
  }
}

#define FOR_EACH_COVER(layers, rows, columns)   \
  for (int d = layers.from; d < layers.to; ++d) \
    for (int h = rows.from; h < rows.to; ++h)   \
      for (int w = columns.from; w < columns.to; ++w)

bool holds(Reach reach, int place, int dilation) {
  const int distance = place - reach.first;
  if (distance < 0 || distance > (reach.taps - 1) * dilation) return false;
  return dilation == 1 || distance % dilation == 0;
}

// The gradient of either pooling. With `places`, a window's goes to that one element, and without
// to all of its own. Each element collects from its windows in their order, so none is written
// twice.
kernel void collect_shares(POOLING, global const Cover* covers, global const item* grad,
                           global const long* places, work divisor, global item* slopes) {
  const Geometry g = *geometry;
  const Stretch own = own_stretch(planes, span, g.input);
  for (int column = own.from; column < own.to; ++column) {
    const long place = own.start + column - own.plane * volume(g.input);
    work total = 0;
    const Cover layers = covers[own.layer], rows = covers[g.input.depth + own.row];
    const Cover columns = covers[g.input.depth + g.input.height + column];
    FOR_EACH_COVER(layers, rows, columns) {
      const long at = own.plane * volume(g.output) + (d * g.output.height + h) * g.output.width + w;
      if (places) {
        if (places[at] == place) total += load(grad, at);
        continue;
      }
      const Window window = window_at(reaches, g.output, d, h, w);
      if (holds(window.layers, own.layer, g.dilation.depth) &&
          holds(window.rows, own.row, g.dilation.height) &&
          holds(window.columns, column, g.dilation.width)) {
        total += load(grad, at) / divisor_of(window, divisor);
      }
    }
    store(slopes, own.start + column, total);
  }
}

// The same with a work-item for each plane, which suits a CPU: it adds one window after another.
kernel void hand_out_shares(POOLING, global const item* grad, global const long* places,
                            work divisor, global item* slopes) {
  const Geometry g = *geometry;
  const long plane = get_global_id(0);
  if (plane >= planes) return;
  slopes += plane * volume(g.input);
  for (int place = 0; place < volume(g.input); ++place) store(slopes, place, 0);
  long at = plane * volume(g.output);
  for (int layer = 0; layer < g.output.depth; ++layer) {
    for (int row = 0; row < g.output.height; ++row) {
      for (int column = 0; column < g.output.width; ++column, ++at) {
        if (places) {
          store(slopes, places[at], load(slopes, places[at]) + load(grad, at));
          continue;
        }
        const Window window = window_at(reaches, g.output, layer, row, column);
        const work share = load(grad, at) / divisor_of(window, divisor);
        FOR_EACH_TAP(window, g, store(slopes, place, load(slopes, place) + share))
      }
    }
  }
}

#endif
