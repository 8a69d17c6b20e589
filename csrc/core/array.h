// What kernels work on: typed, strided memory that someone else owns.
#pragma once

#include <cstdint>
#include <variant>

#include "core/dtype.h"
#include "core/small_vector.h"

namespace proa {

using Dims = SmallVector<int64_t, 5>;
using Scalar = std::variant<bool, int64_t, double>;

inline int64_t product(const Dims& sizes) {
  int64_t total = 1;
  for (int64_t size : sizes) total *= size;
  return total;
}

inline Dims contiguous_strides(const Dims& shape) {
  Dims strides(shape.size());
  int64_t step = 1;
  for (int64_t d = shape.size() - 1; d >= 0; --d) {
    strides[d] = step;
    step *= shape[d] > 0 ? shape[d] : 1;
  }
  return strides;
}

struct Array {
  void* data = nullptr;
  Dims shape;
  Dims strides;  // in elements; never negative, and 0 along a broadcast dimension
  DType dtype = DType::Float32;

  int64_t ndim() const { return shape.size(); }
  int64_t numel() const { return product(shape); }

  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }

  bool is_contiguous() const {
    int64_t step = 1;
    for (int64_t d = ndim() - 1; d >= 0; --d) {
      if (shape[d] != 1 && strides[d] != step) return numel() == 0;
      step *= shape[d];
    }
    return true;
  }
};

}  // namespace proa
