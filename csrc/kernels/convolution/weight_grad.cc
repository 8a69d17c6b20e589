// The forward product with its tables swapped: terms become rows, and positions are summed over.
#include "kernels/convolution/weight_grad.h"

#include <cmath>

#include "core/interrupt.h"
#include "core/pool.h"
#include "kernels/convolution/patches.h"
#include "kernels/convolution/pointwise.h"
#include "kernels/convolution/weights.h"
#include "kernels/fold.h"
#include "kernels/panels/product.h"

namespace proa::kernels::convolution {
namespace {

// A task sums a slab of panels at a time. Each slab reads the source again.
constexpr int64_t kSlabBytes = 1 << 20, kFewestSlabChannels = 64;

// Each position keeps a line of the canvas and a row of the panel in the first-level cache.
constexpr int64_t kPositionsAtOnce = 128;

// One task's memory, and its work on a block.
template <class T>
class Worker {
 public:
  Worker(const Plan& plan, const T* source, const T* slopes)
      : plan_(plan),
        source_(source),
        slopes_(slopes),
        patches_(plan),
        target_(plan.geometry.target),
        phase_size_(plan.block_positions * plan.width),
        cell_size_((plan.block_positions | 1) * plan.width),
        panel_(plan.geometry.phases() * phase_size_ * sizeof(T)),
        cells_(is_winograd() ? plan.panels_per_sums * kCells * cell_size_ * sizeof(T) : 0),
        rows_(evenly_spaced(is_winograd() ? plan.block_positions : 0, plan.width)) {
    // Columns past the last channel are multiplied too, and stale bits there could be slow.
    std::fill_n(panel_.as<T>(), plan.geometry.phases() * phase_size_, T{0});
  }

  // `totals` has the packed gradients of `panels`, which the first block sets and others add to.
  void run(const Block& block, Interval panels, T* totals, bool is_first) {
    patches_.move_to(block);
    target_.cover_target(plan_, block, plan_.width);
    while (panels.size() > 0) {
      Interval readers = plan_.sharing_canvas(panels);
      panels.begin = readers.end;
      patches_.read(source_, readers);
      while (readers.size() > 0) {
        const Interval batch = plan_.sharing_sums(readers);
        is_winograd() ? add_cells(batch, totals, is_first) : add_directly(batch, totals, is_first);
        totals += batch.size() * plan_.panel_size;
        readers.begin = batch.end;
      }
    }
  }

 private:
  bool is_winograd() const { return plan_.method == Method::Winograd; }

  void add(const T* patches, const T* panel, int64_t columns, T* totals, bool is_first) const {
    const std::span<const int64_t> positions = patches_.positions();
    const int64_t parts = ceil_div(positions.size(), kPositionsAtOnce);
    for (int64_t number = 0; number < parts; ++number, is_first = false) {
      const Interval part = Interval{0, std::ssize(positions)}.part(number, parts);
      multiply_panel<T>(
          {.a = patches,
           .rows = plan_.terms,
           .terms = positions.subspan(part.begin, part.size()),
           .panel = panel + part.begin * plan_.width,
           .columns = columns,
           .c = totals,
           .c_step = plan_.width,
           .addend = is_first ? nullptr : totals,
           .addend_step = plan_.width,
           .upcoming = is_winograd() ? panel + cell_size_ : nullptr,
           .reading = plan_.method == Method::Depthwise ? Reading::Lanewise : Reading::Scattered});
    }
  }

  void add_directly(Interval panels, T* totals, bool is_first) {
    for (int64_t number = panels.begin; number < panels.end; ++number, totals += plan_.panel_size) {
      target_.read(slopes_, plan_.outputs_of({number, number + 1}), panel_.as<T>());
      add(patches_.for_panel(number), panel_.as<T>(), plan_.columns_of(number), totals, is_first);
    }
  }

  void add_cells(Interval panels, T* totals, bool is_first) {
    for (int64_t i = 0; i < panels.size(); ++i) {
      const int64_t number = panels.begin + i;
      target_.read(slopes_, plan_.outputs_of({number, number + 1}), panel_.as<T>());
      transform<Transform::TileGrad>(squares(panel_.as<T>(), rows_.data(), kTile, phase_size_),
                                     squares(cells_.as<T>() + i * cell_size_, rows_.data(), kPatch,
                                             panels.size() * cell_size_),
                                     patches_.positions().size(), plan_.width);
    }
    const T* panel = cells_.as<T>();
    for (int cell = 0; cell < kCells; ++cell, totals += plan_.panel_size / kCells) {
      for (int64_t i = 0; i < panels.size(); ++i, panel += cell_size_) {
        add(patches_.for_cell(cell), panel, plan_.columns_of(panels.begin + i),
            totals + i * plan_.panel_size, is_first);
      }
    }
  }

