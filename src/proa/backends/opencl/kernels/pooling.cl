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

#define FOR_EACH_TAP(window)                   \
  for (int d = 0; d < window.layers.taps; ++d) \
    for (int h = 0; h < window.rows.taps; ++h) \
      for (int w = 0; w < window.columns.taps; ++w)

// Runs what follows for each window (d, h, w) that may hold an element of the stretch's row.
#define FOR_EACH_COVER(covers, input, stretch, column)                                  \
  const Cover layers = covers[stretch.layer], rows = covers[input.depth + stretch.row]; \
  const Cover columns = covers[input.depth + input.height + column];                    \
  for (int d = layers.from; d < layers.to; ++d)                                         \
    for (int h = rows.from; h < rows.to; ++h)                                           \
      for (int w = columns.from; w < columns.to; ++w)

// The first largest element wins, or else the last NaN. Either result may be absent.
kernel void find_largest(POOLING, global const item* x, global item* values, global long* places) {
  const Geometry g = *geometry;
  const Stretch own = own_stretch(planes, span, g.output);
  x += own.plane * volume(g.input);
  for (int column = own.from; column < own.to; ++column) {
    const Window window = window_at(reaches, g.output, own.layer, own.row, column);
    int found = tap(window, g, 0, 0, 0);
    work best = load(x, found);
    FOR_EACH_TAP(window) {
      const int place = tap(window, g, d, h, w);
      const work next = load(x, place);
      const bool wins = (next > best) | is_nan(next);
      found = wins ? place : found;
      best = wins ? next : best;
    }
    if (values) store(values, own.start + column, best);
    if (places) places[own.start + column] = found;
  }
}

#ifdef TERM  // The rest is for floats.

// Each element collects from its windows, in their order, so nothing is written twice.
kernel void route_to_largest(POOLING, global const Cover* covers, global const item* grad,
                             global const long* places, global item* slopes) {
  const Geometry g = *geometry;
  const Stretch own = own_stretch(planes, span, g.input);
  for (int column = own.from; column < own.to; ++column) {
    const long place = own.start + column - own.plane * volume(g.input);
    work total = 0;
    FOR_EACH_COVER(covers, g.input, own, column) {
      const long at = own.plane * volume(g.output) + (d * g.output.height + h) * g.output.width + w;
      const work share = load(grad, at);
      total += places[at] == place ? share : 0;
    }
    store(slopes, own.start + column, total);
  }
}

work divisor_of(Window window, work given) {
  return given != 0 ? given : (work)window.layers.counted * window.rows.counted * window.columns.counted;
}

kernel void average(POOLING, global const item* x, work divisor, global item* out) {
  const Geometry g = *geometry;
  const Stretch own = own_stretch(planes, span, g.output);
  x += own.plane * volume(g.input);
  for (int column = own.from; column < own.to; ++column) {
    const Window window = window_at(reaches, g.output, own.layer, own.row, column);
    Total sum = NO_TERMS;
    FOR_EACH_TAP(window) add_term(&sum, load(x, tap(window, g, d, h, w)));
    store(out, own.start + column, value_of(sum) / divisor_of(window, divisor));
  }
}

bool holds(Reach reach, int place, int dilation) {
  const int distance = place - reach.first;
  if (distance < 0 || distance > (reach.taps - 1) * dilation) return false;
  return dilation == 1 || distance % dilation == 0;
}

kernel void spread(POOLING, global const Cover* covers, global const item* grad, work divisor,
                   global item* slopes) {
  const Geometry g = *geometry;
  const Stretch own = own_stretch(planes, span, g.input);
  for (int column = own.from; column < own.to; ++column) {
    work total = 0;
    FOR_EACH_COVER(covers, g.input, own, column) {
      const Window window = window_at(reaches, g.output, d, h, w);
      const long at = own.plane * volume(g.output) + (d * g.output.height + h) * g.output.width + w;
      if (holds(window.layers, own.layer, g.dilation.depth) &&
          holds(window.rows, own.row, g.dilation.height) &&
          holds(window.columns, column, g.dilation.width)) {
        total += load(grad, at) / divisor_of(window, divisor);
      }
    }
    store(slopes, own.start + column, total);
  }
}

#endif
