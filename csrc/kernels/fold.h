// Reduces the middle axis of dense memory: the step that every reduction is made of.
#pragma once

#include <cstdint>

#include "core/array.h"

namespace proa::kernels {

// A contiguous array seen as (outer, size, inner) around one of its axes.
struct Extent {
  int64_t outer, size, inner;

  int64_t numel() const { return outer * size * inner; }
  int64_t lines() const { return outer * inner; }
};

// Around the axes [first, last) taken as one.
inline Extent extent_around(const Dims& shape, int64_t first, int64_t last) {
  Extent extent{1, 1, 1};
  for (int64_t d = 0; d < shape.size(); ++d) {
    (d < first ? extent.outer : d < last ? extent.size : extent.inner) *= shape[d];
  }
  return extent;
}

inline Extent extent_around(const Dims& shape, int64_t dim) {
  return extent_around(shape, dim, dim + 1);
}

enum class Combine { Add, Multiply, Maximum, Minimum };

// Writes (outer, inner) results for a non-empty input of float, double or int64_t. Elements are
// combined in a tree, so that rounding errors grow with the logarithm of their number, and the
// tree does not depend on the number of threads. NaN propagates.
template <class T>
void fold(Combine combine, const T* input, Extent extent, T* out);

}  // namespace proa::kernels
