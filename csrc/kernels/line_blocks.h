// Cuts an array into blocks of whole lines along one axis, for kernels that make several passes.
#pragma once

#include <algorithm>

#include "core/isa.h"
#include "core/pool.h"
#include "kernels/fold.h"
#include "kernels/lanes.h"
#include "kernels/staging.h"

namespace proa::kernels::line_blocks {

inline constexpr int64_t kBlockElements = 2048;
inline constexpr int64_t kPanelElements = 8192;
inline constexpr int64_t kLeastPanelWidth = 128;
inline constexpr int64_t kElementsPerTask = 8192;

// The place of an element in the whole array, and of its line in the block.
struct Place {
  int64_t at, line;
};

// Lines that stay in the cache. Passes that span a block vectorise however short its lines
// are.
template <class T>
class Block {
 public:
  // The places along its lines lie `pitch` apart. That is more than `inner` only in a lone panel.
  Block(int64_t start, Extent extent, int64_t pitch, T* statistics)
      : start_(start), extent_(extent), pitch_(pitch), statistics_(statistics) {}

  // Room for one number for each line.
  T* statistic(int slot) const { return statistics_ + slot * extent_.lines(); }

  T* reduce(Combine combine, const T* array, int slot) const {
    if (pitch_ == extent_.inner) {
      fold(combine, array + start_, extent_, statistic(slot));
    } else {
      vectorized([&] { reduce_panel(combine, array + start_, statistic(slot)); });
    }
    return statistic(slot);
  }

  // Bodies capture by value, and what one call writes no other call reads.
  template <class Body>
  void for_each_line(const Body& body) const {
    for_range(0, extent_.lines(), body);
  }

  template <class Body>
  void for_each_index(const Body& body) const {
    if (pitch_ != extent_.inner) return for_each([=](Place p) { body(p.at); });
    parallel_for(extent_.numel(), kElementsPerTask, [&](int64_t begin, int64_t end) {
      for_range(start_ + begin, start_ + end, body);
    });
  }

  // For blocks whose lines are contiguous.
  template <class Body>
  void for_each_in_runs(const Body& body) const {
    vectorized([&] {
      const Body local = body;
      const int64_t lines = extent_.outer, size = extent_.size;
      for (int64_t line = 0, at = start_; line < lines; ++line, at += size) {
#pragma GCC ivdep
        for (int64_t i = 0; i < size; ++i) local(Place{at + i, line});
      }
    });
  }

  template <class Body>
  void for_each(const Body& body) const {
    if (extent_.inner == 1) return for_each_in_runs(body);
    vectorized([&] {
      const Body local = body;
      const auto [outer, size, inner] = extent_;
      for (int64_t o = 0, at = start_; o < outer; ++o) {
        for (int64_t i = 0; i < size; ++i, at += pitch_) {
#pragma GCC ivdep
          for (int64_t c = 0; c < inner; ++c) local(Place{at + c, o * inner + c});
        }
      }
    });
  }

 private:
  // Adds, or finds an extreme, where a NaN may be passed over. Short stretches keep sums accurate.
  void reduce_panel(Combine combine, const T* rows, T* out) const {
    constexpr int64_t kStretch = 32;
    const auto run = [&](const auto& merge) {
      for (int64_t first = 0, pitch = pitch_; first < extent_.size; first += kStretch) {
        const int64_t end = std::min(first + kStretch, extent_.size);
        fill_with(out, extent_.inner, [=](auto at) {
          auto partial = at(rows + first * pitch);
          for (int64_t i = first + 1; i < end; ++i) partial = merge(partial, at(rows + i * pitch));
          return first == 0 ? partial : merge(at(out), partial);
        });
      }
    };
    if (combine == Combine::Add) return run([](const auto& a, const auto& b) { return a + b; });
    if (combine == Combine::Minimum)
      return run([](const auto& a, const auto& b) { return a < b ? a : b; });
    run([](const auto& a, const auto& b) { return a > b ? a : b; });
  }

  template <class Body>
  static void for_range(int64_t begin, int64_t end, const Body& body) {
    vectorized([&] {
      const Body local = body;
      const int64_t last = end;
#pragma GCC ivdep
      for (int64_t i = begin; i < last; ++i) local(i);
    });
  }

  int64_t start_;
  Extent extent_;
  int64_t pitch_;
  T* statistics_;
};

// Calls body(block) on blocks that cover `extent`, each with room for `slots` statistics.
template <class T, class Body>
void for_each_block(Extent extent, int slots, const Body& body) {
  // A slab too large for the cache is cut into panels of neighbouring lines.
  const int64_t slab = extent.size * extent.inner;
  const int64_t widest = std::max(kPanelElements / extent.size / 16 * 16, kLeastPanelWidth);
  const int64_t width = extent.inner < 2 * widest ? extent.inner : widest;
  const int64_t panels = ceil_div(extent.inner, width);
  const int64_t step = std::min(ceil_div(kBlockElements, slab), extent.outer);
  const int64_t grain = ceil_div(kElementsPerTask, extent.size * width);
  parallel_for(extent.outer * panels, grain, [&](int64_t begin, int64_t end) {
    const Scratch statistics(slots * step * width * sizeof(T));
    for (int64_t i = begin; i < end; i += step) {
      const int64_t left = i % panels * width;
      const Extent part{std::min(step, end - i), extent.size, std::min(width, extent.inner - left)};
      body(Block<T>(i / panels * slab + left, part, extent.inner, statistics.as<T>()));
    }
  });
}

}  // namespace proa::kernels::line_blocks
