#include "kernels/windows.h"

#include <algorithm>

#include "kernels/staging.h"

namespace proa::kernels {

template <class Locate>
void Windows::lay_out(const Dims& input, const Dims& output, const Dims& dilation,
                      const Locate& locate) {
  const int64_t rank = dilation.size(), leading = input.size() - rank;
  for (int64_t d = 0; d < leading; ++d) planes *= input[d];
  for (int64_t axis = rank - 1; axis >= 0; --axis) {
    const int64_t size = input[leading + axis], count = output[leading + axis];
    int64_t longest = 0;
    for (int64_t i = 0; i < count; ++i) {
      const Span span = locate(axis, size, count, i);
      spans_[3 - rank + axis].push_back({span.first * inputs, span.taps, span.counted});
      longest = std::max(longest, span.taps);
    }
    steps_[3 - rank + axis] = dilation[axis] * inputs;
    inputs *= size;
    outputs *= count;
    most_taps *= longest;
  }
  for (int64_t unused = 0; unused < 3 - rank; ++unused) spans_[unused] = {{0, 1, 1}};
}

Windows::Windows(const Dims& input, const Dims& output, const Dims& kernel, const Dims& stride,
                 const Dims& padding, const Dims& dilation, bool count_padding) {
  lay_out(input, output, dilation, [&](int64_t axis, int64_t size, int64_t, int64_t i) {
    const int64_t start = i * stride[axis] - padding[axis], step = dilation[axis];
    const auto taps_before = [&](int64_t end) {
      return std::min(ceil_div(std::max<int64_t>(end - start, 0), step), kernel[axis]);
    };
    const int64_t skipped = taps_before(0), taps = taps_before(size) - skipped;
    const int64_t padded = taps_before(size + padding[kernel.size() + axis]);
    return Span{start + skipped * step, taps, count_padding ? padded : taps};
  });
  if (stride[stride.size() - 1] != 2) return;
  const auto is_whole = [&](const Span& span) { return span.taps == kernel[kernel.size() - 1]; };
  const auto first = std::find_if(spans_[2].begin(), spans_[2].end(), is_whole);
  run_begin_ = first - spans_[2].begin();
  run_end_ = std::find_if_not(first, spans_[2].end(), is_whole) - spans_[2].begin();
}

Windows::Windows(const Dims& input, const Dims& output, int64_t rank) {
  Dims adjacent(rank);
  std::fill(adjacent.begin(), adjacent.end(), 1);
  lay_out(input, output, adjacent, [](int64_t, int64_t size, int64_t count, int64_t i) {
    const int64_t first = i * size / count, taps = ceil_div((i + 1) * size, count) - first;
    return Span{first, taps, taps};
  });
}

}  // namespace proa::kernels
