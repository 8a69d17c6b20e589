#include "kernels/convolution/forward.h"

#include <atomic>

#include "core/interrupt.h"
#include "core/pool.h"
#include "kernels/convolution/depthwise.h"
#include "kernels/convolution/patches.h"
#include "kernels/convolution/pointwise.h"
#include "kernels/convolution/weights.h"
#include "kernels/panels/product.h"

namespace proa::kernels::convolution {
namespace {

// A large weight is packed a slab at a time. Each slab reads the source again, so it needs enough
// channels to be worth that.
constexpr int64_t kSlabBytes = 2 << 20, kFewestSlabChannels = 128;

// One task's memory, and its work on a block. Without `packed`, it packs each panel as it needs it.
template <class T>
class Worker {
 public:
  Worker(const Plan& plan, const Operands<T>& operands, const T* packed, int64_t first_packed)
      : plan_(plan),
        operands_(operands),
        packed_(packed),
        first_packed_(first_packed),
        own_(packed ? 0 : plan.panel_size * sizeof(T)),
        patches_(plan),
        target_(plan.geometry.target),
        row_size_(row_size(plan)),
        phase_size_(plan.block_positions * row_size_),
        cell_size_((plan.block_positions | 1) * row_size_),
        sums_(plan.geometry.phases() * phase_size_ * sizeof(T)),
        cells_(is_winograd() ? kCells * cell_size_ * sizeof(T) : 0),
        lanes_(plan.method == Method::Thin ? plan.block_positions * plan.width * sizeof(T) : 0),
        rows_(evenly_spaced(is_winograd() ? plan.block_positions : 0, row_size_)) {}

  // False where Winograd's method met a number that is not finite.
  bool run(const Block& block, Interval panels) {
    patches_.move_to(block);
    target_.cover_target(plan_, block, row_size_);
    while (panels.size() > 0) {
      Interval readers = plan_.sharing_canvas(panels);
      panels.begin = readers.end;
      patches_.read(operands_.source, readers);
      while (readers.size() > 0) {
        const Interval batch = plan_.sharing_sums(readers);
        readers.begin = batch.end;
        if (!is_winograd()) {
          multiply_directly(batch);
        } else if (!multiply_cells(batch)) {
          return false;
        }
        target_.write(sums_.as<T>(), plan_.outputs_of(batch), operands_.target, operands_.epilogue);
      }
    }
    return true;
  }

 private:
  static int64_t row_size(const Plan& plan) {
    const int64_t panels = std::min({plan.panels, plan.panels_per_canvas, plan.panels_per_sums});
    return plan.method == Method::Thin ? panels : staggered(panels * plan.width, sizeof(T));
  }

  bool is_winograd() const { return plan_.method == Method::Winograd; }
  const T* panel(int64_t number) const {
    if (packed_) return packed_ + (number - first_packed_) * plan_.panel_size;
    pack_weight(plan_, operands_.weight, {number, number + 1}, own_.as<T>());
    return own_.as<T>();
  }

  // A panel that is not full spills into the columns of the next, which then overwrites them.
  void multiply_directly(Interval panels) {
    const bool is_thin = plan_.method == Method::Thin;
    for (int64_t number = panels.begin; number < panels.end; ++number) {
      const T* weights = panel(number);
      T* sums = sums_.as<T>() + plan_.outputs_of({panels.begin, number}).size();
      for (size_t phase = 0; phase + 1 < plan_.phase_starts.size(); ++phase, sums += phase_size_) {
        const Interval terms{plan_.phase_starts[phase], plan_.phase_starts[phase + 1]};
        multiply_panel<T>({.a = patches_.for_panel(number),
                           .rows = patches_.positions(),
                           .terms = std::span(plan_.terms).subspan(terms.begin, terms.size()),
                           .panel = weights + terms.begin * plan_.width,
                           .columns = plan_.columns_of(number),
                           .c = is_thin ? lanes_.as<T>() : sums,
                           .c_step = is_thin ? plan_.width : row_size_,
                           .upcoming = weights + terms.end * plan_.width,
                           .reading = plan_.reading});
        if (is_thin) sum_lanes(lanes_.as<T>(), patches_.positions().size(), sums, row_size_);
      }
    }
  }

