#include "kernels/convolution/plan.h"

#include <algorithm>
#include <numeric>

#include "kernels/convolution/winograd.h"
#include "kernels/gemm.h"
#include "kernels/panels/vector_units.h"

namespace proa::kernels::convolution {
namespace {

// A canvas should stay in the second-level cache, but a panel must serve enough rows to be worth
// fetching.
constexpr int64_t kCanvasBytes = 160 * 1024;
constexpr int64_t kFewestPositions = 64, kMostPixels = 512;
constexpr int64_t kForwardTiles = 36, kWeightGradTiles = 64;

// Narrow groups share a canvas, and panels a buffer of sums, up to this many channels.
constexpr int64_t kCanvasChannels = 32, kSumsChannels = 64;

bool has_three_adjacent_taps(const Axis& axis) {
  return axis.taps.size() == 3 && axis.stride == 1 && axis.phases == 1 && axis.reach() == 3 &&
         axis.taps[0].phase == 0 && axis.taps[1].phase == 0;
}

Axis in_tiles(const Axis& axis) {
  Axis tiled{ceil_div(axis.positions, kTile), kTile, kTile, {}};
  for (int64_t tap = 0; tap < kPatch; ++tap) tiled.taps.push_back({0, axis.lowest_offset() + tap});
  return tiled;
}

}  // namespace

Method best_method(const Geometry& g, Pass pass, int64_t element_bytes) {
  if (g.inputs == 1 && g.outputs == 1 && g.groups > 1) return Method::Depthwise;
  const int64_t width = panel_width(element_bytes);
  if (pass != Pass::WeightGrad && 4 * g.outputs <= width && g.inputs > 0 && g.inputs % width == 0) {
    return Method::Thin;
  }
  const Axis &deep = g.axes[1], &down = g.axes[2], &across = g.axes[3];
  const auto is_cropped = [](const Axis::Tap& tap) { return tap.phase > 0; };
  if (!has_three_adjacent_taps(down) || !has_three_adjacent_taps(across) || deep.phases > 1 ||
      std::ranges::any_of(deep.taps, is_cropped) || std::min(g.inputs, g.outputs) < 8) {
    return Method::Direct;
  }
  // In multiplications for one pair of channels, as measured.
  const double tiles = 1.0 * g.axes[0].positions * deep.positions *
                       ceil_div(down.positions, kTile) * ceil_div(across.positions, kTile);
  const double per_tile = kPatch * kPatch + 400.0 / g.inputs + 400.0 / g.outputs;
  const double for_weight = pass == Pass::PackedForward ? 200 : 500;
  return tiles * per_tile + for_weight < 9.0 * g.positions() ? Method::Winograd : Method::Direct;
}

Plan::Plan(const Geometry& original, Method method, Pass pass, int64_t element_bytes)
    : geometry(original),
      method(method),
      weights_per_output(original.inputs * original.taps()),
      width(panel_width(element_bytes)) {
  Geometry& g = geometry;
  const double per_position = (weights_per_output + 32.0 * g.phases()) * g.target.channels;
  tasks = gemm_task_count(per_position * (g.positions() + 8), INT32_MAX);
  if (method == Method::Winograd) {
    for (int a : {2, 3}) g.axes[a] = in_tiles(g.axes[a]);
  }
  cut_channels();
  const int64_t channels = inputs_of(sharing_canvas({0, panels})).size();
  const int64_t pixel_size = method == Method::Depthwise ? round_up(channels, width)
                             : method == Method::Direct && channels <= kCanvasChannels
                                 ? channels
                                 : staggered(channels, element_bytes);
  cut_positions(pass, std::max<int64_t>(pixel_size, 1) * element_bytes);
  lay_out_canvas(pixel_size);
  method == Method::Winograd ? order_winograd_terms() : order_terms();
  const auto has_gap = [](int64_t term, int64_t next) { return next != term + 1; };
  reading = method == Method::Depthwise || method == Method::Thin       ? Reading::Lanewise
            : std::ranges::adjacent_find(terms, has_gap) == terms.end() ? Reading::Adjacent
                                                                        : Reading::Scattered;
  tasks = std::clamp<int64_t>(blocks * panels, 1, tasks);
}

void Plan::cut_channels() {
  const Geometry& g = geometry;
  outputs_per_panel = method == Method::Thin ? 1 : width;
  panels_per_group = ceil_div(g.outputs, outputs_per_panel);
  panels_per_sums = ceil_div(kSumsChannels, width);
  if (method == Method::Depthwise) {
    panels = ceil_div(g.groups, width);
    panels_per_canvas = 1;
  } else {
    const int64_t narrow_groups = kCanvasChannels / std::max<int64_t>(g.inputs, 1);
    panels = g.groups * panels_per_group;
    panels_per_canvas =
        panels_per_group * (method == Method::Direct ? std::max<int64_t>(narrow_groups, 1) : 1);
  }
}

void Plan::cut_positions(Pass pass, int64_t pixel_bytes) {
  const Geometry& g = geometry;
  int64_t room = pass == Pass::WeightGrad ? kWeightGradTiles : kForwardTiles;
  if (method != Method::Winograd) {
    const int64_t pixels =
        g.product_of([](auto& axis) { return std::min(axis.stride, std::ssize(axis.taps)); });
    room = std::max(kCanvasBytes / pixel_bytes / pixels, kFewestPositions);
    room = std::min(room, std::max<int64_t>(kMostPixels / g.phases(), 32));
  }
  if (panels < tasks || method == Method::Thin)
    room = std::clamp<int64_t>(ceil_div(g.positions(), tasks), 1, room);
  blocks = block_positions = 1;
  for (int a = kAxes - 1; a >= 0; --a) {
    const int64_t positions = g.axes[a].positions;
    // A block of one row would copy mostly the rows around it.
    const bool keep_rows = a == kAxes - 1 && g.axes[a - 1].taps.size() > 1;
    cuts[a] = ceil_div(positions, std::max<int64_t>(keep_rows ? room / 2 : room, 1));
    const int64_t longest = ceil_div(positions, std::max<int64_t>(cuts[a], 1));
    room /= std::max<int64_t>(longest, 1);
    blocks *= cuts[a];
    block_positions *= longest;
  }
}

void Plan::lay_out_canvas(int64_t pixel_size) {
  canvas_size = pixel_size;
  for (int a = kAxes - 1; a >= 0; --a) {
    const Axis& axis = geometry.axes[a];
    const int64_t positions = cuts[a] ? ceil_div(axis.positions, cuts[a]) : 1;
    const int64_t together = (positions - 1) * axis.stride + axis.reach();
    const int64_t apart = positions * axis.taps.size();
    // Adjacent pixels are copied faster than every other one.
    const bool per_tap = together > (a == kAxes - 1 ? 2 * apart : apart);
    canvas[a] = {per_tap, canvas_size, canvas_size * (per_tap ? 1 : axis.stride), {}};
    for (int64_t tap = 0; tap < std::ssize(axis.taps); ++tap) {
      const int64_t pixel =
          per_tap ? tap * positions : axis.taps[tap].offset - axis.lowest_offset();
      canvas[a].taps.push_back(pixel * canvas_size);
    }
    canvas_size *= per_tap ? apart : together;
  }
}

// By phase, then by a panel's width of channels, then by tap, so that neighbours share a cache line
// of the canvas. Taps that are cropped away come last.
void Plan::order_terms() {
  const Geometry& g = geometry;
  const int64_t taps = g.taps(), phases = g.phases();
  Offsets phase_of(taps), offset_of(taps), rank_of(taps), counts(phases + 1);
  for (int64_t tap = 0; tap < taps; ++tap) {
    bool is_cropped = false;
    for (int64_t a = kAxes - 1, rest = tap, phase_step = 1; a >= 0; --a) {
      const Axis& axis = g.axes[a];
      const int64_t along = rest % axis.taps.size();
      is_cropped |= axis.taps[along].phase >= axis.phases;
      phase_of[tap] += axis.taps[along].phase * phase_step;
      offset_of[tap] += canvas[a].taps[along];
      rest /= axis.taps.size();
      phase_step *= axis.phases;
    }
    if (is_cropped) phase_of[tap] = phases;
    rank_of[tap] = counts[phase_of[tap]]++;
  }
  phase_starts.assign(phases + 1, 0);
  for (int64_t p = 0; p < phases; ++p) phase_starts[p + 1] = phase_starts[p] + counts[p] * g.inputs;
  const int64_t weights_per_row = method == Method::Thin ? width : 1;
  terms.resize(weights_per_output / weights_per_row);
  weight_places.resize(weights_per_output);
  for (int64_t tap = 0; tap < taps; ++tap) {
    const int64_t phase = phase_of[tap];
    for (int64_t first = 0; first < g.inputs; first += width) {
      const int64_t count = std::min(width, g.inputs - first);
      const int64_t start = phase_starts[phase] + first * counts[phase] + rank_of[tap] * count;
      for (int64_t c = 0; c < count; ++c) {
        weight_places[(first + c) * taps + tap] = (start + c) * outputs_per_panel;
      }
      if (method == Method::Thin) {
        terms[start / width] = offset_of[tap] + first;
      } else {
        std::iota(&terms[start], &terms[start] + count, offset_of[tap] + first);
      }
    }
  }
  for (int64_t& start : phase_starts) start /= weights_per_row;
  panel_size = terms.size() * width;
}

// Each tap in depth counts as further channels.
void Plan::order_winograd_terms() {
  const int64_t inputs = geometry.inputs, depth = geometry.axes[1].taps.size();
  for (int64_t c = 0; c < inputs; ++c) {
    for (int64_t z = 0; z < depth; ++z) terms.push_back(z * round_up(inputs, width) + c);
  }
  weight_places = evenly_spaced(weights_per_output, width);
  for (auto kernel = weight_places.begin(); kernel != weight_places.end(); kernel += 9) {
    if (geometry.transposed) std::reverse(kernel, kernel + 9);
  }
  panel_size = kCells * (terms.size() | 1) * width;
}

Block Plan::block(int64_t number) const {
  Block block;
  for (int a = kAxes - 1; a >= 0; number /= cuts[a--]) {
    block[a] = Interval{0, geometry.axes[a].positions}.part(number % cuts[a], cuts[a]);
  }
  return block;
}

Interval Plan::outputs_of(Interval range) const {
  const auto start = [this](int64_t panel) {
    if (method == Method::Depthwise) return std::min(panel * width, geometry.groups);
    return panel / panels_per_group * geometry.outputs +
           panel % panels_per_group * outputs_per_panel;
  };
  return {start(range.begin), start(range.end)};
}

Interval Plan::inputs_of(Interval range) const {
  if (method == Method::Depthwise) return outputs_of(range);
  return {range.begin / panels_per_group * geometry.inputs,
          ceil_div(range.end, panels_per_group) * geometry.inputs};
}

Interval Plan::sharing_canvas(Interval range) const {
  return {range.begin, std::min(range.end, round_up(range.begin + 1, panels_per_canvas))};
}

Interval Plan::sharing_sums(Interval range) const {
  return {range.begin, std::min(range.end, range.begin + panels_per_sums)};
}

int64_t Plan::columns_of(int64_t panel) const {
  if (reading == Reading::Lanewise) return width;
  return round_up(outputs_of({panel, panel + 1}).size(), width / 2);
}

}  // namespace proa::kernels::convolution