  const Plan& plan_;
  const T *source_, *slopes_;
  Patches<T> patches_;
  PixelMap target_;
  int64_t phase_size_, cell_size_;
  Scratch panel_;  // (phases, positions, width)
  Scratch cells_;  // (cells, panels, positions, width)
  Offsets rows_;
};

template <class T>
void sum_blocks(const Plan& plan, Interval blocks, Interval panels, const T* source,
                const T* slopes, T* weight) {
  const int64_t panel_bytes = plan.panel_size * sizeof(T);
  const int64_t most = std::max(kSlabBytes / panel_bytes, kFewestSlabChannels / plan.width);
  const int64_t slabs = ceil_div(panels.size(), most);
  const Scratch totals(ceil_div(panels.size(), slabs) * panel_bytes);
  Worker<T> worker(plan, source, slopes);
  for (int64_t number = 0; number < slabs; ++number) {
    const Interval slab = panels.part(number, slabs);
    for (int64_t block = blocks.begin; block < blocks.end; ++block) {
      check_interrupt();
      worker.run(plan.block(block), slab, totals.as<T>(), block == blocks.begin);
    }
    unpack_weight_grad(plan, totals.as<T>(), slab, weight);
  }
}

// Tasks that share out the panels each read the whole source; those that share out the blocks each
// need a gradient of their own. Gives the numbers of parts of the blocks and of the panels.
std::pair<int, int> cheapest_split(const Plan& plan) {
  const Geometry& g = plan.geometry;
  const double products = 1.0 * plan.block_positions * plan.panel_size;
  const double reading = (plan.method == Method::Winograd ? 20.0 : 6.0) * plan.canvas_size;
  std::pair<int, int> best{1, 1};
  double lowest = HUGE_VAL;
  for (int parts = 1; parts <= std::min<int64_t>(plan.tasks, plan.blocks); ++parts) {
    const int panel_parts = std::min<int64_t>(plan.tasks / parts, plan.panels);
    const int64_t panels = ceil_div(plan.panels, panel_parts);
    const double block = panels * products + ceil_div(panels, plan.panels_per_canvas) * reading;
    const double merging = 16.0 * (parts - 1) * plan.weights_per_output * g.target.channels;
    const double cost = ceil_div(plan.blocks, parts) * block + merging;
    if (cost < lowest) std::tie(lowest, best) = std::tuple(cost, std::pair(parts, panel_parts));
  }
  return best;
}

template <class T>
void run_plan(const Plan& plan, const T* source, const T* slopes, T* weight) {
  const int64_t size = plan.weights_per_output * plan.geometry.target.channels;
  const std::pair<int, int> split = cheapest_split(plan);
  const int parts = split.first, panel_parts = split.second;
  const Scratch partial(parts > 1 ? parts * size * sizeof(T) : 0);
  run_tasks(parts * panel_parts, [&](int task) {
    const int part = task / panel_parts;
    sum_blocks(plan, Interval{0, plan.blocks}.part(part, parts),
               Interval{0, plan.panels}.part(task % panel_parts, panel_parts), source, slopes,
               parts > 1 ? partial.as<T>() + part * size : weight);
  });
  if (parts > 1) fold<T>(Combine::Add, partial.as<T>(), {1, parts, size}, weight);
}

template <class T>
bool are_finite(const T* values, int64_t count) {
  int poisoned = 0;
  for (int64_t i = 0; i < count; ++i) poisoned |= values[i] * 0 != 0;
  return !poisoned;
}

}  // namespace

template <class T>
void correlate(const Geometry& g, const T* source, const T* slopes, T* weight) {
  const int64_t size = g.inputs * g.taps() * g.target.channels;
  if (g.positions() == 0) return void(std::fill_n(weight, size, T{0}));
  if (is_pointwise(g)) return correlate_pointwise(g, source, slopes, weight);
  const Method method = best_method(g, Pass::WeightGrad, sizeof(T));
  run_plan(Plan(g, method, Pass::WeightGrad, sizeof(T)), source, slopes, weight);
  // Winograd's method spreads an infinity or a NaN over all the taps.
  if (method == Method::Winograd && !are_finite(weight, size)) {
    run_plan(Plan(g, Method::Direct, Pass::WeightGrad, sizeof(T)), source, slopes, weight);
  }
}

template void correlate(const Geometry&, const float*, const float*, float*);
template void correlate(const Geometry&, const double*, const double*, double*);

}  // namespace proa::kernels::convolution
