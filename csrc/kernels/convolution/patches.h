// One task's view of the source under a block, as the left operand of panel products.
#pragma once

#include "core/allocator.h"
#include "kernels/convolution/pixel_map.h"
#include "kernels/convolution/winograd.h"

namespace proa::kernels::convolution {

template <class T>
class Patches {
 public:
  explicit Patches(const Plan& plan)
      : plan_(plan),
        map_(plan.geometry.source),
        canvas_((plan.canvas_size + plan.width) * sizeof(T)),
        slice_size_(round_up(plan.geometry.inputs, plan.width)),
        tile_size_(staggered(slice_size_ * plan.canvas[1].taps.size(), sizeof(T))),
        cell_size_(tile_size_ * (plan.block_positions | 1)),
        cells_(is_transformed() ? kCells * cell_size_ * sizeof(T) : 0),
        tiles_(evenly_spaced(is_transformed() ? plan.block_positions : 0, tile_size_)) {}

  void move_to(const Block& block) {
    map_.cover_source(plan_, block);
    locate_positions(plan_, block, positions_);
  }

  // Takes in the channels that `panels` read.
  void read(const T* source, Interval panels) {
    channels_ = plan_.inputs_of(panels);
    T* canvas = canvas_.as<T>();
    map_.read(source, channels_, canvas);
    if (!is_transformed()) return;
    T* slice = cells_.as<T>();
    for (const int64_t depth : plan_.canvas[1].taps) {
      transform<Transform::Patch, T>(
          {canvas + depth, positions_.data(), plan_.canvas[2].step, plan_.canvas[3].step},
          squares(slice, tiles_.data(), kPatch, cell_size_), positions_.size(), channels_.size());
      slice += slice_size_;
    }
  }

  // What `positions` and the plan's terms are relative to.
  const T* for_panel(int64_t panel) const {
    return canvas_.as<T>() + plan_.inputs_of({panel, panel + 1}).begin - channels_.begin;
  }
  const T* for_cell(int cell) const { return cells_.as<T>() + cell * cell_size_; }

  std::span<const int64_t> positions() const {
    return std::span(is_transformed() ? tiles_ : positions_).first(positions_.size());
  }

 private:
  bool is_transformed() const { return plan_.method == Method::Winograd; }

  const Plan& plan_;
  PixelMap map_;
  Scratch canvas_;
  Offsets positions_;
  Interval channels_{};

  // Winograd's transformed patches: (cells, tiles, taps in depth, channels).
  int64_t slice_size_, tile_size_, cell_size_;
  Scratch cells_;
  Offsets tiles_;
};

}  // namespace proa::kernels::convolution
