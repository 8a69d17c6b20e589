// What the generated op functions share.
#pragma once

#include <array>

#include "core/trace.h"
#include "tensor/tensor.h"

namespace proa {

inline int64_t element_count(const Tensor& tensor) { return tensor ? tensor->numel() : 0; }
inline int64_t element_count(const Tensors&) { return 0; }  // the result is as large

// Whether releasing the GIL costs nothing to speak of beside a kernel on these tensors.
template <class... Operands>
bool is_long_kernel(const Operands&... operands) {
  return (element_count(operands) + ...) > 16384;
}

// For a kernel to fill.
inline Tensor new_results(TensorType type) {
  type.device = result_device();
  return empty(std::move(type));
}

template <size_t count>
std::array<Tensor, count> new_results(const std::array<TensorType, count>& types) {
  std::array<Tensor, count> tensors;
  for (size_t i = 0; i < count; ++i) tensors[i] = new_results(types[i]);
  return tensors;
}

inline const Array* optional_array(const Tensor& tensor) { return tensor ? &*tensor : nullptr; }

inline std::vector<Array> arrays_of(const Tensors& tensors) {
  std::vector<Array> arrays;
  for (const Tensor& tensor : tensors) arrays.push_back(*tensor);
  return arrays;
}

// How a `float` argument reaches an elementwise loop.
inline Array scalar_array(const double& value) {
  return {const_cast<double*>(&value), {}, {}, DType::Float64};
}

template <class T>
const T* address_of(const T& temporary) {
  return &temporary;
}

}  // namespace proa
