#include "kernels/convolution/depthwise.h"

#include "core/interrupt.h"
#include "core/pool.h"
#include "kernels/panels/tables.h"
#include "kernels/panels/vector_units.h"
#include "kernels/simd.h"

namespace proa::kernels::convolution {
namespace {

constexpr int kPixelsAtOnce = 6;

// The taps that some neighbouring pixels of a row have inside the image.
struct Taps {
  Offsets pixels, weights;  // the offsets of each, in the source and in a panel

  void find(const Plan& plan, const PerAxis<int64_t>& position) {
    const Geometry& g = plan.geometry;
    const auto along = [&](int a, int64_t pixel, int64_t number, const auto& body) {
      number *= g.axes[a].taps.size();
      for (const Axis::Tap& tap : g.axes[a].taps) {
        const int64_t at = position[a] * g.axes[a].stride + tap.offset;
        if (at >= 0 && at < g.source.sizes[a]) body(pixel + at * g.source.steps[a], number);
        ++number;
      }
    };
    pixels.clear();
    weights.clear();
    along(1, position[0] * g.source.steps[0], 0, [&](int64_t plane, int64_t deep) {
      along(2, plane, deep, [&](int64_t row, int64_t down) {
        along(3, row, down, [&](int64_t pixel, int64_t number) {
          pixels.push_back(pixel);
          weights.push_back(plan.weight_places[number]);
        });
      });
    });
  }
};

template <int kLanes, int kPixels, class T>
void sum_taps(const Plan& plan, const Operands<T>& operands, const Taps& taps, const T* source,
              T* target) {
  using V = Vector<T, kLanes>;
  const int64_t channels = plan.geometry.groups, count = taps.pixels.size();
  const int64_t step = plan.geometry.axes[3].stride * channels;
  for (int64_t c = 0; c < channels; c += kLanes) {
    const T* panel = operands.packed + c / (2 * kLanes) * plan.panel_size + c % (2 * kLanes);
    V bias = {}, totals[kPixels], weight, items;
    if (operands.epilogue.bias) load(bias, operands.epilogue.bias + c);
#pragma GCC unroll 8
    for (V& total : totals) total = bias;
    for (int64_t t = 0; t < count; ++t) {
      load(weight, panel + taps.weights[t]);
      const T* first = source + taps.pixels[t] + c;
#pragma GCC unroll 8
      for (int i = 0; i < kPixels; ++i) {
        load(items, first + i * step);
        totals[i] += items * weight;
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < kPixels; ++i) store(target + i * channels + c, totals[i]);
  }
}

// For `count` pixels that all have these taps.
template <class T>
void sum_run(const Plan& plan, const Operands<T>& operands, const Taps& taps, int64_t count,
             T* target) {
  const int64_t channels = plan.geometry.groups, step = plan.geometry.axes[3].stride * channels;
  on_vector_unit([&]<class Unit>(Unit) {
    int64_t x = 0;
    const auto in_groups = [&]<int kPixels>() {
      for (; x + kPixels <= count; x += kPixels) {
        sum_taps<Unit::kBytes / sizeof(T), kPixels>(
            plan, operands, taps, operands.source + x * step, target + x * channels);
      }
    };
    in_groups.template operator()<kPixelsAtOnce>();
    in_groups.template operator()<2>();
    in_groups.template operator()<1>();
  });
}

}  // namespace

bool is_depthwise_in_place(const Plan& plan) {
  const Geometry& g = plan.geometry;
  return plan.method == Method::Depthwise && !g.transposed && g.source.channel_step == 1 &&
         g.target.channel_step == 1 && g.groups % (plan.width / 2) == 0;
}

template <class T>
void convolve_depthwise(const Plan& plan, const Operands<T>& operands) {
  const Geometry& g = plan.geometry;
  const Axis& across = g.axes[3];
  const int64_t width = across.positions, height = g.axes[2].positions, depth = g.axes[1].positions;
  // Up to here, a pixel's last tap is inside the image.
  const int64_t room = g.source.sizes[3] - across.lowest_offset() - across.reach();
  const int64_t inner_end = room < 0 ? 0 : std::min(width, room / across.stride + 1);
  run_tasks(plan.tasks, [&](int task) {
    Taps taps;
    const Interval rows = Interval{0, g.positions() / width}.part(task, plan.tasks);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      if (row % 16 == 0) check_interrupt();
      const int64_t start = row * width * g.groups;
      T* target = operands.target + start;
      for (int64_t x = 0, end; x < width; x = end) {
        const bool is_inner = x < inner_end && x * across.stride + across.lowest_offset() >= 0;
        end = is_inner ? inner_end : x + 1;
        taps.find(plan, {row / height / depth, row / height % depth, row % height, x});
        sum_run(plan, operands, taps, end - x, target + x * g.groups);
      }
      Epilogue<T> rest = operands.epilogue.from(0, start);
      rest.bias = nullptr;
      finish_row(target, target, width * g.groups, rest);
    }
  });
}

template void convolve_depthwise(const Plan&, const Operands<float>&);
template void convolve_depthwise(const Plan&, const Operands<double>&);

}  // namespace proa::kernels::convolution
