#include "kernels/convolution/geometry.h"

namespace proa::kernels::convolution {
namespace {

Axis plain_axis(int64_t target, int64_t taps, int64_t stride, int64_t padding, int64_t dilation) {
  Axis axis{target, stride, 1, {}};
  for (int64_t tap = 0; tap < taps; ++tap) axis.taps.push_back({0, tap * dilation - padding});
  return axis;
}

Axis transposed_axis(int64_t target, int64_t taps, int64_t stride, int64_t padding,
                     int64_t dilation) {
  Axis axis{ceil_div(target, stride), 1, std::min(stride, target), {}};
  for (int64_t tap = 0; tap < taps; ++tap) {
    const int64_t landing = tap * dilation - padding;
    const int64_t phase = (landing % stride + stride) % stride;
    axis.taps.push_back({phase, (phase - landing) / stride});
  }
  return axis;
}

}  // namespace

Images::Images(const Dims& shape, const std::string& layout) : sizes{1, 1, 1, 1}, steps{} {
  const Dims strides = contiguous_strides(shape);
  const int64_t rank = shape.size() - 2, channel = layout[1] == 'C' ? 1 : rank + 1;
  channels = shape[channel];
  channel_step = strides[channel];
  for (int64_t d = 0, axis = 0; d < rank + 2; ++d) {
    if (d == channel) continue;
    sizes[axis] = shape[d];
    steps[axis] = strides[d];
    axis = d == 0 ? kAxes - rank : axis + 1;
  }
}

Geometry::Geometry(const Dims& source_shape, const Dims& weight, const Dims& target_shape,
                   const Window& window, bool transposed)
    : source(source_shape, window.layout),
      target(target_shape, window.layout),
      groups(window.groups),
      inputs(source.channels / groups),
      outputs(target.channels / groups),
      transposed(transposed) {
  const int64_t first = kAxes - window.stride.size();
  for (int64_t a = 0; a < first; ++a) axes[a] = plain_axis(target.sizes[a], 1, 1, 0, 1);
  for (int64_t a = first; a < kAxes; ++a) {
    const int64_t d = a - first, size = target.sizes[a], taps = weight[d + 2];
    int64_t stride = window.stride[d];
    // One pixel has no neighbour to be a stride away from. This stride gives each tap a phase.
    if (transposed && source.sizes[a] == 1) stride = std::max(stride, taps * window.dilation[d]);
    const auto make = transposed ? transposed_axis : plain_axis;
    axes[a] = make(size, taps, stride, window.padding[d], window.dilation[d]);
  }
}

}  // namespace proa::kernels::convolution
