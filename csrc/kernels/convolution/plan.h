// How a convolution is cut up: its positions into blocks, and its output channels into panels.
//
// The source pixels that a block needs are copied, with their padding, onto a small canvas with the
// channels last. Element (position, term) of the matrix of patches then lies at the sum of two
// offsets, which is what a panel product reads.
#pragma once

#include "kernels/convolution/geometry.h"
#include "kernels/panels/product.h"
#include "kernels/panels/tables.h"

namespace proa::kernels::convolution {

enum class Method {
  Direct,
  Depthwise,  // a panel spans groups of one channel each
  Thin,       // for very few outputs: a panel serves one, and its columns span the inputs
  Winograd,   // a position is a tile of 4x4 pixels, with a phase for each, and 6x6 taps
};

enum class Pass { Forward, PackedForward, WeightGrad };

Method best_method(const Geometry& geometry, Pass pass, int64_t element_bytes);

using Block = PerAxis<Interval>;  // of positions

struct Plan {
  // Where an axis lies on the canvas. Taps that are far apart get a stretch each.
  struct CanvasAxis {
    bool stretch_per_tap;
    int64_t step, position_step;  // between pixels, and between positions
    Offsets taps;
  };

  Plan(const Geometry& geometry, Method method, Pass pass, int64_t element_bytes);

  Block block(int64_t number) const;

  // The channels that consecutive panels write and read.
  Interval outputs_of(Interval range) const;
  Interval inputs_of(Interval range) const;

  // The first of `range` that share one canvas, and the first that share one buffer of sums.
  Interval sharing_canvas(Interval range) const;
  Interval sharing_sums(Interval range) const;

  // The columns that a panel product stores: whole vectors.
  int64_t columns_of(int64_t panel) const;

  Geometry geometry;  // with Winograd's axes, for that method
  Method method;
  int64_t weights_per_output;
  int tasks;

  int64_t outputs_per_panel;
  int64_t width, panels, panels_per_group, panels_per_canvas, panels_per_sums;
  int64_t panel_size;  // in elements, when packed

  PerAxis<int64_t> cuts;  // the blocks along each axis
  int64_t blocks, block_positions;

  PerAxis<CanvasAxis> canvas;
  int64_t canvas_size;

  // The offset of each row of a panel: on the canvas, or in one of Winograd's transformed tiles.
  Offsets terms;
  Reading reading;
  Offsets phase_starts;   // where the terms of each phase begin, and those of the last end
  Offsets weight_places;  // where each weight of an output goes in a panel, before any transform

 private:
  void cut_channels();
  void cut_positions(Pass pass, int64_t pixel_bytes);
  void lay_out_canvas(int64_t pixel_size);
  void order_terms();
  void order_winograd_terms();
};

}  // namespace proa::kernels::convolution
