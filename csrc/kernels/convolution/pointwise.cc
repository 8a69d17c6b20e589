#include "kernels/convolution/pointwise.h"

#include <algorithm>
#include <utility>

#include "core/pool.h"
#include "kernels/fold.h"
#include "kernels/gemm.h"

namespace proa::kernels::convolution {
namespace {

constexpr int64_t kFewestPixels = 128, kStripBytes = 256 * 1024, kPixelUnit = 16;

// The pixels of each group of each image, in strips that stay in the cache.
struct Strips {
  struct Strip {
    int64_t group, pixels;
    int64_t source, target;  // the offsets of its first channels
  };

  Strips(const Geometry& g, int64_t element_bytes)
      : g(g), pixels(g.source.channel_step), planes(g.source.sizes[0] * g.groups) {
    const int64_t longest =
        std::max<int64_t>(kStripBytes / element_bytes / (g.inputs + g.outputs), 384);
    const double cost = 1.0 * planes * pixels * (g.inputs + 8) * (g.outputs + 8);
    tasks = gemm_task_count(cost, planes * (pixels / kPixelUnit));
    per_plane = ceil_div(pixels, longest);
    if (planes < 4 * tasks && planes % tasks != 0) per_plane = round_up(per_plane, tasks);
  }

  Interval share(int task) const { return Interval{0, planes * per_plane}.part(task, tasks); }

  Strip operator[](int64_t number) const {
    const int64_t plane = number / per_plane;
    const Interval units =
        Interval{0, ceil_div(pixels, kPixelUnit)}.part(number % per_plane, per_plane);
    const int64_t first = units.begin * kPixelUnit;
    return {plane % g.groups, std::min(units.end * kPixelUnit, pixels) - first,
            plane * g.inputs * pixels + first, plane * g.outputs * pixels + first};
  }

  const Geometry& g;
  int64_t pixels, planes, per_plane;
  int tasks;
};

}  // namespace

bool keeps_pixels(const Geometry& g) {
  const auto is_plain = [](const Axis& axis) {
    return axis.taps.size() == 1 && axis.stride == 1 && axis.phases == 1 &&
           axis.taps[0].offset == 0 && axis.taps[0].phase == 0;
  };
  return std::ranges::all_of(g.axes, is_plain) && g.source.sizes == g.target.sizes;
}

bool is_pointwise(const Geometry& g) {
  return keeps_pixels(g) && g.source.channel_step >= kFewestPixels && g.inputs > 0 &&
         g.inputs * g.outputs > 1;
}

template <class T>
void convolve_pointwise(const Geometry& g, const Operands<T>& operands) {
  const Strips strips(g, sizeof(T));
  const Matrix<const T> first_weight{operands.weight, g.transposed ? 1 : g.inputs,
                                     g.transposed ? g.outputs : 1};
  run_tasks(strips.tasks, [&](int task) {
    for (Interval share = strips.share(task); share.size() > 0; ++share.begin) {
      const Strips::Strip strip = strips[share.begin];
      Matrix<const T> weight = first_weight;
      weight.data += strip.group * g.inputs * g.outputs;
      const Matrix<T> target{operands.target + strip.target, strips.pixels, 1};
      Epilogue<T> epilogue = operands.epilogue.from(strip.group * g.outputs, strip.target);
      gemm<T>({.m = g.outputs,
               .n = strip.pixels,
               .k = g.inputs,
               .a = weight,
               .b = {operands.source + strip.source, strips.pixels, 1},
               .c = target,
               .addend = {std::exchange(epilogue.bias, nullptr), 1, 0}});
      for (int64_t c = 0; c < g.outputs; ++c) {
        finish_row(&target(c, 0), &target(c, 0), strip.pixels, epilogue.from(0, c * strips.pixels));
      }
    }
  });
}

template <class T>
void correlate_pointwise(const Geometry& g, const T* source, const T* slopes, T* weight) {
  const Strips strips(g, sizeof(T));
  const int64_t size = g.groups * g.outputs * g.inputs;
  const Scratch partial(strips.tasks > 1 ? strips.tasks * size * sizeof(T) : 0);
  run_tasks(strips.tasks, [&](int task) {
    T* totals = strips.tasks > 1 ? partial.as<T>() + task * size : weight;
    std::fill_n(totals, size, T{0});
    for (Interval share = strips.share(task); share.size() > 0; ++share.begin) {
      const Strips::Strip strip = strips[share.begin];
      const Matrix<T> total{totals + strip.group * g.outputs * g.inputs, g.inputs, 1};
      gemm<T>({.m = g.outputs,
               .n = g.inputs,
               .k = strip.pixels,
               .a = {slopes + strip.target, strips.pixels, 1},
               .b = {source + strip.source, 1, strips.pixels},
               .c = total,
               .addend = total});
    }
  });
  if (strips.tasks > 1) fold<T>(Combine::Add, partial.as<T>(), {1, strips.tasks, size}, weight);
}

template void convolve_pointwise(const Geometry&, const Operands<float>&);
template void convolve_pointwise(const Geometry&, const Operands<double>&);
template void correlate_pointwise(const Geometry&, const float*, const float*, float*);
template void correlate_pointwise(const Geometry&, const double*, const double*, double*);

}  // namespace proa::kernels::convolution
