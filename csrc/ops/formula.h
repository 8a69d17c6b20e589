// The built-in functions of the formula language, for the generated C++.
#pragma once

#include <algorithm>
#include <cmath>
#include <ranges>

#include "core/error.h"
#include "tensor/tensor.h"

namespace proa::formula {

constexpr int64_t operator""_i(unsigned long long value) { return static_cast<int64_t>(value); }

template <class Sequence>
int64_t len(const Sequence& items) {
  return static_cast<int64_t>(items.size());
}

template <class Sequence>
const auto& at(const Sequence& items, int64_t index) {
  return items[index < 0 ? index + len(items) : index];
}

inline Dims sliced(const Dims& items, int64_t start, int64_t end) {
  const auto bound = [size = items.size()](int64_t i) {
    return std::clamp<int64_t>(i < 0 ? i + size : i, 0, size);
  };
  return Dims(items.begin() + bound(start), items.begin() + std::max(bound(start), bound(end)));
}

inline bool contains(const Dims& items, int64_t item) {
  return std::find(items.begin(), items.end(), item) != items.end();
}

inline auto range(int64_t start, int64_t end) {
  return std::views::iota(start, std::max(start, end));
}
inline auto range(int64_t end) { return range(0, end); }

// A size that wrapped around would pass the checks, and send a kernel out of its memory.
inline void check_fits(bool overflowed) {
  if (overflowed) fail(ErrorKind::ShapeError, "the sizes give too many elements to count");
}

template <class A, class B>
auto checked_add(A a, B b) {
  if constexpr (std::is_integral_v<A> && std::is_integral_v<B>) {
    int64_t result;
    check_fits(__builtin_add_overflow(int64_t{a}, int64_t{b}, &result));
    return result;
  } else {
    return a + b;
  }
}

template <class A, class B>
auto checked_sub(A a, B b) {
  if constexpr (std::is_integral_v<A> && std::is_integral_v<B>) {
    int64_t result;
    check_fits(__builtin_sub_overflow(int64_t{a}, int64_t{b}, &result));
    return result;
  } else {
    return a - b;
  }
}

template <class A, class B>
auto checked_mul(A a, B b) {
  if constexpr (std::is_integral_v<A> && std::is_integral_v<B>) {
    int64_t result;
    check_fits(__builtin_mul_overflow(int64_t{a}, int64_t{b}, &result));
    return result;
  } else {
    return a * b;
  }
}

inline int64_t checked_product(const Dims& sizes) {
  int64_t total = 1;
  for (int64_t size : sizes) total = checked_mul(total, size);
  return total;
}

// On tuples, + joins and * repeats.
inline Dims checked_add(Dims items, const Dims& more) {
  items.append(more.begin(), more.end());
  return items;
}

inline Dims checked_mul(const Dims& items, int64_t times) {
  Dims repeated;
  for (int64_t i = 0; i < times; ++i) repeated.append(items.begin(), items.end());
  return repeated;
}

inline int64_t floor_div(int64_t a, int64_t b) {
  if (b == 0) fail(ErrorKind::ZeroDivisionError, "a size is divided by zero");
  return b == -1 ? checked_sub(0, a) : a / b - (a % b != 0 && (a < 0) != (b < 0));
}
inline int64_t floor_mod(int64_t a, int64_t b) { return a - floor_div(a, b) * b; }

template <class T>
T smaller(T a, T b) {
  return std::min(a, b);
}

template <class T>
T larger(T a, T b) {
  return std::max(a, b);
}

inline int64_t broadcast_size(int64_t a, int64_t b) { return a == 1 ? b : a; }

inline DType dtype_of(const TensorType& type) { return type.dtype; }
inline Dims sizes_of(const TensorType& type) { return type.shape; }

inline Tensor no_tensor() { return Tensor(); }
inline bool is_number(const Tensor& operand) { return operand->weak; }

inline double number(const Tensor& operand) {
  if (operand->dtype == DType::Float64) return *operand->as<double>();
  return operand->dtype == DType::Bool ? *operand->as<bool>() : double(*operand->as<int64_t>());
}

}  // namespace proa::formula