  bool multiply_cells(Interval panels) {
    // Panels that are all at hand take turns, so that a cell's patches are fetched once.
    const int64_t together = packed_ ? panels.size() : 1, cell_weights = plan_.panel_size / kCells;
    for (int64_t first = panels.begin; first < panels.end; first += together) {
      const T* weights = panel(first);
      const int64_t last_columns = plan_.columns_of(first + together - 1);
      for (int cell = 0; cell < kCells; ++cell, weights += cell_weights) {
        T* sums = cells_.as<T>() + cell * cell_size_ + (first - panels.begin) * plan_.width;
        for (int64_t i = 0; i < together; ++i) {
          const bool is_last = i + 1 == together;
          multiply_panel<T>(
              {.a = patches_.for_cell(cell),
               .rows = patches_.positions(),
               .terms = plan_.terms,
               .panel = weights + i * plan_.panel_size,
               .columns = is_last ? last_columns : plan_.width,
               .c = sums + i * plan_.width,
               .c_step = row_size_,
               .upcoming = weights + (is_last ? cell_weights : (i + 1) * plan_.panel_size),
               .reading = plan_.reading});
        }
      }
    }
    return transform<Transform::Tile>(squares(cells_.as<T>(), rows_.data(), kPatch, cell_size_),
                                      squares(sums_.as<T>(), rows_.data(), kTile, phase_size_),
                                      patches_.positions().size(), plan_.outputs_of(panels).size());
  }

  const Plan& plan_;
  const Operands<T>& operands_;
  const T* packed_;
  int64_t first_packed_;
  Scratch own_;
  Patches<T> patches_;
  PixelMap target_;
  int64_t row_size_, phase_size_, cell_size_;
  Scratch sums_, cells_;  // (phases or cells, positions, channels)
  Scratch lanes_;         // (positions, width)
  Offsets rows_;
};

// Tasks share out the pairs of a block and a panel, so one small image still keeps all busy.
template <class T>
bool run_panels(const Plan& plan, const Operands<T>& operands, const T* packed, Interval panels) {
  std::atomic<bool> finite = true;
  run_tasks(plan.tasks, [&](int task) {
    Worker<T> worker(plan, operands, packed, panels.begin);
    Interval pairs = Interval{0, plan.blocks * panels.size()}.part(task, plan.tasks);
    while (pairs.size() > 0 && finite) {
      check_interrupt();
      const int64_t first = panels.begin + pairs.begin % panels.size();
      const Interval own{first, std::min(panels.end, first + pairs.size())};
      if (!worker.run(plan.block(pairs.begin / panels.size()), own)) finite = false;
      pairs.begin += own.size();
    }
  });
  return finite;
}

template <class T>
bool run_plan(const Plan& plan, const Operands<T>& operands) {
  const Interval all{0, plan.panels};
  // With a single block, each panel is used once.
  if (operands.packed || plan.blocks == 1) return run_panels(plan, operands, operands.packed, all);
  const int64_t panel_bytes = plan.panel_size * sizeof(T);
  const int64_t most = std::max(kSlabBytes / (panel_bytes + 1), kFewestSlabChannels / plan.width);
  const int64_t slabs = ceil_div(plan.panels, most);
  const Scratch packed(ceil_div(plan.panels, slabs) * panel_bytes);
  for (int64_t slab = 0; slab < slabs; ++slab) {
    pack_weight(plan, operands.weight, all.part(slab, slabs), packed.as<T>());
    if (!run_panels(plan, operands, packed.as<T>(), all.part(slab, slabs))) return false;
  }
  return true;
}

}  // namespace

template <class T>
void convolve(const Geometry& geometry, const Plan& plan, const Operands<T>& operands) {
  if (is_pointwise(geometry)) return convolve_pointwise(geometry, operands);
  if (operands.packed && is_depthwise_in_place(plan)) return convolve_depthwise(plan, operands);
  if (run_plan(plan, operands)) return;
  // Winograd's method spreads an infinity or a NaN over a whole tile.
  Operands<T> unpacked = operands;
  unpacked.packed = nullptr;
  run_plan(Plan(geometry, Method::Direct, Pass::Forward, sizeof(T)), unpacked);
}

template void convolve(const Geometry&, const Plan&, const Operands<float>&);
template void convolve(const Geometry&, const Plan&, const Operands<double>&);

}  // namespace proa::kernels::convolution
