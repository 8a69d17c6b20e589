// Cuts an array into blocks of whole lines along one axis, for kernels that make several passes.
#pragma once

#include <algorithm>
#include <array>

#include "core/isa.h"
#include "core/pool.h"
#include "kernels/fold.h"
#include "kernels/staging.h"

namespace proa::kernels::line_blocks {

inline constexpr int64_t kBlockElements = 2048;
inline constexpr int64_t kPanelElements = 16384;
inline constexpr int64_t kLeastPanelWidth = 32;
inline constexpr int64_t kElementsPerTask = 8192;

// The place of an element and of its line in a block.
struct Place {
  int64_t at, line;
};

// Dense lines that stay in the cache. Passes that span a block vectorise however short its lines
// are.
template <class T>
class Block {
 public:
  Block(Extent extent, T* statistics) : extent_(extent), statistics_(statistics) {}

  // Room for one number for each line.
  T* statistic(int slot) const { return statistics_ + slot * extent_.lines(); }

  T* reduce(Combine combine, const T* array, int slot) const {
    fold(combine, array, extent_, statistic(slot));
    return statistic(slot);
  }

  // Bodies capture by value, and what one call writes no other call reads.
  template <class Body>
  void for_each_line(const Body& body) const {
    for_range(0, extent_.lines(), body);
  }

  template <class Body>
  void for_each_index(const Body& body) const {
    parallel_for(extent_.numel(), kElementsPerTask,
                 [&](int64_t begin, int64_t end) { for_range(begin, end, body); });
  }

  // For blocks whose lines are contiguous.
  template <class Body>
  void for_each_in_runs(const Body& body) const {
    vectorized([&] {
      const Body local = body;
      const int64_t lines = extent_.outer, size = extent_.size;
      for (int64_t line = 0, at = 0; line < lines; ++line, at += size) {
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
      for (int64_t o = 0, at = 0; o < outer; ++o) {
        for (int64_t i = 0; i < size; ++i, at += inner) {
#pragma GCC ivdep
          for (int64_t c = 0; c < inner; ++c) local(Place{at + c, o * inner + c});
        }
      }
    });
  }

 private:
  template <class Body>
  static void for_range(int64_t begin, int64_t end, const Body& body) {
    vectorized([&] {
      const Body local = body;
      const int64_t last = end;
#pragma GCC ivdep
      for (int64_t i = begin; i < last; ++i) local(i);
    });
  }

  Extent extent_;
  T* statistics_;
};

// Lines that lie side by side in a slab too large for the cache are copied out, a panel at a time.
template <class T, size_t kInputs, class Body>
void for_each_panel(Extent extent, const std::array<const T*, kInputs>& inputs, T* out, int slots,
                    const Body& body) {
  const auto [outer, size, inner] = extent;
  const int64_t width =
      std::max<int64_t>(kPanelElements / size / kLeastPanelWidth, 1) * kLeastPanelWidth;
  const int64_t panels = ceil_div(inner, width), room = size * width;
  parallel_for(outer * panels, 1, [&, size = size, inner = inner](int64_t begin, int64_t end) {
    const Scratch memory(((kInputs + 1) * room + slots * width) * sizeof(T));
    T* result = memory.as<T>() + kInputs * room;
    for (int64_t panel = begin; panel < end; ++panel) {
      const int64_t left = panel % panels * width, columns = std::min(width, inner - left);
      const int64_t start = panel / panels * size * inner + left;
      std::array<const T*, kInputs> copies;
      for (size_t k = 0; k < kInputs; ++k) {
        T* copy = memory.as<T>() + k * room;
        for (int64_t i = 0; i < size; ++i) {
          std::copy_n(inputs[k] + start + i * inner, columns, copy + i * columns);
        }
        copies[k] = copy;
      }
      body(Block<T>({1, size, columns}, result + room), copies, result);
      for (int64_t i = 0; i < size; ++i) {
        std::copy_n(result + i * columns, columns, out + start + i * inner);
      }
    }
  });
}

// Calls body(block, inputs, out) with each block's part of the arrays. A block has `slots`
// statistics.
template <class T, size_t kInputs, class Body>
void for_each_block(Extent extent, const std::array<const T*, kInputs>& inputs, T* out, int slots,
                    const Body& body) {
  const int64_t slab = extent.size * extent.inner;
  if (slab > 2 * kPanelElements && extent.inner >= 2 * kLeastPanelWidth) {
    return for_each_panel(extent, inputs, out, slots, body);
  }
  const int64_t step = std::min(ceil_div(kBlockElements, slab), extent.outer);
  parallel_for(extent.outer, ceil_div(kElementsPerTask, slab), [&](int64_t begin, int64_t end) {
    const Scratch statistics(slots * step * extent.inner * sizeof(T));
    for (int64_t o = begin; o < end; o += step) {
      const Extent part{std::min(step, end - o), extent.size, extent.inner};
      std::array<const T*, kInputs> own = inputs;
      for (const T*& input : own) input += o * slab;
      body(Block<T>(part, statistics.as<T>()), own, out + o * slab);
    }
  });
}

}  // namespace proa::kernels::line_blocks
