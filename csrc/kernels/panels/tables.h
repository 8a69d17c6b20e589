// Ranges, and the tables of offsets through which panel products find their operands.
#pragma once

#include <cstdint>
#include <vector>

#include "core/allocator.h"
#include "kernels/staging.h"

namespace proa::kernels {

struct Interval {
  int64_t begin, end;

  int64_t size() const { return end - begin; }

  // One of `parts` parts whose sizes differ by at most 1.
  Interval part(int64_t number, int64_t parts) const {
    return {begin + size() * number / parts, begin + size() * (number + 1) / parts};
  }
};

using Offsets = std::vector<int64_t>;

inline Offsets evenly_spaced(int64_t count, int64_t step) {
  Offsets offsets(count);
  for (int64_t i = 0; i < count; ++i) offsets[i] = i * step;
  return offsets;
}

constexpr int64_t round_up(int64_t count, int64_t unit) { return ceil_div(count, unit) * unit; }

// Room for `count` elements in an odd number of cache lines. Rows that lie this far apart spread
// over all the sets of a cache.
constexpr int64_t staggered(int64_t count, int64_t element_bytes) {
  const int64_t line = kAlignment / element_bytes;
  return (ceil_div(count, line) | 1) * line;
}

}  // namespace proa::kernels
