// Where the windows of a pooling lie in one plane, which has up to three axes.
#pragma once

#include <algorithm>
#include <vector>

#include "core/array.h"

namespace proa::kernels {

// The first largest element wins, or else the last NaN.
template <class V>
auto beats(const V& item, const V& best) {
  return (item > best) | (item != item);
}

class Windows {
 public:
  // Windows that slide. The last `kernel.size()` axes of `input` and `output` are the plane's.
  Windows(const Dims& input, const Dims& output, const Dims& kernel, const Dims& stride,
          const Dims& padding, const Dims& dilation, bool count_padding);
  // Windows that share out the last `rank` axes as evenly as they can.
  Windows(const Dims& input, const Dims& output, int64_t rank);

  // Calls body(position, taps, count) for each window in order. `taps(visit)` calls `visit` with
  // the place of each element in the window, in order, and `count` is what an average divides by.
  template <class Body>
  void for_each(const Body& body) const {
    int64_t position = 0;
    for (const Span layers : spans_[0]) {
      for (const Span rows : spans_[1]) {
        for (const Span columns : spans_[2]) visit(layers, rows, columns, position++, body);
      }
    }
  }

  // Whether most windows of a row are alike, two elements apart, and enough to fill a vector.
  bool has_runs(int64_t lanes) const { return run_end_ - run_begin_ >= lanes; }

  // Like `for_each`, but `run` stands for `lanes` such windows at once, and is shown the first. The
  // last windows of a run may come twice.
  template <class Run, class Single>
  void for_each(int64_t lanes, const Run& run, const Single& single) const {
    const int64_t count = spans_[2].size(), begin = run_begin_, end = run_end_;
    int64_t position = 0;
    for (const Span layers : spans_[0]) {
      for (const Span rows : spans_[1]) {
        for (int64_t i = 0; i < count;) {
          if (i < begin || i >= end) {
            visit(layers, rows, spans_[2][i], position + i, single);
            ++i;
          } else {
            i = std::min(i, end - lanes);
            visit(layers, rows, spans_[2][i], position + i, run);
            i += lanes;
          }
        }
        position += count;
      }
    }
  }

  int64_t planes = 1, inputs = 1, outputs = 1;  // the last two count one plane's elements
  int64_t most_taps = 1;

 private:
  template <int64_t kValue>
  using Fixed = std::integral_constant<int64_t, kValue>;

  // A window along one axis, without what lies outside the input. `first` is a place in the plane.
  struct Span {
    int64_t first, taps, counted;
  };

  template <class Body>
  void visit(Span layers, Span rows, Span columns, int64_t position, const Body& body) const {
    const int64_t layer_step = steps_[0], row_step = steps_[1], step = steps_[2];
    const int64_t first = layers.first + rows.first + columns.first;
    const auto run = [&](auto depth, auto height, auto width) {
      const auto taps = [=](const auto& tap) {
        for (int64_t d = 0; d < depth; ++d) {
          for (int64_t h = 0; h < height; ++h) {
            const int64_t start = first + d * layer_step + h * row_step;
            for (int64_t w = 0; w < width; ++w) tap(start + w * step);
          }
        }
      };
      body(position, taps, layers.counted * rows.counted * columns.counted);
    };
    // The common squares are unrolled.
    const int64_t side = layers.taps == 1 && rows.taps == columns.taps ? rows.taps : 0;
    if (side == 2) return run(Fixed<1>(), Fixed<2>(), Fixed<2>());
    if (side == 3) return run(Fixed<1>(), Fixed<3>(), Fixed<3>());
    run(layers.taps, rows.taps, columns.taps);
  }

  // `locate(axis, size, count, i)` gives the span of window i, in steps along that axis.
  template <class Locate>
  void lay_out(const Dims& input, const Dims& output, const Dims& dilation, const Locate& locate);

  std::vector<Span> spans_[3];
  int64_t steps_[3] = {};
  int64_t run_begin_ = 0, run_end_ = 0;
};

}  // namespace proa::kernels
