#include "kernels/convolution/weights.h"

#include <algorithm>

#include "core/pool.h"
#include "kernels/convolution/winograd.h"
#include "kernels/panels/interleave.h"

namespace proa::kernels::convolution {
namespace {

constexpr int64_t kElementsPerTask = 16 * 1024;

// A panel's 3x3 kernels, on their way to or from Winograd's cells.
template <class T>
struct Kernels {
  explicit Kernels(const Plan& plan)
      : count(plan.method == Method::Winograd ? plan.terms.size() : 0),
        width(plan.width),
        cell_size(plan.panel_size / kCells),
        memory(count * 9 * width * sizeof(T)),
        kernel_starts(evenly_spaced(count, 9 * width)),
        cell_starts(evenly_spaced(count, width)) {}

  Squares<T> plain() const { return squares(memory.as<T>(), kernel_starts.data(), 3, width); }
  Squares<T> cells(T* panel) const { return squares(panel, cell_starts.data(), kPatch, cell_size); }

  int64_t count, width, cell_size;
  Scratch memory;
  Offsets kernel_starts, cell_starts;
};

template <class T>
void fill_panel(const Plan& plan, const T* weight, int64_t number, T* panel) {
  const Geometry& g = plan.geometry;
  const Interval outputs = plan.outputs_of({number, number + 1});
  const int64_t size = plan.weights_per_output;
  if (outputs.size() < plan.outputs_per_panel) std::fill_n(panel, size * plan.width, T{0});
  if (!g.transposed || g.inputs <= 1) {
    return interleave<T>({weight + outputs.begin * size, size, 1}, outputs.size(), panel,
                         plan.weight_places);
  }
  // The weight is (groups, inputs, outputs, taps).
  const int64_t taps = size / g.inputs, group = outputs.begin / g.outputs;
  const T* first = weight + group * g.outputs * size + outputs.begin % g.outputs * taps;
  if (taps == 1) {
    return interleave<T>({first, 1, g.outputs}, outputs.size(), panel, plan.weight_places);
  }
  for (int64_t c = 0; c < g.inputs; ++c) {
    interleave<T>({first + c * g.outputs * taps, taps, 1}, outputs.size(), panel,
                  std::span(plan.weight_places).subspan(c * taps, taps));
  }
}

}  // namespace

template <class T>
void pack_weight(const Plan& plan, const T* weight, Interval panels, T* packed) {
  const int64_t grain = ceil_div(kElementsPerTask, plan.panel_size + 1);
  parallel_for(panels.size(), grain, [&](int64_t begin, int64_t end) {
    const Kernels<T> kernels(plan);
    for (int64_t i = begin; i < end; ++i) {
      T* panel = packed + i * plan.panel_size;
      fill_panel(plan, weight, panels.begin + i, kernels.count ? kernels.plain().data : panel);
      if (!kernels.count) continue;
      transform<Transform::Kernel>(kernels.plain(), kernels.cells(panel), kernels.count,
                                   plan.width);
    }
  });
}

template <class T>
void unpack_weight_grad(const Plan& plan, T* packed, Interval panels, T* weight) {
  const Kernels<T> kernels(plan);
  const int64_t size = plan.weights_per_output;
  for (int64_t number = panels.begin; number < panels.end; ++number, packed += plan.panel_size) {
    const Interval outputs = plan.outputs_of({number, number + 1});
    if (kernels.count) {
      transform<Transform::KernelGrad>(kernels.cells(packed), kernels.plain(), kernels.count,
                                       outputs.size());
    }
    deinterleave<T>(kernels.count ? kernels.plain().data : packed, plan.weight_places,
                    {weight + outputs.begin * size, size, 1}, outputs.size());
  }
}

template void pack_weight(const Plan&, const float*, Interval, float*);
template void pack_weight(const Plan&, const double*, Interval, double*);
template void unpack_weight_grad(const Plan&, float*, Interval, float*);
template void unpack_weight_grad(const Plan&, double*, Interval, double*);

}  // namespace proa::kernels::convolution
