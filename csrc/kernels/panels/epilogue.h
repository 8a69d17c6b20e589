// What follows a product, done while its result is still in the cache.
#pragma once

#include <cstdint>
#include <limits>

namespace proa::kernels {

// In the order of `CURVES` in runtime/_steps.py.
enum class Curve { None, Gelu, GeluTanh, Silu };

// A clamp, and then a curve. Both keep a NaN.
struct Activation {
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();
  Curve curve = Curve::None;

  bool clamps() const { return low != Activation{}.low || high != Activation{}.high; }
};

// result = activation(product + bias + residual).
template <class T>
struct Epilogue {
  const T* bias = nullptr;      // one for each channel
  const T* residual = nullptr;  // laid out as the result is
  Activation activation;

  // For the part of the result that starts at that channel, `offset` elements further on.
  Epilogue from(int64_t channel, int64_t offset) const {
    return {bias ? bias + channel : nullptr, residual ? residual + offset : nullptr, activation};
  }
};

// Takes `count` adjacent channels from `sums` to `out`, which may be the same.
template <class T>
void finish_row(const T* sums, T* out, int64_t count, const Epilogue<T>& epilogue);

}  // namespace proa::kernels
