// A convolution of up to three dimensions, or a transposed one, in a form that serves both: each
// pixel of the target gathers from a few pixels of the source.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "core/array.h"
#include "kernels/staging.h"

namespace proa::kernels::convolution {

// The batch, depth, height and width. Images of fewer dimensions have a size of 1 in the first.
inline constexpr int kAxes = 4;

template <class T>
using PerAxis = std::array<T, kAxes>;

// A contiguous batch of images, whatever its layout.
struct Images {
  Images(const Dims& shape, const std::string& layout);

  PerAxis<int64_t> sizes, steps;
  int64_t channels, channel_step;
};

// The target's coordinate `position * phases + phase` sums, over the taps of that phase, the source
// at `position * stride + offset`. A transposed convolution has a phase for each step of its
// stride, and so never meets the zeros that the stride would insert.
struct Axis {
  struct Tap {
    int64_t phase, offset;  // a phase beyond `phases` is cropped away
  };

  int64_t positions, stride, phases;
  std::vector<Tap> taps;  // in the weight's order

  int64_t lowest_offset() const { return std::min(taps.front().offset, taps.back().offset); }
  int64_t reach() const { return std::abs(taps.back().offset - taps.front().offset) + 1; }
};

// The parameters that the rules share.
struct Window {
  Dims stride, padding, dilation;
  int64_t groups;
  std::string layout;
};

struct Geometry {
  Geometry(const Dims& source, const Dims& weight, const Dims& target, const Window& window,
           bool transposed);

  template <class Count>
  int64_t product_of(const Count& count) const {
    int64_t total = 1;
    for (const Axis& axis : axes) total *= count(axis);
    return total;
  }
  int64_t positions() const {
    return product_of([](auto& axis) { return axis.positions; });
  }
  int64_t phases() const {
    return product_of([](auto& axis) { return axis.phases; });
  }
  int64_t taps() const {
    return product_of([](auto& axis) { return axis.taps.size(); });
  }

  Images source, target;
  PerAxis<Axis> axes;
  int64_t groups, inputs, outputs;  // the channels are those of one group
  bool transposed;
};

}  // namespace proa::kernels::convolution
